"""The public derivatives. This is plain Python, which `jit` compiles like the user's own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.eager import blocks, forward
from withgrad.eager import complex as _complex  # noqa: F401  # it completes tracked values
from withgrad.eager.calls import call, lift_all
from withgrad.eager.ties.resolve import constant, repeatably, true_derivative
from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.complex.leaves import Layout, flatten, map_parts, split_like, unflatten
from withgrad.ops.complex.pairs import is_complex, joined
from withgrad.trees import leaves, leaves_like, tree_map
from withgrad.wrapping import transformed

Tree = Any
Function = Callable[..., Any]
Argnums = int | tuple[int, ...]
_FEW_SWEEPS = 8  # too few to be worth compiling both modes for, when the other count is open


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
    outputs, output_structure = flatten(e) if is_complex(e) else ([e], flatten(0.0)[1])
    tables = true_derivative(functools.partial(call, _jacobians), outputs, inputs)
    blocks.mark_answered(inputs)
    return _as_tree_of_trees(tables, output_structure, structure)


def _as_tree_of_trees(tables: list[list[Any]], outputs: Layout, inputs: Layout) -> Tree:
    if outputs[1] and inputs[1]:
        raise Refusal(
            "withgrad gives no Jacobian of complex results in complex arguments, since one complex "
            "matrix holds it only if the function is holomorphic",
            "use wg.jvp, or pass the real and imaginary parts as separate arguments",
        )
    found = [unflatten(inputs, parts) for parts in tables]
    return unflatten(outputs, found, functools.partial(tree_map, joined))


def real_result(e: Any) -> Any:
    e = e if core.is_scalar(e) else np.asarray(e)
    if core.dtype_of(e).kind not in "fiub":
        raise TypeError("only a real number or an array of them can be differentiated")
    return e


def _favours_forward(rows: int, columns: int) -> bool:
    """Reverse mode takes a sweep for each row, and forward mode one for several columns."""
    if core.known(rows) and core.known(columns):
        return rows > columns
    if core.known(rows) and rows <= _FEW_SWEEPS:
        return False
    return (core.known(columns) and columns <= _FEW_SWEEPS) or rows > columns


def _jacobians(outputs: list[Any], inputs: list[Any]) -> list[list[Any]]:
    """For each output, its derivative in each input."""
    if len(outputs) == 1 and core.is_scalar(outputs[0]):
        return [blocks.pullback(outputs, [1.0], inputs)]
    outputs = [real_result(e) for e in outputs]
    starts = [0]
    for leaf in inputs:
        starts.append(starts[-1] + np.size(leaf))
    is_cheaper = _favours_forward(sum([np.size(e) for e in outputs]), starts[-1])
    is_filled, tables = forward.columns(outputs, inputs, is_cheaper)
    if not is_filled:
        for e, table in zip(outputs, tables):
            _fill_rows(table, e, inputs, starts)
    return [
        [_block(table, e, leaf, start, len(inputs) == 1) for leaf, start in zip(inputs, starts)]
        for e, table in zip(outputs, tables)
    ]


def _fill_rows(table: Any, e: Any, inputs: list[Any], starts: list[int]) -> None:
    for i in range(len(table)):
        seed = np.zeros(len(table))
        seed[i] = 1.0
        parts = blocks.pullback([e], [seed.reshape(np.shape(e))], inputs)
        for part, start in zip(parts, starts):
            table[i, start : start + np.size(part)] = np.ravel(part)


def _block(table: Any, e: Any, leaf: Any, start: int, is_whole: bool) -> Any:
    """The part of a table that belongs to one leaf, in the shape of the derivative."""
    part = table if is_whole else table[:, start : start + leaf.size]
    part = part.reshape(np.shape(e) + leaf.shape).astype(leaf.dtype, copy=not is_whole)
    return part[()] if core.is_scalar(e) and core.is_scalar(leaf) else part


def value_of(tree: Tree) -> Tree:
    """The plain NumPy value of a tree, for leaving tracked code."""
    return map_parts(constant, tree)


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
    return map_parts(blocks.settled, tree)


def _is_series(leaf: object) -> bool:
    return hasattr(leaf, "to_list") and hasattr(leaf, "iloc")


def _without_labels(tree: Tree) -> Tree:
    """A Series is differentiated as its values, and has its labels again for the function."""
    if not any(map(_is_series, leaves(tree))):
        return tree
    return tree_map(lambda leaf: call(np.asarray, leaf) if _is_series(leaf) else leaf, tree)


def _with_labels(original: Any, values: Any) -> Any:
    if not _is_series(original):
        return values
    import pandas as pd

    return call(pd.Series, values, original.index, name=original.name)


def run_tracked(
    f: Function, argnums: Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Tree, Tree]:
    chosen = _chosen(args, argnums)
    values = _without_labels(chosen)
    with gradient(values) as P:
        given = P if values is chosen else tree_map(_with_labels, chosen, P)
        result = lift_all(call(f, *_replaced(args, argnums, given), **kwargs))
    return result, P


def _pulled_back(seeds: list[Any], outputs: list[Any], inputs: list[Any]) -> list[Any]:
    return blocks.pullback(outputs, seeds, inputs)


def _differentiated(
    f: Function, argnums: Argnums, has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Tree, Tree]:
    """A scalar function's value and aux, which are still tracked, and its gradient."""
    result, P = repeatably(run_tracked, f, argnums, args, kwargs)
    value, aux = _split_aux(result, has_aux)
    is_number = core.is_scalar(value)
    if not is_number and not (core.is_numeric(value) and value.size == 1):
        found = f"shape {value.shape}" if core.is_numeric(value) else type(value).__name__
        raise TypeError(f"grad needs a function with a scalar result, not {found}; see wg.jacobian")
    if is_complex(value):
        raise TypeError("withgrad's grad needs a real result, not a complex one: take .real")
    inputs, structure = flatten(P)
    seed = 1.0 if is_number else np.ones(value.shape)
    parts = true_derivative(functools.partial(_pulled_back, [seed]), [value], inputs, is_last=True)
    return value, aux, unflatten(structure, [blocks.settled(part) for part in parts])


