"""A composite drawn as a string diagram, left to right. One string stands for a run of wires."""

from __future__ import annotations

import collections
import functools
import itertools
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from withgrad.learn.boxes import Routing, Sum
from withgrad.learn.parts import BimonoidPart, GradientPart, HandWrittenPart
from withgrad.learn.pictures import figures
from withgrad.learn.pictures.figures import FAINT, INK
from withgrad.learn.pictures.layout import Placed, columns, wire_map
from withgrad.learn.wiring import Step, placed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LINK, _ROW, _STRING, _LETTER, _LINE = 0.5, 0.3, 0.22, 0.072, 0.15  # inches
_MARGIN = 0.26  # inside a frame, which has its label there
_NOTE = "#546e7a"
Heights = dict[int, float]  # of each string, by its first wire


def draw(dom: int, steps: tuple[Step, ...]) -> Figure:
    diagram = _Diagram(dom, steps, collections.Counter(_slots_used(steps)))
    total = 0
    while total < (total := diagram.spread_cuts()):
        pass
    length, height = diagram.size
    figure, axes, scale = figures.canvas(
        -0.15, length + 0.15, -height / 2 - 0.15, height / 2 + 0.15
    )
    diagram.draw(_Pen(axes, scale), 0.0, 0.0)
    return figure


def _slots_used(steps: Iterable[Step]) -> Iterator[int]:
    for box, _, slots in steps:
        yield from (
            _slots_used(placed(box.steps, 0, slots)) if isinstance(box, GradientPart) else slots
        )


class _Diagram:
    """Columns of boxes. A learner made from several boxes is a frame round a diagram of its own."""

    def __init__(self, dom: int, steps: tuple[Step, ...], uses: collections.Counter[int]) -> None:
        self.stages, self.uses = columns(dom, map(_as_drawn, steps)), uses
        self.items = [(k, item) for k, stage in enumerate(self.stages) for item in stage]
        self.inner = {
            (k, item): _Diagram(item.dom, placed(item.box.steps, 0, item.slots), uses)
            for k, item in self.items
            if isinstance(item.box, GradientPart) and len(item.box.steps) > 1
        }
        # Between each two columns, the wires at which a string starts or ends.
        self.cuts: list[set[int]] = [{0} for _ in range(len(self.stages) + 1)]

    def spread_cuts(self) -> int:
        """Carries cuts on along plain wires and through frames. It gives their number."""
        total = 0
        for k, item in [*self.items, *reversed(self.items)]:
            before, after = self.cuts[k], self.cuts[k + 1]
            before.add(item.before + item.dom)
            after.add(item.after + item.cod)
            for start, end, count in wire_map(item) if _is_structural(item) else ():
                _share(before, start, after, end, count)
        for (k, item), inner in self.inner.items():
            _share(self.cuts[k], item.before, inner.cuts[0], 0, item.dom)
            _share(self.cuts[k + 1], item.after, inner.cuts[-1], 0, item.cod)
            total += inner.spread_cuts()
        return total + sum(map(len, self.cuts))

    def _ends(self, k: int, item: Placed) -> tuple[list[int], list[int]]:
        ins = _strings(self.cuts[k], item.before, item.dom)
        return ins, _strings(self.cuts[k + 1], item.after, item.cod)

    def _size_of(self, k: int, item: Placed) -> tuple[float, float]:
        strings = max(*map(len, self._ends(k, item)), 1)
        if _is_structural(item):
            return (0, strings * _ROW) if item.box is None else (0.5, strings * 0.4)
        if inner := self.inner.get((k, item)):
            length, height = inner.size
            return max(length, _LETTER * len(_rule(item))), height + 2 * _MARGIN
        names, notes = _label(item, self.uses)
        letters = max([4, *map(len, names), *(0.8 * len(note) for note in notes)])
        lines = len(names + notes)
        return _LETTER * letters + 0.25, max(_LINE * lines + 0.36, (strings + 1) * _STRING)

    @functools.cached_property
    def sizes(self) -> list[list[tuple[float, float]]]:
        return [[self._size_of(k, item) for item in stage] for k, stage in enumerate(self.stages)]

    @property
    def widths(self) -> list[float]:
        return [max((width for width, _ in column), default=0) for column in self.sizes]

    @property
    def size(self) -> tuple[float, float]:
        height = max(sum(height for _, height in column) for column in self.sizes)
        return sum(self.widths) + _LINK * (len(self.stages) + 1), height

    def draw(self, pen: _Pen, x: float, y: float, framed: bool = False) -> tuple[Heights, Heights]:
        """From `x` rightwards and centred on `y`. It gives the heights of its loose ends."""
        first: Heights = {}
        arriving: Heights = {}
        for k, (stage, sizes, room) in enumerate(zip(self.stages, self.sizes, self.widths)):
            left, top = x + _LINK, y - sum(height for _, height in sizes) / 2
            entering: Heights = {}
            leaving: Heights = {}
            for item, (width, height) in zip(stage, sizes):
                area, top = _Area(left, room, width, top + height / 2, height), top + height
                ins, outs = self._draw_item(pen, k, item, area)
                entering |= ins
                leaving |= outs
            if k == 0:
                first = arriving = entering
            pen.link(x, arriving, entering, self.cuts[k], numbered=k > 0 or not framed)
            x, arriving = left + room, leaving
        pen.link(x, arriving, arriving, self.cuts[-1], numbered=not framed)
        return first, arriving

    def _draw_item(self, pen: _Pen, k: int, item: Placed, area: _Area) -> tuple[Heights, Heights]:
        ins, outs = (_spread(ends, area.middle, area.height) for ends in self._ends(k, item))
        if _is_structural(item):
            pen.structure(item, area.left, area.left + area.room, area.middle, ins, outs)
        elif inner := self.inner.get((k, item)):
            length = inner.size[0]
            first, last = inner.draw(pen, area.centre - length / 2, area.middle, framed=True)
            ins = {item.before + wire: y for wire, y in first.items()}
            outs = {item.after + wire: y for wire, y in last.items()}
            pen.leads(area, length, ins, outs)
            pen.frame(area, _rule(item))
        else:
            pen.leads(area, 0, ins, outs)
            pen.box(item, _label(item, self.uses), area)
        return ins, outs


