"""Running sums and products, and the differences and integrals of sampled functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from withgrad.errors import Refusal
from withgrad.library.basics import (
    Axes,
    along,
    as_axes,
    as_axis,
    as_floats,
    as_initial,
    as_operand,
    asarray,
    at,
    into,
    keep_dims,
    merged_last,
    reduced_axes,
    span,
    where_mask,
    with_axis,
    with_extent,
)
from withgrad.ops import core, elementwise, hints
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements, method
from withgrad.ops.routines import LIGHT


def scan(ufunc: np.ufunc, a: Array, axis: int) -> Array:
    """`ufunc.accumulate`, as a loop."""
    results = np.empty(a.shape, a.dtype)
    _scan_into(results, ufunc, a, axis)
    return results


def _scan_into(results: Array, ufunc: np.ufunc, a: Array, axis: int) -> None:
    if axis > 0 and hints.is_large(not core.known(a.size) or a.size >= LIGHT):
        for k in range(len(a)):  # in the order of memory
            _scan_into(results[k], ufunc, a[k], axis - 1)
    elif a.shape[axis] > 0:
        running = core.cast(a[at(axis, 0)], dtype=a.dtype)
        results[at(axis, 0)] = running
        for i in range(1, a.shape[axis]):
            running = ufunc(running, a[at(axis, i)])
            results[at(axis, i)] = running


def widened(a: ArrayLike, dtype: DTypeLike) -> Array:
    """An array in the dtype that NumPy adds or multiplies it up in."""
    a = asarray(a, dtype)
    if dtype is not None or a.dtype.kind in "fc":
        return a
    return asarray(a, np.uint64 if a.dtype.kind == "u" else np.int64)


def _running_sum_vjp(
    needed: tuple[bool, ...], g: Array, ans: Array, a: Array, axis: int
) -> tuple[Array]:
    return (np.flip(_running_sum(np.flip(g, axis), axis=axis), axis),)


@primitive(vjp=_running_sum_vjp, inline=lambda a, axis: scan(np.add, a, axis))
def _running_sum(a: Array, axis: int) -> Array:
    return np.add.accumulate(a, axis, a.dtype)


def _shifted_in_one(products: Array, axis: int) -> Array:
    """Running products that leave out the current element."""
    return np.concatenate(
        [np.ones_like(span(products, axis, 0, 1)), span(products, axis, 0, -1)], axis
    )


def _running_product_vjp(needed: Any, g: Array, ans: Array, a: Array, axis: int) -> tuple[Array]:
    # Solves later[i] = g[i] + a[i + 1] * later[i + 1] by doubling; dividing would fail at zeros.
    later, factor, step = g, span(a, axis, 1, None), 1
    while step < a.shape[axis]:
        head = span(later, axis, 0, -step) + elementwise.chain(
            span(later, axis, step, None), factor
        )
        later = np.concatenate([head, span(later, axis, -step, None)], axis)
        factor = span(factor, axis, 0, -step) * span(factor, axis, step, None)
        step *= 2
    return (elementwise.chain(later, _shifted_in_one(ans, axis)),)


@primitive(vjp=_running_product_vjp, inline=lambda a, axis: scan(np.multiply, a, axis))
def _running_product(a: Array, axis: int) -> Array:
    return np.multiply.accumulate(a, axis, a.dtype)


def _product_vjp(needed: tuple[bool, ...], g: Array, ans: Array, rows: Array) -> tuple[Array]:
    last = rows.ndim - 1
    before = _shifted_in_one(_running_product(rows, axis=last), last)
    after = _shifted_in_one(_running_product(rows[..., ::-1], axis=last), last)[..., ::-1]
    return (elementwise.chain(g[..., None], before * after),)


def _product_loop(rows: Array) -> Array:
    product = np.ones(rows.shape[:-1], rows.dtype)[()]
    for i in range(rows.shape[-1]):
        product = product * rows[at(rows.ndim - 1, i)]
    return product


@primitive(vjp=_product_vjp, inline=_product_loop)
def _product(rows: Array) -> Array:
    return np.multiply.reduce(rows, -1, rows.dtype)


@implements(np.prod)
@method("prod")
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    a = widened(a, dtype)
    if where is not None:
        a = np.where(where_mask(where, a), a, True)
    axes = reduced_axes(axis, a.ndim)
    product = _product(merged_last(a, axes))
    if initial is not None:
        product = product * as_initial(initial, product.dtype)
    return keep_dims(product, a, axes, keepdims)


@implements(np.cumsum)
@method("cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    a, axis = with_axis(widened(a, dtype), axis)
    return into(out, _running_sum(a, axis=axis))


@implements(np.cumprod)
@method("cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    a, axis = with_axis(widened(a, dtype), axis)
    return into(out, _running_product(a, axis=axis))


def _edge(value: Any, a: Array, axis: int) -> Array:
    """Something to join to an end of `a`; a number becomes a layer one element thick."""
    value = asarray(value)
    return value if value.ndim else np.broadcast_to(value, with_extent(a.shape, axis, 1))


def _starting_with(initial: Any, x: Any, axis: Any) -> Array:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("For arrays which have more than one dimension `axis` is required.")
    x, axis = with_axis(x, axis)
    return x if initial is None else np.concatenate([_edge(initial, x, axis), x], axis)


def _only(axis: Any) -> Any:
    return axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis


@implements(np.cumulative_sum)
def cumulative_sum(
    x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    axis = _only(axis)
    return cumsum(_starting_with(False if include_initial else None, x, axis), axis, dtype)


@implements(np.cumulative_prod)
def cumulative_prod(
    x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    axis = _only(axis)
    return cumprod(_starting_with(True if include_initial else None, x, axis), axis, dtype)


# Differences and integrals


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if core.fixed(n) < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if n == 0:
        return a
    a = asarray(a)
    axis = as_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        parts = [_edge(part, a, axis) for part in (prepend, a, append) if part is not None]
        a = np.concatenate(parts, axis)
    later, earlier = span(a, axis, 1, None), span(a, axis, 0, -1)
    return diff(later != earlier if a.dtype.kind == "b" else later - earlier, n - 1, axis)


@implements(np.ediff1d)
def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    flat = np.ravel(ary)
    steps = flat[1:] - flat[:-1]
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, None, dtype=steps.dtype)


def _slopes(f: Array, spacing: Any, axis: int, edge_order: int) -> Array:
    """From the slopes of the chords, and the curvature of the parabola through three points."""
    length = f.shape[axis]
    if length <= edge_order:
        raise ValueError("at least (edge_order + 1) elements are required for a gradient")
    if np.ndim(spacing) == 0:
        if edge_order == 2 and spacing == 0:
            raise Refusal("withgrad's gradient takes no spacing of 0 with `edge_order` 2")
        spacing = 1.0 * spacing
        steps = np.broadcast_to(spacing, length - 1)
    elif np.ndim(spacing) == 1 and len(spacing) == length:
        steps = diff(as_floats(spacing))
    else:
        raise ValueError("distances must be scalars, or match the length of their dimension")
    steps = along(steps, axis, f.ndim)
    chords = diff(f, axis=axis) / steps
    left, right = span(chords, axis, 0, -1), span(chords, axis, 1, None)
    curvature = (right - left) / (steps[:-1] + steps[1:])
    first, last = span(chords, axis, 0, 1), span(chords, axis, -1, None)
    if edge_order == 2:
        first = first - span(curvature, axis, 0, 1) * steps[:1]
        last = last + span(curvature, axis, -1, None) * steps[-1:]
    if np.ndim(spacing) == 0:
        inner = (span(f, axis, 2, None) - span(f, axis, 0, -2)) / (2.0 * spacing)
    else:
        inner = left + curvature * steps[:-1]
    return np.concatenate([first, inner, last], axis, dtype=f.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    f = as_floats(f)
    axes = as_axes(axis, f.ndim)
    spacings = varargs if varargs else (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise Refusal("withgrad's gradient takes an `edge_order` of 1 or 2")
    slopes = [_slopes(f, spacing, k, edge_order) for spacing, k in zip(spacings, axes)]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = asarray(y)
    k = as_axis(axis, y.ndim)
    if x is not None:
        dx = along(diff(x), k, y.ndim) if np.ndim(x) == 1 else diff(x, axis=axis)
    return np.sum(as_operand(dx) * (span(y, k, 1, None) + span(y, k, 0, -1)) / 2.0, axis)


@implements(np.unwrap)
def unwrap(
    p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * np.pi
) -> Array:
    p = asarray(p)
    axis = as_axis(axis, p.ndim)
    if p.dtype.kind != "f" and core.dtype_of(period).kind != "f":
        raise Refusal("withgrad's unwrap needs floats in `p` or `period`", "convert one of them")
    steps = diff(p, axis=axis)
    half = period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    unwrapped = p + span(
        cumulative_sum(jumps, axis=axis, include_initial=True), axis, 0, p.shape[axis]
    )
    return asarray(unwrapped, np.result_type(p, period))
