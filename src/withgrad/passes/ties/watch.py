"""Adds to a program the tests for ties. Until one has occurred, all they do is to say so."""

from __future__ import annotations

from collections.abc import Callable

from withgrad.ir.builder import Builder
from withgrad.ir.formulas import Term
from withgrad.ir.nodes import FLOAT, FLOAT64, Block, Node, Storage, clone, walk
from withgrad.ops import ties
from withgrad.ops.core import Array
from withgrad.ops.elementwise import where
from withgrad.passes.derive.compressed import Compressed
from withgrad.passes.ties.probes import Probe, endless_loops
from withgrad.passes.ties.sites import Region, requests_in
from withgrad.passes.ties.twins import Edits, Mover, Twins

_BY_CHANCE = 0.08  # close decisions to each clear one: a simulation has fewer, and a search more
_FINE = 2.0  # a search ends on a decision that this many of the twin's steps would span


class NeedsProbes(Exception):
    """A tie has occurred in code that can only notice one."""


def _regions(program: Block) -> list[Region]:
    if not any(node.op in ties.TIES for node in walk(program)):
        return []
    regions = [Region(request, program) for request in requests_in(program)]
    unvalued = {  # a pattern alone is the same on each side of a tie
        request
        for region in regions
        if region.request.op == "pattern"
        and not Compressed.of(region.request).compression.wants_entries
        for request in (region.request, *region.inner)
    }
    return [region for region in regions if region.sites and region.request not in unvalued]


def _count(b: Builder, counts: Node, index: tuple[int, ...], condition: Term) -> None:
    b.accumulate(counts, index, b.convert(where(condition, 1.0, -0.0).value, FLOAT))


def _ends_a_search(gap: Array, twin_gap: Array) -> Array:
    return abs(gap) < _FINE * abs(twin_gap - gap)


def notice_ties(program: Block) -> Block | None:
    """Has the program raise NeedsProbes at a tie. If it can have one, gives it as it was."""
    edits = Edits()
    for region in _regions(program):
        found = edits.builder(region.statements[0]).alloc((), Storage(FLOAT64, zeroed=True))
        for node in region.sites:
            b = edits.builder(node)
            _count(b, found, (), Term(b, region.may_be_tied(b, node)))
        b = edits.builder(region.request, after=True)
        b.check(b.apply("equal", b.load(found), 0.0), NeedsProbes)
    if not edits.added:
        return None
    original = clone(program, {})
    program[:] = edits.applied(program)
    return original


def resolve_ties(program: Block, resolver: Callable[[Probe], Callable[..., None]]) -> Block:
    """The program, calling back to correct a derivative wherever a tie moves with the inputs."""
    edits = Edits()
    for region in _regions(program):
        # For each site its moving ties, its close decisions and its closest; last, the iterations.
        storage, total = Storage(FLOAT64, zeroed=True), len(region.numbers)
        counts = edits.builder(region.statements[0]).alloc((3 * total + 1,), storage)
        for loop in endless_loops(region.statements):
            edits.builder(loop.body[0]).accumulate(counts, (3 * total,), 1.0)
        twins = Twins(region, edits, Mover(ties.TWIN_STEP))
        for node, site in region.sites.items():
            b = edits.builder(node)
            moved = twins.all_of(b, node.args)
            has_moved = ties.has_moved(
                region.gap(b, node, moved)[0], region.gap(b, node, node.args)[1]
            )
            _count(
                b, counts, (region.numbers[site],), region.is_tied(b, node, node.args) & has_moved
            )
            if node in region.searches:
                here, there = (Term(b, b.subtract(*pair)) for pair in (node.args, moved))
                excess = where(ties.is_by_a_hair(here, there), 1.0, (here != there) * -_BY_CHANCE)
                b.accumulate(
                    counts, (total + region.numbers[site],), b.convert(excess.value, FLOAT)
                )
                is_fine = _ends_a_search(here, there)
                _count(b, counts, (2 * total + region.numbers[site],), is_fine)
        probe = Probe(region, edits)
        b = edits.builder(region.request, after=True)
        found = b.load(counts, (0,))
        for number in range(total):
            tied, close, fine = (b.load(counts, (row * total + number,)) for row in range(3))
            found = b.apply("maximum", found, b.apply("minimum", close, fine))
            found = b.apply("maximum", found, tied)
        is_needed = b.apply("greater", found, 0.0)
        if region.request.op == "forward":
            is_needed = b.apply("bitwise_and", is_needed, region.request)
        with b.when(is_needed):
            probe.call_back(b, resolver(probe), counts)
    return edits.applied(program)
