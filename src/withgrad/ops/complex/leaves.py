"""Trees whose complex leaves count as two real ones, which is how derivatives see them.

So the gradient of a real `f` in `x + iy` is `df/dx + i df/dy`, and a step against it descends.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from withgrad import trees
from withgrad.ops.complex.pairs import is_complex, joined, parts
from withgrad.ops.core import Array

Tree = Any
Marks = tuple[bool, ...] | None  # which leaves are complex, if any are
Layout = tuple[trees.Structure, Marks]


def flatten(tree: Tree) -> tuple[list[Array], Layout]:
    items, structure = trees.flatten(tree)
    marks = complex_marks(items)
    if marks is None:
        return items, (structure, None)
    return _split(items, marks), (structure, marks)


def leaves(tree: Tree) -> list[Array]:
    return flatten(tree)[0]


def _split(items: list[Array], marks: tuple[bool, ...]) -> list[Array]:
    return [x for item, mark in zip(items, marks) for x in (parts(item) if mark else (item,))]


def split_like(marks: Marks, items: list[Array]) -> list[Array]:
    """The real arrays of a tangent or a cotangent. A real one will do for a complex leaf."""
    if marks is not None:
        items = _split([x + 0j if mark else x for x, mark in zip(items, marks)], marks)
    if complex_marks(items):
        raise TypeError("the tangent or cotangent of a real value cannot be complex")
    return items


def partwise(function: Callable[[Array], Array], leaf: Array) -> Array:
    if not is_complex(leaf):
        return function(leaf)
    return joined(*map(function, parts(leaf)))


def map_parts(function: Callable[[Array], Array], tree: Tree) -> Tree:
    return trees.tree_map(lambda leaf: partwise(function, leaf), tree)


def complex_marks(items: list[Array]) -> Marks:
    marks = tuple(map(is_complex, items))
    return marks if any(marks) else None


def unflatten(layout: Layout, reals: list[Tree], join: Callable[..., Tree] = joined) -> Tree:
    structure, marks = layout
    if marks is None:
        return trees.unflatten(structure, reals)
    items, start = [], 0
    for is_split in marks:
        items.append(join(reals[start], reals[start + 1]) if is_split else reals[start])
        start = start + 1 + is_split
    return trees.unflatten(structure, items)
