#include "model.h"

/* One buffer holds the last two fields, and the new one overwrites the older. */
LOSS(IN p, IN wavelet, IN receivers, IN observed, IN step, long nz, long nx, long steps) {
  long count = (nx - 2) / 3, size = nz * nx;
  double *courant = NEW(size), *u = NEW(size), *older = NEW(size), total = 0;
  for (long c = 0; c < size; c++) {
    courant[c] = p[c] * step[0] * p[c] * step[0];
    u[c] = older[c] = 0;
  }
  for (long t = 0; t < steps; t++) {
    for (long i = 1; i < nz - 1; i++)
      for (long c = i * nx + 1; c < (i + 1) * nx - 1; c++)
        older[c] = 2 * u[c] - older[c] +
                   courant[c] * (u[c + nx] + u[c - nx] + u[c + 1] + u[c - 1] - 4 * u[c]);
    older[2 * nx + nx / 2] += wavelet[t];
    for (long r = 0; r < count; r++) {
      double e = older[nx + (long)receivers[r]] - observed[t * count + r];
      total += e * e;
    }
    for (long c = 0; c < size; c++) {
      double kept = u[c];
      u[c] = older[c], older[c] = kept;
    }
  }
  free(courant), free(u), free(older);
  return 0.5 * total;
}

#include "wrap.h"
