"""An order of elimination that keeps a factor sparse."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spilu

_TOLERATED_ENVELOPE = 1.5  # times the entries; no order could then save much
_DENSE_DEGREE = 10  # times the root of the size
_LARGE_CORE = 10_000  # unknowns that end up all linked, on which SuperLU spends many seconds
_ROUNDS, _GROWTH, _SAMPLES = 40, 1.25, 16


def _has_small_envelope(graph: sp.csr_array) -> bool:
    """All fill lies between each row's first entry and the diagonal."""
    size = graph.shape[0]
    envelope = np.sum(np.arange(size) - graph.indices[graph.indptr[:-1]] + 1)
    return bool(envelope <= _TOLERATED_ENVELOPE * (graph.nnz + size) / 2)


def _minimum_degree(graph: sp.csr_array) -> np.ndarray:
    """SciPy offers SuperLU's ordering only with a factorisation, so this one drops every entry."""
    size = graph.shape[0]
    dominant = sp.csc_array((np.ones(graph.nnz), graph.indices, graph.indptr), graph.shape)
    dominant = sp.tril(dominant + size * sp.eye_array(size), format="csc")
    factor = spilu(dominant, 1.0, 1.0, "basic", "MMD_AT_PLUS_A", 0.0, 1, 1, {"SymmetricMode": True})
    return np.argsort(factor.perm_c)


def _around_a_core(graph: sp.csr_array) -> np.ndarray | None:
    """A rough order by least degree, if it leaves a large dense core, as random links do.

    The graph is kept as a set of cliques. Each round eliminates unknowns of low degree that share
    no clique, and merges the cliques of each.
    """
    size, rng = graph.shape[0], np.random.default_rng(0)
    if size < _LARGE_CORE:
        return None
    steps = dijkstra(graph, indices=int(np.argmax(np.diff(graph.indptr))), unweighted=True)
    if np.bincount(steps[np.isfinite(steps)].astype(int)).max() < _LARGE_CORE / 2:
        return None  # the unknowns at each distance from one of them make a narrow cut
    ends = np.column_stack(sp.tril(graph, -1).tocoo().coords).ravel()
    starts = np.arange(0, len(ends) + 1, 2)
    cliques = sp.csr_array((np.ones(len(ends), bool), ends, starts), (len(starts) - 1, size))
    turns, limit = np.full(size, _ROUNDS), 1.0
    for turn in range(_ROUNDS):
        members, lengths = cliques.T.tocsr(), np.diff(cliques.indptr)
        degrees = members @ (lengths - 1.0)  # too high where cliques overlap
        turns[(degrees == 0) & (turns == _ROUNDS)] = turn
        if len(left := np.flatnonzero(turns == _ROUNDS)) < _LARGE_CORE:
            return None
        limit = _GROWTH * max(limit, degrees[left].min())
        ranks = degrees + rng.random(size)
        lowest = np.minimum.reduceat(ranks[cliques.indices], cliques.indptr[:-1])
        is_beaten = np.zeros(size, bool)
        is_beaten[cliques.indices[ranks[cliques.indices] > np.repeat(lowest, lengths)]] = True
        chosen = left[~is_beaten[left] & (degrees[left] <= limit)]
        turns[chosen], merged = turn, members[chosen]
        cliques = sp.vstack([cliques[merged.sum(axis=0) == 0], merged @ cliques], format="csr")
        cliques.data[turns[cliques.indices] < _ROUNDS] = False
        cliques.eliminate_zeros()
        cliques = cliques[np.diff(cliques.indptr) > 1]
    # In a mesh, two steps do not reach everything.
    near = cliques.T.tocsr()[rng.choice(left, _SAMPLES)] @ cliques
    is_dense = np.diff(near.indptr) > _DENSE_DEGREE * math.sqrt(len(left))
    is_dense &= np.diff((near @ cliques.T @ cliques).indptr) > 0.95 * len(left)
    return np.lexsort((degrees, turns)) if is_dense.mean() > 0.8 else None


def fill_reducing_order(graph: sp.csr_array) -> np.ndarray:
    """The unknowns, first to last, for a symmetric pattern with a full diagonal and sorted rows."""
    size = graph.shape[0]
    if _has_small_envelope(graph):
        return np.arange(size)
    # An unknown that touches most others belongs last, and would make the search quadratic.
    is_dense = np.diff(graph.indptr) > _DENSE_DEGREE * math.sqrt(size)
    if not is_dense.any():
        rough = _around_a_core(graph)
        return _minimum_degree(graph) if rough is None else rough
    rest = np.flatnonzero(~is_dense)
    first = rest[fill_reducing_order(graph[rest][:, rest].sorted_indices())] if len(rest) else rest
    return np.concatenate([first, np.flatnonzero(is_dense)])
