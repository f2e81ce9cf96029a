"""A picture of a measure."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from withgrad import value_of
from withgrad.extend import is_scalar
from withgrad.extras import import_extra
from withgrad.prob import columns, exact
from withgrad.prob.types import Outcome, Seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from withgrad.prob.measure import Measure


def plot(measure: Measure, ax: Axes | None, samples: int, rng: Seed, style: dict[str, Any]) -> Axes:
    if ax is None:
        ax = import_extra("matplotlib.pyplot", "plot").gca()
    atoms = exact.few_atoms(measure)
    if atoms is not None and not isinstance(atoms[0][0], np.ndarray):
        outcomes, masses = zip(*value_of(exact.merged(atoms)))
        _bars(ax, outcomes, masses, style)
        return ax
    draws = columns.as_numbers(value_of(measure.sample(rng, samples)))
    if draws.shape[1:] == (2,):
        ax.scatter(draws[:, 0], draws[:, 1], **{"s": 4, "alpha": 0.2, "linewidths": 0, **style})
    elif draws.ndim > 1:
        raise ValueError("only numbers and pairs can be plotted; use map to choose some")
    elif np.all(draws == np.rint(draws)):
        seen, counts = np.unique(draws, return_counts=True)
        exactly = _density(measure, seen)
        _bars(ax, seen, counts / samples if exactly is None else exactly, style)
    else:
        _curve(ax, measure, draws, style)
    return ax


def _density(measure: Measure, points: np.ndarray) -> Any:
    try:
        return np.exp(columns.apply(measure.log_density, points))
    except (TypeError, exact.Inexact):
        return None


def _bars(ax: Axes, outcomes: Outcome, masses: Any, style: dict[str, Any]) -> None:
    if all(map(is_scalar, outcomes)):
        places = np.array(outcomes, np.float64)
        gap = np.min(np.diff(np.sort(places))) if len(places) > 1 else 1.0
        ax.bar(places, masses, **{"width": max(0.8 * gap, np.ptp(places) / 300), **style})
    else:
        ax.bar(range(len(outcomes)), masses, **style)
        ax.set_xticks(range(len(outcomes)), [str(x) for x in outcomes], parse_math=False)
    ax.set_ylabel("probability")


def _curve(ax: Axes, measure: Measure, draws: np.ndarray, style: dict[str, Any]) -> None:
    low, first, third, high = np.quantile(draws, [0.001, 0.25, 0.75, 0.999])
    reach = 10 * (third - first) or np.inf  # heavy tails would squeeze the rest into a line
    points = np.linspace(max(low, first - reach), min(high, third + reach), 401)
    density = _density(measure, points)
    if density is None:
        edges = points[::5]
        ax.stairs(np.histogram(draws, edges)[0] / (len(draws) * np.diff(edges)), edges, **style)
    else:
        ax.plot(points, density, **style)
    ax.set_ylim(bottom=0)
    ax.set_ylabel("density")
