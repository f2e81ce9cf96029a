"""The ufuncs of `scipy.special` and their partial derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sp
from scipy.special._ufuncs import _zeta as hurwitz_zeta

from withgrad.ops.core import Array
from withgrad.ops.elementwise import BY_FUNCTION, Formula, chain, define, stop, where

ROOT_2, ROOT_PI, ROOT_2PI = math.sqrt(2), math.sqrt(math.pi), math.sqrt(2 * math.pi)

for _name in ("expm1", "log1p", "exp2", "cbrt"):
    _same = getattr(np, _name)
    define(getattr(sp, _name), *BY_FUNCTION[_same].partials, expansion=_same)
define(sp.exp10, lambda ans, x: ans * math.log(10))
define(sp.cosm1, lambda ans, x: -np.sin(x))
define(sp.sindg, lambda ans, x: np.pi / 180 * sp.cosdg(x))
define(sp.cosdg, lambda ans, x: -np.pi / 180 * sp.sindg(x))
define(sp.tandg, lambda ans, x: np.pi / 180 * (1.0 + ans * ans))
define(sp.cotdg, lambda ans, x: -np.pi / 180 * (1.0 + ans * ans))
define(
    sp.powm1,
    lambda ans, x, y: chain(y * 1.0, np.power(x, y - 1.0)),
    lambda ans, x, y: chain(np.power(x, y), np.log(x)),
)


# The logistic family


def _decay(x: Array) -> Array:
    """exp(-|x|), spelled so that its one-sided slope survives at 0."""
    return np.exp(where(x >= 0, -x, x))


define(sp.expit, lambda ans, x: ans * (1.0 - ans), expansion=lambda x: 1.0 / (1.0 + np.exp(-x)))
define(sp.logit, lambda ans, p: 1.0 / (p * (1.0 - p)))
define(
    sp.log_expit,
    lambda ans, x: where(x >= 0, _decay(x), 1.0) / (1.0 + _decay(x)),
    expansion=lambda x: where(x >= 0, 0.0, x) - np.log1p(_decay(x)),
)

# Entropies and losses

define(
    sp.xlogy,
    lambda ans, x, y: np.log(y),
    lambda ans, x, y: chain(x, 1.0 / y),
    expansion=lambda x, y: where((x == 0) & (y == y), 0.0, x * np.log(y)),
)
define(
    sp.xlog1py,
    lambda ans, x, y: np.log1p(y),
    lambda ans, x, y: chain(x, 1.0 / (1.0 + y)),
    expansion=lambda x, y: where((x == 0) & (y == y), 0.0, x * np.log1p(y)),
)
define(
    sp.entr,
    lambda ans, x: -1.0 - np.log(x),
    expansion=lambda x: where(x < 0, -np.inf, where(x == 0, 0.0, -x * np.log(x))),
)
define(sp.rel_entr, lambda ans, x, y: np.log(x / y) + 1.0, lambda ans, x, y: -chain(x, 1.0 / y))
define(sp.kl_div, lambda ans, x, y: np.log(x / y), lambda ans, x, y: 1.0 - chain(x, 1.0 / y))
define(
    sp.huber,
    lambda ans, delta, r: where(abs(r) <= delta, 0.0, abs(r) - delta),
    lambda ans, delta, r: where(abs(r) <= delta, r, delta * np.sign(r)),
    expansion=lambda delta, r: where(
        delta < 0, np.inf, where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    ),
)
define(
    sp.pseudo_huber,
    lambda ans, delta, r: ans * ans / (delta * delta * np.hypot(delta, r)),
    lambda ans, delta, r: r * delta / np.hypot(delta, r),
)

# Power transforms, which are smooth through an exponent of zero


def _exprel_slope(ans: Array, x: Array) -> Array:
    return _near_zero(
        x, [(k + 1) / math.factorial(k + 2) for k in range(12)], (np.exp(x) - ans) / x
    )


def _near_zero(x: Array, coefficients: list[float], elsewhere: Array) -> Array:
    """A power series where a closed formula would cancel."""
    series: Array = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        series = series * x + coefficient
    return where(abs(x) < 0.05, series, elsewhere)


def log1p_over(x: Array, c: Array) -> Array:
    """`log1p(c * x) / c`, which tends to `x` as `c` vanishes."""
    u = c * x
    series = _near_zero(u, [(-1) ** k / (k + 1) for k in range(12)], 0.0)
    return where(abs(u) < 0.05, x * series, np.log1p(u) / where(c == 0, 1.0, c))


def _boxcox_in_power(logarithm: Array, power: Array) -> Array:
    u = power * logarithm
    general = logarithm * logarithm * _exprel_slope(sp.exprel(u), u)
    return where(u == -np.inf, 1.0 / (power * power), general)


def _inverse_boxcox_in_power(y: Array, power: Array) -> Array:
    """The slope of log1p(power * y) / power."""
    u = power * y
    coefficients = [(-1) ** (k + 1) * (k + 1) / (k + 2) for k in range(12)]
    return y * y * _near_zero(u, coefficients, (u / (1.0 + u) - np.log1p(u)) / (u * u))


define(sp.exprel, _exprel_slope)
define(sp.spence, lambda ans, x: -where(x < 0.5, np.log(x) / (x - 1.0), log1p_over(1.0, x - 1.0)))
define(sp.wrightomega, lambda ans, x: ans / (1.0 + ans))
define(
    sp.boxcox,
    lambda ans, x, power: np.power(x, power - 1.0),
    lambda ans, x, power: _boxcox_in_power(np.log(x), power),
)
define(
    sp.boxcox1p,
    lambda ans, x, power: np.power(1.0 + x, power - 1.0),
    lambda ans, x, power: _boxcox_in_power(np.log1p(x), power),
)
define(
    sp.inv_boxcox,
    lambda ans, y, power: ans / (1.0 + power * y),
    lambda ans, y, power: ans * _inverse_boxcox_in_power(y, power),
)
define(
    sp.inv_boxcox1p,
    lambda ans, y, power: (1.0 + ans) / (1.0 + power * y),
    lambda ans, y, power: (1.0 + ans) * _inverse_boxcox_in_power(y, power),
)

# The error function

define(sp.erf, lambda ans, x: 2 / ROOT_PI * np.exp(-x * x))
define(sp.erfc, lambda ans, x: -2 / ROOT_PI * np.exp(-x * x))
define(sp.erfi, lambda ans, x: 2 / ROOT_PI * np.exp(x * x))
define(sp.erfcx, lambda ans, x: _erfcx_slope(ans, x))
define(sp.dawsn, lambda ans, x: _dawsn_slope(ans, x))
define(sp.erfinv, lambda ans, y: ROOT_PI / 2 * np.exp(ans * ans))
define(sp.erfcinv, lambda ans, y: -ROOT_PI / 2 * np.exp(ans * ans))
define(sp.ndtr, lambda ans, x: np.exp(-0.5 * x * x) * (1 / ROOT_2PI))
define(sp.log_ndtr, lambda ans, x: ROOT_2 / ROOT_PI / sp.erfcx(x * (-1 / ROOT_2)))
define(sp.ndtri, lambda ans, p: ROOT_2PI * np.exp(0.5 * ans * ans))
define(sp.ndtri_exp, lambda ans, y: ROOT_PI / ROOT_2 * sp.erfcx(ans * (-1 / ROOT_2)))


def _dawsn_slope(ans: Array, x: Array) -> Array:
    u = 0.5 / (x * x)
    far = -u * (1.0 + 3.0 * u * (1.0 + 5.0 * u * (1.0 + 7.0 * u)))
    return where(abs(x) > 100, far, 1.0 - 2.0 * x * ans)


def _erfcx_slope(ans: Array, x: Array) -> Array:
    u = 0.5 / (x * x)
    far = -2 / ROOT_PI * u * (1.0 - 3.0 * u * (1.0 - 5.0 * u * (1.0 - 7.0 * u)))
    return where(x > 100, far, 2.0 * x * ans - 2 / ROOT_PI)


# The gamma function


def _reciprocal_gamma_slope(ans: Array, x: Array) -> Array:
    """Left of the origin the reflection formula steps over the poles of psi."""
    # Each side sees only its own values: SciPy takes |x| steps for the slope of psi at x < 0.
    angle, mirrored = np.pi * x, where(x <= 0, 1.0 - x, 1.0)
    reflected = sp.gamma(mirrored) * (np.cos(angle) - np.sin(angle) * sp.psi(mirrored) / np.pi)
    return where(x <= 0, reflected, -ans * sp.psi(where(x <= 0, 1.0, x)))


def _binom_in_n(ans: Array, n: Array, k: Array) -> Array:
    at_a_zero = sp.gamma(n + 1.0) * sp.rgamma(k + 1.0) * _rgamma_slope_at(n - k + 1.0)
    return ans * sp.psi(n + 1.0) + where(ans == 0, at_a_zero, -ans * sp.psi(n - k + 1.0))


def _psi_step(z: Array, m: Array) -> Array:
    """`psi(z + m) - psi(z)`, which would cancel for a large `z`."""
    is_far = (z > 1e5) & (z + m > 1e5)
    far = where(is_far, z, np.inf)
    series = np.log1p(m / far) + 0.5 * (m / far) / (far + m)
    return where(is_far, series, sp.psi(z + m) - sp.psi(z))


def _poch_in_z(ans: Array, z: Array, m: Array) -> Array:
    """The product is smooth where `z`, or `z + m` as well, is a pole of the gamma function."""
    is_reflected = (z <= 0) & (z + m <= 0) & (m == np.floor(m))
    step = _psi_step(where(is_reflected, 1.0 - z, z), where(is_reflected, -1.0 * m, m))
    at_a_zero = sp.gamma(z + m) * _rgamma_slope_at(z) + ans * sp.psi(z + m)
    return where((ans == 0) & (z <= 0), at_a_zero, ans * step)


def _beta_in_first(ans: Array, a: Array, b: Array) -> Array:
    at_a_zero = sp.gamma(a) * sp.gamma(b) * _rgamma_slope_at(a + b) + ans * sp.psi(a)
    return where((ans == 0) & (a + b <= 0), at_a_zero, -ans * _psi_step(a, b))


def _rgamma_slope_at(x: Array) -> Array:
    return _reciprocal_gamma_slope(sp.rgamma(x), x)


define(sp.gamma, lambda ans, x: ans * sp.psi(x))
define(sp.rgamma, _reciprocal_gamma_slope)
define(sp.gammaln, lambda ans, x: sp.psi(x))
define(sp.loggamma, lambda ans, x: sp.psi(x))
define(sp.gammasgn, None)
define(sp.psi, lambda ans, x: hurwitz_zeta(2.0, x))
define(sp.betaln, lambda ans, a, b: -_psi_step(a, b), lambda ans, a, b: -_psi_step(b, a))
define(sp.beta, _beta_in_first, lambda ans, a, b: _beta_in_first(ans, b, a))
define(
    sp.poch,
    _poch_in_z,
    lambda ans, z, m: ans * sp.psi(z + m),
)
define(
    sp.binom,
    _binom_in_n,
    lambda ans, n, k: _binom_in_n(ans, n, n - k) - _binom_in_n(ans, n, k),
)

# Incomplete gamma and beta functions. Their slopes in a shape parameter have no closed form, so
# they are sixth-order differences of the smaller tail, good to about ten digits.


def _difference(tail: Callable[[Array], Array], at: Array, rate: Array) -> Array:
    """The slope of `tail`, which changes by about its own size over a distance of 1 / `rate`."""
    step = stop(0.01 / rate) * np.float64(1)  # float32 would leave too few digits
    near, middle, far = [tail(at + k * step) - tail(at - k * step) for k in (1.0, 2.0, 3.0)]
    return chain(0.75 * near - 0.15 * middle + far / 60.0, 1.0 / step)


def numerically(ufunc: np.ufunc, position: int, rate: Formula) -> Formula:
    """A partial by differences. It is NaN where SciPy's values are too rough to give six digits."""

    def partial(ans: Array, *operands: Array) -> Array:
        def along(value: Array) -> Array:
            return ufunc(*operands[:position], value, *operands[position + 1 :])

        at, pace = operands[position], stop(rate(*operands))
        slope, other = _difference(along, at, 0.6 * pace), stop(_difference(along, at, pace))
        size = abs(other) + 1e-3 * chain(stop(abs(ans)), pace) + 1e-290
        is_good = (abs(stop(slope) - other) <= 1e-6 * size) & (size < np.inf)  # else no step fits
        return slope * where(is_good, 1.0, np.nan)

    return partial


