"""A user's tree of parameters, seen as one vector with a name and bounds for each entry."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from withgrad.fit import charts
from withgrad.fit.bounds import Rule, ends, rule_of, walk, with_arrays
from withgrad.fit.charts import Chart, Labelled, Stages, stack_of
from withgrad.fit.charts import Tree as Tree
from withgrad.fit.constraints import Constraint, Covariance
from withgrad.fit.notices import listed
from withgrad.trees import flatten, leaves, leaves_like, unflatten

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each leaf of a tree lies in a vector. Compiled code can use it."""

    template: Tree
    offsets: tuple[int, ...]
    stages: Stages = ()

    def tree(self, x: np.ndarray) -> Tree:
        """The tree for a vector. Leading axes of `x` become leading axes of each leaf."""
        examples, structure = flatten(self.template)
        parts = [self.leaf(x, offset, example) for example, offset in zip(examples, self.offsets)]
        return charts.assembled(structure, parts, self.stages)

    def log_jacobian(self, x: np.ndarray, tree: Tree) -> float:
        """Of the map from a vector to its `tree`, up to a constant."""
        return charts.log_jacobian(Layout(self.template, self.offsets).tree(x), tree, self.stages)

    @staticmethod
    def leaf(x: np.ndarray, offset: int, example: np.ndarray) -> np.ndarray:
        if x.ndim == 1 and np.ndim(example) == 0:
            return x[offset]
        # A copy, so that a function may write to its parameters.
        part = x[..., offset : offset + np.size(example)].copy()
        return part.reshape(x.shape[:-1] + np.shape(example))

    def vector(self, tree: Tree) -> np.ndarray:
        """The entries of a tree. Without constraints, this is the inverse of `tree`."""
        parts = leaves(tree)
        order = sorted(range(len(parts)), key=lambda k: self.offsets[k])
        return np.concatenate([np.ravel(parts[k]) for k in order])


