"""Monte Carlo estimates whose derivatives are unbiased estimates too.

Discrete draws always use the score function, with the mean of the other paths as a baseline.
Continuous draws are differentiated through (pathwise) unless something may jump further on. Then
they use the score function as well, and each moving end of a uniform adds its boundary term.
That fails if a parameter moves the jump. Where the jump is only a possibility, as in a division,
the pathwise estimate still serves if a search along the paths finds none.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from withgrad import CompileError
from withgrad.extend import (
    Array,
    Continuity,
    Refusal,
    compiling,
    continuous,
    graft,
    has_derivative,
    is_numeric,
    real,
    run_if_continuous,
    steepest,
    stop,
    untracked,
)
from withgrad.prob import columns, exact
from withgrad.prob.checks import positive_count
from withgrad.prob.paths import NOT_PINNED, Path, starting_states
from withgrad.prob.refusals import first_order_only
from withgrad.prob.runs import Runs, per_row, run_paths, terms_of
from withgrad.prob.searching import finds_a_jump
from withgrad.prob.types import Estimator, Function, Outcome, Seed
from withgrad.trees import leaves, tree_map

if TYPE_CHECKING:
    from withgrad.prob.measure import Measure

_TRIAL_PATHS = 64
_FEWEST_EFFECTIVE = 10
_LARGEST_POOL = 2**22
_NEGLIGIBLE_SLOPE = 1e-12  # a saturated sigmoid rounds to 1, and keeps a slope below this
IMPOSSIBLE_OUTCOME = (
    "an outcome has probability exactly 0, which moves with a tracked parameter. It is never "
    "sampled, so no Monte Carlo gradient is unbiased",
    "keep the probability strictly between 0 and 1",
)
MOVING_JUMP = (
    "the function jumps, or may, at a place that moves with a tracked parameter, as `x > t` does, "
    "and no Monte Carlo gradient of that is unbiased",
    "put the parameter into a measure (Normal(mu - t, 1) and `x > 0`). If both sides of a branch "
    'meet, write it with max or min. To vouch that nothing jumps, pass gradient="pathwise"; or '
    'that no division or custom gradient does, gradient="score"',
)


class Estimate(NamedTuple):
    """A Monte Carlo mean, and the standard error of that mean."""

    value: Array
    std_error: Array


def _trial_run(measure: Measure, states: np.ndarray, by_score: bool, tag: Array) -> Array:
    """Compiled code shows all of its branches with one path; uncompiled, it takes many."""
    if compiling():
        path = Path(states[0], by_score, NOT_PINNED, tag)
        return measure._draw(path), path.likelihood
    return run_paths(measure, states[:_TRIAL_PATHS], by_score, NOT_PINNED, tag)


def _mean(values: Array, log_weight: Array) -> Array:
    count = len(values)
    excess = per_row(np.expm1(log_weight), values)  # zero, with the derivatives of the density
    others = (np.sum(stop(values), axis=0) - stop(values)) / max(count - 1, 1)
    finite_part = np.where(np.isfinite(values - others), values - others, 0.0)
    return np.mean(values, axis=0) + np.mean(excess * finite_part, axis=0)


def _with_boundaries(
    measure: Measure, states: np.ndarray, runs: Runs, means: list[Array]
) -> list[Array]:
    """Runs each path again, with one of its uniform draws held at one end."""
    ends = 2 * runs.uniforms
    pinned = np.where(ends > 0, states % np.maximum(ends, 1), NOT_PINNED)
    again = run_paths(measure, states, True, pinned)
    return [
        mean + np.mean(per_row(ends * again.boundary_mass, inside) * stop(at_end - inside), axis=0)
        for mean, inside, at_end in zip(means, terms_of(runs), terms_of(again))
    ]


class _Biased(Exception):
    """No Monte Carlo gradient is unbiased: why, and a way out. Quadrature may still have one."""


class NoUnbiasedGradient(Refusal, ValueError):
    pass


def _give_up(obstacle: tuple[str, str]) -> NoReturn:
    if compiling():
        raise Refusal(*obstacle)
    raise _Biased(*obstacle)


def _estimate(measure: Measure, states: np.ndarray, by_score: bool) -> Estimate:
    runs = run_paths(measure, states, by_score, NOT_PINNED)
    terms = terms_of(runs)
    means = [_mean(term, runs.log_weight) for term in terms]
    if by_score and np.any(runs.uniforms > 0):
        means = [first_order_only(m) for m in _with_boundaries(measure, states, runs, means)]
    if has_derivative(runs.impossible_mass) and np.sum(stop(runs.impossible_mass)) > 0:
        # Compiled, one more backward pass over the first run would slow down every call.
        again = run_paths(measure, states, by_score, NOT_PINNED) if compiling() else runs
        if steepest(np.mean(again.impossible_mass)) > _NEGLIGIBLE_SLOPE:
            _give_up(IMPOSSIBLE_OUTCOME)
    return _summarised(terms, means)


def _summarised(terms: list[Array], means: list[Array]) -> Estimate:
    if len(terms) == 1:
        value, deviations = means[0], stop(terms[0]) - stop(means[0])
    else:
        _require_enough(stop(terms[1]))
        value = means[0] / means[1]
        deviations = stop((terms[0] - value * per_row(terms[1], terms[0])) / means[1])
    count = len(deviations)
    variance = np.sum(deviations**2, axis=0) / (count * max(count - 1, 1))
    return Estimate(value, np.sqrt(variance) + (0.0 if count > 1 else np.inf))


def _require_enough(likelihood: Array) -> None:
    largest = np.max(likelihood)
    if largest == 0:
        raise ValueError(exact.IMPOSSIBLE + ", or too rare for this many samples")
    shares = likelihood / largest
    if np.sum(shares) ** 2 < _FEWEST_EFFECTIVE * np.sum(shares**2):
        raise ValueError("fewer than ten samples carry the conditioned measure; pass more samples")


def _require_continuous(measure: Measure, states: np.ndarray) -> None:
    if finds_a_jump(measure, states):
        _give_up(MOVING_JUMP)


def _unless_worse(
    allowed: Continuity, measure: Measure, states: np.ndarray, by_score: bool
) -> tuple[Estimate | None, Continuity]:
    """The estimate, unless a derivative would pass something worse; and the worst that it would."""
    found, worst = run_if_continuous(
        lambda: _estimate(measure, states, by_score),
        lambda tag: _trial_run(measure, states, by_score, tag),
        allowed,
    )
    if found is None or worst is Continuity.SMOOTH:
        return found, worst
    if not by_score and worst is not Continuity.KINK:
        _require_continuous(measure, states)
    return Estimate(first_order_only(found.value), found.std_error), worst


@continuous
def _numbers_of(outcome: Outcome) -> Array:
    """Its real numbers and their squares, in which a jump of its mean or its spread would show."""
    parts = [np.ravel(x) for x in leaves(outcome) if _is_real(x)]
    flat = np.concatenate([np.zeros(1), *parts])
    return np.concatenate([flat, flat * flat])


def _is_real(x: Outcome) -> bool:
    return isinstance(x, float) or (is_numeric(x) and x.dtype.kind == "f")


def _only_its_function_jumps(measure: Measure, f: Function, states: np.ndarray) -> bool:
    """Whether the process has no certain jump, and `f` no possible one that moves."""
    numbers = measure.map(_numbers_of)

    def trial(tag: Array) -> Array:
        tagged = measure.map(lambda x: tree_map(lambda y: y + tag if _is_real(y) else y, x))
        return _trial_run(_results(tagged, f), states, True, None)

    return _worst(trial) <= Continuity.KINK and (
        _worst(lambda tag: _trial_run(numbers, states, False, tag)) <= Continuity.POSSIBLE_JUMP
    )


def _worst(trial: Callable[[Array], object]) -> Continuity:
    return run_if_continuous(lambda: trial(0.0), trial, Continuity.JUMP)[1]


def _results(measure: Measure, f: Function) -> Array:
    return measure.map(f).map(real) if compiling() else measure.map(f)


def _unbiased(measure: Measure, f: Function, states: np.ndarray, how: Estimator) -> Estimate:
    results = _results(measure, f)
    if how == "pathwise":
        return _estimate(results, states, False)
    if how == "score":
        found = _unless_worse(Continuity.POSSIBLE_JUMP, results, states, True)[0]
    else:
        found, worst = _unless_worse(Continuity.UNLIKELY_JUMP, results, states, False)
        if found is None:
            # No search can tell an unlikely jump that moves from the certain one beside it.
            found = _unless_worse(Continuity.KINK, results, states, True)[0]
        if found is None and worst is Continuity.POSSIBLE_JUMP:
            found = _unless_worse(Continuity.POSSIBLE_JUMP, results, states, False)[0]
        elif found is None and _only_its_function_jumps(measure, f, states):
            _require_continuous(measure.map(_numbers_of), states)
            found = _unless_worse(Continuity.POSSIBLE_JUMP, results, states, True)[0]
    if found is None:
        _give_up(MOVING_JUMP)
    return found


def estimate(measure: Measure, f: Function, samples: int, rng: Seed, how: Estimator) -> Estimate:
    if how not in ("auto", "pathwise", "score"):
        raise ValueError('gradient must be "auto", "pathwise" or "score"')
    states = starting_states(np.random.default_rng(rng), positive_count(samples, "samples"))
    if compiling():
        return _unbiased(measure, f, states, how)
    try:
        return _unbiased(measure, f, states, how)
    except _Biased as biased:
        obstacle = biased.args
    try:
        integral = exact.expectation(measure, f)
    except exact.Inexact:
        raise NoUnbiasedGradient(*obstacle) from None
    terms = terms_of(run_paths(measure.map(f), states, False, NOT_PINNED))
    value, std_error = _summarised(terms, [np.mean(term, axis=0) for term in terms])
    return Estimate(graft(value, integral), std_error)


def _by_rejection(measure: Measure, rng: np.random.Generator, count: int) -> Array:
    """Draws from a conditioned measure, by rejection against the largest likelihood in a pool."""
    pool = max(4 * count, 1024)
    while pool <= max(_LARGEST_POOL, 64 * count):
        runs = run_paths(measure, starting_states(rng, pool), False, NOT_PINNED)
        likelihood = untracked(runs.likelihood)
        kept = np.flatnonzero(rng.random(pool) * np.max(likelihood) < likelihood)
        if len(kept) >= max(count, 100):
            return columns.take(runs.values, kept[:count])
        pool *= 4
    raise ValueError(exact.IMPOSSIBLE + ", or too rare to sample")


def _as_arrays(column: Array) -> Array:
    if type(column) is tuple:
        return tuple([_as_arrays(part) for part in column])
    if type(column) is not list:
        return column
    if all([isinstance(x, str) for x in column]):
        return np.array(column)
    return np.fromiter(column, object, len(column))


def sample(measure: Measure, rng: Seed, size: int | tuple[int, ...] | None) -> Outcome:
    rng = np.random.default_rng(rng)
    if size is None and not measure._is_weighted():
        path = Path(starting_states(rng, 1)[0])
        outcome = measure._draw(path)
        untracked(path.log_weight)
        return outcome
    shape = () if size is None else tuple(size) if isinstance(size, tuple | list) else (size,)
    count = 1
    for extent in shape:
        count *= positive_count(extent, "size")
    if measure._is_weighted():
        if compiling():
            raise CompileError("a conditioned measure cannot be sampled in compiled code")
        column = _by_rejection(measure, rng, count)
    else:
        runs = run_paths(measure, starting_states(rng, count), False, NOT_PINNED)
        untracked(runs.log_weight)
        column = runs.values
    if size is None:
        return columns.rows(column)[0]
    return tree_map(lambda x: np.reshape(x, shape + x.shape[1:]), _as_arrays(column))


def trial_outcomes(measure: Measure, count: int) -> Array:
    """Some numbers that the measure may give, the same on every call."""
    states = starting_states(np.random.default_rng(0), count)
    return stop(
        terms_of(run_paths(measure, states, False, NOT_PINNED)._replace(likelihood=None))[0]
    )