define(
    hurwitz_zeta,
    numerically(hurwitz_zeta, 0, lambda s, q: 1.0 + 1.0 / (s - 1.0) + abs(np.log(abs(q)))),
    lambda ans, s, q: -s * hurwitz_zeta(s + 1.0, q),
)
define(sp.zetac, numerically(sp.zetac, 0, lambda s: 3.0 + 1.0 / abs(s - 1.0)))


def _gamma_density(a: Array, x: Array) -> Array:
    return where(x == np.inf, 0.0, np.exp(sp.xlogy(a - 1.0, x) - x - sp.gammaln(a)))


def _gammainc_in_a(a: Array, x: Array) -> Array:
    lower = sp.gammainc(a, x) < 0.5
    rate = 1.0 / a + 1.0 / np.sqrt(a) + abs(np.log(x / a))
    return _difference(lambda s: where(lower, sp.gammainc(s, x), -sp.gammaincc(s, x)), a, rate)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(sp.xlogy(a - 1.0, x) + sp.xlog1py(b - 1.0, -x) - sp.betaln(a, b))


def _beta_tail(lower: Array, a: Array, b: Array, x: Array) -> Array:
    return where(lower, sp.betainc(a, b, x), -sp.betaincc(a, b, x))


def _beta_rate(own: Array, other: Array, log_x: Array) -> Array:
    share = own / (own + other)
    return 1.0 / own + np.sqrt((1.0 - share) / own) + abs(log_x - np.log(share))


