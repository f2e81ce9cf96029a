"""The Cholesky factorisation of a sparse matrix.

The pattern is analysed once, and serves any values:

>>> analysis = Analysis(3, rows=[0, 1, 2, 1], columns=[0, 1, 2, 0])
>>> factor = analysis.factorize(np.array([2.0, 2.0, 4.0, 1.0]))
>>> factor.solve(np.array([3.0, 3.0, 2.0])).round(6)
array([1. , 1. , 0.5])
>>> round(float(np.exp(factor.log_determinant())), 6)
12.0
>>> (12 * factor.selected_inverse()).round(6)
array([ 8.,  8.,  3., -4.])
>>> analysis.factorize(np.array([2.0, 2.0, 4.0, 3.0])) is None
True
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from withgrad.backends.cpu.support import MAX_GROWN_BYTES as MEMORY_LIMIT
from withgrad.sparse import elimination, panels
from withgrad.sparse.kernels import Kernel, padded, spare
from withgrad.sparse.ordering import fill_reducing_order

_find_tree, _find_postorder = Kernel(elimination.find_tree), Kernel(elimination.find_postorder)
_count_columns, _list_rows = Kernel(elimination.count_columns), Kernel(elimination.list_rows)
_group_columns = Kernel(elimination.group_columns)
_load, _factorize = Kernel(panels.load), Kernel(panels.factorize)
_solve, _invert = Kernel(panels.solve), Kernel(panels.invert)


def _graph(size: int, rows: np.ndarray, columns: np.ndarray) -> sp.csr_array:
    own = np.arange(size)
    ends = np.concatenate([rows, columns, own]), np.concatenate([columns, rows, own])
    return sp.csr_array((np.ones(len(ends[0]), bool), ends), (size, size))


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)])


def _inverted(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


class Analysis:
    """All that follows from the pattern of a symmetric matrix: an order, and the factor's layout.

    Entry k is at `(rows[k], columns[k])` and at its mirror image, so each pair is given once, in
    either triangle. Repeats add up. A factor too large for memory raises `MemoryError` here.

    size: the number of unknowns.
    stored: how many numbers a factor holds.
    """

    def __init__(self, size: int, rows: ArrayLike, columns: ArrayLike) -> None:
        rows, columns = np.asarray(rows, np.int64), np.asarray(columns, np.int64)
        if size < 1 or rows.ndim != 1 or rows.shape != columns.shape:
            raise ValueError("a pattern needs at least one unknown, and as many rows as columns")
        self.size = size = int(size)
        graph = _graph(size, rows, columns)
        rank = _inverted(fill_reducing_order(graph))
        if not np.array_equal(rank, np.arange(size)):  # a band keeps its order
            graph = _graph(size, rank[rows], rank[columns])
        self.rank, parent = self._in_postorder(rank, graph)
        self.order = _inverted(self.rank)
        rows, columns = self.rank[rows], self.rank[columns]
        if not np.array_equal(self.rank, rank):
            graph = _graph(size, rows, columns)
        self._lay_out(graph, parent)
        self.is_upper = rows < columns
        self.places = padded(self._place(np.maximum(rows, columns), np.minimum(rows, columns)))
        self.diagonal = self._place(self.rank, self.rank)

    def _in_postorder(self, rank: np.ndarray, graph: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """An order with the same fill that keeps related columns together, and its tree."""
        size, pattern = self.size, (padded(graph.indptr), padded(graph.indices))
        parent, renumbered = spare(size), spare(size, fill=1)
        _find_tree(size, *pattern, parent, spare(size))
        _find_postorder(size, parent, renumbered, spare(size))
        renumbered[size] = size
        parent[renumbered[:size]] = renumbered[parent[:size]]
        return renumbered[rank], parent

    def _lay_out(self, graph: sp.csr_array, parent: np.ndarray) -> None:
        size, pattern = self.size, (padded(graph.indptr), padded(graph.indices))
        counts, owner = spare(size), spare(size)
        scratch = spare(size, fill=-1), padded(np.arange(size + 1))
        _count_columns(size, *pattern, parent, counts, *scratch)
        _group_columns(size, parent, counts, owner)
        widths = np.bincount(owner[:size])
        firsts = _starts(widths)
        lasts = firsts[1:] - 1
        heights = counts[lasts] + widths - 1
        row_starts, value_starts = _starts(heights), _starts(widths * heights)
        self.count, self.stored = len(widths), int(value_starts[-1])
        if 8 * self.stored > MEMORY_LIMIT:
            raise MemoryError(
                f"the factor of this sparse matrix of {size:,} unknowns would fill in to "
                f"{8 * self.stored / 2**30:.1f} GiB, and the limit is {MEMORY_LIMIT / 2**30:.1f}"
            )
        self.rows = spare(row_starts[-1], np.int32)
        above = padded(owner[parent[lasts]])
        _list_rows(size, *pattern, owner, above, padded(row_starts), self.rows)
        self._owner, self._tallest = owner[:size], int(heights.max())
        update_starts = self._list_updates(row_starts)
        self._fields = np.column_stack([firsts, row_starts, value_starts, update_starts])
        self.layout = padded(self._fields.ravel())

    def _holders(self, row_starts: np.ndarray) -> np.ndarray:
        """The panel that each of `rows` is listed for."""
        return np.repeat(np.arange(self.count), np.diff(row_starts))

    def _list_updates(self, row_starts: np.ndarray) -> np.ndarray:
        sources, targets = self._holders(row_starts), self._owner[self.rows[: row_starts[-1]]]
        changes = np.flatnonzero((np.diff(sources) != 0) | (np.diff(targets) != 0)) + 1
        begins, ends = np.append(0, changes), np.append(changes, len(sources))
        chosen = np.flatnonzero(sources[begins] != targets[begins])
        chosen = chosen[np.argsort(targets[begins[chosen]], kind="stable")]
        begins, ends = begins[chosen], ends[chosen]
        base = row_starts[sources[begins]]
        self.updates = padded(
            np.column_stack([sources[begins], begins - base, ends - base]).ravel()
        )
        return _starts(np.bincount(targets[begins], minlength=self.count))

    def _place(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where a factor holds these entries of its lower triangle."""
        firsts, row_starts, value_starts, _ = self._fields.T
        keys = self._holders(row_starts) * self.size + self.rows[: row_starts[-1]]
        panel = self._owner[columns]
        position = np.searchsorted(keys, panel * self.size + rows) - row_starts[panel]
        height = row_starts[panel + 1] - row_starts[panel]
        return value_starts[panel] + (columns - firsts[panel]) * height + position

    def work(self) -> np.ndarray:
        return spare(self._tallest, np.float64)

    def loaded(self, *triangles: np.ndarray) -> np.ndarray:
        """A matrix in the layout of its factors, from one triangle's entries or from both."""
        count, values = len(self.is_upper), spare(len(triangles) * self.stored, np.float64)
        for k, entries in enumerate(triangles):
            if np.shape(entries) != (count,):
                raise ValueError(f"the pattern has {count} entries, and not {np.shape(entries)}")
            _load(count, self.places, padded(entries, np.float64), values, k * self.stored)
        return values

    def pivots(self, values: np.ndarray) -> np.ndarray:
        return np.reciprocal(np.square(values.take(self.diagonal)))  # type: ignore[no-any-return]

    def eliminate(self, values: np.ndarray, is_symmetric: bool) -> bool:
        structure = self.count, self.layout, self.rows, self.updates
        scratch = spare(self.size, np.int32), self.work()
        return _factorize(*structure, values, self.stored, is_symmetric, *scratch)

    def substitute(
        self, values: np.ndarray, offsets: tuple[int, int], b: np.ndarray, is_half: bool = False
    ) -> np.ndarray:
        if b.ndim not in (1, 2) or len(b) != self.size:
            raise ValueError(f"a right-hand side of shape {b.shape} for {self.size} unknowns")
        if b.ndim == 2:
            columns = [self.substitute(values, offsets, column, is_half) for column in b.T]
            return np.array(columns).reshape(b.shape[::-1]).T
        x = padded(b.take(self.order), np.float64)
        skipped = self.count if is_half else 0
        _solve(self.count, skipped, self.layout, self.rows, values, *offsets, x, self.work())
        return x.take(self.rank)

    def factorize(self, entries: np.ndarray, shift: float | np.ndarray = 0.0) -> Cholesky | None:
        """The factor, with `shift` added to the diagonal; None unless it is positive definite."""
        values = self.loaded(entries)
        if np.ndim(shift) or shift:
            values[self.diagonal] += shift
        return Cholesky(self, values) if self.eliminate(values, True) else None


