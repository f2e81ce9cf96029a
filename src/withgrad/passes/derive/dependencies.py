"""Turns tangent code into code that records which inputs each output can depend on, at any point.

Whatever follows from the data alone, such as an index, is computed as written. Whatever the
differentiated values decide is unknown: both arms of such a branch run, such an index reaches its
whole axis, and such a loop runs once, with its end joined to its start. In place of each tangent
stands a vertex of a graph. Vertex 0 is nothing, 1 to n are the inputs, and each later one is the
union of the two that its row names.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import cast

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir.builder import Builder, Index
from withgrad.ir.effects import is_ordered, written_by
from withgrad.ir.nodes import BOOL8, INT, Block, Node, Storage, Value, as_node, walk
from withgrad.ir.operations import OPERATIONS, is_access
from withgrad.ir.products import Matrix, Product
from withgrad.passes.derive.activity import find_active, influences, reachable, reversed_edges

MOST_VERTICES = 2**27
VERTEX = np.dtype(np.int32)
_ANYWHERE = cast(Index, (None,))


class TooDense(CompileError):
    """A pattern is too large to find."""


def too_dense() -> TooDense:
    return TooDense(
        f"finding this sparsity pattern takes more than {MOST_VERTICES:,} steps or entries",
        "use wg.jacobian or wg.hessian if it is dense. Choose by np.where and not by a mask or "
        "an index that depends on the differentiated values, which may reach every element",
    )


def _find_unknown(code: Block, sources: Sequence[Node]) -> set[Node]:
    nodes = list(walk(code))
    edges = influences([node for node in nodes if node.op != "length"])
    lengths = defaultdict(list)  # how long a buffer is may be known when its contents are not
    for node in nodes:
        if node.op == "length":
            lengths[node.args[0]].append(node)
    for node in nodes:
        if node.op == "reserve":
            edges[node] += lengths[node.args[0]]
        elif node.body or node.orelse:
            inner = list(walk([node]))
            grown = [n for n in inner if n.op == "reserve" and n.args[0] not in inner]
            for cause in (node, *[end for end in node.body[-1:] if end.op == "leave"]):
                edges[cause] += grown
    draws = [x for node in nodes if is_ordered(node) for x in (node, *written_by(node))]
    return reachable([*sources, *draws], edges)


class Dependencies:
    def __init__(
        self, code: Block, seeds: list[Node], marks: list[Node], ends: list[Node], heeds_zeros: bool
    ) -> None:
        """`seeds` hold the tangents of the inputs, which are `marks`; `ends`, of the outputs.

        With `heeds_zeros`, a factor of zero in the data cuts a dependency, as in a design matrix.
        The pattern then lasts only while those numbers do.
        """
        self.heeds_zeros = heeds_zeros
        self.builder = b = Builder(hoists=False)
        self.carried = find_active(code, seeds, ends) | {*seeds, *ends}
        self.unknown = _find_unknown(code, [*self.carried, *marks])
        self.uncounted = {n.args[0] for n in self.unknown if n.op == "reserve"}
        self.vertices: dict[Node, Value] = {}  # for a buffer, the buffer of its vertices
        self.is_certain = True  # the code at hand runs at every point
        self.loop_start: Value | None = None  # the first vertex of a loop whose length is unknown
        self.graph = b.alloc((0, 2), Storage(VERTEX, growable=True, role="pattern"))
        self.count = b.alloc((), Storage(VERTEX, role="pattern"))
        b.store(self.count, (), 1)
        for seed in seeds:
            self.allocate(seed)
            b.each(seed.args, functools.partial(self._number, seed))
        self.block(code)

    def _number(self, seed: Node, index: Index) -> None:
        self.builder.store(as_node(self.vertices[seed]), index, self.vertex(0, 0, True))

    def roots(self, end: Node) -> Node:
        """The vertices of an output's elements."""
        if self.is_shapeless(end):
            raise CompileError(
                "the size of a result depends on the differentiated values, so it has no pattern",
                "give it a fixed size, with np.where in place of a mask",
                end.location,
            )
        return as_node(self.vertices[end])

    def code(self, wanted: Sequence[Node]) -> Block:
        """As much of the code as some buffers need, so that it reads only the data that decide."""
        block = self.builder.scopes[0].block
        checks = [node for node in walk(block) if node.op == "check"]
        needs = reversed_edges(influences(walk(block)))
        for node in walk(block):
            for buffer in written_by(node):  # a call needs room for its unused results too
                needs[buffer] += written_by(node)
        live = reachable([self.graph, *wanted, *checks], needs)

        def pruned(block: Block) -> Block:
            for node in block:
                if node.body or node.orelse:
                    node.body, node.orelse = pruned(node.body), pruned(node.orelse)
            return [
                node
                for node in block
                if not live.isdisjoint((node, *written_by(node)))
                or any(inner.op != "leave" for inner in (*node.body, *node.orelse))
            ]

        return pruned(block)

    # The graph

    def vertex(self, left: Value, right: Value, is_needed: Value) -> Value:
        b = self.builder
        new = b.load(self.count)
        b.check(b.apply("less", new, MOST_VERTICES), too_dense)
        b.emit("reserve", (self.graph, b.add(new, 1)))
        b.store(self.graph, (new, 0), left)
        b.store(self.graph, (new, 1), right)
        b.store(self.count, (), b.add(new, b.convert(is_needed, INT)))
        return new

    def union(self, x: Value, y: Value) -> Value:
        if type(x) is not Node or type(y) is not Node:
            return x or y
        b = self.builder
        smaller, larger = b.apply("minimum", x, y), b.apply("maximum", x, y)
        is_new = b.apply("bitwise_and", b.apply("greater", smaller, 0), b.apply("not_equal", x, y))
        return b.apply("where", is_new, self.vertex(x, y, is_new), larger)

    def of(self, value: Value) -> Value:
        return self.vertices.get(value, 0) if type(value) is Node else 0

    # Memory

    def is_known(self, value: Value) -> bool:
        return value is not None and (type(value) is not Node or value not in self.unknown)

    def is_shapeless(self, buffer: Node) -> bool:
        """Then one vertex stands for all its elements."""
        return buffer in self.uncounted or not all(map(self.is_known, buffer.args))

    def allocate(self, buffer: Node) -> None:
        shape = () if self.is_shapeless(buffer) else buffer.args
        grows = bool(shape) and buffer.attr.growable
        self.vertices[buffer] = self.builder.alloc(
            shape, Storage(VERTEX, not grows, grows, role="pattern")
        )

    def union_of(self, vertices: Iterable[Value], start: Value = 0) -> Value:
        return functools.reduce(self.union, vertices, start)

    def reserve(self, vertices: Node, rows: Value) -> None:
        b = self.builder
        before = b.emit("length", (vertices,), INT)
        b.emit("reserve", (vertices, rows))
        shape = (b.subtract(rows, before), *vertices.args[1:])
        b.each(shape, lambda i: b.store(vertices, (b.add(before, i[0]), *i[1:]), 0))

    def extents(self, buffer: Node, index: Index) -> Index:
        b, shape = self.builder, buffer.args
        if buffer.attr.growable:
            shape = (b.emit("length", (buffer,), INT), *shape[1:])
        return shape if len(index) == len(shape) else (b.product(shape),)

    def guard(self, condition: Value, guards: ExitStack) -> None:
        """An arm that no point takes may stray out of bounds; it ends there."""
        if condition is not True and not self.is_certain:
            guards.enter_context(self.builder.when(condition))

    def guard_index(self, i: Value, extent: Value, guards: ExitStack) -> None:
        b = self.builder
        limits = b.apply("greater_equal", i, 0), b.apply("less", i, extent)
        self.guard(b.apply("bitwise_and", *limits), guards)

    @contextmanager
    def places(self, buffer: Node, index: Index) -> Iterator[tuple[Node, Index]]:
        """Builds for each element that an index may reach."""
        vertices, place = as_node(self.vertices[buffer]), []
        with ExitStack() as stack:
            for i, extent in zip(index, self.extents(vertices, index) if vertices.args else ()):
                if self.is_known(i):
                    self.guard_index(i, extent, stack)
                place.append(
                    i if self.is_known(i) else stack.enter_context(self.builder.loop(extent))
                )
            yield vertices, tuple(place)

    def held(self, vertices: Node, place: Index) -> Value:
        """In a loop of unknown length, an element keeps one vertex, which its writes add to."""
        b = self.builder
        if self.loop_start is not None:
            before = b.load(vertices, place)
            is_older = b.apply("less", before, self.loop_start)
            b.store(
                vertices,
                place,
                b.apply("where", is_older, self.vertex(before, 0, is_older), before),
            )
        return b.load(vertices, place)

    def read(self, buffer: Node, index: Index) -> Value:
        b = self.builder
        if buffer not in self.carried:
            return 0
        total = b.alloc((), Storage(VERTEX, zeroed=True))
        with self.places(buffer, index) as place:
            is_one = all(map(self.is_known, index))
            b.store(total, (), self.union(0 if is_one else b.load(total), self.held(*place)))
        return b.load(total)

    def write(self, buffer: Node, index: Index, vertex: Value, replaces: bool = False) -> None:
        b = self.builder
        is_sure = self.is_certain and all(map(self.is_known, index))
        with self.places(buffer, index) as place:
            if replaces and is_sure and not self.is_shapeless(buffer):
                b.store(*place, vertex)
            elif self.loop_start is None:
                b.store(*place, self.union(b.load(*place), vertex))
            else:
                later = (self.held(*place), 1)
                b.store(self.graph, later, self.union(b.load(self.graph, later), vertex))

    # Statements

    def block(self, block: Block, ending: Node | None = None) -> None:
        b = self.builder
        with ExitStack() as guards:
            for node in block:
                b.location, written = node.location, written_by(node)
                if node.op in ("if", "loop"):
                    (self.branch if node.op == "if" else self.loop)(node)
                elif node.op == "leave":
                    if ending is not None:
                        b.store(ending, (), node.args[0])
                elif node.op == "check":
                    if self.is_known(node.args[0]):
                        self.guard(node.args[0], guards)
                elif node.op in ("alloc", "reserve"):
                    self.make_room(node, node if node.op == "alloc" else node.args[0])
                elif not self.carried.isdisjoint((node, *written)):
                    self.follow(node)
                elif self.unknown.isdisjoint((node, *written)) and node.op not in (
                    "note",
                    "rule",
                    "vet",
                ):
                    self.keep(node, guards)

    def keep(self, node: Node, guards: ExitStack) -> None:
        if is_access(node) and not self.is_certain:
            for i, extent in zip(node.index, self.extents(node.args[0], node.index)):
                self.guard_index(i, extent, guards)
        if node.op == "assume" and not self.is_certain:
            node.op, node.attr = "identity", None
        node.form = node.span = None
        self.builder.scopes[-1].block.append(node)

    def make_room(self, node: Node, buffer: Node) -> None:
        if not self.is_shapeless(buffer):
            self.builder.scopes[-1].block.append(node)
        if buffer in self.carried and node is buffer:
            self.allocate(buffer)
        elif buffer in self.carried and not self.is_shapeless(buffer):
            self.reserve(as_node(self.vertices[buffer]), node.args[1])

    @contextmanager
    def uncertain(self, is_unknown: bool = True) -> Iterator[None]:
        outside, self.is_certain = self.is_certain, self.is_certain and not is_unknown
        yield
        self.is_certain = outside

    def branch(self, node: Node) -> None:
        b, arms = self.builder, (node.body, node.orelse)
        if not self.is_known(node.args[0]):
            with self.uncertain():
                self.block(node.body)
                self.block(node.orelse)
            return
        node.body, node.orelse = [], []
        for old, new in zip(arms, (node.body, node.orelse)):
            with b.inside(node, new):
                self.block(old)
        b.append(node)

    def loop(self, node: Node) -> None:
        b, body = self.builder, node.body
        leave = body[-1] if body and body[-1].op == "leave" else None
        if node in self.unknown:
            outer = self.loop_start
            self.loop_start = outer or b.load(self.count)
            with self.uncertain():
                self.block(body)
            self.loop_start = outer
            return
        node.body = []
        with b.inside(node, node.body), self.uncertain(leave in self.unknown):
            if leave is None or leave in self.unknown:
                self.block(body)
            else:
                ending = b.alloc((), Storage(BOOL8))
                b.store(ending, (), True)  # which stands if a guard ends the body
                self.block(body, ending)
                b.emit("leave", (b.load(ending),))
        b.append(node)

    def follow(self, node: Node) -> None:
        """Passes on the dependencies of a node that carries a tangent."""
        b, operation = self.builder, OPERATIONS[node.op]
        sources, targets = operation.sources(node), operation.targets(node)
        if node.op == "load":
            self.vertices[node] = self.read(node.args[0], node.index)
        elif is_access(node):
            for value in sources:
                self.write(node.args[0], node.index, self.of(value), node.op == "store")
        elif node.op == "where" and self.is_known(node.args[0]):
            self.vertices[node] = b.apply("where", node.args[0], *map(self.of, sources))
        elif targets == (node,):
            self.vertices[node] = self.union_of(map(self.of, sources))
            if self.heeds_zeros and node.op in ("multiply", "chain"):
                for factor in filter(self.is_known, node.args):
                    self.vertices[node] = self.times(factor, self.vertices[node])
        elif node.op == "gemm" and all(map(self.is_known, node.args[3:])):
            product = Product.of(node.args)
            for p in product, product.transposed:
                if p.b.buffer in self.carried:
                    b.each((p.n,), functools.partial(self._column, p))
        elif node.op == "copy" and sources and not any(map(self.is_shapeless, node.args)):
            b.each(
                targets[0].args,
                lambda i: self.write(targets[0], i, self.read(node.args[1], i), True),
            )
        else:
            total = self.union_of([self.read(as_node(x), _ANYWHERE) for x in sources])
            for target in filter(self.carried.__contains__, targets):
                self.write(target, _ANYWHERE, total)

    def times(self, factor: Value, vertex: Value) -> Value:
        b = self.builder
        return b.apply("where", b.apply("not_equal", factor, 0.0), vertex, 0)

    def _column(self, p: Product, index: Index) -> None:
        """Each element of a column of `c` depends on that column of `b`."""
        b = self.builder

        def place(x: Matrix, i: Value, j: Value = index[0]) -> tuple[Node, Index]:
            start = b.add(x.offset, b.multiply(j, x.across))
            return x.buffer, (b.add(start, b.multiply(i, x.down)),)

        if self.heeds_zeros and self.is_known(p.a.buffer) and self.is_certain:
            with b.loop(p.m) as i, b.loop(p.k) as k:
                with b.when(b.apply("not_equal", b.load(*place(p.a, i, k)), 0.0)):
                    self.write(*place(p.c, i), self.read(*place(p.b, k)))
            return
        total = b.alloc((), Storage(VERTEX, zeroed=True))
        b.each(
            (p.k,),
            lambda i: b.store(total, (), self.union(b.load(total), self.read(*place(p.b, *i)))),
        )
        b.each((p.m,), lambda i: self.write(*place(p.c, *i), b.load(total)))
