"""What each operation does to the patterns of its operands, worked out by SciPy on labels.

A planner takes patterns and gives the result's pattern, with index maps that take the operands'
values to the result's. It runs on plain arrays, once for as long as the patterns stay the same.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.sparse.recent import Memo, Recent, new_ticket

# Its storage, its shape, and `indptr` and `indices`; or for "coo", rows and columns.
Pattern: TypeAlias = tuple[str, tuple[int, int], Array, Array]
SciPy: TypeAlias = Any  # one of its sparse arrays or matrices
INDEX = np.dtype(np.int32)
MOST_ENTRIES = 2**31 - 1
_CLASSES = {"csr": sp.csr_array, "csc": sp.csc_array, "coo": sp.coo_array}


class Plan(NamedTuple):
    arrays: tuple[np.ndarray, ...]
    summary: np.ndarray  # its ticket, whether SciPy would store the result otherwise, the lengths


def in_scipy(pattern: Pattern, values: Array = None) -> SciPy:
    """A matrix with copies of the pattern's arrays, whose values are ones by default."""
    storage, shape, major, minor = pattern
    values = np.ones(len(minor)) if values is None else values
    if storage == "coo":
        return sp.coo_array((values, (major, minor)), shape, copy=True)
    matrix = _CLASSES[storage]((values, minor, major), shape, copy=True)
    matrix.check_format()
    return matrix


def _labelled(pattern: Pattern, first: int = 0) -> SciPy:
    """Labels count from 1, since SciPy drops zeros."""
    return in_scipy(pattern, np.arange(first + 1, first + 1 + len(pattern[3])))


def _arrays_of(matrix: SciPy) -> tuple[np.ndarray, np.ndarray]:
    return matrix.coords if matrix.format == "coo" else (matrix.indptr, matrix.indices)  # type: ignore[no-any-return]


def _plan(*arrays: np.ndarray, differs: bool = False) -> Plan:
    if max(map(len, arrays)) > MOST_ENTRIES:
        raise MemoryError(f"withgrad's sparse operations have at most {MOST_ENTRIES:,} terms")
    arrays = tuple([np.array(x, INDEX) for x in arrays])
    for array in arrays:
        array.flags.writeable = False
    return Plan(arrays, np.array([new_ticket(), differs, *map(len, arrays)], np.int64))


def _keys(matrix: SciPy) -> np.ndarray:
    entries = matrix.tocoo()
    return entries.row.astype(np.int64) * matrix.shape[1] + entries.col  # type: ignore[no-any-return]


def _positions(matrix: SciPy, keys: np.ndarray) -> np.ndarray:
    """Where a matrix without repeats stores each key; one past its end for those that it lacks."""
    own = _keys(matrix)
    order = np.append(np.argsort(own, kind="stable"), len(own))
    found = order[np.searchsorted(own[order[:-1]], keys)]
    return np.where(np.append(own, -1)[found] == keys, found, len(own))


def summed(pattern: Pattern, storage: str) -> Plan:
    """Repeats are added, and the rest sorted. The map says where each entry goes."""
    matrix = in_scipy(pattern)
    result = matrix.asformat("csc" if storage == "csc" else "csr", copy=True)
    result.sum_duplicates()
    result = result.asformat(storage)
    differs = pattern[0] != "coo" and result.nnz != matrix.nnz
    return _plan(*_arrays_of(result), _positions(result, _keys(matrix)), differs=differs)


def without_repeats(pattern: Pattern) -> Plan:
    """As `summed`, but a pattern that has no repeats keeps its order."""
    plan = summed(pattern, pattern[0])
    if len(plan.arrays[1]) == len(pattern[3]):
        return _plan(*pattern[2:], np.arange(len(pattern[3])))
    return _plan(*plan.arrays, differs=True)


def moved(
    function: Callable[..., SciPy], storage: str, patterns: tuple[Pattern, ...], *args: object
) -> Plan:
    """A function that only moves entries. The map says which, of all the operands', each one is."""
    firsts = np.cumsum([0, *[len(pattern[3]) for pattern in patterns]])
    made = function([_labelled(*pair) for pair in zip(patterns, firsts)], *args)
    result = made.asformat(storage)
    return _plan(*_arrays_of(result), result.data - 1)


def united(a: Pattern, b: Pattern) -> Plan:
    """A sum. The maps say where the entries of each operand go."""
    operands = in_scipy(a), in_scipy(b)
    result = operands[0] + operands[1]
    return _plan(*_arrays_of(result), *[_positions(result, _keys(x)) for x in operands])


def intersected(a: Pattern, b: Pattern) -> Plan:
    """An elementwise product. The maps give each entry's factors."""
    operands = in_scipy(a), in_scipy(b)
    result = operands[0].multiply(operands[1])
    return _plan(*_arrays_of(result), *[_positions(x, _keys(result)) for x in operands])


