"""One Markov chain: its start, its warm-up, and the short native calls that move it along."""

from __future__ import annotations

import contextlib
import time

import numpy as np

from withgrad.fit import nuts
from withgrad.fit.metric import unit_metric
from withgrad.fit.model import DOMAIN_ERRORS, Model
from withgrad.fit.parameters import Parameters
from withgrad.fit.unbounding import constraints_for
from withgrad.fit.warmup import Settings, WarmUp

_BATCH_SECONDS = 0.1  # short enough for a progress bar and for Ctrl-C
_UNKNOWN_DENSITY = -1e300


class Chain:
    def __init__(
        self, model: Model, parameters: Parameters, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.model, self.parameters, self.settings, self.rng = model, parameters, settings, rng
        self.constraints = constraints_for(parameters.values, parameters.low, parameters.high)
        self.done, self.batch, self.seconds_each = 0, 10, 0.0
        self.failure = ""  # the last thing that the model raised after warm-up

        n = len(parameters.values)
        rows = min(max(2**17 // n, 1), 1000)
        self.metric = unit_metric(n)
        self.state = nuts.State(np.zeros(n), np.zeros(n), np.zeros(nuts.NUMBERS))
        self.warm_up = WarmUp(settings, self.state, self.metric, self.constraints)
        self.records = np.zeros((rows, 2 * n + len(nuts.STATISTICS)))
        self.positions = np.empty((self.settings.draws, n))
        self.statistics = np.empty((self.settings.draws, len(nuts.STATISTICS)))

    def start(self, own: np.ndarray | None, name: str) -> None:
        """Moves to its own start, or else to a random point about the common one."""
        start = self.constraints.invert(self.parameters.values if own is None else own)
        n, density = len(start), self._move_to(start)
        if density == _UNKNOWN_DENSITY:
            raise ValueError(
                f"the log density or its gradient is not finite at {name}: "
                "check the start and the data"
            )
        if self.model.missing.expected is None:
            self.model.missing.expect(self._evaluate_at, self.parameters)
        offset = self.rng.uniform(-1, 1, n)
        for shrink in [*0.25 ** np.arange(15), 0.0] if own is None else [0.0]:
            with contextlib.suppress(*DOMAIN_ERRORS):
                if self._move_to(start + shrink * offset) > density - 10 - 2 * n:
                    break
        self.warm_up.begin()

    def join(self, other: Chain) -> None:
        """Takes over the place of a chain that is as far along, and all that it has learnt."""
        own = (*self.state, *self.metric, self.constraints.knee)
        for array, new in zip(own, (*other.state, *other.metric, other.constraints.knee)):
            array[:] = new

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

    @property
    def kept(self) -> int:
        return max(self.done - self.settings.warmup, 0)

    def results(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The first draws and their statistics, inside the bounds."""
        x, log_jacobian = self.constraints.apply(self.positions[:count])
        statistics = self.statistics[:count].copy()
        statistics[:, nuts.LOG_DENSITY] -= log_jacobian
        return np.clip(x, self.parameters.low, self.parameters.high), statistics

    def next_batch(self) -> int:
        stops = (*self.warm_up.stops, self.settings.warmup + self.settings.draws)
        end = next(stop for stop in stops if stop > self.done)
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
        else:
            self.warm_up.record(rows, self.done + count)
        self.done += count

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
