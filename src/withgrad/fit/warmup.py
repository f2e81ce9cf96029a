"""What a chain learns in warm-up, and when.

Short windows that double find the posterior's bulk and its shape. Gradients tell that shape without
crossing it, so their trajectories are cut short. The chain is then settled, and one long window
tries longer trajectories and gives the final metric. The last eighth tunes the step size, and sees
whether that metric still needs them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from withgrad.fit import nuts
from withgrad.fit.metric import Metric
from withgrad.fit.unbounding import Constraints

_FIRST_WINDOW, _FIRST_MAX_DEPTH, _SHORTEST_TRIAL = 10, 4, 60
_USUAL_MIN_DEPTH = 2  # one step cannot tell a U-turn from noise
_FULL_STRIDE = 1.15  # three such steps make a U-turn on a standard normal
_SHORT_TRAJECTORY = 4  # steps, which correlations could hardly shorten
_FEW_PARAMETERS = 32
_MARGIN = 0.7  # by which the rate of rejection stays under what `target_accept` allows
_CAUTION = 0.15  # the share of that rate given up for each transition that nearly diverges
_DISCOUNT = 0.7  # on the steps of longer trajectories


@dataclass(frozen=True)
class Settings:
    draws: int
    warmup: int
    target_accept: float
    max_depth: int
    correlations: bool


class WarmUp:
    """It changes the state, metric and constraints in place, at each of its `stops`."""

    def __init__(
        self, settings: Settings, state: nuts.State, metric: Metric, constraints: Constraints
    ) -> None:
        self.settings, self.state = settings, state
        self.metric, self.constraints = metric, constraints
        last = settings.warmup - max(settings.warmup // 8, 2 * _FIRST_WINDOW)
        ends = [_FIRST_WINDOW * (2**k - 1) for k in range(1, settings.warmup.bit_length())]
        early = [end for end in ends if end <= 0.4 * last]
        self.settled = max(early, default=0)
        self.windows = [*early, last] if last >= _FIRST_WINDOW else []
        third = (last - self.settled) // 3
        self.trials = [last - 2 * third, last - third, last] if third >= _SHORTEST_TRIAL else []
        self.stops = sorted({*self.windows, *self.trials, settings.warmup})
        self.rows: list[np.ndarray] = []  # of the window so far, as `nuts.advance` records them
        self.earlier_min_depth = 0  # while another is on trial
        self.review, self.variances, self.usual_steps = 0, np.empty(0), 0.0
        self.densities, self.log_mass = np.empty(0), 0.0  # of the region in which it settles

    def begin(self) -> None:
        self.metric.scale[:] = np.maximum(np.abs(self.state.slopes), 1.0) ** -0.5
        numbers = self.state.numbers
        numbers[nuts.MIN_DEPTH], numbers[nuts.LONGEST_STEP] = _USUAL_MIN_DEPTH, np.inf
        numbers[nuts.AIM] = _MARGIN * (1 - self.settings.target_accept)
        numbers[nuts.FALL_SQUARED] = np.inf  # plain leapfrog, until there is a metric
        numbers[nuts.STEP_SIZE] = len(self.state.position) ** -0.25
        self._set_limits(0)

    def record(self, rows: np.ndarray, done: int) -> None:
        """Takes the latest transitions, which have brought the count to `done`."""
        if done <= max([self.review, *self.windows]):
            self.rows.append(rows.copy())
        if done in self.stops and self.rows:
            with np.errstate(all="ignore"):
                self._learn(np.concatenate(self.rows), done)
        self._set_limits(done)

    def _learn(self, rows: np.ndarray, done: int) -> None:
        numbers = self.state.numbers
        if done in self.trials:
            self._try_longer_trajectories(rows, done == self.trials[-1])
        if done in self.windows:
            self._learn_shape(rows, done)
            self.rows = []
            if numbers[nuts.MIN_DEPTH] > _USUAL_MIN_DEPTH + 1:  # short ones are not worth it
                self._begin_review(rows)
        elif done == self.review:
            self._end_review(rows)

    def _set_limits(self, done: int) -> None:
        numbers, depth = self.state.numbers, self.settings.max_depth
        if done < self.settled:
            depth = min(depth, _FIRST_MAX_DEPTH + sum(end <= done for end in self.windows))
        numbers[nuts.MAX_DEPTH] = depth
        numbers[nuts.CAUTION] = _CAUTION if 0 < self.settled <= done else 0.0
        if done == self.settings.warmup:
            numbers[nuts.AIM] = 0.0

    def _learn_shape(self, rows: np.ndarray, done: int) -> None:
        numbers, n = self.state.numbers, len(self.state.position)
        window = rows[:, : 2 * n]
        thorough = (
            self.metric.rank[0] > 0
            or rows[:, 2 * n + nuts.STEPS].sum() > _SHORT_TRAJECTORY * len(rows)
            or (done == self.windows[-1] and n <= _FEW_PARAMETERS)
        )
        if done == self.settled:
            self.densities = rows[len(rows) // 2 :, 2 * n + nuts.LOG_DENSITY]
            volume = 0.5 * np.log(self._variances(rows[len(rows) // 2 :])).sum()
            self.log_mass = self.densities.mean() + volume
        if thorough and done >= self.settled:
            numbers[nuts.LOG_DENSITY] += self.constraints.learn(window)
            self.state.position[:], self.state.slopes[:] = window[-1, :n], window[-1, n:]
        if self.metric.learn(window, thorough and self.settings.correlations):
            numbers[nuts.ERROR_BY_FALL] = numbers[nuts.FALL_SQUARED] = numbers[nuts.SURPLUS] = 0.0
            numbers[nuts.LONGEST_STEP] = _FULL_STRIDE
            if done < self.settled or done == self.windows[0]:
                numbers[nuts.STEP_SIZE], numbers[nuts.REVERSALS] = n**-0.25, 0
            else:
                numbers[nuts.REVERSALS] = 3

    def _try_longer_trajectories(self, rows: np.ndarray, is_last: bool) -> None:
        """The quick parameters make a U-turn first, and leave a slow one to a random walk.

        If it mixes slowly, U-turns are ignored up to the length that would carry it across. That
        length is kept if it pays for its steps, which in a funnel it does not.
        """
        numbers, length = self.state.numbers, self.trials[1] - self.trials[0]
        self.variances = self._variances(rows)
        mixing, steps = self._measured(rows[-length:])
        if self.earlier_min_depth:
            old_mixing, old_steps = self._measured(rows[-2 * length : -length])
            # Lenient, since one lag overrates the short trajectories.
            cost = min(_DISCOUNT * steps / old_steps, math.sqrt(steps / old_steps))
            if not _effective(mixing) > cost * _effective(old_mixing):
                numbers[nuts.MIN_DEPTH] = self.earlier_min_depth
                return self._end_trials()
        else:
            self.usual_steps = steps
        depth = self._depth_to_cross(mixing, steps)
        if is_last or depth <= numbers[nuts.MIN_DEPTH]:
            return self._end_trials()
        self.earlier_min_depth, numbers[nuts.MIN_DEPTH] = int(numbers[nuts.MIN_DEPTH]), depth

    def _variances(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows[:, : len(self.state.position)].T).var(axis=1)

    def _measured(self, rows: np.ndarray) -> tuple[float, float]:
        """One less the highest autocorrelation, and the mean number of steps."""
        n = len(self.state.position)
        jumps = rows[1:, :n] - rows[:-1, :n]
        mixing = np.min(np.einsum("ij,ij->j", jumps, jumps) / self.variances) / (2 * len(jumps))
        return mixing, rows[:, 2 * n + nuts.STEPS].mean()

    def _depth_to_cross(self, mixing: float, steps: float) -> int:
        if not mixing > 0:
            return _USUAL_MIN_DEPTH
        wanted = (steps + 1) * min(1 / mixing, 4)  # squared jumps grow with the length
        depth = min(round(math.log2(wanted)), self.settings.max_depth - 1)
        return max(depth, _USUAL_MIN_DEPTH) if 2**depth - 1 >= 0.9 * steps else _USUAL_MIN_DEPTH

    def _end_trials(self) -> None:
        self.trials, self.stops = [], [*self.windows, self.settings.warmup]

    def _begin_review(self, rows: np.ndarray) -> None:
        """The last metric may have cured the slowness, so the usual trajectories get another go."""
        numbers, warmup = self.state.numbers, self.settings.warmup
        self.variances = self._variances(rows)
        self.earlier_min_depth = int(numbers[nuts.MIN_DEPTH])
        numbers[nuts.MIN_DEPTH] = _USUAL_MIN_DEPTH
        self.review = (self.windows[-1] + 2 * warmup) // 3
        self.stops = [self.review, warmup]

    def _end_review(self, rows: np.ndarray) -> None:
        """The longer trajectories shrink as much as the usual ones have."""
        mixing, steps = self._measured(rows)
        halvings = max(round(math.log2((self.usual_steps + 1) / (steps + 1))), 0)
        depth = max(self.earlier_min_depth - halvings, _USUAL_MIN_DEPTH)
        needed = self._depth_to_cross(mixing, steps)  # from so few draws, it may be off by one
        self.state.numbers[nuts.MIN_DEPTH], self.rows = needed if needed < depth - 1 else depth, []


def _effective(mixing: float) -> float:
    """What each draw counts for, if the draws are an autoregression."""
    return mixing / (2 - mixing)
