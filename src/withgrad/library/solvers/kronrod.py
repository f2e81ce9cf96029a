"""The Gauss-Kronrod rules on [0, 1] that SciPy uses, and QUADPACK's estimate of their errors."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import legendre

from withgrad.library.solvers.paths import EPS
from withgrad.ops.core import Array

COUNTS = (21, 15)  # of nodes, for a finite range and for an infinite one


def _rule(count: int) -> Array:
    """Rows of nodes, weights, their excess over the Gauss rule's, and weights for each edge."""
    n = count // 2
    gauss, gauss_weights = legendre.leggauss(n)
    # The added nodes are the roots of a polynomial orthogonal to P_n times any of lower degree.
    x, w = legendre.leggauss(count)
    basis = legendre.legvander(x, n + 1)
    products = basis[:, : n + 1].T * (w * basis[:, n]) @ basis
    added = legendre.Legendre([*np.linalg.solve(products[:, :-1], -products[:, -1]), 1.0])
    roots = added.roots().real
    nodes = np.sort([*gauss, *(roots - added(roots) / added.deriv()(roots))])
    nodes = (nodes - nodes[::-1]) / 2
    weights = np.linalg.solve(legendre.legvander(nodes, count - 1).T, 2 * np.eye(count)[0])
    excess = weights.copy()
    excess[1::2] -= gauss_weights
    edges = legendre.legvander([-1, 1], count - 1) @ np.linalg.inv(
        legendre.legvander(nodes, count - 1)
    )
    rows = np.array([(1 + nodes) / 2, weights / 2, excess / 2, *edges])
    return np.pad(rows, [(0, 0), (0, COUNTS[0] - count)])


RULES = np.array([_rule(count) for count in COUNTS])


def error_of(heights: Array, rule: Array, areas: Array) -> tuple[float, bool]:
    """That of rows of heights, and whether it is as large as their spread. It fills in `areas`."""
    total, is_unresolved, weights = np.float64(0), False, rule[1]
    for k, row in enumerate(heights):
        area, size, error = np.sum(weights * row), np.sum(weights * abs(row)), np.sum(rule[2] * row)
        areas[k], spread = area, np.sum(weights * np.abs(row - area))
        if abs(error) > 50 * EPS * size:  # else it is only rounding
            share = np.minimum(200 * abs(error) / spread, 1.0)
            total, is_unresolved = total + spread * share * np.sqrt(share), bool(share == 1)
    return total, is_unresolved
