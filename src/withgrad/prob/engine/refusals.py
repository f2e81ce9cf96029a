"""Operations that change no value, and refuse a derivative that would be wrong."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.ir.algebra import RULES, Algebra
from withgrad.ir.effects import written_by
from withgrad.ir.nodes import Node, Value, walk
from withgrad.ops.elementwise import define, where


def _refuse_second_derivative(ans: Any, x: Any) -> Any:
    raise TypeError(
        "a second derivative of this expectation would miss what happens at a kink, a jump or "
        "the end of a support. Smooth the function, or take differences of the gradient; with "
        'samples, gradient="score" handles kinks and jumps that stay where they are'
    )


def _last_slope(x: Any) -> Any:
    return np.ones_like(x)[()]


def _first_order_only(x: Any) -> Any:
    """`x`, which can be differentiated once; a second time is an error."""
    return np.array(x)[()]


last_slope = define(_last_slope, _refuse_second_derivative, expansion=lambda x: 1.0)
first_order_only = define(_first_order_only, lambda ans, x: last_slope(x), expansion=lambda x: x)


def _refuse_derivative(ans: Any, log_weight: Any) -> Any:
    raise TypeError(
        "a sampled part makes a discrete draw whose probabilities are being trained, and no "
        "derivative passes through that. Average over the draw with expect instead"
    )


def _unlearnable(log_weight: Any) -> Any:
    return 0.0 * log_weight


zero_if_fixed = define(_unlearnable, _refuse_derivative, expansion=lambda log_weight: 0.0)


def _impossible(probability: Any) -> Any:
    """Zero, with a NaN slope where the probability is zero. An unmoving one gives no slope."""
    return 0.0 * probability


undefined_if_zero = define(
    _impossible, lambda ans, p: where(p == 0, np.nan, 0.0), expansion=lambda probability: 0.0
)


def _parts(value: Value, *ops: str) -> tuple[Value, ...]:
    return value.args if type(value) is Node and value.op in ops else ()


def _formula(b: Algebra, value: Value) -> Value:
    """For an element of an array that one statement filled just before this loop, its formula."""
    for buffer in _parts(value, "load")[:1]:
        loop = b.scopes[-1]
        if loop.writes is not None and buffer not in loop.writes and buffer.scope is b.scopes[-2]:
            writers = [node for node in walk(buffer.scope.block) if buffer in written_by(node)]
            if [node.op for node in writers] == ["store"] and buffer.attr.position is None:
                return writers[0].args[1]
    return value


def _is_logistic(chance: Value) -> bool:
    """Whether it is `1 / (1 + exp(u))` or `exp(u) / (1 + exp(u))`."""
    *rise, total = _parts(chance, "reciprocal", "divide") or (None,)
    terms = _parts(total, "add")
    return 1.0 in terms and any(_parts(term, "exp") and rise in ([], [term]) for term in terms)


def _unless_logistic(b: Algebra, probability: Value) -> Value:
    """One minus a hand-written logistic is zero only by rounding, and hides nothing."""
    whole, chance = _parts(probability, "subtract") or (None, None)
    return 0.0 if whole == 1.0 and _is_logistic(_formula(b, chance)) else None


RULES[undefined_if_zero.name] = _unless_logistic
