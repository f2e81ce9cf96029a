"""The explicit methods, with SciPy's coefficients and its choice of steps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy import integrate

from withgrad.library.solvers.paths import Log, Problem
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop
from withgrad.ops.hints import changing, is_compiled

_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.9, 0.2, 10.0
_STIFF_STEPS, _BEARABLE_STEPS = 10, 200
_ERROR_TO_STEER_BY = 1e-3  # relative, in one step of a derivative
# The derivative's errors in all the steps together: the most that is let pass, and the aim if it is
# not, relative to its size. A tolerance looser than the default raises both.
_MOST_DRIFT, _AIMED_DRIFT, _MOST_CARE = 1e-2, 1e-3, 1e4


class Tableau(NamedTuple):
    """Stage `last` is the slope at the new state. Any after it serve only the polynomial."""

    nodes: Array
    weights: Array
    last: int
    errors: tuple[Array, ...]  # weights of the estimate, and of a rougher one that damps it
    error_order: int
    powers: Array  # weights of the polynomial's coefficients


def _tableau(method: Any, powers: Array, *errors: Array) -> Tableau:
    count, last = powers.shape[1], method.n_stages
    weights = np.zeros((count, count))
    weights[:last, : method.A.shape[1]], weights[last, :last] = method.A, method.B
    weights[last + 1 :] = getattr(method, "A_EXTRA", 0)
    nodes = np.concatenate([method.C, [1.0], getattr(method, "C_EXTRA", [])])
    errors = tuple([np.pad(weights, (0, count - len(weights))) for weights in errors])
    return Tableau(nodes, weights, last, errors, method.error_estimator_order, powers.copy())


def _powers_of_dop853() -> Array:
    """Its interpolant is given in the basis x, x(1 - x), x²(1 - x), x²(1 - x)², ..."""
    method = integrate.DOP853
    first, last = np.eye(method.D.shape[1])[[0, method.n_stages]]
    change = np.pad(method.B, (0, len(first) - len(method.B)))
    terms = np.vstack([change, first - change, 2 * change - first - last, method.D])
    x, count = Polynomial([0, 1]), len(terms)
    basis = [(x ** (k // 2 + 1) * (1 - x) ** ((k + 1) // 2)).coef[1:] for k in range(count)]
    return np.array([np.pad(row, (0, count - len(row))) for row in basis]).T @ terms


TABLEAUS = {
    "RK23": _tableau(integrate.RK23, integrate.RK23.P.T, integrate.RK23.E),
    "RK45": _tableau(integrate.RK45, integrate.RK45.P.T, integrate.RK45.E),
    "DOP853": _tableau(
        integrate.DOP853, _powers_of_dop853(), integrate.DOP853.E5, integrate.DOP853.E3
    ),
}


def _mixed(weights: Array, slopes: Array, count: int) -> Array:
    """Of the first `count` slopes."""
    if not is_compiled():
        return weights[:count] @ slopes[:count]
    # A short generator is written out, so a small system stays in registers.
    return sum((weights[k] * slopes[k] for k in range(count)), np.zeros(slopes.shape[1]))


class Explicit:
    """What a step remembers of the one before is the slope at its start."""

    def __init__(self, problem: Problem, tableau: Tableau, is_trial: bool) -> None:
        nodes, weights, last, errors, order, powers = tableau
        errors = tuple([np.array(row) for row in errors])
        self.tableau = Tableau(nodes, weights, last, errors, order, powers)
        self.problem, self.degree = problem, len(powers)
        self.is_trial = is_trial  # it gives up at stiffness, and its steps need not be SciPy's
        self.stiff_steps = 0

    def _expect_steps(self, log: Log) -> None:
        log.expect_steps()
        if self.is_trial:
            changing(self, "stiff_steps")

    def _stages(self, t: Array, h: Array, y: Array, slope: Array) -> tuple[Array, Array]:
        """The slopes, and the state after the step."""
        nodes, weights, last = self.tableau[:3]
        slopes, newest, after = np.zeros((len(nodes), len(y))), slope.copy(), y.copy()
        slopes[0] = slope
        for k in range(1, len(nodes)):
            # Only the last term waits for the stage before.
            state = y + h * _mixed(weights[k], slopes, k - 1) + h * weights[k, k - 1] * newest
            newest[:] = self.problem.field(t + nodes[k] * h, state)
            slopes[k] = newest
            if k == last:
                after[:] = state
        return slopes, after

    def _piece(self, h: Array, y: Array, slopes: Array) -> Array:
        return np.concatenate([y[None], h * (self.tableau.powers @ slopes)])

    def _errors(self, h: float, y: Array, after: Array, slopes: Array) -> tuple[float, float]:
        """The sizes of a step's errors in the state and in its derivative."""
        sizes = [
            self.problem.sizes_of(h * _mixed(weights, slopes, self.tableau.last + 1), y, after)
            for weights in self.tableau.errors
        ]
        if len(sizes) == 1:
            return sizes[0]
        state, rate = [x * x / np.hypot(x, 0.1 * y) if x != 0 else x for x, y in zip(*sizes)]
        return state, rate

    def _is_stiff(self, slopes: Array) -> bool:
        """Whether the step is longer than the fastest time scale, by RK45's two last stages."""
        weights, last = self.tableau.weights, self.tableau.last
        apart = (weights[last] - weights[last - 1]) @ slopes
        change, way = [
            np.sum(stop(x) ** 2 + probes.rate(x) ** 2)
            for x in (slopes[last] - slopes[last - 1], apart)
        ]
        return bool(change > way)

    def _attempt(self, log: Log, care: float) -> tuple[bool, float]:
        """Whether the solution is tracked, and the sum of the steps' errors in its rate.

        `care` is how many times tighter the tolerance of the rate is.
        """
        problem, tableau = self.problem, self.tableau
        t, y = log.mesh[0], problem.state
        slope = problem.field(t, y)
        step = problem.opening_step(slope, log.end, tableau.error_order)
        total: float = np.float64(0)
        growth, self.stiff_steps = _MOST_GROWTH, 0
        self._expect_steps(log)
        while True:
            if growth == _MOST_GROWTH:  # this is a step's first try
                step = np.float64(max(min(step, problem.max_step), problem.shortest_step(t)))
            if not step >= problem.shortest_step(t):
                break
            later = log.next_time(t, step)
            h = later - t
            log.work[0] += 0 if log.is_repeat else tableau.last
            slopes, after = self._stages(t, h, y, slope)
            error, in_rate = self._errors(h, y, after, slopes)
            in_rate = in_rate * log.strictness * care
            exponent = -1 / (tableau.error_order + 1)
            factor: float
            # Two powers keep this a branch, so that the next step need not wait for `in_rate`.
            if (self.is_trial or log.is_repeat) and in_rate > error:
                error, factor = in_rate, _SAFETY * in_rate**exponent
            else:
                factor = _SAFETY * error**exponent if error != 0 else growth
            if error < 1:
                step, growth, total = abs(h) * min(growth, factor), _MOST_GROWTH, total + in_rate
                goes_on = log.add(t, later, self._piece(h, stop(y), stop(slopes)), after)
                t, y, slope = later, after, slopes[tableau.last].copy()
                if self.is_trial:
                    vote = 1 if self._is_stiff(slopes) else -1
                    self.stiff_steps = max(self.stiff_steps + vote, 0)
                    # An implicit step costs more, and far more in a large system.
                    is_far = abs(log.end - t) > abs(h) * (_BEARABLE_STEPS + len(y) ** 2 / 4)
                    goes_on = goes_on and not (self.stiff_steps > _STIFF_STEPS and is_far)
                if not goes_on:
                    break
            else:
                step, growth = abs(h) * max(_MOST_SHRINKING, factor), 1.0
        return probes.varies(y), total

    def choose_steps(self, log: Log) -> bool:
        """Whether the solution is tracked. If so, the mesh is left as its derivative needs it."""
        log.work[0] = 1 + (self.problem.first_step == 0)  # calls, as SciPy counts them
        if probes.orders() == 0:
            return self._attempt(log, 1.0)[0]
        # The derivative gets steps of its own past this mean error, in units of the tolerance.
        # Long steps leave it less room, since their estimates of error understate it.
        rtol, care = np.max(self.problem.rtol), np.float64(1)
        tolerated = np.clip(0.02 / np.sqrt(rtol), 2.0, 20.0)
        if probes.is_steering():
            tolerated = np.clip(_ERROR_TO_STEER_BY / rtol, tolerated, 100.0)
        self._expect_steps(log)
        changing(log, "is_repeat")
        while True:  # a loop, so that it is compiled once
            is_tracked, total = self._attempt(log, care)
            drift = 0.0 if probes.is_steering() else total * np.minimum(rtol, _AIMED_DRIFT)
            is_good = (total <= tolerated * len(log.mesh)) & (drift <= _MOST_DRIFT)
            if log.is_repeat or is_good or not log.is_complete:
                return is_tracked
            # With more care there are more steps, each with its error.
            excess = np.minimum(total, len(log.mesh)) / total * drift / _AIMED_DRIFT
            care = np.clip(excess ** (1 + 1 / self.tableau.error_order), 1.0, _MOST_CARE)
            log.start_again()

    def first_memory(self, t: Array) -> Array:
        return self.problem.field(t, self.problem.state)

    def repeat(self, k: int, t: Array, h: Array, y: Array, slope: Array) -> tuple[Array, ...]:
        """Step `k` again: the new state, what the next step remembers, and the polynomial."""
        slopes, after = self._stages(t, h, y, slope)
        return after, slopes[self.tableau.last].copy(), self._piece(h, y, slopes)
