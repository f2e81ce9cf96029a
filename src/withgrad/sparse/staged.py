"""Whether an array that becomes a sparse matrix has a derivative, in compiled code.

Only the pass that differentiates can tell. So the answer is no, until that pass objects.
"""

from __future__ import annotations

from withgrad.errors import CompileError
from withgrad.ir.functions import Rule
from withgrad.sparse import construction
from withgrad.staging.context import now
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.numeric.primitives import copied, without_derivative
from withgrad.staging.retries import Tactic
from withgrad.staging.values import Array, whole


def _as_constants(values: Array) -> Array:
    now.plan.propose(Tactic.KEEP_ZEROS)
    result = copied(without_derivative(values), "seal")
    objection = CompileError("a sparse matrix has dropped zeros that have a derivative")
    now.builder.emit("rule", (result.buffer, whole(values)), attr=Rule("sparse", 1, 1, objection))
    return result


INTRINSICS[construction.as_constants] = _as_constants
INTRINSICS[construction.may_have_derivative] = lambda x: (
    type(x) is not Array or now.plan.uses(Tactic.KEEP_ZEROS)
)
