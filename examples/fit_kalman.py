"""Fit a damped trend to a simulated series with gaps, through a Kalman filter."""

import numpy as np
from matplotlib.figure import Figure

import withgrad as wg

TRUTH = {"damping": 0.9, "level_sd": 0.4, "slope_sd": 0.2, "noise_sd": 1.0}


def kalman_filter(p, y):
    """The negative log likelihood, and the mean and variance of the level at each time."""
    F = np.array([[1.0, 1.0], [0.0, p["damping"]]])
    Q = np.diag(np.array([p["level_sd"], p["slope_sd"]]) ** 2)
    state, P = np.zeros(2), 100 * np.eye(2)
    means, variances = np.empty(len(y)), np.empty(len(y))
    total = 0.0
    for t in range(len(y)):
        if not np.isnan(y[t]):
            surprise, spread = y[t] - state[0], P[0, 0] + p["noise_sd"] ** 2
            total += 0.5 * (np.log(2 * np.pi * spread) + surprise**2 / spread)
            gain = P[:, 0] / spread
            state, P = state + gain * surprise, P - spread * np.outer(gain, gain)
        means[t], variances[t] = state[0], P[0, 0]
        state, P = F @ state, F @ P @ F.T + Q
    return total, means, variances


def negative_log_likelihood(p, y):
    return kalman_filter(p, y)[0]


def simulate(rng, n):
    y, level, slope = np.empty(n), 0.0, 0.0
    for t in range(n):
        y[t] = rng.normal(level, TRUTH["noise_sd"])
        level = rng.normal(level + slope, TRUTH["level_sd"])
        slope = rng.normal(TRUTH["damping"] * slope, TRUTH["slope_sd"])
    y[rng.uniform(size=n) < 0.05] = y[60:72] = np.nan
    return y


def main():
    y = simulate(np.random.default_rng(1), 1000)
    start = {"damping": 0.5, "level_sd": 1.0, "slope_sd": 1.0, "noise_sd": 1.0}
    bounds = {"damping": (0, 1), **{name: (0, None) for name in start if name.endswith("_sd")}}
    fit = wg.minimize(negative_log_likelihood, start, (y,), bounds)
    print(fit.summary())

    shown = y[:150]
    _, means, variances = kalman_filter(fit.params, shown)
    reach = 2 * np.sqrt(variances)
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(shown, ".", color="grey", label="observed")
    axes.plot(means, label="filtered level")
    axes.fill_between(range(len(shown)), means - reach, means + reach, alpha=0.25, linewidth=0)
    axes.set(xlabel="time")
    axes.legend()
    figure.savefig("kalman.png")
    print("\nWrote kalman.png.")


if __name__ == "__main__":
    main()
