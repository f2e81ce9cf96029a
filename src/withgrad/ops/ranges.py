"""Interval arithmetic on a computation, to prove that a value stays away from zero.

`1 + exp(x)` does, so dividing by it is continuous. Both modes describe their graphs as `Term`s.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from withgrad.ops.elementwise import BY_NAME

POSITIVE, NEGATIVE = "positive", "negative number"  # of which only the sign is known
ONE_OF, SUM_OF = "one of", "sum of"  # any of the operands' entries; a sum of any number of them
_DEEPEST = 16
_LEAST_OPERAND = {"sqrt": 0.0, "log": 0.0, "log1p": -1.0}
_FOLDS = frozenset("absolute fabs square power float_power hypot".split())
_INCREASING = "exp exp2 expit ndtr sqrt cbrt tanh sinh arctan arcsinh expm1 erf log1p log".split()


class Term(NamedTuple):
    """How a value is made. An operand is a float, or a key that can be described in turn."""

    operation: str
    operands: Sequence[Hashable]
    varies: bool  # with the variables of interest; anything else is zero only by accident


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    avoids_zero: bool = False

    def negated(self) -> Range:
        return Range(-self.high, -self.low, self.avoids_zero)

    def magnitude(self) -> Range:
        return Range(max(self.low, -self.high, 0.0), max(-self.low, self.high), self.avoids_zero)

    def plus(self, other: Range) -> Range:
        same_sign = min(self.low, other.low) >= 0 or max(self.high, other.high) <= 0
        avoids = same_sign and (self.avoids_zero or other.avoids_zero)
        return _settled(self.low + other.low, self.high + other.high, avoids)

    def times(self, other: Range) -> Range:
        ends = [a * b if a and b else 0.0 for a in self[:2] for b in other[:2]]
        return _settled(min(ends), max(ends), self.avoids_zero and other.avoids_zero)

    def reciprocal(self) -> Range:
        if self.low >= 0 and self.high > 0:
            return Range(1 / self.high, 1 / self.low if self.low else math.inf, True)
        is_negative = self.high <= 0 and self.low < 0
        return self.negated().reciprocal().negated() if is_negative else Range(avoids_zero=True)

    def union(self, other: Range) -> Range:
        avoids = self.avoids_zero and other.avoids_zero
        return Range(min(self.low, other.low), max(self.high, other.high), avoids)

    def maximum(self, other: Range) -> Range:
        is_above = any(x.low >= 0 and x.avoids_zero for x in (self, other))
        avoids = is_above or (self.avoids_zero and other.avoids_zero)
        return _settled(max(self.low, other.low), max(self.high, other.high), avoids)

    def signs(self) -> Range:
        """The range of any positive multiple."""
        return self.times(Range(0.0, math.inf, True))


def _settled(low: float, high: float, avoids_zero: bool) -> Range:
    if math.isnan(low) or math.isnan(high):
        return Range()
    return Range(low, high, avoids_zero or low > 0 or high < 0)


def _increasing(name: str, x: Range) -> Range:
    with np.errstate(all="ignore"):
        low, high, at_zero = BY_NAME[name].function(np.array([x.low, x.high, 0.0])).tolist()
    return _settled(low, high, (low >= 0 and at_zero > 0) or (at_zero == 0 and x.avoids_zero))


def _power(x: Range, exponent: Range) -> Range:
    is_even = exponent.low == exponent.high and exponent.low % 2 == 0
    return Range(0.0 if x.low >= 0 or is_even else -math.inf, math.inf, x.avoids_zero)


def _sum(*terms: Range) -> Range:
    return functools.reduce(Range.plus, [term.signs() for term in terms])


_RULES: dict[str, Callable[..., Range]] = {
    "add": Range.plus,
    "subtract": lambda x, y: x.plus(y.negated()),
    "negative": Range.negated,
    "multiply": Range.times,
    "divide": lambda x, y: x.times(y.reciprocal()),
    "reciprocal": Range.reciprocal,
    "square": lambda x: x.magnitude().times(x.magnitude()),
    "power": _power,
    "absolute": Range.magnitude,
    "fabs": Range.magnitude,
    "hypot": lambda x, y: _sum(x.magnitude(), y.magnitude()),
    "maximum": Range.maximum,
    "minimum": lambda x, y: x.negated().maximum(y.negated()).negated(),
    "logaddexp": lambda x, y: Range(max(x.low, y.low), math.inf, max(x.low, y.low) >= 0),
    "sin": lambda x: Range(-1.0, 1.0),
    "cos": lambda x: Range(-1.0, 1.0),
    "cosh": lambda x: Range(1.0, math.inf, True),
    ONE_OF: lambda *options: functools.reduce(Range.union, options),
    SUM_OF: _sum,
    **{name: functools.partial(_increasing, name) for name in _INCREASING},
}


class Ranges:
    """The range of each value in one graph, worked out when it is asked for."""

    def __init__(self, describe: Callable[[Hashable], Term]) -> None:
        self.describe = describe
        self.found: dict[Hashable, Range] = {}
        self.may_be_nan: set[Hashable] = set()  # of those found
        self.may_touch_zero: set[Hashable] = set()  # and turn back, as abs(x) does

    def of(self, x: Hashable, depth: int = _DEEPEST) -> Range:
        if isinstance(x, int | float):
            return _settled(x, x, False)
        if x not in self.found:
            term = self.describe(x)
            self.found[x] = Range(avoids_zero=not term.varies)  # also what a cycle finds
            if depth > 0:
                low, high, avoids = self._made_by(term.operation, term.operands, depth - 1)
                if term.varies and self._leaves_domain(term):
                    self.may_be_nan.add(x)
                if term.varies and not avoids and self._turns_at_zero(term):
                    self.may_touch_zero.add(x)
                self.found[x] = Range(low, high, avoids or not term.varies)
        return self.found[x]

    def _turns_at_zero(self, term: Term) -> bool:
        operation, operands, _ = term
        folds = operation in _FOLDS or (operation == "multiply" and operands[0] is operands[1])
        if operation in ("maximum", "minimum") or (folds and self.of(operands[0]).low < 0):
            return True
        return not self.may_touch_zero.isdisjoint(operands)

    def _leaves_domain(self, term: Term) -> bool:
        least = _LEAST_OPERAND.get(term.operation)
        if least is not None and self.of(term.operands[0]).low < least:
            return True
        return not self.may_be_nan.isdisjoint(term.operands)

    def _made_by(self, operation: str, operands: Sequence[Hashable], depth: int) -> Range:
        if operation in (POSITIVE, NEGATIVE):
            return (
                Range(0.0, math.inf, True) if operation == POSITIVE else Range(-math.inf, 0.0, True)
            )
        if operation == "where":  # NaN stands for what is invalid
            operation, operands = ONE_OF, [x for x in operands[1:] if x == x]
        elif operation == "graft":
            operation, operands = ONE_OF, operands[:1]
        elif operation == "multiply" and operands[0] is operands[1]:
            operation, operands = "square", operands[:1]
        if operation not in _RULES or not operands:
            return Range()
        return _RULES[operation](*[self.of(x, depth) for x in operands])
