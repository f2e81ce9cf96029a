"""The draws of `sample`, and what ArviZ makes of them."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from withgrad.extras import import_extra
from withgrad.fit.chain import Settings
from withgrad.fit.notices import Text, formatted, listed, table
from withgrad.fit.nuts import STATISTICS
from withgrad.fit.parameters import Parameters, Tree

_KINDS = {"n_steps": int, "tree_depth": int, "diverging": bool}
_HIGHEST_R_HAT, _LEAST_ESS_PER_CHAIN, _FEWEST_DRAWS = 1.01, 100, 4


def _arviz() -> Any:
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
        self.draws = self._layout.tree(x)
        self.stats: dict[str, np.ndarray] = {
            name: statistics[..., k].astype(_KINDS.get(name, float))
            for k, name in enumerate(STATISTICS)
        }
        self.divergences = int(self.stats["diverging"].sum())
        self.interrupted = x.shape[1] < settings.draws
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
        return problems

    def _diagnostic(self, name: str, **options: Any) -> np.ndarray:
        chains, kept, n = self._x.shape
        if kept < _FEWEST_DRAWS or (name == "rhat" and chains < 2):
            return np.full(n, np.nan)
        measure = getattr(_arviz(), name)
        if options.get("method") == "tail":  # ArviZ 1 has no default for a plain array
            options["prob"] = (0.05, 0.95)
        with np.errstate(all="ignore"):
            return np.array([float(measure(self._x[..., i], **options)) for i in range(n)])

    def r_hat(self) -> Tree:
        """The rank-normalised split R-hat of each parameter."""
        return self._layout.tree(self._diagnostic("rhat"))

    def ess(self, method: str = "bulk") -> Tree:
        """The effective sample size of each parameter, by one of ArviZ's methods."""
        return self._layout.tree(self._diagnostic("ess", method=method))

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
        try:
            r_hat = self._diagnostic("rhat")
            bulk, tail = (self._diagnostic("ess", method=part) for part in ("bulk", "tail"))
        except ModuleNotFoundError as error:
            return table(self.names, columns, [*notes, f"No R-hat or ESS: {error}."])
        columns |= {"ess_bulk": formatted(bulk, ".0f"), "ess_tail": formatted(tail, ".0f")}
        columns["r_hat"] = formatted(r_hat, ".3f")
        doubts = {
            "The chains disagree (high R-hat) on {}.": r_hat > _HIGHEST_R_HAT,
            "Too few effective draws of {}.": np.fmin(bulk, tail) < _LEAST_ESS_PER_CHAIN * chains,
        }
        notes += [text.format(listed(self.names, at)) for text, at in doubts.items() if at.any()]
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
