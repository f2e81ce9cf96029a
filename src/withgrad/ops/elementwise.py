"""The table of elementwise operations and their partial derivatives.

A partial is a function of the result and the operands, written in operations from this same table,
so higher derivatives follow. It may return a boolean, for a derivative that is 0 or 1. `None`
marks an operand in which the result is piecewise constant. An operation also declares its
`continuity`; one that does not counts as a possible jump.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops.continuity import JUMP, KINK, POSSIBLE_JUMP, SMOOTH, Continuity
from withgrad.ops.overloaded import Overloaded

Formula = Callable[..., Any]
LN2, LN10 = math.log(2), math.log(10)


@dataclass(frozen=True)
class Undefined:
    """The partial for an operand in which no derivative is known. All of these are equal."""

    function: str = field(default="", compare=False)
    position: int = field(default=0, compare=False)

    def __call__(self, ans: object, *operands: object) -> NoReturn:
        raise Refusal(
            f"withgrad has no derivative of `{self.function}` in its argument {self.position + 1}",
            "hold that argument constant, or give the derivative with wg.custom_gradient",
        )


undefined = Undefined()


class Elementwise:
    """One operation. `expansion` spells it in others that compile to faster code.

    With `at_zero_of`, it is smooth except where the operand in that position is zero.
    """

    __slots__ = ("at_zero_of", "continuity", "expansion", "function", "name", "partials")

    def __init__(
        self,
        name: str,
        function: Any,
        partials: tuple[Formula | None, ...],
        expansion: Formula | None,
    ) -> None:
        self.name = name
        self.function = function
        self.partials = tuple(
            [Undefined(name, k) if p == undefined else p for k, p in enumerate(partials)]
        )
        self.expansion = expansion
        self.continuity: Continuity = POSSIBLE_JUMP if any(partials) else JUMP
        self.at_zero_of: int | None = None

    def __call__(self, *operands: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Overloaded):
                return operand._elementwise(self, operands)
        return self.function(*operands)

    def __repr__(self) -> str:
        return f"<operation {self.name}>"


BY_NAME: dict[str, Elementwise] = {}
BY_FUNCTION: dict[Any, Elementwise] = {}


def define(
    function: Any, *partials: Formula | None, expansion: Formula | None = None
) -> Elementwise:
    """Adds a NumPy or SciPy ufunc to the table; compiled code can call any of them."""
    name = function.__name__.lstrip("_")
    if name in BY_NAME:  # SciPy has its own expm1, log1p, cbrt, ...
        name += "_scipy"
    op = Elementwise(name, function, partials, expansion)
    BY_NAME[name] = BY_FUNCTION[function] = op
    return op


def declare(continuity: Continuity, *functions: Formula, at_zero_of: int | None = None) -> None:
    """States the continuity of some functions that are in the table."""
    for function in functions:
        op = function if isinstance(function, Elementwise) else BY_FUNCTION[function]
        op.continuity, op.at_zero_of = continuity, at_zero_of


def one(ans: Any, *operands: Any) -> int:
    return 1


def minus_one(ans: Any, *operands: Any) -> int:
    return -1


# Operations that are not ufuncs


def _where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)[()]


_vdot = np.vdot.__wrapped__  # type: ignore[attr-defined]  # without the cost of dispatch


def _chain(cotangent: Any, partial: Any) -> Any:
    """Multiplication in the chain rule: zero times infinity or NaN is zero."""
    product = cotangent * partial
    probe = _vdot(product, product) if type(product) is np.ndarray else product
    if probe == probe:
        return product
    return _where((cotangent == 0) | (partial == 0), 0.0, product)


def _stop(x: Any) -> Any:
    """`x`, constant to every derivative."""
    return x.copy() if isinstance(x, np.ndarray) else x


def _graft(value: Any, carrier: Any) -> Any:
    """The value of the first operand with the derivatives of the second, of the same shape."""
    return _stop(value)


def _weigh(x: Any, weight: Any) -> Any:
    """An output times its cotangent, which counts as constant although it may itself be tracked."""
    return x * weight


weigh = define(_weigh, lambda ans, x, weight: weight, None, expansion=lambda x, weight: x * weight)
where = define(_where, None, lambda ans, c, x, y: c != 0, lambda ans, c, x, y: c == 0)
chain = define(_chain, lambda ans, g, p: p, lambda ans, g, p: g)
stop = define(_stop, None, expansion=lambda x: x)
graft = define(_graft, None, one, expansion=lambda value, carrier: value)
declare(SMOOTH, weigh, where, chain, graft)  # `where` jumps only if its condition does


def pull_back(cotangent: Any, partial: Any) -> Any:
    """One step of the chain rule."""
    if type(partial) is int and abs(partial) == 1:
        return cotangent if partial == 1 else -cotangent
    if type(partial) is bool or getattr(partial, "dtype", None) == np.bool_:
        return where(partial, cotangent, 0.0)
    return chain(cotangent, partial)


# Arithmetic

define(np.add, one, one)
define(np.subtract, one, minus_one)
define(np.negative, minus_one)
define(np.positive, one, expansion=lambda x: x)
define(np.conjugate, one, expansion=lambda x: x)
define(np.multiply, lambda ans, x, y: y, lambda ans, x, y: x)
define(np.divide, lambda ans, x, y: 1.0 / y, lambda ans, x, y: chain(-ans, 1.0 / y))
define(np.reciprocal, lambda ans, x: -ans * ans)
define(np.square, lambda ans, x: x + x, expansion=lambda x: x * x)
define(np.sqrt, lambda ans, x: 0.5 / ans)
define(np.cbrt, lambda ans, x: 1.0 / (3.0 * ans * ans))
define(np.remainder, one, lambda ans, x, y: -np.floor_divide(x, y))
define(np.fmod, one, lambda ans, x, y: np.rint((ans - x) / y))
define(np.hypot, lambda ans, x, y: chain(x, 1.0 / ans), lambda ans, x, y: chain(y, 1.0 / ans))
for _power in (np.power, np.float_power):
    define(
        _power,
        lambda ans, x, y: chain(y * 1.0, np.power(x, y - 1.0)),
        lambda ans, x, y: chain(ans, np.log(x)),
    )
declare(SMOOTH, np.add, np.subtract, np.negative, np.positive, np.conjugate, np.multiply)
declare(SMOOTH, np.square, np.hypot)
declare(KINK, np.sqrt, np.cbrt, at_zero_of=0)
declare(POSSIBLE_JUMP, np.divide, at_zero_of=1)
declare(POSSIBLE_JUMP, np.reciprocal, np.power, np.float_power, at_zero_of=0)
declare(JUMP, np.remainder, np.fmod)


# Kinks: a tie shares the derivative equally, and the slope of |x| at 0 is 0


def _share(ans: Any, x: Any, y: Any) -> Any:
    return where(x == ans, where(y == ans, 0.5, 1.0), 0.0)


for _choice in (np.maximum, np.minimum, np.fmax, np.fmin):
    define(_choice, _share, lambda ans, x, y: _share(ans, y, x))
define(np.absolute, lambda ans, x: np.sign(x))
define(np.fabs, lambda ans, x: np.sign(x), expansion=np.absolute)
define(np.copysign, lambda ans, x, y: np.sign(x) * np.sign(ans), None)
define(np.nextafter, one, None)
define(np.heaviside, None, lambda ans, x, y: x == 0)
declare(KINK, np.maximum, np.minimum)  # fmax and fmin jump where an operand turns NaN
declare(KINK, np.absolute, np.fabs, at_zero_of=0)
declare(JUMP, np.copysign, np.heaviside)


# Exponentials and logarithms


def _ratio(x: Any, y: Any) -> Any:
    """The smaller of exp(x) and exp(y) over the larger; equal infinities give 1."""
    return np.exp(where((x == y) & np.isinf(x), 0.0, where(x >= y, y - x, x - y)))


def _logaddexp(x: Any, y: Any) -> Any:
    return np.maximum(x, y) + np.log1p(_ratio(x, y))


def _weight(wins: Any, ratio: Any) -> Any:
    """An operand's share in a sum of two exponentials."""
    return where(wins, 1.0, ratio) * (1.0 / (1.0 + ratio))


