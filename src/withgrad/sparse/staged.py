"""What the functions of `hints.py` mean in compiled code."""

from __future__ import annotations

from withgrad.errors import CompileError
from withgrad.ir import integers
from withgrad.ir.functions import Rule
from withgrad.sparse import hints
from withgrad.staging.context import now
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.interpreter.objects import call
from withgrad.staging.numeric.primitives import copied, without_derivative
from withgrad.staging.retries import Tactic
from withgrad.staging.values import Array, Staged, as_index, dense_view, integer, whole


def _unchecked(function: Staged, *args: Staged) -> Staged:
    before, now.plan.trusts_indices = now.plan.trusts_indices, True
    try:
        return call(function, *args)
    finally:
        now.plan.trusts_indices = before


def _window(x: Array, start: Staged, *shape: Staged) -> Array:
    moved = x.view((), (), x.locate((as_index(start),)))
    return dense_view(moved, tuple(map(as_index, shape)))


def _may_have_derivative(x: Staged) -> bool:
    """Only the pass that differentiates can tell. So the answer is no, until that pass objects."""
    return type(x) is not Array or now.plan.uses(Tactic.KEEP_ZEROS)


def _as_constants(values: Array) -> Array:
    now.plan.propose(Tactic.KEEP_ZEROS)
    result = copied(without_derivative(values), "seal")
    objection = CompileError("a sparse matrix has dropped zeros that have a derivative")
    now.builder.emit("rule", (result.buffer, whole(values)), attr=Rule("sparse", 1, 1, objection))
    return result


def _needs_each_entry() -> bool:
    now.plan.propose(Tactic.SHOW_ENTRIES)
    return now.plan.uses(Tactic.SHOW_ENTRIES)


INTRINSICS |= {
    hints.unchecked: _unchecked,
    hints.window: _window,
    hints.bounded: lambda n: integer(now.builder.assume(as_index(n), 0, integers.MAX_EXTENT)),
    hints.may_have_derivative: _may_have_derivative,
    hints.as_constants: _as_constants,
    hints.needs_each_entry: _needs_each_entry,
}
