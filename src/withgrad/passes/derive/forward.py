"""Answers a `forward` request: the columns of some outputs' Jacobians.

If one sweep can carry all the columns, their tangents join the region's own code. Otherwise a
copy of the region is run for each few, so that memory does not grow with their number.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from withgrad.errors import CompileError
from withgrad.ir.builder import Builder, Index
from withgrad.ir.integers import MAX_EXTENT
from withgrad.ir.nodes import BUFFER, FLOAT, Block, Node, Request, Value
from withgrad.passes.costs import guess
from withgrad.passes.derive.activity import find_active
from withgrad.passes.derive.replay import Replay
from withgrad.passes.derive.tangents import Direction, Layout, Tangents

FEW_DIRECTIONS = 8  # are unrolled
_UNROLLED_NODES = 4000
_MOST_LANES = 32
_OPEN_LANES = 16  # when the number of directions is known only at run time
COLOURS_AT_ONCE = 4
_TANGENT_ELEMENTS = 2**25


class Columns(NamedTuple):
    """The named fields of a `forward` node, whose value says whether it filled the tables.

    The inputs' elements are counted from end to end. Element j belongs to column j, and a table has
    a row for each element of its output. With `colours`, it belongs to `colours[j]`, and the table
    is transposed.
    """

    tables: tuple[Node, ...]
    outputs: tuple[Node, ...]
    is_wanted: Value
    total: Value  # columns
    colours: Node | None
    marks: tuple[Node, ...]
    is_optional: bool  # reverse mode follows, for the case that this declines

    @classmethod
    def of(cls, node: Node) -> Columns:
        n, args = node.attr.outputs, node.args
        is_wanted, total, colours, *marks = args[2 * n :]
        return cls(
            args[:n],
            args[n : 2 * n],
            is_wanted,
            total,
            colours or None,
            (*marks,),
            node.attr.detail,
        )

    @property
    def args(self) -> tuple[Value, ...]:
        settings = self.is_wanted, self.total, self.colours or False
        return (*self.tables, *self.outputs, *settings, *self.marks)

    @property
    def attr(self) -> Request:
        return Request(len(self.tables), len(self.marks), self.is_optional)


def expand_forward(request: Node, block: Block, start: int, end: int) -> None:
    """`block[start:end]` is the region. Its last statement is the request, or holds it."""
    columns, region = Columns.of(request), block[start:end]
    active = find_active(region, columns.marks, columns.outputs)
    layout = _layout(columns, active)
    is_one_sweep = type(columns.total) is int and columns.total <= layout.width
    is_filled = False
    with contextlib.suppress(*[CompileError] * columns.is_optional):
        if columns.is_wanted is True and is_one_sweep and columns.colours is None:
            block[start:end] = _one_sweep(region, request, columns, active, layout)
        elif columns.is_wanted is not False:
            require_repeatable(region, request, active)
            block[start:end] = _sweeps(region, request, columns, layout)
        is_filled = columns.is_wanted
    request.op, request.args, request.attr = "identity", (is_filled,), None


def _layout(columns: Columns, active: set[Node]) -> Layout:
    elements = sum(math.prod(map(guess, node.args)) for node in active if node.type is BUFFER)
    most = min(max(_TANGENT_ELEMENTS // max(elements, 1), COLOURS_AT_ONCE), _MOST_LANES)
    if type(columns.total) is int:
        sweeps = 1 if columns.total <= FEW_DIRECTIONS else math.ceil(columns.total / most)
        width = max(math.ceil(columns.total / sweeps), 1)
    else:
        width = COLOURS_AT_ONCE if columns.colours else min(_OPEN_LANES, most)
    is_few = width <= FEW_DIRECTIONS and width * len(active) <= _UNROLLED_NODES
    return Layout(width, width == 1 or is_few)


def require_repeatable(region: Block, request: Node, active: set[Node]) -> None:
    """A copy of a region starts afresh at each input that is tracked in it."""
    sources = [n.args[-1] for n in region if n.op == "track" or (n.op, n.attr) == ("copy", "track")]
    if region[-1] is not request or not active.isdisjoint(sources):
        raise CompileError(
            "a function that is swept several times leaves a block or a branch unfinished",
            "give its result one structure, and take each derivative where its block is opened",
            request.location,
        )


def _starts(b: Builder, marks: tuple[Node, ...]) -> list[Value]:
    """Where each input's elements begin, when all are counted from end to end."""
    sizes = [b.product(mark.args) if mark.type is BUFFER else 1 for mark in marks]
    return list(itertools.accumulate(sizes[:-1], b.add, initial=0))


def _vets(columns: Columns) -> Block:
    return [Node("vet", (table,), location=table.location) for table in columns.tables]


def _sweeps(region: Block, request: Node, columns: Columns, layout: Layout) -> Block:
    replay, b, copies = Replay(region[:-1]), Builder(hoists=False), dict[Node, Value]()
    b.location, ending = request.location, Node("note", ())
    code = [*replay.code(copies), ending]
    copy = columns._replace(
        outputs=tuple([copies.get(x, x) for x in columns.outputs]),
        marks=tuple([copies[mark] for mark in columns.marks]),
    )
    active, starts = find_active(code, copy.marks, copy.outputs), _starts(b, columns.marks)
    with b.when(b.apply("bitwise_and", columns.is_wanted, b.apply("greater", columns.total, 0))):
        # A loop with no count gets neither lanes nor threads, which would multiply its memory.
        with b.loop(None) as sweep:
            first = b.multiply(b.assume(sweep, 0, MAX_EXTENT), layout.width)
            tangents = _tangents(copy, active, layout, starts, first)
            sweep.body += tangents.run(code, ending, _filling(tangents, copy, first))
            tangents.commit()
            b.emit("leave", (b.apply("greater_equal", b.add(first, layout.width), columns.total),))
        b.scopes[-1].block += _vets(columns)
    return [*replay.original(), *b.scopes[0].block, request]


def _one_sweep(
    region: Block, request: Node, columns: Columns, active: set[Node], layout: Layout
) -> Block:
    tangents = _tangents(columns, active, layout, _starts(Builder(), columns.marks), 0)

    def finish() -> None:
        _filling(tangents, columns, 0)()
        tangents.builder.scopes[-1].block += _vets(columns)

    code = tangents.run(region, request, finish)
    tangents.commit()
    return code


def _tangents(
    columns: Columns, active: set[Node], layout: Layout, starts: list[Value], first: Value
) -> Tangents:
    """Tangents in the directions of the columns from `first` on."""
    start_of = dict(zip(columns.marks, starts))

    def seed(b: Builder, mark: Node, position: Value, k: Direction) -> Value:
        column = b.add(start_of[mark], position)
        if columns.colours:
            column = b.load(columns.colours, (column,))
        return b.convert(b.apply("equal", column, b.add(first, k)), FLOAT)

    return Tangents(active, columns.marks, seed, layout)


def _filling(tangents: Tangents, columns: Columns, first: Value) -> Callable[[], None]:
    b = tangents.builder

    def put(table: Node, output: Node, index: Index, k: Direction) -> None:
        row, column = tangents.position(output, index), b.add(first, k)
        # A table of colours is made long enough for whole sweeps.
        is_inside = bool(columns.colours) or b.apply("less", column, columns.total)
        with contextlib.nullcontext() if is_inside is True else b.when(is_inside):
            place = (column, row) if columns.colours else (row, column)
            b.store(table, place, tangents.element(output, index, k))

    def fill() -> None:
        for table, output in zip(columns.tables, columns.outputs):
            tangents.each(output.args, functools.partial(put, table, output))

    return fill
