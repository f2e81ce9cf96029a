"""The caller's arrays that are not in C order, read where they lie.

One that fills its memory is a transposed view of it; any other is a view of the flat stretch that
it spans. If the program writes to the array, or passes over it so often that a copy in C order pays
for itself, it is staged again on such a copy.
"""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from withgrad.ir import integers
from withgrad.ir.builder import Index
from withgrad.ir.effects import written_by
from withgrad.ir.nodes import Block, Node, Value, is_constant, walk
from withgrad.passes.costs import guess, trips
from withgrad.staging.context import now
from withgrad.staging.values import Array

SMALLEST = 256  # elements; fewer are copied sooner than their strides are checked
_PASSES_BEFORE_COPYING = 8


def suits(value: np.ndarray, path: str, extents: Index) -> bool:
    return (
        value.flags.aligned
        and value.dtype.isnative
        and value.dtype.alignment == value.itemsize
        and (value.size >= SMALLEST or not is_constant(extents))
        and now.inputs.names[path] not in now.plan.copied_inputs
    )


def view_of(value: np.ndarray, path: str, extents: Index) -> tuple[Array, str, str]:
    """The array, what to pass for it, and an expression for its buffer as an array."""
    inputs = now.inputs
    order = sorted(range(value.ndim), key=lambda axis: -value.strides[axis])
    if not value.transpose(order).flags.c_contiguous:
        return _in_flat_memory(value, path, extents)
    memory = inputs.step("{}.transpose({})", path, inputs.constant(tuple(order)))
    inputs.guard(f"{memory}.flags.c_contiguous")
    dense = Array(inputs.buffer(memory, tuple([extents[axis] for axis in order]), value.dtype))
    now.heap.from_columns.add(dense.buffer)
    steps = [dense.steps[order.index(axis)] for axis in range(value.ndim)]
    return dense.view(extents, steps), memory, memory


def _stretch(upward: np.ndarray) -> np.ndarray:
    reach = sum([(n - 1) * stride for n, stride in zip(upward.shape, upward.strides)])
    length = reach // upward.itemsize + 1
    return np.lib.stride_tricks.as_strided(upward, (length,), (upward.itemsize,))


def _in_flat_memory(value: np.ndarray, path: str, extents: Index) -> tuple[Array, str, str]:
    inputs, b, upward = now.inputs, now.builder, path
    signs = [-1 if stride < 0 else 1 for stride in value.strides]
    if -1 in signs:  # native code is given the lowest address
        flips = tuple([slice(None, None, sign) for sign in signs])
        upward = inputs.step("{}[{}]", path, inputs.constant(flips))
    steps: list[Index] = []
    start: Value = 0
    last: Value = 0
    for axis, (extent, sign) in enumerate(zip(extents, signs)):
        size: Value = 0
        if extent != 1:
            factor = str(sign * value.itemsize)
            name = inputs.step("{}.strides[{}] // {}", path, str(axis), factor)
            size = inputs.stride(abs(value.strides[axis]) // value.itemsize, name)
        with b.within(b.scopes[0]):
            reach = b.multiply(b.subtract(extent, 1), size)
            start, last = b.add(start, reach if sign < 0 else 0), b.add(last, reach)
            steps.append((b.multiply(size, sign),))
    with b.within(b.scopes[0]):
        length = b.assume(b.add(last, 1), 1, integers.MAX_EXTENT)
    array = Array(inputs.buffer(upward, (length,), value.dtype)).view(extents, steps, (start,))
    return array, upward, f"{inputs.constant(_stretch)}({upward})"


def _count_loads(block: Block, times: int, loads: Counter[Node]) -> None:
    for node in block:
        if node.op == "load":
            loads[node.args[0]] += times
        _count_loads(node.body, times * trips(node) if node.op == "loop" else times, loads)
        _count_loads(node.orelse, times, loads)


def copy_where_better(program: Block, arrays: dict[str, Array]) -> None:
    """Stages again if some of the arrays that were read in place, by path, are better copied."""
    loads: Counter[Node] = Counter()
    _count_loads(program, 1, loads)
    written = {buffer for node in walk(program) for buffer in written_by(node)}
    better = [
        now.inputs.names[path]
        for path, array in arrays.items()
        if array.buffer in written
        or loads[array.buffer] > _PASSES_BEFORE_COPYING * math.prod(map(guess, array.extents))
    ]
    if better:
        now.plan.copied_inputs.update(better)
        now.plan.revise()
