"""A network that predicts a mean and a spread, trained by likelihood."""

import argparse

import numpy as np
from matplotlib.figure import Figure

from withgrad.learn import Adam, Layer, Para, identity, to_para
from withgrad.prob import Normal, by_likelihood


def true_sd(x):
    return 0.1 + 0.1 * (x + 1) ** 2 / 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save a picture of the fit")
    plot = parser.parse_args().plot

    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, 1000)
    Y = rng.normal(np.sin(X), true_sd(X))

    net = to_para(Layer(1, 16) >> Layer(16, 2, activation=identity), np.tanh)
    head = Para(lambda p, a: Normal(a[0], np.exp(a[1])), 2, 1)
    fit = by_likelihood(net >> head, 0.01, Adam()).fit(X, Y, epochs=1500, rng=rng)

    grid = np.linspace(-2.5, 2.5, 101)
    predictions = fit.predict(grid)
    mean = np.array([measure.mean() for measure in predictions])
    sd = np.sqrt([measure.variance() for measure in predictions])
    print("     x    mean   (true)     sd  (true)")
    for x, m, s in zip(grid[::20], mean[::20], sd[::20]):
        print(f"{x:6.1f}  {m:6.2f}  ({np.sin(x):5.2f})  {s:5.2f}  ({true_sd(x):.2f})")

    if plot:
        ax = Figure(layout="constrained").subplots()
        ax.scatter(X, Y, s=4, color="grey", label="data")
        ax.plot(grid, mean, label="predicted mean")
        ax.fill_between(grid, mean - 2 * sd, mean + 2 * sd, alpha=0.25, label="two sd either side")
        ax.set(xlabel="x", ylabel="y")
        ax.legend()
        ax.figure.savefig(plot)


if __name__ == "__main__":
    main()