define(np.exp, lambda ans, x: ans)
define(np.exp2, lambda ans, x: ans * LN2)
define(np.expm1, lambda ans, x: np.exp(x))
define(np.log, lambda ans, x: 1.0 / x)
define(np.log2, lambda ans, x: 1.0 / (x * LN2))
define(np.log10, lambda ans, x: 1.0 / (x * LN10))
define(np.log1p, lambda ans, x: 1.0 / (1.0 + x))
define(
    np.logaddexp,
    lambda ans, x, y: _weight(x >= y, _ratio(x, y)),
    lambda ans, x, y: _weight(x < y, _ratio(x, y)),
    expansion=_logaddexp,
)
define(
    np.logaddexp2,
    lambda ans, x, y: _weight(x >= y, _ratio(x * LN2, y * LN2)),
    lambda ans, x, y: _weight(x < y, _ratio(x * LN2, y * LN2)),
)
declare(SMOOTH, np.exp, np.exp2, np.expm1, np.logaddexp, np.logaddexp2)
declare(SMOOTH, np.log1p)

# Trigonometry

define(np.sin, lambda ans, x: np.cos(x))
define(np.cos, lambda ans, x: -np.sin(x))
define(np.tan, lambda ans, x: 1.0 + ans * ans)
define(np.arcsin, lambda ans, x: 1.0 / np.sqrt((1.0 - x) * (1.0 + x)))
define(np.arccos, lambda ans, x: -1.0 / np.sqrt((1.0 - x) * (1.0 + x)))
define(np.arctan, lambda ans, x: 1.0 / (1.0 + x * x))
define(
    np.arctan2,
    lambda ans, y, x: chain(x, 1.0 / (x * x + y * y)),
    lambda ans, y, x: chain(-y, 1.0 / (x * x + y * y)),
)
define(np.sinh, lambda ans, x: np.cosh(x))
define(np.cosh, lambda ans, x: np.sinh(x))
define(np.tanh, lambda ans, x: 1.0 - ans * ans)
define(np.arcsinh, lambda ans, x: 1.0 / np.hypot(x, 1.0))
define(np.arccosh, lambda ans, x: 1.0 / np.sqrt((x - 1.0) * (x + 1.0)))
define(np.arctanh, lambda ans, x: 1.0 / ((1.0 - x) * (1.0 + x)))
for _to_radians in (np.deg2rad, np.radians):
    define(_to_radians, lambda ans, x: math.pi / 180, expansion=lambda x: x * (math.pi / 180))
