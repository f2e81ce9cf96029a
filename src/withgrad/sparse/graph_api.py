"""`scipy.sparse.csgraph`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csgraph as real

from withgrad.errors import Refusal
from withgrad.ops.registry import implements
from withgrad.sparse import algebra
from withgrad.sparse.construction import any_matrix
from withgrad.sparse.products import gathered
from withgrad.sparse.storage import REARRANGED, from_triplets, is_sparse


@implements(real.laplacian)
def laplacian(
    csgraph: Any, normed: bool = False, return_diag: bool = False, use_out_degree: bool = False
) -> Any:
    graph = any_matrix(csgraph)
    if csgraph.ndim != 2 or graph.shape[0] != graph.shape[1]:
        raise ValueError("csgraph must be a square matrix or array")
    if graph.values.dtype.kind not in "fi":
        raise Refusal("withgrad's laplacian takes signed real weights", "use .astype(float)")
    rows, columns = graph.coordinates()
    loops = 0 * graph.values if is_sparse(csgraph) else 0  # SciPy adds and subtracts sparse ones
    weights = np.where(rows == columns, loops, graph.values)
    diagonal = degrees = gathered(graph.shape[0], rows if use_out_degree else columns, weights)
    if normed:
        is_isolated = degrees == 0
        degrees, diagonal = np.sqrt(np.where(is_isolated, 1, degrees)), 1 - is_isolated
        weights = np.where(rows == columns, 0, weights / degrees[rows] / degrees[columns])
    own = np.arange(graph.shape[0])
    values = np.concatenate([-weights, diagonal.astype(weights.dtype)])
    rows, columns = np.concatenate([rows, own]), np.concatenate([columns, own])
    result = from_triplets(values, rows, columns, graph.shape, graph.is_array)
    result.likeness = REARRANGED
    result = result if is_sparse(csgraph) else algebra.to_dense(result)
    return (result, degrees) if return_diag else result
