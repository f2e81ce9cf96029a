"""What a sparse derivative remembers between calls, and how it puts its matrix together."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array

from withgrad.errors import CompileError
from withgrad.passes.derive.compressed import COLOURS_AT_ONCE, Call
from withgrad.sparsity.colouring import Colouring, colour_hessian, colour_jacobian, rows_of
from withgrad.sparsity.patterns import pattern_of

Key = list[object]


def key_of(code: object, data: Iterable[np.ndarray | float]) -> Key:
    """All that decides a pattern."""
    return [code, *[(x.shape, x.tobytes()) for x in map(np.asarray, data)]]


class Moves(NamedTuple):
    """Which entries of the matrix come from which places of a compressed array."""

    entries: np.ndarray
    places: np.ndarray

    def make(self, source: np.ndarray, data: np.ndarray) -> None:
        if len(self.entries) == len(data):
            source.reshape(-1).take(self.places, out=data, mode="wrap")  # which needs no buffer
        else:
            data[self.entries] = source.reshape(-1)[self.places]


def _grouped(entries: np.ndarray, groups: np.ndarray, places: np.ndarray) -> list[Moves]:
    order = np.argsort(groups, kind="stable")
    parts = np.split(order, np.cumsum(np.bincount(groups))[:-1])
    return [Moves(entries[part], places[part]) for part in parts]


class Plan:
    """A pattern, its colours, and where each sweep's numbers go."""

    def __init__(self, key: Key, pattern: csr_array, colouring: Colouring) -> None:
        self.key, self.pattern, self.colouring = key, pattern, colouring
        self.count = int(colouring.of_columns.max(initial=-1)) + 1
        self.row_count = int(colouring.of_rows.max(initial=-1)) + 1
        rows, columns, others = rows_of(pattern), pattern.indices, colouring.others
        self.by_rows, self.long_rows = list[Moves](), np.unique(rows[others & (not self.row_count)])
        entries = np.flatnonzero(np.isin(rows, self.long_rows))
        starts = colouring.of_columns[columns[entries]] * np.int64(len(self.long_rows))
        self.long_sums = Moves(entries, starts + np.searchsorted(self.long_rows, rows[entries]))
        if self.row_count:
            entries = np.flatnonzero(others)
            self.by_rows = _grouped(entries, colouring.of_rows[rows[others]], columns[others])
            entries, rows, columns = np.flatnonzero(~others), rows[~others], columns[~others]
        else:  # the others are read from their mirror images
            entries = np.arange(pattern.nnz)
            rows, columns = np.where(others, columns, rows), np.where(others, rows, columns)
        sweeps, slots = np.divmod(colouring.of_columns[columns], COLOURS_AT_ONCE)
        self.sweeps = _grouped(entries, sweeps, slots * np.int64(pattern.shape[0]) + rows)


@dataclass
class Work:
    """One matrix in the making."""

    plan: Plan
    data: np.ndarray
    long_rows: list[np.ndarray]  # what each sweep gave for the rows that are read by symmetry


class JacobianCompression:
    """One place in a compiled program where a sparse derivative is taken.

    Its methods are those of `passes.derive.compressed.Compression`. Calls may overlap on threads,
    so each keeps its own work.
    """

    result, wants_entries, heeds_zeros = csr_array, True, False

    def __init__(self, dtype: np.dtype[np.floating]) -> None:
        self.dtype, self.tickets = dtype, itertools.count()
        self.plan: Plan | None = None
        self.finished: weakref.WeakValueDictionary[int, csr_array] = weakref.WeakValueDictionary()

    def plan_for(self, key: Key, pattern: csr_array) -> Plan:
        return Plan(key, pattern, colour_jacobian(pattern))

    def _start(self, call: Call, plan: Plan) -> None:
        call.results[self] = Work(plan, np.zeros(plan.pattern.nnz, self.dtype), [])

    def _work(self, call: Call) -> Work:
        return cast(Work, call.results[self])

    def recall(
        self, code: object, call: Call, is_known: np.ndarray, *data: np.ndarray | float
    ) -> None:
        key, plan = key_of(code, data), self.plan
        is_known[...] = plan is not None and plan.key == key
        if plan is not None and is_known:
            self._start(call, plan)
        else:
            call.results[self] = key

    def learn(self, call: Call, graph: np.ndarray, roots: np.ndarray, columns: int) -> None:
        pattern = pattern_of(graph, roots.reshape(-1), columns)
        self.plan = plan = self.plan_for(cast(Key, call.results[self]), pattern)
        self._start(call, plan)

    def colours(
        self,
        call: Call,
        row_count: np.ndarray,
        of_rows: np.ndarray,
        count: np.ndarray,
        of_columns: np.ndarray,
    ) -> None:
        plan = self._work(call).plan
        row_count[...], count[...] = plan.row_count, plan.count
        of_columns[...] = plan.colouring.of_columns
        if plan.row_count:
            of_rows[...] = plan.colouring.of_rows.reshape(of_rows.shape)

    def take_columns(self, call: Call, sweep: int, table: np.ndarray) -> None:
        work = self._work(call)
        work.plan.sweeps[sweep].make(table, work.data)
        work.long_rows.append(table.reshape(COLOURS_AT_ONCE, -1)[:, work.plan.long_rows])

    def gathered(self, call: Call) -> list[np.ndarray]:
        work = self._work(call)
        return [work.data, *work.long_rows]

    def take_rows(self, call: Call, colour: int, row: np.ndarray) -> None:
        work = self._work(call)
        work.plan.by_rows[colour].make(row, work.data)

    def finish(self, call: Call, ticket: np.ndarray) -> None:
        work, number = self._work(call), next(self.tickets)
        pattern = work.plan.pattern
        matrix = csr_array(
            (work.data, pattern.indices.copy(), pattern.indptr.copy()), pattern.shape
        )
        matrix.has_canonical_format = True
        self.finished[number] = call.results[self, number] = matrix
        ticket[...] = number

    def matrix(self, ticket: int) -> csr_array:
        return self.finished[ticket]


class HessianCompression(JacobianCompression):
    def plan_for(self, key: Key, pattern: csr_array) -> Plan:
        symmetric = pattern + pattern.T
        symmetric.sort_indices()
        return Plan(key, symmetric, colour_hessian(symmetric))

    def finish(self, call: Call, ticket: np.ndarray) -> None:
        work = self._work(call)
        if len(work.plan.long_rows):
            self._require_symmetry(work)
        super().finish(call, ticket)

    def _require_symmetry(self, work: Work) -> None:
        """The sweeps gave each long row's sum by colours, which its entries have to add up to."""
        sums, (entries, places) = np.concatenate(work.long_rows).ravel(), work.plan.long_sums
        terms = work.data[entries]
        misfit = abs(np.bincount(places, terms, len(sums)) - sums)
        tolerance = np.cbrt(np.finfo(self.dtype).eps)
        if np.any(misfit > tolerance * abs(sums)) and np.any(
            misfit > tolerance * (np.bincount(places, abs(terms), len(sums)) + abs(work.data).max())
        ):
            raise CompileError(
                "this Hessian is not symmetric, which a custom gradient can bring about",
                "use wg.sparse_jacobian(wg.grad(f))",
            )
