"""Sets up a run of the training loop, drives it, and reports on it."""

from __future__ import annotations

import numbers
import time
import warnings

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from withgrad.learn.compiling import LoopRunner
from withgrad.learn.data import (
    column_names,
    one_hot,
    own_copy,
    require_columns,
    table,
    whole_number,
)
from withgrad.learn.errors import SoftmaxCrossEntropy
from withgrad.learn.loop import DIVERGED, RUNNING, Job, Progress, batches_per_epoch
from withgrad.learn.plan import Plan
from withgrad.learn.results import DivergenceError, Fit, State, Trainable
from withgrad.learn.stacking import Stacking
from withgrad.learn.wiring import Params
from withgrad.trees import leaf_names, leaves, tree_map

_SECONDS_PER_CALL = 0.1  # the most work that Ctrl-C loses, and the bar's refresh interval
_SECONDS_BEFORE_BAR = 3.0
_MOST_EPOCHS_PER_CALL = 4096


def undefined_error(plan: Plan) -> str:
    needs = f"{plan.errors[-1].domain}, and that " if plan.errors else ""
    return f"the loss is not finite before any update: check that {needs}no part gives NaN"


def _as_double(leaf: np.ndarray | float) -> np.ndarray | np.floating:
    return np.float64(leaf) if np.ndim(leaf) == 0 else np.array(leaf, np.float64, order="C")


def _not_finite(params: Params) -> list[str]:
    return [
        name
        for name, leaf in zip(leaf_names(params, "params"), leaves(params))
        if np.asarray(leaf).dtype.kind == "f" and not np.isfinite(leaf).all()
    ]


