"""Trees: any nesting of dicts, lists, tuples, namedtuples and dataclasses."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import optree

NAMESPACE = "withgrad"
Structure = optree.PyTreeSpec
LEAF_TYPES: set[type] = {float, np.float64, np.ndarray}  # the commonest, for speed
_LEAF = optree.treespec_leaf(namespace=NAMESPACE)
_seen_types: set[type] = set()


def _register_dataclass(cls: type) -> None:
    names = tuple(field.name for field in dataclasses.fields(cls))

    def rebuild(_: Any, children: Iterable[Any]) -> Any:
        # Not through __init__: a gradient need not pass the checks in __post_init__.
        instance: Any = object.__new__(cls)
        for name, child in zip(names, children):
            object.__setattr__(instance, name, child)
        return instance

    optree.register_pytree_node(
        cls,  # type: ignore[arg-type]
        lambda instance: ([getattr(instance, name) for name in names], None, names),
        rebuild,
        path_entry_type=optree.GetAttrEntry,
        namespace=NAMESPACE,
    )


def _meet(node: Any) -> bool:
    """Teaches optree each dataclass just before it first has to look inside one."""
    cls = type(node)
    if cls not in _seen_types:
        if dataclasses.is_dataclass(cls):
            _register_dataclass(cls)
        _seen_types.add(cls)
    return False


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of a tree, and the structure that `unflatten` puts them back into."""
    if type(tree) in LEAF_TYPES:
        return [tree], _LEAF
    return optree.tree_flatten(tree, _meet, namespace=NAMESPACE)


def leaves(tree: Any) -> list[Any]:
    return flatten(tree)[0]


def unflatten(structure: Structure, items: Iterable[Any]) -> Any:
    return structure.unflatten(items)


def leaves_like(structure: Structure, tree: Any) -> list[Any]:
    """The parts of `tree` that stand where `structure` has leaves."""
    return list(structure.flatten_up_to(tree))


def leaf_names(tree: Any, root: str = "") -> list[str]:
    """Each leaf as Python would reach it from `root`, such as `p['layers'][0].bias`."""
    return [accessor.codify(root) for accessor in flatten(tree)[1].accessors()]


def tree_map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`f` of each leaf, and of the matching leaves of `others`, in the structure of `tree`."""
    items, structure = flatten(tree)
    columns = [leaves_like(structure, other) for other in others]
    results = []
    for position, item in enumerate(items):
        results.append(f(item, *[column[position] for column in columns]))
    return unflatten(structure, results)
