"""The entries of H, the Hessian in the random effects, and the gradient of a weighted sum of them.

Usually a few products with H give every entry. Crossed effects would need hundreds, though each
term of the density has only a few effects in it, so there H is added up from the terms' Hessians.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from withgrad import CompileError
from withgrad.extend import Analysis, colour_columns, colour_hessian
from withgrad.fit.laplace import joint
from withgrad.fit.laplace.joint import Joint, Split, Vector

_MOST_UNCOMPILED = 300  # random effects, whose Hessian is then taken to be dense
_FEW_COLOURS = 24
_PRODUCTS_FOR_A_PAIR = 2  # what a pair of colours costs
_MOST_KEPT = 2**24  # elements of seeds


class Seeds:
    """For each colour, the vector that is one at the effects of that colour."""

    def __init__(self, colours: np.ndarray) -> None:
        self.colours, self.count = colours, int(colours.max()) + 1
        is_small = self.count * len(colours) <= _MOST_KEPT
        self.kept = [1.0 * (colours == c) for c in range(self.count)] if is_small else []

    def __getitem__(self, colour: int) -> Vector:
        return self.kept[colour] if self.kept else 1.0 * (self.colours == colour)


class Structure:
    """The lower triangle of H's pattern, in order of rows, and how it is factorised."""

    def __init__(self, pattern: sp.csr_array) -> None:
        self.size = size = pattern.shape[0]
        rows = np.repeat(np.arange(size), np.diff(pattern.indptr))
        is_lower = rows >= pattern.indices
        self.rows, self.columns = rows[is_lower], pattern.indices[is_lower].astype(np.int64)
        self.diagonal = np.flatnonzero(self.rows == self.columns)
        self.copies = np.where(self.rows == self.columns, 1.0, 2.0)  # in the whole matrix
        self.analysis = Analysis(size, self.rows, self.columns)
        self.colouring = colour_hessian(pattern)
        self.by_products = ByProducts(self, self.colouring.others[is_lower])

    def times(self, entries: Vector, v: Vector) -> Vector:
        lower = sp.csr_array((entries, (self.rows, self.columns)), (self.size, self.size))
        return lower @ v + v @ lower - entries[self.diagonal] * v


class ByProducts:
    """Each entry is read from the product of H with one colour's seed."""

    def __init__(self, structure: Structure, is_mirrored: np.ndarray) -> None:
        colours, rows, columns = structure.colouring.of_columns, structure.rows, structure.columns
        rows, columns = np.where(is_mirrored, columns, rows), np.where(is_mirrored, rows, columns)
        self.seeds, self.count = Seeds(colours), len(rows)
        order = np.argsort(colours[columns], kind="stable")
        ends = np.cumsum(np.bincount(colours[columns], minlength=self.seeds.count))
        self.reads = [(chosen, rows[chosen]) for chosen in np.split(order, ends[:-1])]

    def entries(self, model: Joint, theta: Vector, u: Vector) -> Vector:
        entries = np.empty(self.count)
        for colour, (chosen, rows) in enumerate(self.reads):
            entries[chosen] = model.run(joint.second, theta, u, self.seeds[colour])[2][rows]
        return entries

    def directions(self, weights: Vector) -> Iterator[tuple[Vector, ...]]:
        """Arguments for `joint.third`, whose results add up to the gradient of `weights @ H`."""
        for colour, (chosen, rows) in enumerate(self.reads):
            partner = np.zeros(len(self.seeds.colours))
            partner[rows] = weights[chosen]
            yield self.seeds[colour], partner


class ByTerms:
    """No term has two effects of one colour, so a pair of colours picks one entry from each."""

    def __init__(self, structure: Structure, terms: sp.csr_array, seeds: Seeds) -> None:
        self.seeds, self.count, self.ones = seeds, len(structure.rows), np.ones(terms.shape[0])
        effects = np.full((seeds.count, terms.shape[0]), -1)
        owners = np.repeat(np.arange(terms.shape[0]), np.diff(terms.indptr))
        effects[seeds.colours[terms.indices], owners] = terms.indices
        keys = np.append(structure.rows * structure.size + structure.columns, -1)
        self.pairs = []
        for c, d in itertools.combinations_with_replacement(range(seeds.count), 2):
            low, high = np.minimum(effects[c], effects[d]), np.maximum(effects[c], effects[d])
            wanted = high * structure.size + low
            places = np.searchsorted(keys[:-1], wanted)
            places[(keys[places] != wanted) | (low < 0)] = self.count  # one past the last
            if np.any(places < self.count):
                self.pairs.append((c, d, places))

    def entries(self, model: Joint, theta: Vector, u: Vector) -> Vector:
        entries = np.zeros(self.count + 1)
        for c, d, places in self.pairs:
            seeds = self.seeds[c], self.seeds[d]
            shares = model.run(joint.term_curvatures, self.ones, theta, u, *seeds)
            entries += np.bincount(places, shares, len(entries))
        return entries[:-1]

    def directions(self, weights: Vector) -> Iterator[tuple[Vector, ...]]:
        weights = np.append(weights, 0.0)
        for c, d, places in self.pairs:
            yield self.seeds[c], self.seeds[d], weights[places]


Assembly = ByProducts | ByTerms
_structures: dict[int, Structure] = {}  # for as long as compiled code remembers the pattern


def find_structure(model: Joint, split: Split, theta: Vector, u: Vector) -> Structure:
    size = len(u)
    try:
        found = model.compiled(joint.hessian_pattern)(model.bound, theta, u)
    except CompileError as error:
        if size > _MOST_UNCOMPILED:
            error.add_note(
                f"With more than {_MOST_UNCOMPILED} random effects, the function has to compile "
                "and to have a sparse Hessian in them."
            )
            raise
        return Structure(sp.csr_array(np.ones((size, size), bool)))
    if id(found) not in _structures:
        pattern = found[:, :size]
        split.refuse(
            ~pattern.diagonal(),
            "the function ignores the random effects {}, or is linear in them: give each a "
            "density, or leave it out",
        )
        _structures[id(found)] = Structure(sp.csr_array(pattern + pattern.T).sorted_indices())
        weakref.finalize(found, _structures.pop, id(found))
    return _structures[id(found)]


def cheapest_assembly(model: Joint, structure: Structure, theta: Vector, u: Vector) -> Assembly:
    products = structure.by_products.seeds.count
    if products > _FEW_COLOURS and not model.refusal:
        with contextlib.suppress(CompileError):
            ones = np.ones(model.compiled(joint.term_count)(model.bound, theta, u))
            terms = model.compiled(joint.term_pattern)(model.bound, ones, theta, u)[:, : len(u)]
            if _cost_of_pairs(np.diff(terms.indptr).max(initial=1)) < products:
                seeds = Seeds(colour_columns(terms))
                if _cost_of_pairs(seeds.count) < products:
                    by_terms = ByTerms(structure, terms, seeds)
                    if _agrees(by_terms, model, structure, theta, u):
                        return by_terms
    return structure.by_products


def _cost_of_pairs(colours: int) -> float:
    return _PRODUCTS_FOR_A_PAIR * int(colours) * (int(colours) + 1) / 2


def _agrees(terms: ByTerms, model: Joint, structure: Structure, theta: Vector, u: Vector) -> bool:
    """Whether the terms account for all of H, by its product with a random vector."""
    v = np.random.default_rng(0).uniform(1, 2, len(u))
    entries = terms.entries(model, theta, u)
    misfit = structure.times(entries, v) - model.run(joint.second, theta, u, v)[2]
    return bool(np.all(np.abs(misfit) <= 1e-8 * structure.times(np.abs(entries), v)))
