"""Kernels that factorise, solve and invert, a panel (or supernode) at a time.

A panel is a run of the factor's columns that share their rows, stored as a dense array with one
column to a row. The diagonal holds reciprocals. The kernels share these arrays of integers:

    layout    for each panel, and one past the last: its first column, the start of its `rows`,
              the start of its values, and the start of its `updates`
    rows      each panel's rows in order, which begin with its own columns
    updates   for each panel, the earlier ones that have its columns among their rows: that
              panel's number, and the range of positions at which it has them
"""

from __future__ import annotations

import math

import numpy as np

from withgrad.sparse.kernels import bounded, in_turn, window

Ints = np.ndarray
Floats = np.ndarray
WIDEST = 48  # columns; work inside a panel is by loops, and work between panels by BLAS
LAYOUT_FIELDS, UPDATE_FIELDS = 4, 3
_LEAST_FOR_BLAS = 1500  # multiply-adds
_MOST_GROWTH = 10  # a pivot will do if its row or its column has nothing this many times larger
_LEAST_FOR_LANES = 32  # entries below a panel's own rows, in a solve


class Panel:
    def __init__(self, number: int, layout: Ints, rows: Ints) -> None:
        fields = window(layout, LAYOUT_FIELDS * number, 2, LAYOUT_FIELDS)
        self.first, self.start = fields[0, 0], fields[0, 2]
        self.width = bounded(fields[1, 0] - fields[0, 0])
        self.height = bounded(fields[1, 1] - fields[0, 1])
        self.rows = window(rows, fields[0, 1], self.height)
        self.updates = fields[0, 3], fields[1, 3]

    def of(self, values: Floats) -> Floats:
        return window(values, self.start, self.width, self.height)

    def locate_rows(self, positions: Ints) -> None:
        for i in range(self.height):
            positions[self.rows[i]] = i


class Update:
    """What one panel takes from an earlier one: `count` columns of `length` rows."""

    def __init__(self, number: int, layout: Ints, rows: Ints, updates: Ints) -> None:
        fields = window(updates, UPDATE_FIELDS * number, UPDATE_FIELDS)
        self.source, self.begin = Panel(fields[0], layout, rows), bounded(fields[1])
        self.count = bounded(fields[2] - self.begin)
        self.length = bounded(self.source.height - self.begin)
        self.rows = window(self.source.rows, self.begin, self.length)
        self.suits_blas = self.source.width * self.count * self.length >= _LEAST_FOR_BLAS

    def of(self, values: Floats) -> Floats:
        return self.source.of(values)[:, self.begin :]


def _combine(block: Floats, weights: Floats, count: int, begin: int, work: Floats) -> None:
    """`work[begin:] = weights[:count] @ block[:count, begin:]`."""
    for i in range(begin, block.shape[1]):
        total = 0.0
        for k in range(count):
            total += weights[k] * block[k, i]
        work[i] = total


def _largest(column: Floats, begin: int) -> float:
    largest = 0.0
    for i in range(begin, len(column)):
        largest = np.maximum(largest, abs(column[i]))
    return largest


def _subtract(
    update: Update, panel: Panel, values: Floats, partner: Floats, positions: Ints, work: Floats
) -> None:
    target, block, weights = panel.of(values), update.of(values), update.of(partner)
    if update.suits_blas:
        product = weights[:, : update.count].T @ block
        for j in in_turn(0, update.count):
            column = target[update.rows[j] - panel.first]
            for i in range(j, update.length):
                column[positions[update.rows[i]]] -= product[j, i]
    else:
        for j in in_turn(0, update.count):
            _combine(block, weights[:, j], len(block), j, work)
            column = target[update.rows[j] - panel.first]
            for i in range(j, update.length):
                column[positions[update.rows[i]]] -= work[i]


def factorize(
    count: int,
    layout: Ints,
    rows: Ints,
    updates: Ints,
    values: Floats,
    offset: int,
    is_symmetric: bool,
    positions: Ints,
    work: Floats,
) -> bool:
    """Turns a matrix's lower triangle into its factor. False if a pivot will not do.

    If it is not symmetric, its upper triangle is at `offset`, transposed, and becomes the second
    factor. Each pivot is then split evenly between the two, and its sign goes to the second.
    """
    upper = values if is_symmetric else window(values, offset, offset)
    sides = ((values, upper, True), (upper, values, False))[: 1 if is_symmetric else 2]
    for number in range(count):
        panel = Panel(number, layout, rows)
        panel.locate_rows(positions)
        for u in in_turn(*panel.updates):
            update = Update(u, layout, rows, updates)
            for own, partner, _ in sides:
                _subtract(update, panel, own, partner, positions, work)
        for j in range(panel.width):
            for own, partner, is_lower in sides:
                block = panel.of(own)
                _combine(block, panel.of(partner)[:, j], j, j, work)
                if is_lower:
                    pivot = block[j, j] - work[j]
                    size = pivot if is_symmetric else abs(pivot)
                    if not 0 < size < math.inf:
                        return False
                    root = np.sqrt(size) * (1 / size)
                signed = root if is_symmetric else math.copysign(root, pivot)
                scale, block[j, j] = (signed, root) if is_lower else (root, signed)
                below = window(block[j], j + 1, bounded(panel.height - j - 1))
                for i in range(len(below)):
                    below[i] = (below[i] - work[j + 1 + i]) * scale
            if not is_symmetric:
                least = min(
                    _largest(panel.of(values)[j], j + 1), _largest(panel.of(upper)[j], j + 1)
                )
                if not least * root <= _MOST_GROWTH:
                    return False
    return True


