"""The draws of `sample`, and the reasons to doubt them."""

from __future__ import annotations

import warnings
from types import ModuleType
from typing import Any

import numpy as np

from withgrad.extras import import_extra
from withgrad.fit.chain import Settings
from withgrad.fit.diagnostics import diagnose
from withgrad.fit.notices import Text, formatted, listed, table
from withgrad.fit.nuts import STATISTICS
from withgrad.fit.parameters import Parameters, Tree

_KINDS = {"n_steps": int, "tree_depth": int, "diverging": bool}
_HIGHEST_R_HAT, _LEAST_ESS_PER_CHAIN = 1.01, 100


def _arviz() -> ModuleType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # an announcement of its next version
        return import_extra("arviz", "arviz")


class Posterior:
    """`draws` is a tree of `(chain, draw, ...)` arrays; `stats` holds the sampler's own numbers."""

    def __init__(
        self,
        parameters: Parameters,
        x: np.ndarray,
        statistics: np.ndarray,
        settings: Settings,
        failure: str,
    ) -> None:
        self._layout, self._leaves, self._x = parameters.layout, parameters.leaves, x
        self.names = parameters.names
        self._varies = (parameters.low < parameters.high) & ~parameters.redundant
        self.draws = self._layout.tree(x)
        self.stats: dict[str, np.ndarray] = {
            name: statistics[..., k].astype(_KINDS.get(name, float))
            for k, name in enumerate(STATISTICS)
        }
        self.divergences = int(self.stats["diverging"].sum())
        self.interrupted = x.shape[1] < settings.draws
        self._diagnostics = diagnose(x)
        self.problems = self._problems(settings, failure)

    def _problems(self, settings: Settings, failure: str) -> list[str]:
        chains, kept = self._x.shape[:2]
        problems = []
        if self.interrupted:
            problems.append(f"Interrupted with {kept} of {settings.draws} draws in each chain.")
        if self.divergences:
            problems.append(
                f"{self.divergences} of {chains * kept} transitions diverged, so the draws may be "
                "biased: raise target_accept, add missing bounds, or reparameterise."
            )
        if failure:
            problems.append(f"Steps at which the model raised count as divergent ({failure}).")
        longest = np.count_nonzero(self.stats["n_steps"] == 2**settings.max_depth - 1)
        if longest > 0.1 * chains * kept:
            problems.append(
                f"{longest} transitions reached max_depth={settings.max_depth}: "
                "the posterior is badly conditioned or improper."
            )
        r_hat, bulk, tail = self._diagnostics
        doubts = {
            "The chains disagree (R-hat is over 1.01) on {}: draw more, or look for several "
            "modes.": r_hat > _HIGHEST_R_HAT,
            "Too few effective draws of {}: draw more, or reparameterise.": np.isnan(r_hat)
            | (np.fmin(bulk, tail) < _LEAST_ESS_PER_CHAIN * chains),
        }
        doubts = {text: at & self._varies for text, at in doubts.items()}
        found = [text.format(listed(self.names, at)) for text, at in doubts.items() if at.any()]
        return problems + found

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

    def summary(self) -> Text:
        """A table of each parameter's mean, spread and diagnostics, and any reason for doubt."""
        chains, kept, n = self._x.shape
        notes = [f"{chains} chains of {kept} draws, {self.divergences} divergent.", *self.problems]
        if not kept:
            return Text("\n".join(notes))
        pooled = self._x.reshape(-1, n)
        columns = {
            "mean": formatted(pooled.mean(axis=0), ".4g"),
            "sd": formatted(pooled.std(axis=0), ".4g"),
            **{f"{q:g}%": formatted(np.percentile(pooled, q, 0), ".4g") for q in (2.5, 50, 97.5)},
        }
        r_hat, bulk, tail = self._diagnostics
        columns |= {"ess_bulk": formatted(bulk, ".0f"), "ess_tail": formatted(tail, ".0f")}
        columns["r_hat"] = formatted(r_hat, ".3f")
        return table(self.names, columns, notes)

    def to_arviz(self) -> Any:
        """The draws and statistics, for ArviZ's plots and comparisons."""
        posterior = {
            name: self._x[..., at : at + int(np.prod(shape))].reshape(self._x.shape[:2] + shape)
            for name, (at, shape) in self._leaves.items()
        }
        arviz, groups = _arviz(), {"posterior": posterior, "sample_stats": self.stats}
        is_old = arviz.__version__.startswith("0.")
        return arviz.from_dict(**groups) if is_old else arviz.from_dict(groups)

    def __repr__(self) -> str:
        chains, kept, n = self._x.shape
        return f"<Posterior: {chains} chains of {kept} draws of {n} parameters>"
