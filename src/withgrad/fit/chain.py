"""One Markov chain: its start, its warm-up, and the short native calls that move it along."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass

import numpy as np

from withgrad.fit import nuts
from withgrad.fit.metric import unit_metric
from withgrad.fit.model import DOMAIN_ERRORS, Model
from withgrad.fit.parameters import Parameters
from withgrad.fit.unbounding import constraints_for

_BATCH_SECONDS = 0.1  # short enough for a progress bar and for Ctrl-C
_UNKNOWN_DENSITY = -1e300
_SHORT_TRAJECTORY = 12  # steps


@dataclass(frozen=True)
class Settings:
    draws: int
    warmup: int
    target_accept: float
    max_depth: int
    correlations: bool


def window_ends(warmup: int) -> list[int]:
    """When the metric is learnt: after windows that grow, leaving time to tune the step size."""
    last = warmup - max(warmup // 8, 20)
    ends, length = [0], 10
    while ends[-1] + 3 * length <= last:
        ends.append(ends[-1] + length)
        length *= 2
    return [*ends[1:], last] if last >= 10 else []


class Chain:
    def __init__(
        self, model: Model, parameters: Parameters, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.model, self.parameters, self.settings, self.rng = model, parameters, settings, rng
        self.constraints = constraints_for(parameters.values, parameters.low, parameters.high)
        self.done, self.batch, self.seconds_each = 0, 10, 0.0
        self.windows = window_ends(settings.warmup)
        self.window: list[np.ndarray] = []
        self.window_steps = 0.0
        self.failure = ""  # the last thing that the model raised after warm-up

        n = len(parameters.values)
        rows = min(max(2**17 // n, 1), 1000)
        self.metric = unit_metric(n)
        self.state = nuts.State(np.zeros(n), np.zeros(n), np.zeros(nuts.NUMBERS))
        self.records = np.zeros((rows, 2 * n + len(nuts.STATISTICS)))
        self.positions = np.empty((self.settings.draws, n))
        self.statistics = np.empty((self.settings.draws, len(nuts.STATISTICS)))

    def start(self) -> None:
        """Moves to a random point about the start, so that R-hat has something to compare."""
        start = self.constraints.invert(self.parameters.values)
        n, density = len(start), self._move_to(start)
        if density == _UNKNOWN_DENSITY:
            raise ValueError(
                "the log density or its gradient is not finite at the start: "
                "check the start and the data"
            )
        if self.model.missing.expected is None:
            self.model.missing.expect(self._evaluate_at, self.parameters)
        offset = self.rng.uniform(-1, 1, n)
        for shrink in [*0.25 ** np.arange(15), 0.0]:
            with contextlib.suppress(*DOMAIN_ERRORS):
                if self._move_to(start + shrink * offset) > density - 10 - 2 * n:
                    break
        self.metric.scale[:] = np.maximum(np.abs(self.state.slopes), 1.0) ** -0.5
        self.state.numbers[nuts.MAX_DEPTH] = self.settings.max_depth
        self._restart_tuning()

    def _move_to(self, position: np.ndarray) -> float:
        """A step of length zero from a hopeless density: evaluates with no second compilation."""
        numbers = self.state.numbers
        self.state.position[:], self.state.slopes[:], numbers[:] = position, 0.0, 0.0
        numbers[[nuts.LOG_DENSITY, nuts.MAX_DEPTH, nuts.WANTED]] = _UNKNOWN_DENSITY, 1, 1
        expected = self.model.missing.expected
        numbers[nuts.EXPECTED_SKIPS :] = np.inf if expected is None else expected
        self._call()
        return float(numbers[nuts.LOG_DENSITY])

    def _evaluate_at(self, x: np.ndarray) -> None:
        self._move_to(self.constraints.invert(x))

    def _call(self) -> None:
        self.model.run(
            nuts.advance, self.constraints, self.metric, self.state, self.records, self.rng
        )

    def _restart_tuning(self) -> None:
        numbers = self.state.numbers
        step = len(self.state.position) ** -0.25  # about right for a standard normal
        numbers[nuts.TUNED] = numbers[nuts.SHORTFALL] = 0.0
        numbers[nuts.LOG_AVERAGE], numbers[nuts.LOG_CENTRE] = math.log(step), math.log(2 * step)
        numbers[nuts.STEP_SIZE] = step
        numbers[nuts.TARGET] = self.settings.target_accept if self.settings.warmup else 0.0

    @property
    def kept(self) -> int:
        return max(self.done - self.settings.warmup, 0)

    def results(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The first draws and their statistics, on the user's scale."""
        x, log_jacobian = self.constraints.apply(self.positions[:count])
        statistics = self.statistics[:count].copy()
        statistics[:, nuts.LOG_DENSITY] -= log_jacobian
        return np.clip(x, self.parameters.low, self.parameters.high), statistics

    def next_batch(self) -> int:
        warmup = self.settings.warmup
        end = next(
            e for e in (*self.windows, warmup, warmup + self.settings.draws) if e > self.done
        )
        return min(self.batch, end - self.done, len(self.records))

    def advance(self) -> None:
        """Runs one batch. The draws do not depend on the batches' lengths."""
        warmup, count, began = self.settings.warmup, self.next_batch(), time.perf_counter()
        self._transitions(count)
        self.seconds_each = (time.perf_counter() - began + 1e-9) / count
        self.batch = min(max(int(_BATCH_SECONDS / self.seconds_each), 1), 16 * self.batch)

        n, rows = len(self.state.position), self.records[:count]
        if self.done >= warmup:
            self.positions[self.kept : self.kept + count] = rows[:, :n]
            self.statistics[self.kept : self.kept + count] = rows[:, 2 * n :]
        elif self.windows and self.done < self.windows[-1]:
            self.window.append(rows[:, : 2 * n].copy())
            self.window_steps += rows[:, 2 * n + nuts.STEPS].sum()
        self.done += count
        self._adapt()

    def _transitions(self, count: int) -> None:
        numbers = self.state.numbers
        numbers[nuts.DONE], numbers[nuts.WANTED] = 0, count
        while numbers[nuts.DONE] < count:
            try:
                self._call()
            except DOMAIN_ERRORS as error:
                if numbers[nuts.DIVERGED]:  # it has made no step, so this is not the model's
                    raise
                numbers[nuts.DIVERGED] = 1
                if self.done >= self.settings.warmup:
                    self.failure = f"{type(error).__name__}: {error}"

    def _adapt(self) -> None:
        if self.done in self.windows:
            window = np.concatenate(self.window)
            # While trajectories are short, finer work than scaling can wait for the last window.
            thorough = (
                self.done == self.windows[-1]
                or self.window_steps > _SHORT_TRAJECTORY * len(window)
                or self.metric.rank[0] > 0
            )
            self.window, self.window_steps = [], 0.0
            with np.errstate(all="ignore"):
                if thorough:
                    self.state.numbers[nuts.LOG_DENSITY] += self.constraints.learn(window)
                    self.state.position[:], self.state.slopes[:] = window[-1].reshape(2, -1)
                if self.metric.learn(window, thorough and self.settings.correlations):
                    self._restart_tuning()
        if self.done == self.settings.warmup:
            numbers = self.state.numbers
            numbers[[nuts.STEP_SIZE, nuts.TARGET]] = np.exp(numbers[nuts.LOG_AVERAGE]), 0.0
