"""Para: parameterised functions, and the functor I from networks."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

import withgrad as wg
from withgrad.learn.arrow import Arrow
from withgrad.learn.boxes import Function, Owner, name_of
from withgrad.learn.data import on_wires, whole_number
from withgrad.learn.network import Network
from withgrad.learn.wiring import (
    ActivationFunction,
    Array,
    Circuit,
    Noise,
    Params,
    Tree,
    run,
    trace,
)


class Para(Arrow):
    """A parameterised function `f(p, a)` in plain NumPy, from `dom` numbers to `cod`.

    `init(rng)` makes its `p`, any tree; with no `init` it has no parameters, and `p` is None.
    If `stochastic`, it is called as `f(p, a, rng)`: `rng` is a generator while `fit` trains, and
    None otherwise. If `batched`, `a` and the result have a row for each example.

    >>> scale = Para(lambda p, a: p * a, 2, 2, lambda rng: 3.0)
    >>> twice = scale >> scale
    >>> twice(twice.init(), [1, 2])
    array([ 9., 18.])
    """

    def __init__(
        self,
        f: Callable[..., ArrayLike],
        dom: int,
        cod: int,
        init: Callable[[np.random.Generator], Tree] | None = None,
        *,
        name: str | None = None,
        stochastic: bool = False,
        batched: bool = False,
    ) -> None:
        if not callable(f):
            raise TypeError(f"a Para needs a function f(p, a), not {f!r}")
        dom, cod = whole_number(dom, "dom"), whole_number(cod, "cod")
        box = Function(f, dom, cod, str(name or name_of(f, "f")), stochastic, batched)
        self._hold(box, () if init is None else (Owner(init),))

    @functools.cached_property
    def circuit(self) -> Circuit:
        return trace(self.dom, self.steps)

    def __call__(
        self, params: Params, a: ArrayLike, rng: np.random.Generator | None = None
    ) -> Array:
        """The output for one example, or for each row. Stochastic parts draw from `rng`."""
        return evaluate(self, self.circuit, params, a, rng)


def evaluate(arrow: Arrow, circuit: Circuit, params: Params, a: ArrayLike, rng: Noise) -> Array:
    def output() -> Array:
        out = run(circuit, arrow._checked(params), on_wires(a, arrow.dom, "the input"), rng)
        return out.T.copy()

    # Under `vjp` every form of NumPy code is followed, even from a bare `with gradient` block.
    return wg.vjp(output)[0]


def to_para(network: Network, activation: ActivationFunction) -> Para:
    """The functor I: gives `activation` to each layer that has none of its own."""
    if not isinstance(network, Network):
        raise TypeError(f"to_para needs a Network, not {network!r}")
    steps = tuple(step._replace(box=step.box.activated(activation)) for step in network.steps)
    return Para._of(network.dom, network.cod, steps, network.owners)
