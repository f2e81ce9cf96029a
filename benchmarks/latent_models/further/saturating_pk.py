"""An oral dose whose elimination saturates, through `solve_ivp`. TMB takes fixed steps of RK4."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.stats import norm

RANDOM = ["eta"]
BOUNDS = {}


def concentration(logs, half, t):
    absorption, most, volume = np.exp(logs)

    def rates(_, state):
        gut, blood = state
        return [-absorption * gut, (absorption * gut - most * blood / (half + blood)) / volume]

    return solve_ivp(rates, (0, t[-1]), [300.0, 0.0], t_eval=t, rtol=1e-7, atol=1e-9).y[1]


def joint(p, t, y):
    total = 0.0
    for i in range(len(y)):
        total -= norm.logpdf(p["eta"][i], 0, np.exp(p["log_omega"])).sum()
        predicted = concentration(p["typical"] + p["eta"][i], np.exp(p["log_half"]), t)
        total -= norm.logpdf(y[i], predicted, np.exp(p["log_sigma"])).sum()
    return total


def inputs(size, seed):
    subjects, rng = {"small": 40, "large": 600}[size], np.random.default_rng(seed)
    t = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 18, 24])
    logs = np.log([1.5, 30, 32]) + rng.normal(size=(subjects, 3)) * [0.4, 0.25, 0.15]
    y = rng.normal([concentration(row, 3.0, t) for row in logs], 0.3)
    start = {"typical": np.log([1.2, 26, 36]), "log_half": 0.9, "log_omega": np.full(3, -1.0)}
    return start | {"log_sigma": 0.0, "eta": np.zeros((subjects, 3))}, {"t": t, "y": y}


TMB = """
DATA_VECTOR(t); DATA_MATRIX(y);
PARAMETER_VECTOR(typical); PARAMETER(log_half); PARAMETER_VECTOR(log_omega); PARAMETER(log_sigma);
PARAMETER_MATRIX(eta);
Type total = 0, sigma = exp(log_sigma), half = exp(log_half);
vector<Type> omega = exp(log_omega);
for (int i = 0; i < y.rows(); i++) {
  for (int k = 0; k < 3; k++) total -= dnorm(eta(i, k), Type(0), omega(k), true);
  Type ka = exp(typical(0) + eta(i, 0)), volume = exp(typical(2) + eta(i, 2));
  Type most = exp(typical(1) + eta(i, 1)) / volume, inflow = 300 * ka / volume, c = 0;
  auto out = [&](Type x) { return most * x / (half + x); };
  for (int j = 0; j < t.size(); j++) {
    Type h = (t(j) - (j ? t(j - 1) : Type(0))) / 10, decay = exp(-ka * h / 2);
    for (int step = 0; step < 10; step++) {
      Type middle = inflow * decay, k1 = inflow - out(c), k2 = middle - out(c + h / 2 * k1);
      inflow = middle * decay;
      Type k3 = middle - out(c + h / 2 * k2), k4 = inflow - out(c + h * k3);
      c += h / 6 * (k1 + 2 * (k2 + k3) + k4);
    }
    total -= dnorm(y(i, j), c, sigma, true);
  }
}
return total;
"""
