"""Operations that change no value, and refuse a derivative that would be wrong."""

from __future__ import annotations

from typing import Any

import numpy as np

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
