"""Logistic regression on a sparse design, with a Markov random field as the prior."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

TOLERANCE = 1e-9


def loss(beta, design, y, precision):
    eta = design @ beta
    return np.sum(np.logaddexp(0, eta) - y * eta) + 0.5 * beta @ (precision @ beta)


def inputs(size, seed):
    n, m = {"small": (1000, 200), "large": (200_000, 20_000)}[size]
    rng = np.random.default_rng(seed)
    design = sp.random_array((n, m), density=10 / m, format="csr", rng=rng)
    precision = sp.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(m, m), format="csr")
    return rng.normal(size=m), (design, rng.integers(2, size=n).astype(float), precision)


def by_hand(beta, design, y, precision):
    eta, pull = design @ beta, precision @ beta
    value = np.sum(np.logaddexp(0, eta) - y * eta) + 0.5 * beta @ pull
    return value, (expit(eta) - y) @ design + pull
