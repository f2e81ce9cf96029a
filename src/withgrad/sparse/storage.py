"""What a sparse matrix holds in differentiated or compiled code: values, apart from a pattern.

The arrays are the ones that SciPy would hold, with two exceptions. An entry that happens to be zero
is kept, since its derivative need not be. And formats other than csc and coo are held as csr.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from withgrad import foreign
from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.sparse import patterns
from withgrad.sparse.patterns import INDEX, Pattern, SciPy, planned
from withgrad.sparse.products import expanded, gathered
from withgrad.staging.prelude.table import StandIn

F = TypeVar("F", bound=Callable[..., object])
FORMATS = ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
# How the stored entries compare with SciPy's, which matters only to code that reads them.
SAME, SAME_BUT_FOR_ZEROS, REARRANGED = range(3)
CLASSES: dict[tuple[str, bool], type[Stored]] = {}  # by format, and whether it is an array class


def remembered(function: F) -> F:
    """Compiled code also calls such a function as it is, once, while compiling."""
    return cast(F, functools.cache(function))


class Stored(StandIn):
    format: ClassVar[str]
    storage: ClassVar[str]
    is_array: ClassVar[bool]
    way_out = "use an operation that the reference lists, or convert it with .toarray()"
    __array_ufunc__ = None

    def __init__(
        self,
        values: Array,
        major: Array,
        minor: Array,
        shape: tuple[int, int],
        likeness: int = SAME,
        may_repeat: bool = False,
    ) -> None:
        self.values, self.major, self.minor, self.shape = values, major, minor, shape
        self.likeness, self.may_repeat = likeness, may_repeat

    def real(self) -> SciPy:
        matrix = patterns.in_scipy(self.pattern, self.values)
        if self.likeness == SAME_BUT_FOR_ZEROS:
            matrix.eliminate_zeros()
        return self.stands_for(matrix)

    def __array__(self, *args: object, **kwargs: object) -> Array:
        raise Refusal(
            "a sparse matrix is given where an array is needed", "convert it with .toarray()"
        )

    def __bool__(self) -> bool:
        raise Refusal("withgrad does not follow the truth of a sparse matrix", "test `is None`")

    @property
    def pattern(self) -> Pattern:
        return self.storage, self.shape, self.major, self.minor

    def coordinates(self) -> tuple[Array, Array]:
        if self.storage == "coo":
            return self.major, self.minor
        lines = expanded(self.major, len(self.minor))
        return (lines, self.minor) if self.storage == "csr" else (self.minor, lines)

    def with_values(self, values: Array) -> Any:
        return self.relabelled(type_of(self), values)

    def relabelled(self, kind: type[Stored], values: Array) -> Any:
        """Other values on this pattern, in a class with the same storage."""
        return kind(values, self.major, self.minor, self.shape, self.likeness, self.may_repeat)

    def become(self, other: Stored) -> None:
        self.values, self.major, self.minor = other.values, other.major, other.minor
        self.likeness, self.may_repeat = other.likeness, other.may_repeat

    def visible(self, name: str, formats: tuple[str, ...] = ("csr", "csc", "coo")) -> Stored:
        """Itself, for reading an attribute that shows how it is stored."""
        if not has_member(self.stands_for, name) and self.format not in formats:
            raise AttributeError(f"'{self.stands_for.__name__}' object has no attribute '{name}'")
        if self.format not in formats or self.likeness == REARRANGED:
            raise Refusal(
                f"withgrad does not store this matrix as SciPy would, so `{name}` would differ",
                "read it from a csr, csc or coo matrix as first made, or use the matrix's methods",
            )
        if self.likeness == SAME_BUT_FOR_ZEROS and np.count_nonzero(self.values) < len(self.values):
            raise Refusal(
                f"`{name}` would differ from SciPy's, which drops entries that happen to be zero; "
                "withgrad keeps them, since their derivatives need not be",
                "use the matrix's methods, or build it from (values, (rows, columns))",
            )
        return self


@remembered
def has_member(kind: type, name: str) -> bool:
    return hasattr(kind, name)


def class_for(format: str, is_array: bool) -> type[Stored]:
    if format not in FORMATS:
        raise ValueError(f"Format {format} is unknown.")
    return CLASSES[format, is_array]


def type_of(a: Stored) -> type[Stored]:
    return CLASSES[a.format, a.is_array]


def scipy_class(format: str, is_array: bool) -> type:
    return getattr(sp, f"{format}_{'array' if is_array else 'matrix'}")  # type: ignore[no-any-return]


@remembered
def result_class(function: Callable[..., SciPy], *kinds: type[Stored]) -> type[Stored]:
    """The class that SciPy gives for operands of these classes."""
    result = function(*[kind.stands_for(np.eye(3)) for kind in kinds])
    return CLASSES[result.format, isinstance(result, sp.sparray)]


def is_sparse(x: object) -> bool:
    return isinstance(x, sp.sparray | sp.spmatrix)


@remembered
def _class_of(kind: type) -> type[Stored]:
    found = [ours for ours in CLASSES.values() if ours.stands_for is kind]
    if not found:  # a subclass may compute differently
        raise foreign.refusal(kind)
    return found[0]


def _compressed(matrix: SciPy) -> SciPy:
    return matrix.tocsr()


def stored(x: Any) -> Any:
    """Any sparse matrix as a `Stored` one, which shares its arrays."""
    if hasattr(x, "storage"):
        return x.finished()
    kind = _class_of(type(x))
    if x.ndim != 2:
        raise Refusal("withgrad's sparse arrays have two axes", "reshape it to (1, n) or (n, 1)")
    if kind.format == "coo":
        return kind(x.data, x.row, x.col, x.shape, SAME, True)
    is_converted = kind.format != kind.storage
    x = _compressed(x) if is_converted else x
    likeness = REARRANGED if kind.format == "bsr" else SAME
    return kind(x.data, x.indptr, x.indices, x.shape, likeness, not x.has_canonical_format)


def worst(differs: bool, *operands: Stored, least: int = SAME) -> int:
    """The likeness of a result."""
    for operand in operands:
        least = max(least, operand.likeness)
    return max(least, REARRANGED * int(differs))


def distinct(a: Stored) -> Any:
    """The same matrix, with no entry stored twice."""
    if not a.may_repeat:
        return a
    major, minor, targets, differs = planned(patterns.without_repeats, a.pattern)
    values = gathered(len(minor), targets, a.values)
    return type_of(a)(values, major, minor, a.shape, worst(differs, a))


def summed(a: Stored, kind: type[Stored]) -> Any:
    """The same matrix in another class, sorted, and with no entry stored twice."""
    major, minor, targets, differs = planned(patterns.summed, a.pattern, kind.storage)
    return kind(gathered(len(minor), targets, a.values), major, minor, a.shape, worst(differs, a))


def converted(a: Stored, kind: type[Stored]) -> Any:
    """The same matrix in another class, with the entries in the order that SciPy would give."""
    if kind.storage == "coo" and a.storage != "coo":
        likeness = worst(a.format in ("dia", "dok"), a)
        return kind(a.values.copy(), *a.coordinates(), a.shape, likeness, a.may_repeat)
    result = a.relabelled(kind, a.values) if kind.storage == a.storage else summed(a, kind)
    if kind.format in ("dia", "dok", "bsr") and kind.format != a.format:
        result.likeness = REARRANGED if kind.format == "bsr" else worst(False, a, least=1)
    return result


def moved(
    function: Callable[..., SciPy],
    kind: type[Stored],
    shape: tuple[int, int],
    operands: list[Stored],
    *args: object,
) -> Any:
    """The result of `function(operands, *args)`, which only moves entries."""
    operands = [distinct(a) for a in operands]
    layouts = tuple([a.pattern for a in operands])
    major, minor, sources, _ = planned(patterns.moved, function, kind.storage, layouts, *args)
    values = np.concatenate([a.values for a in operands]) if operands[1:] else operands[0].values
    is_foreign = kind.storage == "coo" and any([a.format != a.storage for a in operands])
    return kind(values[sources], major, minor, shape, worst(is_foreign, *operands))


def checked_shape(shape: Any) -> tuple[int, int]:
    if core.is_scalar(shape) or len(shape) != 2:
        raise Refusal(
            "withgrad's sparse arrays have two axes", "give it the shape (1, n) or (n, 1)"
        )
    height, width = int(shape[0]), int(shape[1])
    if min(height, width) < 0:
        raise ValueError("'shape' elements cannot be negative")
    if max(height, width) > patterns.MOST_ENTRIES:
        raise Refusal(f"withgrad's sparse matrices have at most {patterns.MOST_ENTRIES} rows")
    return height, width


def checked_indices(indices: Array, extent: int) -> Array:
    if indices.ndim != 1:
        raise ValueError("row, column, and data arrays must be 1-D")
    if np.count_nonzero((indices < 0) | (indices >= extent)):
        raise ValueError("an index of a sparse matrix is negative or exceeds its dimensions")
    return np.asarray(indices, INDEX)


def from_triplets(
    values: Array, rows: Array, columns: Array, shape: tuple[int, int], is_array: bool
) -> Any:
    rows, columns = checked_indices(rows, shape[0]), checked_indices(columns, shape[1])
    if values.ndim != 1 or len(rows) != len(values) or len(columns) != len(values):
        raise ValueError("all index and data arrays must have the same length")
    return class_for("coo", is_array)(values, rows, columns, shape, SAME, True)
