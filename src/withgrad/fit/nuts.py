"""The No-U-Turn sampler, in plain Python for `jit` to compile together with the user's model.

This is the multinomial form, with Stan's extra checks across the seams of subtrees. Momentum is
kept in whitened coordinates, where it is standard normal and a U-turn is a plain dot product.

On a normal posterior, leapfrog's error in energy is a fixed share of the fall in log density. Kicks
that are longer than the drifts by that share cancel it, so a nearly normal posterior of any size is
crossed in three steps. The steps still keep volume and can be reversed, so any share is valid.
Warm-up finds it by regression, and it is zero where it would not help.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from withgrad import vjp
from withgrad.extend import steering, stop
from withgrad.fit.metric import Metric
from withgrad.fit.model import BoundFunction
from withgrad.fit.skipping import has_grown
from withgrad.fit.unbounding import Constraints

DEEPEST = 20
_DIVERGENT_ERROR = 1000.0
# Warm-up gives up sooner. The next step would leap to where a model's solver may take for ever.
_HOPELESS_ERROR = 30.0
_ROUGH_ERROR = 10.0  # a step that came near to diverging
_LARGEST_LOG_WEIGHT = 600.0  # keeps sums of weights finite when the start is far out in a tail
_LARGEST_SHARE = 0.45
_LEAST_AIM = 0.03  # where caution stops
_DISTRUST = 1.7  # of an error that the longer kicks have made small

# The numbers that a chain keeps. Those before MIN_DEPTH are recorded with each draw.
STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "tree_depth", "diverging", "step_size")
LOG_DENSITY, ENERGY, ACCEPTANCE, STEPS, DEPTH, DIVERGED, STEP_SIZE = range(len(STATISTICS))
MIN_DEPTH, MAX_DEPTH, DONE, WANTED = range(7, 11)
# The step size is tuned until AIM, if it is not zero, is the mean rate of rejection.
AIM, CAUTION, LONGEST_STEP, SURPLUS, REVERSALS, WAS_ROUGH, PLAIN_ACCEPTANCE = range(11, 18)
ERROR_BY_FALL, FALL_SQUARED = 18, 19  # the regression's sums
EXPECTED_SKIPS, NUMBERS = 20, 22  # the two counts of `MissingValues.expected`


class State(NamedTuple):
    """All that lasts from one call to the next. It is valid even after the model has raised."""

    position: np.ndarray
    slopes: np.ndarray
    numbers: np.ndarray


def advance(
    f: BoundFunction,
    constraints: Constraints,
    metric: Metric,
    state: State,
    records: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Makes transitions until DONE reaches WANTED, recording position, slopes and statistics.

    A transition that the model cut short by raising is finished by calling again with DIVERGED set.
    """
    numbers, n = state.numbers, len(state.position)
    subtrees = np.empty((3, DEEPEST + 1, metric.dense.shape[1]))
    for row in range(int(numbers[DONE]), int(numbers[WANTED])):
        if numbers[DIVERGED] == 0:
            _transition(f, constraints, metric, state, subtrees, rng)
        numbers[ACCEPTANCE] /= numbers[STEPS]
        records[row, :n], records[row, n : 2 * n] = state.position, state.slopes
        records[row, 2 * n :] = numbers[:MIN_DEPTH]
        if numbers[AIM] > 0:
            _tune_step_size(numbers)
        numbers[DIVERGED] = 0
        numbers[DONE] = row + 1


def _tune_step_size(numbers: np.ndarray) -> None:
    """Stochastic approximation whose gain falls each time that it changes direction (Kesten)."""
    if numbers[WAS_ROUGH] and numbers[AIM] > _LEAST_AIM:
        numbers[AIM] *= 1 - numbers[CAUTION]
        numbers[STEP_SIZE] *= 1 - numbers[CAUTION] / 2
    # Long kicks hide the error in the bulk, but do not make a step safer in the tails.
    rejection, plain = 1 - numbers[ACCEPTANCE], 1 - numbers[PLAIN_ACCEPTANCE] / numbers[STEPS]
    surplus = 1 - max(rejection, min(plain, _DISTRUST * rejection)) / numbers[AIM]
    numbers[REVERSALS] += surplus * numbers[SURPLUS] < 0
    numbers[SURPLUS] = surplus
    change = max(0.4 * surplus / (numbers[REVERSALS] + 1), -2.0)
    numbers[STEP_SIZE] = min(numbers[STEP_SIZE] * np.exp(change), numbers[LONGEST_STEP])


def _note_error(numbers: np.ndarray, error: float, fall: float, ratio: float) -> None:
    """Learns from the error in energy at a point whose log density is `fall` below the start's."""
    plain = (error + (ratio - 1) * fall) / ratio  # as it would be with kicks as long as drifts
    expected = 0.25 * numbers[STEP_SIZE] ** 2 * fall  # and that, for a standard normal
    weighted = expected / ((1 + error**2) * (1 + expected**2))
    numbers[ERROR_BY_FALL] += weighted * plain
    numbers[FALL_SQUARED] += weighted * expected
    numbers[PLAIN_ACCEPTANCE] += np.exp(-max(plain, 0.0))


def _log_density(
    f: BoundFunction,
    constraints: Constraints,
    position: np.ndarray,
    slopes: np.ndarray,
    floor: float,
    numbers: np.ndarray,
) -> np.float64:
    """Also fills in `slopes`, unless the density is so low that the step has diverged anyway."""

    def on_free_scale(free: np.ndarray) -> np.ndarray | float:
        x, log_jacobian = constraints.apply(free)
        return steering(lambda: f.log_density(x)) + log_jacobian

    skipped = f.tally.counts
    assert skipped is not None
    skipped[:] = 0.0
    value, pullback = vjp(on_free_scale, position)
    if has_grown(skipped, numbers[EXPECTED_SKIPS:]):
        value = np.float64(np.nan)
    elif floor < value < np.inf:
        slopes[:] = pullback(1.0)[0]
    return np.float64(float(stop(value)))  # or a solver's probes would follow it into the tuning


