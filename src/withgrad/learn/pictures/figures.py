"""Making, showing and saving figures, with no use of pyplot's global state."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from withgrad.extras import import_extra

if TYPE_CHECKING:
    from withgrad.learn.results import Fit

INK, FAINT, BLUE, ORANGE = "#263238", "#78909c", "#1f6fb2", "#d9731a"
_MOST_INCHES = 200  # raster formats refuse much more


def matplotlib_module(name: str) -> Any:
    return import_extra(f"matplotlib.{name}", "plot")


def new_figure(width: float, height: float, **options: Any) -> Any:
    figure = matplotlib_module("figure").Figure(figsize=(width, height), **options)
    figure._repr_svg_ = lambda: _svg(figure)  # a notebook shows it even if pyplot was never used
    return figure


def canvas(left: float, right: float, top: float, bottom: float) -> tuple[Any, float]:
    """Bare axes in inches, with y running down, and the factor by which they had to shrink."""
    scale = min(1, _MOST_INCHES / max(right - left, bottom - top))
    axes = new_figure(scale * (right - left), scale * (bottom - top)).add_axes((0, 0, 1, 1))
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    return axes, scale


def write(axes: Any, x: float, y: float, text: str, size: float, **style: Any) -> None:
    """Names are users' own, so a `$` in one is not mathematics."""
    style = {"ha": "center", "va": "center", "color": INK, **style}
    printable = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    axes.text(x, y, printable, fontsize=size, parse_math=False, usetex=False, zorder=5, **style)


def saved(figure: Any, path: str | os.PathLike[str] | None) -> Any:
    if path is not None:
        figure.savefig(path, dpi=150)
    return figure


def _svg(figure: Any) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg")
    return text.getvalue()


def svg_of(draw: Callable[[], Any]) -> str | None:
    try:
        return _svg(draw())
    except ModuleNotFoundError:  # the notebook falls back on `repr`
        return None


def history(fit: Fit) -> Any:
    axes = new_figure(6, 3.6, layout="constrained").subplots()
    epochs, curves = np.arange(len(fit.losses)), {"training": fit.losses / fit.rows[0]}
    if fit.validation_losses is not None:
        curves["validation"] = fit.validation_losses / fit.rows[1]
    for (label, losses), colour in zip(curves.items(), (BLUE, ORANGE)):
        axes.plot(epochs, losses, color=colour, label=label, marker="." if len(epochs) < 20 else "")
    if fit.validation_losses is not None:
        if fit.best_epoch is not None:
            axes.axvline(fit.best_epoch, color=FAINT, linestyle=":", label="best epoch")
        axes.legend(frameon=False)
    if len(epochs) and all(losses.min() > 0 for losses in curves.values()):
        axes.set_yscale("log")
    axes.set(xlabel="epoch", ylabel="error per row")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    return axes.figure
