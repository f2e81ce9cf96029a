"""Searches from several starts, and the distinct optima that they find."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence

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
_SPREADS = 1.0, 0.5, 0.25, 0.1  # tried in turn, until the loss is defined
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
        others: list[np.ndarray | None] = []
        for start in starts:
            entries.check_start(x := entries.read(start))
            others.append(x)
    elif not isinstance(starts, int | np.integer) or starts < 1:
        raise ValueError(f"starts must be a count of at least 1 or a list of trees, not {starts!r}")
    else:
        others = [None] * (operator.index(starts) - 1)
    searches = [problem.solved(entries.values)]
    for other in others:
        if searches[-1].outcome.interrupted:
            break
        if other is not None:
            searches.append(problem.solved(other))
            continue
        for spread in _SPREADS:
            with contextlib.suppress(*DOMAIN_ERRORS):
                searches.append(problem.solved(_scattered(searches[0].space, spread, rng)))
                break
    return searches


def _scattered(space: Coordinates, spread: float, rng: np.random.Generator) -> np.ndarray:
    """Entries about the start: within its own size, or on a log or logit scale if bounded."""
    z, low, high = space.values, space.low, space.high
    noise, size = spread * rng.standard_normal(len(z)), np.where(z == 0, 1.0, np.abs(z))
    with np.errstate(all="ignore"):
        logit = special.logit(np.clip((z - low) / (high - low), 0.02, 0.98))
        between = low + (high - low) * special.expit(logit + 1.5 * noise)
        above = low + np.where(z > low, z - low, size) * np.exp(noise)
        below = high - np.where(z < high, high - z, size) * np.exp(noise)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    cases = [space.is_random | (low == high), has_low & has_high, has_low, has_high]
    return space.entries_at(np.select(cases, [z, between, above, below], z + size * noise))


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
