"""Elementwise operations on stand-ins, with NumPy's promotion or Python's own rules."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir import formulas
from withgrad.ir.builder import Index
from withgrad.ir.integers import at_most
from withgrad.ir.nodes import BOOL, BOOL8, FLOAT, FLOAT64, INT64, Node, Value, same, scalar_type
from withgrad.missing import NAN_DROPPERS, SELF_TESTS, note_tested, relays_tests
from withgrad.ops import elementwise as table
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise
from withgrad.staging.context import Raised, now, require
from withgrad.staging.numeric.layout import is_by_columns
from withgrad.staging.values import (
    NUMPY,
    PYTHON,
    Array,
    DType,
    Scalar,
    as_scalar,
    converted,
    generate,
    identical,
    is_mixed,
    marked,
    narrowed,
    needs_exact_type,
    scalar,
    supported,
)

TOO_BIG = "an integer needs more than the 64 bits that compiled code holds it in"


def match_extents(a: Value, b: Value, message: str) -> Value:
    """The common length of two axes that must be equal."""
    if same(a, b):
        return a
    builder = now.builder
    equal = builder.apply("equal", a, b)
    for extent in (a, b):
        if type(extent) is Node:
            stretches = builder.apply(
                "bitwise_and", builder.apply("equal", extent, 1), builder.apply("invert", equal)
            )
            reason = "an axis whose length is known only at run time was broadcast from length 1"
            require(builder.apply("invert", stretches), CompileError, reason)
    require(equal, ValueError, message + " (lengths {} and {})", a, b)
    return b if type(a) is Node and type(b) is int else a


def _is_at_most_one(extent: Value) -> bool:
    return type(extent) is Node and at_most(extent, 1)


def _broadcast(wanted: Value, own: Value, message: str) -> Value:
    """As `match_extents`, but an axis such as that of `x[:1]` may stretch."""
    if same(wanted, own) or not _is_at_most_one(own) or _is_at_most_one(wanted):
        return match_extents(wanted, own, message)
    b = now.builder
    fits = b.apply("bitwise_or", b.apply("equal", own, 1), b.apply("equal", own, wanted))
    require(fits, CompileError, "an axis that is empty at run time is broadcast")
    return wanted


def broadcast_extents(*shapes: Index) -> Index:
    result: list[Value] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent != 1 and extent != result[axis]:
                longer, shorter = sorted((result[axis], extent), key=_is_at_most_one)
                result[axis] = _broadcast(
                    longer, shorter, "operands could not be broadcast together"
                )
    return tuple(result)


def stretched(array: Array, extents: Index) -> Array:
    """A view with the given extents, to which the array is known to broadcast."""
    steps = [
        array.still if n == 1 or _is_at_most_one(n) else s
        for n, s in zip(array.extents, array.steps)
    ]
    return array.view(extents, [array.still] * (len(extents) - array.ndim) + steps)


def stretched_to(array: Array, extents: Index, message: str) -> Array:
    if array.ndim > len(extents):
        raise Raised(ValueError(f"{message} (too many axes)"))
    for own, wanted in zip(reversed(array.extents), reversed(extents)):
        if own != 1:
            _broadcast(wanted, own, message)
    return stretched(array, extents)


@functools.cache
def _signature(op: Elementwise, *kinds: Any) -> tuple[DType, ...]:
    """The dtypes that the operands are cast to, then the result's. `int` and `float` are weak."""
    if isinstance(op.function, np.ufunc):
        if all(isinstance(kind, type) for kind in kinds):
            kinds = tuple(map(np.dtype, kinds))
        *inputs, result = map(supported, op.function.resolve_dtypes((*kinds, None)))
        if len(set(inputs)) > 1:
            inputs = [np.result_type(*inputs)] * len(inputs)
        return (*inputs, result)
    examples = [kind(1) if isinstance(kind, type) else kind for kind in kinds]
    if op is table.where:
        return (BOOL8, *[np.result_type(*examples[1:])] * 3)
    return (np.result_type(*examples),) * (len(kinds) + 1)


