"""Yes and no to 15 questions, from a trait of each person and a second for five of them."""

import numpy as np
from scipy.special import expit

RANDOM = ["traits"]
BOUNDS = {}


def joint(p, y):
    eta = p["ease"] + np.outer(p["traits"][:, 0], p["loading"])
    eta[:, :5] += p["extra"] * p["traits"][:, 1:]
    chance = expit(eta)
    answers = np.where(y == 1, np.log(chance), np.log1p(-chance))
    return 0.5 * np.sum(p["traits"] ** 2 + np.log(2 * np.pi)) - answers.sum()


def inputs(size, seed):
    n, rng = {"small": 400, "large": 8000}[size], np.random.default_rng(seed)
    eta = np.linspace(-1, 1, 15) + np.outer(rng.normal(size=n), np.linspace(1.5, 0.7, 15))
    eta[:, :5] += 1.2 * rng.normal(size=(n, 1))
    start = {"ease": np.zeros(15), "loading": np.ones(15), "extra": 1.0, "traits": np.zeros((n, 2))}
    return start, {"y": (rng.logistic(size=eta.shape) < eta).astype(float)}


TMB = """
DATA_MATRIX(y); PARAMETER_VECTOR(ease); PARAMETER_VECTOR(loading); PARAMETER(extra);
PARAMETER_MATRIX(traits);
Type total = 0;
for (int i = 0; i < y.rows(); i++) {
  for (int k = 0; k < 2; k++) total -= dnorm(traits(i, k), Type(0), Type(1), true);
  for (int j = 0; j < y.cols(); j++) {
    Type eta = ease(j) + loading(j) * traits(i, 0);
    if (j < 5) eta += extra * traits(i, 1);
    total += log(1 + exp(eta)) - y(i, j) * eta;
  }
}
return total;
"""
