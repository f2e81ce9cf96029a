#include "model.h"

HELPER double tension(double stiffness, double s) { return stiffness * s + 0.3 * s * s * s; }

/* One stage: the slopes at (x + c * dx, v + c * dv), which then replace dx and dv. */
HELPER void stage(IN p, IN x, IN v, double *__restrict__ dx, double *__restrict__ dv,
                  double *__restrict__ sx, double *__restrict__ sv, double *__restrict__ pull,
                  double c, double weight, long n) {
  for (long i = 0; i < n - 1; i++)
    pull[i] = tension(p[i], x[i + 1] + c * dx[i + 1] - (x[i] + c * dx[i]));
  for (long i = 1; i < n - 1; i++) {
    dx[i] = v[i] + c * dv[i];
    dv[i] = pull[i] - pull[i - 1];
    sx[i] += weight * dx[i];
    sv[i] += weight * dv[i];
  }
}

LOSS(IN p, IN start, IN seen, IN step, IN, long n, long steps, long) {
  double h = step[0], total = 0;
  double *x = NEW(n), *v = NEW(n), *dx = NEW(n), *dv = NEW(n);
  double *sx = NEW(n), *sv = NEW(n), *pull = NEW(n);
  for (long i = 0; i < n; i++) x[i] = start[i], v[i] = dx[i] = dv[i] = sx[i] = sv[i] = 0;
  for (long t = 0; t < steps; t++) {
    stage(p, x, v, dx, dv, sx, sv, pull, 0, 1, n);
    stage(p, x, v, dx, dv, sx, sv, pull, 0.5 * h, 2, n);
    stage(p, x, v, dx, dv, sx, sv, pull, 0.5 * h, 2, n);
    stage(p, x, v, dx, dv, sx, sv, pull, h, 1, n);
    for (long i = 0; i < n; i++) {
      x[i] += h / 6 * sx[i], v[i] += h / 6 * sv[i];
      sx[i] = sv[i] = 0;
    }
  }
  for (long i = 0; i < n; i++) total += (x[i] - seen[i]) * (x[i] - seen[i]);
  free(x), free(v), free(dx), free(dv), free(sx), free(sv), free(pull);
  return total;
}

#include "wrap.h"
