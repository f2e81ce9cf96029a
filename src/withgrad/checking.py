"""Comparing a gradient with finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.derivatives import grad
from withgrad.ops.complex.leaves import flatten, unflatten
from withgrad.trees import leaf_names, leaves

_EPSILON = float(np.finfo(np.float64).eps)


def check_gradient(
    f: Callable[..., Any], *args: Any, argnums: int = 0, rtol: float = 1e-5, atol: float = 1e-8
) -> None:
    """Raises AssertionError, naming the entry, where `grad(f)` and finite differences disagree.

    Each entry is tried at several step sizes, and passes if any of them agrees.
    """
    items, structure = flatten(args[argnums])
    names = [
        name + part
        for name, item in zip(leaf_names(args[argnums], f"args[{argnums}]"), leaves(args[argnums]))
        for part in ((".real", ".imag") if np.iscomplexobj(item) else ("",))
    ]
    point = [np.array(item, dtype=np.float64) for item in items]

    def arguments() -> list[Any]:
        copies = [leaf.copy() if leaf.ndim else float(leaf) for leaf in point]
        return [*args[:argnums], unflatten(structure, copies), *args[argnums + 1 :]]

    def value_at(leaf: np.ndarray, entry: tuple[int, ...], x: float) -> float:
        centre, leaf[entry] = leaf[entry], x
        value = np.asarray(f(*arguments())).item()
        leaf[entry] = centre
        return float(value)

    slopes = flatten(grad(f, argnums)(*arguments()))[0]
    for name, leaf, slope in zip(names, point, slopes):
        for entry in np.ndindex(leaf.shape):
            x, claimed, estimates = float(leaf[entry]), np.asarray(slope)[entry], []
            for step in (1e-5 * max(abs(x), 1), 1e-6 * (abs(x) or 1), 1e-3 * max(abs(x), 1), 1e-8):
                above, below = value_at(leaf, entry, x + step), value_at(leaf, entry, x - step)
                estimates.append((above - below) / (2 * step))
                noise = _EPSILON * abs(above) / step if len(estimates) == 1 else 0.0
                if abs(estimates[-1] - claimed) <= atol + noise + rtol * abs(claimed):
                    break
            else:
                place = name + (str(list(entry)) if entry else "")
                raise AssertionError(
                    f"the gradient at {place} is {claimed}, "
                    f"but finite differences give {estimates[0]}"
                )
