"""Corrects a compiled derivative at a tie, with programs that are compiled when first needed."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from withgrad.backends.cpu.program import Program
from withgrad.ir.nodes import Block
from withgrad.ops.limits import Nudge, Reading, Suspects, flat, fuel, true_slopes, unflat
from withgrad.passes.ties.probes import Probe
from withgrad.runtime.run import Run

Number = np.ndarray | float | int | bool


class Resolver:
    def __init__(self, probe: Probe, build: Callable[[Block], Program]) -> None:
        self.probe, self.build = probe, build
        self.programs: dict[bool, Program] = {}

    def __call__(self, run: Run, *given: Number) -> None:
        probe = self.probe
        split = len(probe.tables)
        tables, counts, rest = given[:split], np.ravel(given[split]), given[split + 1 :]
        outputs, captured = rest[: len(probe.outputs)], rest[len(probe.outputs) :]
        arguments = [part for value in captured for part in (*np.shape(value), value)]
        tied, close, fine = counts[:-1].reshape(3, -1) > 0
        ties, searches = ([probe.sites[k] for k in np.flatnonzero(x)] for x in (tied, close & fine))
        suspects = Suspects(ties, searches or probe.searches)  # a tie may have cut one short
        if probe.compression is not None:
            tables = (*probe.compression.gathered(run),)
        centre = Reading(flat(outputs), flat(tables))
        with run.generators_kept():
            slopes = true_slopes(
                lambda nudge: self.read(run, arguments, nudge, fuel(counts[-1])),
                centre,
                suspects,
                probe.is_exact,
            )
        for table, part in zip(tables, unflat(slopes, tables)):
            table[...] = part  # type: ignore[index]

    def read(self, run: Run, arguments: list[Number], nudge: Nudge, most: float) -> Reading | None:
        probe, can_hold = self.probe, bool(nudge.held)
        if can_hold not in self.programs:
            self.programs[can_hold] = self.build(probe.program(can_hold, _deliver))
        rehearsal = Run(self.programs[can_hold], run.objects, run.generators.values())
        rehearsal.effects_done = math.inf
        run.rewind_generators(probe)
        held = np.array([site in nudge.held for site in probe.sites], float)
        sizes = nudge.size, nudge.inner_size, float(nudge.direction)
        try:
            rehearsal.program.entry(rehearsal, *arguments, *sizes, most, held)
        except Exception:  # the function's own, outside its domain
            return None
        found, split = rehearsal.delivered, len(probe.tables)
        tables, outputs = found[:split], found[split : split + len(probe.outputs)]
        if probe.compression is not None:
            return Reading(flat(outputs), flat(probe.compression.gathered(rehearsal)))
        slopes, change = flat(tables), flat(found[split + len(outputs) :])
        return Reading(flat(outputs), slopes, slopes.reshape(-1, len(change)) @ change)


def _deliver(run: Run, *found: Number) -> None:
    run.delivered = [np.array(value) for value in found]
