"""Corrects an uncompiled derivative at a tie, by running its function again unseen.

Where that cannot be done, as in a `with gradient` block, a tie that leaves doubt is refused.
"""

from __future__ import annotations

import contextvars
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from withgrad.eager import blocks
from withgrad.eager.backward import ancestors
from withgrad.eager.calls import call, replace
from withgrad.eager.graph import Level, clock, observers, open_levels, watcher
from withgrad.eager.ties.log import (
    Decision,
    Log,
    OutOfFuel,
    Rehearsal,
    Visit,
    is_aside,
    log_of,
    rehearsing,
)
from withgrad.eager.ties.snapshot import Snapshot, Unrepeatable, silence
from withgrad.eager.ties.twins import Twins, doubtful, unit_of_time
from withgrad.eager.tracked import Tracked, lift, promoted
from withgrad.errors import Refusal, probing, user_location
from withgrad.missing import tally
from withgrad.ops import core, limits, probes
from withgrad.ops.complex.leaves import leaves
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft
from withgrad.ops.limits import Nudge, Reading, Suspects, flat
from withgrad.ops.ties import ORDERINGS, TWIN_STEP, Kind, Site
from withgrad.trees import flatten, unflatten

T = TypeVar("T")
_SHORT_STEP = 1 / 256  # of the twins' usual one
_DRIFT_STEP, _DRIFT = 1 / 16, 1e-8
Inputs = list[Array] | Level  # the leaves that a block tracks, or a block of forward mode
Sweep = Callable[[list[Array], Any], Any]


def repeatably(run: Callable[..., tuple[T, T]], /, *args: object) -> tuple[T, T]:
    """`run(*args)`, which gives a result and the inputs that it tracked, noted to run again."""
    start = next(clock)
    result, inputs = run(*args)
    for level in _levels(_as_inputs(inputs)) if Log.newest > start else ():
        if level.ties is not None and level.ties.has_news:
            level.ties.again, level.ties.results = functools.partial(run, *args), leaves(result)
    return result, inputs


def true_derivative(
    sweep: Sweep, outputs: list[Array], inputs: Inputs, is_last: bool = False
) -> Any:
    """`sweep(outputs, inputs)`, a tree of the path's derivatives, made right at any tie."""
    found = sweep(outputs, inputs)
    if rehearsing.get():
        return found
    levels = _levels(inputs)
    logs = [level.ties for level in levels if level.ties is not None]
    if not (logs or open_levels()):
        return found
    tracked = [
        x
        for x in (*outputs, *(() if isinstance(inputs, Level) else inputs))
        if isinstance(x, Tracked)
    ]
    outer = [log_of(level) for x in tracked for level in x.read().levels - levels if level.open]
    for log in outer:
        log.is_second_order = True
    for level in levels if is_last else ():
        level.ties = None  # it leads back to the level, and would keep the graph alive
    if not any(log.has_news for log in logs):
        return found
    parts, structure = flatten(found)
    centre = Reading(_numbers(outputs), _numbers(parts))
    is_exact = all(core.dtype_of(x).itemsize == 8 for x in (*parts, *outputs))
    with np.errstate(all="ignore"):
        tie = _Tie(sweep, outputs, levels, logs, centre)
        slopes = tie.slopes(is_exact)
    for log in outer:
        log.inherited += tie.sites * (slopes is not centre.slopes)
    if slopes is centre.slopes:
        return found
    return unflatten(structure, map(_replaced, parts, limits.unflat(slopes, parts)))


def constant(leaf: Array) -> Array:
    """A leaf's plain value. Where differences are to match a derivative, it keeps its first one."""
    value, rehearsal = blocks.plain_value(leaf), rehearsing.get()
    if rehearsal is None or is_aside.get():
        return value
    return rehearsal.constant(value, user_location())


def _aside(search: Callable[[], T]) -> T:
    token = is_aside.set(True)
    try:
        return call(search)  # type: ignore[no-any-return]
    finally:
        is_aside.reset(token)


replace(probes.aside, _aside)


