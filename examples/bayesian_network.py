"""The network of smnn.py as a Bayesian one: sample its weights, and plot what it is unsure of."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from smnn import drawn_problem, nnet, true_function

import withgrad as wg

NOISE = 0.05
# A unit with ten inputs gets smaller weights, so that its tanh is not saturated beforehand.
PRIOR_VARIANCE = {"W1": 1.0, "b1": 1.0, "W2": 0.1, "b2": 0.1, "W3": 0.1, "b3": 1.0}


def log_posterior(p, X, y):
    errors = (y - nnet(X, p["weights"])) / p["noise"]
    log_likelihood = -0.5 * np.sum(errors**2) - len(y) * np.log(p["noise"])
    log_prior = -0.5 * (p["noise"] / 0.1) ** 2
    for name, weights in p["weights"].items():
        log_prior -= 0.5 * np.sum(weights**2) / PRIOR_VARIANCE[name]
    return log_likelihood + log_prior


def predictions(draws, points, every):
    """The network's output at the points, for a thinned run of each chain."""
    chains, length = draws["noise"].shape
    return np.array(
        [
            nnet(points, {name: weights[chain, i] for name, weights in draws["weights"].items()})
            for chain in range(chains)
            for i in range(0, length, every)
        ]
    )


def plot(X, ticks, surfaces, truth):
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    panels = {
        "Posterior mean": surfaces.mean(axis=0),
        "Posterior standard deviation": surfaces.std(axis=0),
        "Actual error of the mean": np.abs(surfaces.mean(axis=0) - truth),
    }
    for axes, (title, heights) in zip(figure.subplots(1, 3), panels.items()):
        figure.colorbar(axes.contourf(ticks, ticks, heights, 12))
        axes.plot(*X.T, ".", color="white", markersize=4)
        axes.set(title=title, xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
    figure.savefig("bayesian_network.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500, help="for each chain, and its warm-up")
    draws = parser.parse_args().draws

    rng = np.random.default_rng(1)
    X, _, weights = drawn_problem(rng, 10, 10, 0.1)
    X = X[np.hypot(*(1 - X).T) > 0.5]  # hide one corner, to give it something to doubt
    y = rng.normal(true_function(X), NOISE)
    start, bounds = {"weights": weights, "noise": 0.1}, {"noise": (0, None)}
    # The posterior is a thin, curved sheet, so it takes many small steps and has no fixed tilt.
    tuning = {"target_accept": 0.9, "max_depth": 12, "correlations": False}
    posterior = wg.sample(log_posterior, start, (X, y), bounds, draws, draws, 2, rng, **tuning)

    # Hidden units can swap places, so the chains agree on predictions but not on single weights.
    ticks = np.linspace(0, 1, 41)
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1)
    surfaces, truth = predictions(posterior.draws, grid, 1 + draws // 100), true_function(grid)
    covered = np.abs(surfaces.mean(axis=0) - truth) < 2 * surfaces.std(axis=0)
    print(f"Noise: {posterior.draws['noise'].mean():.4f} (the data were made with {NOISE}).")
    print(f"The truth is within two standard deviations on {covered.mean():.0%} of the square.")
    plot(X, ticks, surfaces, truth)
    print("Wrote bayesian_network.png.")


if __name__ == "__main__":
    main()
