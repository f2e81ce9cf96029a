"""Applying an operation to tracked values, and recording it in the graph."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from withgrad.eager import labels
from withgrad.eager.captures import CustomCall
from withgrad.eager.constants import require_real
from withgrad.eager.graph import PICK, Node, plain, watcher
from withgrad.eager.rewrite import HOOK_TABLE
from withgrad.eager.ties import log as ties
from withgrad.eager.ties.failures import FAILURES, note_failure
from withgrad.eager.tracked import (
    NUMBERS,
    Tracked,
    TrackedArray,
    dense,
    holds_complex,
    holds_tracked,
    operand_of,
    private_copy,
    wrap,
)
from withgrad.errors import Refusal, is_internal
from withgrad.foreign import is_labelled, require_plain_operands
from withgrad.missing import NAN_DROPPERS, SELF_TESTS, note_tested, relays_tests, tally
from withgrad.ops import core
from withgrad.ops.complex.pairs import is_complex
from withgrad.ops.elementwise import Elementwise
from withgrad.ops.primitive import Primitive

COMMON_OPERANDS = NUMBERS | {Tracked, TrackedArray, np.ndarray}
_WITH_A_VECTOR = {(1, 1), (1, 2), (2, 1)}
_ENGINE = ("withgrad.eager", "withgrad.ops")
_DOUBLE = np.dtype(np.float64)


def apply_elementwise(op: Elementwise, function: Any, operands: tuple[Any, ...]) -> Any:
    """Records `op`, computed by `function`: its ufunc, or the Python operator that means it."""
    can_tie = op in ties.WATCHED
    if can_tie and (rehearsal := ties.rehearsing.get()) and not holds_complex(operands):
        operands = rehearsal.held(op, operands)
    sources, values = [], []
    for x in operands:
        kind = type(x)
        if kind is TrackedArray:
            source = x.node
            if x.root is not None or source.value is None:
                source = x.read()
            value = source.value
        elif kind is Tracked:
            source = x.node
            value = float(source.value) if x.weak else source.value
        elif kind in NUMBERS:
            source = value = x
        elif is_labelled(kind):
            is_operation = function is op.function and type(function) is not np.ufunc
            return labels.run("elementwise", op if is_operation else function, *operands)
        elif holds_complex(x):
            return HOOK_TABLE.complex_elementwise(op, function, operands)
        else:
            source = operand_of(x)
            value = plain(source)
        sources.append(source)
        values.append(value)
    try:
        value = function(*values)
    except FAILURES:
        note_failure(function, operands, {})
        raise
    if watch := watcher.get():
        watch(op.name, operands, value)
    kind = type(value)
    if None not in op.partials or any(map(_carries_derivative, sources, op.partials)):
        if kind is np.ndarray and value.dtype is _DOUBLE:
            value = TrackedArray(Node(op, value, tuple(sources)))
        elif kind is np.float64:
            value = Tracked(Node(op, value, tuple(sources)))
        elif kind is float:
            value = Tracked(Node(op, np.float64(value), tuple(sources)), True)
        elif _is_float(value):
            value = wrap(Node(op, value, tuple(sources)))
    if can_tie:
        ties.notice(op, sources, values, value)
        if op.name in NAN_DROPPERS and tally.counts is not None and _is_for_the_user():
            if op.name not in SELF_TESTS or sources[0] is sources[1]:
                note_tested(op.name, *[x for x, s in zip(values, sources) if type(s) is Node])
    return value


def _is_for_the_user() -> bool:
    """Whether the running operation is the user's own, and no step of a stand-in."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_ENGINE):
        frame = frame.f_back
    code = frame.f_code
    return not is_internal(code.co_filename) or relays_tests(
        frame.f_globals["__name__"], code.co_name
    )


def _carries_derivative(source: Any, partial: Any) -> bool:
    return partial is not None and type(source) is Node


def _is_float(value: Any) -> bool:
    dtype = np.asarray(value).dtype
    if dtype.kind == "f":
        return True
    require_real(dtype)
    return False


def _custom_result(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple([_custom_result(part) for part in value])
    if holds_tracked(value) and operand_of(value).is_open:
        raise Refusal(
            "a function with a custom gradient used a tracked value that is not one of its "
            "positional arguments, so its rule cannot account for it",
            "Pass it as an argument",
        )
    return np.array(plain(operand_of(value)))[()]


def apply_primitive(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if any(map(is_complex, operands)) or (op is core.cast and options["dtype"].kind == "c"):
        return HOOK_TABLE.complex_primitive(op, operands, options)
    if type(op) is core.View or op is core.broadcast:
        return _take_view(op, operands[0], options)
    if op.is_custom:
        require_plain_operands(op.name, map(type, operands))
    sources = tuple([operand_of(x) for x in operands])
    values = [x.value if type(x) is Node else x for x in sources]
    if op.is_custom:
        value = _custom_result(op.forward(*map(private_copy, values), **options))
        op = CustomCall(op, options)
    else:
        value = op.forward(*values, **options)
    if watch := watcher.get():
        watch("index" if op.vjp is None else op.name, operands, value)
    if op.vjp is None:
        return value
    if not isinstance(value, tuple):
        return wrap(Node(op, dense(value), sources, options)) if _is_float(value) else value
    return parts_of(Node(op, tuple([dense(part) for part in value]), sources, options))


def parts_of(whole: Node) -> tuple[Any, ...]:
    """The results of a primitive that has several."""
    return tuple(
        wrap(Node(PICK, part, (whole,), position)) if _is_float(part) else private_copy(part)
        for position, part in enumerate(whole.value)
    )


def apply_matmul(a: Any, b: Any) -> Any:
    if is_labelled(type(a)) or is_labelled(type(b)):
        return labels.run("product", a, b)
    if not (type(a) is type(b) is TrackedArray) and holds_complex((a, b)):
        return HOOK_TABLE.complex_primitive(core.matmul, (a, b), {})
    left, right = operand_of(a), operand_of(b)
    x = left.value if type(left) is Node else left
    y = right.value if type(right) is Node else right
    # With a vector, `dot` is the same product at half the overhead.
    has_vector = type(x) is type(y) is np.ndarray and (x.ndim, y.ndim) in _WITH_A_VECTOR
    return wrap(Node(core.matmul, x.dot(y) if has_vector else x @ y, (left, right), {}))


def _take_view(op: Primitive, x: Tracked, options: dict[str, Any]) -> Any:
    if not isinstance(x, TrackedArray):
        x = TrackedArray(Node(core.broadcast, np.array(x.node.value), (x.node,), {"shape": ()}))
    view = x.viewing(op.forward(x.geometry, **options))
    if view is None:
        return _take_view(op, core.cast(x, dtype=x.dtype, order="C"), options)
    return view
