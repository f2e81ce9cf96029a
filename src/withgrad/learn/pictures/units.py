"""A network drawn as its units and connections."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from withgrad.learn.boxes import Routing, Selection, Sum
from withgrad.learn.layer_box import LayerBox
from withgrad.learn.pictures import figures
from withgrad.learn.pictures.figures import BLUE, FAINT, INK, ORANGE
from withgrad.learn.pictures.layout import Placed, columns, wire_map
from withgrad.learn.wiring import Params, Step, Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GAP, _SPACING, _MOST_HEIGHT = 1.4, 0.32, 5.0  # inches
_MOST_LINES = 3000


def draw(dom: int, steps: tuple[Step, ...], params: Params | None) -> Figure:
    stages = columns(dom, steps)
    widths = [dom, *(sum(item.cod for item in column) for column in stages)]
    spacings = [min(_SPACING, _MOST_HEIGHT / max(width, 1)) for width in widths]
    half = max(width * spacing for width, spacing in zip(widths, spacings)) / 2
    figure, axes, scale = figures.canvas(-0.4, _GAP * len(stages) + 0.4, -half - 0.15, half + 0.6)

    def points(k: int, wires: ArrayLike) -> np.ndarray:
        y = (np.asarray(wires) - (widths[k] - 1) / 2) * spacings[k]
        return np.stack([np.full(y.shape, k * _GAP), y], axis=-1)

    def lines(k: int, pairs: np.ndarray, **style: object) -> None:
        ends = np.stack([points(k, pairs[:, 0]), points(k + 1, pairs[:, 1])], axis=1)
        axes.add_collection(figures.matplotlib_module("collections").LineCollection(ends, **style))

    def units(k: int, start: int, count: int, colour: str) -> None:
        size = (45 * spacings[k] * scale) ** 2
        x, y = points(k, start + np.arange(count)).T
        axes.scatter(x, y, size, colour, edgecolors=INK, lw=min(1, 4 * spacings[k]), zorder=3)

    units(0, 0, dom, "white")
    for k, column in enumerate(stages):
        hidden = False
        for item in column:
            box = item.box
            if isinstance(box, LayerBox):
                pairs, style = _connections(box, None if params is None else params[item.slots[0]])
                lines(k, pairs + (item.before, item.after), **style)
                hidden = hidden or len(pairs) < box.connections.count
            elif box is None or isinstance(box, Routing | Sum | Selection):
                lines(k, _plain_pairs(item), colors=FAINT, linewidths=0.8, linestyles="dashed")
            else:
                inputs = points(k, [item.before - 0.3, item.before + item.dom - 0.7])
                outputs = points(k + 1, [item.after + item.cod - 0.7, item.after - 0.3])
                corners = np.concatenate([inputs, outputs])
                axes.fill(*corners.T, color="#e3eef8")
                x, y = corners.mean(axis=0)
                figures.write(axes, x, y, box.name.replace(": ", "\n"), 7 * scale)
            if isinstance(box, Sum):
                units(k + 1, item.after, item.cod, "white")
            elif not (box is None or isinstance(box, Routing | Selection)):
                units(k + 1, item.after, item.cod, "#cfe2f3")
        if hidden:
            note = f"{_MOST_LINES:,} connections shown"
            figures.write(axes, (k + 0.5) * _GAP, half + 0.45, note, 7 * scale, color=FAINT)
    for k, width in enumerate(widths):
        figures.write(axes, k * _GAP, half + 0.22, str(width), 9 * scale)
    return figure


def _plain_pairs(item: Placed) -> np.ndarray:
    if isinstance(item.box, Selection):
        (outputs,) = np.nonzero(item.box.indices < item.dom)
        pairs = np.stack([item.before + item.box.indices[outputs], item.after + outputs], axis=1)
    else:
        runs = [np.arange(count)[:, None] + (start, end) for start, end, count in wire_map(item)]
        pairs = np.concatenate([np.zeros((0, 2), int), *runs])
    return pairs[_sample(len(pairs))]


def _sample(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(count, min(count, _MOST_LINES), replace=False)


def _connections(box: LayerBox, entry: Tree) -> tuple[np.ndarray, dict[str, object]]:
    shown = _sample(box.connections.count)
    pairs, crowding = box.connections.pairs(shown), min(1, (40 / max(len(shown), 1)) ** 0.35)
    if entry is None or not len(shown):
        return pairs, {"colors": INK, "linewidths": 0.8 * crowding, "alpha": 0.7 * crowding**0.5}
    weights = np.ravel(entry["weights"])[shown]
    sizes = np.abs(weights) / (np.abs(weights).max() or 1)
    colours = np.where(weights < 0, ORANGE, BLUE)
    widths = (0.15 + 2.5 * sizes) * crowding
    return pairs, {"colors": colours, "linewidths": widths, "alpha": 0.75 * crowding**0.7}
