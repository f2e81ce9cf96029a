"""Operations that change no value, and refuse a derivative that would be wrong."""

from __future__ import annotations

import numpy as np

from withgrad.extend import Array, Continuity, Refusal, declare, define


def _refuse_second_derivative(ans: Array, x: Array) -> Array:
    raise Refusal(
        "a second derivative of this expectation would miss what happens at a kink, a jump or "
        "the end of a support",
        "smooth the function, or take differences of the gradient; with "
        'samples, gradient="score" handles kinks and jumps that stay where they are',
    )


def _last_slope(x: Array) -> Array:
    return np.ones_like(x)[()]


def _first_order_only(x: Array) -> Array:
    """`x`, which can be differentiated once; a second time is an error."""
    return np.array(x)[()]


last_slope = define(_last_slope, _refuse_second_derivative, expansion=lambda x: 1.0)
first_order_only = define(_first_order_only, lambda ans, x: last_slope(x), expansion=lambda x: x)


def _refuse_derivative(ans: Array, log_weight: Array) -> Array:
    raise Refusal(
        "a sampled part makes a discrete draw whose probabilities are being trained, and no "
        "derivative passes through that",
        "average over the draw with expect instead",
    )


def _unlearnable(log_weight: Array) -> Array:
    return 0.0 * log_weight


zero_if_fixed = define(_unlearnable, _refuse_derivative, expansion=lambda log_weight: 0.0)
declare(Continuity.SMOOTH, last_slope, first_order_only, zero_if_fixed)
