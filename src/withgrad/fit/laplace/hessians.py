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
from withgrad.extend import Analysis, TooDense, colour_columns, colour_hessian
from withgrad.fit.laplace import joint
from withgrad.fit.laplace.joint import Joint, Split, Vector

_MOST_UNCOMPILED = 300  # random effects, whose Hessian is then taken to be dense
_FEW_COLOURS, _MANY_COLOURS = 10, 24
_PRODUCTS_FOR_A_PAIR = 2  # what a pair of colours costs
_MOST_LINKS = 2**27  # pairs of effects, counted once for each term that has them
_BATCH = 2**21  # elements of products

Slopes = tuple[Vector, Vector]  # in the parameters, and in the effects


class Structure:
    """The lower triangle of H's pattern, in order of rows, and how it is factorised."""

    def __init__(self, pattern: sp.csr_array) -> None:
        self.size = size = pattern.shape[0]
        pattern = sp.csr_array(pattern).sorted_indices()
        rows = np.repeat(np.arange(size), np.diff(pattern.indptr))
        is_lower = rows >= pattern.indices
        self.rows, self.columns = rows[is_lower], pattern.indices[is_lower].astype(np.int64)
        self.diagonal = np.flatnonzero(self.rows == self.columns)
        self.copies = np.where(self.rows == self.columns, 1.0, 2.0)  # in the whole matrix
        try:
            self.analysis = Analysis(size, self.rows, self.columns)
        except MemoryError as error:
            raise MemoryError(f"too many of the random effects are linked: {error}") from None
        self.colours, _, others = colour_hessian(pattern)
        self.is_mirrored = others[is_lower]

    def times(self, entries: Vector, v: Vector) -> Vector:
        lower = np.bincount(self.rows, entries * v[self.columns])
        return lower + np.bincount(self.columns, (self.copies - 1) * entries * v[self.rows])

    def batches(self, width: int) -> list[tuple[Vector, Vector, Vector]]:
        """For each run of so many colours: its ends, its entries, and their places in its products.

        A colour's seed is one at the effects of that colour, and its product is that with H.
        """
        rows = np.where(self.is_mirrored, self.columns, self.rows)
        batch, turn = np.divmod(self.colours[self.rows + self.columns - rows], np.int64(width))
        parts = np.split(np.argsort(batch, kind="stable"), np.cumsum(np.bincount(batch))[:-1])
        ends = np.minimum(width * np.arange(len(parts) + 1), self.colours.max() + 1)
        places = turn * self.size + rows
        return [(ends[k : k + 2], chosen, places[chosen]) for k, chosen in enumerate(parts)]


def _seeds(colours: Vector) -> list[Vector]:
    return [1.0 * (colours == colour) for colour in range(colours.max() + 1)]


class ByProducts:
    """For a few colours: one pass of forward mode for each, which is the quickest to compile."""

    def __init__(self, structure: Structure) -> None:
        self.count = len(structure.rows)
        self.passes = list(zip(_seeds(structure.colours), structure.batches(1)))

    def entries(self, model: Joint, theta: Vector, u: Vector) -> Vector:
        entries = np.empty(self.count)
        for seed, (_, chosen, places) in self.passes:
            entries[chosen] = model.run(joint.product, theta, u, seed).take(places)
        return entries

    def slopes(self, model: Joint, theta: Vector, u: Vector, weights: Vector) -> Iterator[Slopes]:
        """Parts that add up to the gradients of `weights @ entries`."""
        for seed, (_, chosen, places) in self.passes:
            partner = np.zeros(len(u))
            partner[places] = weights.take(chosen)
            yield model.run(joint.slopes_of_curvature, theta, u, seed, partner)


