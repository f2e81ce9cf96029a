#include "model.h"

LOSS(IN p, IN points, IN, IN, IN, long n, long k, long d) {
  double total = 0;
  for (long i = 0; i < n; i++) {
    double best = INFINITY;
    for (long c = 0; c < k; c++) {
      double sum = 0;
      for (long j = 0; j < d; j++) {
        double e = points[i * d + j] - p[c * d + j];
        sum += e * e;
      }
      if (sum < best) best = sum;
    }
    total += best;
  }
  return total;
}

#include "wrap.h"
