"""Gradients of plain NumPy code, loops and all, compiled to native code."""

import importlib
from typing import TYPE_CHECKING, Any

from withgrad import trees
from withgrad.checking import check_gradient
from withgrad.custom import custom_gradient
from withgrad.derivatives import (
    grad,
    gradient,
    gradient_of,
    hessian,
    hvp,
    jacobian,
    jvp,
    no_gradient,
    value_and_grad,
    value_of,
    vjp,
)
from withgrad.differences import by_differences
from withgrad.eager.inspection import allocations, detect_nan
from withgrad.errors import CompileError
from withgrad.runtime.compiled import jit
from withgrad.wrapping import uncompiled

if TYPE_CHECKING:
    from withgrad.fit import least_squares, minimize, sample
    from withgrad.runtime.report import explain
    from withgrad.sparse.determinants import sparse_logdet
    from withgrad.sparsity import sparse_hessian, sparse_jacobian

# These bring in SciPy or LLVM, which are slow to import.
_ON_FIRST_USE = {
    "explain": "withgrad.runtime.report",
    "sparse_logdet": "withgrad.sparse.determinants",
    **dict.fromkeys(("sparse_hessian", "sparse_jacobian"), "withgrad.sparsity"),
    **dict.fromkeys(("least_squares", "minimize", "sample"), "withgrad.fit"),
}

__all__ = [
    "CompileError",
    "allocations",
    "by_differences",
    "check_gradient",
    "custom_gradient",
    "detect_nan",
    "explain",
    "grad",
    "gradient",
    "gradient_of",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "least_squares",
    "minimize",
    "no_gradient",
    "sample",
    "sparse_hessian",
    "sparse_jacobian",
    "sparse_logdet",
    "trees",
    "uncompiled",
    "value_and_grad",
    "value_of",
    "vjp",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'withgrad' has no attribute {name!r}")
    return getattr(importlib.import_module(_ON_FIRST_USE[name]), name)
