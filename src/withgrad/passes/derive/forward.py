"""Answers a `forward` request: the columns of some outputs' Jacobians.

If one sweep can carry all the columns, their tangents join the region's own code. Otherwise a
copy of the region is run for each few, so that memory does not grow with their number.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from withgrad.errors import CompileError
from withgrad.ir.builder import Builder, Index
from withgrad.ir.integers import MAX_EXTENT
from withgrad.ir.nodes import BUFFER, FLOAT, Block, Node, Request, Value, as_node, static_size, walk
from withgrad.passes.costs import guess
from withgrad.passes.derive.activity import find_active
from withgrad.passes.derive.replay import Replay, source_of
from withgrad.passes.derive.tangents import Direction, Layout, Tangents
from withgrad.passes.derive.tape import flat_index

_MOST_UNROLLED = 8
_UNROLLED_NODES, _RULE_NODES = 4000, 1000
_FEWEST_LANES, _MOST_LANES = 4, 32
_OPEN_LANES = 16  # when the number of columns is known only at run time
_TANGENT_ELEMENTS = 2**25
_OPEN_TAPE = 2**21  # elements, as a guess

Finish = Callable[[Tangents, list[Node], Value], None]  # uses the outputs' tangents in a sweep


class Columns(NamedTuple):
    """The named fields of a `forward` node, whose value says whether it filled the tables.

    A table has a row for each element of its output, and a column for each element of the inputs.
    """

    tables: tuple[Node, ...]
    outputs: tuple[Node, ...]
    is_wanted: Value
    total: Value  # columns
    marks: tuple[Node, ...]
    is_optional: bool  # reverse mode follows, for the case that this declines

    @classmethod
    def of(cls, node: Node) -> Columns:
        n, args = node.attr.outputs, node.args
        is_wanted, total, *marks = args[2 * n :]
        return cls(args[:n], args[n : 2 * n], is_wanted, total, (*marks,), node.attr.detail)

    @property
    def args(self) -> tuple[Value, ...]:
        return (*self.tables, *self.outputs, self.is_wanted, self.total, *self.marks)

    @property
    def attr(self) -> Request:
        return Request(len(self.tables), len(self.marks), self.is_optional)


class Sweeps(NamedTuple):
    """The inputs' elements are counted from end to end. Each has a direction, or its colour."""

    marks: Sequence[Node]
    starts: Sequence[Value]
    layout: Layout
    colours: Node | None = None

    def once(
        self, region: Block, ending: Node, outputs: list[Node], sweep: Value, finish: Finish
    ) -> Block:
        """The region, with the tangents of one sweep and, ahead of `ending`, their use."""
        start_of = dict(zip(self.marks, self.starts))

        def seed(b: Builder, mark: Node, index: Index, k: Direction) -> Value:
            column = b.add(start_of[mark], position(b, mark, index))
            if self.colours:
                column = b.load(self.colours, (column,))
            direction = b.add(b.multiply(sweep, self.layout.width), k)
            return b.convert(b.apply("equal", column, direction), FLOAT)

        tangents = Tangents(find_active(region, self.marks, outputs), self.marks, seed, self.layout)
        if self.colours and self.layout.is_unrolled:
            tangents.stacked.update(outputs)
        code = tangents.run(region, ending, lambda: finish(tangents, outputs, sweep))
        tangents.commit()
        return code

    def repeat(
        self, b: Builder, replay: Replay, outputs: Sequence[Node], total: Value, finish: Finish
    ) -> None:
        """Builds as many sweeps over copies of a region as `total` directions take."""
        copies, ending = dict[Node, Value](), Node("note", ())
        code = [*replay.code(copies), ending]
        copy = self._replace(marks=[as_node(copies[mark]) for mark in self.marks])
        # A loop with no count gets neither lanes nor threads, which would multiply its memory.
        with b.when(b.apply("greater", total, 0)), b.loop(None) as loop:
            sweep = b.assume(loop, 0, MAX_EXTENT)
            loop.body += copy.once(
                code, ending, [as_node(copies.get(x, x)) for x in outputs], sweep, finish
            )
            done = b.multiply(b.add(sweep, 1), self.layout.width)
            b.emit("leave", (b.apply("greater_equal", done, total),))


