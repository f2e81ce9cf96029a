"""What the collections of programs have in common: their registry, and some data."""

import numpy as np


def collection():
    """A dict of cases, and a decorator that enters a function with the points to check it at."""
    cases = {}

    def case(*points, gradient=None):
        def register(f):
            cases[f.__name__] = (f, points, gradient)
            return f

        return register

    return cases, case


_rng = np.random.default_rng(11)
SERIES = np.cumsum(_rng.normal(size=24)) * 0.4
FEATURES = _rng.normal(size=(12, 3))
TARGET = FEATURES @ [0.5, -1.0, 0.25] + 0.3 * _rng.normal(size=12)
LABELS = np.array([0, 1, 2, 1, 0, 2, 2, 1, 0, 0, 1, 2])
IMAGE = _rng.normal(size=(6, 6))
DAYS = np.array([1.0, 2.0, 4.0, 7.0, 11.0])
P3, Q3 = np.array([0.7, 0.3, 1.2]), np.array([1.1, 0.55, 0.8])
M3, N3 = _rng.normal(size=(3, 3)), _rng.normal(size=(3, 3))
CLOUD, OTHER_CLOUD = _rng.normal(size=(5, 3)), _rng.normal(size=(5, 3))