def _betainc_in_a(a: Array, b: Array, x: Array) -> Array:
    lower = sp.betainc(a, b, x) < 0.5
    return _difference(lambda s: _beta_tail(lower, s, b, x), a, _beta_rate(a, b, np.log(x)))


def _betainc_in_b(a: Array, b: Array, x: Array) -> Array:
    lower = sp.betainc(a, b, x) < 0.5
    return _difference(lambda s: _beta_tail(lower, a, s, x), b, _beta_rate(b, a, np.log1p(-x)))


def student_log_density(t: Array, df: Array) -> Array:
    constant = np.log(sp.poch(0.5 * df, 0.5)) - 0.5 * np.log(np.pi * df)
    finite = constant - 0.5 * (df + 1.0) * np.log1p(t * t * (1.0 / df))
    return where(df == np.inf, -0.5 * t * t - math.log(ROOT_2PI), finite)


def _stdtr_in_df(df: Array, t: Array) -> Array:
    side = where(t < 0, 1.0, -1.0)
    rate = 1.0 / df + np.log1p(t * t / df)
    return side * _difference(lambda s: sp.stdtr(s, side * t), df, rate)


def _define_cdf(cdf: Any, inverse: Any, sign: float, *slopes: Callable[..., Array]) -> None:
    """Enters a cumulative function and its inverse, given slopes in the shapes and then in x."""

    def direct(slope: Any) -> Any:
        return lambda ans, *operands: sign * slope(*operands)

    def implicit(slope: Any) -> Any:
        return lambda x, *given: -chain(slope(*given[:-1], x), 1.0 / slopes[-1](*given[:-1], x))

    define(cdf, *map(direct, slopes))
    if inverse is not None:
        last = slopes[-1]
        define(inverse, *map(implicit, slopes[:-1]), lambda x, *given: sign / last(*given[:-1], x))