class Run:
    """One call of `fit`."""

    def __init__(
        self, learner: Trainable, params: Params, state: State | None, rng: np.random.Generator
    ) -> None:
        self.learner, self.plan, self.rng = learner, learner.plan, rng
        self.plan.check()
        self.params = tuple(
            tree_map(_as_double if descends else own_copy, p)
            for p, descends in zip(params, self.plan.descends)
        )
        if names := self._broken(self.params):
            raise ValueError(f"{names[0]} holds NaN or an infinity")
        fresh = self.plan.initial_state(self.params)
        self.state = State(0, fresh) if state is None else State(*state)
        if tree_map(np.shape, tuple(self.state.entries)) != tree_map(np.shape, fresh):
            raise ValueError("state comes from a learner with other parts or another optimizer")

    def _broken(self, params: Params) -> list[str]:
        # A hand-written part may have its own use for an infinity, as the best value so far.
        return _not_finite(tuple(p if d else () for p, d in zip(params, self.plan.descends)))

    def _examples(
        self, X: ArrayLike, Y: ArrayLike, prefix: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        require_columns(X, self.columns, prefix + "X")
        X, cod = table(X, self.learner.dom, prefix + "X"), self.learner.cod
        is_column = cod > 1 and np.shape(Y)[1:] in ((), (1,))
        are_labels = is_column and isinstance(self.plan.error, SoftmaxCrossEntropy)
        Y = (one_hot if are_labels else table)(Y, cod, prefix + "Y")
        if self.plan.error is not None:
            self.plan.error.check_targets(Y, prefix + "Y")
        if len(X) != len(Y) or not len(X):
            raise ValueError(f"{prefix}X has {len(X)} rows and {prefix}Y has {len(Y)}")
        return X, Y

    def take_data(self, X: ArrayLike, Y: ArrayLike, validation: object) -> None:
        self.columns = column_names(X)
        self.X, self.Y = self._examples(X, Y)
        self.validation = None
        if isinstance(validation, numbers.Real):
            count = round(float(validation) * len(self.X))
            if not 0 < count < len(self.X):
                raise ValueError(f"validation={validation} holds out {count} of {len(self.X)} rows")
            held = self.rng.permutation(len(self.X)) < count
            self.validation = self.X[held], self.Y[held]
            self.X, self.Y = self.X[~held], self.Y[~held]
        elif validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) != 2:
                raise ValueError("validation must be a pair (X, Y), or a fraction of the rows")
            self.validation = self._examples(validation[0], validation[1], "the validation ")

    def schedule(
        self,
        epochs: int,
        batch_size: int | None,
        shuffle: bool,
        patience: int | None,
        tolerance: float,
    ) -> None:
        self.epochs = whole_number(epochs, "epochs")
        if not tolerance >= 0:
            raise ValueError(f"tolerance must be a number of at least 0, not {tolerance}")
        if batch_size is not None and whole_number(batch_size, "batch_size", 1) >= len(self.X):
            batch_size, shuffle = None, shuffle and self.plan.has_hand_written
        self.stacking = stacking = Stacking(self.plan, self.params)
        self.job = Job(
            stacking.plan,
            self.X,
            self.Y,
            self.validation,
            None if batch_size is None else int(batch_size),
            bool(shuffle),
            None if patience is None else float(whole_number(patience, "patience", 1)),
            float(tolerance),
            float(self.state.updates),
        )
        self.per_epoch = batches_per_epoch(self.job)
        params, keeps_best = stacking.pack(self.params), patience and self.validation is not None
        self.progress = Progress(
            params,
            stacking.pack(tuple(self.state.entries)),
            tree_map(own_copy, params) if keeps_best else None,
            np.array([0, RUNNING, -1, -1]),
            np.array([0, np.inf, np.inf]),
        )
        self.history = [np.zeros((2, 0))]

    def train(self, show_progress: bool | None, compile: bool | None) -> Fit:
        total, delay = self.epochs * self.per_epoch, 0 if show_progress else _SECONDS_BEFORE_BAR
        with tqdm(total=total, unit=" updates", delay=delay, disable=show_progress is False) as bar:
            try:
                self._drive(LoopRunner(self.job, total, compile), bar)
            except KeyboardInterrupt:
                message = f"interrupted after {self._epochs_done()} epochs; the parameters are kept"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
                return self._result("interrupt")
        self._check_convergent()
        return self._result("epochs" if self._status() == RUNNING else "patience")

    def _drive(self, advance: LoopRunner, bar: tqdm) -> None:
        """Advances in strides that each take a moment. Their length does not affect the result."""
        order, recent = np.arange(len(self.X)), np.zeros((2, _MOST_EPOCHS_PER_CALL))
        done, stride = 0, advance.first_stride()
        while done < advance.total and self._status() == RUNNING:
            start, until = time.perf_counter(), min(done + stride, advance.total)
            progress = advance(self.progress, until, order, recent, self.rng)
            speedup = min(_SECONDS_PER_CALL / (time.perf_counter() - start + 1e-9), 32)
            most = _MOST_EPOCHS_PER_CALL * self.per_epoch
            stride = min(max(1, int((until - done) * speedup)), most)
            advance.note_stride(stride)
            if done == 0:
                bar.unpause()  # time spent compiling does not make a run long
            done = int(progress.counts[0])
            if epochs := done // self.per_epoch - self._epochs_done():
                self.history.append(recent[:, :epochs].copy())
                bar.set_postfix_str(f"loss {recent[0, epochs - 1]:.5g}", refresh=False)
            self.progress = progress
            bar.update(done - bar.n)

    def _status(self) -> int:
        return int(self.progress.counts[1])

    def _epochs_done(self) -> int:
        return int(self.progress.counts[0]) // self.per_epoch

    def _check_convergent(self) -> None:
        done = int(self.progress.counts[0])
        if self._status() == DIVERGED and done == 1:
            raise ValueError(undefined_error(self.plan))
        names = self._broken(self.stacking.unpack(self.progress.params))
        if self._status() == DIVERGED or names:
            loss = self.progress.levels[0]
            cause = f"{names[0]} is not finite" if names else f"the loss reached {loss:.3g}"
            raise DivergenceError(
                f"training diverged in epoch {(done - 1) // self.per_epoch}: {cause}. Try a "
                "smaller step (the error is summed over a batch), or scale the data"
            )

    def _result(self, stopped: str) -> Fit:
        progress, unpack = self.progress, self.stacking.unpack
        updates, _, best_epoch, _ = progress.counts.tolist()
        best = progress.best_params if best_epoch >= 0 else None
        losses, validation_losses = np.hstack(self.history)[:, : self._epochs_done()]
        return Fit(
            self.learner,
            unpack(progress.params if best is None else best),
            State(int(self.state.updates) + updates, unpack(progress.state)),
            losses,
            None if self.validation is None else validation_losses,
            best_epoch if best_epoch >= 0 else None,
            stopped,
            (len(self.X), 0 if self.validation is None else len(self.validation[0])),
            self.columns,
        )
