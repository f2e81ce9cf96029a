"""Runs the operation table's formulas on IR values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.ir.algebra import Algebra
from withgrad.ir.nodes import BOOL, FLOAT, FLOAT32, INT, TYPES, Value, is_float, type_of
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise, where
from withgrad.ops.overloaded import Overloaded

# Beside float32, a float64 in a formula can only have come from its constants.
_PRECEDENCE = {BOOL: 0, INT: 1, FLOAT: 2, FLOAT32: 3}
_SAME_ON_INTEGERS = ("floor", "ceil", "trunc", "rint")


def apply(builder: Algebra, op: Elementwise, *args: Value) -> Value:
    """An operation on operands of one type, expanded at once if it has no derivative to keep."""
    kind = type_of(args[-1])
    if op.expansion and op.name != "stop" and (not is_float(kind) or not any(op.partials)):
        return evaluate(builder, op.expansion, *args)
    if (
        not is_float(kind)
        and op.name in _SAME_ON_INTEGERS
        or kind is BOOL
        and op.name == "absolute"
    ):
        return args[0]
    return builder.apply(op.name, *args)


class Term(Overloaded):
    """An IR value in a formula."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: Algebra, value: Value) -> None:
        self.builder = builder
        self.value = value

    @property
    def dtype(self) -> np.dtype[Any]:
        return type_of(self.value)

    def _operator(self, ufunc: np.ufunc, *operands: Any) -> Term:
        return self._elementwise(BY_FUNCTION[ufunc], operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Term:
        return self._elementwise(BY_FUNCTION[ufunc], operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._elementwise(where, args) if function is np.where else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on its operands")

    def _elementwise(self, op: Elementwise, operands: tuple[Any, ...]) -> Term:
        builder, values = self.builder, [_value(x) for x in operands]
        condition = [builder.convert(values.pop(0), BOOL)] if op is where else []
        kind = max(map(type_of, values), key=_PRECEDENCE.__getitem__)
        if not is_float(kind) and isinstance(op.function, np.ufunc):
            dtypes = (kind,) * len(values)
            kind = TYPES[op.function.resolve_dtypes((*dtypes, None))[-2].kind]
        elif op.name == "chain" and not is_float(kind):
            kind = FLOAT
        return Term(
            builder, apply(builder, op, *condition, *[builder.convert(v, kind) for v in values])
        )


def _value(x: Any) -> Value:
    return x.value if isinstance(x, Term) else x.item() if isinstance(x, np.generic) else x


def evaluate(builder: Algebra, formula: Callable[..., Any], *args: Value) -> Value:
    return _value(formula(*[Term(builder, arg) for arg in args]))
