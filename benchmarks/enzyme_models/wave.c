#include "model.h"

/* The new field overwrites the older of the last two. Gives the step's misfit. */
HELPER double advance(double *__restrict__ older, IN u, IN courant, double pulse, IN receivers,
                      IN observed, long nz, long nx, long count) {
  for (long i = 1; i < nz - 1; i++)
    for (long c = i * nx + 1; c < (i + 1) * nx - 1; c++)
      older[c] = 2 * u[c] - older[c] +
                 courant[c] * (u[c + nx] + u[c - nx] + u[c + 1] + u[c - 1] - 4 * u[c]);
  older[2 * nx + nx / 2] += pulse;
  double total = 0;
  for (long r = 0; r < count; r++) {
    double e = older[nx + (long)receivers[r]] - observed[r];
    total += e * e;
  }
  return total;
}

/* Two steps at a time, so that the fields change places without a copy. `steps` is even. */
LOSS(IN p, IN wavelet, IN receivers, IN observed, IN step, long nz, long nx, long steps) {
  long count = (nx - 2) / 3, size = nz * nx;
  double *courant = NEW(size), *u = NEW(size), *v = NEW(size), total = 0;
  for (long c = 0; c < size; c++) {
    courant[c] = p[c] * step[0] * p[c] * step[0];
    u[c] = v[c] = 0;
  }
  for (long t = 0; t < steps; t += 2) {
    const double *seen = observed + t * count;
    total += advance(v, u, courant, wavelet[t], receivers, seen, nz, nx, count);
    total += advance(u, v, courant, wavelet[t + 1], receivers, seen + count, nz, nx, count);
  }
  free(courant), free(u), free(v);
  return 0.5 * total;
}

#include "wrap.h"
