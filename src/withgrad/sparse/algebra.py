"""Sums and products of sparse matrices, with each other and with arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.sparse import patterns
from withgrad.sparse.dense import DenseMatrix, as_array
from withgrad.sparse.patterns import SciPy, planned
from withgrad.sparse.products import by_triplets, gathered, product
from withgrad.sparse.storage import (
    SAME_BUT_FOR_ZEROS,
    Stored,
    class_for,
    converted,
    distinct,
    is_sparse,
    result_class,
    stored,
    type_of,
    worst,
)


def is_number(x: Any) -> bool:
    return core.is_scalar(x) or (core.is_numeric(x) and x.ndim == 0)


def to_dense(a: Stored) -> Array:
    result = np.zeros(a.shape, a.values.dtype)
    core.add_at(result, a.coordinates(), a.values)
    return result


def dense_result(a: Stored, values: Array) -> Any:
    """SciPy's matrix classes give `np.matrix` where its array classes give arrays."""
    return values if a.is_array else DenseMatrix(values)


def _compressed_for(kind: type[Stored], a: Stored) -> Stored:
    return distinct(converted(a, class_for(kind.storage, True)))  # type: ignore[no-any-return]


def _require_same_shape(a: Stored, b: Stored) -> None:
    if a.shape[0] != b.shape[0] or a.shape[1] != b.shape[1]:
        raise ValueError("inconsistent shapes")


def add(a: Stored, other: Any, sign: int = 1) -> Any:
    if is_sparse(other):
        b = stored(other)
        _require_same_shape(a, b)
        kind = result_class(operator.add if sign == 1 else operator.sub, type_of(a), type_of(b))
        a, b = _compressed_for(kind, a), _compressed_for(kind, b)
        major, minor, to_a, to_b, _ = planned(patterns.united, a.pattern, b.pattern)
        values = np.zeros(len(minor), np.result_type(a.values.dtype, b.values.dtype))
        core.add_at(values, to_a, a.values)
        core.add_at(values, to_b, b.values if sign == 1 else -b.values)
        return kind(values, major, minor, a.shape, worst(False, a, b, least=SAME_BUT_FOR_ZEROS))
    if not is_number(other):
        other = np.broadcast_to(as_array(other), a.shape)
        return dense_result(a, to_dense(a) + other if sign == 1 else to_dense(a) - other)
    if type(other) is int and other == 0:  # as `sum` begins
        return a.with_values(a.values.copy())
    if other == 0:
        raise Refusal("a float is added to a sparse matrix", "add it to .toarray(), or use int 0")
    raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")


def _multiply_entries(a: SciPy, b: SciPy) -> SciPy:
    return a.multiply(b)


def multiply(a: Stored, other: Any) -> Any:
    """The elementwise product."""
    if is_number(other):
        return a.with_values(a.values * other)
    if not is_sparse(other):
        return scaled(a, as_array(other), operator.mul)
    b = stored(other)
    if a.shape[0] != b.shape[0] or a.shape[1] != b.shape[1]:
        raise Refusal(
            "withgrad multiplies the entries of sparse matrices of one shape only",
            "convert the smaller with .toarray()",
        )
    kind = result_class(_multiply_entries, type_of(a), type_of(b))
    a, b = _compressed_for(kind, a), _compressed_for(kind, b)
    major, minor, from_a, from_b, _ = planned(patterns.intersected, a.pattern, b.pattern)
    likeness = worst(False, a, b, least=SAME_BUT_FOR_ZEROS)
    return kind(a.values[from_a] * b.values[from_b], major, minor, a.shape, likeness)


def _scale_by_array(a: SciPy) -> SciPy:
    return a.multiply(np.ones(a.shape))