class Cholesky:
    """One factorisation. Everything is given and returned in the caller's own numbering."""

    def __init__(self, analysis: Analysis, values: np.ndarray) -> None:
        self.analysis, self.values = analysis, values
        self._inverse: np.ndarray | None = None

    def solve(self, b: np.ndarray) -> np.ndarray:
        """The solution for a vector, or for each column of a matrix."""
        return self.analysis.substitute(self.values, (0, 0), b)

    def correlate(self, z: np.ndarray) -> np.ndarray:
        """Turns standard normal numbers into a draw whose covariance is the inverse."""
        return self.analysis.substitute(self.values, (0, 0), z, is_half=True)

    def pivots(self) -> np.ndarray:
        """What was left of each unknown's diagonal entry when it was eliminated."""
        return self.analysis.pivots(self.values)

    def log_determinant(self) -> float:
        return -2 * float(np.sum(np.log(self.values.take(self.analysis.diagonal))))

    def selected_inverse(self) -> np.ndarray:
        """The inverse at each of the pattern's entries."""
        return self._on_pattern().take(self.analysis.places[: len(self.analysis.is_upper)])

    def inverse_diagonal(self) -> np.ndarray:
        return self._on_pattern().take(self.analysis.diagonal)

    def _on_pattern(self) -> np.ndarray:
        if self._inverse is None:
            a, inverse = self.analysis, np.zeros(len(self.values))
            scratch = spare(a.size, np.int32), a.work()
            _invert(a.count, a.layout, a.rows, a.updates, self.values, inverse, *scratch)
            self._inverse = inverse
        return self._inverse
