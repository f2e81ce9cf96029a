"""Recover the hidden volatility of simulated returns, with a random effect for each day."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

import withgrad as wg

TRUTH = {"level": -1.0, "persistence": 0.97, "sd": 0.2}


def joint(p, returns):
    """The negative log density of the log variances `h` and the returns together."""
    h = p["h"]
    total = -norm.logpdf(h[0], 0, p["sd"] / np.sqrt(1 - p["persistence"] ** 2))
    for t in range(1, len(h)):
        total -= norm.logpdf(h[t], p["persistence"] * h[t - 1], p["sd"])
    return total - norm.logpdf(returns, 0, volatility(p)).sum()


def volatility(p):
    return np.exp((p["level"] + p["h"]) / 2)


def simulate(rng, n):
    h = np.zeros(n)
    for t in range(1, n):
        h[t] = rng.normal(TRUTH["persistence"] * h[t - 1], TRUTH["sd"])
    truth = volatility(TRUTH | {"h": h})
    return truth, rng.normal(0, truth)


def main():
    truth, returns = simulate(np.random.default_rng(1), 1000)
    start = {"level": 0.0, "persistence": 0.5, "sd": 0.5, "h": np.zeros(len(returns))}
    bounds = {"persistence": (-0.999, 0.999), "sd": (0, None)}
    fit = wg.minimize(joint, start, (returns,), bounds, random=["h"])
    print(fit.summary())

    logs = fit.derive(lambda p: np.log(volatility(p)))
    low, high = np.exp(logs.interval())
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(np.abs(returns), ".", color="silver", markersize=3, label="size of return")
    axes.plot(truth, color="black", linewidth=0.7, label="true volatility")
    axes.plot(np.exp(logs.value), label="estimate")
    axes.fill_between(range(len(low)), low, high, alpha=0.25, linewidth=0, label="95% interval")
    axes.set(xlabel="day")
    axes.legend(ncols=4)
    figure.savefig("volatility.png")
    print("\nWrote volatility.png.")


if __name__ == "__main__":
    main()
