"""What a solver may ask about the derivatives being taken of its values.

A solver's choices, such as its steps, carry no derivative, but they have to suit the derivative as
well as the value. These are the answers for plain values; each mode has its own for tracked ones.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop

T = TypeVar("T")
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")
_SIGNS = ("sign", "signbit", "heaviside")
_QUOTIENTS, _ROUNDINGS = ("floor_divide", "remainder", "fmod"), ("floor", "ceil", "trunc", "rint")
_CHOICES, _SIZES = ("maximum", "minimum", "fmax", "fmin"), ("absolute", "fabs")
_JUMPS = frozenset([*_COMPARISONS, *_SIGNS, *_QUOTIENTS, *_ROUNDINGS, "copysign"])
POWERS, _LOGS = ("power", "float_power"), ("log", "log2", "log10")
SINGULAR = frozenset([*POWERS, *_LOGS, "divide", "reciprocal", "tan", "arctan2"])
_GOLDEN = (math.sqrt(5) - 1) / 2
listener: ContextVar[Callable[[Array, Array], None] | None] = ContextVar("listener", default=None)
cuts: ContextVar[Callable[[Array, Array], None] | None] = ContextVar("cuts", default=None)


def varies(x: Array) -> bool:
    """Whether a derivative may pass through `x`."""
    return False


def rate(x: Array) -> Array:
    """The derivative of `x` as all tracked inputs move by their `drift`. It is itself constant."""
    return np.zeros_like(x)[()]


def orders() -> int:
    """How many derivatives, one of another, to be ready for."""
    return 0


def steering(function: Callable[[], T]) -> T:
    """`function()`, whose derivative in the open block only proposes moves; its value judges."""
    return function()


def is_steering() -> bool:
    """Whether no result depends on the derivative's accuracy. Only compiled code can tell."""
    return False


def arity(function: Callable[..., object]) -> int:
    """How many positional parameters a callback names."""
    parameters = inspect.signature(function).parameters.values()
    return sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


def aside(search: Callable[[], T]) -> T:
    """`search()`, of which only constants are kept. So no tie that it meets needs a second look."""
    return search()


def switched(function: Callable[[Array], T], x: Array) -> tuple[T, Array | None, Array]:
    """`function(x)`, with news of the comparisons and roundings of tracked values that it made.

    The first is a number that changes when any of their outcomes does, or None if there can be
    none. The second is one over how far the inputs would have to drift to change one.
    """
    return function(x), None, 0.0


def chose(outcome: Array, grounds: Array) -> None:
    """Tells `switched` of whole numbers that were chosen out of its sight, on some `grounds`."""
    if listen := listener.get():
        listen(outcome, grounds)


def sounded(function: Callable[[Array], T], x: Array, in_rate: bool) -> tuple[T, Array | None]:
    """`function(x)`, and the sum of the logarithms of its tracked divisors, or the rate of that.

    A formula with no switch can jump only where this has a pole. It is None if there can be none.
    """
    return function(x), None


def cut(y: Array, x: Array) -> None:
    """Tells `sounded` of a formula that is cut along the negative axis, as `arctan2(y, x)` is."""
    if listen := cuts.get():
        listen(y, x)


def constant(function: Callable[[Array], Array], x: Array) -> Array:
    """`stop(function(x))`. Compiled, the solvers inside it then take no care of derivatives."""
    return stop(function(x))


def unwatched(solve: Callable[[], T]) -> T:
    """`solve()`, of which no `switched` or `sounded` around it notices anything."""
    return solve()


def is_switch(operation: str, orders: int) -> bool:
    """A kink matters only to second derivatives."""
    return operation in _JUMPS or (orders > 1 and operation in (*_CHOICES, *_SIZES))


def margin(operation: str, *operands: Array) -> tuple[Array, Array]:
    """For an operation that jumps: which of its pieces it is on, and the way to the next."""
    x = operands[1 if operation == "copysign" else 0]
    if operation in (*_COMPARISONS, *_CHOICES):
        x = x - operands[1]
    if operation in (*_COMPARISONS, *_CHOICES, *_SIGNS, *_SIZES, "copysign"):
        return np.sign(stop(x)), x
    x = x / operands[1] if operation in _QUOTIENTS else x + 0.5 if operation == "rint" else x
    return np.floor(stop(x)), x - np.rint(stop(x))


def divisor(operation: str, *operands: Array) -> Array:
    """For an operation in `SINGULAR`: a number that is zero where it is singular."""
    x = operands[1 if operation == "divide" else 0]
    if operation == "arctan2":
        return np.where(stop(operands[1]) < 0, x, x * np.copysign(1.0, stop(x)) + operands[1])
    if operation in POWERS:
        return np.where(stop(operands[1]) < 0, x, 1.0)
    return np.cos(x) if operation == "tan" else x


def margin_of_choice(outcome: Array, rates: Array) -> tuple[Array, Array]:
    """A number that changes with any part of an outcome, and its nearness, taken at the worst."""
    side = np.sum(np.ravel(outcome) * np.sqrt(2.0 + np.arange(np.size(outcome))))
    return side, np.float64(np.inf if np.any(rates != 0) else 0.0)


def drift(value: Array, number: Array) -> Array:
    """How fast the input element with some number moves: at its own scale, and unlike the rest."""
    turn = (number + 1) * _GOLDEN
    return np.maximum(np.abs(value), 1.0) * (0.5 + turn - np.floor(turn))
