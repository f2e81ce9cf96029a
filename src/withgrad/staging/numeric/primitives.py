"""Primitives on stand-ins: their loops, or a call back."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad import trees
from withgrad.errors import CompileError
from withgrad.ops.primitive import Primitive
from withgrad.staging.boundary import callbacks
from withgrad.staging.context import Raised, is_caught_here, now
from withgrad.staging.interpreter.known import natively
from withgrad.staging.interpreter.objects import call, to_array
from withgrad.staging.numeric import arrays, probes
from withgrad.staging.numeric.rules import RuleSite, key_of, shaped_like
from withgrad.staging.retries import Restage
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
    operands = tuple([Array(whole(x)) if type(x) is Array else x for x in operands])
    site = RuleSite(op, operands, options)
    given, operands = operands, tuple(map(without_derivative, operands))
    result = _by_kernel(op, operands, options)
    is_opaque = result is NotImplemented
    if is_opaque:
        result = _by_interpreter(op, operands, options)
    if op.vjp is None:
        if type(result) in (Array, Scalar) and result.dtype.kind in "iu":
            for operand in given:
                probes.chose(result, operand)
        return result
    parts = list(result) if isinstance(result, tuple) else [result]
    if not all(is_number(part) or type(part) is Array for part in parts):
        raise CompileError(f"{op.name} has a custom gradient, so must return arrays or numbers")
    outputs = [copied(arrays.as_array(part), "seal") for part in parts]
    site.emit(result, [output.buffer for output in outputs], is_opaque)
    return shaped_like(result, outputs)


def _by_kernel(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    # A `try` cannot catch what a kernel's loops raise, but it can catch what a call back does.
    is_tried = op.can_fail and op.result is not None and is_caught_here(np.linalg.LinAlgError)
    key = key_of(op, "function")
    if op.kernel is None or key in now.plan.opaque or (is_tried and not op.is_custom):
        return NotImplemented
    try:
        return call(op.kernel, *operands, **options)
    except CompileError as refusal:
        if not op.is_custom:
            raise
        now.plan.opaque[key] = refusal
        raise Restage from None  # which undoes whatever part of the function was staged


def _by_interpreter(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    examples = (
        _probe(op, operands, options)
        if op.result is None
        else call(op.result, *operands, **options)
    )
    parts = map(arrays.as_array, examples if isinstance(examples, tuple) else (examples,))
    outputs = [allocate(part.extents, part.dtype) for part in parts]
    if op.takes_out:
        options = {**options, "out": outputs[0]}
    forward = Deferred(object, op.forward, operands, options)
    if op.is_custom:
        callbacks.run_users(outputs, forward, op.name)
    else:
        callbacks.run_ours(outputs, forward, op.name, op.can_fail)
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
