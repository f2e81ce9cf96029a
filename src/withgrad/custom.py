"""Derivatives that the user writes. This is plain Python, which `jit` compiles like the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.eager.calls import lift_all
from withgrad.ops.primitive import Primitive
from withgrad.trees import flatten, leaves_like, unflatten

Tree = Any
Function = Callable[..., Any]


def custom_gradient(
    rule: Function, result: Function | None = None
) -> Callable[[Function], Function]:
    """Gives a function of arrays, or of trees of them, its own derivative.

    `rule(g, ans, *args)` takes the result's cotangent, the result and the arguments, and returns
    a tuple with the cotangent of each argument (or just that, for a single argument). Keyword
    arguments are constants, passed to both. Compiled code calls a function that it cannot compile
    through the interpreter; `result(*args)` then returns an array of the result's shape and dtype.
    Without it, the function is tried once on the arguments' shapes filled with 0.5. A rule reads
    outer variables as they were when the function returned. A rule that cannot be compiled runs in
    the interpreter, and gives first derivatives only.

    >>> from withgrad import grad
    >>> @custom_gradient(lambda g, ans, x: g * np.clip(x, -1, 1))
    ... def huber_like(x):
    ...     return 0.5 * x**2
    >>> print(grad(huber_like)(3.0))
    1.0
    """

    def cotangents(
        needed: Any, g: Any, ans: Any, *leaves: Any, structure: Any, keywords: Any
    ) -> Any:
        args = unflatten(structure, leaves)
        found = _one_for_each(rule(g, ans, *args, **keywords), args)
        parts = [part for tree, arg in zip(found, args) for part in _leaf_by_leaf(tree, arg)]
        for wanted, part, leaf in zip(needed, parts, leaves):
            if part is None:
                if wanted:
                    raise TypeError("a custom gradient gave None for a tracked argument")
            elif wanted and np.ndim(part) < np.ndim(leaf):
                raise ValueError(
                    f"a custom gradient has shape {np.shape(part)}, not {np.shape(leaf)}"
                )
        return tuple(parts)

    def decorate(function: Function) -> Function:
        forward = _on_leaves(function)
        shapes = None if result is None else _on_leaves(result)
        custom = Primitive(forward, cotangents, shapes, kernel=forward, is_custom=True)
        custom.name = getattr(function, "__name__", "function")

        @functools.wraps(function)
        def with_rule(*args: Any, **keywords: Any) -> Any:
            leaves, structure = flatten(lift_all(args))
            return custom(*leaves, structure=structure, keywords=keywords)

        return with_rule

    return decorate


def _on_leaves(function: Function) -> Function:
    def on_leaves(*leaves: Any, structure: Any, keywords: dict[str, Any]) -> Any:
        return function(*unflatten(structure, leaves), **keywords)

    return on_leaves


def _one_for_each(found: Any, args: tuple[Any, ...]) -> Any:
    """A rule's result as one cotangent for each argument."""
    is_sequence = isinstance(found, tuple | list)
    if len(args) == 1 and isinstance(args[0], tuple | list) and is_sequence and len(found) > 1:
        return (found,)
    parts = found if is_sequence else (found,)
    if len(parts) != len(args):
        raise TypeError(f"a custom gradient gave {len(parts)} cotangents for {len(args)} arguments")
    return parts


def _leaf_by_leaf(cotangent: Tree, argument: Tree) -> list[Any]:
    items, structure = flatten(argument)
    if cotangent is None:
        return [None] * len(items)
    if isinstance(argument, list | tuple) and isinstance(cotangent, np.ndarray):
        return [
            leaf
            for row, part in zip(cotangent, argument, strict=True)
            for leaf in _leaf_by_leaf(row, part)
        ]
    return leaves_like(structure, cotangent)
