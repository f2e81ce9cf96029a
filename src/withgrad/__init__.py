"""Gradients of plain NumPy code, loops and all, compiled to native code."""

from withgrad.checking import check_gradient
from withgrad.derivatives import (
    custom_gradient,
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
from withgrad.eager.inspection import allocations, detect_nan
from withgrad.errors import CompileError
from withgrad.runtime.compiled import jit
from withgrad.runtime.wrapping import uncompiled
