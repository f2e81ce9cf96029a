"""The quadratic that touches a loss at one point: its Newton step, and what it says of errors.

Everything is in units that give the Hessian a unit diagonal, so the user's units do not matter.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

# Eigenvalues below these shares of the largest are rounding error. A Jacobian resolves more,
# since it is never squared.
_FLAT_HESSIAN, _FLAT_DIFFERENCES, _FLAT_JACOBIAN, _NEGATIVE = 1e-12, 1e-7, 1e-24, 1e-8
_INVOLVED = 1e-5  # the least part that a parameter plays in a direction to be named for it


class NotFinite(FloatingPointError):
    """Its argument marks the parameters whose curvature is infinite or NaN."""


@dataclass
class Point:
    x: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.value) and bool(np.isfinite(self.gradient).all())


class Quadratic:
    """Knows only its step. Parameters that press against a bound are `held` there."""

    def __init__(self, point: Point, diagonal: np.ndarray, low: np.ndarray, high: np.ndarray):
        self.point, self.diagonal = point, diagonal
        self.scale = np.sqrt(np.where(diagonal == 0, 1.0, np.abs(diagonal)))
        x, slope = point.x, point.gradient
        self.size = float(np.linalg.norm(np.sqrt(np.abs(diagonal)) * x))
        reach = x - np.where(diagonal > 0, slope / self.scale**2, 0.0)
        resting = (slope == 0) & (diagonal < 0)  # on a maximum, which is no reason to stay
        below, above = (reach <= low) & (slope >= 0), (reach >= high) & (slope <= 0)
        self.held = (below | above) & ~resting | (low == high)
        self.free = ~self.held
        self.step = np.where(self.held, np.where(below, low, high) - x, 0.0)
        self.downhill = np.zeros(len(x))  # a direction of negative curvature, if there is one
        self.flat, self.curving_down = np.zeros((2, len(x)), bool)

    @property
    def gain(self) -> float:
        """The decrease that the step promises."""
        return float(-0.5 * self.point.gradient @ self.step)

    def inverse(self) -> np.ndarray | None:
        return None


class MatrixFree(Quadratic):
    """For many parameters: the step by conjugate gradients, from Hessian-vector products."""

    def __init__(
        self, point: Point, product: Callable[..., np.ndarray], low: np.ndarray, high: np.ndarray
    ) -> None:
        super().__init__(point, np.zeros(len(low)), low, high)
        self.scale = np.zeros(len(low))
        hessian = LinearOperator(
            (len(low), len(low)), lambda v: self.free * product(point.x, self.free * v), dtype=float
        )
        slope = self.free * point.gradient
        step, _ = cg(hessian, -slope, rtol=1e-6, maxiter=500)
        self.step += step if step @ slope < 0 else -slope


class Spectral(Quadratic):
    """Knows the eigenvalues of the Hessian among the free parameters."""

    def solve(
        self, values: np.ndarray, vectors: np.ndarray, slopes: np.ndarray, flat: float
    ) -> None:
        """`slopes` is the scaled gradient along each eigenvector."""
        largest = np.abs(values).max(initial=1.0)
        negative, self.positive = values < -max(_NEGATIVE, flat) * largest, values > flat * largest
        level = ~negative & ~self.positive
        self.values = values
        self.directions = np.zeros((len(self.free), len(values)))
        self.directions[self.free] = vectors / self.scale[self.free, None]
        self.flat[self.free] = np.linalg.norm(vectors[:, level], axis=1) > _INVOLVED
        self.curving_down[self.free] = np.linalg.norm(vectors[:, negative], axis=1) > _INVOLVED
        noise = 1e-7 * np.sqrt(abs(self.point.value)) + 1e-13 * self.size
        slopes = np.where(level & (np.abs(slopes) <= noise), 0.0, slopes)
        self.step -= self.directions @ (slopes / np.maximum(np.abs(values), flat * largest))
        if negative.any():
            self.downhill = self.directions[:, np.argmin(values)]

    def inverse(self) -> np.ndarray:
        """The pseudo-inverse: right for every parameter that is in no flat direction."""
        root = self.directions[:, self.positive] / np.sqrt(self.values[self.positive])
        return root @ root.T

    @property
    def rank(self) -> int:
        return int(self.positive.sum())


def from_hessian(
    point: Point, hessian: np.ndarray, low: np.ndarray, high: np.ndarray, exact: bool = True
) -> Spectral:
    fit = Spectral(point, np.diag(hessian), low, high)
    scaled = ((hessian + hessian.T) / 2 / fit.scale / fit.scale[:, None])[fit.free][:, fit.free]
    values, vectors = np.linalg.eigh(_checked(scaled, fit.free))
    slopes = (point.gradient / fit.scale)[fit.free] @ vectors
    fit.solve(values, vectors, slopes, _FLAT_HESSIAN if exact else _FLAT_DIFFERENCES)
    return fit


def from_jacobian(
    x: np.ndarray, residuals: np.ndarray, jacobian: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Spectral:
    """The Gauss-Newton model of half the sum of squares."""
    point = Point(x, 0.5 * residuals @ residuals, residuals @ jacobian)
    fit = Spectral(point, np.sum(jacobian**2, axis=0), low, high)
    scaled = _checked((jacobian / fit.scale)[:, fit.free], fit.free)
    missing = max(scaled.shape[1] - len(scaled), 0)  # rows of zeros bring out the null space
    left, singular, right = np.linalg.svd(np.pad(scaled, ((0, missing), (0, 0))), False)
    slopes = singular * (residuals @ left[: len(residuals)])
    fit.solve(singular**2, right.T, slopes, _FLAT_JACOBIAN)
    return fit


def _checked(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    broken = free.copy()
    broken[free] = ~np.isfinite(matrix).all(axis=0)
    if broken.any():
        raise NotFinite(broken)
    return matrix
