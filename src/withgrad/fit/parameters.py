"""A user's tree of parameters, seen as one vector with a name and bounds for each entry."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import numbers
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from withgrad.fit.notices import listed
from withgrad.trees import flatten, leaves, unflatten

Tree = Any


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each leaf of a tree lies in a vector. Compiled code can use it."""

    template: Tree
    offsets: tuple[int, ...]

    def tree(self, x: np.ndarray) -> Tree:
        """The tree for a vector. Leading axes of `x` become leading axes of each leaf."""
        examples, structure = flatten(self.template)
        parts = [self.leaf(x, offset, example) for example, offset in zip(examples, self.offsets)]
        return unflatten(structure, parts)

    @staticmethod
    def leaf(x: np.ndarray, offset: int, example: np.ndarray) -> np.ndarray:
        if x.ndim == 1 and np.ndim(example) == 0:
            return x[offset]
        # A copy, so that a function may write to its parameters.
        part = x[..., offset : offset + np.size(example)].copy()
        return part.reshape(x.shape[:-1] + np.shape(example))

    def vector(self, tree: Tree) -> np.ndarray:
        """The inverse of `tree`."""
        parts = leaves(tree)
        order = sorted(range(len(parts)), key=lambda k: self.offsets[k])
        return np.concatenate([np.ravel(parts[k]) for k in order])


class Parameters:
    """The entries of a tree, in the order in which the user wrote them."""

    def __init__(self, tree: Tree, bounds: Tree = None, root: str = "p") -> None:
        items, structure = flatten(tree)
        offsets, count = [0] * len(items), 0
        self.leaves: dict[str, tuple[int, tuple[int, ...]]] = {}
        lows, highs = [], []
        for name, k, pair in _walk(unflatten(structure, range(len(items))), bounds, "", root):
            array = _real_array(items[k], name)
            items[k], offsets[k] = array[()], count
            self.leaves[name] = (offsets[k], array.shape)
            count += array.size
            low, high = _ends(pair, array.shape, name)
            lows.append(low)
            highs.append(high)
        if not count:
            raise ValueError("there are no parameters: the tree holds no numbers")
        self.layout = Layout(unflatten(structure, items), tuple(offsets))
        self.values = self.layout.vector(self.layout.template)
        self.low, self.high = np.concatenate(lows), np.concatenate(highs)
        self.refuse(~(self.low <= self.high), "the bounds must be numbers with low <= high for {}")

    @functools.cached_property
    def names(self) -> list[str]:
        return [
            _entry_name(name, index)
            for name, (_, shape) in self.leaves.items()
            for index in np.ndindex(shape)
        ]

    def name(self, i: int) -> str:
        """One of the `names`, without the cost of all."""
        name = next(name for name in self.leaves if i < self.span(name).stop)
        offset, shape = self.leaves[name]
        return _entry_name(name, tuple(map(int, np.unravel_index(i - offset, shape))))

    def span(self, leaf: str) -> slice:
        offset, shape = self.leaves[leaf]
        return slice(offset, offset + math.prod(shape))

    def among(self, chosen: np.ndarray) -> Parameters:
        """Some of the entries, as one vector that keeps their names."""
        part = copy.copy(self)
        part.values, part.low, part.high = self.values[chosen], self.low[chosen], self.high[chosen]
        part.layout, part.leaves = Layout(part.values, (0,)), {}
        part.names = [self.name(i) for i in np.flatnonzero(chosen).tolist()]
        return part

    def check_start(self) -> None:
        self.refuse(~np.isfinite(self.values), "the start is not finite at {}")
        outside = (self.values < self.low) | (self.values > self.high)
        self.refuse(outside, "the start is outside the bounds at {}")

    def refuse(self, wrong: np.ndarray, message: str) -> None:
        if wrong.any():
            raise ValueError(message.format(listed(self.names, wrong)))


def _entry_name(leaf: str, index: tuple[int, ...]) -> str:
    return leaf + (str(list(index)) if index else "")


