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
_FLAT_PRODUCTS = 1e-15  # lower, since the parameters cannot be scaled
ROUNDING = 1e-13  # of a loss, relative to it
_MOST_PRODUCTS = 500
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
        self.is_nearly_flat = False
        self.downhill = np.zeros(len(x))  # a direction of negative curvature, if there is one
        self.flat, self.curving_down = np.zeros((2, len(x)), bool)

    @property
    def gain(self) -> float:
        """The decrease that the step promises."""
        return float(-0.5 * self.point.gradient @ self.step)

    def inspect(self) -> None:
        """Fills in `flat`, `curving_down` and `downhill`, if finding the step did not."""


class MatrixFree(Quadratic):
    """For many parameters: the step by conjugate gradients, from Hessian-vector products."""

    def __init__(
        self, point: Point, product: Callable[..., np.ndarray], low: np.ndarray, high: np.ndarray
    ) -> None:
        super().__init__(point, np.zeros(len(low)), low, high)
        self.scale = np.zeros(len(low))
        self.hessian = LinearOperator(
            (len(low), len(low)), lambda v: self.free * product(point.x, self.free * v), dtype=float
        )
        slope = self.free * point.gradient
        step, _ = cg(self.hessian, -slope, rtol=1e-6, maxiter=_MOST_PRODUCTS)
        self.step += step if step @ slope < 0 else -slope

    def inspect(self) -> None:
        """Conjugate gradients from a random vector meet a direction that does not curve upwards,
        if there is one. SciPy's do not say when they have.
        """
        residual = self.free * np.random.default_rng(0).standard_normal(len(self.free))
        direction, square, largest = residual, residual @ residual, 0.0
        for _ in range(_MOST_PRODUCTS):
            if not square > 1e-8:
                return
            product, length = self.hessian @ direction, np.linalg.norm(direction)
            curvature = direction @ product / length**2
            largest = max(largest, abs(curvature))
            if curvature <= _FLAT_PRODUCTS * largest:
                involved = np.abs(direction) > 0.01 * np.abs(direction).max()
                if curvature < -_NEGATIVE * largest:
                    self.curving_down, self.downhill = involved, direction / length
                else:
                    self.flat = involved
                return
            residual = residual - square / (direction @ product) * product
            direction = residual + residual @ residual / square * direction
            square = residual @ residual


class Spectral(Quadratic):
    """Knows the eigenvalues of the Hessian among the free parameters."""

    hessian: np.ndarray

    def solve(
        self, values: np.ndarray, vectors: np.ndarray, slopes: np.ndarray, flat: float
    ) -> None:
        """`slopes` is the scaled gradient along each eigenvector."""
        largest = np.abs(values).max(initial=1.0)
        negative, self.positive = values < -max(_NEGATIVE, flat) * largest, values > flat * largest
        self.level = level = ~negative & ~self.positive
        self.is_nearly_flat = bool(np.any(~level & (np.abs(values) < 1e5 * flat * largest)))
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

    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Conjugate directions of unit curvature, as columns, and whether each curves upwards.

        At a minimum, their product with their own transpose is the Hessian's pseudo-inverse.
        """
        curved = ~self.level
        axes = self.directions[:, curved] / np.sqrt(np.abs(self.values[curved]))
        return axes, self.positive[curved]

    def level_directions(self) -> np.ndarray:
        return self.directions[:, self.level]

    @property
    def rank(self) -> int:
        return int(self.positive.sum())


def from_hessian(
    point: Point, hessian: np.ndarray, low: np.ndarray, high: np.ndarray, exact: bool = True
) -> Spectral:
    fit = Spectral(point, np.diag(hessian), low, high)
    fit.hessian = (hessian + hessian.T) / 2
    scaled = (fit.hessian / fit.scale / fit.scale[:, None])[fit.free][:, fit.free]
    values, vectors = np.linalg.eigh(_checked(scaled, fit.free))
    slopes = (point.gradient / fit.scale)[fit.free] @ vectors
    fit.solve(values, vectors, slopes, _FLAT_HESSIAN if exact else _FLAT_DIFFERENCES)
    return fit


def from_jacobian(
    x: np.ndarray, residuals: np.ndarray, jacobian: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Spectral:
    """The Gauss-Newton model of half the sum of squares."""
    point = Point(x, 0.5 * residuals @ residuals, residuals @ jacobian)
    hessian = jacobian.T @ jacobian
    fit = Spectral(point, np.diag(hessian), low, high)
    fit.hessian = hessian
    scaled = _checked((jacobian / fit.scale)[:, fit.free], fit.free)
    if (missing := scaled.shape[1] - len(scaled)) > 0:  # rows of zeros bring out the null space
        scaled = np.pad(scaled, ((0, missing), (0, 0)))
    left, singular, right = np.linalg.svd(scaled, False)
    slopes = singular * (residuals @ left[: len(residuals)])
    fit.solve(singular**2, right.T, slopes, _FLAT_JACOBIAN)
    return fit


def _checked(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    broken = free.copy()
    broken[free] = ~np.isfinite(matrix).all(axis=0)
    if broken.any():
        raise NotFinite(broken)
    return matrix
