"""What is minimised, and how SciPy's optimisers come near its minimum."""

from __future__ import annotations

import abc
import contextlib

import numpy as np
from scipy import optimize
from tqdm import tqdm

from withgrad.extend import TieRefusal
from withgrad.fit import blas, curvature
from withgrad.fit.curvature import Point, Quadratic, Spectral
from withgrad.fit.likelihood import Likelihood
from withgrad.fit.model import DOMAIN_ERRORS, Model, columns
from withgrad.fit.parameters import Parameters

_BRIEF_STEPS = 100
# A fall this many times what the slope foretold is likely to be rounding error, as from a solve
# with a matrix that is singular on the bounds. If it is real, shorter steps get there too.
_CLIFF = 1e8
GOOD_ENOUGH = 5e-7  # the relative error of the parameters


class OutOfEvaluations(Exception):
    pass


class Objective(abc.ABC):
    """Counts evaluations, remembers the best, and gives infinity outside the function's domain."""

    reading = ""  # what the standard errors assume, for the summary

    def __init__(self, model: Model, parameters: Parameters, budget: int, bar: tqdm) -> None:
        self.model, self.parameters, self.budget, self.bar = model, parameters, budget, bar
        self.low, self.high = parameters.low.copy(), parameters.high.copy()  # `fences` narrows them
        self.fences = np.full(len(self.low), np.nan)  # where each was stopped short of a limit
        self.stranded = np.zeros(len(self.low), bool)  # those that Newton's method leaves alone
        self.start_value = np.inf
        self.best_x, self.best_value = parameters.values, np.inf
        self.typical = np.where(parameters.values == 0, 1.0, np.abs(parameters.values))
        self.evaluations = 0
        self.observations: int | None = None  # if the function has a term for each
        self.notes: list[str] = []

    def record(self, x: np.ndarray, value: float) -> None:
        self.evaluations += 1
        if value < self.best_value:
            self.best_x, self.best_value = x.copy(), value
            self.bar.set_postfix_str(f"best {self.reported(value):.8g}", refresh=False)
        self.bar.update()
        if self.evaluations >= self.budget:
            raise OutOfEvaluations

    def probe(self, x: np.ndarray) -> float:
        """The value at a point that joins the search only if it is the best so far."""
        value = self.value(x)
        if value < self.best_value:
            self.record(x, value)
        return value

    def contains(self, x: np.ndarray) -> bool:
        return bool(((self.low <= x) & (x <= self.high)).all())

    def newton_bounds(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(self.stranded, x, self.low), np.where(self.stranded, x, self.high)

    def size(self, x: np.ndarray) -> np.ndarray:
        """The magnitude of each parameter, even if it happens to be near zero."""
        return np.maximum(np.abs(x), self.typical)

    def unit_of_loss(self, here: Quadratic) -> float:
        """A change that matters: one to a statistician, unless the loss is on a smaller scale."""
        return float(np.fmin(self.variance(here)[0], self.start_value - here.point.value))

    def unsettled(self, here: Quadratic, error: float = GOOD_ENOUGH) -> np.ndarray:
        """The parameters that a Newton step would still change."""
        x, step = np.abs(here.point.x), np.abs(here.step)
        # An optimum at zero has no digits to settle. There the step must be small beside the
        # start, and too small for the loss to show.
        typical = self.size(x)
        visible = np.sqrt(abs(here.point.value)) + 1e-6 * np.linalg.norm(here.scale * typical)
        is_small = step <= error * np.maximum(typical, 1.0)
        negligible = is_small & (step * here.scale <= error * visible)
        return ~((step <= error * x) | negligible) | (here.held & (step > 0))

    def reported(self, value: float) -> float:
        return value

    def variance(self, here: Quadratic) -> tuple[float, int | None]:
        """The factor on the inverse Hessian, with its degrees of freedom if it is estimated."""
        return 1.0, None

    def likelihood(self, reported: float) -> Likelihood:
        estimated = int(np.sum(self.parameters.low < self.parameters.high))
        return Likelihood(reported, estimated, "a likelihood")

    def scores(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of each observation's term, as a row, and whether it is present."""
        if self.observations is None:
            raise ValueError(
                "robust errors need a loss that returns a vector with one term for each "
                "observation, rather than their sum, and has no random effects or partitions"
            )
        return self.model.jacobian(x), ~np.isnan(self.model.vector(x))

    @abc.abstractmethod
    def check_start(self) -> None:
        """Whatever goes wrong at the start is the user's to see."""

    @abc.abstractmethod
    def point(self, x: np.ndarray) -> Point: ...

    @abc.abstractmethod
    def value(self, x: np.ndarray) -> float:
        """The value at a point that is not counted as part of the search."""

    @abc.abstractmethod
    def approach(self, x: np.ndarray, scale: np.ndarray | None, briefly: bool = False) -> None:
        """Runs SciPy's optimiser from `x`, given the square roots of the curvatures if known."""

    @abc.abstractmethod
    def quadratic(self, x: np.ndarray) -> Quadratic: ...

    def fading(self, here: Quadratic) -> np.ndarray:
        """Parameters whose curvature vanishes at the minimum itself, as that of x**4 does."""
        return np.zeros(len(self.low), bool)

    def may_level_off(self, here: Quadratic) -> np.ndarray:
        """Parameters that are worth a look a standard error to each side."""
        return np.ones(len(self.low), bool)

    def explain_limits(self, x: np.ndarray, running: np.ndarray) -> dict[int, str]:
        """A sentence for each of these parameters whose limit is an estimate, and no fault."""
        return {}


class Loss(Objective):
    dense = True  # whether the whole Hessian is formed
    least_gain = 1e-11  # relative, of a step before Newton's method takes over
    reading = "The standard errors read the loss as a summed negative log likelihood."

    def check_start(self) -> None:
        value, slopes = self.model.value_and_gradient(self.best_x)
        if not np.isfinite(value):
            raise ValueError(f"the loss is {value} at the start: check the start and the data")
        self.parameters.refuse(~np.isfinite(slopes), "at the start, the slope in {} is not finite")
        if not self.model.term_count:
            raise ValueError("the loss has no terms")
        self.observations = int(self.model.term_count) if self.model.term_count > 1 else None
        self.model.missing.expect(self.model.value_and_gradient, self.parameters)
        self.start_value = value
        self.record(self.best_x, value)

    def point(self, x: np.ndarray) -> Point:
        with contextlib.suppress(*DOMAIN_ERRORS, TieRefusal):
            point = Point(x, *self.model.value_and_gradient(x))
            if point.is_finite and not self.model.missing.has_grown():
                return point
        return Point(x, np.inf, np.zeros(len(x)))

    def value(self, x: np.ndarray) -> float:
        return self.point(x).value

    def approach(self, x: np.ndarray, scale: np.ndarray | None, briefly: bool = False) -> None:
        # Powers of two, so that a point on a scaled bound is exactly on the bound.
        unit = np.ones(len(x)) if scale is None else 2.0 ** -np.round(np.log2(scale))
        accepted = latest = self.point(x)

        def evaluate(z: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal latest
            with unlimited():
                latest = self.point(z * unit)
            rise = abs(accepted.gradient @ (latest.x - accepted.x))
            if accepted.value - latest.value > _CLIFF * (1 + abs(accepted.value) + rise):
                latest = Point(latest.x, np.inf, latest.gradient)
            self.record(latest.x, latest.value)
            if latest.is_finite:
                return latest.value, latest.gradient * unit
            # The line search cannot use NaN. Show it a parabola whose least is a quarter as far.
            return accepted.value + rise, -3 * accepted.gradient * unit

        def accept(z: np.ndarray) -> None:
            nonlocal accepted
            if not latest.is_finite:
                raise StopIteration
            accepted = latest

        # Newton's method takes over, and is the better one where this would crawl.
        steps = _BRIEF_STEPS if briefly else 200 + 10 * len(x)
        options = {"ftol": self.least_gain, "gtol": 0, "maxcor": 20, "maxls": 50, "maxiter": steps}
        with blas.limited(1) as unlimited:
            optimize.minimize(
                evaluate,
                x / unit,
                method="L-BFGS-B",
                jac=True,
                bounds=optimize.Bounds(self.low / unit, self.high / unit),
                callback=accept,
                options={**options, "maxfun": self.budget},
            )

    def quadratic(self, x: np.ndarray) -> Quadratic:
        point = self.point(x)
        if not self.notes:
            try:
                if self.dense:
                    return curvature.from_hessian(
                        point, self.model.hessian(x), *self.newton_bounds(x)
                    )
                return curvature.MatrixFree(point, self.model.hessian_times, *self.newton_bounds(x))
            except TypeError as error:  # as from a custom gradient that is a black box
                self.notes.append(f"The Hessian is from differences of gradients, since {error}.")
        if self.dense:
            hessian = columns(self.gradient_difference, x)
            return curvature.from_hessian(point, hessian, *self.newton_bounds(x), exact=False)
        return curvature.MatrixFree(point, self.gradient_difference, *self.newton_bounds(x))

    def fading(self, here: Quadratic) -> np.ndarray:
        if self.notes or not self.dense:
            return super().fading(here)
        x, probe = here.point.x, here.free / here.scale
        ahead = np.clip(x + here.step, self.low, self.high)
        change = self.model.hessian_times(ahead, probe) - self.model.hessian_times(x, probe)
        return here.free & (np.abs(change) > 0.1 * here.scale)

    def gradient_difference(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Close to the Hessian times `v`. One-sided where a bound is in the way."""
        if not v.any():
            return v
        typical = np.maximum(np.abs(x), 1e-3 * self.typical)
        h = 1e-5 / np.max(np.abs(v) / typical)
        ends = [np.clip(x + side * h * v, self.low, self.high) for side in (1, -1)]
        length = (ends[0] - ends[1]) @ v / (v @ v)
        ahead, behind = (self.model.value_and_gradient(end) for end in ends)
        if not np.isfinite(ahead[0] + behind[0]):
            raise FloatingPointError("the loss is not finite beside the best point")
        return (ahead[1] - behind[1]) / (length or 1.0)


class SumOfSquares(Objective):
    """Its value is half the sum, so that the Hessian is about J'J."""

    absolute_sigma = False

    def variance(self, here: Quadratic) -> tuple[float, int | None]:
        if self.absolute_sigma or not isinstance(here, Spectral):
            return super().variance(here)
        freedom = self.count - here.rank
        return 2 * here.point.value / freedom if freedom > 0 else np.nan, freedom

    def reported(self, value: float) -> float:
        return 2 * value

    def likelihood(self, reported: float) -> Likelihood:
        """That of normal errors, whose variance is one more parameter unless it is known."""
        estimated, n = super().likelihood(reported).parameters, self.count
        if self.absolute_sigma:
            return Likelihood(reported / 2, estimated, "squares with known errors")
        with np.errstate(divide="ignore"):
            negative_log = n / 2 * (np.log(2 * np.pi * reported / n) + 1)
        return Likelihood(float(negative_log), estimated + 1, "a likelihood")

    def scores(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.residuals(x)[:, None] * self.model.jacobian(x), np.ones(self.count, bool)

    def check_start(self) -> None:
        residuals = self.model.vector(self.best_x)
        self.observations = self.count = len(residuals)
        if not self.count:
            raise ValueError("there are no residuals")
        if wrong := np.flatnonzero(~np.isfinite(residuals)).tolist():
            raise ValueError(
                f"residual {wrong[0]} is {residuals[wrong[0]]} at the start, and {len(wrong)} "
                "in all are not finite: check the start and the data"
            )
        self.model.missing.expect(self.model.vector, self.parameters)
        broken = ~np.isfinite(self.model.jacobian(self.best_x)).all(axis=0)
        self.parameters.refuse(broken, "at the start, the slope in {} is not finite")
        self.start_value = _half_square(residuals)
        self.record(self.best_x, self.start_value)

    def residuals(self, x: np.ndarray) -> np.ndarray:
        with contextlib.suppress(*DOMAIN_ERRORS):
            residuals = self.model.vector(x)
            if len(residuals) == self.count and not self.model.missing.has_grown():
                return residuals
        return np.full(self.count, np.inf)

    def point(self, x: np.ndarray) -> Point:
        with contextlib.suppress(*DOMAIN_ERRORS, TieRefusal):
            residuals = self.residuals(x)
            point = Point(x, _half_square(residuals), residuals @ self.model.jacobian(x))
            if point.is_finite:
                return point
        return Point(x, np.inf, np.zeros(len(x)))

    def value(self, x: np.ndarray) -> float:
        return _half_square(self.residuals(x))

    def approach(self, x: np.ndarray, scale: np.ndarray | None, briefly: bool = False) -> None:
        loose = self.low < self.high
        if not loose.any():
            return

        def whole(z: np.ndarray) -> np.ndarray:
            point = x.copy()
            point[loose] = z
            return point

        def evaluate(z: np.ndarray) -> np.ndarray:
            residuals = self.residuals(whole(z))
            self.record(whole(z), _half_square(residuals))
            return residuals

        def slopes(z: np.ndarray) -> np.ndarray:
            jacobian = self.model.jacobian(whole(z))[:, loose]
            if not jacobian.any():
                raise ZeroDivisionError  # SciPy would divide by it until it ran out of steps
            return jacobian

        with contextlib.suppress(*DOMAIN_ERRORS):  # SciPy gives up on an infinite Jacobian
            optimize.least_squares(
                evaluate,
                x[loose],
                slopes,
                (self.low[loose], self.high[loose]),
                x_scale=1.0 if scale is None else "jac",
                ftol=1e-12,
                xtol=1e-12,
                gtol=None,
                max_nfev=_BRIEF_STEPS if briefly else 2000,
            )

    def quadratic(self, x: np.ndarray) -> Quadratic:
        jacobian = self.model.jacobian(x)
        return curvature.from_jacobian(x, self.residuals(x), jacobian, *self.newton_bounds(x))


def _half_square(residuals: np.ndarray) -> float:
    total = 0.5 * float(residuals @ residuals)
    return total if np.isfinite(total) else np.inf
