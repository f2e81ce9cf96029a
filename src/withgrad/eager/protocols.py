"""Python's operators and NumPy's hooks on tracked values. These work without rewriting."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from withgrad.eager import labels
from withgrad.eager.calls import call, call_stand_in
from withgrad.eager.graph import STORE, Node, watcher
from withgrad.eager.leaks import note_text
from withgrad.eager.recording import (
    COMMON_OPERANDS,
    apply_elementwise,
    apply_matmul,
    apply_primitive,
)
from withgrad.eager.refusals import no_derivative, tracked_argument, would_drop
from withgrad.eager.ties.failures import FAILURES, note_failure
from withgrad.eager.ties.log import WATCHED
from withgrad.eager.tracked import Tracked, TrackedArray, promoted, wrap
from withgrad.errors import Refusal
from withgrad.foreign import is_labelled, name_of
from withgrad.library.basics import tied_at_zero
from withgrad.ops import registry
from withgrad.ops.elementwise import BY_FUNCTION
from withgrad.ops.overloaded import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from withgrad.trees import leaves, tree_map

# Operators. Python's own compute the values, so a weak scalar behaves exactly as a float does.


def _binary(name: str, ufunc: np.ufunc, reflected: bool) -> Callable[[Any, Any], Any]:
    op, function = BY_FUNCTION.get(ufunc), getattr(operator, f"__{name}__")
    is_differentiable = op is not None and None not in op.partials and not reflected
    is_differentiable = is_differentiable and op not in WATCHED

    def method(self: Tracked, other: Any) -> Any:
        kind = type(other)
        if kind is type(self) and is_differentiable and kind in COMMON_OPERANDS:
            if not (self.weak or other.weak or watcher.get()):  # the commonest case, cut short
                left, right = self.read(), other.read()
                try:
                    return wrap(Node(op, function(left.value, right.value), (left, right)))
                except FAILURES:
                    note_failure(function, (self, other), {})
                    raise
        if kind not in COMMON_OPERANDS:
            is_array = hasattr(other, "__len__") or hasattr(other, "__array__")
            if isinstance(other, str) or not (is_array or np.isscalar(other)):
                return NotImplemented
            if getattr(other, "__array_ufunc__", True) is None:
                return NotImplemented
        operands = (other, self) if reflected else (self, other)
        return apply_matmul(*operands) if op is None else apply_elementwise(op, function, operands)

    return method


def _unary(name: str, ufunc: np.ufunc) -> Callable[[Any], Any]:
    op, function = BY_FUNCTION[ufunc], getattr(operator, name)
    return lambda self: apply_elementwise(op, function, (self,))


_SQUARE = BY_FUNCTION[np.square]
_general_power = _binary("pow", np.power, False)


def _power(self: Tracked, exponent: Any) -> Any:
    if type(exponent) is int and exponent == 2:
        return apply_elementwise(_SQUARE, lambda x: x**2, (self,))
    return _general_power(self, exponent)


def _in_place(name: str) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def update(self: TrackedArray, other: Any) -> Any:
        if type(other) not in COMMON_OPERANDS and is_labelled(type(other)):
            return labels.run("update", function, getattr(operator, f"__i{name}__"), self, other)
        result = function(self, other)
        if result.shape != self.shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {self.shape} "
                f"doesn't match the broadcast shape {result.shape}"
            )
        self.write(STORE, ..., result)
        return self

    return update


def _round(self: Tracked, ndigits: int | None = None) -> Any:
    rounded = _on_value(round)(self, ndigits)
    tied_at_zero(rounded, self, ndigits or 0)
    return rounded


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tracked, *args: Any) -> Any:
        shown = self.presented(self.contents()) if isinstance(self, TrackedArray) else self.example
        value = function(shown, *args)
        if isinstance(value, str):
            note_text(value, self.read().levels)
        elif watch := watcher.get():
            watch("floor", (self,), value)
        return value

    return method


for _name, _ufunc in (BINARY_OPERATORS | COMPARISONS).items():
    setattr(Tracked, f"__{_name}__", _binary(_name, _ufunc, False))
for _name, _ufunc in BINARY_OPERATORS.items():
    setattr(Tracked, f"__r{_name}__", _binary(_name, _ufunc, True))
    setattr(TrackedArray, f"__i{_name}__", _in_place(_name))
for _name, _ufunc in UNARY_OPERATORS.items():
    setattr(Tracked, f"__{_name}__", _unary(_name, _ufunc))
for _constant in (int, str, repr, format, math.trunc):
    setattr(Tracked, f"__{_constant.__name__}__", _on_value(_constant))
Tracked.__round__ = _round  # type: ignore[attr-defined]
Tracked.__floor__ = lambda self: int(np.floor(self))  # type: ignore[attr-defined]
Tracked.__ceil__ = lambda self: int(np.ceil(self))  # type: ignore[attr-defined]
Tracked.__bool__ = lambda self: bool(self != 0)  # type: ignore[attr-defined]
Tracked.__pow__ = _power  # type: ignore[operator]


# NumPy's functions and an array's attributes are answered from the library.


def _array_ufunc(self: Tracked, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method == "__call__" and not kwargs:
        if op := BY_FUNCTION.get(ufunc):
            return apply_elementwise(op, ufunc, inputs)
        if ufunc is np.matmul:
            return apply_matmul(*inputs)
    registry.load_library()
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    targets = inputs[:1] if method == "at" else kwargs.get("out", ())
    into_plain = any(isinstance(x, np.ndarray) and x.dtype.kind in "fc" for x in targets)
    if into_plain and promoted.get() is None:
        return _on_plain_values(function, inputs, kwargs, lambda: would_drop("array"))
    if method == "__call__" and (ufunc in BY_FUNCTION or kwargs):
        function = ufunc.__call__
    elif "out" in kwargs:
        (kwargs["out"],) = targets
    return _function_call(function, inputs, kwargs)


def _function_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    registry.load_library()
    if function is np.may_share_memory:
        return function(*[x.example if isinstance(x, Tracked) else x for x in args], **kwargs)
    stand_in = registry.substitute(function)
    if stand_in is not None:
        return call(call_stand_in, function, stand_in, *args, **kwargs)
    return _on_plain_values(
        function,
        args,
        kwargs,
        lambda: no_derivative(name_of(function), tracked_argument(args, kwargs)),
    )


def _on_plain_values(function: Any, args: Any, kwargs: Any, refusal: Callable[[], Refusal]) -> Any:
    """After their block, tracked values convert like plain ones."""
    tracked = [x for x in leaves((args, kwargs)) if isinstance(x, Tracked)]
    if not tracked or any(x.is_open for x in tracked):
        raise refusal()
    args, kwargs = tree_map(
        lambda x: x.escape("array") if isinstance(x, Tracked) else x, (args, kwargs)
    )
    return function(*args, **kwargs)


_EXAMPLE = np.zeros(0)


def _attribute(name: str, x: Tracked) -> Any:
    registry.load_library()
    if name in registry.PROPERTIES:
        return call(registry.PROPERTIES[name], x)
    if (np.ndarray, name) in registry.METHODS:
        stand_in = MethodType(registry.METHODS[np.ndarray, name], x)
        return functools.partial(call, call_stand_in, getattr(_EXAMPLE, name, stand_in), stand_in)
    found = getattr(x.example, name)
    if name == "is_integer":
        return lambda: bool(np.isfinite(x.example) and np.remainder(x, 1) == 0)
    if name in ("strides", "flags", "setflags"):
        return found
    if x.is_open:
        raise no_derivative(f"the array attribute `{name}`")
    return getattr(x.escape("array"), name)


def _set_attribute(name: str, x: Tracked, value: Any) -> None:
    raise Refusal(
        f"withgrad cannot follow an assignment to the attribute `{name}` of a tracked array",
        "make a new array, as with x = x.reshape(...), or assign to x[...]",
    )


_HOOKS: dict[str, Any] = {
    "__array_ufunc__": _array_ufunc,
    "__array_function__": lambda self, f, types, args, kwargs: _function_call(f, args, kwargs),
    "_elementwise": lambda self, op, operands: apply_elementwise(op, op.function, operands),
    "_primitive": lambda self, op, operands, options: apply_primitive(op, operands, options),
}
for _name, _hook in _HOOKS.items():
    setattr(Tracked, _name, _hook)
# Properties, because a `__getattr__` would slow down every other attribute of a tracked value.
for _name in {*dir(np.ndarray), *dir(float)} - set(dir(Tracked)):
    if not _name.startswith("_"):
        setattr(Tracked, _name, property(functools.partial(_attribute, _name)))
for _name in ("shape", "dtype", "flat", "real"):
    _setter = functools.partial(_set_attribute, _name)
    setattr(TrackedArray, _name, getattr(TrackedArray, _name).setter(_setter))
