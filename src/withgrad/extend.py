"""All that `prob`, `fit` and `learn` may use of the engine, beyond its public names.

Each function here works in compiled code too, unless it is listed as uncompiled only. Its own
docstring says what it does. None of this is promised to users.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from withgrad.eager.tracked import Tracked
from withgrad.errors import Refusal, TieRefusal, probing, user_location
from withgrad.missing import CALLS, SKIPPED, Tally, tally
from withgrad.ops.complex.leaves import leaves as real_leaves
from withgrad.ops.continuity import Continuity
from withgrad.ops.core import Array, is_numeric, is_scalar, known
from withgrad.ops.elementwise import declare, define, graft, stop, where
from withgrad.ops.hints import TooDear, frugally, in_full
from withgrad.ops.probes import steering
from withgrad.processors import thread_count
from withgrad.runtime.compiled import Compiled
from withgrad.wrapping import Wrapper

if TYPE_CHECKING:
    from withgrad.eager.jumps import (
        Break,
        Intermediates,
        closing_in,
        intermediates,
        may_break,
        run_if_continuous,
        watching,
    )
    from withgrad.eager.slopes import (
        along_some_direction,
        constant_gradient,
        has_derivative,
        steepest,
        steepness,
    )
    from withgrad.library.continuity import COMPARISONS, as_user, continuous, deciding
    from withgrad.library.draws import untracked
    from withgrad.library.multivariate import MultivariateNormal
    from withgrad.library.stats_api import Distribution
    from withgrad.passes.derive.dependencies import TooDense
    from withgrad.sparse.cholesky import Analysis, Cholesky
    from withgrad.sparsity.colouring import colour_columns, colour_hessian
    from withgrad.sparsity.structure import count_terms, jacobian_pattern, with_weighted_terms
    from withgrad.staging.extensions.bindings import (
        Binding,
        bindings_of,
        has_changed,
        outdated_name,
        same_bindings,
        snapshot,
    )
    from withgrad.staging.extensions.modes import compiling, differentiating, followed, real
    from withgrad.staging.extensions.steps import Step, in_runs, nth, same_function
    from withgrad.staging.extensions.trials import room_for, unless_it_solves

# These bring in SciPy and the stager, which are slow to import.
_ON_FIRST_USE = (
    *("eager.jumps", "eager.slopes"),
    *("library.continuity", "library.draws", "library.multivariate", "library.stats_api"),
    *(f"staging.extensions.{name}" for name in ("bindings", "jumps", "modes", "steps", "trials")),
    *("sparse.cholesky", "sparsity.colouring", "sparsity.structure", "passes.derive.dependencies"),
)

__all__ = [
    # Values that may have derivatives
    "Array", "Tracked", "is_numeric", "is_scalar", "known", "real", "real_leaves",
    "graft", "stop", "untracked", "where",
    # New elementwise operations
    "declare", "define",
    # Code for both modes
    "compiling", "differentiating", "followed", "room_for", "steering",
    # Sparing the compiler
    "frugally", "in_full", "TooDear", "unless_it_solves",
    # The user's functions, kept for later
    "Binding", "bindings_of", "outdated_name", "same_bindings", "snapshot", "has_changed",
    "Step", "in_runs", "nth", "same_function",
    # Jumps and kinks
    "Continuity", "as_user", "continuous", "run_if_continuous",
    # The same, operation by operation; uncompiled only
    "Break", "COMPARISONS", "Intermediates", "deciding", "intermediates", "may_break", "watching",
    "closing_in",
    # Derivatives on the side; all but the first two are uncompiled only
    "has_derivative", "steepest", "constant_gradient", "along_some_direction", "steepness",
    # Formulas of distributions
    "Distribution", "MultivariateNormal",
    # Sparse matrices; uncompiled only
    "Analysis", "Cholesky", "colour_columns", "colour_hessian",
    # The structure of a program; compiled only
    "jacobian_pattern", "count_terms", "with_weighted_terms", "TooDense",
    # Errors
    "Refusal", "TieRefusal", "probing", "user_location",
    # Compiled functions from outside, and the NaNs that they skip
    "Wrapper", "arrays_written", "thread_count", "CALLS", "SKIPPED", "Tally", "tally",
]  # fmt: skip


def arrays_written(function: Callable[..., object]) -> int:
    """The most arrays of its caller's that a function has been compiled to write to."""
    variants = function.variants if isinstance(function, Compiled) else []
    return max((len(variant.written) for variant in variants), default=0)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'withgrad.extend' has no attribute {name!r}")
    modules = (importlib.import_module(f"withgrad.{module}") for module in _ON_FIRST_USE)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
