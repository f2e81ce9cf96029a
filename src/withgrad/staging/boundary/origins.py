"""Gives the caller back their own array, where a branch or a loop chose it or a part of it.

Arrays are copied where paths meet. So each copy that may be of an argument, and may be returned,
gets a trace: a few integers that say which argument it stands for, if any, and where in that it
lies. They are `ROOT`, `OFFSET`, a stride for each axis, and then the extents.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from withgrad.ir.builder import Builder, Index
from withgrad.ir.nodes import INT64, Block, Node, Storage, Value, walk
from withgrad.staging.boundary.rebuilding import view_of
from withgrad.staging.context import now
from withgrad.staging.values import Array

if TYPE_CHECKING:
    from withgrad.staging.boundary.loading import ArrayInput

ROOT, OFFSET, _STRIDES = 0, 1, 2  # a root counts the arguments from 1, and is 0 for a new array


def trace_length(ndim: int) -> int:
    return _STRIDES + 2 * ndim


def traced_view(trace: np.ndarray, array: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """At run time, the part of an argument that a trace describes."""
    offset, *rest = trace[OFFSET:].tolist()
    strides, extents = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    if 0 in extents:
        return np.empty(extents, array.dtype)
    shape = (memory.size,) if memory.flags.c_contiguous else memory.shape
    origin = np.array(np.unravel_index(offset, shape))
    steps = [
        np.unravel_index(offset + stride * (n > 1), shape) - origin
        for stride, n in zip(strides, extents)
    ]
    repeats = any(stride == 0 and n > 1 for stride, n in zip(strides, extents))
    view = view_of(memory, origin, extents, steps, array.flags.writeable and not repeats)
    is_all = view.shape == array.shape and view.ctypes.data == array.ctypes.data
    is_alike = all(n == 1 or a == b for n, a, b in zip(extents, view.strides, array.strides))
    return array if is_all and is_alike else view


def complex_view(real: np.ndarray | None, imag: np.ndarray | None, copy: np.ndarray) -> np.ndarray:
    """At run time, the caller's complex numbers that have these parts, or else the copy."""
    if real is None or imag is None or real.strides != imag.strides or real.size == 0:
        return copy
    if imag.ctypes.data != real.ctypes.data + real.itemsize:
        return copy
    layout = (*real.shape, 2), (*real.strides, real.itemsize)
    return np.lib.stride_tricks.as_strided(real, *layout).view(copy.dtype)[..., 0]


