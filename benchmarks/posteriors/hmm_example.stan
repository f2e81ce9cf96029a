data { int N, K; vector[N] y; }
parameters { array[K] simplex[K] theta; positive_ordered[K] mu; }
model {
  matrix[K, K] log_theta;
  for (j in 1:K) log_theta[j] = log(theta[j])';
  vector[K] forward = -0.5 * square(y[1] - mu);
  for (t in 2:N) {
    vector[K] arriving;
    for (k in 1:K) arriving[k] = log_sum_exp(forward + log_theta[:, k]);
    forward = arriving - 0.5 * square(y[t] - mu);
  }
  mu ~ normal([3, 10], 1);
  target += log_sum_exp(forward);
}
