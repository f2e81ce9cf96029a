"""Shares large independent loops between threads.

A loop is cut into chunks by its length alone, and the chunks' sums are added up in order, so the
result does not depend on how many threads there are. Where iterations add only to their
neighbours' elements, as in the reverse of a stencil, the even chunks run and then the odd ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from withgrad.backends.cpu.scheduling.costs import step_cost
from withgrad.backends.cpu.scheduling.products import needs_blas
from withgrad.backends.cpu.scheduling.sums import WIDE_SUM
from withgrad.ir import integers
from withgrad.ir.builder import Builder, Index
from withgrad.ir.effects import users_by_buffer
from withgrad.ir.nodes import Block, Loop, Node, Storage, Value, clone, walk
from withgrad.ir.products import Product
from withgrad.passes.costs import guess
from withgrad.passes.dependence import neighbourhood

THREADED_WORK = 400_000  # cycles; a sleeping thread takes nearly half as long to wake
_BESIDE_BLAS = (
    10  # times as much, since its threads spin between calls and ours must wait their turn
)
_LIGHTEST_STEP = 8  # cycles; a lighter loop of unknown length is not worth compiling for threads
_CHUNKS_AT_THRESHOLD, _MOST_CHUNKS = 4, 64
_LEAST_VECTORS = 4  # in a row of partial sums, for it to be added in lanes
# Cycles of work to pay for one element of a partial sum: in each chunk, and to use threads at all.
_WORK_PER_SUM, _LEAST_WORK_PER_SUM = 200, 20
_WIDEST_NEIGHBOURHOOD = 64


def share_between_threads(program: Block, lanes: int) -> None:
    uses_blas = any(map(_is_left_to_blas, walk(program)))
    _share(program, lanes, THREADED_WORK * (_BESIDE_BLAS if uses_blas else 1))


def _share(block: Block, lanes: int, least_work: int) -> None:
    for position in reversed(range(len(block))):
        node = block[position]
        if node.op == "loop" and node.attr.is_independent and _can_thread(node):
            step = step_cost(node, lanes)
            may_be_large = step * integers.span(node.args[0])[1] >= least_work
            if may_be_large and (type(node.args[0]) is int or step >= _LIGHTEST_STEP):
                chunks = _Chunks(node, step, least_work)
                if chunks.count != 1:
                    block[position : position + 1] = chunks.build(lanes)
                    continue
        if node.op == "if" or (node.op == "loop" and node.attr.lanes == 1):
            _share(node.body, lanes, least_work)
            _share(node.orelse, lanes, least_work)


def _is_left_to_blas(node: Node) -> bool:
    """BLAS has threads of its own."""
    return node.op == "gemm" and needs_blas(Product.of(node.args))


def _can_thread(loop: Node) -> bool:
    return not (
        (type(loop.args[0]) is int and loop.args[0] < 2 * loop.attr.lanes)
        or any(node.op == "call" or _is_left_to_blas(node) for node in walk(loop.body))
        or any(buffer.attr.growable for buffer, _ in loop.attr.reductions)
    )


class _Chunks:
    def __init__(self, loop: Node, step: float, least_work: int) -> None:
        self.loop, self.b = loop, Builder(hoists=False)
        self.b.location, self.trips = loop.location, self.b.trips(loop)
        self.sums, self.gap = dict(loop.attr.reductions), 0
        if not any(node.op == "check" for node in walk(loop.body)):  # errors must come in order
            inner, uses = set(walk(loop.body)), users_by_buffer(loop.body)
            for buffer in list(self.sums):
                reach = neighbourhood(loop, inner, uses[buffer])
                if reach is not None and reach <= _WIDEST_NEIGHBOURHOOD:
                    self.gap = max(self.gap, reach)
                    del self.sums[buffer]
        self.count = self._count(step, least_work)

    def _count(self, step: float, least_work: int) -> Value:
        b, rounds = self.b, 2 if self.gap else 1
        work = b.multiply(self.trips, math.ceil(step))
        sums = b.total([b.product(buffer.args) for buffer in self.sums])
        each = b.apply(
            "maximum", b.multiply(sums, _WORK_PER_SUM), THREADED_WORK // _CHUNKS_AT_THRESHOLD
        )
        count = b.apply("maximum", b.apply("floor_divide", work, each), 2 * rounds)
        if self.gap:
            count = b.apply("minimum", count, b.apply("floor_divide", self.trips, self.gap))
        count = b.apply("maximum", b.apply("minimum", count, _MOST_CHUNKS), 1)
        least = b.add(b.multiply(sums, _LEAST_WORK_PER_SUM), least_work * rounds)
        return b.apply("where", b.apply("less", work, least), 1, count)

    def build(self, lanes: int) -> Block:
        b, self.lanes = self.b, lanes
        width = self.loop.attr.lanes
        self.size = b.multiply(b.ceiling(self.trips, b.multiply(self.count, width)), width)
        self.partials = {
            total: b.alloc(
                (self.count, *total.args), Storage(total.attr.dtype, role="partial sums")
            )
            for total in self.sums
        }
        if self.gap:
            with b.loop(2) as parity:
                half = b.ceiling(b.subtract(self.count, parity), 2)
                with b.loop(half, Loop(threaded=True)) as number:
                    self._run(b.add(b.multiply(number, 2), parity))
        else:
            with b.loop(self.count, Loop(threaded=True)) as chunk:
                self._run(chunk)
        with b.loop(self.count) as chunk:
            for total in self.sums:
                self._each(total, partial(self._add_up, total, chunk))
        return b.scopes[0].block

    def _run(self, chunk: Value) -> None:
        b, own = self.b, {}
        for total, op in self.sums.items():
            role = WIDE_SUM if total.attr.role == WIDE_SUM else "temporary"
            own[total] = b.alloc(total.args, Storage(total.attr.dtype, op == "add", role=role))
            if op != "add":
                self._each(total, partial(self._copy, total, own[total], ()))
        start = b.multiply(chunk, self.size)
        length = b.apply("minimum", b.subtract(self.trips, start), self.size)
        with b.loop(length, replace(self.loop.attr, reductions=())) as offset:
            index = b.add(start, offset)
            offset.body += clone(self.loop.body, {**own, self.loop: index})
        for total in self.sums:
            self._each(total, partial(self._copy, own[total], self.partials[total], (chunk,)))

    def _each(self, buffer: Node, visit: Callable[[Index], None]) -> None:
        """Visits every element, in SIMD lanes along a last axis that is long enough."""
        block = self.b.scopes[-1].block
        self.b.each(buffer.args, visit)
        if buffer.args and guess(buffer.args[-1]) >= _LEAST_VECTORS * self.lanes:
            innermost = [node for node in walk(block[-1:]) if node.op == "loop"][-1]
            innermost.attr = replace(innermost.attr, lanes=self.lanes)

    def _copy(self, source: Node, target: Node, row: Index, index: Index) -> None:
        self.b.store(target, (*row, *index), self.b.load(source, index))

    def _add_up(self, total: Node, chunk: Node, index: Index) -> None:
        part = self.b.load(self.partials[total], (chunk, *index))
        self.b.accumulate(total, index, part, self.sums[total])