_define_cdf(sp.gammainc, sp.gammaincinv, 1.0, _gammainc_in_a, _gamma_density)
_define_cdf(sp.gammaincc, sp.gammainccinv, -1.0, _gammainc_in_a, _gamma_density)
_define_cdf(sp.betainc, sp.betaincinv, 1.0, _betainc_in_a, _betainc_in_b, _beta_density)
_define_cdf(sp.betaincc, sp.betainccinv, -1.0, _betainc_in_a, _betainc_in_b, _beta_density)
_define_cdf(
    sp.stdtr, sp.stdtrit, 1.0, _stdtr_in_df, lambda df, t: np.exp(student_log_density(t, df))
)


# Other distributions, most of which are those above under another name

_CHI_SQUARED = (
    lambda v, x: 0.5 * _gammainc_in_a(0.5 * v, 0.5 * x),
    lambda v, x: 0.5 * _gamma_density(0.5 * v, 0.5 * x),
)
_GAMMA = (
    lambda a, b, x: chain(x, _gamma_density(b, a * x)),
    lambda a, b, x: _gammainc_in_a(b, a * x),
    lambda a, b, x: a * _gamma_density(b, a * x),
)


def _fisher_density(m: Array, n: Array, x: Array) -> Array:
    ratio = m / n
    odds, power = ratio * x, 0.5 * m - 1.0
    # No terms cancel when `m` is large, and no slope overflows when `x` is small.
    below, above = where(odds < 1, odds, 1.0), where(odds < 1, 1.0, odds)
    logarithm = sp.xlogy(power, below) - sp.xlog1py(power, below / above)
    logarithm = logarithm - (0.5 * n + 1.0) * np.log1p(odds)
    return ratio * np.exp(logarithm - sp.betaln(0.5 * m, 0.5 * n))


