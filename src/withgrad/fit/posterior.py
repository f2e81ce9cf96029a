"""The draws of `sample`, and the reasons to doubt them."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from withgrad.extras import import_extra
from withgrad.fit.bounds import with_all_arrays
from withgrad.fit.diagnostics import Diagnostics, diagnose, highest_r_hat, stuck_chains
from withgrad.fit.model import BoundFunction, Function, Model, as_arguments
from withgrad.fit.notices import Text, formatted, table
from withgrad.fit.nuts import STATISTICS
from withgrad.fit.parameters import Layout, Parameters, Tree
from withgrad.fit.warmup import Settings
from withgrad.trees import flatten, leaves, leaves_like, unflatten

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None
Seed = np.random.Generator | int | None

_KINDS = {"n_steps": int, "tree_depth": int, "diverging": bool}
_LEAST_ESS_PER_CHAIN = 100
_MOST_ROWS, _MOST_TRACES = 30, 8
_FORMATS = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}


def _arviz() -> ModuleType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # an announcement of its next version
        return import_extra("arviz", "arviz")


class Run(NamedTuple):
    """What a posterior shares with those derived from it."""

    settings: Settings
    statistics: np.ndarray
    remarks: list[str]
    seed: np.ndarray  # of predictive draws


class Posterior:
    """`draws` is a tree of `(chain, draw, ...)` arrays; `stats` holds the sampler's own numbers."""

    def __init__(self, parameters: Parameters, x: np.ndarray, run: Run) -> None:
        self._parameters, self._layout, self._x, self._run = parameters, parameters.layout, x, run
        self._whole_types: dict[str, np.dtype] = {}  # of the leaves that are integers or booleans
        self.stats: dict[str, np.ndarray] = {
            name: run.statistics[..., k].astype(_KINDS.get(name, float))
            for k, name in enumerate(STATISTICS)
        }
        self.divergences = int(self.stats["diverging"].sum())
        self.interrupted = x.shape[1] < run.settings.draws

    @property
    def names(self) -> list[str]:
        return self._parameters.names

    @functools.cached_property
    def draws(self) -> Tree:
        items, structure = flatten(self._layout.template)
        for name, values in self._by_leaf().items():
            items[self._parameters.slots[name]] = values.copy()
        return unflatten(structure, items)

    def _by_leaf(self) -> dict[str, np.ndarray]:
        return {
            name: self._x[..., self._parameters.span(name)]
            .reshape(self._x.shape[:2] + shape)
            .astype(self._whole_types.get(name, float), copy=False)
            for name, (_, shape) in self._parameters.leaves.items()
        }

    @functools.cached_property
    def _diagnostics(self) -> Diagnostics:
        return Diagnostics(*np.where(self._is_defined, diagnose(self._x), np.nan))

    @functools.cached_property
    def _is_defined(self) -> np.ndarray:
        return ~np.isnan(self._x.max(axis=0).max(axis=0, initial=0))

    @functools.cached_property
    def _varies(self) -> np.ndarray:
        """The entries that the diagnostics should judge. A derived quantity may be a constant."""
        return (self._parameters.low < self._parameters.high) & ~self._parameters.redundant

    @functools.cached_property
    def _highest_r_hat(self) -> float:
        return highest_r_hat(len(self._x), int(np.count_nonzero(self._varies)))

    @functools.cached_property
    def problems(self) -> list[str]:
        """Each reason to doubt the draws."""
        (chains, kept), settings = self._x.shape[:2], self._run.settings
        problems = [
            f"Chain {k} is stuck {gap:.3g} below the best chain in log density, in another mode or "
            "on its way: compare the chains with plot(), and choose starts."
            for k, gap in stuck_chains(self.stats["lp"]).items()
        ]
        if self.interrupted:
            problems.append(f"Interrupted with {kept} of {settings.draws} draws in each chain.")
        if self.divergences:
            problems.append(
                f"{self.divergences} of {chains * kept} transitions diverged, so the draws may be "
                "biased: raise target_accept, add missing bounds, or reparameterise."
            )
        problems += self._run.remarks
        longest = np.count_nonzero(self.stats["n_steps"] == 2**settings.max_depth - 1)
        if longest > 0.1 * chains * kept:
            problems.append(
                f"{longest} transitions reached max_depth={settings.max_depth}: "
                "the posterior is badly conditioned or improper."
            )
        r_hat, bulk, tail = self._diagnostics
        doubts = {
            f"The chains disagree (R-hat is over {self._highest_r_hat}) on {{}}: draw more, or "
            "look for several modes.": r_hat > self._highest_r_hat,
            "Too few effective draws of {}: draw more, or reparameterise.": np.isnan(r_hat)
            | (np.fmin(bulk, tail) < _LEAST_ESS_PER_CHAIN * chains),
        }
        doubts = {text: at & self._varies & self._is_defined for text, at in doubts.items()}
        doubts["Some draws of {} are NaN."] = ~self._is_defined
        blamed = self._parameters.blamed
        return problems + [text.format(blamed(at)) for text, at in doubts.items() if at.any()]

    def derive(self, f: Function, args: object = ()) -> Posterior:
        """The posterior of `f(p, *args)`, which may be a number, an array or a tree of them."""
        return self._mapped(f, as_arguments(args), "value")

    def predict(self, f: Function, args: object = (), rng: Seed = None) -> Posterior:
        """The same for `f(p, rng, *args)`. By default the seed of `sample` decides its draws."""
        generator = np.random.default_rng(self._run.seed if rng is None else rng)
        predicted = self._mapped(f, (generator, *as_arguments(args)), "y")
        # What is predicted from these in turn must not repeat their random numbers.
        predicted._run = self._run._replace(seed=generator.integers(2**63, size=2))
        return predicted

    def _mapped(self, f: Function, args: tuple[object, ...], root: str) -> Posterior:
        model, rows = Model(f, self._layout, args), self._x.reshape(-1, self._x.shape[2])
        if not len(rows):
            raise ValueError("there are no draws: sampling was interrupted in warm-up")
        with np.errstate(all="ignore"):
            example = f(self._layout.tree(rows[0]), *args)
        example = with_all_arrays(example)
        outputs = Parameters(example, root=root)
        values = np.empty((len(rows), len(outputs.values)))
        model.run(_fill_rows, outputs.layout, rows, values)
        derived = Posterior(outputs, values.reshape(*self._x.shape[:2], -1), self._run)
        derived._varies = (values != values[0]).any(axis=0)
        for name, slot in outputs.slots.items():
            kind, part = np.asarray(leaves(example)[slot]).dtype, values[:, outputs.span(name)]
            with np.errstate(invalid="ignore"):
                if kind.kind != "f" and (part.astype(kind) == part).all():
                    derived._whole_types[name] = kind
        return derived

    def r_hat(self) -> Tree:
        """The rank-normalised split R-hat of each parameter."""
        return self._layout.tree(self._diagnostics.r_hat)

    def ess(self, method: str = "bulk") -> Tree:
        """The effective sample size of each parameter: "bulk", "tail", or another of ArviZ's."""
        own = {"bulk": self._diagnostics.bulk_ess, "tail": self._diagnostics.tail_ess}
        if method in own:
            return self._layout.tree(own[method])
        sizes = [float(_arviz().ess(x, method=method)) for x in self._x.transpose(2, 0, 1)]
        return self._layout.tree(np.array(sizes))

    def _chosen(self, names: Names, most: int | None) -> tuple[np.ndarray, int]:
        """The entries to show, and how many are left out. Leaves take turns, least mixed first."""
        parameters = self._parameters
        wanted = ~parameters.redundant if names is None else np.zeros(self._x.shape[2], bool)
        for name in [names] if isinstance(names, str) else names or ():
            if name not in parameters.leaves and name not in self.names:
                raise ValueError(f"{name!r} is none of {list(parameters.leaves)}, nor an entry")
            at = parameters.span(name) if name in parameters.leaves else self.names.index(name)
            wanted[at] = True
        chosen = np.flatnonzero(wanted)
        if not len(chosen) or most is not None and most < 1:
            raise ValueError("there is nothing to show: give at least one name, and one row")
        if most is None or len(chosen) <= most:
            return chosen, 0
        r_hat, bulk, tail = self._diagnostics
        is_sound = (r_hat <= self._highest_r_hat) | ~self._varies
        worst_first = chosen[np.lexsort((np.fmin(bulk, tail)[chosen], is_sound[chosen]))]
        offsets = [offset for offset, _ in parameters.leaves.values()]
        queues: dict[int, list[int]] = {}
        for i, leaf in zip(worst_first, np.searchsorted(offsets, worst_first, "right")):
            queues.setdefault(leaf, []).append(i)
        turns = itertools.chain(*itertools.zip_longest(*queues.values()))
        return np.sort([i for i in turns if i is not None][:most]), len(chosen) - most

    def _columns(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        pooled = self._x[..., chosen].reshape(-1, len(chosen))
        levels = 2.5, 50, 97.5
        with np.errstate(invalid="ignore"):
            columns = {"mean": pooled.mean(axis=0), "sd": pooled.std(axis=0)}
            columns |= zip([f"{q:g}%" for q in levels], np.percentile(pooled, levels, 0))
        r_hat, bulk, tail = (np.where(self._varies, x, np.nan)[chosen] for x in self._diagnostics)
        return columns | {"ess_bulk": bulk, "ess_tail": tail, "r_hat": r_hat}

    def summary(self, names: Names = None, rows: int | None = _MOST_ROWS) -> Text:
        """A table of means, spreads and diagnostics, and any reason for doubt.

        `names` are those of leaves or entries. Past `rows`, it shows those that have mixed least.
        """
        chains, kept, _ = self._x.shape
        notes = [f"{chains} chains of {kept} draws, {self.divergences} divergent.", *self.problems]
        if not kept:
            return Text("\n".join(notes))
        chosen, left_out = self._chosen(names, rows)
        if left_out:
            notes.insert(
                0, f"These mixed least; for {left_out} more, pass rows=None or use to_frame()."
            )
        columns = self._columns(chosen).items()
        cells = {title: formatted(values, _FORMATS.get(title, ".4g")) for title, values in columns}
        return table([self._parameters.name(i) for i in chosen], cells, notes)

    def to_frame(self) -> pd.DataFrame:
        """The numbers of the summary for every entry, by name."""
        import pandas as pd

        return pd.DataFrame(self._columns(np.arange(len(self.names))), index=self.names)

    def plot(self, path: str | os.PathLike[str] | None = None, *, names: Names = None) -> Figure:
        """Each chain's trace and histogram: for the log density, and the least mixed entries."""
        from withgrad.learn.pictures import figures

        chosen, _ = self._chosen(names, _MOST_TRACES if names is None else _MOST_ROWS)
        series = [(self._parameters.name(i), self._x[..., i]) for i in chosen]
        series.append(("log density", self.stats["lp"]))
        return figures.saved(figures.traces(series, self.stats["diverging"]), path)

    def to_arviz(
        self,
        log_likelihood: Function | None = None,
        predictive: Function | None = None,
        coords: dict[str, Sequence[object]] | None = None,
        dims: dict[str, list[str]] | None = None,
        *,
        observed: Tree = None,
        rng: Seed = None,
    ) -> Any:
        """The draws and statistics, for ArviZ's plots and comparisons.

        `log_likelihood(p)` gives a term for each observation, and `predictive(p, rng)` new data
        like `observed`. A dict names its arrays, and a lone array is called y.
        """
        arviz, sources = _arviz(), {"posterior": self}
        if log_likelihood is not None:
            sources["log_likelihood"] = self._mapped(log_likelihood, (), "y")
        if predictive is not None:
            sources["posterior_predictive"] = self.predict(predictive, rng=rng)
        groups = {group: source._by_leaf() for group, source in sources.items()}
        groups["posterior"] = {name: x.copy() for name, x in groups["posterior"].items()}
        groups["sample_stats"] = self.stats
        if observed is not None:
            observed = with_all_arrays(observed)
            data, items = Parameters(observed, root="y"), leaves(observed)
            groups["observed_data"] = {k: np.asarray(items[at]) for k, at in data.slots.items()}
        axes: dict[str, Any] = {"coords": dict(coords or {}), "dims": dict(dims or {})}
        for source in sources.values():
            for name, labels in source._parameters.labels.items():
                (dimension,) = axes["dims"].setdefault(name, [f"{name}_dim_0"])
                axes["coords"].setdefault(dimension, labels.to_flat_index().to_numpy())
        is_old = arviz.__version__.startswith("0.")
        return arviz.from_dict(**groups, **axes) if is_old else arviz.from_dict(groups, **axes)

    def __repr__(self) -> str:
        chains, kept, n = self._x.shape
        return f"<Posterior: {chains} chains of {kept} draws of {n} parameters>"


def _fill_rows(f: BoundFunction, layout: Layout, x: np.ndarray, values: np.ndarray) -> None:
    examples, structure = flatten(layout.template)
    for i in range(len(x)):
        parts = leaves_like(structure, f.function(f.layout.tree(x[i]), *f.args))
        for part, example, offset in zip(parts, examples, layout.offsets):
            if np.shape(part) != np.shape(example):
                raise ValueError("the function must return the same shapes for every draw")
            values[i, offset : offset + np.size(example)] = np.ravel(np.asarray(part))
