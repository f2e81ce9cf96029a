"""What `fit` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from withgrad.learn.data import require_columns, table
from withgrad.learn.wiring import Params, Tree

if TYPE_CHECKING:
    from withgrad.learn.learner import Learner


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

    learner: Learner
    params: Params
    state: State
    losses: np.ndarray
    validation_losses: np.ndarray | None
    best_epoch: int | None
    stopped: str
    rows: tuple[int, int]  # for training and for validation
    columns: tuple[Any, ...] | None  # their names, if X was a data frame

    def predict(self, X: Any) -> np.ndarray:
        """A row of outputs for each row of `X`; or for a single example, its outputs."""
        require_columns(X, self.columns, "X")
        if np.ndim(X) == 1 and self.learner.dom > 1:
            return self.predict([X])[0]
        return self.learner.implement(self.params, table(X, self.learner.dom, "X"))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """The loss history, as a Matplotlib figure; saved if a path is given."""
        from withgrad.learn.pictures import figures

        return figures.saved(figures.history(self), path)

    def __repr__(self) -> str:
        last = f", last loss {self.losses[-1]:.6g}" if len(self.losses) else ""
        return f"<Fit: {len(self.losses)} epochs{last}, stopped by {self.stopped}>"
