"""The constructors of `scipy.sparse`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from withgrad.eager.calls import replace
from withgrad.eager.tracked import holds_tracked
from withgrad.errors import Refusal
from withgrad.foreign import takes_sparse
from withgrad.library.complex.forms import takes_complex
from withgrad.ops import core, registry
from withgrad.ops.registry import implements
from withgrad.sparse import algebra, construction, hints
from withgrad.sparse.construction import any_matrix, as_offsets, diagonal_length
from withgrad.sparse.matrix import editable
from withgrad.sparse.patterns import SciPy
from withgrad.sparse.storage import (
    FORMATS,
    Stored,
    checked_shape,
    class_for,
    converted,
    is_sparse,
    moved,
    scipy_class,
    stored,
)

_AS_FLOATS = inspect.signature(sp.diags).parameters["dtype"].default

replace(hints.may_have_derivative, holds_tracked)
registry.load_with("withgrad.staging.stage", "withgrad.sparse.staged")


def _finished(a: Stored, format: str | None, dtype: Any = None) -> Any:
    a = a if format is None else converted(a, class_for(format, a.is_array))
    is_cast = dtype is not None and np.dtype(dtype) != a.values.dtype
    return editable(a.with_values(a.values.astype(dtype)) if is_cast else a)


def _read(source: Any, shape: Any, dtype: Any, kind: type[Stored]) -> Stored:
    if is_sparse(source):
        return stored(source)  # type: ignore[no-any-return]
    if not isinstance(source, tuple):
        return construction.from_dense(source, kind.is_array)  # type: ignore[no-any-return]
    if all([core.is_scalar(part) for part in source]):
        return construction.empty(checked_shape(source), kind, float if dtype is None else dtype)  # type: ignore[no-any-return]
    if len(source) == 2 and kind.format == "dia":
        return construction.from_columns(*source, checked_shape(shape), kind)  # type: ignore[no-any-return]
    if len(source) == 2 and kind.format in ("coo", "csr", "csc"):
        values = np.asarray(source[0], dtype)
        return construction.from_coordinates(values, source[1], shape, kind.is_array)  # type: ignore[no-any-return]
    if len(source) == 3 and kind.format in ("csr", "csc"):
        return construction.from_compressed(source, shape, kind)  # type: ignore[no-any-return]
    raise Refusal(
        f"withgrad does not make a {kind.format} matrix from these arguments",
        "give coo_array the values with their rows and columns",
    )


def _constructor(format: str, is_array: bool) -> Callable[..., Any]:
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Any:
        kind = class_for(format, is_array)
        if format == "dok" and core.is_numeric(arg1):
            checked_shape(arg1.shape)
        a = converted(_read(arg1, shape, dtype, kind), kind)
        if shape is not None and (shape[0] != a.shape[0] or shape[1] != a.shape[1]):
            raise ValueError("inconsistent shapes")
        shares = not copy and format not in ("lil", "dok")
        return _finished(a if shares else a.with_values(a.values.copy()), None, dtype)

    return construct


for _format in FORMATS:
    for _is_array in True, False:
        implements(scipy_class(_format, _is_array))(_constructor(_format, _is_array))

implements(sp.issparse)(lambda x: is_sparse(x))
implements(sp.isspmatrix)(lambda x: isinstance(x, sp.spmatrix))


def _diags(diagonals: Any, offsets: Any, shape: Any, dtype: Any, kind: type[Stored]) -> Any:
    given = [diagonals] if core.is_scalar(offsets) else diagonals
    offsets = as_offsets(offsets)
    if len(given) != len(offsets):
        raise ValueError("Different number of diagonals and offsets.")
    given = [np.atleast_1d(given[k]) for k in range(len(offsets))]
    shape = checked_shape((len(given[0]) + abs(offsets[0]),) * 2 if shape is None else shape)
    parts = []
    for diagonal, offset in zip(given, offsets):
        length = diagonal_length(shape, offset)
        if diagonal.ndim != 1:
            raise Refusal("withgrad takes each diagonal as a number or a vector", "use np.ravel")
        if length < 0 or (len(diagonal) != 1 and len(diagonal) < length):
            raise ValueError("a diagonal's length or offset does not agree with the array's size")
        parts.append(np.broadcast_to(diagonal[:length], (length,)))
    a = construction.from_diagonals(parts, offsets, shape, kind)
    if dtype is _AS_FLOATS:
        dtype = None if a.values.dtype.kind in "fc" else float
    return _finished(a, None, dtype)


@implements(sp.diags)
def diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = _AS_FLOATS
) -> Any:
    return _diags(diagonals, offsets, shape, dtype, class_for(format or "dia", False))


@implements(sp.diags_array)
def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: Any = None,
    dtype: Any = _AS_FLOATS,
) -> Any:
    return _diags(diagonals, offsets, shape, dtype, class_for(format or "dia", True))


@implements(sp.spdiags)
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    shape = (len(data[0]),) * 2 if m is None else m if n is None else (m, n)
    kind = class_for(format or "dia", False)
    return editable(construction.from_columns(data, diags, checked_shape(shape), kind))


def _eye(m: int, n: int | None, k: int, dtype: Any, kind: type[Stored]) -> Any:
    shape = checked_shape((m, m if n is None else n))
    return _diags(np.ones(1, dtype), int(k), shape, dtype, kind)


@implements(sp.eye)
def eye(m: int, n: int | None = None, k: int = 0, dtype: Any = float, format: Any = None) -> Any:
    return _eye(m, n, k, dtype, class_for(format or "dia", False))


@implements(sp.eye_array)
def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Any = float, format: Any = None
) -> Any:
    return _eye(m, n, k, dtype, class_for(format or "dia", True))


@implements(sp.identity)
def identity(n: int, dtype: Any = "d", format: Any = None) -> Any:
    return eye(n, n, 0, dtype, format)


@implements(sp.kron)
def kron(A: Any, B: Any, format: Any = None) -> Any:
    a, b = any_matrix(A), any_matrix(B)
    return _finished(construction.kronecker(a, b, a.is_array or b.is_array, not format), format)


@implements(sp.kronsum)
def kronsum(A: Any, B: Any, format: Any = None) -> Any:
    a, b = any_matrix(A), any_matrix(B)
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ValueError("A or B is not square")
    dtype, is_array = np.result_type(a.values.dtype, b.values.dtype), a.is_array or b.is_array
    first = construction.kronecker(identity(b.shape[0], dtype), a, is_array, False)
    second = construction.kronecker(b, identity(a.shape[0], dtype), is_array, False)
    return _finished(algebra.add(first, second), format)


@implements(sp.bmat)
def bmat(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _finished(construction.from_blocks(blocks, format, False), None, dtype)


@implements(sp.block_array)
def block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Any:
    return _finished(construction.from_blocks(blocks, format, True), None, dtype)


@implements(sp.hstack)
def hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return bmat([blocks], format, dtype)


@implements(sp.vstack)
def vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return bmat([[block] for block in blocks], format, dtype)


@implements(sp.block_diag)
def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    return _finished(construction.block_diagonal(mats), format, dtype)


def _triangle_of(operands: list[SciPy], lower: bool, k: int) -> SciPy:
    return (sp.tril if lower else sp.triu)(operands[0], k)


def triangle(a: Stored, lower: bool, k: int, format: str) -> Any:
    return moved(_triangle_of, class_for(format, a.is_array), a.shape, [a], lower, k)


@implements(sp.tril)
def tril(A: Any, k: int = 0, format: Any = None) -> Any:
    return editable(triangle(any_matrix(A), True, k, format or "coo"))


@implements(sp.triu)
def triu(A: Any, k: int = 0, format: Any = None) -> Any:
    return editable(triangle(any_matrix(A), False, k, format or "coo"))


takes_complex(*[original for original in registry.FUNCTIONS if takes_sparse(original)])
