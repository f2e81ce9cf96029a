"""Fit a normal approximation to a posterior by maximising the evidence lower bound.

The model is a linear regression, whose exact posterior is known, so the two can be compared.
"""

import numpy as np

import withgrad as wg
from withgrad.prob import Normal

NOISE, PRIOR_SD = 0.5, 3.0


def lower_bound(q, X, y, rng):
    guess = Normal(q["mean"], np.exp(q["log_sd"]))

    def log_ratio(w):
        joint = np.sum(Normal(0, PRIOR_SD).log_density(w))
        joint += np.sum(Normal(X @ w, NOISE).log_density(y))
        return joint - np.sum(guess.log_density(w))

    return guess.expect(log_ratio, samples=16, rng=rng)


@wg.jit
def fit(X, y, steps, rng):
    q = {"mean": np.zeros(X.shape[1]), "log_sd": np.full(X.shape[1], -2.0)}
    for k in range(steps):
        g = wg.grad(lower_bound)(q, X, y, rng)
        rate = 0.1 / (1 + k / 200)
        # Natural gradient steps: the mean moves on the scale of its own variance.
        q = {
            "mean": q["mean"] + rate * np.exp(2 * q["log_sd"]) * g["mean"],
            "log_sd": q["log_sd"] + rate * np.clip(g["log_sd"] / 2, -1, 1),
        }
    return q


def main():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = rng.normal(X @ [1.0, -2.0, 0.5], NOISE)
    q = fit(X, y, 3000, rng)

    cov = np.linalg.inv(X.T @ X / NOISE**2 + np.eye(3) / PRIOR_SD**2)
    exact_mean, exact_sd = cov @ X.T @ y / NOISE**2, np.sqrt(np.diag(cov))
    print("   mean   (exact)      sd  (exact)")
    for row in zip(q["mean"], exact_mean, np.exp(q["log_sd"]), exact_sd):
        print("{:7.3f}  ({:6.3f})  {:6.3f}  ({:.3f})".format(*row))


if __name__ == "__main__":
    main()
