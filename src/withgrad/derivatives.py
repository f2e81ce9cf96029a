"""The public derivatives. This is plain Python, which `jit` compiles like the user's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.eager import blocks
from withgrad.eager.calls import call, lift_all
from withgrad.ops import core
from withgrad.trees import flatten, leaves_like, tree_map, unflatten
from withgrad.wrapping import transformed

Tree = Any
Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


class gradient:
    """`with gradient(tree) as P` tracks what the block computes from `P`, a copy of the tree.

    >>> with gradient({"x": 3.0}) as P:
    ...     e = P["x"] ** 2
    >>> print(e, gradient_of(e, P["x"]))
    9.0 6.0
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def __enter__(self) -> Tree:
        items, structure = flatten(self.tree)
        self.level, tracked = blocks.open_block(items)
        return unflatten(structure, tracked)

    def __exit__(self, *exception: Any) -> None:
        blocks.close_block(self.level)


def gradient_of(e: Any, P: Tree) -> Tree:
    """The derivative of `e` with respect to `P` or a part of it.

    For an array `e`, each leaf has shape `e.shape + leaf.shape`.
    """
    inputs, structure = flatten(P)
    result = call(_jacobian_of, e, inputs)
    blocks.mark_answered(inputs)
    return unflatten(structure, result)


def _jacobian_of(e: Any, inputs: list[Any]) -> list[Any]:
    if core.is_scalar(e):
        return blocks.pullback([e], [1.0], inputs)
    e = np.asarray(e)
    if e.dtype.kind not in "fiub":
        raise TypeError("only a real number or an array of them can be differentiated")
    flat = np.ravel(e)
    rows = [np.zeros((len(flat), *leaf.shape), leaf.dtype) for leaf in inputs]
    for i in range(len(flat)):
        seed = np.zeros(len(flat))
        seed[i] = 1.0
        for row, part in zip(rows, blocks.pullback([flat], [seed], inputs)):
            row[i] = part
    return [row.reshape(e.shape + leaf.shape) for row, leaf in zip(rows, inputs)]


def value_of(tree: Tree) -> Tree:
    """The plain NumPy value of a tree, for leaving tracked code."""
    return tree_map(blocks.plain_value, tree)


def no_gradient(tree: Tree) -> Tree:
    """The same value, constant to every derivative."""
    return value_of(tree)


def _chosen(args: tuple[Any, ...], argnums: Argnums) -> Tree:
    for position in (argnums,) if isinstance(argnums, int) else argnums:
        if not -len(args) <= position < len(args):
            raise TypeError(f"argnums={argnums} needs more than {len(args)} positional arguments")
    return args[argnums] if isinstance(argnums, int) else tuple([args[k] for k in argnums])


def _replaced(args: tuple[Any, ...], argnums: Argnums, chosen: Tree) -> list[Any]:
    result = list(args)
    for position, value in (
        [(argnums, chosen)] if isinstance(argnums, int) else zip(argnums, chosen)
    ):
        result[position] = value
    return result


def _split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("with has_aux=True the function must return a pair (value, aux)")
    return result[0], result[1]


def _settled(tree: Tree) -> Tree:
    return tree_map(blocks.settled, tree)


def _run_tracked(
    f: Function, argnums: Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Tree, Tree]:
    with gradient(_chosen(args, argnums)) as P:
        result = lift_all(call(f, *_replaced(args, argnums, P), **kwargs))
    return result, P


def _value_and_grad(
    f: Function, argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    result, P = _run_tracked(f, argnums, args, kwargs)
    value, aux = _split_aux(result, has_aux)
    if not core.is_scalar(value) and not (core.is_numeric(value) and value.size == 1):
        found = f"shape {value.shape}" if core.is_numeric(value) else type(value).__name__
        raise TypeError(f"grad needs a function with a scalar result, not {found}; see wg.jacobian")
    inputs, structure = flatten(P)
    seed = 1.0 if core.is_scalar(value) else np.ones(value.shape)
    slopes = unflatten(structure, blocks.pullback([value], [seed], inputs))
    return _settled((value, aux) if has_aux else value), slopes


def _grad(f: Function, argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    value, slopes = _value_and_grad(f, argnums, has_aux, *args, **kwargs)
    return (slopes, value[1]) if has_aux else slopes


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function giving `f`'s scalar value and its gradient in the arguments at `argnums`.

    With `has_aux`, `f` returns `(value, aux)` and the result is `((value, aux), gradient)`.
    """
    return transformed(_value_and_grad, f, argnums, has_aux)


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function giving the gradient of `f`; with `has_aux`, the pair `(gradient, aux)`.

    >>> print(grad(lambda x: x**3)(2.0), grad(grad(lambda x: x**3))(2.0))
    12.0 12.0
    """
    return transformed(_grad, f, argnums, has_aux)


def _matching(structure: Any, tree: Tree, examples: list[Any], what: str) -> list[Any]:
    parts = [call(np.asarray, part) for part in leaves_like(structure, tree)]
    for part, example in zip(parts, examples):
        if np.shape(part) != np.shape(example):
            raise ValueError(f"a {what} has shape {np.shape(part)}, not {np.shape(example)}")
    return parts


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from its cotangent to a tuple of the primals' cotangents."""
    result, P = _run_tracked(f, tuple(range(len(primals))), primals, {})
    value, aux = _split_aux(result, has_aux)
    outputs, output_structure = flatten(value)
    inputs, input_structure = flatten(P)

    def pull(cotangent: Tree) -> Tree:
        seeds = _matching(output_structure, cotangent, outputs, "cotangent")
        return unflatten(input_structure, blocks.pullback(outputs, seeds, inputs))

    return (_settled(value), pull, _settled(aux)) if has_aux else (_settled(value), pull)


def _zeros_like(leaf: Any) -> Any:
    return 0.0 if core.is_scalar(leaf) else np.zeros(leaf.shape)


def jvp(f: Function, primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> tuple[Tree, Tree]:
    """`f(*primals)`, and its derivative in the direction of `tangents`."""
    value, pull = vjp(f, *primals)
    # The pullback is linear, so the pullback of the pullback is the derivative itself.
    _, push = vjp(pull, tree_map(_zeros_like, value))
    return value, push(tuple(tangents))[0]


def _jacobian(f: Function, argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    result, P = _run_tracked(f, argnums, args, kwargs)
    value, aux = _split_aux(result, has_aux)
    inputs, structure = flatten(P)
    slopes = tree_map(
        lambda e: unflatten(structure, _settled(call(_jacobian_of, e, inputs))), value
    )
    return (slopes, _settled(aux)) if has_aux else slopes


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function giving, for each leaf of `f`'s result, a tree of its derivatives."""
    return transformed(_jacobian, f, argnums, has_aux)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function giving the second derivatives of `f`, as a tree of trees."""
    return jacobian(jacobian(f, argnums), argnums)


def _hvp(f: Function, /, x: Tree, v: Tree, *args: Any, **kwargs: Any) -> Tree:
    _, pull = vjp(lambda point: _grad(f, 0, False, point, *args, **kwargs), x)
    return pull(v)[0]


def hvp(f: Function) -> Function:
    """A function of `(x, v, *args)` giving the Hessian of `f(x, *args)` at `x` times `v`."""
    return transformed(_hvp, f)