def _fisher_in(position: int) -> Callable[..., Array]:
    def slope(m: Array, n: Array, x: Array) -> Array:
        def tail(s: Array) -> Array:
            given = (m, s, x) if position else (s, n, x)
            return where(lower, sp.fdtr(*given), -sp.fdtrc(*given))

        lower, own = sp.fdtr(m, n, x) < 0.5, n if position else m
        return _difference(tail, own, 2.0 / own + abs(np.log(x)))

    return slope


_FISHER = (_fisher_in(0), _fisher_in(1), _fisher_density)
_define_cdf(sp.chdtr, None, 1.0, *_CHI_SQUARED)
_define_cdf(sp.chdtrc, sp.chdtri, -1.0, *_CHI_SQUARED)
_define_cdf(sp.gdtr, None, 1.0, *_GAMMA)
_define_cdf(sp.gdtrc, None, -1.0, *_GAMMA)
_define_cdf(sp.fdtr, sp.fdtri, 1.0, *_FISHER)
_define_cdf(sp.fdtrc, None, -1.0, *_FISHER)
define(sp.pdtr, None, lambda ans, k, m: -_gamma_density(np.floor(k) + 1.0, m))
define(sp.pdtrc, None, lambda ans, k, m: _gamma_density(np.floor(k) + 1.0, m))


def _binomial_slope(k: Array, n: Array, p: Array) -> Array:
    k, n = np.floor(1.0 * k), np.trunc(1.0 * n)
    return where((k < 0) | (k >= n), 0.0, _beta_density(k + 1.0, n - k, p))


def _negative_binomial_slope(k: Array, n: Array, p: Array) -> Array:
    return _beta_density(np.trunc(1.0 * n), np.trunc(1.0 * k) + 1.0, p)


def _binomial_tail(k: Array, n: Array, p: Array, is_upper: bool) -> Array:
    """SciPy's own loop would get `n` as a float, and warn of that at each element."""
    k, n = np.floor(k), np.trunc(n)
    tail = sp.betainc(k + 1.0, n - k, p) if is_upper else sp.betainc(n - k, k + 1.0, 1.0 - p)
    tail = where(k == n, float(not is_upper), tail)
    tail = where(k < 0, 1.0 if is_upper else np.nan, tail)
    return where((p >= 0) & (p <= 1) & (k <= n) & (abs(n) < np.inf), tail, np.nan)


define(
    sp.bdtr,
    None,
    None,
    lambda ans, *given: -_binomial_slope(*given),
    expansion=lambda k, n, p: _binomial_tail(k, n, p, is_upper=False),
)
define(
    sp.bdtrc,
    None,
    None,
    lambda ans, *given: _binomial_slope(*given),
    expansion=lambda k, n, p: _binomial_tail(k, n, p, is_upper=True),
)
define(sp.nbdtr, None, None, lambda ans, *given: _negative_binomial_slope(*given))
define(sp.nbdtrc, None, None, lambda ans, *given: -_negative_binomial_slope(*given))
define(
    sp.chndtr,
    numerically(sp.chndtr, 0, lambda x, df, nc: 1.0 + (1.0 + df + np.sqrt(nc * x)) / x),
    numerically(sp.chndtr, 1, lambda x, df, nc: 1.0 / df + abs(np.log(x / (df + nc)))),
    lambda ans, x, df, nc: 0.5 * (sp.chndtr(x, df + 2.0, nc) - ans),
)


def _noncentral_t_rate(df: Array, nc: Array, t: Array) -> Array:
    """The last term is for the narrow peak that few degrees of freedom give."""
    return 1.0 + abs(nc) + np.minimum(abs(t), np.sqrt(df)) + 1.0 / np.sqrt(df + t * t)


define(
    sp.nctdtr,
    numerically(sp.nctdtr, 0, lambda df, nc, t: 1.0 / df + np.log1p(t * t / df)),
    numerically(sp.nctdtr, 1, lambda df, nc, t: 1.0 + abs(nc)),
    numerically(sp.nctdtr, 2, _noncentral_t_rate),
)
define(
    sp.owens_t,
    lambda ans, h, a: np.exp(-0.5 * h * h) * sp.erf(a * h / ROOT_2) * (-0.5 / ROOT_2PI),
    lambda ans, h, a: np.exp(-0.5 * h * h * (1.0 + a * a)) / (2 * np.pi * (1.0 + a * a)),
)
