"""The solution of an ODE: its steps as they are found, and the polynomials that join them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from withgrad.library.solvers.brent import brent
from withgrad.ops import probes
from withgrad.ops.complex.pairs import joined
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, stop
from withgrad.ops.hints import changing, growing

EPS = sys.float_info.epsilon
_TINY = 1e-200
_STEADY_GROWTH = 4  # a gain that outgrows this power of the time elapsed is surging
_MILD_SURGE, _MOST_STRICTNESS, _STRICTEST_RTOL = 2.0, 1e4, 1e-12
_MOST_STEPS_TO_STEER = 10**6  # a sampler tries wild parameters, and can step back from an error
Field = Callable[[Array, Array], Array]  # of the time and the state


def shown(y: Array, is_complex: bool) -> Array:
    """States along the last axis, as the user's functions take them."""
    half = y.shape[-1] // 2
    return joined(y[..., :half], y[..., half:]) if is_complex else y


def _gain(y: Array, least: Array = 0.0) -> float:
    """How large a state's rate is beside the state or some `least` size, or else 1."""
    size = np.sum(stop(y) ** 2 + least**2) + _TINY
    return np.sqrt(np.fmax(np.sum(probes.rate(y) ** 2) / size, 1.0))  # type: ignore[no-any-return]


def _cut(length: int, *lists: list[Array]) -> None:
    for items in lists:
        while len(items) > length:
            items.pop()


class Event(NamedTuple):
    function: Field
    direction: float
    most: float  # times that it may happen before the solution ends


class Problem(NamedTuple):
    """Only `field`, `start`, `end`, `state` and the events may be tracked."""

    field: Field
    start: Array
    end: Array
    state: Array
    sign: float  # of the flow of time
    times: Array  # at which the solution is wanted, in order
    is_dense: bool  # it is wanted everywhere
    events: tuple[Event, ...]
    rtol: Array
    atol: Array
    first_step: float  # or 0, to choose one
    max_step: float
    barriers: Array  # times, in order, that no step may cross
    most_steps: float  # between two of `times`
    is_complex: bool = False  # the state is real parts, then imaginary ones

    def moduli(self, y: Array) -> Array:
        return np.tile(np.abs(shown(y, True)), 2) if self.is_complex else np.abs(y)

    def size_of(self, error: Array, *states: Array) -> float:
        """The mean size of an error, in units of the tolerance at the largest of some states."""
        largest = self.moduli(states[0])
        for state in states[1:]:
            largest = np.maximum(largest, self.moduli(state))
        mean = np.mean((error / (self.atol + largest * self.rtol)) ** 2)
        return np.sqrt(2 * mean if self.is_complex else mean)  # type: ignore[no-any-return]

    def sizes_of(self, error: Array, before: Array, after: Array) -> tuple[float, float]:
        """That of a step's error in the state, and that of its error in the derivative."""
        rate, state = probes.rate(after), stop(after)
        # An element's rate that passes through zero is judged by how large the rates are in all.
        in_rate = self.size_of(probes.rate(error), rate, _gain(after) * state)
        return self.size_of(stop(error), stop(before), state), np.fmax(in_rate, 0.0)

    def opening_step(self, slope: Array, end: float, order: int) -> float:
        """Hairer, Nørsett and Wanner's choice, from a trial step of Euler's method."""
        if self.first_step > 0:
            return np.float64(self.first_step)
        t, y, slope = stop(self.start), stop(self.state), stop(slope)
        span, size, speed = abs(end - t), self.size_of(y, y), self.size_of(slope, y)
        trial = min(1e-6 if size < 1e-5 or speed < 1e-5 else 0.01 * size / speed, span)
        later = stop(self.field(t + trial * self.sign, y + trial * self.sign * slope))
        change = max(speed, self.size_of(later - slope, y) / trial)
        best = max(1e-6, trial * 1e-3) if change <= 1e-15 else (0.01 / change) ** (1 / (order + 1))
        return np.float64(min(100 * trial, best, span, self.max_step))

    def shortest_step(self, t: float) -> float:
        return 10 * abs(np.nextafter(t, self.sign * np.inf) - t)  # type: ignore[no-any-return]


