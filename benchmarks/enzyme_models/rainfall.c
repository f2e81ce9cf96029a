#include "model.h"

LOSS(IN p, IN rain, IN demand, IN gauged, IN, long n, long, long) {
  double soil = 0.4 * p[0], fast = 0, slow = 10, total = 0;
  for (long t = 0; t < n; t++) {
    double wetness = soil / p[0], recharge = rain[t] * pow(wetness, p[1]);
    soil += rain[t] - recharge - demand[t] * fmin(wetness / p[2], 1);
    fast += p[3] * recharge;
    slow += (1 - p[3]) * recharge;
    double e = sqrt(p[4] * fast + p[5] * slow) - sqrt(gauged[t]);
    total += e * e;
    fast *= 1 - p[4];
    slow *= 1 - p[5];
  }
  return total / n;
}

#include "wrap.h"