def scaled(a: Stored, factors: Array, operation: Any) -> Any:
    """Each entry, with the element of an array that lies on it."""
    factors = np.atleast_2d(factors)
    if factors.ndim > 2 or any([n == 1 and m > 1 for n, m in zip(a.shape, factors.shape)]):
        raise Refusal("withgrad does not broadcast a sparse matrix", "convert it with .toarray()")
    a = converted(a, result_class(_scale_by_array, type_of(a)))
    return a.with_values(operation(a.values, np.broadcast_to(factors, a.shape)[a.coordinates()]))


def divide(a: Stored, other: Any) -> Any:
    if is_sparse(other):
        raise Refusal("withgrad does not divide by a sparse matrix", "convert it with .toarray()")
    if is_number(other):
        values = a.values.astype(np.result_type(a.values.dtype, np.float64))
        return a.with_values(values * (1.0 / other))
    return scaled(a, as_array(other), operator.truediv)


def times_dense(a: Stored, x: Array) -> Array:
    if x.ndim not in (1, 2) or len(x) != a.shape[1]:
        raise ValueError("matmul: dimension mismatch")
    if np.iscomplexobj(a.values):
        real, imaginary = a.with_values(a.values.real), a.with_values(a.values.imag)
        return times_dense(real, x) + 1j * times_dense(imaginary, x)
    if np.iscomplexobj(x):
        return times_dense(a, x.real) + 1j * times_dense(a, x.imag)
    if a.storage == "coo":
        return by_triplets(a.values, x, a.major, a.minor, a.shape[0])
    return product(a.values, x, a.major, a.minor, by_rows=a.storage == "csr", height=a.shape[0])


def matmul(a: Stored, other: Any) -> Any:
    if is_number(other):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    if not is_sparse(other):
        result = times_dense(a, as_array(other))
        return dense_result(a, result) if isinstance(other, np.matrix) else result
    b = stored(other)
    if a.shape[1] != b.shape[0]:
        raise ValueError("matmul: dimension mismatch")
    kind = result_class(operator.matmul, type_of(a), type_of(b))
    a, b = _compressed_for(kind, a), _compressed_for(kind, b)
    major, minor, from_a, from_b, targets, _ = planned(patterns.multiplied, a.pattern, b.pattern)
    values = gathered(len(minor), targets, a.values[from_a] * b.values[from_b])
    likeness = worst(False, a, b, least=SAME_BUT_FOR_ZEROS)
    return kind(values, major, minor, (a.shape[0], b.shape[1]), likeness)


def transposed(a: Stored) -> Any:
    shape, flags = (a.shape[1], a.shape[0]), (a.likeness, a.may_repeat)
    if a.storage == "coo":
        return type_of(a)(a.values, a.minor, a.major, shape, *flags)
    kind = class_for("csc" if a.storage == "csr" else "csr", a.is_array)
    result = kind(a.values, a.major, a.minor, shape, *flags)
    return result if a.format == a.storage else converted(result, type_of(a))


def dense_times(other: Any, a: Stored) -> Any:
    if is_number(other):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    held = a.relabelled(class_for(a.storage, True), a.values)
    result = times_dense(transposed(held), as_array(other).T).T
    return dense_result(a, result) if isinstance(other, np.matrix) else result


def total(a: Stored, axis: int | None) -> Any:
    if axis is None:
        return np.sum(a.values)
    if axis not in (-2, -1, 0, 1):
        raise ValueError("axis out of range")
    kept = 1 - axis % 2
    values = a.values.astype(np.int64) if a.values.dtype.kind in "bi" else a.values
    sums = gathered(a.shape[kept], a.coordinates()[kept], values)
    return sums if a.is_array else DenseMatrix(sums[None, :] if kept else sums[:, None])


def diagonal(a: Stored, k: int) -> Array:
    rows, columns = a.coordinates()
    length = max(min(a.shape[0] + min(k, 0), a.shape[1] - max(k, 0)), 0)
    places = np.where(columns - rows == k, np.minimum(rows, columns), length)
    return gathered(length + 1, places, a.values)[:length]
