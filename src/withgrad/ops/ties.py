"""Ties: the points at which an operation's own derivative need not be the function's.

The formulas here run on NumPy's values and on the compiler's alike.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from withgrad.errors import Location
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, where

LARGEST_TOLERANCE = 1e-4  # a bound this small is taken to mean "equal, up to rounding"
TWIN_STEP = 2.0**-8  # how far inputs move to see whether a tie moves with them
INNER_POSITION = 503  # where the offsets of a nested block's inputs start


class Kind(enum.Enum):
    COMPARISON = "comparison"  # it chooses a path
    KINK = "kink"  # its two sides have different slopes
    ROOT = "root"  # its slope is infinite


class Site(NamedTuple):
    """The operations of one kind at one place in the source, whose ties are judged together."""

    kind: Kind
    name: str
    location: Location | None
    spot: int = 0


class Tie(NamedTuple):
    """An operation is tied where its first operand's size is `edge`, or else equals its second."""

    kind: Kind
    edge: float | None = None

    def site(self, name: str, location: Location | None) -> Site:
        name = "" if self.kind is Kind.COMPARISON else name
        return Site(self.kind, name, location, location.spot if location else 0)

    def sides(self, *operands: Array) -> tuple[Array, Array]:
        if self.edge is None:
            return operands[0], operands[1]
        return abs(operands[0]) if self.edge else operands[0], self.edge

    def held(self, is_tied: Array, operand: Array, at_the_tie: Array) -> Array:
        """An operand, put back where it was tied, so that the operation's convention holds."""
        is_root = self.kind is Kind.ROOT  # its convention is no slope at all, or an infinite one
        return where(is_tied, at_the_tie if is_root else graft(at_the_tie, operand), operand)


ORDERINGS = frozenset({"less", "less_equal", "greater", "greater_equal"})
EXTREMES = {"maximum": np.greater, "fmax": np.greater, "minimum": np.less, "fmin": np.less}
SIGN_TESTS = ORDERINGS | {"sign", "signbit"}
NAN_TESTS = frozenset({"isnan", "isfinite"})
POWERS = frozenset({"power", "float_power"})
TIES = {
    **dict.fromkeys([*ORDERINGS, "equal", "not_equal"], Tie(Kind.COMPARISON)),
    **dict.fromkeys(["sign", "signbit", "heaviside", "logical_not"], Tie(Kind.COMPARISON, 0.0)),
    # These have tests of their own: for a whole number, where it meets `floor`, and for 0 / 0.
    **dict.fromkeys(["ceil", *NAN_TESTS], Tie(Kind.COMPARISON, 0.0)),
    **dict.fromkeys(EXTREMES, Tie(Kind.KINK)),
    **dict.fromkeys(["absolute", "fabs", "copysign"], Tie(Kind.KINK, 0.0)),
    **dict.fromkeys(["sqrt", "cbrt", "hypot", *POWERS], Tie(Kind.ROOT, 0.0)),
    **dict.fromkeys(["arcsin", "arccos", "arccosh"], Tie(Kind.ROOT, 1.0)),
}


def reach(bound: Array) -> Array:
    """How near to a bound a value counts as tied with it: exactly, unless it is a tolerance."""
    return where(abs(bound) <= LARGEST_TOLERANCE, 2.0 * abs(bound), 0.0)


def gap(name: str, first_moves: bool, *operands: Array) -> tuple[Array, Array]:
    """How far an operation is from its tie, and how far counts as on it."""
    left, right = TIES[name].sides(*operands)
    if name in ORDERINGS:
        return abs(left - right), reach(right if first_moves else left)
    if name == "ceil":
        return np.ceil(left) - left, 0.0
    if name in NAN_TESTS:
        return where(left != left, 0.0, 1.0), 0.0
    if name == "hypot":
        return abs(left) + abs(operands[1]), 0.0
    if name in POWERS:
        return where(operands[1] == np.floor(operands[1]), 1.0, abs(left)), 0.0
    return abs(left - right), 0.0


def is_exactly_tied(value: Array, bound: Array) -> Array:
    """For a value that may be passing by. Only a size is tied all through a tolerance."""
    return (value == bound) | (value == where(abs(bound) <= LARGEST_TOLERANCE, 0.0, bound))


def gives_a_size(name: str, operands: Sequence[object]) -> bool:
    """Whether an operation's result is never negative."""
    is_product = name in ("multiply", "matmul", "gemm") and operands[0] is operands[1]
    return is_product or name in ("absolute", "fabs", "square", "sqrt", "hypot", *POWERS)


def is_tied(distance: Array, allowed: Array) -> Array:
    return distance <= allowed


def has_moved(twin_distance: Array, allowed: Array) -> Array:
    """Whether a tie is gone once the inputs have moved. Only then can it hide a derivative."""
    # A converged iteration leaves more or less, but nothing like the size of the step.
    least = np.minimum(100.0 * allowed, 5 * LARGEST_TOLERANCE)
    return (twin_distance > least) | (twin_distance != twin_distance)


def is_by_a_hair(difference: Array, twin_difference: Array, times: float = 10.0) -> Array:
    """Whether moving the inputs some times as far would turn a comparison round."""
    return difference * (difference + times * (twin_difference - difference)) < 0.0


def offset(x: Array, position: Array, direction: Array) -> Array:
    """A step for the input at a position, scaled to it, and in no simple ratio to any other's.

    Directions up to 0 are positive throughout, to stay in as many domains as possible.
    """
    turn = _fraction((position + 1.0) * 0.6180339887498949 + direction * 0.2137)
    scrambled = _fraction(turn * turn * 97.31 + turn)
    sign = where((direction > 0.0) & (_fraction(scrambled * 23.0) < 0.5), -1.0, 1.0)
    return sign * (0.5 + 0.5 * scrambled) * where((x == 0.0) | np.isinf(x), 1.0, abs(x))


def pace_terms(x: Array, tangent: Array) -> tuple[Array, Array, Array, Array]:
    """What one input adds to each of the sums that `unit_of_time` takes."""
    speed = abs(tangent)
    return speed, speed * speed, speed * abs(x), where(x == 0.0, speed, 0.0)


def unit_of_time(speeds: Array, squares: Array, sizes: Array, at_zero: Array) -> Array:
    """How long inputs take to move along their tangents by their own size, or by 1 from zero."""
    time = where(at_zero > 0.0, speeds, sizes) / squares
    return where((time > 0.0) & (time < np.inf), time, 1.0)


def _fraction(x: Array) -> Array:
    return x - np.floor(x)
