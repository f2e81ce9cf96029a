"""Questions about compiled code, answered by staging some and throwing it away."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from withgrad import trees
from withgrad.errors import CompileError
from withgrad.ir.nodes import Node
from withgrad.staging.context import now
from withgrad.staging.control.branches import thrown_away
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.interpreter.known import adopt
from withgrad.staging.interpreter.objects import call
from withgrad.staging.retries import Tactic
from withgrad.staging.values import Array, as_scalar, is_number

T = TypeVar("T")


def numbers_in(outcome: object) -> list[Any]:
    found = trees.leaves(outcome)
    if not all(is_number(leaf) or type(leaf) is Array for leaf in found):
        raise CompileError("in compiled code, outcomes must be numbers or arrays of one shape")
    return found


def room_for(count: int, draw: Callable[[], T]) -> T:
    """Empty arrays for `count` outcomes like `draw()`'s, in the structure of one."""
    raise NotImplementedError("only compiled code needs this")


def _room_for(count: object, draw: object) -> object:
    with thrown_away():
        outcome = call(draw)
        examples = [as_scalar(x) if is_number(x) else x for x in numbers_in(outcome)]
    room = [call(np.empty, (count, *getattr(x, "shape", ())), x.dtype) for x in examples]
    return adopt(trees.unflatten(trees.flatten(outcome)[1], room))


def unless_it_solves(function: Callable[[], T]) -> T | None:
    """`function()`. But compiled code gives None at once if a solver would search inside it."""
    return function()


def _unless_it_solves(function: object) -> object:
    def watch(node: Node) -> None:
        if now.builder.is_aside:
            now.plan.require(Tactic.DECLINE_SOLVERS)

    if now.plan.uses(Tactic.DECLINE_SOLVERS):
        return None
    with now.builder.observed(watch):
        return call(function)


INTRINSICS[room_for], INTRINSICS[unless_it_solves] = _room_for, _unless_it_solves
