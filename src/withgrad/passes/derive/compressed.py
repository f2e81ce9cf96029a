"""Answers a `pattern` request: finds a Jacobian's pattern, and then its columns by colours.

The pattern comes from one copy of the region, which runs only when the data that it reads have
changed. The columns come from another, with one tangent for each colour.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from withgrad.ir.builder import Builder, Index
from withgrad.ir.nodes import (
    BOOL8,
    BUFFER,
    FLOAT,
    INT64,
    Block,
    Callback,
    Node,
    Request,
    Storage,
    Value,
    as_node,
    walk,
)
from withgrad.passes.derive import forward
from withgrad.passes.derive.activity import find_active
from withgrad.passes.derive.dependencies import VERTEX, Dependencies
from withgrad.passes.derive.replay import Replay
from withgrad.passes.derive.tangents import Direction, Layout, Tangents

COLOURS_AT_ONCE = 4


class Call(Protocol):
    """One call of compiled code, which can keep things until it ends."""

    results: dict[object, object]


class Compression(Protocol):
    """What compiled code calls back, in this order. Each method fills its first arrays."""

    wants_entries: bool  # or only the pattern, and then `finish` follows `learn`
    heeds_zeros: bool  # as `Dependencies` does

    def recall(
        self, code: object, call: Call, is_known: np.ndarray, *data: np.ndarray | float
    ) -> None:
        """Whether the pattern is known, given what decides it: the code, and its data."""

    def learn(self, call: Call, graph: np.ndarray, roots: np.ndarray, columns: int) -> None:
        """Takes the graph that `dependencies` describes, and each output's vertex."""

    def colours(
        self,
        call: Call,
        row_count: np.ndarray,
        of_rows: np.ndarray,
        count: np.ndarray,
        of_columns: np.ndarray,
    ) -> None:
        """A colour of -1 means that a row, or a column, takes no part."""

    def take_columns(self, call: Call, sweep: int, table: np.ndarray) -> None:
        """The table has a row for each colour of the sweep."""

    def gathered(self, call: Call) -> list[np.ndarray]:
        """What the columns have given so far, to be corrected in place at a tie."""

    def take_rows(self, call: Call, colour: int, row: np.ndarray) -> None: ...

    def finish(self, call: Call, ticket: np.ndarray) -> None: ...

    def matrix(self, ticket: int) -> object: ...


class Compressed(NamedTuple):
    """The named fields of a `pattern` node. The rows that it colours are left to reverse mode."""

    row_count: Node
    row_colours: Node
    output: Node
    marks: tuple[Node, ...]
    compression: Compression

    @classmethod
    def of(cls, node: Node) -> Compressed:
        row_count, row_colours, output, *marks = node.args
        return cls(row_count, row_colours, output, (*marks,), node.attr.detail)

    @property
    def args(self) -> tuple[Value, ...]:
        return (*self[:3], *self.marks)

    @property
    def attr(self) -> Request:
        return Request(2, len(self.marks), self.compression)


def call_back(b: Builder, method: Callable[..., None], outputs: int, *args: Value) -> None:
    b.emit("call", args, attr=Callback(method, outputs, False, "sparse"))


def expand_compressed(region: Block, node: Node, expand: Callable[[Block], bool]) -> Block:
    """The region ends with the request. `expand` answers the innermost requests in a block."""
    request, b = Compressed.of(node), Builder(hoists=False)
    b.location, site, marks = node.location, request.compression, request.marks
    active = find_active(region, marks, [request.output])
    forward.require_repeatable(region, node, active)
    replay, starts = Replay(region[:-1]), forward.starts_of(b, marks)
    _find_pattern(b, replay, request, starts[-1], expand)
    if not site.wants_entries:
        return replay.original() + b.scopes[0].block
    count = b.alloc((), Storage(INT64))
    colours = b.alloc((starts[-1],), Storage(VERTEX, role="pattern"))
    call_back(b, site.colours, 4, request.row_count, request.row_colours, count, colours)

    def deliver(tangents: Tangents, outputs: list[Node], sweep: Value) -> None:
        table = tangents.table(outputs[0])
        tangents.builder.emit("vet", (table,))
        call_back(tangents.builder, site.take_columns, 0, sweep, table)

    layout = forward.layout_for(COLOURS_AT_ONCE, region, active)
    sweeps = forward.Sweeps(marks, starts, layout, colours)
    sweeps.repeat(b, replay, [request.output], b.load(count), deliver)
    return replay.original() + b.scopes[0].block


def _find_pattern(
    b: Builder, replay: Replay, request: Compressed, columns: Value, expand: Callable[[Block], bool]
) -> None:
    copies: dict[Node, Value] = {}
    code = replay.code(copies, knows_draws=False)
    marks, output = (
        [as_node(copies[x]) for x in request.marks],
        copies.get(request.output, request.output),
    )
    seeds = {
        copy: Node("alloc", mark.args if mark.type is BUFFER else (), BUFFER, Storage(FLOAT))
        for copy, mark in zip(marks, request.marks)
    }
    code, end = _with_tangents(code, seeds, as_node(output))
    while expand(code):  # a rule's tangent is itself a request
        pass
    found = Dependencies(code, list(seeds.values()), marks, [end], request.compression.heeds_zeros)
    roots = found.roots(end)
    code, site = found.code([roots]), request.compression
    inner = set(walk(code))
    used = [x for node in walk(code) for x in node.args if type(x) is Node and x not in inner]
    is_known = b.alloc((), Storage(BOOL8))
    recall = functools.partial(site.recall, object())  # a request's copies may differ in constants
    call_back(b, recall, 1, is_known, columns, *request.output.args, *dict.fromkeys(used))
    with b.when(b.apply("invert", b.load(is_known))):
        b.scopes[-1].block += code
        call_back(b, site.learn, 0, found.graph, roots, columns)


def _with_tangents(code: Block, seeds: dict[Node, Node], output: Node) -> tuple[Block, Node]:
    """The code with one tangent, which is read from `seeds`, and the buffer where it ends."""

    def seed(b: Builder, mark: Node, index: Index, k: Direction) -> Value:
        return b.load(seeds[mark], index)

    active, ending = find_active(code, seeds, [output]), Node("note", ())
    tangents = Tangents(active, seeds, seed, Layout(1, True))
    b, end = tangents.builder, Node("alloc", output.args, BUFFER, Storage(FLOAT), output.location)

    def finish() -> None:
        b.scopes[-1].block.append(end)
        tangents.each(output.args, lambda i, k: b.store(end, i, tangents.element(output, i, k)))

    code = tangents.run([*code, ending], ending, finish)
    tangents.commit()
    return code, end