def _reached(start: Iterable[Node], links: dict[Node, list[Node]]) -> set[Node]:
    found, pending = set(start), list(start)
    while pending:
        new = set(links.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


class Origins:
    """The traces of one staged program."""

    def __init__(self) -> None:
        self.program = now.builder.scopes[0].block
        self.roots = {given.buffer: k + 1 for k, given in enumerate(now.inputs.arrays)}
        self.ranks: dict[Node, int] = {}
        self.sources: dict[Node, list[Node]] = defaultdict(list)
        for note in walk(self.program) if now.inputs.moves else ():
            for target, source in zip(note.args[::2], now.inputs.moves.get(note, ())):
                self.sources[target].append(source.buffer)
                self.ranks[target] = source.ndim
        self.wanted: list[tuple[Node, Array]] = []
        self.traces: dict[Node, Node] = {}

    def candidates(self, array: Array) -> dict[int, ArrayInput]:
        """The arguments, by their roots, of which an array may be a copy."""
        roots = [self.roots[x] for x in _reached([array.buffer], self.sources) if x in self.roots]
        return {root: now.inputs.arrays[root - 1] for root in sorted(roots)}

    def deliver(self, array: Array, storage: Storage) -> None:
        """Has the program end by leaving the trace of an array in some storage."""
        self.wanted.append((now.builder.alloc((trace_length(array.ndim),), storage), array))

    def add_code(self) -> None:
        if not self.wanted:
            return
        targets = defaultdict(list)
        for target, sources in self.sources.items():
            for source in sources:
                targets[source].append(target)
        between = _reached([array.buffer for _, array in self.wanted], self.sources)
        self._rewrite(self.program, (between & _reached(self.roots, targets)) - self.roots.keys())
        self.program += self._assignments(self.wanted)

    def _rewrite(self, block: Block, traced: set[Node]) -> None:
        code: Block = []
        for node in block:
            code.append(node)
            if node in traced:
                size, b = trace_length(self.ranks[node]), Builder(hoists=False)
                self.traces[node] = b.alloc((size,), Storage(INT64, zeroed=True))
                code += b.scopes[0].block
            elif node.op == "note" and node.attr == "bind":
                moves = zip(node.args[::2], now.inputs.moves.get(node, ()))
                code += self._assignments([(self.traces[x], y) for x, y in moves if x in traced])
            for inner in (node.body, node.orelse):
                if inner:
                    self._rewrite(inner, traced)
        block[:] = code

    def _assignments(self, moves: list[tuple[Node, Array]]) -> Block:
        b = Builder(hoists=False)
        found = [self._trace_of(b, source) for _, source in moves]  # all read before any is written
        for (trace, _), numbers in zip(moves, found):
            for k, number in enumerate(numbers):
                b.emit("store", (trace, number, k))
        return b.scopes[0].block

    def _trace_of(self, b: Builder, view: Array) -> Sequence[Value]:
        buffer = view.buffer
        if buffer in self.traces:
            rank = self.ranks[buffer]
            root, offset, *rest = [
                b.load(self.traces[buffer], (k,)) for k in range(trace_length(rank))
            ]
            strides, extents = tuple(rest[:rank]), tuple(rest[rank:])
            if len(view.origin) != rank:
                # A count that runs from one row into the next has one stride only if they adjoin.
                is_even = self._is_contiguous(b, root, strides, extents)
                is_even = b.apply("bitwise_or", is_even, _never_carries(b, view, extents))
                root = b.apply("where", is_even, root, 0)
        elif buffer in self.roots and now.inputs.arrays[self.roots[buffer] - 1].keeps(view):
            root, offset, extents = self.roots[buffer], 0, buffer.args
            strides = tuple([b.product(extents[axis + 1 :]) for axis in range(len(extents))])
        else:
            return (0,)

        def address(place: Index) -> Value:
            total = offset
            for i, stride in zip(_along_each_axis(b, place, extents), strides):
                total = b.add(total, b.multiply(i, stride))
            return total

        start = address(view.origin)
        next_to_it = [address(tuple(map(b.add, view.origin, step))) for step in view.steps]
        return root, start, *[b.subtract(x, start) for x in next_to_it], *view.extents

    def _is_contiguous(self, b: Builder, root: Value, strides: Index, extents: Index) -> Value:
        tests = [
            b.apply("not_equal", root, self.roots[given.buffer])
            for given in now.inputs.arrays
            if not given.memory
        ]
        for axis, (stride, n) in enumerate(zip(strides, extents)):
            is_dense = b.apply("equal", stride, b.product(extents[axis + 1 :]))
            tests.append(b.apply("bitwise_or", is_dense, b.apply("equal", n, 1)))
        return _all(b, tests)


def _all(b: Builder, tests: list[Value]) -> Value:
    return functools.reduce(lambda x, y: b.apply("bitwise_and", x, y), [True, *tests])


def _never_carries(b: Builder, view: Array, extents: Index) -> Value:
    """Whether each step of a flat view always moves the same way along the array's own axes."""
    start = _along_each_axis(b, view.origin, extents)
    low, high = list(start), list(start)
    for step, n in zip(view.steps, view.extents):
        after = _along_each_axis(b, tuple(map(b.add, view.origin, step)), extents)
        for axis, (i, j) in enumerate(zip(start, after)):
            reach = b.multiply(b.subtract(j, i), b.subtract(n, 1))
            low[axis] = b.add(low[axis], b.apply("minimum", reach, 0))
            high[axis] = b.add(high[axis], b.apply("maximum", reach, 0))
    tests = [b.apply("greater_equal", i, 0) for i in low]
    return _all(b, tests + [b.apply("less", i, n) for i, n in zip(high, extents)])


def _along_each_axis(b: Builder, place: Index, extents: Index) -> Index:
    """An index, which may have been one that counts through the whole array."""
    if len(place) == len(extents):
        return place
    index = list(place)
    for extent in extents[:0:-1]:
        n = b.apply("maximum", extent, 1)
        index[:1] = b.apply("floor_divide", index[0], n), b.apply("remainder", index[0], n)
    return tuple(index)
