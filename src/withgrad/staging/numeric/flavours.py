"""Numbers that are Python's on some paths and NumPy's on others, as a total that starts at 0.0.

One is staged as NumPy's. The two differ only where Python raises or outgrows 64 bits, so a guard
watches for that, and the call is then made again with the two kept apart. They are kept apart
from the start in a function whose calls cannot be repeated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from withgrad.errors import GuardFailed
from withgrad.ir.nodes import FLOAT64, INT64, Value
from withgrad.staging.context import now
from withgrad.staging.retries import Tactic
from withgrad.staging.values import Scalar, as_scalar, converted, is_number

_INTEGER_OPERATIONS = {"add": "add", "sub": "subtract", "mul": "multiply"}
_ALWAYS_ALIKE = frozenset("lt le gt ge eq ne and or xor".split())


def needs_exact_flavour(x: object) -> None:
    """Call where the program could tell Python's number from NumPy's."""
    if type(x) is Scalar and x.may_be_python and not now.interpreter.frame.internal:
        now.plan.require(Tactic.EXACT_FLAVOURS)


def may_be_pythons(operands: Sequence[object]) -> bool:
    """Whether an operator is NumPy's on some paths and Python's on others."""
    if not any(type(x) is Scalar and x.may_be_python for x in operands):
        return False
    return all(
        is_number(x) and (as_scalar(x).flavour or as_scalar(x).may_be_python) for x in operands
    )


def require_alike(name: str, operands: Sequence[object], result: Scalar) -> None:
    """Guards that Python's operator of this name would have given what NumPy's has."""
    plan = now.plan
    if now.interpreter.frame.internal or name in _ALWAYS_ALIKE or plan.uses(Tactic.EXACT_FLAVOURS):
        return
    alike = _are_alike(name, [as_scalar(x) for x in operands], result)
    if alike is True:
        return
    is_caught = any(h.catches(ZeroDivisionError) or h.catches(OverflowError) for h in now.handlers)
    if alike is False or is_caught or not plan.may_call_again:
        plan.require(Tactic.EXACT_FLAVOURS)
    plan.guards_flavours = True
    now.builder.check(alike, GuardFailed)


def _are_alike(name: str, numbers: list[Scalar], result: Scalar) -> Value:
    b = now.builder
    if all(number.dtype.kind == "b" for number in numbers):
        return False  # Python adds and inverts bools as ints
    x, y = (converted(n.node, n.dtype, FLOAT64) for n in (numbers[0], numbers[-1]))
    if name in ("truediv", "floordiv", "mod"):
        divisor = numbers[-1]
        return b.apply(
            "not_equal",
            divisor.node if divisor.dtype == INT64 else y,
            0 if divisor.dtype == INT64 else 0.0,
        )
    if result.dtype.kind == "f" and name == "pow":
        is_finite = b.apply("less", b.apply("absolute", result.node), math.inf)
        was_finite = b.apply("less", b.apply("absolute", x), math.inf)
        return b.apply("bitwise_or", is_finite, b.apply("invert", was_finite))
    if result.dtype.kind == "f":
        return True
    if name in _INTEGER_OPERATIONS:
        return b.fits(
            _INTEGER_OPERATIONS[name], *[converted(n.node, n.dtype, INT64) for n in numbers]
        )
    return name not in ("pow", "lshift")
