"""The public sparse derivatives. They are always compiled, since a pattern needs the program."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from withgrad.derivatives import Argnums, Function, grad, real_result, run_tracked
from withgrad.eager import blocks, forward
from withgrad.extend import compiling
from withgrad.ops.core import Array
from withgrad.runtime.compiled import jit
from withgrad.sparsity.compression import HessianCompression, JacobianCompression
from withgrad.trees import flatten


def _end_to_end(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.ravel(x) for x in arrays])


def _sparse(
    f: Function, argnums: Argnums, is_hessian: bool, /, *args: Any, **kwargs: Any
) -> csr_array:
    result, P = run_tracked(f, argnums, args, kwargs)
    output, inputs = _end_to_end([real_result(e) for e in flatten(result)[0]]), flatten(P)[0]
    kind = HessianCompression if is_hessian else JacobianCompression
    request, count, colours = forward.compressed_columns(output, inputs, kind)
    if not is_hessian:
        colour = 0
        while colour < count:
            row = _end_to_end(blocks.pullback([output], [1.0 * (colours == colour)], inputs))
            forward.add_compressed_row(request, colour, row)
            colour += 1
    return forward.decompressed(request)


def _compiled(f: Function) -> Function:
    return f if compiling() else jit(f)


def sparse_jacobian(f: Function, argnums: Argnums = 0) -> Callable[..., csr_array]:
    """As `jacobian`, giving one `csr_array` over the flattened trees. It compiles `f`.

    The pattern is found from the program, holds at every point, and is kept until the data that
    decide it change.

    >>> sparse_jacobian(lambda x: x[1:] * x[:-1])(np.array([0.0, 2, 3])).toarray()
    array([[2., 0., 0.],
           [0., 3., 2.]])
    """
    return _compiled(functools.partial(_sparse, f, argnums, False))


def sparse_hessian(f: Function, argnums: Argnums = 0) -> Callable[..., csr_array]:
    """As `hessian` for a scalar `f`, giving one `csr_array` as `sparse_jacobian` does."""
    return _compiled(functools.partial(_sparse, grad(f, argnums), argnums, True))
