"""Train a small neural network on a 2-D function, one example at a time, in plain NumPy.

After Radford Neal's smnn.r, his demonstration of `with gradient` in pqR.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import withgrad as wg

RECORDING = Path(__file__).parent / "data" / "smnn.json"


def nnet(x, L):
    h1 = np.tanh(L["b1"] + x @ L["W1"])
    h2 = np.tanh(L["b2"] + h1 @ L["W2"])
    return L["b3"] + h2 @ L["W3"]


@wg.jit  # remove this line: same numbers, only slower
def train(X, y, L, iters, step):
    for it in range(1, iters + 1):
        with wg.gradient(L) as P:  # P is L, tracked
            e = 0
            for i in range(len(X)):
                e = e + (y[i] - nnet(X[i], P)) ** 2
        g = wg.gradient_of(e, P)
        if it % 100 == 0:
            print("Iteration", it, ": Error", round(e, 4))
        L = {name: L[name] - step * g[name] for name in L}
    return L


def true_function(X):
    return np.cos(2 * np.sqrt(X[..., 0] * X[..., 1])) - 2 * (0.4 - X[..., 0]) ** 2


def drawn_problem(rng: np.random.Generator, n1: int, n2: int, sd: float, rows: int = 100):
    """Noisy examples of the true function, and random parameters for layers of n1 and n2 units."""
    X = rng.uniform(size=(rows, 2))
    y = true_function(X) + rng.normal(0, 0.01, rows)
    shapes = {"b1": n1, "W1": (2, n1), "b2": n2, "W2": (n1, n2), "b3": None, "W3": n2}
    return X, y, {name: rng.normal(0, sd, shape) for name, shape in shapes.items()}


def recorded_problem():
    """The examples and starting parameters that the R program draws."""
    recording = json.loads(RECORDING.read_text())
    L = {name: np.array(v) if np.ndim(v) else v for name, v in recording["initial"].items()}
    return np.array(recording["X"]), np.array(recording["y"]), L


def plot(L, path: Path) -> None:
    ticks = np.linspace(0, 1, 101)
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1)
    surfaces = {"True function": true_function(grid), "Learned function": nnet(grid, L)}
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    for axes, (title, heights) in zip(figure.subplots(1, 2), surfaces.items()):
        levels = np.linspace(-1, 1, 21)
        lines = axes.contour(ticks, ticks, heights, levels, colors="black", linewidths=0.7)
        axes.clabel(lines, fontsize=7)
        axes.set(title=title, xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
    figure.savefig(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--replay", action="store_true", help="use the R program's data and starting parameters")
    add("--iters", type=int, default=30_000, help="steps of gradient descent")
    add("--step", type=float, default=0.001, help="step size")
    add("--n1", type=int, default=10, help="units in the first hidden layer")
    add("--n2", type=int, default=10, help="units in the second hidden layer")
    add("--sd", type=float, default=0.1, help="spread of the starting parameters")
    add("--seed", type=int, default=1, help="seed for the data and the starting parameters")
    add("--output", type=Path, default=Path("smnn.pdf"), help="file for the contour plots")
    options = parser.parse_args()
    for name in ["n1", "n2", "sd", "seed"]:
        if options.replay and getattr(options, name) != parser.get_default(name):
            parser.error(f"--replay uses recorded numbers, so --{name} would have no effect")
    for name in ["iters", "n1", "n2", "sd", "seed"]:
        if getattr(options, name) < 0:
            parser.error(f"--{name} cannot be negative")
    if not options.output.parent.is_dir():
        parser.error(f"--output: there is no folder {options.output.parent}")
    return options


def main() -> None:
    options = parse_options()
    if options.replay:
        X, y, L = recorded_problem()
    else:
        rng = np.random.default_rng(options.seed)
        X, y, L = drawn_problem(rng, options.n1, options.n2, options.sd)

    start = time.perf_counter()
    L = train(X, y, L, options.iters, options.step)
    print(f"\nTrained in {time.perf_counter() - start:.2f} s, including any compilation.")
    with np.printoptions(precision=4, suppress=True, linewidth=100):
        for name, value in L.items():
            print(f"\n{name}\n{np.asarray(value)}")

    plot(L, options.output)
    print(f"\nWrote the true and learned functions to {options.output}.")

    # Reverse mode needs no intermediate Jacobians: nothing here is larger than a weight matrix.
    with wg.allocations() as log:
        with wg.gradient(L) as P:
            output = nnet(np.array([0.3, 0.6]), P)
        wg.gradient_of(output, P)
    print("\nArrays made for the gradient at (0.3, 0.6):")
    print(log)


if __name__ == "__main__":
    main()
