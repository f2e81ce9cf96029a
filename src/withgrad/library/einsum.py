"""`np.einsum`, as diagonals, sums and pairwise products."""

from __future__ import annotations

import functools
import string
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from withgrad.library.basics import asarray, into
from withgrad.library.products import contract
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.registry import implements

_TYPICAL_EXTENT = 1000  # stands in, while planning, for one that is not known until run time
_BROADCAST_LABELS = "".join(map(chr, range(0x100, 0x140)))


def _spelled_out(term: str, ndim: int) -> str:
    """The labels of an operand's axes, with its ellipsis replaced."""
    hidden = ndim - len(term.replace("...", ""))
    if hidden < 0 or (hidden > 0 and "..." not in term):
        raise ValueError(f"einstein sum subscripts '{term}' do not fit {ndim} dimensions")
    return term.replace("...", _BROADCAST_LABELS[:hidden][::-1])


@functools.lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[Any, ...]:
    """The labels of the operands and the output, the stretched labels, and the order of pairs."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(shapes):
        raise ValueError("einstein sum subscripts do not match the number of operands")
    if any(set(t.replace("...", "", 1)) - set(string.ascii_letters) for t in (*written, output)):
        raise ValueError(f"invalid subscript in einstein sum subscripts string '{subscripts}'")
    terms = tuple(_spelled_out(term, len(shape)) for term, shape in zip(written, shapes))
    labels = "".join(terms)
    hidden = "".join(k for k in _BROADCAST_LABELS[::-1] if k in labels)
    if not arrow:
        output = "..." + "".join(k for k in sorted(string.ascii_letters) if labels.count(k) == 1)
    if hidden and "..." not in output:
        raise ValueError("output has more dimensions than subscripts given in einstein sum")
    output = output.replace("...", hidden)
    if any(output.count(k) > 1 or k not in labels for k in output):
        raise ValueError("each output subscript must appear once, and also in an input")
    axes = [axis for term, shape in zip(terms, shapes) for axis in zip(term, shape)]
    longest = {k: max(n for label, n in axes if label == k) for k in labels}
    stretched = "".join(k for k in longest if any(label == k and n != 1 for label, n in axes))
    return terms, output, stretched, _pairs(terms, output, longest)


def _pairs(terms: tuple[str, ...], output: str, extents: dict[str, int]) -> tuple[Any, ...]:
    if len(terms) <= 2:
        return ((0, 1),) * (len(terms) - 1)
    import opt_einsum

    path = opt_einsum.paths.greedy([frozenset(t) for t in terms], frozenset(output), extents)
    return tuple(tuple(sorted(pair)) for pair in path if len(pair) == 2)


def _among(labels: str, others: str) -> str:
    return "".join([k for k in labels if k in others])


def _without(labels: str, others: str) -> str:
    return "".join([k for k in labels if k not in others])


def _arranged(a: Array, labels: str, wanted: str) -> Array:
    """The array with its axes in the wanted order, summed over the rest."""
    dropped = tuple([labels.index(k) for k in _without(labels, wanted)])
    if dropped:
        a, labels = np.sum(a, dropped, a.dtype), _among(labels, wanted)
    return a if labels == wanted else np.transpose(a, [labels.index(k) for k in wanted])


def _with_distinct_labels(a: Array, labels: str, stretched: str) -> tuple[Array, str]:
    """Takes the diagonal for a repeated label, and drops an axis that is only broadcast."""
    for i, k in enumerate(labels):
        if labels.count(k) > 1:
            j = labels.index(k, i + 1)
            if a.shape[i] != a.shape[j]:
                raise ValueError(f"dimensions for collapsing index '{k}' don't match")
            rest = labels[:i] + labels[i + 1 : j] + labels[j + 1 :]
            return _with_distinct_labels(np.diagonal(a, 0, i, j), rest + k, stretched)
        if k in stretched and core.known(a.shape[i]) and a.shape[i] == 1:
            return _with_distinct_labels(np.squeeze(a, i), _without(labels, k), stretched)
    return a, labels


def _multiplied(a: Array, of_a: str, b: Array, of_b: str, needed: str) -> tuple[Array, str]:
    shared = _among(of_a, of_b)
    batch, summed = _among(shared, needed), _without(shared, needed)
    rows, columns = _among(_without(of_a, of_b), needed), _among(_without(of_b, of_a), needed)
    a = _arranged(a, of_a, batch + rows + summed)
    labels = batch + rows + columns
    if summed and (not batch or (rows and columns)):
        b = _arranged(b, of_b, batch + summed + columns)
        return contract(a, b, len(batch), len(summed)), labels
    b = _arranged(b, of_b, batch + columns + summed)
    a = np.expand_dims(a, [labels.index(k) for k in columns])
    b = np.expand_dims(b, [labels.index(k) for k in rows])
    return _arranged(a * b, labels + summed, labels), labels


def _letters(sublist: Any) -> str:
    alphabet = string.ascii_uppercase + string.ascii_lowercase
    if any([k is not Ellipsis and not 0 <= k < 52 for k in sublist]):
        raise ValueError("subscript is not within the valid range [0, 52)")
    return "".join(["..." if k is Ellipsis else alphabet[k] for k in sublist])


@implements(np.einsum)
def einsum(
    *operands: Any, out: Array | None = None, dtype: DTypeLike | None = None, optimize: Any = False
) -> Array:
    if isinstance(operands[0], str):
        subscripts, operands = operands[0], operands[1:]
    else:
        subscripts = ",".join([_letters(sublist) for sublist in operands[1::2]])
        subscripts += "->" + _letters(operands[-1]) if len(operands) % 2 else ""
        operands = operands[:-1:2]
    arrays = [asarray(a) for a in operands]
    dtype = np.result_type(*arrays) if dtype is None else dtype
    shapes = [tuple([n if core.known(n) else _TYPICAL_EXTENT for n in a.shape]) for a in arrays]
    terms, output, stretched, pairs = _plan(subscripts, tuple(shapes))
    if len(arrays) == 1 and not _without(terms[0], output):  # a view, which NumPy never converts
        dtype = arrays[0].dtype
    factors: list[Any] = [
        _with_distinct_labels(asarray(a, dtype), term, stretched) for a, term in zip(arrays, terms)
    ]
    for i, j in pairs:
        rest = [factor for k, factor in enumerate(factors) if k not in (i, j)]
        needed = output + "".join([labels for _, labels in rest])
        (a, of_a), (b, of_b) = factors[i], factors[j]
        factors = [*rest, _multiplied(a, of_a, b, of_b, needed)]
    ((product, labels),) = factors
    if len(arrays) > 1 and any([core.known(a.size) and a.size == 0 for a in arrays]):
        product = np.zeros_like(product)  # there are no terms, so a NaN factor is in none
    return into(out, _arranged(product, labels, output))
