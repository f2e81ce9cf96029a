"""A composite drawn as a string diagram, left to right. One string stands for a run of wires."""

from __future__ import annotations

import collections
import itertools
import textwrap
from typing import Any

import numpy as np

from withgrad.learn.arrow import Arrow
from withgrad.learn.boxes import Routing, Sum
from withgrad.learn.parts import BimonoidPart, GradientPart, HandWrittenPart
from withgrad.learn.pictures import figures
from withgrad.learn.pictures.figures import FAINT, INK
from withgrad.learn.pictures.layout import Placed, columns, wire_map
from withgrad.learn.wiring import Step

_LINK, _ROW, _STRING, _LETTER, _LINE = 0.5, 0.3, 0.22, 0.072, 0.15  # inches
Heights = dict[int, float]  # of each string, by its first wire


def draw(arrow: Arrow) -> Any:
    steps = [_as_drawn(step) for step in arrow.steps]
    stages = columns(arrow.dom, steps) or [[Placed(None, (), 0, 0, arrow.dom, arrow.dom)]]
    cuts = _cuts(stages)
    uses = collections.Counter(slot for step in steps for slot in step.slots)
    sizes = [
        [_size(item, uses, cuts[k], cuts[k + 1]) for item in stage]
        for k, stage in enumerate(stages)
    ]
    widths = [max((width for width, _ in column), default=0) for column in sizes]
    half = max(sum(height for _, height in column) for column in sizes) / 2
    length = sum(widths) + _LINK * (len(stages) + 1)
    pen = _Pen(*figures.canvas(-0.15, length + 0.15, -half - 0.15, half + 0.15))

    x, arriving = _LINK, None
    for k, stage in enumerate(stages):
        top = -sum(height for _, height in sizes[k]) / 2
        entering: Heights = {}
        leaving: Heights = {}
        for item, (width, height) in zip(stage, sizes[k]):
            middle, top = top + height / 2, top + height
            ins = _spread(_strings(cuts[k], item.before, item.dom), middle, height)
            outs = _spread(_strings(cuts[k + 1], item.after, item.cod), middle, height)
            if _is_structural(item):
                pen.structure(item, x, x + widths[k], middle, ins, outs)
            else:
                pen.box(item, _label(item, uses), x, widths[k], width, middle, height, ins, outs)
            entering |= ins
            leaving |= outs
        pen.link(x - _LINK, arriving or entering, entering, cuts[k])
        x, arriving = x + widths[k] + _LINK, leaving
    pen.link(x - _LINK, leaving, leaving, cuts[-1])
    return pen.axes.figure


def _as_drawn(step: Step) -> Step:
    return (
        step.box.para.steps[0]._replace(offset=step.offset)
        if isinstance(step.box, BimonoidPart)
        else step
    )


def _is_structural(item: Placed) -> bool:
    return item.box is None or isinstance(item.box, Routing | Sum)


def _cuts(stages: list[list[Placed]]) -> list[list[int]]:
    """Between each two columns, the wires at which a string starts or ends."""
    cuts: list[set[int]] = [{0} for _ in range(len(stages) + 1)]
    runs = []
    for k, stage in enumerate(stages):
        for item in stage:
            cuts[k].add(item.before + item.dom)
            cuts[k + 1].add(item.after + item.cod)
            for start, end, count in wire_map(item) if _is_structural(item) else ():
                cuts[k] |= {start, start + count}
                cuts[k + 1] |= {end, end + count}
                runs.append((k, start, end, count))
    total = 0
    while total < (total := sum(map(len, cuts))):  # a cut carries on along plain wires
        for k, start, end, count in [*runs, *reversed(runs)]:
            cuts[k + 1] |= {c - start + end for c in cuts[k] if start < c < start + count}
            cuts[k] |= {c - end + start for c in cuts[k + 1] if end < c < end + count}
    return [sorted(own) for own in cuts]


def _strings(cuts: list[int], first: int, count: int) -> list[int]:
    return [cut for cut in cuts if first <= cut < first + count]


def _spread(strings: list[int], middle: float, height: float) -> Heights:
    places = (np.arange(len(strings)) + 0.5) / max(len(strings), 1) - 0.5
    return dict(zip(strings, middle + places * height))


