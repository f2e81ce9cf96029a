"""The entries of H, the Hessian in the random effects, and the gradient of a weighted sum of them.

Usually a few products with H give every entry. Crossed effects would need hundreds, though each
term of the density has only a few effects in it, so there H is added up from the terms' Hessians.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import weakref
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from withgrad import CompileError
from withgrad.extend import Analysis, TooDense, colour_columns, colour_hessian
from withgrad.fit.laplace import joint
from withgrad.fit.laplace.joint import Joint, Slopes, Split, Vector

_MOST_UNCOMPILED = 300  # random effects, whose Hessian is then taken to be dense
_FEW_COLOURS, _MANY_COLOURS = 10, 24
_PRODUCTS_FOR_A_PAIR = 2  # what a pair of colours costs
_MOST_DENSE, _SAMPLED_COLUMNS = 10_000, 12
_DEALS, _FEWEST_GROUPS = 3, 24
EXACT = 1e-8  # a misfit that rounding explains
_BATCH = 2**21  # elements of products


class Structure:
    """The lower triangle of H's pattern, in order of rows, and how it is factorised."""

    def __init__(self, pattern: sp.csr_array, is_observed: bool = False) -> None:
        self.is_observed = is_observed  # at some points only, so it is checked at every other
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

    def misfit(self, entries: Vector, model: Joint, theta: Vector, u: Vector) -> float:
        """The share of H that these entries miss, by its product with a random vector."""
        v = np.random.default_rng(0).uniform(1, 2, len(u))
        misfit = self.times(entries, v) - next(model.products(theta, u, [v]))
        return float(np.max(np.abs(misfit) / (self.times(np.abs(entries), v) + 1e-300)))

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
        self.seeds, self.batches = _seeds(structure.colours), structure.batches(1)

    def entries(self, model: Joint, theta: Vector, u: Vector) -> Vector:
        entries = np.empty(self.count)
        for product, (_, chosen, places) in zip(model.products(theta, u, self.seeds), self.batches):
            entries[chosen] = product.take(places)
        return entries

    def slopes(self, model: Joint, theta: Vector, u: Vector, weights: Vector) -> Iterator[Slopes]:
        """Parts that add up to the gradients of `weights @ entries`."""
        for seed, (_, chosen, places) in zip(self.seeds, self.batches):
            partner = np.zeros(len(u))
            partner[places] = weights.take(chosen)
            yield model.slopes_of_curvature(theta, u, seed, partner)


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
    if size > _MOST_DENSE and _is_dense(model, theta, u):
        return dense_structure(size)
    if model.has_one_program:  # which is quicker to ask than another is to compile
        seen = _observed_pattern(model, theta, u)
        if seen is not None and seen.diagonal().all():
            return Structure(seen, is_observed=True)
    try:
        found = model.compiled(joint.hessian_pattern)(model.bound, theta, u)
    except TooDense:
        return observed_structure(model, theta, u)
    except CompileError as error:
        if size > _MOST_UNCOMPILED:
            error.add_note(
                f"With more than {_MOST_UNCOMPILED} random effects, the function has to compile."
            )
            raise
        return dense_structure(size)
    if id(found) not in _structures:
        pattern = found[:, :size]
        split.refuse(
            ~pattern.diagonal(),
            "the function ignores the random effects {}, or is linear in them: give each a "
            "density, or leave it out",
        )
        is_dense = size > _FEW_COLOURS and pattern.nnz > 0.9 * size**2
        _structures[id(found)] = (
            observed_structure(model, theta, u) if is_dense else Structure(pattern + pattern.T)
        )
        weakref.finalize(found, _structures.pop, id(found))
    return _structures[id(found)]


def _is_dense(model: Joint, theta: Vector, u: Vector) -> bool:
    """A few columns show this, where the whole pattern would take seconds and gigabytes."""
    chosen = np.random.default_rng(0).choice(len(u), _SAMPLED_COLUMNS)
    columns = model.products(theta, u, (1.0 * (np.arange(len(u)) == j) for j in chosen))
    return not model.refusal and all(np.sum(np.abs(column) > 0) > _MOST_DENSE for column in columns)


def dense_structure(size: int) -> Structure:
    if size > _MOST_DENSE:
        raise MemoryError(
            f"too many of the random effects are linked: each of the {size:,} to very many others, "
            f"as by a function of their sum or cumulative sum. The limit is {_MOST_DENSE:,}"
        )
    return Structure(sp.csr_array(np.ones((size, size), bool)))


def observed_structure(
    model: Joint, theta: Vector, u: Vector, known: Structure | None = None
) -> Structure:
    """The entries that are not zero at this point, and those already known.

    A program's own pattern is dense if results of unknown length, such as an ODE solver's, share
    a list.
    """
    size, seen = len(u), _observed_pattern(model, theta, u)
    if seen is None:
        return dense_structure(size)
    ends = (known.rows, known.columns) if known else (np.arange(size),) * 2
    return Structure(seen + _symmetric(size, *ends), is_observed=True)


def _symmetric(size: int, rows: Vector, columns: Vector) -> sp.csr_array:
    pattern = sp.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
    return pattern + pattern.T


def _observed_pattern(model: Joint, theta: Vector, u: Vector) -> sp.csr_array | None:
    """The columns are dealt into groups several times, and an entry can be there only if its row
    is reached by its column's group each time. None if most are.
    """
    size, rng = len(u), np.random.default_rng(0)
    count = min(max(math.isqrt(size), _FEWEST_GROUPS), size)
    for deal in range(_DEALS):
        groups = rng.permutation(size) % count
        seeds = (rng.uniform(1, 2, size) * seed for seed in _seeds(groups))
        reached = np.array([product != 0 for product in model.products(theta, u, seeds)])
        if reached.mean() > 0.5:
            return None
        if deal == 0:
            rows, columns = sp.csr_array(reached)[groups].tocoo().coords
        is_kept = reached[groups[rows], columns] & reached[groups[columns], rows]
        rows, columns = rows[is_kept], columns[is_kept]
    return _symmetric(size, rows, columns)


def cheapest_assembly(model: Joint, structure: Structure, theta: Vector, u: Vector) -> Assembly:
    products = structure.colours.max() + 1
    if products > _MANY_COLOURS and not model.refusal:
        with contextlib.suppress(CompileError):
            ones = np.ones(model.compiled(joint.term_count)(model.bound, theta, u))
            terms = model.compiled(joint.term_pattern)(model.bound, ones, theta, u)[:, : len(u)]
            if _cost_of_pairs(np.diff(terms.indptr).max(initial=1)) < products:
                colours = colour_columns(terms)
                if _cost_of_pairs(colours.max() + 1) < products:
                    by_terms = ByTerms(structure, terms, colours)
                    entries = by_terms.entries(model, theta, u)
                    if structure.misfit(entries, model, theta, u) <= EXACT:
                        return by_terms
    few = _MANY_COLOURS if model.has_one_program else _FEW_COLOURS
    return ByProducts(structure) if products <= few else ByBatches(structure)


def _cost_of_pairs(colours: int) -> float:
    return _PRODUCTS_FOR_A_PAIR * int(colours) * (int(colours) + 1) / 2