def _value_and_grad(
    f: Function, argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    value, aux, slopes = _differentiated(f, argnums, has_aux, args, kwargs)
    return _settled((value, aux) if has_aux else value), slopes


def _grad(f: Function, argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    _, aux, slopes = _differentiated(f, argnums, has_aux, args, kwargs)
    return (slopes, _settled(aux)) if has_aux else slopes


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
    arrays = [call(np.asarray, part) for part in leaves_like(structure[0], tree)]
    parts = split_like(structure[1], arrays)
    for part, example in zip(parts, examples):
        if np.shape(part) != np.shape(example):
            raise ValueError(f"a {what} has shape {np.shape(part)}, not {np.shape(example)}")
    return parts


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from its cotangent to a tuple of the primals' cotangents."""
    result, P = repeatably(run_tracked, f, tuple(range(len(primals))), primals, {})
    value, aux = _split_aux(result, has_aux)
    outputs, output_structure = flatten(value)
    inputs, input_structure = flatten(P)

    def pull(cotangent: Tree) -> Tree:
        seeds = _matching(output_structure, cotangent, outputs, "cotangent")
        parts = true_derivative(functools.partial(_pulled_back, seeds), outputs, inputs)
        return unflatten(input_structure, parts)

    return (_settled(value), pull, _settled(aux)) if has_aux else (_settled(value), pull)


class _moving:
    """A block in which copies of some leaves carry their tangents along."""

    def __init__(self, leaves: list[Any], tangents: list[Any]) -> None:
        self.level, self.leaves = forward.open_block(leaves, tangents)

    def __enter__(self) -> _moving:
        return self

    def __exit__(self, *exception: Any) -> None:
        forward.close_block(self.level)


def _run_moving(f: Function, primals: Tree, tangents: Tree) -> tuple[Tree, Any]:
    values = _without_labels(primals)
    parts, structure = flatten(values)
    with _moving(parts, _matching(structure, tangents, parts, "tangent")) as block:
        moving = unflatten(structure, block.leaves)
        given = moving if values is primals else tree_map(_with_labels, primals, moving)
        result = lift_all(call(f, *given))
        tree_map(forward.catch_up, flatten(result)[0])
    return result, block.level


def _tangents_of(outputs: list[Any], level: Any) -> list[Any]:
    return forward.tangents_of([real_result(e) for e in outputs], level)


def _jvp(f: Function, primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> tuple[Tree, Tree]:
    result, level = repeatably(_run_moving, f, primals, tangents)
    outputs, output_structure = flatten(result)
    slopes = true_derivative(functools.partial(call, _tangents_of), outputs, level, is_last=True)
    return _settled(result), unflatten(output_structure, slopes)


def jvp(f: Function, primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> tuple[Tree, Tree]:
    """`f(*primals)`, and its derivative in the direction of `tangents`. It keeps no tape."""
    return _jvp(f, tuple(primals), tuple(tangents))


def _jacobian(f: Function, argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    result, P = repeatably(run_tracked, f, argnums, args, kwargs)
    value, aux = _split_aux(result, has_aux)
    (inputs, structure), (outputs, output_structure) = flatten(P), flatten(value)
    tables = true_derivative(functools.partial(call, _jacobians), outputs, inputs, is_last=True)
    slopes = _as_tree_of_trees([_settled(parts) for parts in tables], output_structure, structure)
    return (slopes, _settled(aux)) if has_aux else slopes


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function giving, for each leaf of `f`'s result, a tree of its derivatives."""
    return transformed(_jacobian, f, argnums, has_aux)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function giving the second derivatives of `f`, as a tree of trees."""
    return jacobian(jacobian(f, argnums), argnums)


def _hvp(f: Function, /, x: Tree, v: Tree, *args: Any, **kwargs: Any) -> Tree:
    def slope(point: Tree) -> Tree:
        return _grad(f, 0, False, point, *args, **kwargs)

    found = forward.if_quicker(lambda: _jvp(slope, (x,), (v,)))
    return vjp(slope, x)[1](v)[0] if found is None else found[1]


def hvp(f: Function) -> Function:
    """A function of `(x, v, *args)` giving the Hessian of `f(x, *args)` at `x` times `v`."""
    return transformed(_hvp, f)