class Parameters:
    """The entries of a tree, in the order in which the user wrote them."""

    def __init__(self, tree: Tree, bounds: Tree = None, root: str = "p") -> None:
        items, structure = flatten(with_arrays(tree, bounds, root))
        offsets, count = [0] * len(items), 0
        self.root = root
        self.leaves: dict[str, tuple[int, tuple[int, ...]]] = {}
        self.slots: dict[str, int] = {}  # each leaf's place in the flattened tree
        self.labels: dict[str, pd.Index] = {}
        self.rules: dict[str, Rule] = {}
        lows, highs, redundant = [], [], []
        # As arrays, since a list of plain numbers would be taken for one leaf.
        numbered = unflatten(structure, [np.array([k]) for k in range(len(items))])
        for name, (k,), given in walk(numbered, bounds, "", root):
            array = _real_array(items[k], name)
            if name in self.leaves:
                raise ValueError(f"two entries are both named {name}: rename one")
            if (labels := _labels(items[k], name)) is not None:
                self.labels[name] = labels
            if rule := rule_of(given):
                self.rules[name] = rule
                low, high = _limits(rule, array.shape, name)
            else:
                low, high = ends(given, array.shape, name, labels)
                array = np.where(low == high, low, array.ravel()).reshape(array.shape)
            items[k], offsets[k], self.slots[name] = array[()], count, int(k)
            self.leaves[name] = (count, array.shape)
            count += array.size
            lows.append(low)
            highs.append(high)
            redundant.append(_repeats(rule, array.shape) | bool(rule) & (low == high))
        if not count:
            raise ValueError("there are no parameters: the tree holds no numbers")
        stages = self.staged([dict.fromkeys(self.leaves, Chart())]) if self.labels else ()
        self.layout = Layout(unflatten(structure, items), tuple(offsets), stages)
        self.values = self.layout.vector(self.layout.template)
        self.low, self.high = np.concatenate(lows), np.concatenate(highs)
        self.redundant = np.concatenate(redundant)  # as a symmetric matrix's upper half is
        self.refuse(~(self.low <= self.high), "the bounds must be numbers with low <= high for {}")

    def staged(self, stages: list[dict[str, Chart]]) -> Stages:
        """Charts by name, as a layout holds them."""
        names = sorted(self.slots, key=self.slots.__getitem__)

        def labelled(chart: Chart | None, name: str) -> Chart | None:
            return Labelled(chart, self.labels[name]) if chart and name in self.labels else chart

        return tuple(tuple(labelled(stage.get(name), name) for name in names) for stage in stages)

    @functools.cached_property
    def names(self) -> list[str]:
        return [
            self._entry_name(name, index)
            for name, (_, shape) in self.leaves.items()
            for index in np.ndindex(shape)
        ]

    def name(self, i: int) -> str:
        """One of the `names`, without the cost of all."""
        name = self.leaf_of(i)
        offset, shape = self.leaves[name]
        return self._entry_name(name, tuple(map(int, np.unravel_index(i - offset, shape))))

    def _entry_name(self, leaf: str, index: tuple[int, ...]) -> str:
        if leaf not in self.labels:
            return leaf + (str(list(index)) if index else "")
        label, is_alone = self.labels[leaf][index[0]], list(self.leaves) == [self.root]
        text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
        return text if is_alone and isinstance(label, str) else f"{leaf}[{text}]"

    def leaf_of(self, i: int) -> str:
        return next(name for name in self.leaves if i < self.span(name).stop)

    def span(self, leaf: str) -> slice:
        offset, shape = self.leaves[leaf]
        return slice(offset, offset + math.prod(shape))

    def within(self, names: Iterable[str]) -> np.ndarray:
        """Marks the entries of some leaves."""
        marks = np.zeros(len(self.values), bool)
        for name in names:
            marks[self.span(name)] = True
        return marks

    def part(self, x: np.ndarray, leaf: str) -> np.ndarray:
        return x[self.span(leaf)].reshape(self.leaves[leaf][1])

    def blamed(self, chosen: np.ndarray) -> str:
        """The names by which the user knows some of the entries."""
        return listed(self.names, chosen)

    def read(self, start: Tree) -> np.ndarray:
        """The entries of another start, with those that are held fixed put in."""
        try:
            given = leaves_like(flatten(self.layout.template)[1], start)
        except ValueError:
            raise ValueError("every start must have the structure of the first") from None
        x = np.empty(len(self.values))
        for name, (_, shape) in self.leaves.items():
            leaf = given[self.slots[name]]
            array, labels = _real_array(leaf, name), _labels(leaf, name)
            is_relabelled = labels is not None and not labels.equals(self.labels.get(name, labels))
            if array.shape != shape or is_relabelled:
                raise ValueError(f"{name} must have the same shape and labels in every start")
            x[self.span(name)] = array.ravel()
        return np.where((self.low == self.high) & ~self.within(self.rules), self.low, x)

    def ends_of(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of a leaf, where they are a function of the parameters."""
        rule = self.rules[name]
        assert callable(rule)
        pair = rule(self.layout.tree(x))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"the bounds of {name} must be a (low, high) pair, not {pair!r}")
        return ends(tuple(pair), self.leaves[name][1], name, labels=self.labels.get(name))

    def check_start(self, x: np.ndarray) -> None:
        self.refuse(~np.isfinite(x), "the start is not finite at {}")
        low, high, is_ruled = self.low.copy(), self.high.copy(), self.within(self.rules)
        self.refuse(((x < low) | (x > high)) & ~is_ruled, "the start is outside the bounds at {}")
        low[:], high[:] = -np.inf, np.inf
        for name, rule in self.rules.items():
            if not isinstance(rule, Constraint):
                low[self.span(name)], high[self.span(name)] = self.ends_of(name, x)
            elif unmet := rule.unmet(stack_of(self.part(x, name), rule)):
                raise ValueError(f"the start of {name} is outside {rule}: {unmet}")
        self.refuse(~((low <= x) & (x <= high)), "the start is outside the bounds at {}")

    def refuse(self, wrong: np.ndarray, message: str) -> None:
        if wrong.any():
            raise ValueError(message.format(self.blamed(wrong)))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"rules": {}}  # a result has no use for them, and lambdas do not pickle


def _limits(rule: Rule, shape: tuple[int, ...], name: str) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(rule, Constraint):
        return ends(None, shape, name)
    if len(shape) < rule.axes or 0 in shape or shape[-rule.axes] != shape[-1]:
        needed = "a vector" if rule.axes == 1 else "a square matrix"
        raise ValueError(f"{name} has shape {shape}, but {rule} needs {needed}, or a stack of them")
    low, high = rule.limits(shape[-1])
    return np.broadcast_to(low, shape).ravel(), np.broadcast_to(high, shape).ravel()


def _repeats(rule: Rule | None, shape: tuple[int, ...]) -> np.ndarray:
    is_symmetric = isinstance(rule, Covariance)
    return np.broadcast_to(is_symmetric and ~np.tri(shape[-1], dtype=bool), shape).ravel()


def _labels(leaf: Tree, name: str) -> pd.Index | None:
    """Those of a Series, unless they are only its positions."""
    if not hasattr(leaf, "to_dict") or not hasattr(leaf, "iloc"):
        return None
    if leaf.ndim > 1:
        if any(isinstance(label, str) for label in leaf.keys()):
            raise TypeError(f"{name} has labels, which would be lost: pass .to_numpy()")
        return None
    if not leaf.index.is_unique:
        raise ValueError(f"the labels of {name} are to name its entries, but some are repeated")
    return None if list(leaf.index) == list(range(len(leaf))) else leaf.index


def _real_array(leaf: Tree, name: str) -> np.ndarray:
    array = np.asarray(leaf)
    if array.dtype.kind not in "fiub" or np.ma.is_masked(leaf):
        raise TypeError(f"{name} must be a real number or an array of them, not {leaf!r}")
    return array.astype(float, order="C")
