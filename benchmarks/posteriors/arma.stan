data { int T; vector[T] y; }
parameters { real mu, phi, theta; real<lower=0> sigma; }
model {
  vector[T] surprise;
  surprise[1] = y[1] - mu - phi * mu;
  for (t in 2:T) surprise[t] = y[t] - (mu + phi * y[t - 1] + theta * surprise[t - 1]);
  mu ~ normal(0, 10);
  [phi, theta] ~ normal(0, 2);
  sigma ~ cauchy(0, 2.5);
  surprise ~ normal(0, sigma);
}
