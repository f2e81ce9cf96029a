"""The derivatives of a solution, by the implicit function theorem.

With its value held at the solution, each step of Newton's method on the user's own residual makes
one more order of derivative exact. So whatever the residual closes over is differentiated too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from withgrad.derivatives import jacobian, jvp
from withgrad.errors import Refusal
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, stop
from withgrad.ops.hints import one_of_several, rolled, seldom
from withgrad.ops.primitive import Primitive

Function = Callable[[Array], Array]
T = TypeVar("T")
_MOST_POLISHING = 5
_SETTLED = 1e-6  # a step, relative to the solution, that leaves its derivative as it is
_NEARBY = 0.05  # likewise, the farthest that it may be from where the solver stopped
_NEARBY_AFTER_FAILURE = 1e-5  # solvers often complain of rounding at the very solution
_STEADY = 1e-2  # the Jacobian changes more than this in each step to a singular root
_WORST_CONDITION = 1e12
_NEAR_A_SWITCH = 1e3  # one over the drift of the inputs that would flip it


def _flat_vjp(
    needed: tuple[bool], g: Array, ans: Array, x: Array, order: int, why: tuple[str, str]
) -> tuple[Array]:
    if order == 0:
        raise Refusal(*why)
    return (g * _flat(x, order=order - 1, why=why),)


def _zeros(x: Array, order: int, why: tuple[str, str]) -> Array:
    return np.zeros_like(x)[()]


# Zero, with derivatives that are zero up to some order.
_flat: Primitive = Primitive(_zeros, _flat_vjp, kernel=_zeros, can_fail=False)


def up_to_order(order: int, x: Array, reason: str, way_out: str) -> Array:
    """`x`, whose derivatives beyond some order would be wrong, and so are refused."""
    return x + _flat(x, order=order, why=(reason, way_out))


def apart(search: Callable[[], T]) -> T:
    """`search()`, which gives only constants, so that none of its choices is of any account."""
    return probes.unwatched(lambda: probes.aside(lambda: one_of_several(search)))


def _carried(residual: Function, root: Array, solve: Function) -> Array:
    """`solve(r)` applies the inverse of the residual's Jacobian, which has to be constant."""
    x, count = root, probes.orders()
    for _ in range(max(count, 1)):
        x = graft(root, x - solve(residual(x)))
    return up_to_order(
        count,
        x,
        "a solver's result is differentiated more often than blocks were open around it",
        "open one `with gradient` block for each derivative",
    )


class Elementwise:
    """The Jacobian of a residual whose elements each depend on one unknown."""

    def __init__(self, residual: Function, x: Array) -> None:
        self.residual, self.slopes = residual, np.ones_like(x)

    def update(self, x: Array) -> tuple[Array, Array]:
        """The residual at a new point, and whether the Jacobian is regular and much as it was."""
        value, slopes = jvp(self.residual, (x,), (np.ones_like(x),))
        is_steady = np.abs(stop(slopes) - self.slopes) < _STEADY * np.abs(self.slopes)
        self.slopes[...] = stop(slopes)
        return value, is_steady

    def solve(self, r: Array) -> Array:
        return r / self.slopes


class Dense:
    def __init__(self, residual: Function, x: Array) -> None:
        self.residual, self.inverse = residual, np.zeros((len(x), len(x)))
        self.is_regular = False

    def update(self, x: Array) -> tuple[Array, Array]:
        def twice(point: Array) -> tuple[Array, Array]:
            value = self.residual(point)
            return value, value

        matrix, value = jacobian(twice, has_aux=True)(x)
        matrix, before = stop(matrix), self.inverse.copy()
        if len(matrix) != len(x):
            raise Refusal("withgrad needs as many equations as unknowns", "use least_squares")
        is_regular = np.isfinite(np.linalg.slogdet(matrix)[1])
        self.inverse[:] = np.linalg.inv(matrix if is_regular else np.eye(len(x)))
        # Neither of these sums depends on the scales of the equations or of the unknowns.
        condition = np.sum(np.abs(self.inverse * matrix.T))
        change = np.sum(np.abs((self.inverse - before) * matrix.T))
        self.is_regular = bool(is_regular & (condition < _WORST_CONDITION))
        return value, self.is_regular & (change < _STEADY * condition / len(x))

    def solve(self, r: Array) -> Array:
        return self.inverse @ r


def _polish(system: Elementwise | Dense, x: Array, reach: float) -> tuple[Array, Array]:
    """Moves `x` to the root. Gives whether it is tracked, and where the root is a regular one."""
    start, is_tracked, is_regular = x.copy(), False, np.zeros(np.shape(x), bool)
    last = np.zeros_like(x)
    for _ in rolled(_MOST_POLISHING):
        value, is_steady = system.update(x.copy()[()])
        step, is_tracked = system.solve(stop(value)), probes.varies(value)
        size = np.maximum(np.abs(x), 1e-3)
        is_near = np.abs(x - step - start) <= reach * np.maximum(size, 1.0)
        is_settled = np.abs(step) <= np.maximum(_SETTLED * size, 0.01 * last)
        is_regular[...] = (is_steady | (not is_tracked)) & is_near & is_settled
        if not is_tracked or np.all(is_regular | ~is_near):
            break
        x[...], last[...] = np.where(is_near, x - step, x), np.abs(step)
    return is_tracked, is_regular


def _require_no_switch(residual: Function, x: Array) -> None:
    """A solver may close in on a jump, and its answer then moves with what no NaN would reach."""
    if probes.switched(lambda shift: residual(x + shift), np.float64(0))[2] > _NEAR_A_SWITCH:
        raise Refusal(
            "the solver stopped at a jump or a kink of its function, not at a smooth solution",
            "solve for the place of the jump itself, or smooth the function",
        )


def implicit(
    residual: Function, found: Array, is_found: Array, kind: type[Elementwise | Dense]
) -> Array:
    """What a solver `found`, with the derivatives of the root there.

    They are NaN unless Newton's method confirms a regular root close by.
    """
    return one_of_several(lambda: _implicit(residual, found, is_found, kind))


def _implicit(
    residual: Function, found: Array, is_found: Array, kind: type[Elementwise | Dense]
) -> Array:
    if probes.orders() == 0:
        return graft(found, _carried(residual, found, lambda r: r))
    root, reach = np.array(found, float), _NEARBY if is_found else _NEARBY_AFTER_FAILURE
    system = kind(residual, root)
    with np.errstate(all="ignore"):
        # Its ties are looked into, since the Jacobian has to be the true one.
        is_tracked, is_regular = probes.unwatched(lambda: _polish(system, root, reach))
        if seldom(is_found & (not np.all(is_regular))):
            apart(lambda: _require_no_switch(residual, found))
        if not is_tracked:
            return found
        trust = np.where(np.all(is_regular) if kind is Dense else is_regular, 1.0, np.nan)[()]
        return graft(found, trust * _carried(residual, root[()], system.solve))
