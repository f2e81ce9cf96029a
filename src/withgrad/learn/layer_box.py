"""The box of a layer: weighted sums along its connections, then an activation."""

from __future__ import annotations

from withgrad.learn.activations import Activation, identity
from withgrad.learn.connections import Connections
from withgrad.learn.wiring import ActivationFunction, Array, Box, Noise, Params

_MOST_FOR_ROWS = 256  # connections; beyond this, products over whole batches are faster


class LayerBox(Box):
    def __init__(self, connections: Connections, activation: ActivationFunction | None) -> None:
        self.connections, self.dom, self.cod = connections, connections.n_in, connections.n_out
        self.needs_batch = connections.count > _MOST_FOR_ROWS
        self.is_open = activation is None
        self.activation = Activation(identity if activation is None else activation, self.cod)
        kind = "Layer" if connections.pattern is None else "sparse Layer"
        shown = "" if self.is_open else f", {self.activation.name}"
        self.name = f"{kind}({self.dom}, {self.cod}{shown})"

    def activated(self, activation: ActivationFunction) -> Box:
        return LayerBox(self.connections, activation) if self.is_open else self

    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        return self.activation(self.connections.weighted_sums(entries[0], a))

    def signature(self) -> tuple[object, ...]:
        return (self.name, self.connections.count)