for _to_degrees in (np.rad2deg, np.degrees):
    define(_to_degrees, lambda ans, x: 180 / math.pi, expansion=lambda x: x * (180 / math.pi))
declare(SMOOTH, np.sin, np.cos, np.arcsin, np.arccos, np.arctan)
declare(SMOOTH, np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh)
declare(SMOOTH, np.deg2rad, np.radians, np.rad2deg, np.degrees)
declare(POSSIBLE_JUMP, np.arctan2, at_zero_of=0)

# Piecewise constant

define(
    np.sign,
    None,
    expansion=lambda x: where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, stop(x)))),
)
define(np.isnan, None, expansion=lambda x: x != x)
define(np.isinf, None, expansion=lambda x: abs(x) == math.inf)
define(np.isfinite, None, expansion=lambda x: abs(x) < math.inf)
define(np.logical_not, None, expansion=lambda x: x == 0)
define(np.logical_and, None, None, expansion=lambda x, y: (x != 0) & (y != 0))
define(np.logical_or, None, None, expansion=lambda x, y: (x != 0) | (y != 0))
define(np.logical_xor, None, None, expansion=lambda x, y: (x != 0) ^ (y != 0))
for _step in (
    *(np.floor, np.ceil, np.trunc, np.rint, np.signbit, np.floor_divide, np.spacing),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
    *(np.gcd, np.lcm),
):
    define(_step, *[None] * _step.nin)