def _label(item: Placed, uses: collections.Counter[int]) -> tuple[list[str], list[str]]:
    """The lines of a box's name, and those of the smaller note under it."""
    box, notes = item.box, []
    names = box.name.split(": ", 1)
    if isinstance(box, GradientPart):
        names = box.para._names()
        notes.append(f"{box.error.name}, {type(box.optimizer).__name__}")
    if item.slots:
        first, last = min(item.slots), max(item.slots)
        tied = ", tied" if any(uses[slot] > 1 for slot in item.slots) else ""
        notes.append(f"params[{first}{f':{last + 1}' if last > first else ''}]{tied}")
    return [line for name in names for line in textwrap.wrap(name, 30, max_lines=3)], notes


def _size(
    item: Placed, uses: collections.Counter[int], before: list[int], after: list[int]
) -> tuple[float, float]:
    strings = max(
        len(_strings(before, item.before, item.dom)), len(_strings(after, item.after, item.cod)), 1
    )
    if _is_structural(item):
        return (0 if item.box is None else 0.5), strings * (_ROW if item.box is None else 0.4)
    names, notes = _label(item, uses)
    letters = max([4, *map(len, names), *(0.8 * len(note) for note in notes)])
    return _LETTER * letters + 0.25, max(_LINE * len(names + notes) + 0.36, (strings + 1) * _STRING)


class _Pen:
    def __init__(self, axes: Any, scale: float) -> None:
        self.axes, self.scale = axes, scale

    def string(self, x0: float, y0: float, x1: float, y1: float) -> None:
        t = np.linspace(0, 1, 2 if y0 == y1 else 24)
        y = y0 + (y1 - y0) * t * t * (3 - 2 * t)
        self.axes.plot(x0 + (x1 - x0) * t, y, color=INK, linewidth=1.1 * self.scale, zorder=1)

    def link(self, x: float, left: Heights, right: Heights, cuts: list[int]) -> None:
        for first, stop in itertools.pairwise(cuts):
            self.string(x, left[first], x + _LINK, right[first])
            slant = np.sign(right[first] - left[first]) * min(abs(right[first] - left[first]), 0.12)
            place = x + _LINK / 2 + slant, (left[first] + right[first]) / 2 - 0.09
            figures.write(self.axes, *place, str(stop - first), 7.5 * self.scale, color=FAINT)

    def structure(
        self, item: Placed, left: float, right: float, middle: float, ins: Heights, outs: Heights
    ) -> None:
        centre, name = (left + right) / 2, item.box and item.box.name
        if name in (None, "swap"):
            for start, end, count in wire_map(item):
                for first in (first for first in ins if start <= first < start + count):
                    self.string(left, ins[first], right, outs[first - start + end])
            return
        # Each string on the narrower side has a dot of its own.
        dots = list((outs if name in ("add", "zero") else ins).values()) or [middle]
        for y, dot in zip(ins.values(), itertools.cycle(dots)):
            self.string(left, y, centre, dot)
        for y, dot in zip(outs.values(), itertools.cycle(dots)):
            self.string(centre, dot, right, y)
        symbol = {"add": "+", "zero": "0"}.get(name)
        size, face = (12, "white") if symbol else (6, INK)
        for dot in dots:
            self.axes.plot(centre, dot, "o", ms=size * self.scale, mfc=face, mec=INK, zorder=3)
            figures.write(self.axes, centre, dot + 0.008, symbol or "", 8 * self.scale)

    def box(
        self,
        item: Placed,
        label: tuple[list[str], list[str]],
        left: float,
        room: float,
        width: float,
        middle: float,
        height: float,
        ins: Heights,
        outs: Heights,
    ) -> None:
        centre, (names, notes) = left + room / 2, label
        for y in ins.values():
            self.string(left, y, centre, y)
        for y in outs.values():
            self.string(centre, y, left + room, y)
        colour = "#fdebd5" if isinstance(item.box, HandWrittenPart) else "#e3eef8"
        frame = figures.matplotlib_module("patches").FancyBboxPatch(
            (centre - width / 2, middle - height / 2 + 0.06),
            width,
            height - 0.12,
            "round,pad=0,rounding_size=0.06",
            facecolor=colour if item.slots else "#f1f3f4",
            edgecolor=INK,
            linewidth=self.scale,
            zorder=2,
        )
        self.axes.add_patch(frame)
        for k, line in enumerate(names + notes):
            y = middle + _LINE * (k - (len(names + notes) - 1) / 2)
            size, colour = (9, INK) if k < len(names) else (7, "#546e7a")
            figures.write(self.axes, centre, y, line, size * self.scale, color=colour)
