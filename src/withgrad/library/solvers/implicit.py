"""The derivatives of a solution, by the implicit function theorem.

With its value held at the solution, each step of Newton's method on the user's own residual makes
one more order of derivative exact. So whatever the residual closes over is differentiated too.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from withgrad.derivatives import jvp
from withgrad.errors import Refusal
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, stop
from withgrad.ops.primitive import Primitive

Function = Callable[[Array], Array]


def _flat_vjp(needed: tuple[bool], g: Array, ans: Array, x: Array, order: int) -> tuple[Array]:
    if order == 0:
        raise Refusal(
            "a solver's result is differentiated more often than blocks were open around it",
            "open one `with gradient` block for each derivative",
        )
    return (g * _flat(x, order=order - 1),)


def _zeros(x: Array, order: int) -> Array:
    return np.zeros_like(x)[()]


# Zero, with derivatives that are zero up to some order. It stops any beyond that from being wrong.
_flat: Primitive = Primitive(_zeros, _flat_vjp, kernel=_zeros, can_fail=False)


def implicit(residual: Function, solution: Array, solve: Function) -> Array:
    """`solution`, a constant root of `residual`, with its derivatives.

    `solve(r)` applies the inverse of the residual's Jacobian there, which has to be constant.
    """
    x, count = solution, probes.orders()
    for _ in range(max(count, 1)):
        r = residual(x)
        x = graft(solution, x - solve(r - stop(r)))
    return x + _flat(x, order=count)


def slope_of(function: Function, x: Array) -> Array:
    """A function's derivative at a number, as a constant."""
    return stop(jvp(function, (stop(x),), (1.0,))[1])


def implicit_number(residual: Function, root: Array) -> Array:
    """`implicit`, for one equation. Where its slope is 0 the derivative is not finite."""
    slope = np.float64(slope_of(residual, root))
    return implicit(residual, root, lambda r: r / slope)
