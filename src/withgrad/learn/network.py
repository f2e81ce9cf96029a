"""NNet: the shapes of neural networks, with no activation or parameters chosen yet."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from withgrad.learn.arrow import Arrow
from withgrad.learn.connections import Connections, Pattern
from withgrad.learn.data import whole_number
from withgrad.learn.layer_box import LayerBox
from withgrad.learn.pictures import figures, units
from withgrad.learn.wiring import ActivationFunction, Params

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Network(Arrow):
    """Layers and plain wires. Build one from `Layer`s with `>>` and `@`."""

    def __init__(self) -> None:
        raise TypeError("build a Network from Layer(...), Network.identity(n), >> and @")

    def draw(
        self, path: str | os.PathLike[str] | None = None, params: Params | None = None
    ) -> Figure:
        """The units and their connections, coloured by weight if `params` is given."""
        checked = None if params is None else self._checked(params)
        return figures.saved(units.draw(self.dom, self.steps, checked), path)

    def draw_diagram(self, path: str | os.PathLike[str] | None = None) -> Figure:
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
        connections: Pattern | None = None,
        activation: ActivationFunction | None = None,
    ) -> None:
        owner = Connections(whole_number(n_in, "n_in"), whole_number(n_out, "n_out"), connections)
        self._hold(LayerBox(owner, activation), (owner,))
