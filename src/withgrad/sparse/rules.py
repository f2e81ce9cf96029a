"""Where both modes send what involves a sparse matrix, once it meets a computed value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad import foreign
from withgrad.derivatives import no_gradient
from withgrad.eager.calls import call
from withgrad.errors import Refusal
from withgrad.ops.overloaded import COMPARISONS
from withgrad.sparse import algebra, dense, matrix
from withgrad.sparse.dense import DenseMatrix
from withgrad.sparse.matrix import editable
from withgrad.sparse.storage import Stored, is_sparse, remembered, stored

CHANGING = ("__setitem__", "setdiag", "sum_duplicates", "sort_indices", "eliminate_zeros")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "matmul", "pow")
_AS_METHODS = {np.sum: "sum", np.mean: "mean", np.transpose: "transpose"}


def operate(name: str, *operands: Any) -> Any:
    if not any([is_sparse(x) for x in operands]):
        return dense.operate(name, *operands)
    if len(operands) == 2:
        return matrix.operate(name, *operands)
    if name not in ("neg", "abs"):
        raise Refusal(f"withgrad does not follow `{name}` of a sparse matrix", Stored.way_out)
    a = stored(operands[0])
    return editable(a.with_values(-a.values) if name == "neg" else a.applied(np.abs))


def changes_in_place(name: str, x: Any, y: Any) -> bool:
    """SciPy scales a matrix in place. For all else, `x op= y` makes a new one."""
    if isinstance(x, np.ndarray) or (is_sparse(x) and x.format == "dok" and name in ("add", "sub")):
        raise Refusal("withgrad does not follow this update in place", "write x = x + y")
    return is_sparse(x) and name in ("mul", "truediv") and algebra.is_number(y)


def update(name: str, x: Any, y: Any) -> Any:
    if not changes_in_place(name, x, y):
        return operate(name, x, y)
    if not hasattr(x, "storage") or x.format in ("lil", "dok"):
        raise Refusal("withgrad does not scale this sparse matrix in place", "write A = A * x")
    if name == "mul":
        x.values *= y
    else:
        x.values *= 1.0 / y
    return x


def call_method(x: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if hasattr(x, "storage") or isinstance(x, np.matrix):
        return getattr(x, name)(*args, **kwargs)
    if name in CHANGING:
        raise Refusal(
            "compiled code does not change a sparse matrix that was made from its arguments alone",
            "change a .copy() of it",
        )
    if name == "tocsr" and x.format not in ("csr", "csc", "coo"):
        raise Refusal(f"withgrad does not follow writes to the `data` of a {x.format} matrix")
    return getattr(editable(stored(x)), name)(*args, **kwargs)


def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A function from outside `scipy.sparse` that is given one of our stand-ins."""
    x = args[0] if args else None
    if is_sparse(x) and function in _AS_METHODS:
        return getattr(stored(x), _AS_METHODS[function])(*args[1:], **kwargs)
    if isinstance(x, np.matrix) and function in (np.asarray, np.array, np.ravel):
        return function(x.A, *args[1:], **kwargs)
    for x in (*args, *kwargs.values()):
        if is_sparse(x) or isinstance(x, np.matrix):
            way_out = "convert it first, with " + ("x.toarray()" if is_sparse(x) else "np.asarray")
            if _is_for_sparse(function):
                way_out += ", and call the dense counterpart in scipy.linalg"
            raise Refusal(f"withgrad does not follow {_name_of(function)} of this matrix", way_out)


_name_of = remembered(foreign.name_of)
_is_for_sparse = remembered(lambda f: "scipy.sparse.linalg" in str(getattr(f, "__module__", "")))


def without_derivative(x: Any) -> Any:
    if not is_sparse(x):
        return DenseMatrix(no_gradient(x.A))
    a = stored(x)
    return editable(a.with_values(no_gradient(a.values)))


def adopt(real: Any) -> None:
    """Turns one of SciPy's matrices into ours, so that tracked values can be written to it."""
    ours = call(lambda: editable(stored(real)))
    if isinstance(real, dict):  # as a dok matrix is
        dict.clear(real)
    vars(real).clear()
    vars(real).update(vars(ours))
    real.__class__ = _laid_out_as(type(real), type(ours))


@remembered
def _laid_out_as(real: type, ours: type) -> type:
    """Python changes an object's class only to one that is built on the same base."""
    while real.__dictoffset__:
        real = real.__base__ or object
    bases = (ours, real) if real in (dict, object) else (real, ours)
    return type(ours.__name__, bases, {"__module__": __name__})


def _define_operators() -> None:
    """They serve code that is not rewritten, such as a bare `with` block."""
    for kind in Stored, DenseMatrix:
        for name in _ARITHMETIC:
            setattr(kind, f"__{name}__", lambda x, y, name=name: call(operate, name, x, y))
            setattr(kind, f"__r{name}__", lambda y, x, name=name: call(operate, name, x, y))
        for name in COMPARISONS:  # which are refused
            setattr(kind, f"__{name}__", lambda x, y, name=name: call(operate, name, x, y))
        for name in "neg", "abs":
            setattr(kind, f"__{name}__", lambda x, name=name: call(operate, name, x))


_define_operators()