def load(count: int, places: Ints, entries: Floats, values: Floats, offset: int) -> None:
    for k in in_turn(0, count):
        values[offset + places[k]] += entries[k]


def solve(
    count: int,
    skipped: int,
    layout: Ints,
    rows: Ints,
    values: Floats,
    first_offset: int,
    second_offset: int,
    x: Floats,
    work: Floats,
) -> None:
    """Divides `x` by the factor at one offset, and then by the transpose of that at the other.

    The first step leaves out `skipped` panels: none, or all.
    """
    for number in range(skipped, count):
        panel = Panel(number, layout, rows)
        block, own, end = _for_solving(panel, values, first_offset, x)
        for j in range(panel.width):
            own[j] = found = own[j] * block[j, j]
            for i in in_turn(j + 1, end):
                x[panel.rows[i]] -= block[j, i] * found
        if end < panel.height:
            _combine(block, own, panel.width, end, work)
            for i in range(end, panel.height):
                x[panel.rows[i]] -= work[i]
    for number in range(count - 1, -1, -1):
        panel = Panel(number, layout, rows)
        block, own, end = _for_solving(panel, values, second_offset, x)
        if end < panel.height:
            for i in range(end, panel.height):
                work[i] = x[panel.rows[i]]
            for j in in_turn(0, panel.width):
                own[j] -= _dot(block[j], work, end)
        for j in range(panel.width - 1, -1, -1):
            total = own[j]
            for i in in_turn(j + 1, end):
                total -= block[j, i] * x[panel.rows[i]]
            own[j] = total * block[j, j]


def _for_solving(
    panel: Panel, values: Floats, offset: int, x: Floats
) -> tuple[Floats, Floats, int]:
    """A panel's values, its unknowns, and how many of its rows to take one by one."""
    is_large = panel.width * (panel.height - panel.width) >= _LEAST_FOR_LANES
    block = window(values, offset + panel.start, panel.width, panel.height)
    return block, window(x, panel.first, panel.width), panel.width if is_large else panel.height


def invert(
    count: int,
    layout: Ints,
    rows: Ints,
    updates: Ints,
    values: Floats,
    inverse: Floats,
    positions: Ints,
    work: Floats,
) -> None:
    """Fills `inverse`, which starts at zero, with the inverse on a Cholesky factor's pattern.

    With Z the inverse, Z L is upper triangular with diagonal 1 / L[j, j]. So column j of Z follows
    from Z[j + 1:, j + 1:] L[j + 1:, j], to which each finished panel adds its part.
    """
    for number in range(count - 1, -1, -1):
        panel = Panel(number, layout, rows)
        _invert_panel(panel.of(values), panel.of(inverse), work)
        panel.locate_rows(positions)
        for u in in_turn(*panel.updates):
            _spread(Update(u, layout, rows, updates), panel, values, inverse, positions, work)


def _dot(a: Floats, b: Floats, begin: int) -> float:
    total = 0.0
    for i in range(begin, len(a)):
        total += a[i] * b[i]
    return total


def _invert_panel(block: Floats, z: Floats, work: Floats) -> None:
    """The panel's own square of `z` is kept whole, so that its rows can be combined."""
    width, height = block.shape
    for j in range(width - 1, -1, -1):
        scale, later = block[j, j], bounded(width - j - 1)
        _combine(z[j + 1 :], block[j, j + 1 :], later, width, work)
        for i in range(width, height):
            z[j, i] = -scale * (z[j, i] + work[i])
        for k in in_turn(j + 1, width):
            z[j, k] = z[k, j] = -scale * _dot(block[j], z[k], j + 1)
        z[j, j] = scale * (scale - _dot(block[j], z[j], j + 1))


def _spread(
    update: Update, panel: Panel, values: Floats, inverse: Floats, positions: Ints, work: Floats
) -> None:
    z, block, sums = panel.of(inverse), update.of(values), update.of(inverse)
    count, length = update.count, update.length
    if update.suits_blas:
        picked = np.empty((count, length))
        for j in in_turn(0, count):
            column = z[update.rows[j] - panel.first]
            for i in range(length):
                picked[j, i] = column[positions[update.rows[i]]]
        along, across = block[:, :count] @ picked, block[:, count:] @ picked[:, count:].T
        for k in in_turn(0, len(block)):
            for i in range(length):
                sums[k, i] += along[k, i]
            for j in range(count):
                sums[k, j] += across[k, j]
    else:
        for j in in_turn(0, count):
            column = z[update.rows[j] - panel.first]
            for i in range(length):
                work[i] = column[positions[update.rows[i]]]
            for k in in_turn(0, len(block)):
                weight = block[k, j]
                for i in range(length):
                    sums[k, i] += weight * work[i]
                sums[k, j] += _dot(block[k], work, count)