def at(coefficients: Array, x: Array) -> Array:
    """A polynomial, whose coefficients run along the first axis from the constant up."""
    total = coefficients[-1]
    for k in range(2, len(coefficients) + 1):
        total = total * x + coefficients[-k]
    return total


class Pieces:
    """Polynomials in the fraction of some of the steps. The first stands for no step at all."""

    def __init__(self, t: float, y: Array, degree: int, sign: float) -> None:
        first = np.zeros((degree + 1, len(y)))
        first[0] = y
        self.starts, self.ends = growing(t - sign), growing(t)
        self.coefficients, self.sign, self.length = growing(first), sign, degree + 1

    def expect_more(self) -> None:
        changing(self, "starts", "ends", "coefficients")

    def add(self, start: Array, end: Array, coefficients: Array) -> None:
        self.starts.append(start)
        self.ends.append(end)
        if len(coefficients) < self.length:
            missing = np.zeros((self.length - len(coefficients), coefficients.shape[1]))
            coefficients = np.concatenate([coefficients, missing])
        self.coefficients.append(coefficients)

    def forget(self) -> None:
        """Coefficients are counted from the end, since removing arrays would mean restaging."""
        _cut(1, self.starts, self.ends)
        self.coefficients.append(self.coefficients[0].copy())

    def _number_at(self, t: float, guess: int) -> int:
        last = len(self.ends) - 1
        low, high = min(1, last), last
        while low < high:  # times mostly come in order, so the first two tries are at the guess
            middle = guess if low <= guess < high else (low + high) // 2
            if self.sign * stop(self.ends[middle]) < self.sign * t:
                low = middle + 1
            else:
                high = middle
            guess = middle + 1 if middle == guess else -1
        return low

    def at(self, times: Array) -> Array:
        rows, k = np.empty((len(times), self.coefficients[0].shape[1])), 0
        for row, t in enumerate(times):
            k = self._number_at(stop(t), k - 1)
            x = (t - self.starts[k]) / (self.ends[k] - self.starts[k])
            rows[row] = at(self.coefficients[len(self.coefficients) - len(self.ends) + k], x)
        return rows


class Path:
    """A solution as a function of time. One set of pieces gives values, and one derivatives."""

    def __init__(
        self, values: Pieces, carrier: Pieces, is_tracked: bool, trust: float, is_complex: bool
    ) -> None:
        self._values, self._carrier, self._is_tracked = values, carrier, is_tracked
        self._trust, self._is_complex = trust, is_complex

    ts = property(lambda self: np.array(self._values.ends))
    t_min = property(lambda self: min(self._values.ends[0], self._values.ends[-1]))
    t_max = property(lambda self: max(self._values.ends[0], self._values.ends[-1]))

    def rows(self, times: Array) -> Array:
        rows = self._values.at(times)
        if self._is_tracked:
            rows = graft(rows, self._trust * self._carrier.at(times))
        return rows

    def __call__(self, t: Array) -> Array:
        t = np.asarray(t, float)
        if t.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        rows = shown(self.rows(t.reshape(-1)), self._is_complex)
        return rows.T if t.ndim else rows[0]


