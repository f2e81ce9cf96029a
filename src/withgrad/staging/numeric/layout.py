"""Which arrays NumPy is sure to lay out in C order, as compiled code lays out all of them.

The layout decides only whether `reshape` and `ravel` share memory. Any other array is `permuted`,
and a program that could tell whether its reshaped form is a view is refused: see `arrays.reshape`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from withgrad.staging.context import now
from withgrad.staging.values import Array

ALWAYS_C_ORDER = frozenset("zeros ones empty full eye identity ascontiguousarray outer dot".split())
# Like the operators and ufuncs, these give C order whenever all their operands are in it.
KEEP_C_ORDER = frozenset(
    "zeros_like ones_like empty_like full_like array asarray copy astype reshape matmul kron diag "
    "tile where clip concatenate stack vstack hstack sum mean min max cumsum random normal "
    "uniform standard_normal integers".split()
)


def has_axes_in_order(array: Array) -> bool:
    """Whether each axis is sure to stride further than the next, so that `order="K"` means C."""
    if array.permuted and array.ndim > 1:
        return False
    strides: list[tuple[int, float]] = []
    for extent, steps in zip(array.extents, array.steps):
        moved = [(axis, step) for axis, step in enumerate(steps) if step != 0]
        if moved and extent != 1:
            axis, step = moved[0]
            strides.append((axis, -abs(step) if type(step) is int else math.nan))
    return all(a < b for a, b in zip(strides, strides[1:]))


def is_by_columns(array: Array) -> bool:
    """Whether it is a Fortran-ordered argument, or made from one, and so best taken transposed."""
    is_candidate = array.ndim > 1 and array.buffer in now.heap.from_columns
    return is_candidate and array.steps[::-1] == Array(array.buffer).steps


def is_dense(array: Array) -> bool:
    """Whether NumPy's array is sure to be C-contiguous."""
    whole, skipped = Array(array.buffer), len(array.buffer.args) - array.ndim
    if array.permuted or array.ndim == 0:
        return not array.permuted
    if len(array.origin) == 1:  # flattened
        sizes = [
            math.prod(n if type(n) is int else math.nan for n in array.extents[k + 1 :])
            for k in range(array.ndim)
        ]
        return list(array.steps) == [(size,) for size in sizes]
    is_whole_rows = skipped >= 0 and array.extents[1:] == whole.extents[skipped + 1 :]
    return is_whole_rows and array.steps == whole.steps[skipped:]


def note_layout(result: object, operands: Iterable[object], keeps_c_order: bool = True) -> None:
    """Marks the new arrays in an operation's result, unless they are sure to be in C order."""
    if isinstance(result, tuple | list):
        for part in result:
            note_layout(part, operands, keeps_c_order)
    elif type(result) is Array and result.ndim > 1 and result.buffer.attr.position is None:
        given = [x for x in operands if type(x) is Array]
        is_new = all(x.buffer is not result.buffer for x in given)
        if is_new and not (keeps_c_order and all(map(has_axes_in_order, given))):
            result.permuted = True
