"""Python's operators and truth, on staged values."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir.nodes import BOOL, FLOAT64, INT64, Value
from withgrad.ops import core
from withgrad.ops.overloaded import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from withgrad.staging import prelude
from withgrad.staging.boundary import labelled, masks
from withgrad.staging.containers.inner_lists import inner_list_of
from withgrad.staging.containers.items import change_natively, length, set_item
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import NeedsKnownValue, Raised, now, refuse_unless, require
from withgrad.staging.control.branches import branch, distribute
from withgrad.staging.interpreter.known import adopt, deferred, is_static, natively
from withgrad.staging.interpreter.objects import (
    CONTAINERS,
    call,
    computed_outside,
    is_callers_mapping,
    refuse_foreign,
    special_method,
    to_array,
)
from withgrad.staging.numeric import arithmetic, arrays, complex_values, flavours, indexing
from withgrad.staging.numeric.layout import note_layout
from withgrad.staging.values import (
    UNBOUND,
    Array,
    Complex,
    Deferred,
    Dynamic,
    Either,
    Held,
    Range,
    Rng,
    Scalar,
    Staged,
    as_index,
    as_scalar,
    boolean,
    integer,
    is_number,
    needs_exact_type,
    python_type,
)

_UFUNCS = BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS
_NEVER_A_NUMBER = (type(None), str, bytes, dict, set, frozenset, slice)
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def truth(x: Staged) -> Value:
    b = now.builder
    if type(x) is bool:
        return x
    if type(x) is Either:
        return as_scalar(distribute(lambda option: boolean(truth(option)), x)).node
    if type(x) is Complex:
        return truth(operate("ne", x, 0))
    if type(x) is Array:
        ambiguous = "The truth value of an array with more than one element is ambiguous."
        require(b.apply("equal", b.product(x.extents), 1), ValueError, ambiguous)
        return b.convert(x.read().element((0,) * x.ndim), BOOL)
    if type(x) is Scalar:
        return b.convert(x.node, BOOL)
    if type(x) is Held:
        return truth(now.interpreter.compute(bool, x))
    if special_method(x, "__bool__"):
        return truth(call(special_method(x, "__bool__")))
    if type(x) is Deferred and x.kind is str:
        raise NeedsKnownValue("text made from run-time values is tested", "test the values")
    if isinstance(x, list | dict | Range) or special_method(x, "__len__"):
        return truth(length(x))
    return type(x) is Rng or natively(bool, x)


def operate(name: str, *operands: Staged) -> Any:
    """A Python operator, by the name of its method."""
    kinds = set(map(type, operands))
    if Either in kinds:
        return distribute(functools.partial(operate, name), *operands)
    if not kinds <= {Scalar, Array, Complex, int, float}:
        result = _on_objects(name, operands)
        if result is not NotImplemented:
            return result
    if kinds & {Scalar, Array, Complex} and complex_values.is_among(operands):
        return complex_values.operate(name, _UFUNCS[name], [to_array(x) for x in operands])
    if Scalar not in kinds and Array not in kinds:
        return adopt(natively(getattr(operator, f"__{name}__"), *operands))
    if name == "pow" and now.plan.exact_numbers and set(map(python_type, operands)) == {int}:
        return _power_of_ints(*operands)
    if name == "matmul":
        return call(core.matmul, *operands)
    result = arithmetic.operate(_UFUNCS[name], [to_array(x) for x in operands])
    if type(result) is Scalar and flavours.may_be_pythons(operands):
        flavours.require_alike(name, operands, result)
        result.may_be_python = True
    elif not now.interpreter.frame.internal:
        note_layout(result, operands)
    return result


def _power_of_ints(base: Staged, exponent: Staged) -> Any:
    b, power = now.builder, as_index(exponent)
    return branch(
        b.apply("less", power, 0),
        lambda: operate("pow", call(float, base), exponent),
        lambda: arithmetic.operate(np.power, [base, integer(b.apply("maximum", power, 0))]),
    )


def _on_objects(name: str, operands: tuple[Staged, ...]) -> Any:
    if Held in map(type, operands):
        return now.interpreter.compute(getattr(operator, f"__{name}__"), *operands)
    if masks.is_among(operands) and masks.is_computed(operands):
        return masks.call_rule(getattr(operator, f"__{name}__"), operands, {})
    if labelled.is_among(operands):
        return labelled.operate(name, operands)
    x, y = operands[0], operands[-1]
    for own, other, method in ((x, operands[1:], name), (y, (x,), _MIRRORED.get(name, "r" + name))):
        found = special_method(own, f"__{method}__")
        result = call(found, *other) if found else NotImplemented
        if result is not NotImplemented:
            return result
    if name in ("eq", "ne") and any(map(_is_equal_only_to_itself, operands)):
        if all(_is_equal_only_to_itself(v) or _is_plain_constant(v) for v in operands):
            return computed_outside(getattr(operator, name), *operands)
    for operand in operands:
        refuse_foreign(operand)
    if Array in map(type, operands) and any(special_method(v, "__array__") for v in operands):
        return operate(name, *map(to_array, operands))
    for operand in operands:
        if isinstance(operand, prelude.StandIn):
            raise CompileError(
                f"compiled code has no such operator for this {operand.stands_for.__name__}",
                operand.way_out,
            )
    if name in ("eq", "ne"):
        if name == "ne" and special_method(x, "__eq__"):
            return negate(operate("eq", x, y))
        if (
            dataclasses.is_dataclass(x)
            and type(x) is type(y)
            and type(x).__eq__ is not object.__eq__
        ):
            names = [field.name for field in dataclasses.fields(x) if field.compare]
            return operate(name, *[tuple([getattr(v, n) for n in names]) for v in operands])
        if id(x) in now.heap.births and type(x).__eq__ is object.__eq__:
            now.heap.is_same(x, y)
    kinds = [python_type(operand) for operand in operands]
    if name in _MIRRORED and Deferred in map(type, operands):
        raise NeedsKnownValue("text made from run-time values is compared", "compare the values")
    numeric = [is_number(v) or type(v) in (Array, Complex) for v in operands]
    if kinds[0] is str and name in ("mod", "add", "mul") and not is_static(operands):
        return deferred(str, getattr(operator, name), operands)
    if name in ("eq", "ne") and numeric[0] != numeric[1] and not is_static(operands):
        return _equality_of_unlike(name, *(operands if numeric[0] else operands[::-1]))
    if isinstance(x, list | tuple) and isinstance(y, list | tuple) and not is_static(operands):
        if name in _MIRRORED and isinstance(x, list) == isinstance(y, list):
            return call(prelude.compare_sequences, getattr(operator, name), x, y)
        if name == "add" and type(x) is type(y) and (stored_of(x) or stored_of(y)):
            return call(prelude.joined, x, y)
    if name == "mul" and np.ndarray not in kinds and {list, tuple} & set(kinds):
        items, count = (x, y) if isinstance(x, list | tuple) else (y, x)
        if type(count) is Scalar or stored_of(items):
            return call(prelude.repeated, items, count)
    is_numpys = any(issubclass(kind, np.ndarray | np.generic) for kind in kinds)
    accepted = (list, tuple, range) if is_numpys else ()
    if any(type(v) in (Scalar, Array, Complex) for v in operands) and not all(
        n or issubclass(kind, accepted) for n, kind in zip(numeric, kinds)
    ):
        for kind, is_numeric in zip(kinds, numeric):
            if not is_numeric and kind.__module__ != "builtins" and hasattr(kind, f"__r{name}__"):
                raise CompileError(
                    f"compiled code cannot do arithmetic with a {kind.__name__}",
                    "convert it to a float first",
                )
        raise Raised(
            TypeError(
                f"unsupported operand type(s): {' and '.join(repr(k.__name__) for k in kinds)}"
            )
        )
    return NotImplemented


def _is_equal_only_to_itself(x: Staged) -> bool:
    """Whether it is one of the caller's functions, classes or objects, with no `__eq__`."""
    is_callers = id(x) in now.inputs.paths and not isinstance(x, Dynamic)
    return is_callers and type(x).__eq__ is object.__eq__


