"""Sets that an array may be confined to, each as the image of a box of coordinates.

The edge of a set is then a bound of the box, which the fitters can reach, hold and report. Methods
work on a stack of vectors or matrices. Where the map would be singular for some order of the
entries, `order` gives the one to use.
"""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

_TOLERANCE = 1e-6  # of an equality at the start, which may have been computed in float32
_SINGULAR = 1e-14  # a pivot's share of its diagonal entry


class Box(NamedTuple):
    """The bounds of each coordinate, and the entry that is at its limit when that is at one."""

    low: np.ndarray | float
    high: np.ndarray | float
    owners: np.ndarray


class Constraint(abc.ABC):
    axes = 1  # how many of an array's last axes it acts on

    @abc.abstractmethod
    def unmet(self, x: np.ndarray) -> str:
        """A requirement that `x` does not meet, if there is one."""

    @abc.abstractmethod
    def box(self, size: int) -> Box: ...

    @abc.abstractmethod
    def forward(self, z: np.ndarray, size: int) -> np.ndarray:
        """The entries for some coordinates. This and `log_jacobian` are compiled."""

    @abc.abstractmethod
    def inverse(self, x: np.ndarray) -> np.ndarray: ...

    def log_jacobian(self, z: np.ndarray, size: int) -> float:
        """Up to a constant."""
        return 0.0

    def limits(self, size: int) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The least and most that each entry can be."""
        return -np.inf, np.inf

    def order(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.arange(x.shape[-1]), x.shape[:2])

    def for_use(self, is_random: bool, margin: float) -> Constraint:
        """The form for a random effect or not, and for a search that stops short of the edge."""
        return self

    def for_sampling(self) -> Constraint:
        """The form for a chain, which never reaches the edge but may come very near."""
        return self


def _column(value: float, like: np.ndarray) -> np.ndarray:
    return np.full((*like.shape[:-1], 1), value)


def _products_before(factors: np.ndarray) -> np.ndarray:
    """The product of none of them, of the first, of the first two, and so on to all."""
    return np.cumprod(np.concatenate([_column(1.0, factors), factors], axis=-1), axis=-1)


def _sums_from(x: np.ndarray) -> np.ndarray:
    return np.cumsum(x[:, ::-1], axis=-1)[:, ::-1]


def shares(part: np.ndarray, whole: np.ndarray | float) -> np.ndarray:
    """`part / whole`, and zero where there is nothing to share."""
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=np.greater(whole, 0))


def _log_sticks(z: np.ndarray) -> float:
    """The log Jacobian of breaking off each share `z` of what is left."""
    return np.sum(np.arange(z.shape[1] - 1, 0, -1) * np.log1p(-z[:, :-1]))


@dataclass(frozen=True)
class Simplex(Constraint):
    """Entries that are at least zero and sum to one, along the last axis."""

    def unmet(self, x: np.ndarray) -> str:
        if (x < 0).any():
            return "no entry may be negative"
        return "" if np.allclose(x.sum(axis=-1), 1, 0, _TOLERANCE) else "it must sum to 1"

    def box(self, size: int) -> Box:
        return Box(0.0, 1.0, np.arange(size - 1))

    def forward(self, z: np.ndarray, size: int) -> np.ndarray:
        return np.concatenate([z, _column(1.0, z)], axis=-1) * _products_before(1 - z)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return shares(x, _sums_from(x))[:, :-1]

    def log_jacobian(self, z: np.ndarray, size: int) -> float:
        return _log_sticks(z)

    def limits(self, size: int) -> tuple[float, float]:
        return (0.0 if size > 1 else 1.0), 1.0

    def order(self, x: np.ndarray) -> np.ndarray:
        return np.argsort(x, kind="stable")  # the stick must not run out before the last entry

    def for_sampling(self) -> Constraint:
        return _Odds()


@dataclass(frozen=True)
class _Odds(Simplex):
    """Each entry over the sum of those after it. A share would round to one and leave them none."""

    def box(self, size: int) -> Box:
        return Box(0.0, np.inf, np.arange(size - 1))

    def forward(self, z: np.ndarray, size: int) -> np.ndarray:
        rest = 1 / (1 + z)
        return np.concatenate([z * rest, _column(1.0, z)], axis=-1) * _products_before(rest)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return shares(x[:, :-1], _sums_from(x)[:, 1:])

    def log_jacobian(self, z: np.ndarray, size: int) -> float:
        return -np.sum(np.arange(size, 1, -1) * np.log1p(z))


@dataclass(frozen=True)
class Ordered(Constraint):
    """Entries that never fall along the last axis, all between `low` and `high` if given."""

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        for name, open_end in ("low", -math.inf), ("high", math.inf):
            end = getattr(self, name)
            object.__setattr__(self, name, None if end is None or end == open_end else float(end))
        low, high = self.limits(1)
        if not low < high:
            raise ValueError(f"Ordered needs low < high, not {self.low} and {self.high}")

    def unmet(self, x: np.ndarray) -> str:
        low, high = self.limits(1)
        if (np.diff(x) < 0).any():
            return "no entry may be less than the one before"
        return f"it must lie between {low} and {high}" if ((x < low) | (x > high)).any() else ""

    def box(self, size: int) -> Box:
        low, is_closed = np.zeros(size), self.low is not None and self.high is not None
        if self.low is None and self.high is None:
            low[0] = -np.inf
        return Box(low, 1.0 if is_closed else np.inf, np.arange(size))

    def forward(self, z: np.ndarray, size: int) -> np.ndarray:
        if self.high is None:
            return np.cumsum(z, axis=-1) + (0.0 if self.low is None else self.low)
        if self.low is None:
            return self.high - _sums_from(z)
        left = np.cumprod(1 - z, axis=-1)
        return left * self.low + (1 - left) * self.high

    def inverse(self, x: np.ndarray) -> np.ndarray:
        if self.high is not None and self.low is None:
            return np.diff(x, append=self.high)
        gaps = np.diff(x, prepend=self.low or 0.0)
        return gaps if self.high is None else shares(gaps, self.high - x + gaps)

    def log_jacobian(self, z: np.ndarray, size: int) -> float:
        return 0.0 if self.low is None or self.high is None else _log_sticks(z)

    def limits(self, size: int) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high


@dataclass(frozen=True)
class SumToZero(Constraint):
    """Entries that sum to zero along the last axis."""

    def unmet(self, x: np.ndarray) -> str:
        is_met = np.abs(x.sum(axis=-1)) <= _TOLERANCE * np.abs(x).sum(axis=-1)
        return "" if is_met.all() else "it must sum to 0"

    def box(self, size: int) -> Box:
        return Box(-np.inf, np.inf, np.arange(1, size))

    def forward(self, z: np.ndarray, size: int) -> np.ndarray:
        """Helmert's contrasts, which are orthonormal and so bring in no correlation."""
        k = np.arange(1, size)
        w, zero = z / np.sqrt(k * (k + 1)), _column(0.0, z)
        return np.concatenate([_sums_from(w), zero], -1) - np.concatenate([zero, k * w], -1)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        k = np.arange(1, x.shape[-1])
        return (np.cumsum(x, axis=-1)[:, :-1] - k * x[:, 1:]) / np.sqrt(k * (k + 1))

    def for_use(self, is_random: bool, margin: float) -> Constraint:
        return _Differences() if is_random else self


