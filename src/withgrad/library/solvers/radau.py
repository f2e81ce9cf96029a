"""The three-stage Radau IIA method, of order 5, for stiff problems.

Its stages are found by Newton's method with a constant approximate Jacobian. Their derivatives go
through those same iterations, which go on until the derivatives too have converged.
"""

from __future__ import annotations

import math

import numpy as np

from withgrad.library.solvers.paths import EPS, Log, Problem
from withgrad.library.solvers.stage_systems import StageSystems
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop
from withgrad.ops.hints import changing, growing, rolled

_ROOT = math.sqrt(6)
_NODES = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1.0])
_EXPONENTS = np.arange(1, 4)
# From the stages' changes of state: the polynomial's coefficients, and its slopes at the nodes.
_POWERS = np.linalg.inv(_NODES[:, None] ** _EXPONENTS)
_SLOPES = (_EXPONENTS * _NODES[:, None] ** (_EXPONENTS - 1)) @ _POWERS
_ERROR = np.array([-13 - 7 * _ROOT, -13 + 7 * _ROOT, -1]) / 3


def _decoupled() -> tuple[float, float, float, Array]:
    """The real eigenvalue of `_SLOPES`, the parts of a complex one, and a real basis for them."""
    values, vectors = np.linalg.eig(_SLOPES)
    real, pair = np.argmin(abs(values.imag)), np.argmax(values.imag)
    basis = np.array([vectors[:, real].real, vectors[:, pair].real, -vectors[:, pair].imag]).T
    return (
        values[real].real.item(),
        values[pair].real.item(),
        values[pair].imag.item(),
        basis.copy(),
    )


_GAMMA, _ALPHA, _BETA, _FROM_BASIS = _decoupled()
_TO_BASIS = np.linalg.inv(_FROM_BASIS)
_MOST_ITERATIONS = 7
_MOST_SHRINKING, _MOST_GROWTH, _NEGLIGIBLE_GROWTH = 0.2, 10.0, 1.3
_SLOW_CONTRACTION = 3e-3  # of Newton's method, past which a new Jacobian pays


def _guess(previous: Array, ratio: Array) -> Array:
    """The stages' changes, from the last step's carried on for `ratio` times its length."""
    x = 1 + ratio * _NODES[:, None]
    return ((x**_EXPONENTS) @ _POWERS) @ previous - previous[2]


def _stretch(h: Array) -> Array:
    """One, unless the step's length moves: the system and the guess are those of its value."""
    return h / stop(h) if probes.varies(h) else 1.0


def _piece(y: Array, changes: Array) -> Array:
    return np.concatenate([y[None], _POWERS @ changes])


