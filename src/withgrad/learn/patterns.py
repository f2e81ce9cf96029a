"""Weight tying, and the architectures that are built from it and from wiring.

Each takes networks or Paras, and gives the same kind.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from withgrad.learn.arrow import Arrow
from withgrad.learn.boxes import Selection
from withgrad.learn.data import whole_number
from withgrad.learn.network import Network
from withgrad.learn.para import Para, to_para
from withgrad.learn.wiring import (
    ActivationFunction,
    Array,
    Box,
    Noise,
    Params,
    placed,
    run,
    signature_of,
    summary,
    trace,
)

A = TypeVar("A", bound=Arrow)
F = TypeVar("F", Network, Para)


def _require_function(f: object, who: str) -> None:
    if not isinstance(f, Network | Para):
        raise TypeError(f"{who} needs a Network or a Para, not {f!r}; apply to_learner afterwards")


def tie(composite: F) -> F:
    """Makes all the uses of one part share the entry of its first use. Their gradients add.

    >>> from withgrad.learn import Layer
    >>> layer = Layer(3, 3)
    >>> len((layer >> layer).init()), len(tie(layer >> layer).init())
    (2, 1)
    """
    _require_function(composite, "tie")
    positions = {owner: k for k, owner in enumerate(dict.fromkeys(composite.owners))}
    steps = placed(composite.steps, 0, [positions[owner] for owner in composite.owners])
    return composite._of(composite.dom, composite.cod, steps, tuple(positions))


def residual(f: A) -> A:
    """`a + f(a)`. Unlike the rest of this module, it also takes a learner."""
    if f.dom != f.cod:
        raise ValueError(f"a residual connection needs equal widths, which {f!r} does not have")
    return f.copy(f.dom) >> f @ f.identity(f.dom) >> f.add(f.dom)


class Repetition(Box):
    """Tied uses of one part, kept as a loop so that many cost no more to compile than one."""

    def __init__(self, f: Network | Para, times: int, dom: int, cod: int, label: str) -> None:
        self.times, self.dom, self.cod, self.label = times, dom, cod, label
        self._hold(f)

    def _hold(self, f: Network | Para) -> None:
        self.f, self.name = f, f"{self.times} {self.label}: {summary(f.steps)}"
        self.takes, self.gives, self.circuit = f.dom, f.cod, trace(f.dom, f.steps)
        self.needs_batch = any(node.box.needs_batch for node in self.circuit.nodes)

    def activated(self, activation: ActivationFunction) -> Box:
        box = copy.copy(self)
        box._hold(to_para(self.f, activation))  # type: ignore[arg-type]
        return box

    def signature(self) -> tuple[object, ...]:
        return (self.name, self.dom, self.cod, signature_of(self.circuit))


class SideBySide(Repetition):
    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        # The uses are more examples for the part, so they join the batch.
        rows = a.shape[1] if a.ndim == 2 else 1
        uses = a.reshape(self.times, self.takes, rows).transpose(1, 0, 2)
        out = run(self.circuit, entries, uses.reshape(self.takes, self.times * rows), rng)
        out = out.reshape(self.gives, self.times, rows).transpose(1, 0, 2)
        return out.reshape((self.cod, *a.shape[1:]))


class Unrolled(Repetition):
    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        width, keeps_all = self.takes - self.gives, self.cod > self.gives
        states = np.zeros((self.times if keeps_all else 0, self.gives, *a.shape[1:]))
        inputs = a.reshape((self.times, width, *a.shape[1:]))
        state = np.zeros((self.gives, *a.shape[1:]))
        for t in range(self.times):
            state = run(self.circuit, entries, np.concatenate([state, inputs[t]]), rng)
            if keeps_all:
                states[t] = state
        return states.reshape((self.cod, *a.shape[1:])) if keeps_all else state


def side_by_side(f: F, times: int) -> F:
    """`tie(f @ f @ ... @ f)`."""
    _require_function(f, "side_by_side")
    times = whole_number(times, "times", 1)
    return f._of_box(SideBySide(f, times, times * f.dom, times * f.cod, "tied"), f.owners)


def convolution(
    kernel: F,
    shape: int | Sequence[int],
    window: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
) -> F:
    """Tied copies of `kernel`, one on each window of a grid with any number of axes.

    Channels come last, in the input and the output alike. `kernel` takes a window's numbers, and
    gives the output channels. One with no parameters makes a pooling layer.

    >>> from withgrad.learn import Layer
    >>> convolution(Layer(3 * 3, 4), shape=(8, 8), window=3).cod == 6 * 6 * 4
    True
    """
    _require_function(kernel, "convolution")
    axes = len(np.atleast_1d(shape))
    grid = _per_axis(shape, axes, "shape", 1)
    size: tuple[int, ...] = _per_axis(window, axes, "window", 1)
    steps = _per_axis(stride, axes, "stride", 1)
    margins: tuple[int, ...] = _per_axis(padding, axes, "padding", 0)
    channels, left_over = divmod(kernel.dom, int(np.prod(size)))
    if left_over or not channels:
        raise ValueError(f"{kernel!r} does not take a whole number of channels of a {size} window")
    if np.any(np.array(size) > np.array(grid) + 2 * np.array(margins)):
        raise ValueError(f"a window of {size} does not fit in a grid of {grid}")
    dom = int(np.prod(grid)) * channels
    wires = np.arange(dom).reshape(*grid, channels)
    wires = np.pad(wires, [(n, n) for n in (*margins, 0)], constant_values=dom)
    windows = np.lib.stride_tricks.sliding_window_view(wires, (*size, channels))
    indices = windows[tuple(slice(None, None, n) for n in steps)].flatten()
    spread = kernel._of_box(Selection("windows", dom, indices))
    return spread >> side_by_side(kernel, len(indices) // kernel.dom)


def _per_axis(value: int | Sequence[int], axes: int, name: str, least: int) -> tuple[int, ...]:
    values = np.ravel(value).tolist() * (axes if np.ndim(value) == 0 else 1)
    if len(values) != axes:
        raise ValueError(f"{name} has {len(values)} numbers, but the grid has {axes} axes")
    return tuple(whole_number(n, name, least) for n in values)


def recurrent(cell: F, steps: int, all_states: bool = False) -> F:
    """Tied copies of `cell`, which takes the state and then one step's input to the next state.

    The result takes the steps' inputs in order and starts from a zero state. It gives the last
    state, or with `all_states` every one.
    """
    _require_function(cell, "recurrent")
    steps = whole_number(steps, "steps", 1)
    if cell.dom < cell.cod:
        raise ValueError(f"{cell!r} must take its own output as well as a step's input")
    dom, cod = steps * (cell.dom - cell.cod), (steps if all_states else 1) * cell.cod
    return cell._of_box(Unrolled(cell, steps, dom, cod, "steps"), cell.owners)


def _dropped(rate: float, p: None, a: Array, rng: np.random.Generator | None) -> Array:
    return a if rng is None else a * (rng.random(a.shape) >= rate) / (1 - rate)


def dropout(width: int, rate: float) -> Para:
    """Zeroes each number with probability `rate` while training, and scales up the others."""
    if not 0 <= rate < 1:
        raise ValueError(f"rate must lie in [0, 1), not {rate}")
    drop = functools.partial(_dropped, rate)  # unlike a closure, it pickles
    return Para(drop, width, width, name=f"dropout({rate:g})", stochastic=True, batched=True)
