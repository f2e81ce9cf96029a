"""Stand-ins for the multivariate distributions of `scipy.stats`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special as sp
from scipy import stats

from withgrad.errors import Refusal
from withgrad.library.matrix import linear_systems, spectral
from withgrad.library.matrix.matrices import diagonal, mirror
from withgrad.library.signatures import Incomplete
from withgrad.ops import core
from withgrad.ops.core import Array, Shape
from withgrad.ops.elementwise import stop, where
from withgrad.ops.registry import implements, method

_DECOMPOSED = type(stats.multivariate_normal().cov_object)
LOG_2PI = math.log(2 * math.pi)
_NEGLIGIBLE = 1e6 * np.finfo(np.float64).eps  # SciPy's cutoff, relative to the largest eigenvalue


def _squeezed(x: Array) -> Array:
    return np.squeeze(x)[()]


def _log_det(factor: Array) -> Array:
    """The log determinant of a matrix, from its Cholesky factor."""
    return 2.0 * np.sum(np.log(diagonal(factor)))


class MultivariateNormal(Incomplete):
    real, label = type(stats.multivariate_normal()), "multivariate_normal"
    is_strict = False

    def __init__(
        self, mean: ArrayLike | None = None, cov: ArrayLike = 1, allow_singular: bool = False
    ) -> None:
        if isinstance(cov, stats.Covariance):
            raise Refusal("withgrad takes no Covariance object as `cov`", "pass cov.covariance")
        cov = np.array(1.0 if cov is None else cov, np.float64)
        if mean is None:
            mean = np.zeros(len(cov) if cov.ndim == 2 else 1)
        self.mean = np.atleast_1d(np.asarray(mean, np.float64))
        n = self.mean.size
        if core.known(n) and n == 1:
            self.mean, cov = np.reshape(self.mean, 1), np.reshape(cov, (1, 1))
        self.cov = cov if cov.ndim >= 2 else np.diag(cov) if cov.ndim == 1 else cov * np.eye(n)
        if self.mean.ndim != 1 or self.cov.shape != (n, n):
            raise ValueError("Dimension mismatch between 'mean' and 'cov'")
        if not np.all(np.isfinite(self.cov)):
            raise ValueError("array must not contain infs or NaNs")
        self.allow_singular = allow_singular

    def _spectrum(self) -> tuple[Array, Array, Array]:
        """The rank, the logarithm of the pseudo-determinant, and the size that counts as zero."""
        values = np.linalg.eigvalsh(self.cov)
        zero = _NEGLIGIBLE * np.max(abs(values))
        if values[0] < -zero:
            raise ValueError("The input matrix must be symmetric positive semidefinite.")
        return np.sum(values > zero), np.sum(np.log(where(values > zero, values, 1.0))), zero

    def spread_and_distance(self, x: ArrayLike) -> tuple[Array, Array]:
        """The log determinant of 2 pi times the covariance, and each squared distance."""
        x, n = np.asarray(x, np.float64), len(self.mean)
        if x.ndim == 1 and core.known(n) and n == 1:
            x = x[:, None]
        if x.ndim > 0 and x.shape[-1] != n:
            raise Refusal("withgrad needs the last axis of `x` to be as long as the mean")
        offsets = x - self.mean
        columns = offsets.reshape(-1, n).T
        if self.allow_singular:
            cov = mirror(self.cov)
            rank, log_det, zero = self._spectrum()
            weighted = spectral.pseudo_inverse(cov, _NEGLIGIBLE)[0] @ columns
            residual = np.linalg.norm(columns - cov @ weighted, axis=0)
            off_support = (rank < n) & ~(residual < 1e3 * zero)
            distance = where(off_support, np.inf, np.sum(columns * weighted, axis=0))
        else:
            factor = linear_systems.cholesky(self.cov)
            if self.is_strict and np.any(
                diagonal(factor) ** 2 <= _NEGLIGIBLE * np.sum(diagonal(self.cov)) / n
            ):
                raise np.linalg.LinAlgError("the input matrix must be symmetric positive definite")
            rank, log_det = n, _log_det(factor)
            distance = np.sum(linear_systems.solve_triangular(factor, columns, True) ** 2, axis=0)
        return rank * LOG_2PI + log_det, _squeezed(distance.reshape(offsets.shape[:-1]))

    def logpdf(self, x: ArrayLike) -> Array:
        spread, distance = self.spread_and_distance(x)
        return -0.5 * (spread + distance)

    def pdf(self, x: ArrayLike) -> Array:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Array:
        if self.allow_singular:
            rank, log_det, _ = self._spectrum()
            return 0.5 * (rank * (LOG_2PI + 1.0) + log_det)
        return 0.5 * (
            len(self.mean) * (LOG_2PI + 1.0) + _log_det(linear_systems.cholesky(self.cov))
        )


@implements(stats.multivariate_normal)
class _StrictNormal(MultivariateNormal):
    """Like SciPy's, it takes a matrix with a negligible pivot for singular."""

    is_strict = True