class Radau:
    """What a step remembers of the one before is its stages' changes of state."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.degree = problem, len(_NODES)
        self.systems = StageSystems(len(problem.state))
        # Each step's system, iterations and ratio.
        self.choices: list[tuple[int, int, float]] = growing((0, 0, np.float64(0)))

    def _correction(self, t: Array, h: Array, y: Array, changes: Array, system: int) -> Array:
        residual = -(_SLOPES @ changes) / h
        for k in rolled(3):
            residual[k] += self.problem.field(t + _NODES[k] * h, y + changes[k])
        return _FROM_BASIS @ self.systems.solve(system, _TO_BASIS @ (residual * _stretch(h)))

    def _update_jacobian(self, t: float, y: Array, slope: Array) -> int:
        least = np.clip(self.problem.atol / np.sqrt(EPS), 1e-30, 1.0)
        steps = (y + np.sqrt(EPS) * np.maximum(np.abs(y), least)) - y
        return self.systems.update(lambda x: stop(self.problem.field(t, x)) - slope, y, steps)

    def _iterate(
        self, t: float, h: float, y: Array, changes: Array, system: int, log: Log
    ) -> tuple[int, float]:
        """Corrects the stages. Gives the iterations, or 0 on failure, and their contraction."""
        problem, before, contraction = self.problem, np.float64(np.inf), np.float64(0)
        rtol = np.min(problem.rtol) / log.strictness
        goal = max(10 * EPS / rtol, min(0.03, np.sqrt(rtol)))
        count, has_converged = 0, False
        while not has_converged and count < _MOST_ITERATIONS and (count < 3 or contraction < 1):
            correction = self._correction(t, h, y, changes, system)
            changes += correction
            size = log.strictness * np.maximum(*problem.sizes_of(correction, y, y + changes[2]))
            count, contraction, before = count + 1, size / before, size
            left = size * np.minimum(contraction / abs(1 - contraction), 1.0)
            has_converged = bool(size == 0 or (count > 1 and left <= goal))
        log.work[0] += 3 * count
        return count * has_converged, contraction

    def choose_steps(self, log: Log) -> bool:
        """Whether the solution is tracked."""
        problem, t, y = self.problem, log.mesh[0], self.problem.state.copy()
        slope = problem.field(t, y)
        step = problem.opening_step(slope, log.end, 3)
        system = 0
        previous = np.zeros((3, len(y)))
        inverted_h: float = np.float64(0)
        previous_h: float = np.float64(np.inf)
        is_stale, is_fresh, has_failed, goes_on = True, False, False, True
        log.expect_steps()
        self.systems.expect_more()
        changing(self, "choices")
        while goes_on and step >= problem.shortest_step(t):
            later = log.next_time(t, np.minimum(step, problem.max_step))
            h = later - t
            if is_stale:
                log.work[:2] += self._update_jacobian(t, stop(y), stop(slope)), 1
            if is_stale or abs(h - inverted_h) > 1e-3 * abs(h):
                system = self.systems.add((_GAMMA / h, _ALPHA / h, _BETA / h))
                inverted_h = h
                log.work[2] += 1
            changes, is_fresh = _guess(previous, h / previous_h), is_fresh or is_stale
            count, contraction = self._iterate(t, h, y, changes, system, log)
            estimate = slope + _ERROR @ changes / h
            # Solved only once, it overstates the error in stiff parts of the state.
            for again in range(1 + has_failed):
                scale = _GAMMA / h if again else 1.0
                estimate[:] = self.systems.solve(system, estimate[None])[0] * scale
            error = log.strictness * np.maximum(*problem.sizes_of(estimate, y, y + changes[2]))
            safety = 0.9 * (2 * _MOST_ITERATIONS + 1) / (2 * _MOST_ITERATIONS + count)
            factor = np.fmax(safety / np.maximum(error, EPS) ** 0.25, _MOST_SHRINKING)
            factor = np.minimum(factor, 1.0 if has_failed else _MOST_GROWTH)
            has_failed = bool(count == 0 or not error < 1)
            if has_failed:
                is_stale = count == 0 and not is_fresh
                step = abs(h) * (1.0 if is_stale else 0.5 if count == 0 else factor)
            else:
                self.choices.append((system, count, h / previous_h))
                goes_on = bool(log.add(t, later, _piece(stop(y), stop(changes)), y + changes[2]))
                t, previous_h, previous[:] = later, h, changes
                y += changes[2]
                slope[:] = problem.field(t, y)
                is_stale, is_fresh = bool(count > 2 and contraction > _SLOW_CONTRACTION), False
                step = abs(h) * (factor if is_stale or not 0.9 < factor < _NEGLIGIBLE_GROWTH else 1)
        return probes.varies(y)

    def first_memory(self, t: Array) -> Array:
        return np.zeros((3, len(self.problem.state)))

    def repeat(self, k: int, t: Array, h: Array, y: Array, previous: Array) -> tuple[Array, ...]:
        """Step `k` again: the new state, what the next step remembers, and the polynomial."""
        system, count, ratio = self.choices[k]
        changes = _guess(previous, ratio * _stretch(h))
        for _ in range(count + max(probes.orders() - 1, 0)):  # each order lags the one below
            changes += self._correction(t, h, y, changes, system)
        return y + changes[2], changes / _stretch(h), _piece(y, changes)
