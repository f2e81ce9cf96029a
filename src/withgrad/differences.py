"""Derivatives by finite differences, for functions that withgrad cannot see into."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.eager.calls import lift_all
from withgrad.errors import Refusal
from withgrad.ops.primitive import Primitive
from withgrad.trees import flatten, unflatten

Function = Callable[..., Any]
_SHRINK, _MOST_STEPS, _GOOD, _PASSABLE = 4.0, 14, 1e-9, 1e-4
_GLANCES, _NOISE = (1e-5, 1e-8), 1e-6  # relative to the point, and to the value


def by_differences(f: Function) -> Function:
    """`f`, with a derivative by finite differences: the way out for a function in C or Fortran.

    `f` takes arrays, or trees of them, and returns an array or a tuple of arrays. Keyword arguments
    are constants. It runs uncompiled, ten or more times for each number that it is differentiated
    in. The first derivative is good to about eight digits if `f` is smooth, and is refused where
    the differences do not settle. There is no second derivative.

    >>> import math
    >>> from withgrad import grad
    >>> print(round(grad(by_differences(math.cos))(1.0), 7))
    -0.841471
    """

    def forward(*leaves: Any, structure: Any, keywords: dict[str, Any]) -> Any:
        return f(*unflatten(structure, leaves), **keywords)

    def pullback(count: int, needed: Any, *given: Any, **options: Any) -> tuple[Any, ...]:
        weights, point = given[:count], given[count:]
        return tuple(
            _cotangent(functools.partial(forward, **options), weights, point, place, wanted)
            for place, wanted in enumerate(needed)
        )

    def cotangents(needed: Any, g: Any, ans: Any, *leaves: Any, **options: Any) -> Any:
        weights = g if isinstance(g, tuple) else (g,)
        return differences(*weights, *leaves, count=len(weights), needed=needed, **options)

    name = getattr(f, "__name__", "function")
    operation = Primitive(forward, cotangents, is_custom=True)
    differences = Primitive(
        lambda *given, count, needed, **options: pullback(count, needed, *given, **options),
        _no_second_derivative,
        lambda *given, count, **options: tuple([np.zeros(np.shape(x)) for x in given[count:]]),
        can_fail=False,
    )
    operation.name, differences.name = name, f"the differences of {name}"

    def with_differences(*args: Any, **keywords: Any) -> Any:
        leaves, structure = flatten(lift_all(args))
        return operation(*leaves, structure=structure, keywords=keywords)

    return functools.update_wrapper(with_differences, f, updated=())


def _no_second_derivative(*given: Any, **options: Any) -> Any:
    raise Refusal(
        "withgrad takes no second derivative by differences",
        "give the first one as a formula, with wg.custom_gradient",
    )


def _cotangent(
    f: Function, weights: tuple[Any, ...], point: tuple[Any, ...], place: int, wanted: bool
) -> np.ndarray:
    centre, slopes = np.array(point[place], float), np.zeros(np.shape(point[place]))

    def moved(entry: tuple[int, ...], step: float) -> np.ndarray:
        given = [x.copy() if isinstance(x, np.ndarray) else x for x in point]
        leaf = centre.copy()
        leaf[entry] += step
        given[place] = leaf if isinstance(point[place], np.ndarray) else leaf[()]
        try:
            with np.errstate(all="ignore"):
                found = f(*given)
        except (ArithmeticError, ValueError):  # a long step has left its domain
            return np.full(len(flat), np.nan)
        return np.concatenate(found if isinstance(found, tuple) else (found,), None)

    flat = np.concatenate(weights, None)
    counted = flat != 0
    for entry in np.ndindex(centre.shape) if wanted and counted.any() else ():
        along = functools.partial(moved, entry)
        slopes[entry] = flat[counted] @ _slopes(along, float(abs(centre[entry])), counted)
    return slopes


def _slopes(f: Callable[[float], np.ndarray], size: float, counted: np.ndarray) -> np.ndarray:
    """Richardson's extrapolation of central differences, over steps that shrink until it settles.

    A tiny number may be on a scale of its own or of 1, so the steps run through both.
    """
    step, rows = 0.02 * max(size, 0.1), list[np.ndarray]()
    smallest = min(step / _SHRINK**_MOST_STEPS, 1e-6 * size or np.inf)
    best, least = np.zeros(0), np.inf
    shorts = [share * (size or 0.1) for share in _GLANCES]
    glances = [(short, f(short)[counted], f(-short)[counted]) for short in shorts]

    def holds_close_by(slopes: np.ndarray, height: float) -> bool:
        """Long steps can settle on a baseline, having stepped right over a narrow peak."""
        for short, up, down in glances:
            rise = 2 * short * slopes
            allowed = 0.01 * np.max(abs(rise)) + _NOISE * max(height, np.max(abs(up)))
            if short < step and np.max(abs(up - down - rise)) > allowed:
                return False
        return True

    while step > max(smallest, 1e-12 * size) and least > _GOOD:
        above, below = f(step)[counted], f(-step)[counted]
        row = [(above - below) / (2 * step)]
        for order, coarser in enumerate(rows[:2], 1):
            row.append(row[-1] + (row[-1] - coarser) / (_SHRINK ** (2 * order) - 1))
        if len(row) == 3:
            # A slope too small to show beside the value is as well known as it can be.
            scale = np.max(abs(row[2])) + 1e-4 * np.max(abs(above)) / max(size, 0.1)
            rounding = 1e-16 * np.max(abs(above)) / step
            error = (np.max(abs(row[2] - rows[1])) + rounding) / (scale or 1.0)
            if error < least and holds_close_by(row[2], np.max(abs(above))):
                best, least = row[2], error
            elif least < _PASSABLE and error > 10 * least:
                break
        rows, step = row, step / _SHRINK
    if not least < _PASSABLE:
        raise Refusal(
            "withgrad's finite differences do not settle: the function jumps or is noisy here",
            "tighten its own tolerances, or give its derivative with wg.custom_gradient",
        )
    return best
