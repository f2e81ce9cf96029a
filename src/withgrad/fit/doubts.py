"""Where the quadratic at the end of a search cannot be taken at its word.

A zero slope proves a minimum only where the loss curves upwards, or presses on a bound. The
parameters for which it does neither are doubtful, and `escapes` looks for a way down along them.
"""

from __future__ import annotations

import numpy as np

from withgrad.fit.curvature import ROUNDING, Quadratic, Spectral
from withgrad.fit.objectives import Loss, Objective

NEGLIGIBLE_GAIN = 1e-2  # as a share of the variance, so a step of a tenth of a standard error
_RUNAWAY_STEP = 1e-3  # relative to the parameters
NEARBY = 0.01  # in standard errors


class Doubts:
    """Each mask has an entry for each parameter. Points tried on the way may lower the best."""

    def __init__(self, objective: Objective, here: Quadratic) -> None:
        self.objective, self.here = objective, here
        x, value = here.point.x, here.point.value
        self.variance, self.degrees_of_freedom = objective.variance(here)
        self.size = objective.size(x)
        # A fall of the loss that is neither rounding error nor nothing to a statistician.
        self.real_fall = 1e4 * ROUNDING * abs(value) + 1e-7 * objective.unit_of_loss(here)
        here.inspect()

        at_an_end = ((x == objective.low) | (x == objective.high)) & (
            objective.low < objective.high
        )
        self.unpressed = at_an_end & (np.abs(here.point.gradient) * self.size <= self.real_fall)
        self.is_smooth = self._follows_its_quadratic()
        self.level = self._level_sided() | self._free_to_leave()
        self.fading = objective.fading(here)
        self.runaway = self._runaway_axes()

    @property
    def parameters(self) -> np.ndarray:
        here = self.here
        running = np.any(np.abs(self.runaway) > 0.01 * self.size[:, None], axis=1)
        running |= self.objective.stranded
        return here.flat | here.curving_down | self.level | self.unpressed | self.fading | running

    def _is_level_at(self, probe: np.ndarray) -> bool:
        objective, point = self.objective, self.here.point
        if np.array_equal(probe, point.x) or not objective.contains(probe):
            return False
        return abs(objective.probe(probe) - point.value) <= 1e3 * ROUNDING * abs(point.value)

    def _moved(self, i: int, distance: float) -> np.ndarray:
        probe = self.here.point.x.copy()
        probe[i] += distance
        return probe

    def _follows_its_quadratic(self) -> bool:
        """Whether no parameter needs a look of its own, judged by moving all of them at once.

        A step or a level side in any one would be a miss of at least half of `NEARBY` squared.
        Gauss-Newton's model may miss by that much anywhere, so it is never trusted.
        """
        here, objective = self.here, self.objective
        if not (isinstance(here, Spectral) and isinstance(objective, Loss) and here.positive.all()):
            return False
        errors, k = np.linalg.norm(here.axes()[0], axis=1), np.arange(len(self.size))
        for weights in 1 + k * 0.618 % 1, (1 + k * 0.414 % 1) * (-1) ** k:  # no two are alike
            for move in np.outer([NEARBY, -NEARBY], weights * errors):
                x, rise = (
                    here.point.x + move,
                    move @ (here.point.gradient + here.hessian @ move / 2),
                )
                loss = objective.probe(x) if objective.contains(x) else np.inf
                if not abs(loss - here.point.value - rise) < 0.1 * NEARBY**2:
                    return False
        return True

    def _level_sided(self) -> np.ndarray:
        """Parameters that can go a standard error one way at no cost, whatever the Hessian says.

        That is how an optimum at infinity looks, once its slope has been rounded away.
        """
        here, level = self.here, np.zeros(len(self.size), bool)
        noise = 1e6 * ROUNDING * abs(here.point.value) + (1e3 * ROUNDING * here.size) ** 2
        if self.variance / 2 > noise and not self.is_smooth:
            suspects = here.free & (here.diagonal > 0) & self.objective.may_level_off(here)
            for i in np.flatnonzero(suspects).tolist():
                error = np.sqrt(self.variance) / here.scale[i]
                level[i] = any([self._is_level_at(self._moved(i, s * error)) for s in (-1, 1)])
        return level

    def _free_to_leave(self) -> np.ndarray:
        """Parameters on a bound that could as well be anywhere else."""
        objective, level = self.objective, self.unpressed.copy()
        inward = np.where(self.here.point.x == objective.low, 0.5, -0.5)
        inward *= np.minimum(self.size, objective.high - objective.low)
        for i in np.flatnonzero(level).tolist():
            level[i] = self._is_level_at(self._moved(i, inward[i]))
        return level

    def _runaway_axes(self) -> np.ndarray:
        """Directions in which the search would go on for ever, for a gain that no data could show.

        Each is a column, scaled to move some parameter by its own size. `self.axes` gets the other
        directions that curve, each a standard error long if the variance is 1.
        """
        here = self.here
        self.axes, self.upward = np.zeros((len(self.size), 0)), np.zeros(0, bool)
        if not isinstance(here, Spectral):
            return self.axes
        self.axes, self.upward = here.axes()
        if not (
            here.curving_down.any() or self.level.any() or self.objective.unsettled(here).any()
        ):
            return self.axes[:, :0]
        # Turned so that the directions that are vague, beside the parameters' sizes, stand apart.
        shares, lengths, turn = np.linalg.svd(self.axes / self.size[:, None], full_matrices=False)
        axes, upward = self.axes @ turn.T, turn**2 @ self.upward > 0.75
        slopes = here.point.gradient @ axes
        is_vague = lengths * np.sqrt(self.variance) > 1
        is_open = np.abs(slopes) * lengths > _RUNAWAY_STEP
        is_open |= ~upward | (np.linalg.norm(shares[self.level], axis=0) > 0.1)
        gains = np.minimum(slopes**2, np.abs(slopes) / lengths)  # no further than their own size
        runs = is_vague & is_open & (gains < NEGLIGIBLE_GAIN * self.variance)
        self.axes, self.upward = axes[:, ~runs], upward[~runs]
        return axes[:, runs] / np.max(np.abs(axes[:, runs]) / self.size[:, None], axis=0)