def _real_array(leaf: Tree, name: str) -> np.ndarray:
    array = np.asarray(leaf)
    if hasattr(leaf, "to_dict") and any(isinstance(label, str) for label in leaf.keys()):
        raise TypeError(f"{name} has labels, which would be lost: pass .to_dict() or .to_numpy()")
    if array.dtype.kind not in "fiub" or np.ma.is_masked(leaf):
        raise TypeError(f"{name} must be a real number or an array of them, not {leaf!r}")
    return array.astype(float, order="C")


def _children(node: Tree) -> dict[Hashable, Tree] | None:
    if isinstance(node, dict):
        return node
    if dataclasses.is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(node, list | tuple):
        return dict(zip(getattr(node, "_fields", range(len(node))), node))
    return None


def _is_plain_pair(bounds: Tree) -> bool:
    return (
        type(bounds) in (tuple, list)
        and len(bounds) == 2
        and all(end is None or isinstance(end, numbers.Real) for end in bounds)
    )


def _walk(node: Tree, bounds: Tree, path: str, root: str) -> Iterator[tuple[str, int, Tree]]:
    """The name, number and bounds of each leaf, for a tree whose leaves are their numbers."""
    children, name = _children(node), path or root
    if children is None:
        if node is not None:
            yield name, node, bounds
        return
    if bounds is None or _is_plain_pair(bounds):
        given = dict.fromkeys(children, bounds)
    elif isinstance(bounds, list | tuple) and isinstance(node, list | tuple):
        if len(bounds) != len(node):
            raise ValueError(f"{name} has {len(node)} entries, but its bounds have {len(bounds)}")
        given = dict(zip(children, bounds))
    else:
        found = _children(bounds)
        if found is None or isinstance(bounds, list):
            raise ValueError(f"the bounds of {name} must mirror it, but are {bounds!r}")
        given = found
    for key in given:
        if key not in children:
            raise ValueError(f"the bounds name {key!r}, but {name} has only {list(children)}")
    for key, child in children.items():
        step = f"{path}.{key}" if path else str(key)
        yield from _walk(
            child, given.get(key), step if isinstance(key, str) else f"{name}[{key}]", root
        )


def _ends(pair: Tree, shape: tuple[int, ...], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The low and high end of each entry of a leaf."""
    if pair is None:
        pair = (None, None)
    elif hasattr(pair, "lb"):  # SciPy's Bounds
        pair = (pair.lb, pair.ub)
    elif isinstance(pair, list | tuple) and shape == (len(pair),) and not _is_plain_pair(pair):
        pair = _from_pairs(pair, name)
    try:
        low, high = pair
        return _filled(low, -np.inf, shape), _filled(high, np.inf, shape)
    except (TypeError, ValueError):
        raise ValueError(
            f"the bounds of {name} must be a (low, high) pair that fits its shape {shape}, "
            f"not {pair!r}"
        ) from None


def _from_pairs(given: Sequence[Tree], name: str) -> Sequence[Tree]:
    """Turns SciPy's form, a pair for each entry of a vector, into a pair of sequences."""
    if not all(entry is None or _is_plain_pair(entry) for entry in given):
        return given
    if len(given) == 2:  # it could be either form, and only the brackets can tell
        inner = {type(entry) for entry in given if entry is not None}
        if type(given) in inner:
            raise ValueError(
                f"the bounds of {name} are ambiguous: write ([low, low], [high, high]) "
                "or [(low, high), (low, high)]"
            )
        if isinstance(given, tuple):
            return given
    return tuple(zip(*[entry or (None, None) for entry in given]))


def _filled(end: Tree, open_end: float, shape: tuple[int, ...]) -> np.ndarray:
    entries = np.asarray(end, object)
    numeric = np.where(np.equal(entries, np.array(None)), open_end, entries).astype(float)
    return np.broadcast_to(numeric, shape).ravel()
