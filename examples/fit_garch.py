"""Fit a GJR-GARCH(1,1) volatility model to simulated daily returns, by maximum likelihood."""

import numpy as np
from matplotlib.figure import Figure

import withgrad as wg

TRUTH = {"mu": 0.03, "omega": 0.04, "alpha": 0.04, "gamma": 0.08, "beta": 0.88}


def next_variance(p, variance, shock):
    weight = p["alpha"] + p["gamma"] if shock < 0 else p["alpha"]  # bad news counts for more
    return p["omega"] + weight * shock**2 + p["beta"] * variance


def variances(p, returns):
    path = np.empty(len(returns))
    path[0] = np.var(returns)
    for t in range(1, len(returns)):
        path[t] = next_variance(p, path[t - 1], returns[t - 1] - p["mu"])
    return path


def negative_log_likelihood(p, returns):
    variance = variances(p, returns)
    return 0.5 * np.sum(np.log(2 * np.pi * variance) + (returns - p["mu"]) ** 2 / variance)


def long_run(p):
    persistence = p["alpha"] + p["gamma"] / 2 + p["beta"]
    return {
        "persistence": persistence,
        "half-life in days": np.log(0.5) / np.log(persistence),
        "daily volatility": np.sqrt(p["omega"] / (1 - persistence)),
    }


def simulate(rng, days):
    returns, variance = np.empty(days), 1.0
    for t in range(days):
        shock = np.sqrt(variance) * rng.normal()
        returns[t], variance = TRUTH["mu"] + shock, next_variance(TRUTH, variance, shock)
    return returns


def main():
    returns = simulate(np.random.default_rng(1), 2500)
    start = {"mu": 0.0, "omega": 0.1, "alpha": 0.1, "gamma": 0.1, "beta": 0.7}
    bounds = {"omega": (0, None), "alpha": (0, 1), "gamma": (0, 1), "beta": (0, 1)}
    fit = wg.minimize(negative_log_likelihood, start, (returns,), bounds)
    print(fit.summary(), fit.derive(long_run).summary(), sep="\n\n")

    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    reach = 2 * np.sqrt(variances(fit.params, returns))
    axes.plot(returns, ".", color="grey", markersize=2, label="returns")
    axes.plot(fit.params["mu"] + reach, color="C0", linewidth=0.8, label="two fitted deviations")
    axes.plot(fit.params["mu"] - reach, color="C0", linewidth=0.8)
    axes.set(xlabel="day", ylabel="return (%)")
    axes.legend()
    figure.savefig("garch.png")
    print("\nWrote garch.png.")


if __name__ == "__main__":
    main()
