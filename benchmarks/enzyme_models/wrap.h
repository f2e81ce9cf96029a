/* With -DSIZES=n,k,m the lengths are compile-time constants, as they are for withgrad. */
/* The gradient by Enzyme, and the entries that enzyme.py calls. */
#define EXPORT extern "C" __attribute__((used))

extern "C" int enzyme_dup, enzyme_const;
void __enzyme_autodiff(...);

static void objective(IN p, IN a, IN b, IN c, IN d, long n, long k, long m, double *__restrict__ out) {
#ifdef SIZES
  *out = loss(p, a, b, c, d, SIZES);
#else
  *out = loss(p, a, b, c, d, n, k, m);
#endif
}

struct Race {
  double *a[5], *gradient, value;
  long n[3], count;
};

EXPORT void *race_new(double **arrays, long *lengths, long *ints) {
  Race *r = (Race *)calloc(1, sizeof(Race));
  memcpy(r->a, arrays, sizeof r->a);
  memcpy(r->n, ints, sizeof r->n);
  r->count = lengths[0];
  r->gradient = NEW(r->count);
  return r;
}

EXPORT void race_forward(Race *r) {
  objective(r->a[0], r->a[1], r->a[2], r->a[3], r->a[4], r->n[0], r->n[1], r->n[2], &r->value);
}

EXPORT void race_gradient(Race *r) { /* the value too, as in value_and_grad */
  double seed = 1;
  memset(r->gradient, 0, r->count * sizeof(double));
  __enzyme_autodiff(objective, enzyme_dup, r->a[0], r->gradient, enzyme_const, r->a[1],
                    enzyme_const, r->a[2], enzyme_const, r->a[3], enzyme_const, r->a[4],
                    enzyme_const, r->n[0], enzyme_const, r->n[1], enzyme_const, r->n[2],
                    enzyme_dup, &r->value, &seed);
}

EXPORT long race_read(Race *r, long gradient, double *out) {
  long count = gradient ? r->count : 1;
  if (out) memcpy(out, gradient ? r->gradient : &r->value, count * sizeof(double));
  return count;
}
