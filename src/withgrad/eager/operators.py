"""Operators in rewritten code, which follow the methods of the user's own classes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from withgrad.eager import labels, matrices
from withgrad.eager.leaks import note_text
from withgrad.eager.recording import apply_matmul
from withgrad.eager.rewrite import rewrite
from withgrad.eager.tracked import Tracked, TrackedArray, from_sequence, holds_tracked, lift
from withgrad.foreign import is_labelled, is_refused, is_sparse, refusal
from withgrad.ops.dispatch import is_masked
from withgrad.ops.overloaded import BINARY_OPERATORS, UNARY_OPERATORS
from withgrad.source import is_opaque

_NUMERIC = frozenset([Tracked, TrackedArray, np.ndarray, float, int, bool, np.float64, np.int64])


def own_method(x: Any, name: str) -> Any:
    """An operator's method, rewritten, if the user's class defines it."""
    method = None if type(x) in _NUMERIC else getattr(type(x), f"__{name}__", None)
    if type(method) is FunctionType and not is_opaque(method):
        return rewrite(method)
    return None


def shown(x: Any) -> Any:
    """What to write as text in place of a value that may be tracked."""
    if isinstance(x, tuple):
        return tuple(map(shown, x))
    return _Shown(x) if isinstance(lift(x), Tracked) else x


class _Shown:
    """A tracked value for `%`, which converts numbers to floats before it writes them."""

    def __init__(self, x: Tracked) -> None:
        self.x = lift(x)

    def __float__(self) -> float:
        return float(self.x.example)

    def __int__(self) -> int:
        return int(self.x)

    def __str__(self) -> str:
        return str(self.x)

    def __repr__(self) -> str:
        return repr(self.x)


def _formatted(template: str, values: Any) -> str:
    text = template % shown(values)
    for x in values if isinstance(values, tuple) else (values,):
        if isinstance(x, Tracked):
            note_text(text, x.read().levels)
    return text  # type: ignore[no-any-return]


def _on_objects(name: str, x: Any, y: Any) -> Any:
    if type(x) is str and name == "mod":
        return _formatted(x, y)
    if (is_masked(type(x)) or is_masked(type(y))) and holds_tracked((x, y)):
        return labels.masks().apply(getattr(operator, f"__{name}__"), x, y)
    forward = None if is_sparse(type(x)) else own_method(x, name)
    reflected = None if type(x) is type(y) or is_sparse(type(y)) else own_method(y, "r" + name)
    if forward is reflected is None and (is_sparse(type(x)) or is_sparse(type(y))):
        return matrices.operate(name, x, y)
    for own, other in (x, y), (y, x):
        if isinstance(other, Tracked) and is_refused(type(own)) and forward is reflected is None:
            raise refusal(type(own), f"an operand of `{name}`")
    if isinstance(x, np.ndarray) or isinstance(y, np.ndarray):  # it would convert a list itself
        x, y = (
            from_sequence(v) if type(v) in (list, tuple) and holds_tracked(v) else v for v in (x, y)
        )
    # An array handles any object itself, and a subclass's reflected method has the first turn.
    if (
        forward is reflected is None
        or isinstance(x, np.ndarray)
        or (reflected and isinstance(y, type(x)))
    ):
        return getattr(operator, f"__{name}__")(x, y)
    attempts = (
        (forward or getattr(type(x), f"__{name}__", None), x, y),
        (reflected or getattr(type(y), f"__r{name}__", None), y, x),
    )
    # A NumPy scalar would call the reflected method itself, as it was written. So would a float.
    yields = isinstance(x, np.generic) or (type(x) is Tracked and x.weak)
    for method, own, other in attempts[yields:]:
        result = NotImplemented if method is None else method(own, other)
        if result is not NotImplemented:
            return result
    raise TypeError(
        f"unsupported operand type(s) for {name}: {type(x).__name__!r} and {type(y).__name__!r}"
    )


def _binary(name: str) -> Callable[[Any, Any], Any]:
    function = getattr(operator, f"__{name}__")

    def operate(x: Any, y: Any) -> Any:
        if type(x) in _NUMERIC and type(y) in _NUMERIC:
            return function(x, y)
        return _on_objects(name, x, y)

    return operate


def _unary(name: str) -> Callable[[Any], Any]:
    function = getattr(operator, name)

    def operate(x: Any) -> Any:
        if type(x) not in _NUMERIC and is_sparse(type(x)):
            return matrices.operate(name, x)
        return (own_method(x, name) or function)(x)

    return operate


_general_matmul = _binary("matmul")


def _matmul(a: Any, b: Any) -> Any:
    """`a @ b`. A DataFrame would convert `b` without asking it first."""
    if type(a) not in _NUMERIC and isinstance(b, Tracked) and is_labelled(type(a)):
        return apply_matmul(a, b)
    return _general_matmul(a, b)


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _binary(name) for name in BINARY_OPERATORS},
    **{name: _unary(name) for name in UNARY_OPERATORS},
    "matmul": _matmul,
}
