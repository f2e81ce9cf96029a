"""The continuous distributions of `scipy.stats`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special as sp

from withgrad.library.families.family import Family, Formula, positive, unit_interval
from withgrad.library.special_ufuncs import ROOT_2, ROOT_2PI, log1p_over, student_log_density
from withgrad.ops.core import Array
from withgrad.ops.elementwise import chain, where

LOG_ROOT_2PI, LOG_2, LOG_PI = math.log(ROOT_2PI), math.log(2), math.log(math.pi)


def _symmetric(cdf: Formula, ppf: Formula, logcdf: Formula | None = None) -> dict[str, Any]:
    tails = {
        "cdf": cdf,
        "sf": lambda z, *shapes: cdf(-z, *shapes),
        "ppf": ppf,
        "isf": lambda q, *shapes: -ppf(q, *shapes),
    }
    if logcdf is None:
        return tails
    return {**tails, "logcdf": logcdf, "logsf": lambda z, *shapes: logcdf(-z, *shapes)}


def _by_hazard(hazard: Formula, inverse: Formula) -> dict[str, Any]:
    """The tails of a family whose cumulative hazard, -log(sf), is simple."""
    return {
        "cdf": lambda z, *shapes: -np.expm1(-hazard(z, *shapes)),
        "sf": lambda z, *shapes: np.exp(-hazard(z, *shapes)),
        "logsf": lambda z, *shapes: -hazard(z, *shapes),
        "ppf": lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
        "isf": lambda q, *shapes: inverse(-np.log(q), *shapes),
    }


def _if_finite(exists: Array, numerator: Array, denominator: Array) -> Array:
    return where(exists, numerator / where(exists, denominator, 1.0), np.inf)


def _log_normal(z: Array) -> Array:
    return -0.5 * (z * z) - LOG_ROOT_2PI


def _lognorm_density(z: Array, s: Array) -> Array:
    logarithm = np.log(z)
    return _log_normal(logarithm / s) - logarithm - np.log(s)


def _log_cauchy(z: Array) -> Array:
    far = abs(z) > 1e100  # where the square would soon overflow
    return -LOG_PI - where(far, 2.0, 1.0) * np.log1p(
        where(far, abs(z), np.square(where(far, 0.0, z)))
    )


def _cauchy_ppf(q: Array) -> Array:
    return -np.sin(np.pi * (0.5 - q)) / np.sin(np.pi * where(q < 0.5, q, 1.0 - q))


def _laplace_cdf(z: Array) -> Array:
    tail = 0.5 * np.exp(where(z > 0, -z, z))
    return where(z > 0, 1.0 - tail, tail)


def _log_mass(a: Array, b: Array) -> Array:
    """The logarithm of the normal probability of (a, b), taken in the lower tail for accuracy."""
    mirrored = a > 0
    low, high = sp.log_ndtr(where(mirrored, -b, a)), sp.log_ndtr(where(mirrored, -a, b))
    return high + np.log(-np.expm1(low - high))


def _truncnorm_ppf(q: Array, a: Array, b: Array) -> Array:
    mirrored = a >= 0
    share = np.log(where(mirrored, 1.0 - q, q)) + _log_mass(a, b)
    z = sp.ndtri_exp(np.logaddexp(sp.log_ndtr(where(mirrored, -b, a)), share))
    return where(mirrored, -z, z)


def _truncnorm_moment(a: Array, b: Array, power: int) -> Array:
    """The first moment for power 0, and the second less 1 for power 1."""
    mass = _log_mass(a, b)
    low, high = [
        where(np.isinf(z), 0.0, z) ** power * np.exp(_log_normal(z) - mass) for z in (a, b)
    ]
    return low - high


def _gamma_entropy(a: Array) -> Array:
    return a + sp.gammaln(a) + (1.0 - a) * sp.psi(a)


def _beta_entropy(a: Array, b: Array) -> Array:
    total = sp.psi(a + b)
    return sp.betaln(a, b) - (a - 1.0) * (sp.psi(a) - total) - (b - 1.0) * (sp.psi(b) - total)


def _invgauss_tail(z: Array, mu: Array, side: float) -> Array:
    """The logarithm of the lower tail for side 1, and of the upper for -1."""
    root = np.sqrt(z)
    main = sp.log_ndtr(side * (z / mu - 1.0) / root)
    reflected = 2.0 / mu + sp.log_ndtr(-(z / mu + 1.0) / root)
    return main + np.log1p(side * np.exp(reflected - main))


def _any_real(shape: Array) -> Array:
    return np.isfinite(shape)


def _reciprocal_if(condition: Array, c: Array, otherwise: float) -> Array:
    return where(condition, 1.0 / where(condition, c, 1.0), otherwise)


def _extreme_hazard(z: Array, c: Array) -> Array:
    """`-log(cdf)` of the generalised extreme value distribution."""
    return np.exp(-log1p_over(z, -c))


def _extreme_quantile(hazard: Array, c: Array) -> Array:
    return -sp.boxcox(hazard, c)


CONTINUOUS = {
    "norm": Family(
        _log_normal,
        **_symmetric(sp.ndtr, sp.ndtri, sp.log_ndtr),
        mean=lambda: 0.0,
        var=lambda: 1.0,
        entropy=lambda: 0.5 + LOG_ROOT_2PI,
    ),
    "lognorm": Family(
        _lognorm_density,
        cdf=lambda z, s: sp.ndtr(np.log(z) / s),
        sf=lambda z, s: sp.ndtr(-np.log(z) / s),
        logcdf=lambda z, s: sp.log_ndtr(np.log(z) / s),
        logsf=lambda z, s: sp.log_ndtr(-np.log(z) / s),
        ppf=lambda q, s: np.exp(s * sp.ndtri(q)),
        isf=lambda q, s: np.exp(-s * sp.ndtri(q)),
        mean=lambda s: np.exp(0.5 * s * s),
        var=lambda s: np.exp(s * s) * np.expm1(s * s),
        entropy=lambda s: 0.5 + LOG_ROOT_2PI + np.log(s),
        shapes=("s",),
        support=positive,
        open_below=True,
    ),
    "uniform": Family(
        lambda z: 0.0 * z,
        cdf=lambda z: z,
        sf=lambda z: 1.0 - z,
        ppf=lambda q: q,
        isf=lambda q: 1.0 - q,
        mean=lambda: 0.5,
        var=lambda: 1 / 12,
        entropy=lambda: 0.0,
        support=unit_interval,
    ),
    "expon": Family(
        lambda z: -z,
        **_by_hazard(lambda z: z, lambda h: h),
        mean=lambda: 1.0,
        var=lambda: 1.0,
        entropy=lambda: 1.0,
        support=positive,
    ),
    "gamma": Family(
        lambda z, a: sp.xlogy(a - 1.0, z) - z - sp.gammaln(a),
        cdf=lambda z, a: sp.gammainc(a, z),
        sf=lambda z, a: sp.gammaincc(a, z),
        ppf=lambda q, a: sp.gammaincinv(a, q),
        isf=lambda q, a: sp.gammainccinv(a, q),
        mean=lambda a: a,
        var=lambda a: a,
        entropy=_gamma_entropy,
        shapes=("a",),
        support=positive,
    ),
    "invgamma": Family(
        lambda z, a: -(a + 1.0) * np.log(z) - 1.0 / z - sp.gammaln(a),
        cdf=lambda z, a: sp.gammaincc(a, 1.0 / z),
        sf=lambda z, a: sp.gammainc(a, 1.0 / z),
        ppf=lambda q, a: 1.0 / sp.gammainccinv(a, q),
        isf=lambda q, a: 1.0 / sp.gammaincinv(a, q),
        mean=lambda a: _if_finite(a > 1, 1.0, a - 1.0),
        var=lambda a: _if_finite(a > 2, 1.0, (a - 1.0) ** 2 * (a - 2.0)),
        shapes=("a",),
        support=positive,
        open_below=True,
    ),
    "chi2": Family(
        lambda z, df: (
            sp.xlogy(0.5 * df - 1.0, z) - 0.5 * z - (sp.gammaln(0.5 * df) + 0.5 * LOG_2 * df)
        ),
        cdf=lambda z, df: sp.gammainc(0.5 * df, 0.5 * z),
        sf=lambda z, df: sp.gammaincc(0.5 * df, 0.5 * z),
        ppf=lambda q, df: 2.0 * sp.gammaincinv(0.5 * df, q),
        isf=lambda q, df: 2.0 * sp.gammainccinv(0.5 * df, q),
        mean=lambda df: df,
        var=lambda df: 2.0 * df,
        shapes=("df",),
        support=positive,
    ),
    "beta": Family(
        lambda z, a, b: sp.xlogy(a - 1.0, z) + sp.xlog1py(b - 1.0, -z) - sp.betaln(a, b),
        cdf=lambda z, a, b: sp.betainc(a, b, z),
        sf=lambda z, a, b: sp.betaincc(a, b, z),
        ppf=lambda q, a, b: sp.betaincinv(a, b, q),
        isf=lambda q, a, b: sp.betainccinv(a, b, q),
        mean=lambda a, b: a / (a + b),
        var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1.0)),
        entropy=_beta_entropy,
        shapes=("a", "b"),
        support=unit_interval,
    ),
    "t": Family(
        student_log_density,
        **_symmetric(lambda z, df: sp.stdtr(df, z), lambda q, df: sp.stdtrit(df, q)),
        mean=lambda df: where(df > 1, 0.0, np.inf),
        var=lambda df: where(df > 1, _if_finite(df > 2, 1.0, 1.0 - 2.0 / df), np.nan),
        shapes=("df",),
    ),
    "cauchy": Family(
        _log_cauchy,
        **_symmetric(lambda z: np.arctan2(1.0, -z) / np.pi, _cauchy_ppf),
        mean=lambda: np.nan,
        var=lambda: np.nan,
    ),
    "laplace": Family(
        lambda z: -abs(z) - LOG_2,
        **_symmetric(
            _laplace_cdf,
            lambda q: where(q > 0.5, -1.0, 1.0) * np.log(2.0 * where(q > 0.5, 1.0 - q, q)),
        ),
        mean=lambda: 0.0,
        var=lambda: 2.0,
        entropy=lambda: 1.0 + LOG_2,
    ),
    "logistic": Family(
        lambda z: sp.log_expit(z) + sp.log_expit(-z),
        **_symmetric(sp.expit, sp.logit, sp.log_expit),
        mean=lambda: 0.0,
        var=lambda: np.pi**2 / 3,
    ),
    "halfnorm": Family(
        lambda z: _log_normal(z) + LOG_2,
        cdf=lambda z: sp.erf(z / ROOT_2),
        sf=lambda z: sp.erfc(z / ROOT_2),
        ppf=lambda q: ROOT_2 * sp.erfinv(q),
        isf=lambda q: ROOT_2 * sp.erfcinv(q),
        mean=lambda: 2 / ROOT_2PI,
        var=lambda: 1 - 2 / np.pi,
        support=positive,
    ),
    "halfcauchy": Family(
        lambda z: _log_cauchy(z) + LOG_2,
        cdf=lambda z: 2 / np.pi * np.arctan(z),
        sf=lambda z: 2 / np.pi * np.arctan2(1.0, z),
        ppf=lambda q: np.tan(np.pi / 2 * q),
        isf=lambda q: 1.0 / np.tan(np.pi / 2 * q),
        mean=lambda: np.inf,
        var=lambda: np.inf,
        support=positive,
    ),
    "weibull_min": Family(
        lambda z, c: np.log(c) + sp.xlogy(c - 1.0, z) - z**c,
        **_by_hazard(lambda z, c: z**c, lambda h, c: h ** (1.0 / c)),
        mean=lambda c: sp.gamma(1.0 + 1.0 / c),
        var=lambda c: sp.gamma(1.0 + 2.0 / c) - sp.gamma(1.0 + 1.0 / c) ** 2,
        shapes=("c",),
        support=positive,
    ),
    "gumbel_r": Family(
        lambda z: -z - np.exp(-z),
        cdf=lambda z: np.exp(-np.exp(-z)),
        sf=lambda z: -np.expm1(-np.exp(-z)),
        logcdf=lambda z: -np.exp(-z),
        ppf=lambda q: -np.log(-np.log(q)),
        isf=lambda q: -np.log(-np.log1p(-q)),
        mean=lambda: np.euler_gamma,
        var=lambda: np.pi**2 / 6,
    ),
    "pareto": Family(
        lambda z, b: np.log(b) - (b + 1.0) * np.log(z),
        **_by_hazard(lambda z, b: b * np.log(z), lambda h, b: np.exp(h / b)),
        mean=lambda b: _if_finite(b > 1, b, b - 1.0),
        var=lambda b: _if_finite(b > 2, b, (b - 2.0) * (b - 1.0) ** 2),
        shapes=("b",),
        support=lambda b: (1.0, None),
    ),
    "truncnorm": Family(
        lambda z, a, b: _log_normal(z) - _log_mass(a, b),
        cdf=lambda z, a, b: np.exp(_log_mass(a, z) - _log_mass(a, b)),
        sf=lambda z, a, b: np.exp(_log_mass(z, b) - _log_mass(a, b)),
        logcdf=lambda z, a, b: _log_mass(a, z) - _log_mass(a, b),
        logsf=lambda z, a, b: _log_mass(z, b) - _log_mass(a, b),
        ppf=_truncnorm_ppf,
        isf=lambda q, a, b: -_truncnorm_ppf(q, -b, -a),
        mean=lambda a, b: _truncnorm_moment(a, b, 0),
        var=lambda a, b: 1.0 + _truncnorm_moment(a, b, 1) - _truncnorm_moment(a, b, 0) ** 2,
        shapes=("a", "b"),
        valid=lambda a, b: a < b,
        support=lambda a, b: (a, b),
    ),
    "rayleigh": Family(
        lambda z: np.log(z) - 0.5 * z * z,
        **_by_hazard(lambda z: 0.5 * z * z, lambda h: np.sqrt(2.0 * h)),
        mean=lambda: math.sqrt(math.pi / 2),
        var=lambda: 2 - math.pi / 2,
        support=positive,
        open_below=True,
    ),
    "gompertz": Family(
        lambda z, c: np.log(c) + z - c * np.expm1(z),
        **_by_hazard(lambda z, c: c * np.expm1(z), lambda h, c: np.log1p(h / c)),
        shapes=("c",),
        support=positive,
    ),
    "fisk": Family(
        lambda z, c: where(
            z == np.inf, -np.inf, np.log(c) + sp.xlogy(c - 1.0, z) - 2.0 * np.log1p(z**c)
        ),
        **_by_hazard(lambda z, c: np.log1p(z**c), lambda h, c: np.expm1(h) ** (1.0 / c)),
        shapes=("c",),
        support=positive,
    ),
    "invgauss": Family(
        lambda z, mu: -LOG_ROOT_2PI - 1.5 * np.log(z) - (z / mu - 1.0) ** 2 / (2.0 * z),
        cdf=lambda z, mu: np.exp(_invgauss_tail(z, mu, 1.0)),
        sf=lambda z, mu: np.exp(_invgauss_tail(z, mu, -1.0)),
        logcdf=lambda z, mu: _invgauss_tail(z, mu, 1.0),
        logsf=lambda z, mu: _invgauss_tail(z, mu, -1.0),
        mean=lambda mu: mu,
        var=lambda mu: mu**3,
        shapes=("mu",),
        support=positive,
        open_below=True,
    ),
    "genpareto": Family(
        lambda z, c: -(1.0 + c) * log1p_over(where((c == -1) & (z == 1), 0.0, z), c),
        **_by_hazard(log1p_over, lambda h, c: h * sp.exprel(c * h)),
        mean=lambda c: _if_finite(c < 1, 1.0, 1.0 - c),
        shapes=("c",),
        valid=_any_real,
        support=lambda c: (0.0, _reciprocal_if(c < 0, -c, np.inf)),
    ),
    "genextreme": Family(
        lambda z, c: chain(c - 1.0, log1p_over(z, -c)) - _extreme_hazard(z, c),
        cdf=lambda z, c: np.exp(-_extreme_hazard(z, c)),
        sf=lambda z, c: -np.expm1(-_extreme_hazard(z, c)),
        logcdf=lambda z, c: -_extreme_hazard(z, c),
        ppf=lambda q, c: _extreme_quantile(-np.log(q), c),
        isf=lambda q, c: _extreme_quantile(-np.log1p(-q), c),
        shapes=("c",),
        valid=_any_real,
        support=lambda c: (_reciprocal_if(c < 0, c, -np.inf), _reciprocal_if(c > 0, c, np.inf)),
        open_below=True,
    ),
    "skewnorm": Family(
        lambda z, a: LOG_2 + _log_normal(z) + sp.log_ndtr(a * z),
        mean=lambda a: 2 / ROOT_2PI * a / np.hypot(1.0, a),
        var=lambda a: 1.0 - 2 / np.pi * a * a / (1.0 + a * a),
        shapes=("a",),
        valid=_any_real,
    ),
    "exponnorm": Family(
        lambda z, K: (0.5 / K - z) / K + sp.log_ndtr(z - 1.0 / K) - np.log(K),
        mean=lambda K: K,
        var=lambda K: 1.0 + K * K,
        shapes=("K",),
    ),
    "vonmises": Family(
        lambda z, kappa: kappa * sp.cosm1(z) - np.log(2 * np.pi * sp.i0e(kappa)),
        shapes=("kappa",),
        valid=lambda kappa: kappa >= 0,
    ),
}
