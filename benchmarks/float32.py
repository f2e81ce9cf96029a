"""Time the value and gradient of small networks and models in float32 against float64."""

import numpy as np

import withgrad as wg
from benchmarks.timing import duration, medians, table


def row_loss(layers, X, y):
    total = 0.0
    for i in range(len(X)):
        h = X[i]
        for W, b in layers[:-1]:
            h = np.tanh(W @ h + b)
        W, b = layers[-1]
        total += ((W @ h + b)[0] - y[i]) ** 2
    return total


def array_loss(layers, X, y):
    for W, b in layers[:-1]:
        X = np.tanh(X @ W.T + b)
    W, b = layers[-1]
    return np.sum(((X @ W.T + b)[:, 0] - y) ** 2)


CASES = [
    *[
        (row_loss, sizes)
        for sizes in [(3, 4), (2, 10, 10), (4, 8), (8, 16), (10, 32), (16, 32, 32)]
    ],
    (array_loss, (8, 16)),
    (array_loss, (64, 128, 128)),
]


def call(loss, sizes, rows, dtype):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return (rng.normal(size=shape) / np.sqrt(shape[-1])).astype(dtype)

    layers = [(normal(m, n), normal(m)) for n, m in zip(sizes, [*sizes[1:], 1])]
    X, y, step = normal(rows, sizes[0]), normal(rows), wg.jit(wg.value_and_grad(loss))
    return lambda: step(layers, X, y)


def main(rows=50_000):
    lines = []
    for loss, sizes in CASES:
        wide, single = medians(*[call(loss, sizes, rows, t) for t in (np.float64, np.float32)])
        name = f"{loss.__name__}, {'-'.join(map(str, sizes))}-1"
        lines.append([name, duration(wide), duration(single), f"{wide / single:.2f}"])
    print(table(["Network", "float64", "float32", "Ratio"], lines))


if __name__ == "__main__":
    main()
