"""Keeps the compiled code of a long chain short, by running like steps in one loop.

Steps are alike if they come from one `def` or `lambda` and differ only in numbers that they hold,
such as the time. Uncompiled, none of this matters, and each function here does the plain thing.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from withgrad.staging.context import now
from withgrad.staging.extensions.bindings import Binding
from withgrad.staging.heap import Variable
from withgrad.staging.interpreter.frames import Closure, Frame
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.interpreter.objects import call
from withgrad.staging.values import identical, is_number, python_type

Function = Callable[[Any], Any]
_SHORTEST_RUN = 5  # the compiler unrolls shorter loops anyway


class Step(NamedTuple):
    """A function that is applied some times in a row, in a way that `kind` names."""

    kind: str
    function: Function
    times: int = 1
    bindings: tuple[Binding, ...] = ()


def same_function(f: Function, g: Function) -> bool:
    """Whether two functions are sure to act alike."""
    return f is g


def in_runs(steps: list[Step]) -> list[Step]:
    """The same steps, with like ones gathered. Read each one's function with `nth`."""
    return steps


def nth(function: Function, k: int) -> Function:
    return function


def _same_closure(f: object, g: object) -> bool:
    if type(f) is not Closure or type(g) is not Closure:
        return f is g
    plain = not (f.defaults or f.keywords or g.defaults or g.keywords)
    return f is g or (plain and f.outline is g.outline and f.parent is g.parent)


def _held(f: Closure) -> list[Any]:
    """The values that a closure has of its own: its defaults, and its maker's variables."""
    frame: Any = f.parent
    captured = [v.value for name, v in frame.variables.items() if name in frame.outline.captured]
    return [*f.defaults, *f.keywords.values(), *captured]


def _are_alike(a: Step, b: Step) -> bool:
    f: Any = a.function
    g: Any = b.function
    if not all(type(s.function) is Closure and identical(s.times, 1) for s in (a, b)):
        return False
    if a.kind != b.kind or f.outline is not g.outline or f.real is not g.real or not f.parent:
        return False
    return f.parent.closure.parent is g.parent.closure.parent and all(
        identical(x, y) or (is_number(x) and is_number(y) and python_type(x) is python_type(y))
        for x, y in zip(_held(f), _held(g))
    )


def _picker(values: tuple[Any, ...]) -> Callable[[Any], Any]:
    if all(identical(x, values[0]) for x in values):
        return lambda k: values[0]
    table, kind = call(np.array, now.heap.born(list(values))), python_type(values[0])
    return lambda k: call(kind, call(operator.getitem, table, k))


class _Run:
    """Like closures, as one whose numbers are read from tables."""

    def __init__(self, closures: list[Any]) -> None:
        self.first = closures[0]
        self.pickers = [_picker(values) for values in zip(*map(_held, closures))]

    def __call__(self, k: object) -> Closure:
        """The closure for the k-th step."""
        f, values = self.first, iter([pick(k) for pick in self.pickers])
        defaults = [next(values) for _ in f.defaults]
        keywords = {name: next(values) for name in f.keywords}
        frame: Frame = copy.copy(f.parent)
        frame.variables = {
            name: Variable(next(values)) if name in frame.outline.captured else variable
            for name, variable in frame.variables.items()
        }
        return Closure(f.outline, f.real, frame, defaults, keywords)


def _in_runs(steps: list[Step]) -> list[Step]:
    groups: list[list[Step]] = []
    for step in steps:
        if groups and _are_alike(groups[-1][0], step):
            groups[-1].append(step)
        else:
            groups.append([step])
    result = []
    for group in groups:
        if len(group) < _SHORTEST_RUN:
            result += group
        else:
            run = _Run([step.function for step in group])
            result.append(group[0]._replace(function=run, times=len(group)))
    return now.heap.born(result)  # type: ignore[no-any-return]


INTRINSICS[same_function] = _same_closure
INTRINSICS[in_runs] = _in_runs
INTRINSICS[nth] = lambda function, k: function(k) if type(function) is _Run else function
