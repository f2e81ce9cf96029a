"""The discrete distributions of `scipy.stats`."""

from __future__ import annotations

import numpy as np
from scipy import special as sp

from withgrad.library.families.family import Family, positive, unit_interval
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop, where


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _upper_tail(a: Array, b: Array, p: Array) -> Array:
    """`betaincc` is over ten times as slow, so it is kept for where 1 - p would lose digits."""
    return sp.betaincc(a, b, p) if np.any(stop(p) < 2**-6) else sp.betainc(b, a, 1.0 - p)


def _is_count(n: Array) -> Array:
    return (n >= 0) & (n == np.floor(n))


DISCRETE = {
    "bernoulli": Family(
        lambda k, p: np.log(where(k == 1, p, 1.0 - p)) + 0.0 * k,
        cdf=lambda k, p: 1.0 - p + 0.0 * k,
        sf=lambda k, p: p + 0.0 * k,
        mean=lambda p: p,
        var=lambda p: p * (1.0 - p),
        entropy=lambda p: sp.entr(p) + sp.entr(1.0 - p),
        shapes=("p",),
        valid=_is_probability,
        support=unit_interval,
        discrete=True,
    ),
    "binom": Family(
        lambda k, n, p: (
            sp.gammaln(n + 1.0)
            - (sp.gammaln(k + 1.0) + sp.gammaln(n - k + 1.0))
            + sp.xlogy(k, p)
            + sp.xlog1py(n - k, -p)
        ),
        cdf=lambda k, n, p: _upper_tail(k + 1.0, n - k, p),
        sf=lambda k, n, p: sp.betainc(k + 1.0, n - k, p),
        mean=lambda n, p: n * p,
        var=lambda n, p: n * p * (1.0 - p),
        shapes=("n", "p"),
        valid=lambda n, p: _is_count(n) & _is_probability(p),
        support=lambda n, p: (0.0, n),
        discrete=True,
    ),
    "betabinom": Family(
        lambda k, n, a, b: (
            sp.betaln(k + a, n - k + b)
            - sp.betaln(a, b)
            - (np.log(n + 1.0) + sp.betaln(n - k + 1.0, k + 1.0))
        ),
        mean=lambda n, a, b: n * a / (a + b),
        var=lambda n, a, b: n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1.0)),
        shapes=("n", "a", "b"),
        valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
        support=lambda n, a, b: (0.0, n),
        discrete=True,
    ),
    "poisson": Family(
        lambda k, mu: sp.xlogy(k, mu) - sp.gammaln(k + 1.0) - mu,
        cdf=lambda k, mu: sp.gammaincc(k + 1.0, mu),
        sf=lambda k, mu: sp.gammainc(k + 1.0, mu),
        mean=lambda mu: mu,
        var=lambda mu: mu,
        shapes=("mu",),
        valid=lambda mu: mu >= 0,
        support=positive,
        discrete=True,
    ),
    "nbinom": Family(
        lambda k, n, p: (
            sp.gammaln(n + k)
            - sp.gammaln(k + 1.0)
            - sp.gammaln(n)
            + n * np.log(p)
            + sp.xlog1py(k, -p)
        ),
        cdf=lambda k, n, p: sp.betainc(n, k + 1.0, p),
        sf=lambda k, n, p: _upper_tail(n, k + 1.0, p),
        mean=lambda n, p: n * (1.0 - p) / p,
        var=lambda n, p: n * (1.0 - p) / (p * p),
        shapes=("n", "p"),
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        support=positive,
        discrete=True,
    ),
    "geom": Family(
        lambda k, p: sp.xlog1py(k - 1.0, -p) + np.log(p),
        cdf=lambda k, p: -np.expm1(k * np.log1p(-p)),
        sf=lambda k, p: np.exp(k * np.log1p(-p)),
        logsf=lambda k, p: k * np.log1p(-p),
        mean=lambda p: 1.0 / p,
        var=lambda p: (1.0 - p) / (p * p),
        shapes=("p",),
        valid=lambda p: (p > 0) & (p <= 1),
        support=lambda p: (1.0, None),
        discrete=True,
    ),
}
