"""Groups the columns of a pattern so that one sweep can give each group's entries apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from withgrad.sparse.kernels import Kernel, bounded, padded

_BITS = 62
_REVERSE_COST = 4  # of a row's colour, in columns' colours
_TIER_RATIO, _LOWEST_TIER = 4, 16


class Colouring(NamedTuple):
    """Each entry is read from its column's colour, unless it is one of the `others`."""

    of_columns: np.ndarray
    of_rows: np.ndarray
    others: np.ndarray  # a flag for each entry


@Kernel
def _first_fit(
    rows: int, columns: int, left: int, indptr: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Gives each column the lowest colour that none of its rows has, trying a word at a time."""
    colours, first = np.full(bounded(columns), -1, np.int32), 0
    while left:
        taken = np.zeros(bounded(rows), np.int64)
        for column in range(len(colours)):
            if colours[column] >= 0 or indptr[column] == indptr[column + 1]:
                continue
            used, bit = 0, 0
            for k in range(indptr[column], indptr[column + 1]):
                used |= int(taken[indices[k]])
            if used == 2**_BITS - 1:
                continue
            while used >> bit & 1:
                bit += 1
            for k in range(indptr[column], indptr[column + 1]):
                taken[indices[k]] |= 1 << bit
            colours[column], left = first + bit, left - 1
        first += _BITS
    return colours


def colour_columns(pattern: csr_array) -> np.ndarray:
    """Columns that share a row get different colours, and an empty one gets -1."""
    by_columns = pattern.tocsc()
    filled = int(np.count_nonzero(np.diff(by_columns.indptr)))
    lists = padded(by_columns.indptr), padded(by_columns.indices)
    return _first_fit(*map(int, pattern.shape), filled, *lists)


def rows_of(pattern: csr_array) -> np.ndarray:
    """The row of each entry."""
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))


def colour_jacobian(pattern: csr_array) -> Colouring:
    """A long row would need a colour for each entry, so the longest are left to reverse mode."""
    lengths = np.diff(pattern.indptr)

    def fewest_colours(longest: int) -> int:
        long_rows = pattern[lengths > longest]
        deepest = np.bincount(long_rows.indices).max(initial=0)
        return int(lengths[lengths <= longest].max(initial=0) + _REVERSE_COST * deepest)

    powers = np.unique(np.frexp(lengths)[1])
    is_long = lengths > min([*2 ** powers[::-1].astype(np.int64), 0], key=fewest_colours)
    of_rows = np.full(len(lengths), -1, np.int32)
    of_rows[is_long] = colour_columns(pattern[is_long].T)
    return Colouring(colour_columns(pattern[~is_long]), of_rows, is_long[rows_of(pattern)])


def colour_hessian(pattern: csr_array) -> Colouring:
    """Variables are sorted into tiers by the lengths of their rows, with colours for each tier.

    An entry whose row is in a higher tier than its column is read from its mirror image. So a
    dense row constrains only the few columns that are as dense.
    """
    lengths, found = np.diff(pattern.indptr), _in_tiers(pattern, 0)
    # Small hubs, as of nested groups, may be worth a tier of their own too.
    if len(lengths) and 0 < (usual := int(np.median(lengths))) < min(lengths.max(), _LOWEST_TIER):
        return min(found, _in_tiers(pattern, usual), key=lambda way: way.of_columns.max())
    return found


def _in_tiers(pattern: csr_array, longest: int) -> Colouring:
    """`longest` ends the lowest tier, unless it is 0."""
    lengths = np.diff(pattern.indptr)
    tiers, colours = np.full(len(lengths), -1), np.full(len(lengths), -1, np.int32)
    while np.any(waiting := tiers < 0):
        longest = longest or max(
            _TIER_RATIO * int(lengths[waiting & (lengths > 0)].min(initial=2**29)), _LOWEST_TIER
        )
        members, longest = waiting & (lengths <= longest), 0
        tiers[members] = tiers.max() + 1
        found = colour_columns(pattern[tiers >= 0][:, members])
        colours[members] = np.where(lengths[members], np.maximum(found, 0) + colours.max() + 1, -1)
    of_rows = np.full(len(lengths), -1, np.int32)
    return Colouring(colours, of_rows, tiers[rows_of(pattern)] > tiers[pattern.indices])
