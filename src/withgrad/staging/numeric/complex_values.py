"""Hands complex values to the rules in `ops/complex/`, which the interpreter then runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from withgrad.foreign import name_of
from withgrad.library.complex import numbers
from withgrad.ops import core, registry
from withgrad.ops.complex import leaves, pairs, rules
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise
from withgrad.ops.primitive import Primitive
from withgrad.staging.containers.columns import Fields, Layout
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.interpreter.known import adopt, is_static, natively, with_known_arrays
from withgrad.staging.interpreter.objects import call, to_array
from withgrad.staging.numeric import arrays
from withgrad.staging.values import (
    Array,
    Complex,
    Either,
    Scalar,
    Staged,
    as_scalar,
    is_number,
)


def is_python(x: Staged) -> bool:
    x = x.real if type(x) is Complex else x
    return is_number(x) and bool(as_scalar(x).flavour)


def _are_constants(operands: Iterable[Staged]) -> bool:
    parts = [part for x in operands for part in (x.parts if type(x) is Complex else (x,))]
    return all(is_number(part) and type(part) is not Scalar for part in parts)


def _folded(function: Callable[..., object], operands: Iterable[Staged]) -> Staged:
    return adopt(natively(function, *with_known_arrays(tuple(operands))))


def operate(name: str, ufunc: np.ufunc, operands: list[Staged]) -> Staged:
    """A Python operator, on numbers and arrays."""
    if _are_constants(operands):
        return _folded(getattr(operator, f"__{name}__"), operands)
    if name == "matmul":
        return apply(core.matmul, operands, {})
    op = BY_FUNCTION[ufunc]
    rule = numbers.operate if all(map(is_python, operands)) else rules.elementwise
    return call(rule, op, op.name, *operands)


def apply(op: Elementwise | Primitive, operands: Iterable[Staged], options: dict[str, Any]) -> Any:
    operands = [to_array(x) for x in operands]
    if isinstance(op, Primitive):
        return call(rules.primitive_rule(op), op, *operands, **options)
    if _are_constants(operands):
        return _folded(op.function, operands)
    return call(rules.elementwise, op, op.name, *operands)


def _has_complex_items(layout: Layout) -> bool:
    is_complex = type(layout) is Fields and layout.cls is Complex
    return is_complex or any(map(_has_complex_items, layout.parts()))


def is_among(values: Iterable[Staged]) -> bool:
    """Whether any of some arguments is complex, holds complex items, or asks for them."""
    for x in values:
        if type(x) is Either:
            found = is_among(x.options)
        elif isinstance(x, list | tuple):
            stored = stored_of(x)
            found = _has_complex_items(stored.layout) if stored else is_among(x)
        else:
            found = type(x) is Complex or pairs.names_complex_dtype(x)
        if found:
            return True
    return False


def form_of(function: Staged, stand_in: Any, args: tuple[Staged, ...], kwargs: Any) -> Any:
    """What to call in place of a stand-in, with these arguments."""
    if rules.STAND_INS.get(stand_in) is stand_in or not is_among((*args, *kwargs.values())):
        return stand_in
    if stand_in not in rules.STAND_INS:
        call(pairs.refuse, name_of(function).rstrip("_"))
    return rules.STAND_INS[stand_in]


def form_of_method(method: Any, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Any:
    if is_among((*args, *kwargs.values())) and method in registry.METHODS.values():
        return form_of(method, method, args, kwargs)
    return method


def part(z: Complex, name: str) -> Staged:
    """`z.real` or `z.imag`. NumPy's are strided, which decides what `ravel` shares."""
    x = getattr(z, name)
    if type(x) is Array:
        x = x.view(x.extents, x.steps)
        x.permuted = True
    return x


def write(target: Complex, value: Staged, put: Callable[[Staged, Staged], None]) -> None:
    sources = call(pairs.as_pair, to_array(value), pairs.part_dtype(target.dtype))
    for pair in zip(target.parts, sources):
        put(*pair)


def _complex(*args: Staged, **kwargs: Staged) -> Staged:
    if is_static((args, kwargs)):
        return adopt(natively(complex, *args, **kwargs))
    return call(numbers.complex_, *args, **kwargs)


def _making(make: Callable[..., Array]) -> Callable[..., Staged]:
    """`core.full` or `core.empty`, which take a dtype last."""

    def made(shape: Iterable[Staged], *args: Any) -> Staged:
        dtype = np.dtype(args[-1])
        if dtype.kind != "c":
            return make(shape, *args)
        part = pairs.part_dtype(dtype)
        fillers = [call(pairs.as_pair, value, part) for value in args[:-1]]
        return Complex(*[make(shape, *[pair[k] for pair in fillers], part) for k in (0, 1)])

    return made


def _cast(x: Staged, dtype: Any, order: str = "K") -> Staged:
    x, dtype = to_array(x), np.dtype(dtype)
    if dtype.kind == "c" or type(x) is Complex:
        return call(rules.cast, core.cast, x, dtype, order)
    return arrays.cast(x, dtype, order)


def _marks(items: list[Staged]) -> tuple[bool, ...] | None:
    marks = tuple([type(x) is Complex for x in items])
    return marks if any(marks) else None


def _partwise(function: Staged, x: Staged) -> Staged:
    if type(x) is not Complex:
        return call(function, x)
    return Complex(call(function, x.real), call(function, x.imag))


INTRINSICS: dict[object, Callable[..., Any]] = {
    complex: _complex,
    pairs.is_complex: lambda x: type(x) is Complex,
    pairs.is_python: is_python,
    leaves.partwise: _partwise,
    leaves.complex_marks: _marks,
    pairs.parts: operator.attrgetter("parts"),
    pairs.joined: Complex,
    core.is_scalar: lambda x: is_number(x.real if type(x) is Complex else x),
    core.full: _making(arrays.full),
    core.empty: _making(arrays.empty),
    core.cast: _cast,
}