class Log:
    """The steps that a method accepts, all as constants.

    A method may go over the same span again, for the derivative. Only the mesh is then replaced.
    """

    def __init__(self, problem: Problem, end: float, degree: int) -> None:
        t, y = np.float64(stop(problem.start)), stop(problem.state)
        self.problem, self.end, self.degree = problem, end, degree
        # Each step's end, and if its piece is needed.
        self.mesh: list[float] = growing(t)
        self.is_kept = growing(False)
        self.pieces = Pieces(t, y, degree, problem.sign)
        self.wanted = self.passed = self.steps_since = 0  # times and barriers that are behind
        self.first_levels = np.array([stop(e.function(t, y)) for e in problem.events], float)
        self.levels = self.first_levels.copy()
        self.work = np.zeros(3, int)  # calls, Jacobians and inversions
        self.hits: list[list[float]] = [[] for _ in problem.events]
        self.is_stopped = self.is_repeat = False
        self.steady_gain = self.strictness = np.float64(1)

    @property
    def is_complete(self) -> bool:
        return self.problem.sign * (self.mesh[-1] - self.end) >= 0

    def expect_steps(self) -> None:
        changing(self, "mesh", "is_kept", "wanted", "steps_since", "steady_gain", "strictness")
        self.pieces.expect_more()

    def start_again(self) -> None:
        _cut(1, self.mesh, self.is_kept)
        self.wanted, self.passed, self.steps_since, self.is_repeat = 0, 0, 0, True
        self.steady_gain = self.strictness = np.float64(1)

    def forget(self, end: float) -> None:
        """Everything, so that another method can try."""
        self.start_again()
        self.pieces.forget()
        _cut(0, *self.hits)
        self.end, self.levels[:] = end, self.first_levels
        self.is_stopped = self.is_repeat = False

    def next_time(self, t: float, step: float) -> float:
        sign, barriers, limit = self.problem.sign, self.problem.barriers, self.end
        while self.passed < len(barriers) and sign * barriers[self.passed] <= sign * t:
            self.passed += 1
        if self.passed < len(barriers) and sign * barriers[self.passed] < sign * limit:
            limit = barriers[self.passed]
        later = t + sign * step
        return limit if sign * (later - limit) > 0 else later

    def _heed_surge(self, t: float, later: float, after: Array) -> None:
        """Sets how many times tighter the next step's tolerance for the derivative is.

        Where a sudden change comes earlier or later as the inputs move, the derivative surges and
        falls back. Errors that were small beside the surge remain, and are large afterwards.
        """
        start, gain = self.mesh[0], _gain(after, self.problem.atol / self.problem.rtol)
        slowing = ((t - start) / (later - start)) ** _STEADY_GROWTH
        steady = np.minimum(self.steady_gain / (slowing + _TINY), gain)
        self.steady_gain = np.fmax(self.steady_gain, steady)
        most = np.minimum(np.min(self.problem.rtol) / _STRICTEST_RTOL, _MOST_STRICTNESS)
        self.strictness = np.fmax(np.minimum(gain / (_MILD_SURGE * self.steady_gain), most), 1.0)

    def add(self, t: float, later: float, piece: Array, after: Array) -> bool:
        """Whether the solution goes on. Only the state `after` the step may be tracked."""
        if probes.is_steering() and len(self.mesh) > _MOST_STEPS_TO_STEER:
            raise ValueError(
                "an ODE took over a million steps: if it is stiff, use the method 'Radau'"
            )
        self._heed_surge(t, later, after)
        problem, before = self.problem, self.wanted
        sign, times = problem.sign, problem.times
        while self.wanted < len(times) and sign * times[self.wanted] <= sign * later:
            self.wanted += 1
        self.steps_since = 0 if self.wanted > before else self.steps_since + 1
        self.mesh.append(later)
        self.is_kept.append(problem.is_dense or self.wanted > before)
        if self.is_kept[-1] and not self.is_repeat:
            self.pieces.add(t, later, piece)
            for number, event in enumerate(problem.events):
                self._look_for(number, event, t, later, piece)
        return not self.is_complete and self.steps_since < problem.most_steps

    def _look_for(self, number: int, event: Event, t: float, later: float, piece: Array) -> None:
        def level(time: float) -> float:
            return np.float64(stop(event.function(time, at(piece, (time - t) / (later - t)))))

        old, new = self.levels[number], level(later)
        self.levels[number] = new
        rises, falls = old <= 0 <= new, old >= 0 >= new
        if (rises and event.direction >= 0) or (falls and event.direction <= 0):

            def bracketed(time: float) -> float:  # whatever rounding makes of the ends
                return old if time == t else new if time == later else level(time)

            root = brent(bracketed, t, later, 4 * EPS, 4 * EPS, 100)[0]
            self.hits[number].append(root)
            if len(self.hits[number]) >= event.most:
                self.is_stopped = True
                self.end = root if self.problem.sign * (root - self.end) < 0 else self.end