def _kind(x: Scalar | Array) -> Any:
    if isinstance(x, Scalar) and x.flavour and x.dtype.kind != "b":
        return float if x.dtype.kind == "f" else int
    return x.dtype


def _stays_mixed(op: Elementwise, operands: list[Any], dtype: DType) -> bool:
    """Whether the result would have another type on the paths where floats stand for ints."""
    if not any(map(is_mixed, operands)):
        return False
    try:
        narrower = _signature(op, *[int if is_mixed(x) else _kind(x) for x in operands])[-1]
    except TypeError:
        return False
    if narrower.kind != "f" and op.name in ("floor_divide", "remainder", "fmod"):
        for x in operands:  # rounding a large int would change these by more than rounding
            needs_exact_type(x)
    return bool(narrower.kind != dtype.kind or op.name.startswith("bitwise"))


def _is_computed_float(x: Any) -> bool:
    """The caller's data are not: they hold the same NaNs at every point of a fit."""
    source: Node | None
    if type(x) is Array:
        source = x.buffer
    elif type(x) is Scalar and type(x.node) is Node:
        source = x.node.args[0] if x.node.op == "load" else None
    else:
        return False
    return x.dtype.kind == "f" and (source is None or source.attr.role != "argument")


def _note_test(name: str, operands: list[Any]) -> None:
    frame, computed = now.interpreter.frame, list(filter(_is_computed_float, operands))
    real = frame.closure.real
    if computed and (not frame.internal or relays_tests(real.__module__, real.__name__)):
        if name not in SELF_TESTS or identical(*operands):
            now.interpreter.call(note_tested, (name, *computed), {})


def require_room(whole: Value, dtype: DType) -> None:
    """NumPy takes a Python int for an integer of this type only if it fits."""
    if dtype == np.int32 and type(whole) is Node and now.interpreter.frame.internal:
        return  # the library's own 32-bit indices fit, and its loops are spared the test
    if dtype.kind in "iu" and dtype != INT64:
        b, limits = now.builder, np.iinfo(dtype)
        fits = b.apply("greater_equal", whole, limits.min)
        if dtype.itemsize < 8:
            fits = b.apply("bitwise_and", fits, b.apply("less_equal", whole, limits.max))
        require(fits, OverflowError, f"Python integer {{}} out of bounds for {dtype}", whole)


def elementwise(op: Elementwise, operands: list[Any]) -> Any:
    """An operation from the table, on numbers and `Array`s."""
    b = now.builder
    if op.name in NAN_DROPPERS and now.interpreter.frames:
        _note_test(op.name, operands)
    operands = [x.read() if type(x) is Array and x.extents else as_scalar(x) for x in operands]
    try:
        *inputs, dtype = _signature(op, *map(_kind, operands))
    except TypeError as error:
        for x in operands:
            needs_exact_type(x)
        raise Raised(error) from None
    if dtype.kind in "iu" and op is not table.where:  # comparisons are exact, and `where` casts
        for x, wanted in zip(operands, inputs):
            if _kind(x) is int:
                require_room(x.node, wanted)

    def compute(*values: Value) -> Value:
        args = [
            converted(value, x.dtype, INT64 if _kind(x) is int and wanted.kind in "iu" else wanted)
            for value, x, wanted in zip(values, operands, inputs)
        ]
        if op.name == "power" and dtype.kind == "i":
            negative = "Integers to negative integer powers are not allowed."
            require(b.apply("greater_equal", args[1], 0), ValueError, negative)
        result = formulas.apply(b, op, *args)
        return narrowed(b.convert(result, scalar_type(dtype)), dtype)

    arrays = [x for x in operands if type(x) is Array]
    mixed = _stays_mixed(op, operands, dtype)
    if not arrays:
        return marked(scalar(compute(*[x.node for x in operands]), dtype), mixed)
    extents = broadcast_extents(*[x.extents for x in arrays])
    views: list[Any] = [stretched(x, extents) if type(x) is Array else x for x in operands]
    fullest = [x for x in arrays if x.ndim == len(extents) and 1 not in x.extents]
    by_columns = bool(fullest) and all(map(is_by_columns, fullest))
    order = -1 if by_columns else 1
    result = generate(
        extents[::order],
        dtype,
        lambda i: compute(*[x.element(i[::order]) if type(x) is Array else x.node for x in views]),
    )
    if by_columns:
        now.heap.from_columns.add(result.buffer)
        result = result.transposed()
    result.permuted = any(x.permuted and x.ndim > 1 for x in arrays)
    return marked(result, mixed)