def _as_inputs(tree: object) -> Inputs:
    return tree if type(tree) is Level else leaves(tree)


def _levels(inputs: Inputs) -> frozenset[Level]:
    if isinstance(inputs, Level):
        return frozenset([inputs])
    return frozenset([leaf.origin.detail for leaf in inputs])


def _numbers(parts: Sequence[Array]) -> np.ndarray:
    return flat([blocks.plain_value(part) for part in parts])


def _replaced(part: Array, value: np.ndarray) -> Array:
    value = value.astype(part.dtype)
    value = value if isinstance(blocks.plain_value(part), np.ndarray) else value[()]
    return graft(value, part) if isinstance(part, Tracked) else value


def _tally(ties: list[Decision]) -> Counter[tuple[Site, bool]]:
    return Counter((decision.site, decision.is_repeat) for decision in ties)


def _unrepeatable(site: Site) -> Refusal:
    return limits.refusal(
        site,
        "a differentiated value is exactly at a tie on this line, where the derivative of the "
        "path taken may not be the true one. That takes more runs nearby, which an uncompiled "
        "block, or a function with effects that cannot be undone, rules out",
        "use wg.jit, or wg.grad on a function that draws and writes nothing; start off the "
        "tie; or, for a solver that starts at its answer, use scipy.optimize.brentq",
    )