def _is_plain_constant(x: Staged) -> bool:
    return is_static(x) and id(x) not in now.heap.births


def _equality_of_unlike(name: str, number: Any, other: object) -> Any:
    """`==` or `!=` of a number or array with something else."""
    kind, is_numpy = python_type(other), issubclass(python_type(number), np.ndarray | np.generic)
    if issubclass(kind, list | tuple | range):
        return operate(name, number, to_array(other)) if is_numpy else name == "ne"
    if not (issubclass(kind, _NEVER_A_NUMBER) or kind.__eq__ in (object.__eq__, type.__eq__)):
        if not (special_method(other, "__eq__") or dataclasses.is_dataclass(kind)):
            raise CompileError(
                f"compiled code cannot compare a number with a {kind.__name__}",
                "convert it with float() outside the compiled function",
            )
    if type(number) in (Array, Complex) and number.ndim:
        return arrays.full(number.shape, name == "ne", bool)
    return name == "ne"


def _can_accumulate(x: Array, y: Staged) -> bool:
    """Whether `x += y` needs no temporary sum to round, or fail, as it does in NumPy."""
    if x.dtype not in (FLOAT64, INT64) or not (is_number(y) or type(y) is Array):
        return False
    addend = y if type(y) is Array else as_scalar(y)
    return bool(addend.ndim <= x.ndim and np.can_cast(addend.dtype, x.dtype))


