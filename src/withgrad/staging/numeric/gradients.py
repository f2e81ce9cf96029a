"""`with gradient` blocks in compiled code: marks in the IR that reverse mode expands later."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from withgrad.eager import blocks
from withgrad.errors import CompileError
from withgrad.ir.builder import is_tiny
from withgrad.ir.nodes import FLOAT64, Node, element_type, scalar_type
from withgrad.ops.elementwise import weigh
from withgrad.staging.context import Raised, now
from withgrad.staging.control.branches import distribute
from withgrad.staging.interpreter.objects import to_array
from withgrad.staging.numeric import arithmetic, arrays
from withgrad.staging.numeric.primitives import copied, without_derivative
from withgrad.staging.values import (
    Array,
    Scalar,
    allocate,
    as_scalar,
    converted,
    generate,
    is_number,
    scalar,
)


def open_block(leaves: list[Any]) -> tuple[None, list[Any]]:
    now.heap.open_blocks += 1
    return None, now.heap.born([_track(leaf) for leaf in leaves])


def close_block(level: None) -> None:
    now.heap.open_blocks = max(now.heap.open_blocks - 1, 0)  # each way out of it is staged


def _track(leaf: Any) -> Any:
    b, marks = now.builder, []
    if isinstance(leaf, str):
        raise Raised(TypeError("cannot differentiate with respect to a str"))
    leaf = as_scalar(leaf) if is_number(leaf) else to_array(leaf)
    dtype = leaf.dtype if leaf.dtype.kind == "f" else FLOAT64

    def mark(value: Any) -> Node:
        marks.append(b.emit("track", (converted(value, leaf.dtype, dtype),), scalar_type(dtype)))
        return marks[-1]

    tracked: Any
    if type(leaf) is Scalar:
        tracked = Scalar(mark(leaf.node), dtype, leaf.flavour)
    elif is_tiny(leaf.extents):  # element by element, so that it can stay in registers
        tracked = generate(leaf.read().extents, dtype, lambda index: mark(leaf.element(index)))
    else:
        tracked = copied(leaf if leaf.dtype == dtype else arrays.cast(leaf, dtype), "track")
        marks.append(tracked.buffer)
    now.heap.tracked[id(tracked)] = (tracked, marks)
    return tracked


def _weighted(output: Any, cotangent: Any) -> Any:
    if output is None:
        raise Raised(TypeError("only a real number or an array of them can be differentiated"))
    if is_number(output) and type(cotangent) is float and cotangent == 1:
        return as_scalar(arrays.cast(output, FLOAT64))
    terms = arithmetic.elementwise(
        weigh, [arrays.cast(to_array(x), FLOAT64) for x in (output, cotangent)]
    )
    return as_scalar(arrays.sum_over(terms, tuple(range(terms.ndim))))


def pullback(outputs: list[Any], cotangents: list[Any], inputs: list[Any]) -> list[Any]:
    b, total = now.builder, -0.0
    for output, cotangent in zip(outputs, cotangents):
        total = b.add(total, as_scalar(distribute(_weighted, output, cotangent)).node)
    if not all(id(leaf) in now.heap.tracked for leaf in inputs):
        raise CompileError(
            "a derivative is taken with respect to something that is not "
            "the P of `with gradient(tree) as P`",
            "pass P itself, or whole leaves of it, and do not rebind it in a loop or branch",
        )
    marks = dict.fromkeys(mark for leaf in inputs for mark in now.heap.tracked[id(leaf)][1])
    slopes = {
        mark: allocate(mark.args, element_type(mark), zeroed=True)
        if mark.op == "alloc"
        else allocate((), mark.type, zeroed=True)
        for mark in marks
    }
    b.emit(
        "backward",
        (total, *[node for mark, slope in slopes.items() for node in (mark, slope.buffer)]),
    )
    return now.heap.born(
        [_gradient(leaf, [slopes[m] for m in now.heap.tracked[id(leaf)][1]]) for leaf in inputs]
    )  # type: ignore[no-any-return]


def _gradient(leaf: Any, slopes: list[Array]) -> Any:
    if type(leaf) is Array and not is_tiny(leaf.extents):
        return slopes[0] if leaf.dtype == slopes[0].dtype else arrays.cast(slopes[0], leaf.dtype)
    values = iter([converted(slope.element(()), slope.dtype, leaf.dtype) for slope in slopes])
    if type(leaf) is Scalar:
        return scalar(next(values), leaf.dtype)
    return generate(leaf.extents, leaf.dtype, lambda _: next(values))


# What compiled code does in place of each function of the eager engine.
INTRINSICS: dict[Callable[..., object], Callable[..., object]] = {
    blocks.open_block: open_block,
    blocks.close_block: close_block,
    blocks.pullback: pullback,
    blocks.plain_value: without_derivative,
    blocks.settled: lambda leaf: leaf,
    blocks.mark_answered: lambda inputs: None,
}