class _Tie:
    def __init__(
        self,
        sweep: Sweep,
        outputs: list[Array],
        levels: frozenset[Level],
        logs: list[Log],
        at: Reading,
    ) -> None:
        self.sweep, self.outputs, self.logs, self.centre = sweep, outputs, logs, at
        self.levels = levels
        self.fuel = limits.fuel(next(clock) - min(level.serial for level in levels))
        self.ties = [decision for log in logs for decision in log.ties]
        self.closing = [decision for log in logs for decision in log.closing]
        self.has_graph = not any(level.push for level in self.levels)
        self.time = 1.0 if self.has_graph else unit_of_time(logs[0].origins)
        self.tied: dict[Visit, tuple[Array, list[Array]]] = {}
        self.nearby = Log()  # of the latest run
        self.inherited = [site for log in logs for site in log.inherited]
        self.sites: list[Site] = []

    def twins(self, side: float) -> Twins:
        return Twins([*self.ties, *self.closing], self.levels, side, self.time)

    def slopes(self, is_exact: bool) -> np.ndarray:
        up = self.twins(1)
        live = self.live(up)
        searches = up.searches(self.closing, live)
        if not (self.has_graph or searches):
            searches = self.twins(-1).searches(self.closing, live)
        self.sites = list(dict.fromkeys([*[d.site for d in live], *self.inherited]))
        if not (self.sites or searches or (self.ties and not self.has_graph)):
            return self.centre.slopes
        if self.prepare_to_repeat():
            if not searches:
                self.read(Nudge(TWIN_STEP))
                if not self.sites and not _tally(self.ties) - _tally(self.nearby.ties):
                    return self.centre.slopes  # tangents alone miss what moves as x * x does
                searches = [d.site for d in self.nearby.closing]  # a tie may have cut one short
            if not self.has_graph:
                self.sites = list(dict.fromkeys([*self.sites, *[d.site for d in self.ties]]))
            if self.is_repeatable():
                suspects = Suspects(self.sites, searches)
                slopes = limits.true_slopes(self.read, self.centre, suspects, is_exact)
                if slopes is not self.centre.slopes and self.drifts():
                    raise _unrepeatable(self.sites[0])
                return slopes
        if searches:
            raise limits.search_refusal(searches[0])
        is_second_order = any(log.is_second_order for log in self.logs)
        if not np.isfinite(self.centre.slopes).all():  # the root's own slope has come through
            live = [decision for decision in live if decision.site.kind is not Kind.ROOT]
        if any(d.name in ORDERINGS for d in live):  # a long step outruns a few iterations
            near = self.twins(_SHORT_STEP)
            live = [decision for decision in live if not near.stays_converged(decision)]
        floored = set().union(*[log.floored for log in self.logs])
        ceilings = [d for d in live if d.name == "ceil" and d.values[0].tobytes() in floored]
        others = [*[decision.site for decision in ceilings], *self.inherited]
        site = doubtful(live, up, self.twins(-1), is_second_order) or next(iter(others), None)
        if site is None or not np.isfinite(self.centre.values).all():
            return self.centre.slopes
        raise _unrepeatable(site)

    def live(self, twins: Twins) -> list[Decision]:
        """The ties that a nudge undoes, less kinks that lead only to comparisons."""
        live = [decision for decision in self.ties if twins.undoes(decision)]
        ends = [e.read() for e in map(lift, self.outputs) if isinstance(e, Tracked)]
        if self.logs[0].again is None:  # as a test of convergence, inside a block
            live = [d for d in live if d.result or not any(x is e for x in d.sources for e in ends)]
        if self.has_graph and any(d.site.kind is not Kind.COMPARISON for d in live):
            useful = ancestors(ends, self.levels)
            if not any(log.is_second_order for log in self.logs):
                return [d for d in live if d.result is None or d.result in useful]
        return live

    def prepare_to_repeat(self) -> bool:
        log = self.logs[0]
        places = {id(leaf): position for position, leaf in enumerate(log.results)}
        if (
            log.again is None
            or len(self.logs) > 1
            or any(id(e) not in places for e in self.outputs)
        ):
            return False
        self.again, self.places = log.again, [places[id(e)] for e in self.outputs]
        try:
            self.snapshot = Snapshot([log.again, promoted.get(), tally.counts])
        except Unrepeatable:
            return False
        return True

    def is_repeatable(self) -> bool:
        """A function that draws, or counts its calls, may now be another function."""
        again = self.read(Nudge(0.0))
        if again is None or again.slopes.shape != self.centre.slopes.shape:
            return False
        # Derivatives inside it that were corrected the first time are not now.
        pairs = [] if self.inherited else list(zip(again[:2], self.centre[:2]))
        return all(np.allclose(now, before, 1e-9, 0, True) for now, before in pairs)

    def drifts(self) -> bool:
        """Whether each run changes the next. The tie can hide that, as by a factor of zero."""
        nudge = Nudge(_DRIFT_STEP)
        first, second = self.read(nudge), self.read(nudge, after=[nudge])
        if first is None or second is None:
            return False
        return not np.allclose(first.values, second.values, _DRIFT, 0, True)

    def read(self, nudge: Nudge, after: Sequence[Nudge] = ()) -> Reading | None:
        try:
            with silence(), probing():
                for earlier in after:
                    contextvars.copy_context().run(self.rehearse, earlier)
                return contextvars.copy_context().run(self.rehearse, nudge)
        except OutOfFuel:
            self.fuel = max(self.fuel / 2, limits.fuel(0) / 16)  # more such runs will follow
            return None
        except Exception:  # the function's own, outside its domain
            return None
        finally:
            self.snapshot.restore()

    def rehearse(self, nudge: Nudge) -> Reading | None:
        rehearsal = Rehearsal(nudge, self.tied, self.fuel)
        rehearsing.set(rehearsal), watcher.set(None), observers.set(())
        promoted.set(promoted.get() and dict(promoted.get() or {}))
        result, inputs = self.again()
        result, inputs = leaves(result), _as_inputs(inputs)
        self.nearby, outputs = rehearsal.log, [result[place] for place in self.places]
        values = _numbers(outputs)
        if values.shape != self.centre.values.shape:
            return None
        if nudge.is_nested or isinstance(inputs, Level):
            slopes = _numbers(leaves(self.sweep(outputs, inputs)))
            return Reading(values, slopes, None if nudge.is_nested else slopes)
        weights = 2.0 + np.cos(np.arange(len(values)))
        slopes = _numbers(blocks.pullback(outputs, limits.unflat(weights, outputs), inputs))
        return Reading(flat([weights @ values]), slopes, slopes @ flat(rehearsal.changes))
