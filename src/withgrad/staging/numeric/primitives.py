"""Primitives on stand-ins: their loops or a call back, and their derivative rule."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from withgrad import trees
from withgrad.errors import CompileError
from withgrad.ir import integers
from withgrad.ir.builder import Builder
from withgrad.ir.nodes import INT, Block, Node, Rule, Value, clone
from withgrad.ops.core import unbroadcast
from withgrad.ops.primitive import Primitive
from withgrad.staging.boundary import callbacks
from withgrad.staging.context import Raised, is_caught_here, now
from withgrad.staging.heap import Heap
from withgrad.staging.interpreter.known import natively, with_plain_lists
from withgrad.staging.interpreter.objects import call, to_array
from withgrad.staging.numeric import arrays, indexing
from withgrad.staging.numeric.aliasing import check_aliases
from withgrad.staging.values import (
    Array,
    Deferred,
    Scalar,
    allocate,
    is_number,
    item_or_array,
    scalar,
    whole,
)


def copied(array: Array, kind: str | None) -> Array:
    """A copy that differentiation treats according to `kind`, and that usually costs nothing."""
    source = whole(array)
    result = allocate(source.args, array.dtype)
    now.builder.emit("copy", (result.buffer, source), attr=kind)
    result.permuted = array.permuted
    return result


def without_derivative(x: Any) -> Any:
    if type(x) is Scalar:
        return scalar(now.builder.apply("stop", x.node), x.dtype, x.flavour)
    return copied(x, "stop") if type(x) is Array and x.dtype.kind == "f" else x


def apply(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    operands = tuple([None if x is None else to_array(x) for x in operands])
    result = NotImplemented if op.inline is None else call(op.inline, *operands, **options)
    if result is not NotImplemented:
        return result
    leaves, structure = trees.flatten(with_plain_lists((operands, options)))
    leaves = [Array(whole(x)) if type(x) is Array else x for x in leaves]
    result = _value_of(op, *trees.unflatten(structure, map(without_derivative, leaves)))
    if op.vjp is None:
        return result
    parts = list(result) if isinstance(result, tuple) else [result]
    if not all(is_number(part) or type(part) is Array for part in parts):
        raise CompileError(f"{op.name} has a custom gradient, so must return arrays or numbers")
    outputs = [copied(arrays.as_array(part), "seal") for part in parts]
    inputs = [arrays.as_array(x) for x in leaves if type(x) in (Scalar, Array)]
    emit: Any = functools.partial(_stage_rule, op, result, leaves, structure)
    now.builder.emit(
        "rule", tuple([x.buffer for x in outputs + inputs]), attr=Rule(emit, len(outputs), op.name)
    )
    return _like(result, outputs)


def _like(examples: Any, values: list[Array]) -> Any:
    if isinstance(examples, tuple):
        return tuple([_like(example, [value]) for example, value in zip(examples, values)])
    return values[0] if type(examples) is Array else item_or_array(values[0])


def _value_of(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    trusted = not op.is_custom
    # A `try` cannot catch what a kernel's loops raise, but it can catch what a call back does.
    has_to_call = (
        trusted and op.can_fail and op.result is not None and is_caught_here(np.linalg.LinAlgError)
    )
    if op.kernel is not None and not has_to_call:
        block = now.builder.scopes[-1].block
        start = len(block)
        try:
            result = call(op.kernel, *operands, **options)
        except CompileError:
            if trusted:
                raise
            # The user's function is opaque, so it runs uncompiled; it must not also print twice.
            block[start:] = [node for node in block[start:] if node.op not in ("call", "draw")]
        else:
            if result is not NotImplemented:
                return result
    examples = (
        _probe(op, operands, options)
        if op.result is None
        else call(op.result, *operands, **options)
    )
    parts = map(arrays.as_array, examples if isinstance(examples, tuple) else (examples,))
    outputs = [allocate(part.extents, part.dtype) for part in parts]
    if op.takes_out:
        options = {**options, "out": outputs[0]}
    callbacks.run_into(
        outputs,
        Deferred(object, op.forward, operands, options),
        op.name,
        True,
        trusted,
        op.can_fail,
    )
    values = tuple(map(item_or_array, outputs))
    return values if isinstance(examples, tuple) else values[0]


def _probe(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    def filled(x: Any) -> Any:
        return (
            np.full(tuple(map(int, x.shape)), 0.5).astype(x.dtype)[()]
            if type(x) in (Scalar, Array)
            else x
        )

    args, kwargs = trees.tree_map(filled, (operands, options))
    try:
        found = natively(op.forward, *args, **kwargs)
    except Raised as raised:
        raise CompileError(
            f"trying {op.name}, to learn the shape of its result, raised {raised.exception!r}",
            "describe the result with `result=`",
        ) from None
    parts = tuple(
        [
            arrays.empty(np.shape(p), np.result_type(p))
            for p in (found if isinstance(found, tuple) else (found,))
        ]
    )
    return parts if isinstance(found, tuple) else parts[0]


def _stage_rule(
    op: Primitive,
    result: Any,
    leaves: list[Any],
    structure: Any,
    cotangents: list[Node],
    values: list[Node],
    targets: list[Node | None],
) -> Block:
    """The code of a primitive's `vjp`, staged on placeholders that then become the real buffers."""
    b = now.builder = Builder()
    now.heap = Heap()
    now.inputs.forget_values()
    actual: dict[Node, Value] = {}
    extents: dict[Value, Value] = {}

    def placeholder(buffer: Node, like: Node) -> Array:
        for extent in like.args:
            if type(extent) is Node and extent not in extents:
                unknown = b.emit("parameter", (), INT)
                actual[unknown], extents[extent] = extent, b.assume(unknown, 0, integers.MAX_EXTENT)
        array = allocate(tuple([extents.get(n, n) for n in like.args]), buffer.attr.dtype)
        actual[array.buffer] = buffer
        return array

    count = len(cotangents)
    g = _like(result, list(map(placeholder, cotangents, values)))
    answer = _like(result, [placeholder(value, value) for value in values[:count]])
    remaining = iter(zip(values[count:], targets))
    arguments, sums = [], []
    for leaf in leaves:
        value, target = next(remaining) if type(leaf) in (Scalar, Array) else (None, None)
        arguments.append(leaf if value is None else _like(leaf, [placeholder(value, value)]))
        sums.append(False if target is None else placeholder(target, value))  # type: ignore[arg-type]
    (operands, options), (totals, option_totals) = (
        trees.unflatten(structure, x) for x in (arguments, sums)
    )
    if any(type(total) is Array for total in trees.leaves(option_totals)):
        raise CompileError(
            f"a tracked value is passed to {op.name} by keyword", "pass it by position"
        )
    needed = tuple([type(total) is Array for total in totals])
    try:
        for total, part in zip(totals, call(op.vjp, needed, g, answer, *operands, **options)):
            if type(total) is Array and part is not None:
                indexing.put(total, [Ellipsis], _unbroadcast(to_array(part), total), adds=True)
    except Raised as raised:
        callbacks.raise_at_run_time(raised)
    check_aliases(b.scopes[0].block)
    return clone([node for node in b.scopes[0].block if node not in actual], actual)


def _unbroadcast(part: Any, like: Array) -> Any:
    return call(unbroadcast, part, like.shape) if type(part) is Array else part
