"""Looks at a tracked value's derivatives without being told what they are taken with respect to.

A function can be smooth, even zero, while its derivative in a parameter is not: `t * (x > 0)` at
`t = 0`. Quadrature uses these to make sure that it has resolved both.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad import gradient, gradient_of, value_of
from withgrad.eager.backward import Sweep, backward
from withgrad.eager.graph import INPUT, Node
from withgrad.eager.tracked import Tracked
from withgrad.prob.engine import jumps


def _inputs(x: Any) -> list[Node]:
    """The inputs of open gradient blocks that `x` was computed from, oldest first."""
    pending = [x.read()] if isinstance(x, Tracked) else []
    seen = set(pending)
    while pending:
        fresh = {node for node in pending.pop().operands if type(node) is Node} - seen
        seen |= fresh
        pending += fresh
    inputs = [node for node in seen if node.op is INPUT and node.detail.open]
    return sorted(inputs, key=lambda node: node.serial)


def steepness(x: Any) -> dict[Node, float]:
    """The largest derivative of a number in each input."""
    inputs = _inputs(x)
    if not inputs:
        return {}
    sweep = Sweep(x.read(), frozenset([node.detail for node in inputs]), recording=False)
    slopes = sweep.run(np.float64(1.0), inputs)
    return {n: np.max(np.abs(g), initial=0.0) for n, g in zip(inputs, slopes) if g is not None}


def along_some_direction(x: Any) -> Any:
    """The derivative of an array as all the inputs move, each entry at an arbitrary fixed rate."""
    inputs = _inputs(x)
    if not inputs:
        return np.zeros(x.shape)
    with jumps.watching(lambda *event: None, alone=True), gradient(np.zeros(x.shape)) as seed:
        total, rng = 0.0, np.random.default_rng(0)
        for slope in backward(x, seed, inputs):
            if slope is not None:
                rates = rng.uniform(0.5, 1.5, np.shape(slope))
                total = total + np.sum(slope * rates)
        return value_of(gradient_of(total, seed))
