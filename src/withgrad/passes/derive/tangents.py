"""Forward mode: puts the statements that compute tangents beside those that compute values.

Several directions share each value and each partial derivative. A few are unrolled, with a buffer
each, so that zeros fold away and the program's own loops keep their SIMD lanes. Many lie along a
last axis, and each run of straight code is followed by one loop over that axis.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from withgrad.ir.builder import Builder, Index
from withgrad.ir.effects import written_by
from withgrad.ir.formulas import Term, evaluate
from withgrad.ir.nodes import BUFFER, INT, Block, Node, Storage, Value, as_node, element_type, walk
from withgrad.ir.operations import OPERATIONS, Derivative
from withgrad.ir.products import GUARDED, Matrix, Product
from withgrad.ops.elementwise import pull_back
from withgrad.passes.derive.activity import partials_of
from withgrad.passes.derive.linear import push_through_rule

Direction = int | Node  # which tangent: a number if they are unrolled, else the index of a loop
Seed = Callable[[Builder, Node, Index, Direction], Value]  # the tangent of a tracked input
Step = Callable[[Direction], None]


class Layout(NamedTuple):
    width: int
    is_unrolled: bool


class Tangents:
    """Makes new blocks, and leaves the old ones alone until `commit`."""

    def __init__(
        self,
        active: set[Node],
        marks: Iterable[Node],
        seed: Seed,
        layout: Layout,
        rates: Container[Node] = (),
    ) -> None:
        self.builder = Builder(hoists=False)
        self.rates = rates  # nodes that become the tangent of their operand
        self.active, self.marks, self.seed, self.layout = active, set(marks), seed, layout
        self.buffers: dict[Node, list[Node]] = {}
        self.stacked: set[Node] = set()  # buffers whose unrolled tangents are the rows of one table
        self.values: dict[tuple[Node, Direction], Value] = {}  # a missing tangent is zero
        self.spills: dict[Node, Node] = {}  # tangents that pass from one loop over lanes to another
        self.pending: list[tuple[Node, Step]] = []
        self.bodies: dict[Node, tuple[Block, Block]] = {}

    def run(self, statements: Block, ending: Node, finish: Callable[[], None]) -> Block:
        """`finish` builds what uses the tangents, just ahead of the statement `ending`."""
        self.ending, self.finish, nodes = ending, finish, list(walk(statements))
        self.uses = Counter([a for node in nodes for a in node.args if type(a) is Node])
        writers = Counter([buffer for node in nodes for buffer in written_by(node)])
        self.cleared = {b for node in nodes if node.op != "store" for b in written_by(node)}
        self.pristine: dict[Node, Node] = {}  # unchanged copies of inputs, which need only seeds
        for node in nodes:
            if node.op == "copy" and node.attr in (None, "track") and writers[node.args[0]] == 1:
                target, source = node.args
                if target in self.marks and source not in self.active:
                    self.pristine[target] = target
                elif target not in self.marks and source in self.pristine:
                    self.pristine[target] = self.pristine[source]
        for buffer in sorted(self.active.difference(nodes), key=lambda node: node.serial):
            self.allocate(buffer, is_in_use=True)
        self.block(statements)
        return self.builder.scopes[0].block

    def commit(self) -> None:
        for node, (body, orelse) in self.bodies.items():
            node.body, node.orelse = body, orelse

    def block(self, block: Block) -> None:
        b = self.builder
        for node in block:
            b.location, operation = node.location, OPERATIONS[node.op]
            is_touched = (node in self.active and node.type is not BUFFER) or any(
                n is self.ending or n in self.rates or not self.active.isdisjoint(written_by(n))
                for n in walk([node])
            )
            if node in self.rates:  # only with one direction
                node.op, node.args = "stop", (self.of(node.args[0], 0),)
                is_touched = False
            if node is self.ending or node.op == "leave":
                self.flush()
            if node is self.ending:
                self.finish()
                b.scopes[-1].block.append(node)
            elif is_touched and operation.derivative is Derivative.BLOCKS:
                operation.rule("forward")(self, node)
            else:
                b.scopes[-1].block.append(node)
                if node.op == "alloc" and node in self.active:
                    self.allocate(node)
                elif is_touched and operation.derivative is Derivative.RULES:
                    operation.rule("forward")(self, node)
                elif is_touched and node.op == "reserve":
                    for tangent in self.buffers[node.args[0]]:
                        b.emit("reserve", (tangent, node.args[1]))
                elif node in self.active:
                    self.scalar(node)
        self.flush()

    # Where tangents are kept

    def allocate(self, buffer: Node, is_in_use: bool = False) -> None:
        b, (width, is_unrolled), growable = self.builder, self.layout, buffer.attr.growable
        zeroed = not growable and (is_in_use or buffer.attr.zeroed or buffer in self.cleared)
        storage = Storage(element_type(buffer), zeroed, growable, role="tangent")
        shapes = [buffer.args] * width if is_unrolled else [(*buffer.args, width)]
        if buffer in self.stacked:
            self.buffers[buffer] = [b.alloc((width, *buffer.args), storage)] * width
        else:
            self.buffers[buffer] = [b.alloc(shape, storage) for shape in shapes]
        for tangent in self.buffers[buffer] if growable and is_in_use else ():
            rows = b.emit("length", (buffer,), INT)
            b.emit("reserve", (tangent, rows))
            b.each((rows, *tangent.args[1:]), functools.partial(b.store, tangent, value=0.0))

    def place(self, buffer: Node, index: Index, k: Direction) -> tuple[Node, Index]:
        b, tangents = self.builder, self.buffers[buffer]
        if buffer in self.stacked and len(index) == len(buffer.args):
            return tangents[0], (k, *index)
        if buffer in self.stacked:
            return tangents[0], (b.add(b.multiply(k, b.product(buffer.args)), index[0]),)
        if self.layout.is_unrolled:
            return tangents[k], index  # type: ignore[index]
        if len(index) == len(buffer.args):
            return tangents[0], (*index, k)
        return tangents[0], (b.add(b.multiply(index[0], self.layout.width), k),)

    def element(self, buffer: Node, index: Index, k: Direction) -> Value:
        if buffer not in self.active:
            return 0.0
        if buffer in self.pristine:
            return self.seed(self.builder, self.pristine[buffer], index, k)
        return self.builder.load(*self.place(buffer, index, k))

    def table(self, buffer: Node) -> Node:
        """A buffer's tangents, with their axis first."""
        if buffer in self.stacked and buffer in self.active and buffer not in self.pristine:
            return self.buffers[buffer][0]
        b = self.builder
        table = b.alloc((self.layout.width, *buffer.args), Storage(element_type(buffer)))
        self.each(buffer.args, lambda i, k: b.store(table, (k, *i), self.element(buffer, i, k)))
        return table

    def of(self, value: Value, k: Direction) -> Value:
        if type(value) is not Node:
            return 0.0
        if (value, k) not in self.values and value in self.spills:
            self.values[value, k] = self.builder.load(self.spills[value], (k,))
        return self.values.get((value, k), 0.0)

    def directions(self) -> Iterator[Direction]:
        if self.layout.is_unrolled:
            yield from range(self.layout.width)
        else:
            with self.builder.loop(self.layout.width) as k:
                yield k

    def each(self, shape: Index, visit: Callable[[Index, Direction], None]) -> None:
        def at(index: Index) -> None:
            for k in self.directions():
                visit(index, k)

        self.builder.each(shape, at)

    def defer(self, node: Node, step: Step) -> None:
        self.pending.append((node, step))
        if self.layout.is_unrolled:
            self.flush()

    def flush(self) -> None:
        """Builds the tangents that wait. They read no memory but their own, so they can."""
        b, steps, self.pending = self.builder, self.pending, []
        uses = Counter([a for node, _ in steps for a in node.args if type(a) is Node])
        for node, _ in () if self.layout.is_unrolled else steps:
            if node in self.active and uses[node] < self.uses[node]:
                self.spills[node] = b.alloc(
                    (self.layout.width,), Storage(node.type, role="tangent")
                )
        for k in self.directions() if steps else ():
            for node, step in steps:
                step(k)
                if node in self.spills:
                    b.store(self.spills[node], (k,), self.values[node, k])

    # The rules

    def scalar(self, node: Node) -> None:
        b = self.builder
        passes = OPERATIONS[node.op].derivative is Derivative.IDENTITY
        operands = [Term(b, value) for value in (node, *node.args)]
        slopes = [(node.args[0], 1)] if passes else list(partials_of(node, operands, self.active))

        def step(k: Direction) -> None:
            terms = [self.seed(b, node, (), k)] if node in self.marks else []
            for arg, slope in slopes:
                if not _is_zero(tangent := self.of(arg, k)):
                    terms.append(evaluate(b, functools.partial(pull_back, partial=slope), tangent))
            terms = [b.convert(term, node.type) for term in terms if not _is_zero(term)]
            self.values[node, k] = functools.reduce(b.add, terms) if terms else 0.0

        self.defer(node, step)

    @OPERATIONS["load"].defines("forward")
    def load(self, node: Node) -> None:
        def step(k: Direction) -> None:
            self.values[node, k] = self.element(node.args[0], node.index, k)

        self.defer(node, step)

    @OPERATIONS["store"].defines("forward")
    @OPERATIONS["accumulate"].defines("forward")
    def write(self, node: Node) -> None:
        write = self.builder.store if node.op == "store" else self.builder.accumulate
        for value in OPERATIONS[node.op].sources(node):
            self.defer(
                node,
                lambda k, x=value: write(*self.place(node.args[0], node.index, k), self.of(x, k)),  # type: ignore[misc]
            )

    @OPERATIONS["copy"].defines("forward")
    def copy(self, node: Node) -> None:
        b, target = self.builder, node.args[0]

        def fill(index: Index, k: Direction) -> None:
            terms = [self.element(as_node(x), index, k) for x in OPERATIONS["copy"].sources(node)]
            if target in self.marks:
                terms.append(self.seed(b, target, index, k))
            terms = [term for term in terms if not _is_zero(term)]
            b.store(*self.place(target, index, k), functools.reduce(b.add, terms or [0.0]))

        self.flush()
        if node.attr != "seal":  # or its rule follows
            self.each(target.args, fill)

    @OPERATIONS["gemm"].defines("forward")
    def gemm(self, node: Node) -> None:
        self.flush()
        product = Product.of(node.args)
        for p in product, product.transposed:
            if p.b.buffer in self.active:
                self._times_tangent(p)

    def _times_tangent(self, p: Product) -> None:
        """Adds `a` times the tangent of `b` to that of `c`."""
        b, width = self.builder, self.layout.width

        def along(x: Matrix, k: int) -> Matrix:
            start = b.multiply(k, b.product(x.buffer.args)) if x.buffer in self.stacked else 0
            return Matrix(self.buffers[x.buffer][k], b.add(start, x.offset), x.down, x.across)

        if self.layout.is_unrolled:
            for k in range(width):
                b.emit("gemm", p._replace(c=along(p.c, k), b=along(p.b, k)).args, attr=GUARDED)
            return

        def from_column(x: Matrix, j: Value) -> Matrix:
            start = b.multiply(b.add(x.offset, b.multiply(j, x.across)), width)
            return Matrix(self.buffers[x.buffer][0], start, b.multiply(x.down, width), 1)

        def emit(j: Value, columns: Value) -> None:
            term = p._replace(c=from_column(p.c, j), b=from_column(p.b, j), n=columns)
            b.emit("gemm", term.args, attr=GUARDED)

        if p.c.across == 1 and p.b.across == 1:  # the columns' directions lie end to end
            emit(0, b.multiply(p.n, width))
        else:
            b.each((p.n,), lambda index: emit(index[0], width))

    @OPERATIONS["rule"].defines("forward")
    def rule(self, node: Node) -> None:
        self.flush()
        b = self.builder
        for k in self.directions():
            given = [
                functools.partial(self.element, x, k=k) if x in self.active else None
                for x in OPERATIONS["rule"].sources(node)
            ]
            for output, found in zip(node.args, push_through_rule(b, node, given)):

                def keep(i: Index, x: Node = output, t: Node = found, k: Direction = k) -> None:
                    b.store(*self.place(x, i, k), b.load(t, i))

                if output in self.active:
                    b.each(output.args, keep)

    @OPERATIONS["loop"].defines("forward")
    @OPERATIONS["if"].defines("forward")
    def control(self, node: Node) -> None:
        self.flush()
        self.bodies[node] = [], []
        for old, new in zip((node.body, node.orelse), self.bodies[node]):
            with self.builder.inside(node, new):
                self.block(old)
        self.builder.scopes[-1].block.append(node)


def _is_zero(tangent: Value) -> bool:
    return type(tangent) is float and tangent == 0