def _transition(
    f: BoundFunction,
    constraints: Constraints,
    metric: Metric,
    state: State,
    subtrees: np.ndarray,
    rng: np.random.Generator,
) -> None:
    numbers, n = state.numbers, len(state.position)
    # The end of the trajectory that is growing, and the other one.
    position, slopes = state.position.copy(), state.slopes.copy()
    force = metric.whiten(slopes)
    momentum, total, first = np.zeros(len(force)), np.empty(len(force)), np.empty(len(force))
    momentum[:n] = rng.standard_normal(n)
    far_position, far_force = position.copy(), force.copy()
    # Row k is a finished subtree of 2**k points that awaits its sibling: the sum of its momenta,
    # and the first and last of them. Row `depth` is the trajectory so far.
    sums, firsts, lasts = subtrees
    sums[0] = firsts[0] = lasts[0] = momentum
    candidate, candidate_slopes = np.empty(n), np.empty(n)

    start_density = numbers[LOG_DENSITY]
    start_energy = 0.5 * np.sum(momentum * momentum) - start_density
    numbers[ENERGY], numbers[ACCEPTANCE], numbers[STEPS] = start_energy, 0.0, 0.0
    numbers[PLAIN_ACCEPTANCE] = numbers[WAS_ROUGH] = 0.0
    curvature = max(numbers[ERROR_BY_FALL] / (numbers[FALL_SQUARED] + 0.01), 0.0)
    ratio = 1 / (1 - min(0.25 * curvature * numbers[STEP_SIZE] ** 2, _LARGEST_SHARE))
    drift, old_weight = numbers[STEP_SIZE] / np.sqrt(ratio), np.float64(1.0)
    most_error = _HOPELESS_ERROR if numbers[AIM] > 0 else _DIVERGENT_ERROR
    flips = int(rng.random() * 2**DEEPEST)
    for depth in range(int(numbers[MAX_DEPTH])):
        numbers[DEPTH] = depth + 1
        if (flips >> depth) & 1:
            drift = -drift
            for i in range(n):
                position[i], far_position[i] = far_position[i], position[i]
            for i in range(len(force)):
                force[i], far_force[i] = far_force[i], force[i]
                momentum[i] = firsts[depth, i]
                firsts[depth, i], lasts[depth, i] = lasts[depth, i], momentum[i]

        new_weight = candidate_density = candidate_energy = np.float64(0.0)
        turned: bool | np.bool_ = False
        for leaf in range(1 << depth, 2 << depth):
            numbers[STEPS] += 1
            momentum += 0.5 * ratio * drift * force
            position += drift * metric.colour(momentum)
            floor = -start_energy - most_error
            density = _log_density(f, constraints, position, slopes, floor, numbers)
            force[:] = metric.whiten(slopes)
            momentum += 0.5 * ratio * drift * force
            energy = 0.5 * np.sum(momentum * momentum) - density
            error = energy - start_energy
            if _ROUGH_ERROR < error < np.inf:
                numbers[WAS_ROUGH] = 1
            if not -np.inf < error < most_error:
                numbers[DIVERGED] = 1
                return
            if numbers[AIM] > 0:
                _note_error(numbers, error, start_density - density, ratio)
            weight = np.exp(min(-error, _LARGEST_LOG_WEIGHT))
            numbers[ACCEPTANCE] += min(weight, 1.0)
            new_weight += weight
            if new_weight == weight or rng.random() * new_weight < weight:
                candidate[:], candidate_slopes[:] = position, slopes
                candidate_density, candidate_energy = density, energy

            # Each trailing 1 of the leaf's number is a subtree that this point completes.
            total[:] = first[:] = momentum
            level = 0
            while (leaf >> level) & 1:
                turned = _joined(sums[level], firsts[level], lasts[level], total, first, momentum)
                level += 1
                turned = turned and level >= numbers[MIN_DEPTH]
                if turned and level <= depth:
                    return
            sums[level], firsts[level], lasts[level] = total, first, momentum

        # Favouring the new half leaves the target invariant, and moves further.
        if old_weight <= new_weight or rng.random() * old_weight < new_weight:
            state.position[:], state.slopes[:] = candidate, candidate_slopes
            numbers[LOG_DENSITY], numbers[ENERGY] = candidate_density, candidate_energy
        if turned:
            return
        old_weight += new_weight


def _joined(
    old_sum: np.ndarray,
    old_first: np.ndarray,
    old_last: np.ndarray,
    total: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
) -> np.bool_:
    """Extends the new subtree back over the old one. True if they make a U-turn together."""
    whole_start = whole_end = old_start = old_end = new_start = new_end = np.float64(0.0)
    for i in range(len(total)):
        whole = old_sum[i] + total[i]
        old_and_next = old_sum[i] + first[i]
        new_and_previous = total[i] + old_last[i]
        whole_start += whole * old_first[i]
        whole_end += whole * last[i]
        old_start += old_and_next * old_first[i]
        old_end += old_and_next * first[i]
        new_start += new_and_previous * old_last[i]
        new_end += new_and_previous * last[i]
        total[i], first[i] = whole, old_first[i]
    return min(whole_start, whole_end, old_start, old_end, new_start, new_end) <= 0
