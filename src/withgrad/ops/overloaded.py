"""The base of every stand-in for a NumPy value: operators that lead to the operation table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

# Python operator name -> the ufunc it means.
BINARY_OPERATORS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
UNARY_OPERATORS: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


class Overloaded:
    """A value whose arithmetic is recorded (eager mode) or staged (compiled mode)."""

    __slots__ = ()
    __pandas_priority__ = 5000

    def _operator(self, ufunc: np.ufunc, *operands: Any) -> Any:
        """A Python operator, which differs from its ufunc on Python's own numbers."""
        raise NotImplementedError

    def _elementwise(self, op: Any, operands: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def _primitive(self, op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return other // self, other % self


def _forward(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, *other: self._operator(ufunc, self, *other)


def _reflected(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: self._operator(ufunc, other, self)


for _name, _ufunc in (BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS).items():
    setattr(Overloaded, f"__{_name}__", _forward(_ufunc))
for _name, _ufunc in BINARY_OPERATORS.items():
    setattr(Overloaded, f"__r{_name}__", _reflected(_ufunc))
