"""The boxes that parameterised functions are made of, apart from layers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from withgrad.learn.wiring import Array, Box, Noise, Params, Tree


class Owner:
    """What an entry of `params` belongs to. Tying merges the entries that have one owner."""

    def __init__(self, init: Callable[..., Tree]) -> None:
        if not callable(init):
            raise TypeError(f"init must be a function of a generator, or None, not {init!r}")
        self.init = init

    def checked(self, entry: Tree, position: int) -> Tree:
        return entry


class Routing(Box):
    """Sends out the given ranges of its wires, in order: a swap, a copy or a discard."""

    def __init__(self, name: str, dom: int, *routes: tuple[int, int]) -> None:
        self.name, self.dom, self.routes = name, dom, routes
        self.cod = sum(stop - start for start, stop in routes)


class Sum(Box):
    """Adds groups of `cod` wires: two groups for add, and none for zero."""

    def __init__(self, name: str, groups: int, cod: int) -> None:
        self.name, self.dom, self.cod = name, groups * cod, cod

    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        if self.dom == 0:
            return np.zeros((self.cod, *a.shape[1:]))
        return a[: self.cod] + a[self.cod :]


class Selection(Box):
    """Any arrangement of copies, swaps, discards and zeros. Index `dom` stands for a zero."""

    def __init__(self, name: str, dom: int, indices: np.ndarray) -> None:
        self.name, self.dom, self.cod = name, dom, len(indices)
        self.indices, self.has_zeros = indices, bool(np.any(indices == dom))

    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        if self.has_zeros:
            a = np.concatenate([a, np.zeros((1, *a.shape[1:]))])
        return a[self.indices]


def vector_from(name: str, result: ArrayLike | None, width: int) -> Array:
    """What a user's function returned, as `width` floats."""
    if result is None:
        raise TypeError(f"{name} returned None, not an array")
    result = np.asarray(result, dtype=np.float64)
    if result.size != width:
        raise ValueError(f"{name} returned shape {result.shape}, but its width is {width}")
    return result.reshape(width)


def by_column(f: Callable[[Array], Array], a: Array, width: int) -> Array:
    """`f` of each example. Compiled, the examples run in SIMD lanes."""
    if a.ndim == 1:
        return f(a)
    out = np.zeros((width, a.shape[1]))
    for i in range(a.shape[1]):
        out[:, i] = f(a[:, i])
    return out


def name_of(f: object, default: str) -> str:
    name = getattr(f, "__name__", default)
    return default if name == "<lambda>" else name


class Function(Box):
    """A user's `f(p, a)`."""

    def __init__(
        self,
        f: Callable[..., ArrayLike],
        dom: int,
        cod: int,
        name: str,
        stochastic: bool,
        batched: bool,
    ) -> None:
        self.f, self.dom, self.cod, self.name = f, dom, cod, name
        self.stochastic, self.batched = stochastic, batched
        self.needs_batch = stochastic or batched

    def _call(self, entries: Params, a: Array, rng: Noise) -> ArrayLike:
        p, own = entries[0] if entries else None, a.copy()  # `f` is free to write to its input
        return self.f(p, own, rng) if self.stochastic else self.f(p, own)

    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        if not self.batched:
            return by_column(
                lambda x: vector_from(self.name, self._call(entries, x, rng), self.cod), a, self.cod
            )
        rows = a.T if a.ndim == 2 else a[None, :]
        out = np.asarray(self._call(entries, rows, rng), dtype=np.float64)
        if out.ndim != 2 or len(out) != len(rows) or out.shape[1] != self.cod:
            raise ValueError(f"{self.name} returned shape {out.shape}, not (rows, {self.cod})")
        return out.T if a.ndim == 2 else out[0]

    def signature(self) -> tuple[object, ...]:
        return (*Box.signature(self), getattr(self.f, "__code__", None))
