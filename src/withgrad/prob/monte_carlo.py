"""Monte Carlo estimates whose derivatives are unbiased estimates too.

Discrete draws always use the score function, with the mean of the other paths as a baseline.
Continuous draws are differentiated through (pathwise) unless something may jump further on. Then
they use the score function as well, and each moving end of a uniform adds its boundary term.
That fails if a parameter moves the jump. Where the jump is only a possibility, as in a division,
the pathwise estimate still serves if a statistical test finds none.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from withgrad import CompileError, gradient
from withgrad.extend import (
    Continuity,
    Refusal,
    compiling,
    constant_gradient,
    continuous,
    graft,
    real,
    room_for,
    run_if_continuous,
    steepest,
    stop,
    untracked,
)
from withgrad.prob import columns, exact
from withgrad.prob.batches import Batch
from withgrad.prob.checks import positive_count
from withgrad.prob.paths import NOT_PINNED, Nudge, Path, more_states, starting_states
from withgrad.prob.refusals import first_order_only
from withgrad.trees import leaves, tree_map

_TRIAL_PATHS = 64
_FEWEST_EFFECTIVE = 10
_FEWEST_TO_CHECK = 4096
_MOST_STANDARD_ERRORS = 6.0
_LARGEST_POOL = 2**22
_NEGLIGIBLE_SLOPE = 1e-12  # a saturated sigmoid rounds to 1, and keeps a slope below this
UNSEEN_OUTCOME = (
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

    value: Any
    std_error: Any


class Runs(NamedTuple):
    """What the paths gave, one row each. See `Path`."""

    values: Any
    log_weight: Any
    edge: Any
    unseen: Any
    uniforms: Any
    likelihood: Any


@continuous
def _run(
    measure: Any, states: Any, by_score: bool, pinned: Any, tag: Any = None, nudges: Any = None
) -> Runs:
    if not compiling():
        path = Batch(
            states, by_score, pinned, tag, None if nudges is None else Nudge(nudges, states)
        )
        values = measure._draw(path)
        return Runs(values, path.log_weight, path.edge, path.unseen, path.uniforms, path.likelihood)
    count, pins = len(states), np.broadcast_to(pinned, states.shape)
    outcomes = room_for(count, lambda: measure._draw(Path(states[0], by_score)))
    runs = Runs(
        outcomes,
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(count, np.int64),
        np.empty(count) if measure._is_weighted() else None,
    )
    for k in range(count):
        one = Path(
            states[k],
            by_score,
            pins[k],
            None,
            None if nudges is None else Nudge(nudges[k], states[k]),
        )
        row = (
            measure._draw(one),
            one.log_weight,
            one.edge,
            one.unseen,
            one.uniforms,
            one.likelihood,
        )
        for column, entry in zip(leaves(runs), leaves(row)):
            column[k] = entry
    return runs


def _try_out(measure: Any, states: Any, by_score: bool, tag: Any) -> Any:
    """Compiled code shows all of its branches with one path; uncompiled, it takes many."""
    if compiling():
        path = Path(states[0], by_score, NOT_PINNED, tag)
        return measure._draw(path), path.likelihood
    return _run(measure, states[:_TRIAL_PATHS], by_score, NOT_PINNED, tag)


def _per_row(factors: Any, like: Any) -> Any:
    return np.reshape(factors, (len(factors),) + (1,) * (like.ndim - 1))


def _terms(runs: Runs) -> list[Any]:
    """What to average: the values, or the two sides of the ratio that conditioning makes."""
    values = real(runs.values) if compiling() else columns.as_numbers(runs.values)
    if runs.likelihood is None:
        return [values]
    return [values * _per_row(runs.likelihood, values), runs.likelihood]


def _mean(values: Any, log_weight: Any) -> Any:
    count = len(values)
    excess = _per_row(np.expm1(log_weight), values)  # zero, with the derivatives of the density
    others = (np.sum(stop(values), axis=0) - stop(values)) / max(count - 1, 1)
    finite_part = np.where(np.isfinite(values - others), values - others, 0.0)
    return np.mean(values, axis=0) + np.mean(excess * finite_part, axis=0)


def _with_boundaries(measure: Any, states: Any, runs: Runs, means: list[Any]) -> list[Any]:
    """Runs each path again, with one of its uniform draws held at one end."""
    ends = 2 * runs.uniforms
    pinned = np.where(ends > 0, states % np.maximum(ends, 1), NOT_PINNED)
    again = _run(measure, states, True, pinned)
    return [
        mean + np.mean(_per_row(ends * again.edge, inside) * stop(at_end - inside), axis=0)
        for mean, inside, at_end in zip(means, _terms(runs), _terms(again))
    ]


class _Biased(Exception):
    """No Monte Carlo gradient is unbiased: why, and a way out. Quadrature may still have one."""


class NoUnbiasedGradient(Refusal, ValueError):
    pass


def _give_up(obstacle: tuple[str, str]) -> NoReturn:
    if compiling():
        raise Refusal(*obstacle)
    raise _Biased(*obstacle)


def _estimate(measure: Any, states: Any, by_score: bool) -> Estimate:
    runs = _run(measure, states, by_score, NOT_PINNED)
    terms = _terms(runs)
    means = [_mean(term, runs.log_weight) for term in terms]
    if by_score and np.any(runs.uniforms > 0):
        means = [first_order_only(m) for m in _with_boundaries(measure, states, runs, means)]
    unseen = np.mean(runs.unseen)
    if stop(unseen) > 0 and steepest(unseen) > _NEGLIGIBLE_SLOPE:
        _give_up(UNSEEN_OUTCOME)
    return _summarised(terms, means)


def _summarised(terms: list[Any], means: list[Any]) -> Estimate:
    if len(terms) == 1:
        value, deviations = means[0], stop(terms[0]) - stop(means[0])
    else:
        _require_enough(stop(terms[1]))
        value = means[0] / means[1]
        deviations = stop((terms[0] - value * _per_row(terms[1], terms[0])) / means[1])
    count = len(deviations)
    variance = np.sum(deviations**2, axis=0) / (count * max(count - 1, 1))
    return Estimate(value, np.sqrt(variance) + (0.0 if count > 1 else np.inf))


def _require_enough(likelihood: Any) -> None:
    largest = np.max(likelihood)
    if largest == 0:
        raise ValueError(exact.IMPOSSIBLE + ", or too rare for this many samples")
    shares = likelihood / largest
    if np.sum(shares) ** 2 < _FEWEST_EFFECTIVE * np.sum(shares**2):
        raise ValueError("fewer than ten samples carry the conditioned measure; pass more samples")


def _require_continuous(measure: Any, states: Any) -> None:
    """Compares the two estimators on a derivative that is known: see `Nudge`."""
    count = max(len(states), _FEWEST_TO_CHECK)
    with gradient(np.zeros(count)) as nudges:
        runs = _run(measure, more_states(states, count), False, NOT_PINNED, None, nudges)
        total = 0.0
        for term in _terms(runs):
            entries = np.reshape(term, (count, -1))
            centred = stop(entries) - np.mean(stop(entries), axis=0)
            spread = np.sqrt(np.mean(centred * centred, axis=0))
            size = spread + 1e-6 * np.max(np.abs(stop(entries)), axis=0) + 1e-300
            mixture = (1.5 + np.cos(np.arange(len(size)))) / size
            total = total + np.sum((entries + centred * runs.log_weight[:, None]) * mixture)
        gaps = constant_gradient(total, nudges)
    if abs(np.mean(gaps)) > _MOST_STANDARD_ERRORS * np.std(gaps) / np.sqrt(count) + 1e-9:
        _give_up(MOVING_JUMP)


def _unless_worse(
    allowed: Continuity, measure: Any, states: Any, by_score: bool
) -> tuple[Estimate | None, Continuity]:
    """The estimate, unless a derivative would pass something worse; and the worst that it would."""
    found, worst = run_if_continuous(
        lambda: _estimate(measure, states, by_score),
        lambda tag: _try_out(measure, states, by_score, tag),
        allowed,
    )
    if found is None or worst is Continuity.SMOOTH:
        return found, worst
    if not by_score and worst is not Continuity.KINK:
        _require_continuous(measure, states)
    return Estimate(first_order_only(found.value), found.std_error), worst


def _unbiased(results: Any, states: Any, how: str) -> Estimate:
    if how == "pathwise":
        return _estimate(results, states, False)
    if how == "score":
        found = _unless_worse(Continuity.POSSIBLE_JUMP, results, states, True)[0]
    else:
        found, worst = _unless_worse(Continuity.UNLIKELY_JUMP, results, states, False)
        if found is None:
            found = _unless_worse(Continuity.UNLIKELY_JUMP, results, states, True)[0]
        if found is None and worst is Continuity.POSSIBLE_JUMP:
            found = _unless_worse(Continuity.POSSIBLE_JUMP, results, states, False)[0]
    if found is None:
        _give_up(MOVING_JUMP)
    return found


def estimate(measure: Any, f: Callable[[Any], Any], samples: Any, rng: Any, how: str) -> Estimate:
    if how not in ("auto", "pathwise", "score"):
        raise ValueError('gradient must be "auto", "pathwise" or "score"')
    states = starting_states(np.random.default_rng(rng), positive_count(samples, "samples"))
    if compiling():
        return _unbiased(measure.map(f).map(real), states, how)
    try:
        return _unbiased(measure.map(f), states, how)
    except _Biased as biased:
        obstacle = biased.args
    try:
        integral = exact.expectation(measure, f)
    except exact.Inexact:
        raise NoUnbiasedGradient(*obstacle) from None
    terms = _terms(_run(measure.map(f), states, False, NOT_PINNED))
    value, std_error = _summarised(terms, [np.mean(term, axis=0) for term in terms])
    return Estimate(graft(value, integral), std_error)


def _survivors(measure: Any, rng: Any, count: int) -> Any:
    """Draws from a conditioned measure, by rejection against the largest likelihood in a pool."""
    pool = max(4 * count, 1024)
    while pool <= max(_LARGEST_POOL, 64 * count):
        runs = _run(measure, starting_states(rng, pool), False, NOT_PINNED)
        likelihood = untracked(runs.likelihood)
        kept = np.flatnonzero(rng.random(pool) * np.max(likelihood) < likelihood)
        if len(kept) >= max(count, 100):
            return columns.take(runs.values, kept[:count])
        pool *= 4
    raise ValueError(exact.IMPOSSIBLE + ", or too rare to sample")


def _as_arrays(column: Any) -> Any:
    if type(column) is tuple:
        return tuple([_as_arrays(part) for part in column])
    if type(column) is not list:
        return column
    if all([isinstance(x, str) for x in column]):
        return np.array(column)
    return np.fromiter(column, object, len(column))


def sample(measure: Any, rng: Any, size: Any) -> Any:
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
        column = _survivors(measure, rng, count)
    else:
        runs = _run(measure, starting_states(rng, count), False, NOT_PINNED)
        untracked(runs.log_weight)
        column = runs.values
    if size is None:
        return columns.rows(column)[0]
    return tree_map(lambda x: np.reshape(x, shape + x.shape[1:]), _as_arrays(column))


def trial_outcomes(measure: Any, count: int) -> Any:
    """Some numbers that the measure may give, the same on every call."""
    states = starting_states(np.random.default_rng(0), count)
    return stop(_terms(_run(measure, states, False, NOT_PINNED)._replace(likelihood=None))[0])