def update(name: str, x: Staged, y: Staged) -> Any:
    """`x op= y`."""
    if Either in (type(x), type(y)):
        return distribute(functools.partial(update, name), x, y)
    if x is np.ma.masked if masks.is_among((x,)) else masks.is_among((y,)) and is_number(x):
        return operate(name, x, y)
    if labelled.is_among((x, y)):
        return labelled.update(name, x, y)
    if type(x) is Complex and type(y) is Complex and x.ndim and name in ("add", "sub"):
        update(name, x.real, y.real)  # as sums, which a loop can reduce
        update(name, x.imag, y.imag)
        return x
    if type(x) is Array and name in ("add", "sub") and _can_accumulate(x, y):
        addend = y if name == "add" else operate("neg", arrays.cast(y, x.dtype))
        indexing.put(x, [Ellipsis], addend, adds=True)
        return x
    if type(x) is Array or (type(x) is Complex and type(x.real) is Array):
        result = operate(name, x, y)
        if not np.can_cast(result.dtype, x.dtype, "same_kind"):
            needs_exact_type(y)
            raise Raised(TypeError(f"Cannot cast the output from {result.dtype!r} to {x.dtype!r}"))
        if result.ndim > x.ndim:
            raise Raised(ValueError("non-broadcastable output operand"))
        set_item(x, Ellipsis, result)
        return x
    if special_method(x, f"__i{name}__"):
        return call(special_method(x, f"__i{name}__"), y)
    if (
        isinstance(x, list)
        and name == "add"
        and issubclass(python_type(y), np.ndarray | np.generic)
    ):
        return operate(name, x, y)  # NumPy's reflected operator comes first
    if type(x) is list and name == "add":
        call(prelude.extend, x, y)
        return x
    if isinstance(x, CONTAINERS):
        return change_natively(x, getattr(operator, f"__i{name}__"), y)
    return operate(name, x, y)


def contains(container: Staged, item: Staged) -> Any:
    if Either in (type(container), type(item)):
        return distribute(contains, container, item)
    if type(container) is Held or type(item) is Held:
        return now.interpreter.compute(operator.contains, container, item)
    if is_callers_mapping(container, "__contains__") and is_static(item):
        return computed_outside(operator.contains, container, item)
    if labelled.is_among([container]):
        return labelled.contains(container, item)
    if special_method(container, "__contains__"):
        return call(special_method(container, "__contains__"), item)
    if type(container) in (Array, Complex):
        return call(np.any, operate("eq", container, item))
    is_plain_key = is_static(item) or _is_equal_only_to_itself(item)
    if isinstance(container, set | frozenset) and _is_equal_only_to_itself(item):
        return natively(operator.contains, container, item)
    if isinstance(container, dict) and is_plain_key and isinstance(item, Hashable):
        now.inputs.pin_key(item)
        return distribute(lambda value: value is not UNBOUND, container.get(item, UNBOUND))
    if is_static((container, item)):
        return natively(operator.contains, container, item)
    if python_type(container) is str:
        raise NeedsKnownValue("text is searched for a run-time value", "test the values")
    return call(prelude.contains, container, item)


def _note_test_for(marker: Staged, x: Either, holds: Value) -> None:
    nones = {k for k, option in enumerate(x.options) if option is marker}
    arms = (x.tag, set(range(len(x.options))) - nones), (x.tag, nones)
    now.heap.tests[holds], now.heap.tests[now.builder.apply("invert", holds)] = arms, arms[::-1]


def _is_same_number(x: Value, y: Value) -> bool:
    b = now.builder
    has_number = b.apply("bitwise_or", b.apply("equal", x, x), b.apply("equal", y, y))
    refuse_unless(
        b.apply("bitwise_and", b.apply("not_equal", x, y), has_number),
        "whether two equal numbers, or two NaNs, are one object is not known in compiled code",
        "compare with `==`, by position, or with np.isnan",
    )
    return False


def is_same(x: Any, y: Staged) -> Any:
    if Either in (type(x), type(y)):
        result = distribute(is_same, x, y)
        if (y is None or masks.is_among([y])) and type(result) is Scalar:
            _note_test_for(y, x, result.node)
        return result
    if python_type(x) is python_type(y) and python_type(x) in (bool, np.bool_):
        return operate("eq", x, y)
    if type(x) is Complex and type(y) is Complex and x is not y:
        return is_same(x.real, y.real) and is_same(x.imag, y.imag)
    if type(x) is Array and type(y) is Array and x is not y:
        now.builder.emit("note", (x.buffer, y.buffer), attr="differ")
    if Scalar in (type(x), type(y)) and x is not y and python_type(x) is python_type(y):
        return _is_same_number(as_scalar(x).node, as_scalar(y).node)
    a, b = inner_list_of(x), inner_list_of(y)
    if a and b and a.arena is b.arena:
        return boolean(now.builder.apply("equal", a.number, b.number))
    return now.heap.is_same(x, y)


def negate(x: Staged) -> Any:
    return boolean(now.builder.apply("invert", truth(x)))
