"""NNet: the shapes of neural networks, with no activation or parameters chosen yet."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from withgrad.learn.activations import Activation, identity
from withgrad.learn.arrow import Arrow
from withgrad.learn.boxes import Box
from withgrad.learn.connections import Connections
from withgrad.learn.data import whole_number
from withgrad.learn.wiring import Array, Params

_MOST_FOR_ROWS = 256  # connections; beyond this, products over whole batches are faster


class Network(Arrow):
    """Layers and plain wires. Build one from `Layer`s with `>>` and `@`."""

    def __init__(self) -> None:
        raise TypeError("build a Network from Layer(...), Network.identity(n), >> and @")

    def draw(self, path: str | os.PathLike[str] | None = None, params: Params | None = None) -> Any:
        """The units and their connections, coloured by weight if `params` is given."""
        from withgrad.learn.pictures import figures, units

        checked = None if params is None else self._checked(params)
        return figures.saved(units.draw(self, checked), path)

    def draw_diagram(self, path: str | os.PathLike[str] | None = None) -> Any:
        """The string diagram, with a box for each layer."""
        return super().draw(path)


class Layer(Network):
    """A network of one layer: `out[j] = activation(bias[j] + sum of weight * a[i])`.

    `connections` holds (source, target) pairs, a boolean mask or a SciPy sparse matrix, and is
    dense if None. `activation` overrides the one given to `to_para`.

    >>> from withgrad.learn import relu, to_para
    >>> f = to_para(Layer(2, 2, [(0, 0), (0, 1), (1, 1)]), relu)
    >>> w11, w21, w22, w1, w2, a1, a2 = 2.0, 3.0, 5.0, 0.5, 0.25, 1.0, 10.0
    >>> f(({"weights": [w11, w21, w22], "bias": [w1, w2]},), [a1, a2]).tolist()
    [2.5, 53.25]
    >>> w11 * a1 + w1, w21 * a1 + w22 * a2 + w2
    (2.5, 53.25)
    """

    def __init__(
        self,
        n_in: int,
        n_out: int,
        connections: Any = None,
        activation: Callable[..., Any] | None = None,
    ) -> None:
        owner = Connections(whole_number(n_in, "n_in"), whole_number(n_out, "n_out"), connections)
        self._hold(LayerBox(owner, activation), (owner,))


class LayerBox(Box):
    def __init__(self, connections: Connections, activation: Callable[..., Any] | None) -> None:
        self.connections, self.dom, self.cod = connections, connections.n_in, connections.n_out
        self.needs_batch = connections.count > _MOST_FOR_ROWS
        self.is_open = activation is None
        self.activation = Activation(identity if activation is None else activation, self.cod)
        kind = "Layer" if connections.pattern is None else "sparse Layer"
        shown = "" if self.is_open else f", {self.activation.name}"
        self.name = f"{kind}({self.dom}, {self.cod}{shown})"

    def activated(self, activation: Callable[..., Any]) -> Box:
        return LayerBox(self.connections, activation) if self.is_open else self

    def run(self, entries: Params, a: Array, rng: Any) -> Array:
        return self.activation(self.connections.weighted_sums(entries[0], a))

    def signature(self) -> Any:
        return (self.name, self.connections.count)