@dataclass(frozen=True)
class _Differences(SumToZero):
    """The same set for random effects: their Hessian stays sparse, and the Jacobian is one."""

    def forward(self, z: np.ndarray, size: int) -> np.ndarray:
        zero = _column(0.0, z)
        return np.concatenate([z, zero], axis=-1) - np.concatenate([zero, z], axis=-1)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return np.cumsum(x, axis=-1)[:, :-1]


def _cholesky(x: np.ndarray) -> np.ndarray:
    """The factors of matrices that may be singular."""
    factor, rest = np.zeros(x.shape), x.copy()
    for k in range(x.shape[-1]):
        pivot = np.where(rest[:, k, k] > _SINGULAR * x[:, k, k], rest[:, k, k], 0.0)
        factor[:, k:, k] = shares(rest[:, k:, k], np.sqrt(pivot)[:, None])
        rest -= factor[:, :, k, None] * factor[:, None, :, k]
    return factor


def _lower_triangle(z: np.ndarray, size: int, offset: int) -> np.ndarray:
    rows, columns = np.tril_indices(size, offset)
    matrices = np.zeros((len(z), size, size))
    matrices[:, rows, columns] = z
    return matrices


@dataclass(frozen=True)
class Covariance(Constraint):
    """A symmetric matrix with no negative eigenvalue, on the last two axes."""

    axes = 2
    # Correlations stop this far short of the edge, where rounding would give an eigenvalue any
    # sign and a normal density any value.
    _margin: float = field(default=0.0, repr=False, kw_only=True)

    def for_use(self, is_random: bool, margin: float) -> Constraint:
        return replace(self, _margin=margin)

    def _shrinkage(self, size: int) -> np.ndarray:
        return 1 - self._margin * (1 - np.eye(size))

    def unmet(self, x: np.ndarray) -> str:
        sd = np.sqrt(np.abs(np.diagonal(x, 0, 1, 2)))
        scale = sd[:, :, None] * sd[:, None]
        if (np.abs(x - x.mT) > _TOLERANCE * scale).any():
            return "it must be symmetric"
        is_negative = np.linalg.eigvalsh(shares(x, scale)) < -_TOLERANCE
        return "no eigenvalue may be negative" if is_negative.any() or x[scale == 0].any() else ""

    def box(self, size: int) -> Box:
        rows, columns = np.tril_indices(size)
        return Box(np.where(rows == columns, 0.0, -np.inf), np.inf, rows * size + columns)

    def forward(self, z: np.ndarray, size: int) -> np.ndarray:
        factor = _lower_triangle(z, size, 0)
        return (factor @ np.swapaxes(factor, 1, 2)) * self._shrinkage(size)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        rows, columns = np.tril_indices(x.shape[-1])
        return _cholesky(x / self._shrinkage(x.shape[-1]))[:, rows, columns]

    def log_jacobian(self, z: np.ndarray, size: int) -> float:
        k = np.arange(size)
        return np.sum((size - k) * np.log(z[:, k * (k + 3) // 2]))

    def limits(self, size: int) -> tuple[np.ndarray, np.ndarray | float]:
        return np.where(np.eye(size), 0.0, -np.inf), np.inf

    def order(self, x: np.ndarray) -> np.ndarray:
        """Zero pivots come last, where they hide no other coordinate."""
        return np.array([lapack.dpstrf(matrix, lower=1)[1] - 1 for matrix in x])


@dataclass(frozen=True)
class Correlation(Covariance):
    """A covariance matrix with ones on its diagonal.

    Each coordinate t gives a partial correlation 2t / (1 + t²). Its complement needs no square
    root, whose slope would be infinite at the edge.
    """

    def unmet(self, x: np.ndarray) -> str:
        has_ones = np.allclose(np.diagonal(x, 0, 1, 2), 1, 0, _TOLERANCE)
        return super().unmet(x) if has_ones else "its diagonal must be ones"

    def box(self, size: int) -> Box:
        rows, columns = np.tril_indices(size, -1)
        return Box(-1.0, 1.0, rows * size + columns)

    def forward(self, z: np.ndarray, size: int) -> np.ndarray:
        t = _lower_triangle(z, size, -1) + np.eye(size)
        factor = 2 * t / (1 + t * t) * _products_before((1 - t * t) / (1 + t * t))[:, :, :-1]
        off_diagonal = self._shrinkage(size) - np.eye(size)
        return (factor @ np.swapaxes(factor, 1, 2)) * off_diagonal + np.eye(size)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        factor = _cholesky(x / self._shrinkage(x.shape[-1]))
        rows, columns = np.tril_indices(x.shape[-1], -1)
        left = np.sqrt(np.cumsum(factor[:, :, ::-1] ** 2, axis=-1)[:, :, ::-1])
        return shares(factor[:, rows, columns], left[:, rows, columns] + left[:, rows, columns + 1])

    def log_jacobian(self, z: np.ndarray, size: int) -> float:
        powers = size - 1 - np.tril_indices(size, -1)[1]
        return np.sum(powers * np.log1p(-z * z) - (powers + 1) * np.log1p(z * z))

    def limits(self, size: int) -> tuple[np.ndarray, float]:
        return 2 * np.eye(size) - 1, 1.0
