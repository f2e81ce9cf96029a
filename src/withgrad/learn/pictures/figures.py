"""Making, showing and saving figures, with no use of pyplot's global state."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from withgrad.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, FAINT, BLUE, ORANGE = "#263238", "#78909c", "#1f6fb2", "#d9731a"
_MOST_INCHES = 200  # raster formats refuse much more


def matplotlib_module(name: str) -> ModuleType:
    return import_extra(f"matplotlib.{name}", "plot")


def new_figure(width: float, height: float, **options: str) -> Figure:
    figure = matplotlib_module("figure").Figure(figsize=(width, height), **options)
    figure._repr_svg_ = lambda: _svg(figure)  # a notebook shows it even if pyplot was never used
    return figure


def canvas(left: float, right: float, top: float, bottom: float) -> tuple[Figure, Axes, float]:
    """A figure, its bare axes in inches with y running down, and how much they had to shrink."""
    scale = min(1, _MOST_INCHES / max(right - left, bottom - top))
    figure = new_figure(scale * (right - left), scale * (bottom - top))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    return figure, axes, scale


def write(axes: Axes, x: float, y: float, text: str, size: float, **style: Any) -> None:
    """Names are users' own, so a `$` in one is not mathematics."""
    style = {"ha": "center", "va": "center", "color": INK, **style}
    printable = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    axes.text(x, y, printable, fontsize=size, parse_math=False, usetex=False, zorder=5, **style)


def saved(figure: Figure, path: str | os.PathLike[str] | None) -> Figure:
    if path is not None:
        figure.savefig(path, dpi=150)
    return figure


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg")
    return text.getvalue()


def svg_of(draw: Callable[[], Figure]) -> str | None:
    try:
        return _svg(draw())
    except ModuleNotFoundError:  # the notebook falls back on `repr`
        return None


def history(curves: dict[str, np.ndarray], best_epoch: int | None) -> Figure:
    figure = new_figure(6, 3.6, layout="constrained")
    axes, epochs = figure.subplots(), np.arange(len(curves["training"]))
    for (label, losses), colour in zip(curves.items(), (BLUE, ORANGE)):
        axes.plot(epochs, losses, color=colour, label=label, marker="." if len(epochs) < 20 else "")
    if "validation" in curves:
        if best_epoch is not None:
            axes.axvline(best_epoch, color=FAINT, linestyle=":", label="best epoch")
        axes.legend(frameon=False)
    if len(epochs) and all(losses.min() > 0 for losses in curves.values()):
        axes.set_yscale("log")
    axes.set(xlabel="epoch", ylabel="error per row")
    axes.xaxis.set_major_locator(matplotlib_module("ticker").MaxNLocator("auto", integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def traces(series: list[tuple[str, np.ndarray]], diverged: np.ndarray) -> Figure:
    """A row for each name, from values by chain and draw. Ticks mark the divergent draws."""
    figure = new_figure(8, 0.7 + 1.1 * len(series), layout="constrained")
    rows = figure.subplots(len(series), 2, squeeze=False, sharey="row", width_ratios=(5, 1))
    ticks = np.flatnonzero(diverged.any(axis=0))
    for (name, values), (trace, histogram) in zip(series, rows):
        edges = np.histogram_bin_edges(values[np.isfinite(values)].astype(float), 30)
        for k, chain in enumerate(values):
            trace.plot(chain, linewidth=0.5, alpha=0.7, label=f"chain {k}", rasterized=True)
            histogram.stairs(np.histogram(chain, edges)[0], edges, orientation="horizontal")
        trace.vlines(ticks, 0, 0.08, color=INK, transform=trace.get_xaxis_transform())
        trace.set_ylabel(name, parse_math=False, usetex=False)
        trace.margins(x=0)
        trace.spines[["top", "right"]].set_visible(False)
        histogram.set_axis_off()
    rows[-1, 0].set_xlabel("draw")
    lines = rows[0, 0].get_lines()
    legend = figure.legend(handles=lines, loc="outside upper center", ncols=6, frameon=False)
    for line in legend.get_lines():
        line.set_linewidth(2)
    return figure
