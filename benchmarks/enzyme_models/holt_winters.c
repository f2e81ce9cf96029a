#include "model.h"

LOSS(IN p, IN y, IN, IN, IN, long n, long period, long) {
  double alpha = p[0], beta = p[1], gamma = p[2], phi = p[3], level = p[4], trend = p[5];
  double season[period], total = 0;
  for (long j = 0; j < period; j++) season[j] = p[6 + j];
  for (long t = 0; t < n; t++) {
    double s = season[t % period], expected = level + phi * trend, e = y[t] - expected * s;
    double next = alpha * y[t] / s + (1 - alpha) * expected;
    total += e * e;
    trend = beta * (next - level) + (1 - beta) * phi * trend;
    season[t % period] = gamma * y[t] / expected + (1 - gamma) * s;
    level = next;
  }
  return total / n;
}

#include "wrap.h"
