"""The squared distance from each point to its nearest centre, which k-means makes least."""

import numpy as np


def loss(centres, points):
    total = 0.0
    for x in points:
        best = np.inf
        for centre in centres:
            best = min(best, np.sum((x - centre) ** 2))
        total += best
    return total


def inputs(size, seed):
    n, k, d = {"small": (300, 5, 3), "large": (40_000, 20, 8)}[size]
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 2, (k, d))
    points = centres[rng.integers(0, k, n)] + rng.normal(size=(n, d))
    return centres + rng.normal(0, 0.3, (k, d)), (points,)