class ByBatches:
    """For many colours, which then share such work as factorising a covariance matrix."""

    def __init__(self, structure: Structure) -> None:
        self.count, self.colours, size = len(structure.rows), structure.colours, structure.size
        # This shape does not depend on the pattern, so other data need no other code.
        self.partners = np.zeros((min(size, max(_BATCH // size, 1)), size))
        self.batches = structure.batches(len(self.partners))

    def entries(self, model: Joint, theta: Vector, u: Vector) -> Vector:
        entries = np.empty(self.count)
        for ends, chosen, places in self.batches:
            entries[chosen] = model.run(joint.products, theta, u, self.colours, ends).take(places)
        return entries

    def slopes(self, model: Joint, theta: Vector, u: Vector, weights: Vector) -> Iterator[Slopes]:
        for ends, chosen, places in self.batches:
            self.partners[: ends[1] - ends[0]] = 0
            self.partners.reshape(-1)[places] = weights.take(chosen)
            yield model.run(joint.slopes_of_products, theta, u, self.colours, ends, self.partners)


class ByTerms:
    """No term has two effects of one colour, so a pair of colours picks one entry from each."""

    def __init__(self, structure: Structure, terms: sp.csr_array, colours: Vector) -> None:
        self.seeds, self.count = _seeds(colours), len(structure.rows)
        self.ones = np.ones(terms.shape[0])
        effects = np.full((len(self.seeds), terms.shape[0]), -1)
        owners = np.repeat(np.arange(terms.shape[0]), np.diff(terms.indptr))
        effects[colours[terms.indices], owners] = terms.indices
        keys = np.append(structure.rows * structure.size + structure.columns, -1)
        self.pairs = []
        for c, d in itertools.combinations_with_replacement(range(len(self.seeds)), 2):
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

    def slopes(self, model: Joint, theta: Vector, u: Vector, weights: Vector) -> Iterator[Slopes]:
        weights = np.append(weights, 0.0)
        for c, d, places in self.pairs:
            seeds = self.seeds[c], self.seeds[d]
            yield model.run(joint.slopes_of_curvature, theta, u, *seeds, weights.take(places))


Assembly = ByProducts | ByBatches | ByTerms
_structures: dict[int, Structure] = {}  # for as long as compiled code remembers the pattern


def find_structure(model: Joint, split: Split, theta: Vector, u: Vector) -> Structure:
    size = len(u)
    try:
        found = model.compiled(joint.hessian_pattern)(model.bound, theta, u)
    except CompileError as error:
        if linked := _linked_by_terms(model, theta, u, _MOST_LINKS):
            return linked
        if isinstance(error, TooDense):
            raise MemoryError(
                f"too many of the random effects are linked: {error.reason}. A function of their "
                "sum, or of a cumulative sum, links every pair"
            ) from None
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
        is_dense = size > _MANY_COLOURS and pattern.nnz > size**2 / 4
        linked = _linked_by_terms(model, theta, u, pattern.nnz / 2) if is_dense else None
        _structures[id(found)] = linked or Structure(pattern + pattern.T)
        weakref.finalize(found, _structures.pop, id(found))
    return _structures[id(found)]


def _terms(model: Joint, theta: Vector, u: Vector) -> sp.csr_array:
    """Which effects each term of the density has in it."""
    ones = np.ones(model.compiled(joint.term_count)(model.bound, theta, u))
    return model.compiled(joint.term_pattern)(model.bound, ones, theta, u)[:, : len(u)]


def _linked_by_terms(model: Joint, theta: Vector, u: Vector, most: float) -> Structure | None:
    """The pairs of effects that share a term, if they are few.

    The gradient's own pattern is dense where solves of unknown length share one tape.
    """
    with contextlib.suppress(CompileError):
        terms = _terms(model, theta, u)
        if not model.refusal and np.sum(np.diff(terms.indptr) ** 2.0) < _MOST_LINKS:
            pattern = terms.T @ terms
            if pattern.nnz < most and pattern.diagonal().all():
                structure = Structure(pattern)
                if _agrees(_by_colours(structure), model, structure, theta, u):
                    return structure
    return None


def _by_colours(structure: Structure) -> Assembly:
    return (ByProducts if structure.colours.max() < _FEW_COLOURS else ByBatches)(structure)


def cheapest_assembly(model: Joint, structure: Structure, theta: Vector, u: Vector) -> Assembly:
    products = structure.colours.max() + 1
    if products > _MANY_COLOURS and not model.refusal:
        with contextlib.suppress(CompileError):
            terms = _terms(model, theta, u)
            if _cost_of_pairs(np.diff(terms.indptr).max(initial=1)) < products:
                colours = colour_columns(terms)
                if _cost_of_pairs(colours.max() + 1) < products:
                    by_terms = ByTerms(structure, terms, colours)
                    if _agrees(by_terms, model, structure, theta, u):
                        return by_terms
    return _by_colours(structure)


def _cost_of_pairs(colours: int) -> float:
    return _PRODUCTS_FOR_A_PAIR * int(colours) * (int(colours) + 1) / 2


def _agrees(way: Assembly, model: Joint, structure: Structure, theta: Vector, u: Vector) -> bool:
    """Whether its entries account for all of H, by its product with a random vector."""
    v = np.random.default_rng(0).uniform(1, 2, len(u))
    entries = way.entries(model, theta, u)
    misfit = structure.times(entries, v) - model.run(joint.product, theta, u, v)
    return bool(np.all(np.abs(misfit) <= 1e-8 * structure.times(np.abs(entries), v)))
