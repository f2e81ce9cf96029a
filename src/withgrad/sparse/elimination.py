"""Kernels that find the structure of a Cholesky factor, in time that follows the matrix's entries.

`starts` and `neighbours` are the rows of a symmetric pattern. Node `size` is above every root.
"""

from __future__ import annotations

import numpy as np

from withgrad.sparse.panels import WIDEST

Ints = np.ndarray
# Zeros that a panel may store, since a wider one is faster: a few, and a share of its entries.
_FREE_ZEROS, _ZEROS_PER_HUNDRED = 6, 15


def find_tree(size: int, starts: Ints, neighbours: Ints, parent: Ints, shortcut: Ints) -> None:
    """The elimination tree: each column's parent is the first row below its diagonal."""
    for i in range(size):
        parent[i] = shortcut[i] = size
        for entry in range(starts[i], starts[i + 1]):
            j = neighbours[entry]
            while j < i:
                above = shortcut[j]
                shortcut[j] = i
                if above == size:
                    parent[j] = i
                j = above


def find_postorder(size: int, parent: Ints, rank: Ints, free: Ints) -> None:
    """Numbers the nodes so that each subtree is a run that ends at its root. `rank` starts at 1."""
    for j in range(size):
        rank[parent[j]] += rank[j]
    free[size] = size - 1
    for j in range(size - 1, -1, -1):
        members = rank[j]
        rank[j] = free[parent[j]]
        free[parent[j]] -= members
        free[j] = rank[j] - 1


def count_columns(
    size: int, starts: Ints, neighbours: Ints, parent: Ints, counts: Ints, last: Ints, link: Ints
) -> None:
    """The entries in each column of the factor, for a tree in postorder.

    Row i of the factor is the union of the paths to i from the matrix's own entries in that row.
    Marking +1 where each path starts, and -1 where it joins the one before or passes i, makes a
    column's count the sum of the marks in its subtree. `last` starts at -1 and `link` as a range.
    """
    for j in range(size):
        for entry in range(starts[j], starts[j + 1]):
            i = neighbours[entry]
            if i >= j:
                counts[j] += 1
                junction = last[i]
                last[i] = j
                if junction >= 0:
                    while link[junction] != junction:
                        link[junction] = link[link[junction]]
                        junction = link[junction]
                    counts[junction] -= 1
        counts[parent[j]] += counts[j] - 1
        link[j] = parent[j]


def group_columns(size: int, parent: Ints, counts: Ints, owner: Ints) -> None:
    """Gives each column a panel: a chain of columns that have nearly the same rows."""
    width, entries = 1, counts[0]
    for j in range(1, size):
        width, entries = width + 1, entries + counts[j]
        stored = width * (width - 1) // 2 + width * counts[j]
        is_wasteful = 100 * (stored - entries - _FREE_ZEROS) > _ZEROS_PER_HUNDRED * stored
        owner[j] = owner[j - 1]
        if parent[j - 1] != j or width > WIDEST or is_wasteful:
            owner[j] += 1
            width, entries = 1, counts[j]


def list_rows(
    size: int, starts: Ints, neighbours: Ints, owner: Ints, above: Ints, ends: Ints, rows: Ints
) -> None:
    """Appends each row to the panels that have it. `ends` begins as the start of each list."""
    for i in range(size):
        rows[ends[owner[i]]] = i
        ends[owner[i]] += 1
        for entry in range(starts[i], starts[i + 1]):
            if neighbours[entry] < i:
                panel = owner[neighbours[entry]]
                while rows[ends[panel] - 1] != i:
                    rows[ends[panel]] = i
                    ends[panel] += 1
                    panel = above[panel]