@implements(stats.dirichlet)
class Dirichlet(Incomplete):
    real, label = type(stats.dirichlet([1, 1])), "dirichlet"

    def __init__(self, alpha: ArrayLike) -> None:
        self.alpha = np.asarray(alpha)
        if self.alpha.ndim != 1 or np.min(self.alpha) <= 0:
            raise ValueError("Parameter vector 'a' must be one dimensional and greater than 0")

    def _log_beta(self) -> Array:
        return np.sum(sp.gammaln(self.alpha)) - sp.gammaln(np.sum(self.alpha))

    def logpdf(self, x: ArrayLike) -> Array:
        """The components run along the first axis of `x`, and the last may be left out."""
        x, n = np.asarray(x), len(self.alpha)
        if x.ndim not in (1, 2) or not n - 1 <= len(x) <= n:
            raise ValueError("Vector 'x' must have as many entries as 'a', or one fewer")
        if len(x) < n:
            x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
        alpha = self.alpha if x.ndim == 1 else self.alpha[:, None]
        if np.min(x) < 0 or np.max(x) > 1 or np.any((x == 0) & (alpha < 1)):
            raise ValueError(
                "Each entry in 'x' must be in [0, 1], and above 0 if its alpha is below 1"
            )
        if np.any(abs(np.sum(x, axis=0) - 1.0) > 1e-9):
            raise ValueError("The input vector 'x' must lie within the normal simplex")
        return _squeezed(np.sum(sp.xlogy(alpha - 1, x), axis=0) - self._log_beta())

    def pdf(self, x: ArrayLike) -> Array:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Array:
        total = np.sum(self.alpha)
        return self._log_beta() - np.sum((self.alpha - 1) * (sp.psi(self.alpha) - sp.psi(total)))

    def mean(self) -> Array:
        return _squeezed(self.alpha / np.sum(self.alpha))

    def var(self) -> Array:
        return _squeezed(self.mean() * (1 - self.mean()) / (np.sum(self.alpha) + 1))


def _of_full_rank(normal: MultivariateNormal) -> MultivariateNormal:
    """For the methods in which SciPy allows a singular matrix without being asked."""
    if np.linalg.slogdet(mirror(stop(normal.cov)))[0] == 0:
        raise Refusal("withgrad takes no singular `cov` or `shape` here", "add to its diagonal")
    return normal


def _student_logpdf(x: Any, loc: Any = None, shape: Shape | int = 1, df: Any = 1) -> Array:
    normal = _of_full_rank(MultivariateNormal(loc, shape))
    if np.ndim(df) > 0 or not 0 < df < np.inf:
        raise Refusal("withgrad's multivariate_t needs one finite `df` above 0")
    n = len(normal.mean)
    spread, distance = normal.spread_and_distance(x)
    constant = sp.gammaln(0.5 * (df + n)) - sp.gammaln(0.5 * df) - 0.5 * n * np.log(0.5 * df)
    return constant - 0.5 * spread - 0.5 * (df + n) * np.log1p(distance / df)


def _wishart_logpdf(x: Any, df: Any, scale: Any, inverse: bool) -> Array:
    scale = MultivariateNormal(np.zeros(len(np.atleast_1d(scale))), scale).cov
    x, n = np.asarray(x, np.float64), len(scale)
    if x.shape != scale.shape:
        raise Refusal(
            "withgrad's Wisharts take one matrix `x`, shaped like the scale", "write a loop"
        )
    np.asarray_chkfinite(x)
    if not core.is_scalar(df):
        raise ValueError("Degrees of freedom must be a scalar.")
    if df <= n - 1:
        raise ValueError("Degrees of freedom must be greater than the dimension minus 1")
    of_x, of_scale = linear_systems.cholesky(x), linear_systems.cholesky(scale)
    below, above = (of_x, of_scale) if inverse else (of_scale, of_x)
    trace = np.sum(linear_systems.solve_triangular(below, above, True) ** 2)
    log_ratio = _log_det(above) - _log_det(below) - n * math.log(2)
    return 0.5 * (df * log_ratio - (n + 1) * _log_det(of_x) - trace) - sp.multigammaln(0.5 * df, n)


