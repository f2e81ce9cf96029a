"""The covariance of some parameters, and of whatever is derived from them."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy import special
from scipy.sparse import csr_array

_SHARE_OF_ERROR = 0.01
STRICTLY = 1e4  # the factor on a blind move that a quantity may hardly depend on at all

Jacobian: TypeAlias = np.ndarray | csr_array


class Errors(Protocol):
    """What a result needs of its uncertainty."""

    def errors(self) -> np.ndarray: ...

    def covariance(self) -> np.ndarray: ...

    def derived(self, jacobian: Jacobian, undefined: np.ndarray) -> Errors: ...

    def holding(self, chosen: np.ndarray) -> Errors: ...

    def blind_to(self, moves: np.ndarray) -> Errors: ...


class Uncertainty(NamedTuple):
    """The columns of `axes` are independent errors. Those of `blind` are moves that the data
    cannot rule out. A quantity has a standard error if they leave it alone, even if it is made
    of parameters that have none, as `a * b` may be.
    """

    axes: np.ndarray
    blind: np.ndarray
    unknown: np.ndarray  # the entries that have no standard error

    @staticmethod
    def depends(changes: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """For each row of changes to a quantity, whether any is noticeable beside its error."""
        return ~np.all(np.abs(changes) <= _SHARE_OF_ERROR * errors[:, None], axis=1)

    def errors(self) -> np.ndarray:
        return np.where(self.unknown, np.nan, np.linalg.norm(self.axes, axis=1))

    def covariance(self) -> np.ndarray:
        covariance = self.axes @ self.axes.T
        covariance[self.unknown, :] = covariance[:, self.unknown] = np.nan
        return covariance

    def derived(self, jacobian: Jacobian, undefined: np.ndarray) -> Uncertainty:
        """The delta method."""
        used = self.axes.any(axis=1)  # the slope in a fixed parameter need not be finite
        axes = jacobian[:, used] @ self.axes[used]
        used = self.blind.any(axis=1)
        blind = jacobian[:, used] @ self.blind[used]
        errors = np.linalg.norm(axes, axis=1)
        return Uncertainty(
            axes, blind, self.depends(blind, errors) | undefined | ~np.isfinite(errors)
        )

    def holding(self, chosen: np.ndarray) -> Uncertainty:
        """With some entries taken as fixed."""
        return self._replace(blind=np.where(chosen[:, None], 0.0, self.blind))

    def blind_to(self, moves: np.ndarray) -> Uncertainty:
        return self._replace(blind=np.hstack([self.blind, moves]))


def moves_alone(chosen: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A column for each chosen entry, which moves it alone by its size."""
    return (np.arange(len(chosen))[:, None] == np.flatnonzero(chosen)) * sizes[chosen]


def quantile(level: float, degrees_of_freedom: int | None) -> float:
    """How many standard errors to each side an interval reaches."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level}")
    tail, freedom = (1 + level) / 2, degrees_of_freedom
    return float(special.ndtri(tail) if freedom is None else special.stdtrit(freedom, tail))
