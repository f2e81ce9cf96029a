"""All that `prob` needs from the engine beyond its public names.

Only this folder imports the engine's own modules, and it knows nothing of measures.
"""

from withgrad.eager.tracked import Tracked
from withgrad.library.draws import untracked
from withgrad.library.multivariate import MultivariateNormal as MultivariateNormalLaw
from withgrad.library.stats_api import Distribution
from withgrad.ops.core import is_numeric, is_scalar, known
from withgrad.ops.elementwise import graft, stop, where
from withgrad.prob.engine import jumps, slopes
from withgrad.prob.engine.calling import as_user, compiling, followed, real
from withgrad.prob.engine.refusals import first_order_only, undefined_if_zero, zero_if_fixed
from withgrad.prob.engine.staged_chains import in_runs, nth, same_function
from withgrad.prob.engine.staged_paths import room_for

__all__ = [
    "Distribution",
    "MultivariateNormalLaw",
    "Tracked",
    "as_user",
    "compiling",
    "first_order_only",
    "followed",
    "graft",
    "in_runs",
    "is_numeric",
    "is_scalar",
    "jumps",
    "known",
    "nth",
    "real",
    "room_for",
    "same_function",
    "slopes",
    "stop",
    "undefined_if_zero",
    "untracked",
    "where",
    "zero_if_fixed",
]
