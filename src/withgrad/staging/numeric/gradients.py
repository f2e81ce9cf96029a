"""`with gradient` blocks in compiled code: marks and requests that `passes.derive` expands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from withgrad.eager import blocks, forward
from withgrad.eager.ties import resolve
from withgrad.errors import CompileError
from withgrad.foreign import require_plain_input
from withgrad.ir.builder import Index, is_tiny
from withgrad.ir.formulas import Term, evaluate
from withgrad.ir.nodes import (
    BOOL,
    FLOAT64,
    INT64,
    Node,
    Value,
    as_node,
    element_type,
    scalar_type,
    walk,
)
from withgrad.ops import probes, ties
from withgrad.ops.elementwise import weigh
from withgrad.passes.derive.compressed import Compressed, call_back
from withgrad.passes.derive.dependencies import VERTEX
from withgrad.passes.derive.forward import Columns
from withgrad.staging.context import Raised, now
from withgrad.staging.control.branches import distribute
from withgrad.staging.interpreter.known import natively
from withgrad.staging.interpreter.objects import call, to_array
from withgrad.staging.interpreter.operators import truth
from withgrad.staging.numeric import arithmetic, arrays
from withgrad.staging.numeric.primitives import copied, without_derivative
from withgrad.staging.retries import Tactic
from withgrad.staging.values import (
    NUMPY,
    Array,
    Deferred,
    DType,
    Scalar,
    allocate,
    as_index,
    as_scalar,
    boolean,
    converted,
    copy_of,
    generate,
    integer,
    is_number,
    item_or_array,
    python_type,
    scalar,
    whole,
)

_SMALL_SQUARE = 32
_FORWARD_ORDERS = 2  # a rule is applied, and then reversed


def open_block(leaves: list[Any]) -> tuple[None, list[Any]]:
    now.heap.open_blocks += 1
    return None, now.heap.born([_track(leaf) for leaf in leaves])


def close_block(level: None) -> None:
    now.heap.open_blocks = max(now.heap.open_blocks - 1, 0)  # each way out of it is staged


def _as_input(leaf: Any) -> tuple[Scalar | Array, DType]:
    """A leaf as a stand-in, and the dtype in which it is differentiated."""
    natively(require_plain_input, python_type(leaf))
    if isinstance(leaf, str):
        raise Raised(TypeError("cannot differentiate with respect to a str"))
    leaf = as_scalar(leaf) if is_number(leaf) else to_array(leaf)
    return leaf, leaf.dtype if leaf.dtype.kind == "f" else FLOAT64


def _track(leaf: Any) -> Any:
    b, marks = now.builder, []
    leaf, dtype = _as_input(leaf)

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


def marks_of(inputs: list[Any]) -> list[Node]:
    if not all(id(leaf) in now.heap.tracked for leaf in inputs):
        raise CompileError(
            "a derivative is taken with respect to something that is not "
            "the P of `with gradient(tree) as P`",
            "pass P itself, or whole leaves of it, and do not rebind it in a loop or branch",
        )
    return [mark for leaf in inputs for mark in now.heap.tracked[id(leaf)][1]]


def pullback(outputs: list[Any], cotangents: list[Any], inputs: list[Any]) -> list[Any]:
    b = now.builder
    total: Value = -0.0
    for output, cotangent in zip(outputs, cotangents):
        total = b.add(total, as_scalar(distribute(_weighted, output, cotangent)).node)
    marks = dict.fromkeys(marks_of(inputs))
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


# Forward mode


def real_buffer(output: Any) -> Node:
    x = arrays.as_array(distribute(arrays.as_array, to_array(output)))
    return whole(x if x.dtype.kind == "f" else arrays.cast(x, FLOAT64))


def count_of(buffers: Sequence[Node]) -> Value:
    """How many elements some buffers and scalars have between them."""
    b = now.builder
    sizes = [b.product(x.args) if x.op == "alloc" else 1 for x in buffers]
    return b.total(sizes)


def request(columns: Columns) -> Node:
    return now.builder.emit("forward", columns.args, BOOL, columns.attr)


def _has_rules_since(marks: list[Node]) -> bool:
    """Forward mode takes twice as long through a rule as reverse mode does."""
    first = min(mark.serial for mark in marks)
    later = [node for scope in now.builder.scopes for node in scope.block if node.serial > first]
    return any(node.op == "rule" for node in walk(later))


def columns(outputs: list[Any], inputs: list[Any], is_wanted: Any) -> tuple[Any, list[Array]]:
    marks, buffers = marks_of(inputs), tuple(map(real_buffer, outputs))
    total, dtype = count_of(marks), np.result_type(np.float32, *[x.dtype for x in inputs])
    tables = [allocate((count_of([x]), total), dtype, zeroed=True) for x in buffers]
    # Compiled, a small square such as a Hessian's is quicker in one sweep than in one for each row.
    if type(total) is int and 1 < total <= _SMALL_SQUARE and count_of(buffers) == total:
        is_wanted = is_wanted if _has_rules_since(marks) else True
    is_filled = truth(is_wanted) if len(set(marks)) == len(marks) else False
    if is_filled is not False:
        written = tuple([table.buffer for table in tables])
        is_filled = request(Columns(written, buffers, is_filled, total, (*marks,), True))
    return boolean(is_filled), now.heap.born(tables)


def _unit_of_time(leaves: list[Any], tangents: list[Any]) -> Value:
    """The scale of a nudge to the time. Until a tie occurs, this is dead code."""
    b, sums = now.builder, [allocate((), FLOAT64, zeroed=True).buffer for _ in range(4)]

    def add(x: Array, v: Array, index: Index) -> None:
        values = [b.apply("stop", converted(y.element(index), y.dtype, FLOAT64)) for y in (x, v)]
        for total, term in zip(sums, ties.pace_terms(*[Term(b, value) for value in values])):
            b.accumulate(total, (), term.value)

    for leaf, tangent in zip(leaves, tangents):
        x, v = (arrays.as_array(y).read() for y in (_as_input(leaf)[0], tangent))
        b.each(x.extents, functools.partial(add, x, v))
    return evaluate(b, ties.unit_of_time, *map(b.load, sums))


def open_forward_block(leaves: list[Any], tangents: list[Any]) -> tuple[Scalar, list[Any]]:
    """The leaves become x + t v, for one tracked number t that is zero and soon folds away."""
    now.heap.open_blocks += _FORWARD_ORDERS
    b = now.builder
    time = b.emit("track", (0.0, _unit_of_time(leaves, tangents)), FLOAT64)

    def moved(leaf: Any, tangent: Any) -> Scalar | Array:
        (x, dtype), v = _as_input(leaf), arrays.as_array(tangent).read()

        def element(index: Index) -> Value:
            value = x.node if isinstance(x, Scalar) else x.element(index)
            rate = b.apply("negative", converted(v.element(index), v.dtype, FLOAT64))
            step = converted(b.apply("chain", time, rate), FLOAT64, dtype)
            return b.subtract(converted(value, x.dtype, dtype), step)  # which keeps -0.0

        if isinstance(x, Scalar):
            return Scalar(element(()), dtype, x.flavour)
        result = generate(x.read().extents, dtype, element)
        result.permuted = x.permuted
        return result

    return Scalar(time, FLOAT64, NUMPY), now.heap.born(list(map(moved, leaves, tangents)))


def close_forward_block(level: Scalar) -> None:
    now.heap.open_blocks = max(now.heap.open_blocks - _FORWARD_ORDERS, 0)


def tangents_of(outputs: list[Any], level: Scalar) -> list[Any]:
    buffers = tuple(map(real_buffer, outputs))
    tables = [allocate((count_of([x]), 1), x.attr.dtype) for x in buffers]
    written = tuple([table.buffer for table in tables])
    request(Columns(written, buffers, True, 1, (as_node(level.node),), False))
    found = [copy_of(arrays.reshape(table, Array(x).shape)) for table, x in zip(tables, buffers)]
    return now.heap.born(
        [t if type(x) is Array else item_or_array(t) for t, x in zip(found, outputs)]
    )


def if_quicker(over_reverse: Callable[[], object]) -> object:
    if now.plan.uses(Tactic.REVERSE_TWICE):
        return None
    block = now.builder.scopes[-1].block
    start, result = len(block), call(over_reverse)
    if any(node.op == "rule" for node in walk(block[start:])):
        now.plan.require(Tactic.REVERSE_TWICE)
    return result


# Sparse derivatives


def compressed_columns(output: Any, inputs: list[Any], kind: Any) -> tuple[Any, Any, Array]:
    """`kind` makes the `Compression`, which is handed on as the function of a `Deferred`."""
    if Tactic.SHOW_ENTRIES in now.plan.proposed:
        now.plan.require(Tactic.SHOW_ENTRIES)
    buffer, dtype = real_buffer(output), np.result_type(np.float32, *[x.dtype for x in inputs])
    count, colours = allocate((), INT64), allocate(buffer.args, VERTEX)
    fields = Compressed(count.buffer, colours.buffer, buffer, (*marks_of(inputs),), kind(dtype))
    now.builder.emit("pattern", fields.args, attr=fields.attr)
    return Deferred(kind.result, fields.compression, ()), integer(count.element(())), colours


def add_compressed_row(request: Any, colour: Any, row: Any) -> None:
    call_back(now.builder, request.function.take_rows, 0, as_index(colour), real_buffer(row))


def decompressed(request: Any) -> Deferred:
    ticket = allocate((), INT64)
    call_back(now.builder, request.function.finish, 1, ticket.buffer)
    return Deferred(request.kind, request.function.matrix, (integer(ticket.element(())),))


def aside(search: object) -> object:
    b = now.builder
    was_aside, b.is_aside = b.is_aside, True
    try:
        return call(search)
    finally:
        b.is_aside = was_aside


# What compiled code does in place of each function of the eager engine.
INTRINSICS: dict[Callable[..., object], Callable[..., object]] = {
    # The passes find ties, and the runtime looks beside them.
    resolve.repeatably: call,
    probes.aside: aside,
    resolve.true_derivative: lambda sweep, *operands, is_last=False: call(sweep, *operands),
    blocks.open_block: open_block,
    blocks.close_block: close_block,
    blocks.pullback: pullback,
    blocks.plain_value: without_derivative,
    resolve.constant: without_derivative,
    blocks.settled: lambda leaf: leaf,
    blocks.mark_answered: lambda inputs: None,
    forward.open_block: open_forward_block,
    forward.close_block: close_forward_block,
    forward.tangents_of: tangents_of,
    forward.catch_up: lambda output: None,
    forward.columns: columns,
    forward.if_quicker: if_quicker,
    forward.compressed_columns: compressed_columns,
    forward.add_compressed_row: add_compressed_row,
    forward.decompressed: decompressed,
}
