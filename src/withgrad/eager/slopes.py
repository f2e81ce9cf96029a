"""Looks at a tracked value's derivatives without being told what they are taken with respect to.

A function can be smooth, even zero, while its derivative in a parameter is not: `t * (x > 0)` at
`t = 0`. Quadrature uses these to make sure that it has resolved both.
"""

from __future__ import annotations

import numpy as np

from withgrad.derivatives import gradient, gradient_of, value_of
from withgrad.eager.backward import Sweep, backward
from withgrad.eager.forward import open_tangents
from withgrad.eager.graph import INPUT, Level, Node
from withgrad.eager.jumps import unwatched
from withgrad.eager.tracked import Tracked
from withgrad.ops.core import Array


def _inputs(x: Array) -> list[Node]:
    """The inputs of open reverse-mode blocks that `x` was computed from, oldest first."""
    pending = [x.read()] if isinstance(x, Tracked) else []
    seen = set(pending)
    while pending:
        fresh = {node for node in pending.pop().operands if type(node) is Node} - seen
        seen |= fresh
        pending += fresh
    inputs = [node for node in seen if node.op is INPUT and node.detail.open]
    inputs = [node for node in inputs if node.detail.push is None]
    return sorted(inputs, key=lambda node: node.serial)


def steepness(x: Array) -> dict[Node | Level, float]:
    """The largest derivative of a number in each input."""
    found: dict[Node | Level, Array] = {}
    if isinstance(x, Tracked):
        found.update(open_tangents(x).items())
    if inputs := _inputs(x):
        sweep = Sweep(x.read(), frozenset([node.detail for node in inputs]), recording=False)
        found.update(zip(inputs, sweep.run(np.float64(1.0), inputs)))
    return {key: np.max(np.abs(g), initial=0.0) for key, g in found.items() if g is not None}


def has_derivative(x: Array) -> bool:
    """False if an array is sure to be constant to every gradient block."""
    return isinstance(x, Tracked)


def steepest(x: Array) -> float:
    """The largest derivative of a number in any input."""
    return max(steepness(x).values(), default=0.0)


def constant_gradient(y: Array, x: Array) -> Array:
    """`gradient_of(y, x)` for one array, with no derivative of its own."""
    if not isinstance(y, Tracked):
        return np.zeros(x.shape)
    sweep = Sweep(y.read(), frozenset([x.origin.detail]), recording=False)
    (slope,) = sweep.run(np.float64(1.0), [x.origin])
    return np.zeros(x.shape) if slope is None else slope


def along_some_direction(x: Array) -> Array:
    """The derivative of an array as all the inputs move, each entry at an arbitrary fixed rate."""
    inputs = _inputs(x)
    pushed = sum(open_tangents(x).values() if isinstance(x, Tracked) else (), np.zeros(x.shape))
    if not inputs:
        return pushed
    with unwatched(), gradient(np.zeros(x.shape)) as seed:
        total, rng = 0.0, np.random.default_rng(0)
        for slope in backward(x, seed, inputs):
            if slope is not None:
                rates = rng.uniform(0.5, 1.5, np.shape(slope))
                total = total + np.sum(slope * rates)
        return pushed + value_of(gradient_of(total, seed))
