"""A solver's questions (`ops.probes`), left in the IR until derivatives are taken."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from withgrad.ir.formulas import Term
from withgrad.ir.nodes import BOOL, FLOAT64, INT, Node, Value, is_float, type_of
from withgrad.ops import hints, probes
from withgrad.ops.elementwise import stop
from withgrad.staging.containers import lists
from withgrad.staging.context import now
from withgrad.staging.interpreter.objects import call, to_array
from withgrad.staging.numeric import arrays
from withgrad.staging.numeric.rules import orders_left
from withgrad.staging.values import (
    Array,
    Range,
    allocate,
    as_index,
    as_scalar,
    boolean,
    generate,
    integer,
    item_or_array,
)


def _rate_of(value: Value) -> Value:
    return now.builder.pure("rate", (value,), type_of(value)) if type(value) is Node else 0.0


def _as_floats(x: object) -> Array:
    array = arrays.as_array(to_array(x))
    return array if array.dtype.kind == "f" else arrays.cast(array, FLOAT64)


def rate(x: object) -> object:
    array = _as_floats(x).read()
    found = generate(array.extents, array.dtype, lambda index: _rate_of(array.element(index)))
    return item_or_array(found)


def varies(x: object) -> object:
    array = _as_floats(x)
    total = as_scalar(arrays.sum_over(array, tuple(range(array.ndim)))).node
    return type(total) is Node and boolean(now.builder.pure("varies", (total,), BOOL))


def switched(function: object, x: object) -> tuple[object, object, object]:
    b, seen = now.builder, set[Node]()
    sides, nearness = (allocate((), FLOAT64, zeroed=True) for _ in range(2))

    def notice(node: Node) -> None:
        name = "trunc" if node.op == "convert" and node.type is INT else node.op
        if name in probes.SWITCHES and node not in seen and is_float(type_of(node.args[0])):
            seen.add(node)
            observers, b.observers = b.observers, ()
            side, gap = probes.margin(name, *[Term(b, b.convert(a, FLOAT64)) for a in node.args])
            if type(gap.value) is Node:
                is_tracked = Term(b, b.pure("varies", (gap.value,), BOOL))
                side = np.where(is_tracked & np.isfinite(side), side, 0.0) * math.sqrt(
                    len(seen) + 1
                )
                b.accumulate(sides.buffer, (), side.value)
                pace = abs(Term(b, _rate_of(gap.value)) / stop(gap))
                b.accumulate(nearness.buffer, (), np.where(pace > 0, pace, 0.0).value, "maximum")
            b.observers = observers

    with b.observed(notice):
        result = call(function, x)
    return result, item_or_array(sides) if seen else None, item_or_array(nearness)


def rolled(count: int) -> Range:
    return Range(0, integer(now.builder.pure("identity", (as_index(count),), INT)), 1)


INTRINSICS: dict[Callable[..., object], Callable[..., object]] = {
    probes.rate: rate,
    probes.switched: switched,
    hints.rolled: rolled,
    hints.growing: lambda first: lists.in_buffers(now.heap.born([first])),
    probes.varies: varies,
    probes.orders: lambda: max(orders_left(), 0),
}
