"""From the graph of unions that `passes.derive.dependencies` records to the pattern it means."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from withgrad.passes.derive.dependencies import MOST_VERTICES, too_dense
from withgrad.sparse.kernels import Kernel, bounded, padded, window

_SHALLOW = 8


@Kernel
def _listed(
    count: int, pairs: np.ndarray, outputs: int, roots: np.ndarray, inputs: int
) -> tuple[np.ndarray, ...]:
    """Where the inputs behind each vertex are listed, how many there are, and the lists.

    A list for every vertex would make a long sum quadratic, and a search from every root would do
    that to a long recurrence. So a vertex is listed once the search is deeper than the list long.
    """
    count = bounded(count)
    graph = window(pairs, 0, count, 2)
    starts, sizes = np.full(count, -1), np.zeros(count, np.int32)  # unlisted: a lower bound
    depths, seen = np.zeros(count, np.int32), np.zeros(count, np.int32)
    pending, lists = np.empty(count + 1, np.int32), [0]
    starts[0] = 0
    for turn in range(1, count + outputs):
        top = turn if turn < count else int(roots[turn - count])
        if inputs < turn < count:
            left, right = graph[top, 0], graph[top, 1]
            depths[top] = max(depths[left], depths[right]) + 1
            sizes[top] = max(sizes[left], sizes[right])
        if starts[top] >= 0 or (turn < count and depths[top] <= sizes[top] + _SHALLOW):
            continue
        start, waiting = len(lists), 1
        pending[0], seen[top] = top, turn
        while waiting:
            waiting -= 1
            vertex = int(pending[waiting])
            if vertex <= inputs:
                lists.append(vertex)
                continue
            is_listed = starts[vertex] >= 0
            for k in range(sizes[vertex] if is_listed else 2):
                part = lists[starts[vertex] + k] if is_listed else int(graph[vertex, k])
                if part and seen[part] != turn:
                    seen[part], pending[waiting] = turn, part
                    waiting += 1
        starts[top], sizes[top], depths[top] = start, len(lists) - start, 0
        if len(lists) > MOST_VERTICES:
            break
    return starts, sizes, np.array(lists)


def pattern_of(graph: np.ndarray, roots: np.ndarray, inputs: int) -> csr_array:
    """A matrix of booleans, in canonical form, with a row for each root."""
    if not len(graph):
        return csr_array((len(roots), inputs), dtype=bool)
    pairs = padded(graph.ravel(), np.int32)
    starts, sizes, lists = _listed(len(graph), pairs, len(roots), padded(roots), int(inputs))
    starts, sizes = starts[roots], sizes[roots]
    ends = np.cumsum(sizes, dtype=np.int64)
    if len(lists) > MOST_VERTICES or np.any(ends > MOST_VERTICES):
        raise too_dense()
    places = np.arange(np.sum(sizes)) + np.repeat(starts - (ends - sizes), sizes)
    indices, indptr = (np.asarray(x, np.int32) for x in (lists[places] - 1, np.append(0, ends)))
    pattern = csr_array((np.ones(len(indices), bool), indices, indptr), (len(roots), inputs))
    pattern.sort_indices()
    return pattern