def multiplied(a: Pattern, b: Pattern) -> Plan:
    """A matrix product. For each term, the maps give its two factors and the entry it adds to."""
    result = in_scipy(a) @ in_scipy(b)
    left, right = _labelled(a).tocoo(), _labelled(b).tocsr()
    counts = np.diff(right.indptr)[left.col].astype(np.int64)
    if counts.sum() > MOST_ENTRIES:
        raise MemoryError(f"a product of sparse matrices has {counts.sum():,} terms")
    first = np.repeat(np.arange(left.nnz), counts)
    second = np.arange(len(first)) + (right.indptr[left.col] - np.cumsum(counts) + counts)[first]
    keys = left.row[first].astype(np.int64) * result.shape[1] + right.indices[second]
    return _plan(*_arrays_of(result), first, right.data[second] - 1, _positions(result, keys))


def kronecker(a: Pattern, b: Pattern) -> Plan:
    """In triplets. The maps give each entry's factors."""
    left, right = _labelled(a), _labelled(b)
    first, second = sp.kron(left, in_scipy(b), "coo"), sp.kron(in_scipy(a), right, "coo")
    takes_blocks = 2 * right.nnz >= right.shape[0] * right.shape[1]
    return _plan(*first.coords, first.data - 1, second.data - 1, differs=takes_blocks)


def banded(storage: str, shape: tuple[int, int], offsets: tuple[int, ...]) -> Plan:
    """Whole diagonals. The map says where each entry is among them, laid end to end."""
    if len(set(offsets)) != len(offsets):
        raise ValueError("offset array contains duplicates")
    steps = [np.arange(min(shape[0] + k, shape[1] - k, *shape)) for k in offsets]
    rows = np.concatenate([step + max(-k, 0) for step, k in zip(steps, offsets)])
    columns = np.concatenate([step + max(k, 0) for step, k in zip(steps, offsets)])
    result = _labelled(("coo", shape, rows, columns)).asformat(storage)
    return _plan(*_arrays_of(result), result.data - 1)


def looked_up(pattern: Pattern, rows: np.ndarray, columns: np.ndarray) -> Plan:
    return _plan(_positions(in_scipy(pattern), rows.astype(np.int64) * pattern[1][1] + columns))


def assigned(pattern: Pattern, rows: np.ndarray, columns: np.ndarray) -> Plan:
    """The maps say where the old entries go, and where the assigned ones do."""
    old, new = in_scipy(pattern), in_scipy(("coo", pattern[1], rows, columns))
    is_new = bool(np.any(_positions(old, _keys(new)) == old.nnz))
    result = (old.tocsr() + new.tocsr()).asformat(pattern[0]) if is_new else old
    maps = [_positions(result, _keys(x)) for x in (old, new)]
    return _plan(*_arrays_of(result), *maps, differs=is_new)


def _bytes_of(plan: Plan) -> int:
    return sum(array.nbytes for array in plan.arrays)


_plans = Memo(2**27, _bytes_of)
_issued: Recent[Plan] = Recent(4, 2**22)
_ARRAY_COUNTS: dict[Callable[..., Plan], int] = {
    **{looked_up: 1, summed: 3, without_repeats: 3, moved: 3, banded: 3},
    **{united: 4, intersected: 4, kronecker: 4, assigned: 4, multiplied: 5},
}


# Compiled code has to hear how long the arrays are before it can make room for them.
@primitive(
    result=lambda planner, args: np.empty(2 + _ARRAY_COUNTS[planner], np.int64), can_fail=False
)
def _summary(*, planner: Callable[..., Plan], args: tuple[object, ...]) -> np.ndarray:
    plan = _plans(planner, *args)
    _issued.put(int(plan.summary[0]), plan, _bytes_of(plan))
    return plan.summary


def _room_for(summary: Array, planner: Callable[..., Plan], args: object) -> tuple[Array, ...]:
    return tuple([np.empty(summary[2 + k], INDEX) for k in range(_ARRAY_COUNTS[planner])])


@primitive(result=_room_for, can_fail=False)
def _arrays(
    summary: np.ndarray, *, planner: Callable[..., Plan], args: tuple[object, ...]
) -> tuple[np.ndarray, ...]:
    return (_issued.get(int(summary[0])) or _plans(planner, *args)).arrays


def planned(planner: Callable[..., Plan], *args: object) -> tuple[Array, ...]:
    """A planner's arrays, and then whether SciPy would store the result otherwise."""
    summary = _summary(planner=planner, args=args)
    return (*_arrays(summary, planner=planner, args=args), summary[1] != 0)
