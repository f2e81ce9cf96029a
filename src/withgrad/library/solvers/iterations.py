"""Searches for a root that are short enough to compile, with SciPy's rules for stopping."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from withgrad.library.solvers.implicit import Dense
from withgrad.library.solvers.paths import EPS
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop
from withgrad.ops.hints import rolled

Scalar = Callable[[float], float]
_FIRST_REACH = 100.0  # times the start's size, as in MINPACK
_STEP_CONTRACTION, _RESIDUAL_CONTRACTION = 0.6, 0.45
_LAST_STEP = 1e-9  # relative; the error after it is about its square


class Found(NamedTuple):
    root: float
    iterations: int
    calls: int
    has_converged: bool


def bisection(
    f: Scalar,
    ends: tuple[float, float],
    values: tuple[float, float],
    xtol: float,
    rtol: float,
    most_steps: int,
) -> Found:
    if values[0] == 0 or values[1] == 0:
        return Found(ends[0] if values[0] == 0 else ends[1], 0, 2, True)
    x, width = ends[0], ends[1] - ends[0]
    for count in range(1, most_steps + 1):
        width /= 2
        middle = x + width
        value = f(middle)
        if value == 0 or abs(width) < xtol + rtol * abs(middle):
            return Found(middle, count, count + 2, True)
        x = middle if (value < 0) == (values[0] < 0) else x
    return Found(x, most_steps, most_steps + 2, False)


def newton(
    f: Scalar, slope: Scalar, bend: Scalar | None, x: float, xtol: float, rtol: float, most: int
) -> Found:
    """With `bend`, it is Halley's method wherever that alters the step by less than its size."""
    each = 2 if bend is None else 3
    for count in range(1, most + 1):
        value = f(x)
        if value == 0:
            return Found(x, count - 1, each * (count - 1) + 1, True)
        rise = slope(x)
        if rise == 0:
            return Found(x, count, each * (count - 1) + 2, False)
        step = value / rise
        if bend is not None:
            change = step * bend(x) / rise / 2
            step = step / (1 - change) if abs(change) < 1 else step
        x, last = x - step, x
        if abs(x - last) <= xtol + rtol * abs(last):
            return Found(x, count, each * count, True)
    return Found(x, most, each * most, False)


def secant(f: Scalar, a: float, b: float | None, xtol: float, rtol: float, most: int) -> Found:
    if b is None:
        b = a * (1 + 1e-4) + (1e-4 if a >= 0 else -1e-4)
    elif b == a:
        raise ValueError("x1 and x0 must be different")
    values = np.empty(2)
    for k in rolled(2):
        values[k] = f(b if k else a)
    f_a: float = values[0]
    f_b: float = values[1]
    if abs(f_b) < abs(f_a):
        a, b, f_a, f_b = b, a, f_b, f_a
    for count in range(1, most + 1):
        if f_a == f_b:
            return Found((a + b) / 2, count, count + 1, False)
        near, far, ratio = (a, b, f_a / f_b) if abs(f_b) > abs(f_a) else (b, a, f_b / f_a)
        x = (near - ratio * far) / (1 - ratio)
        if abs(x - b) <= xtol + rtol * abs(b):
            return Found(x, count, count + 1, True)
        a, f_a, b, f_b = b, f_b, x, f(x)
    return Found(b, most, most + 2, False)


def forward_difference(f: Scalar, x: float) -> float:
    later = x + np.sqrt(EPS) * max(abs(x), 1.0) * (1 if x >= 0 else -1)
    return (f(later) - f(x)) / (later - x)  # type: ignore[no-any-return]


def fixed_point(
    f: Callable[[Array], Array], x: Array, xtol: float, most_steps: int, is_accelerated: bool
) -> bool:
    """Moves `x` there, if it can. The acceleration is Aitken's."""
    for _ in range(most_steps):
        new = once = probes.constant(f, x.copy())
        if is_accelerated:
            twice = probes.constant(f, once.copy())
            bend = twice - 2.0 * once + x
            new = np.where(bend != 0, x - (once - x) ** 2 / np.where(bend != 0, bend, 1.0), twice)
        change = (new - x) / np.where(x != 0, x, 1.0)
        x[:] = new
        if np.all(np.abs(change) < xtol):
            return True
    return False


def contraction(residual: Callable[[Array], Array], x: Array) -> int:
    """Newton's method, for as long as each step gains much. The steps to the root, or else 0."""
    system, count = Dense(residual, x), 0
    longest, largest = _FIRST_REACH * (np.linalg.norm(x) if np.any(x != 0) else 1.0), np.inf
    while True:
        value = stop(system.update(x.copy())[0])
        step, count = system.solve(value), count + 1
        x -= step
        length, size = np.linalg.norm(step), np.linalg.norm(value)
        if not np.isfinite(length):
            return 0
        if system.is_regular and np.all(np.abs(step) <= _LAST_STEP * (np.abs(x) + EPS * length)):
            return count
        if not (system.is_regular and length < longest and size < largest):
            return count if system.is_regular and length <= 1e-13 * np.linalg.norm(x) else 0
        longest, largest = _STEP_CONTRACTION * length, _RESIDUAL_CONTRACTION * size
