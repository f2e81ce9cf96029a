"""An order of elimination that keeps a factor sparse."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

_TOLERATED_ENVELOPE = 1.5  # times the entries; no order could then save much
_DENSE_DEGREE = 10  # times the root of the size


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


def fill_reducing_order(graph: sp.csr_array) -> np.ndarray:
    """The unknowns, first to last, for a symmetric pattern with a full diagonal and sorted rows."""
    size = graph.shape[0]
    if _has_small_envelope(graph):
        return np.arange(size)
    # An unknown that touches most others belongs last, and would make the search quadratic.
    is_dense = np.diff(graph.indptr) > _DENSE_DEGREE * math.sqrt(size)
    if not is_dense.any():
        return _minimum_degree(graph)
    rest = np.flatnonzero(~is_dense)
    first = rest[fill_reducing_order(graph[rest][:, rest].sorted_indices())] if len(rest) else rest
    return np.concatenate([first, np.flatnonzero(is_dense)])