class _Area(NamedTuple):
    """A box's place: its column starts at `left` and is `room` wide."""

    left: float
    room: float
    width: float
    middle: float
    height: float

    @property
    def centre(self) -> float:
        return self.left + self.room / 2


def _share(first: set[int], start: int, second: set[int], end: int, count: int) -> None:
    """Gives two sets the same cuts in a run of wires, which each numbers in its own way."""
    cuts = {0, count, *(c - start for c in first), *(c - end for c in second)}
    first.update(start + c for c in cuts if 0 <= c <= count)
    second.update(end + c for c in cuts if 0 <= c <= count)


def _as_drawn(step: Step) -> Step:
    box = step.box
    return box.steps[0]._replace(offset=step.offset) if isinstance(box, BimonoidPart) else step


def _is_structural(item: Placed) -> bool:
    return item.box is None or isinstance(item.box, Routing | Sum)


def _rule(item: Placed) -> str:
    """How a part learns, if it is by descent."""
    box = item.box
    return (
        f"{box.error.name}, {type(box.optimizer).__name__}" if isinstance(box, GradientPart) else ""
    )


def _strings(cuts: set[int], first: int, count: int) -> list[int]:
    return sorted(cut for cut in cuts if first <= cut < first + count)


def _spread(strings: list[int], middle: float, height: float) -> Heights:
    places = (np.arange(len(strings)) + 0.5) / max(len(strings), 1) - 0.5
    return dict(zip(strings, middle + places * height))


def _label(item: Placed, uses: collections.Counter[int]) -> tuple[list[str], list[str]]:
    """The lines of a box's name, and those of the smaller note under it."""
    assert item.box is not None
    names, notes = item.box.name.split(": ", 1), [rule] if (rule := _rule(item)) else []
    if item.slots:
        first, last = min(item.slots), max(item.slots)
        tied = ", tied" if any(uses[slot] > 1 for slot in item.slots) else ""
        notes.append(f"params[{first}{f':{last + 1}' if last > first else ''}]{tied}")
    return [line for name in names for line in textwrap.wrap(name, 30, max_lines=3)], notes


class _Pen:
    def __init__(self, axes: Axes, scale: float) -> None:
        self.axes, self.scale = axes, scale

    def string(self, x0: float, y0: float, x1: float, y1: float) -> None:
        t = np.linspace(0, 1, 2 if y0 == y1 else 24)
        y = y0 + (y1 - y0) * t * t * (3 - 2 * t)
        self.axes.plot(x0 + (x1 - x0) * t, y, color=INK, linewidth=1.1 * self.scale, zorder=1)

    def link(self, x: float, left: Heights, right: Heights, cuts: set[int], numbered: bool) -> None:
        for first, stop in itertools.pairwise(sorted(cuts)):
            self.string(x, left[first], x + _LINK, right[first])
            if not numbered:
                continue
            slant = np.sign(right[first] - left[first]) * min(abs(right[first] - left[first]), 0.12)
            place = x + _LINK / 2 + slant, (left[first] + right[first]) / 2 - 0.09
            figures.write(self.axes, *place, str(stop - first), 7.5 * self.scale, color=FAINT)

    def structure(
        self, item: Placed, left: float, right: float, middle: float, ins: Heights, outs: Heights
    ) -> None:
        centre, name = (left + right) / 2, item.box.name if item.box else "swap"
        if name == "swap":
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

    def leads(self, area: _Area, gap: float, ins: Heights, outs: Heights) -> None:
        """Straight strings from the edges of a column to a gap at its centre."""
        for y in ins.values():
            self.string(area.left, y, area.centre - gap / 2, y)
        for y in outs.values():
            self.string(area.centre + gap / 2, y, area.left + area.room, y)

    def _rounded(self, area: _Area, **style: object) -> None:
        corner = area.centre - area.width / 2, area.middle - area.height / 2 + 0.06
        shape = area.width, area.height - 0.12, "round,pad=0,rounding_size=0.06"
        patch = figures.matplotlib_module("patches").FancyBboxPatch
        self.axes.add_patch(patch(corner, *shape, linewidth=self.scale, **style))

    def frame(self, area: _Area, label: str) -> None:
        self._rounded(area, facecolor="#f7fafc", edgecolor=FAINT, zorder=0)
        y = area.middle + area.height / 2 - 0.18
        figures.write(self.axes, area.centre, y, label, 7 * self.scale, color=_NOTE)

    def box(self, item: Placed, label: tuple[list[str], list[str]], area: _Area) -> None:
        names, notes = label
        colour = "#fdebd5" if isinstance(item.box, HandWrittenPart) else "#e3eef8"
        self._rounded(area, facecolor=colour if item.slots else "#f1f3f4", edgecolor=INK, zorder=2)
        for k, line in enumerate(names + notes):
            y = area.middle + _LINE * (k - (len(names + notes) - 1) / 2)
            size, colour = (9, INK) if k < len(names) else (7, _NOTE)
            figures.write(self.axes, area.centre, y, line, size * self.scale, color=colour)
