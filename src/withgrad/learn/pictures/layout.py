"""Where the boxes of a composite go, for both kinds of picture."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from withgrad.learn.wiring import Box, Step


class Placed(NamedTuple):
    """A box, or plain wires if `box` is None, with its first wire before and after its column."""

    box: Box | None
    slots: tuple[int, ...]
    before: int
    after: int
    dom: int
    cod: int


def columns(dom: int, steps: Iterable[Step]) -> list[list[Placed]]:
    """Slides each box as far left as it will go. Every column covers all the wires, top down."""
    stacks: list[list[Step]] = []
    for step in steps:
        position = len(stacks)
        while position and (moved := _before(step, stacks[position - 1])) is not None:
            step, stacks[position - 1] = moved
            position -= 1
            if step.box.dom == 0:  # nothing would stop it, and its wire would trail across the page
                break
        if position == len(stacks):
            stacks.append([step])
        else:  # it now runs just before that column, and clear of all its boxes
            stacks[position] = _inserted(step, stacks[position])
    result = []
    for stack in stacks:
        result.append(_filled(stack, dom))
        dom = sum(item.cod for item in result[-1])
    return result or [[Placed(None, (), 0, 0, dom, dom)]]


def _before(step: Step, stack: list[Step]) -> tuple[Step, list[Step]] | None:
    """The interchange law: `step` moved ahead of a column, unless it uses one of its outputs.

    Within a column, offsets count the wires going in.
    """
    growth, above = 0, 0
    for other in stack:
        start = other.offset + growth
        if start + other.box.cod <= step.offset:
            growth, above = growth + other.box.cod - other.box.dom, above + 1
        elif start < step.offset + step.box.dom:
            return None
        else:
            break
    change = step.box.cod - step.box.dom
    below = [other._replace(offset=other.offset + change) for other in stack[above:]]
    return step._replace(offset=step.offset - growth), stack[:above] + below


def _inserted(step: Step, stack: list[Step]) -> list[Step]:
    end, change = step.offset + step.box.cod, step.box.cod - step.box.dom
    above = [other for other in stack if other.offset < end]
    below = [other._replace(offset=other.offset - change) for other in stack[len(above) :]]
    return [*above, step, *below]


def _filled(stack: list[Step], width: int) -> list[Placed]:
    items: list[Placed] = []
    before = after = 0
    for box, offset, slots in [*stack, (None, width, ())]:
        if gap := offset - before:
            items.append(Placed(None, (), before, after, gap, gap))
            before, after = offset, after + gap
        if box is not None:
            items.append(Placed(box, slots, before, after, box.dom, box.cod))
            before, after = before + box.dom, after + box.cod
    return items


def wire_map(item: Placed) -> list[tuple[int, int, int]]:
    """For plain wires and structural boxes: (first wire in, first wire out, count) of each run."""
    if item.box is None:
        return [(item.before, item.after, item.dom)]
    if item.box.routes is None:
        groups = item.dom // item.cod if item.cod else 0
        return [(item.before + k * item.cod, item.after, item.cod) for k in range(groups)]
    runs, after = [], item.after
    for start, stop in item.box.routes:
        runs.append((item.before + start, after, stop - start))
        after += stop - start
    return runs