def _multinomial_logpmf(x: Any, n: Any, p: Any) -> Array:
    x, n, p = np.asarray(x), np.asarray(n), np.asarray(p, np.float64)
    if x.ndim == 0 or x.shape[-1:] != p.shape[-1:] or np.any(x != np.floor(x)):
        raise Refusal("withgrad's multinomial needs a whole number in `x` for each probability")
    # SciPy's versions differ in what they make of other probabilities.
    if not (np.all(abs(np.sum(p, axis=-1) - 1.0) <= 1e-6) and np.all(p >= 0) and np.all(n >= 0)):
        raise Refusal(
            "withgrad's multinomial needs `n` >= 0, and probabilities `p` that sum to 1",
            "divide them by their sum",
        )
    value = sp.gammaln(n + 1.0) + np.sum(sp.xlogy(x, p) - sp.gammaln(x + 1.0), axis=-1)
    return where(np.any(x < 0, axis=-1) | (np.sum(x, axis=-1) != n), -np.inf, value)


def _copied(x: Array) -> Array:
    return x.copy() if core.is_numeric(x) and not core.is_scalar(x) else x


class _FrozenDensity(Incomplete):
    """A distribution of which only the density is supported."""

    real, label = type(stats.multivariate_t()), "frozen distribution"

    def __init__(self, name: str, log_density: Callable[[Array], Array]) -> None:
        setattr(self, "log" + name, log_density)
        setattr(self, name, lambda x: np.exp(log_density(x)))


@implements(stats.multivariate_t)
def _freeze_student(loc: Array = None, shape: Array = 1, df: float = 1) -> _FrozenDensity:
    loc, shape = None if loc is None else np.asarray(loc, np.float64), _copied(shape)
    return _FrozenDensity("pdf", lambda x: _student_logpdf(x, loc, shape, df))


@implements(stats.multinomial)
def _freeze_multinomial(n: Array, p: Array) -> _FrozenDensity:
    n, p = _copied(n), _copied(p)
    return _FrozenDensity("pmf", lambda x: _multinomial_logpmf(x, n, p))


def _register_wishart(original: Callable[..., object], inverse: bool) -> None:
    @method("logpdf", type(original))
    def logpdf(_: object, x: Array, df: float, scale: Array) -> Array:
        return _wishart_logpdf(x, df, scale, inverse)

    @method("pdf", type(original))
    def pdf(_: object, x: Array, df: float, scale: Array) -> Array:
        return np.exp(_wishart_logpdf(x, df, scale, inverse))

    @implements(original)
    def freeze(df: Array = None, scale: Array = None) -> _FrozenDensity:
        if df is None or scale is None:
            raise Refusal("withgrad's Wisharts need both `df` and `scale`", "pass them")
        scale = _copied(scale)
        return _FrozenDensity("pdf", lambda x: _wishart_logpdf(x, df, scale, inverse))


def _register_density(prefix: str) -> None:
    name = prefix + "pdf"

    def finished(logarithm: Array) -> Array:
        return logarithm if prefix else np.exp(logarithm)

    @method(name, type(stats.multivariate_normal))
    def normal(
        _: object, x: Array, mean: Array = None, cov: Array = 1, allow_singular: bool = False
    ) -> Array:
        return finished(_StrictNormal(mean, cov, allow_singular).logpdf(x))

    @method(name, type(stats.multivariate_normal()))
    def frozen_normal(frozen: Any, x: Array) -> Array:
        # Only a covariance that SciPy itself decomposed has had small eigenvalues taken for zero.
        is_cut = frozen.allow_singular and isinstance(frozen.cov_object, _DECOMPOSED)
        return finished(MultivariateNormal(frozen.mean, frozen.cov, is_cut).logpdf(x))

    @method(name, type(stats.dirichlet))
    def dirichlet(_: object, x: Array, alpha: Array) -> Array:
        return finished(Dirichlet(alpha).logpdf(x))

    @method(name, type(stats.dirichlet([1, 1])))
    def frozen_dirichlet(frozen: Any, x: Array) -> Array:
        return finished(Dirichlet(frozen.alpha).logpdf(x))

    @method(name, type(stats.multivariate_t))
    def student(_: object, x: Array, loc: Array = None, shape: Array = 1, df: float = 1) -> Array:
        return finished(_student_logpdf(x, loc, shape, df))

    @method(prefix + "pmf", type(stats.multinomial))
    def multinomial(_: object, x: Array, n: Array, p: Array) -> Array:
        return finished(_multinomial_logpmf(x, n, p))


def _register_dirichlet_summary(name: str) -> None:
    method(name, type(stats.dirichlet))(lambda original, alpha: getattr(Dirichlet(alpha), name)())


@method("entropy", type(stats.multivariate_normal))
def _normal_entropy(original: Any, mean: ArrayLike | None = None, cov: ArrayLike = 1) -> Array:
    return _of_full_rank(MultivariateNormal(mean, cov)).entropy()


for _name in ("log", ""):
    _register_density(_name)
for _name in ("entropy", "mean", "var"):
    _register_dirichlet_summary(_name)
_register_wishart(stats.wishart, False)
_register_wishart(stats.invwishart, True)
