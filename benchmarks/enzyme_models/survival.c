#include "model.h"

/* `times` has each row's entry, exit and next visit. */
LOSS(IN p, IN X, IN clinic, IN times, IN status, long n, long k, long clinics) {
  const double *frailty = p + k;
  double shape = exp(p[k + clinics]), total = 0;
  for (long i = 0; i < n; i++) {
    double eta = frailty[(long)clinic[i]], entry = times[3 * i], time = times[3 * i + 1];
    for (long j = 0; j < k; j++) eta += X[i * k + j] * p[j];
    double risk = exp(eta), H = risk * pow(time, shape);
    if (status[i] == 0) total += log(shape * H / time) - H;
    else if (status[i] == 1) total -= H;
    else total += log(exp(-H) - exp(-risk * pow(times[3 * i + 2], shape)));
    if (entry > 0) total += risk * pow(entry, shape);
  }
  for (long c = 0; c < clinics; c++) total -= 0.5 * (frailty[c] / 0.3) * (frailty[c] / 0.3);
  return -total;
}

#include "wrap.h"