def position(b: Builder, buffer: Node, index: Index) -> Value:
    return index[0] if len(index) == 1 else flat_index(b, index, buffer.args)


def starts_of(b: Builder, marks: Sequence[Node]) -> list[Value]:
    """Where each input's elements begin, and where the last one's end."""
    sizes = [b.product(mark.args) if mark.type is BUFFER else 1 for mark in marks]
    return list(itertools.accumulate([0, *sizes], b.add))


def _elements(buffer: Node) -> int:
    is_open_tape = buffer.attr.role == "tape" and static_size(buffer) is None
    return _OPEN_TAPE if is_open_tape else math.prod(map(guess, buffer.args))


def layout_for(total: Value, region: Block, active: set[Node]) -> Layout:
    elements = sum(_elements(node) for node in active if node.type is BUFFER)
    rules = sum(node.op == "rule" and node.args[0] in active for node in walk(region))
    most = min(max(_TANGENT_ELEMENTS // max(elements, 1), _FEWEST_LANES), _MOST_LANES)
    if type(total) is int and total:
        width = math.ceil(total / math.ceil(total / most))
    else:
        width = min(_OPEN_LANES, most)
    is_few = (
        width <= _MOST_UNROLLED and width * (len(active) + _RULE_NODES * rules) <= _UNROLLED_NODES
    )
    return Layout(width, width == 1 or is_few)


def require_repeatable(region: Block, request: Node, active: set[Node]) -> None:
    """A copy of a region starts afresh at each input that is tracked in it."""
    sources = [source_of(n) for n in region if "track" in (n.op, n.op == "copy" and n.attr)]
    if region[-1] is not request or not active.isdisjoint(sources):
        raise CompileError(
            "a function that is swept several times leaves a block or a branch unfinished",
            "give its result one structure, and take each derivative where its block is opened",
            request.location,
        )


def expand_forward(region: Block, request: Node) -> Block:
    """The region's last statement is the request, or holds it."""
    columns = Columns.of(request)
    is_filled: Value = False
    if columns.is_wanted is not False:
        with contextlib.suppress(*[CompileError] * columns.is_optional):
            region, is_filled = _with_columns(region, request, columns), columns.is_wanted
    request.op, request.args, request.attr = "identity", (is_filled,), None
    return region


def _with_columns(region: Block, request: Node, columns: Columns) -> Block:
    b, total = Builder(hoists=False), columns.total
    b.location, active = request.location, find_active(region, columns.marks, columns.outputs)
    sweeps = Sweeps(columns.marks, starts_of(b, columns.marks), layout_for(total, region, active))
    fill = functools.partial(_fill, columns)
    vets = [Node("vet", (table,), location=request.location) for table in columns.tables]
    if columns.is_wanted is True and type(total) is int and total <= sweeps.layout.width:

        def finish(tangents: Tangents, outputs: list[Node], sweep: Value) -> None:
            fill(tangents, outputs, sweep)
            tangents.builder.scopes[-1].block += vets

        return sweeps.once(region, request, list(columns.outputs), 0, finish)
    require_repeatable(region, request, active)
    replay = Replay(region[:-1])
    with b.when(columns.is_wanted):
        sweeps.repeat(b, replay, columns.outputs, total, fill)
        b.scopes[-1].block += vets
    return [*replay.original(), *b.scopes[0].block, request]


def _fill(columns: Columns, tangents: Tangents, outputs: list[Node], sweep: Value) -> None:
    b = tangents.builder

    def put(table: Node, output: Node, index: Index, k: Direction) -> None:
        column = b.add(b.multiply(sweep, tangents.layout.width), k)
        is_inside = b.apply("less", column, columns.total)
        with contextlib.nullcontext() if is_inside is True else b.when(is_inside):
            b.store(table, (position(b, output, index), column), tangents.element(output, index, k))

    for table, output in zip(columns.tables, outputs):
        tangents.each(output.args, functools.partial(put, table, output))
