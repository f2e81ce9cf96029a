"""Reads the user's `bounds`, in each of its forms."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import optree

from withgrad.fit.charts import Tree
from withgrad.fit.constraints import Constraint
from withgrad.trees import NAMESPACE, leaves, unflatten

if TYPE_CHECKING:
    import pandas as pd

Rule = Constraint | Callable[[Tree], tuple[Any, Any]]


@dataclasses.dataclass(frozen=True)
class _Ends:
    """A pair with a function for one end, or both."""

    low: Any
    high: Any

    def __call__(self, p: Tree) -> tuple[Any, Any]:
        low, high = self.low, self.high
        return low(p) if callable(low) else low, high(p) if callable(high) else high


def rule_of(bounds: Tree) -> Rule | None:
    """The constraint or function that some bounds are, if they are not just numbers."""
    if isinstance(bounds, type) and issubclass(bounds, Constraint):
        raise TypeError(f"a constraint needs its brackets: write {bounds.__name__}()")
    return bounds if isinstance(bounds, Constraint) or callable(bounds) else None


def _is_list_of_numbers(node: Tree) -> bool:
    return (
        type(node) in (list, tuple)
        and all(np.ndim(leaf) == 0 for leaf in leaves(node))
        and (all(_children(item) is None or _is_list_of_numbers(item) for item in node))
    )


def with_arrays(tree: Tree, bounds: Tree, root: str) -> Tree:
    """A list of numbers that has a constraint is one array."""
    lists = {id(node) for _, node, _ in walk(tree, bounds, "", root) if type(node) in (list, tuple)}
    if not lists:
        return tree
    items, structure = optree.tree_flatten(tree, lambda x: id(x) in lists, namespace=NAMESPACE)
    return unflatten(structure, [np.array(x) if id(x) in lists else x for x in items])


def with_all_arrays(tree: Tree) -> Tree:
    """Every list of numbers is one array."""
    return optree.tree_map(
        lambda x: np.array(x) if type(x) is list else x,
        tree,
        is_leaf=lambda x: type(x) is list and _is_list_of_numbers(x),
        namespace=NAMESPACE,
    )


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


def walk(node: Tree, bounds: Tree, path: str, root: str) -> Iterator[tuple[str, Tree, Tree]]:
    """The name, value and bounds of each leaf, in the order written."""
    children, name = _children(node), path or root
    if children is None or isinstance(bounds, Constraint) and _is_list_of_numbers(node):
        is_pair = type(bounds) in (tuple, list) and len(bounds) == 2
        if node is not None:
            yield name, node, _Ends(*bounds) if is_pair and any(map(callable, bounds)) else bounds
        return
    if bounds is None or _is_plain_pair(bounds) or rule_of(bounds):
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
        yield from walk(
            child, given.get(key), step if isinstance(key, str) else f"{name}[{key}]", root
        )


def ends(
    pair: Tree, shape: tuple[int, ...], name: str, labels: pd.Index | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The low and high end of each entry of a leaf."""
    if labels is not None and isinstance(pair, dict):
        if unknown := [key for key in pair if key not in labels]:
            raise ValueError(f"the bounds name {unknown[0]!r}, but {name} has only {list(labels)}")
        pair = [tuple(pair.get(label) or (None, None)) for label in labels]
    if labels is not None and isinstance(pair, list | tuple):
        if any(hasattr(end, "iloc") and not labels.equals(end.index) for end in pair):
            raise ValueError(f"the bounds of {name} must have its labels, in the same order")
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