def operate(ufunc: np.ufunc, operands: list[Any]) -> Any:
    """A Python operator. Between Python's own numbers it keeps Python's results and errors."""
    op = BY_FUNCTION[ufunc]
    if any(type(x) is Array for x in operands):
        return elementwise(op, operands)
    numbers = [as_scalar(x) for x in operands]
    return (elementwise if min(x.flavour for x in numbers) == NUMPY else _in_python)(op, numbers)


def _in_python(op: Elementwise, numbers: list[Scalar]) -> Any:
    if not op.name.startswith("bitwise"):
        numbers = [
            Scalar(converted(x.node, BOOL8, INT64), INT64, x.flavour) if x.dtype == BOOL8 else x
            for x in numbers
        ]
    if op.name in ("divide", "floor_divide", "remainder"):
        nonzero = now.builder.convert(numbers[1].node, BOOL)
        require(nonzero, ZeroDivisionError, "division by zero")
    inexact = False
    if all(x.dtype == INT64 for x in numbers) and op.name != "divide":
        numbers = _checked_integers(op.name, numbers)
        inexact = numbers[0].dtype == FLOAT64  # a power, which is an int unless it is negative
    result = elementwise(op, numbers)
    if op.name == "power" and result.dtype == FLOAT64:
        _check_float_power(
            *[converted(x.node, x.dtype, FLOAT64) for x in (*numbers, as_scalar(result))]
        )
    return marked(scalar(as_scalar(result).node, result.dtype, PYTHON), is_mixed(result) or inexact)


def _checked_integers(name: str, numbers: list[Scalar]) -> list[Scalar]:
    """Makes sure that an operation on Python ints raises where 64 bits would wrap."""
    b = now.builder
    x, y = (converted(n.node, INT64, INT64) for n in (numbers[0], numbers[-1]))
    safe: Value = True
    if name in ("add", "subtract", "multiply"):
        safe = b.fits(name, x, y)
    elif name in ("negative", "absolute") or (name == "floor_divide" and not at_most(0, y)):
        safe = b.fits("subtract", 0, x)
    elif name in ("left_shift", "right_shift"):
        require(b.apply("greater_equal", y, 0), ValueError, "negative shift count")
        if name == "left_shift":
            safe = b.apply("equal", b.apply("right_shift", b.apply(name, x, y), y), x)
    elif name == "power":
        floats = [b.convert(value, FLOAT) for value in (x, y)]
        whole = at_most(0, y)  # otherwise the result is a float, at least on some paths
        size = b.apply("absolute", b.apply("power", *floats))
        exact = b.apply("less", size, 2.0**63 - 4096 if whole else 2.0**53)
        require(b.apply("bitwise_or", b.apply("less", y, 0), exact), OverflowError, TOO_BIG)
        return numbers if whole else [Scalar(value, FLOAT64, PYTHON) for value in floats]
    require(safe, OverflowError, TOO_BIG)
    return numbers


def _check_float_power(x: Value, y: Value, result: Value) -> None:
    def holds(formula: Any) -> Value:
        return formulas.evaluate(now.builder, formula, x, y, result)

    require(
        holds(lambda x, y, r: ~((x == 0) & (y < 0))),
        ZeroDivisionError,
        "0.0 cannot be raised to a negative power",
    )
    real = holds(lambda x, y, r: ~((x < 0) & (np.floor(y) < y) & (x > -math.inf)))
    require(real, CompileError, "a negative number to a fractional power is complex")
    in_range = holds(lambda x, y, r: ~(np.isinf(r) & np.isfinite(x) & np.isfinite(y)))
    require(in_range, OverflowError, "Numerical result out of range")
