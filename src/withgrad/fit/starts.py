"""Searches from several starts, and the distinct optima that they find."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import special

from withgrad.fit.coordinates import Coordinates
from withgrad.fit.model import DOMAIN_ERRORS
from withgrad.fit.notices import warn
from withgrad.fit.parameters import Tree
from withgrad.fit.results import Fit
from withgrad.fit.search import Problem, Search

Starts = int | Sequence[Tree]
_SAME = 1e-4  # a distance between optima, relative to the parameters or to their errors
_FAR = 4  # times a free parameter's size
_SHARES = 1.0, 0.5, 0.1, 0.01  # of the way to a start, tried until the loss is defined
_MOST_LISTED = 5


def best_fit(
    problem: Problem,
    starts: Starts,
    rng: np.random.Generator | int | None,
    result: Callable[[Search], Fit],
) -> Fit:
    searches = _searches(problem, starts, np.random.default_rng(rng))
    searches.sort(key=lambda search: search.outcome.value)
    groups: list[list[Search]] = []
    for search in searches:
        if search.outcome.converged:
            if group := next((group for group in groups if _agree(group[0], search)), None):
                group.append(search)
            else:
                groups.append([search])
    optima = [result(group[0]) for group in groups]
    for fit, group in zip(optima, groups):
        fit.optima, fit.times_found = optima, len(group)
    best = optima[0] if optima else result(searches[0])
    if len(searches) > 1:
        best.message += " " + _report(optima, len(searches))
    lowest = searches[0].outcome
    is_beaten = lowest.value < best.value - 1e-6 * max(abs(best.value), 1e-6)
    if is_beaten:
        best.message += f" One of those fell to {lowest.value:.8g}. {lowest.message}"
    if is_beaten or not best.converged or any(search.outcome.interrupted for search in searches):
        warn(best.message)
    return best


def _searches(problem: Problem, starts: Starts, rng: np.random.Generator) -> list[Search]:
    entries = problem.entries
    if isinstance(starts, list | tuple):
        given = [entries.read(start) for start in starts]
        for x in given:
            entries.check_start(x)
    elif not isinstance(starts, int | np.integer) or starts < 1:
        raise ValueError(f"starts must be a count of at least 1 or a list of trees, not {starts!r}")
    searches = [problem.solved(entries.values)]
    if isinstance(starts, list | tuple):
        others: Iterator[Search] = map(problem.solved, given)
    else:
        others = _from_scattered(problem, searches[0].space, operator.index(starts) - 1, rng)
    while not searches[-1].outcome.interrupted and (search := next(others, None)):
        searches.append(search)
    return searches


def _from_scattered(
    problem: Problem, space: Coordinates, count: int, rng: np.random.Generator
) -> Iterator[Search]:
    """Half are near the start and half far from it, each half a Latin hypercube."""
    for is_far, size in (True, count - count // 2), (False, count // 2):
        strata = rng.random((size, len(space.values))).argsort(axis=0)
        for quantiles in (strata + rng.random(strata.shape)) / size:
            place = _scattered(space, quantiles, is_far)
            for share in _SHARES:
                with contextlib.suppress(*DOMAIN_ERRORS):
                    z = np.clip(
                        space.values + share * (place - space.values), space.low, space.high
                    )
                    yield problem.solved(space.entries_at(z))
                    break


def _scattered(space: Coordinates, quantiles: np.ndarray, is_far: bool) -> np.ndarray:
    """Coordinates about the start: by its own size, or on a log or logit scale if it is bounded.
    Far ones are uniform between two bounds.
    """
    z, low, high = space.values, space.low, space.high
    noise, size = special.ndtri(quantiles), np.where(z == 0, 1.0, np.abs(z))
    with np.errstate(all="ignore"):
        logit = special.logit(np.where((low < z) & (z < high), (z - low) / (high - low), 0.5))
        between = low + (high - low) * (quantiles if is_far else special.expit(logit + noise))
        above = low + np.where(z > low, z - low, size) * np.exp((1 + is_far) * noise)
        below = high - np.where(z < high, high - z, size) * np.exp((1 + is_far) * noise)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    cases = [space.is_random | (low == high), has_low & has_high, has_low, has_high]
    return np.select(cases, [z, between, above, below], z + (_FAR if is_far else 1) * size * noise)


def _agree(a: Search, b: Search) -> bool:
    x, found = a.entries, a.outcome.found
    size = np.maximum(np.abs(x), np.abs(b.entries))
    if found.uncertainty is not None:  # an optimum at zero has no size to go by
        np.maximum.at(
            size, a.space.owners[~a.space.is_random], np.nan_to_num(found.uncertainty.errors())
        )
    return bool(np.all(np.abs(x - b.entries) <= _SAME * size + 1e-8 * size.max()))


def _report(optima: list[Fit], count: int) -> str:
    found = [f"{fit.value:.8g} (from {fit.times_found})" for fit in optima[:_MOST_LISTED]]
    found += ["and higher ones"] * (len(optima) > _MOST_LISTED)
    kind = "one optimum" if len(optima) == 1 else f"{len(optima)} distinct optima"
    text = f"{count} starts found {kind}: {', '.join(found)}." if optima else ""
    if lost := count - sum(fit.times_found for fit in optima):
        text += f" {lost} of the {count} searches did not converge."
    return text.strip()
