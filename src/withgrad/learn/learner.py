"""Learn: learning algorithms that compose, and the functor L from parameterised functions."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from withgrad.learn import training
from withgrad.learn.arrow import Arrow
from withgrad.learn.backward import Sweep, check_requests
from withgrad.learn.boxes import Owner, name_of
from withgrad.learn.data import on_wires, whole_number
from withgrad.learn.errors import Error, ErrorFunction, as_error, half_squared_error
from withgrad.learn.optimizers import Descent, Optimizer
from withgrad.learn.para import Para, evaluate
from withgrad.learn.parts import BimonoidPart, GradientPart, HandWrittenPart, StepSize
from withgrad.learn.plan import Plan
from withgrad.learn.results import Fit, State
from withgrad.learn.wiring import Array, Box, Params, Step, Tree


class Learner(Arrow):
    """Any way of learning a function from examples, with a gradient in it or not.

    `implement(p, a)` is the function, `update(p, a, b)` the new `p` after the example `(a, b)`,
    and `request(p, a, b)` the input that it would rather have had: the target for what feeds it.

    >>> mean = Learner(
    ...     lambda p, a: a + p, lambda p, a, b: (p + b[0] - a[0]) / 2, lambda p, a, b: b - p,
    ...     1, 1, lambda rng: 0.0)
    >>> [float(p) for p in (mean >> mean).update((1.0, 2.0), [0.0], [5.0])]
    [2.0, 3.0]
    """

    def __init__(
        self,
        implement: Callable[[Tree, Array], ArrayLike],
        update: Callable[[Tree, Array, Array], Tree],
        request: Callable[[Tree, Array, Array], ArrayLike],
        dom: int,
        cod: int,
        init: Callable[[np.random.Generator], Tree] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        if not (callable(implement) and callable(update) and callable(request)):
            raise TypeError("a Learner needs three functions: implement, update and request")
        dom, cod = whole_number(dom, "dom"), whole_number(cod, "cod")
        name = str(name or name_of(implement, "learner"))
        box = HandWrittenPart((implement, update, request), dom, cod, name)
        self._hold(box, () if init is None else (Owner(init),))

    @classmethod
    def _structural(cls, box: Box) -> Self:
        return cls._of_box(
            BimonoidPart((Step(box, 0, ()),), box.dom, box.cod, half_squared_error, 0.0, Descent())
        )

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan(self.dom, self.steps)

    def implement(self, params: Params, a: ArrayLike) -> Array:
        """The output for one example, or for each row."""
        return evaluate(self, self.plan.whole, params, a, None)

    def _example(self, a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
        a, b = on_wires(a, self.dom, "the input"), on_wires(b, self.cod, "the target")
        if a.shape[1:] != b.shape[1:]:
            raise ValueError(f"the input has shape {a.T.shape}, but the target has {b.T.shape}")
        if not (np.all(np.isfinite(a)) and np.all(np.isfinite(b))):
            raise ValueError("the example holds NaN or an infinity")
        return np.atleast_2d(a.T), np.atleast_2d(b.T)

    def update(self, params: Params, a: ArrayLike, b: ArrayLike) -> Params:
        """New parameters from one example or one batch of rows: an optimiser's first step."""
        self.plan.check()
        params, (X, Y) = self._checked(params), self._example(a, b)
        state = self.plan.initial_state(params)
        updated, _, loss = self.plan.update(params, state, 1, X, Y, None, False)
        if np.isnan(loss):
            raise ValueError(training.undefined_error(self.plan))
        return updated

    def request(self, params: Params, a: ArrayLike, b: ArrayLike) -> Array:
        """The input that this learner would rather have had, for one example or for each row."""
        plan, params, (X, Y) = self.plan, self._checked(params), self._example(a, b)
        plan.check()
        check_requests(plan.circuit, plan.replies[0])
        wanted = np.zeros(X.shape)
        for i in range(len(X)):
            sweep = Sweep(plan.circuit, plan.replies, params, X[i], Y[i], None)
            wanted[i] = sweep.target(plan.replies[0])
        return wanted if np.ndim(a) == 2 else wanted[0]

    def fit(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        epochs: int,
        batch_size: int | None = None,
        params: Params | None = None,
        rng: np.random.Generator | int | None = None,
        *,
        shuffle: bool | None = None,
        validation: tuple[ArrayLike, ArrayLike] | float | None = None,
        patience: int | None = None,
        tolerance: float = 0.0,
        state: State | None = None,
        progress: bool | None = None,
        compile: bool | None = None,
    ) -> Fit:
        """Trains on one row per example, in compiled code. Ctrl-C returns the work so far.

        batch_size: rows whose errors are summed for one update; None is all of them.
        shuffle: reorder the rows for each epoch. By default minibatches are shuffled, except
            that given `params` and no `rng` a run has no randomness in it.
        validation: `(X, Y)`, or the fraction of rows to hold out at random.
        patience: stop after this many epochs in which the validation loss, or the training loss
            if there is none, does not fall by more than `tolerance`. With validation, the result
            has the best epoch's parameters.
        state: an earlier fit's `state`, to carry on with its optimiser.
        progress: whether to show a bar; by default, once a run has lasted a few seconds.
        compile: by default a part that cannot compile trains uncompiled, with a warning.
            True raises the `CompileError` instead, and False does not try. By default, too, a
            composite of dozens of unlike parts is compiled only if the run is long enough to gain.
        """
        if shuffle is None:
            shuffle = batch_size is not None and (rng is not None or params is None)
        rng = np.random.default_rng(rng)
        params = self._checked(self.init(rng) if params is None else params)
        run = training.Run(self, params, state, rng)
        run.take_data(X, Y, validation)
        run.schedule(epochs, batch_size, shuffle, patience, tolerance)
        return run.train(progress, compile)


def to_learner(
    para: Para,
    error: Error | ErrorFunction,
    step: StepSize,
    optimizer: Optimizer | None = None,
) -> Learner:
    """The functor L: descent on `error`, summed over the outputs.

    `error` may be any function `e(x, y)` of an output and its target, both numbers. `step` is a
    number, or a function of the update's number, which starts at 1.

    >>> from withgrad.learn import squared_error
    >>> learner = to_learner(Para(lambda p, a: p * a, 1, 1, lambda rng: 2.0), squared_error, 0.25)
    >>> float(learner.update((2.0,), [1.0], [3.0])[0]), learner.request((2.0,), [1.0], [3.0])
    (2.5, array([3.]))
    """
    if not isinstance(para, Para):
        raise TypeError(f"to_learner needs a Para, not {para!r}; to_para makes one of a Network")
    if not callable(step):
        if not (isinstance(step, numbers.Real) and 0 <= float(step) < math.inf):
            raise ValueError(f"step must be a positive number or a function, not {step!r}")
        step = float(step)
    if not isinstance(optimizer, Optimizer | None):
        raise TypeError(f"optimizer must be an Optimizer, such as Adam(), not {optimizer!r}")
    part = GradientPart(
        para.steps, para.dom, para.cod, as_error(error), step, optimizer or Descent()
    )
    return Learner._of_box(part, para.owners)
