"""What `fit` returns."""

from __future__ import annotations

import os
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from withgrad.learn.data import require_columns, table
from withgrad.learn.pictures import figures
from withgrad.learn.plan import Plan
from withgrad.learn.wiring import Array, Params, Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Trainable(Protocol):
    """What a run and its result need of a `Learner`."""

    dom: int
    cod: int

    @property
    def plan(self) -> Plan: ...

    def implement(self, params: Params, a: ArrayLike) -> Array: ...


class DivergenceError(FloatingPointError, ValueError):
    """Training made the loss or the parameters grow without bound."""


class State(NamedTuple):
    """The number of updates so far, and the optimiser's state for each entry of `params`."""

    updates: int
    entries: tuple[Tree, ...]


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A finished run. `losses[k]` is the error met during epoch k, summed over the rows.

    `validation_losses[k]` is taken after that epoch. `stopped` is "epochs", "patience" or
    "interrupt".
    """

    learner: Trainable
    params: Params
    state: State
    losses: np.ndarray
    validation_losses: np.ndarray | None
    best_epoch: int | None
    stopped: str
    rows: tuple[int, int]  # for training and for validation
    columns: tuple[Hashable, ...] | None  # their names, if X was a data frame

    def predict(self, X: ArrayLike) -> np.ndarray:
        """A row of outputs for each row of `X`; or for a single example, its outputs."""
        require_columns(X, self.columns, "X")
        if np.ndim(X) == 1 and self.learner.dom > 1:
            return self.predict(np.expand_dims(X, 0))[0]
        return self.learner.implement(self.params, table(X, self.learner.dom, "X"))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """The loss history, as a Matplotlib figure; saved if a path is given."""
        curves = {"training": self.losses / self.rows[0]}
        if self.validation_losses is not None:
            curves["validation"] = self.validation_losses / self.rows[1]
        return figures.saved(figures.history(curves, self.best_epoch), path)

    def __repr__(self) -> str:
        last = f", last loss {self.losses[-1]:.6g}" if len(self.losses) else ""
        return f"<Fit: {len(self.losses)} epochs{last}, stopped by {self.stopped}>"
