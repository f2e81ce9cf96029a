"""Paras whose last part returns an object, such as a measure, in place of numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from withgrad.learn.boxes import Function
from withgrad.learn.data import column_names, require_columns, table
from withgrad.learn.learner import Learner, to_learner
from withgrad.learn.optimizers import Optimizer
from withgrad.learn.para import Para
from withgrad.learn.parts import StepSize
from withgrad.learn.results import Fit
from withgrad.learn.wiring import Array, Noise, Params


class Head:
    """The last part of a Para: one function `f(p, a)`, whose result may be any object."""

    def __init__(self, para: Para) -> None:
        box = para.steps[-1].box if isinstance(para, Para) and para.steps else None
        if not isinstance(box, Function) or box.cod != para.cod or box.stochastic or box.batched:
            raise TypeError(
                "this needs a Para that ends in one function f(p, a) of one example, which "
                "returns a measure or another object for all of its outputs"
            )
        self.para, self.box = para, box
        self._body = Para._of(para.dom, box.dom, para.steps[:-1], para.owners)

    def __call__(self, params: Params, a: Array) -> Any:
        """The whole Para's result for one example, or a list of them for rows."""
        slots = self.para.steps[-1].slots
        features, p = self._body(params, a), params[slots[0]] if slots else None
        if features.ndim == 1:
            return self.box.f(p, features)
        return [self.box.f(p, row) for row in features]

    def _replaced(
        self, f: Callable[..., ArrayLike], extra_inputs: int, cod: int, stochastic: bool
    ) -> Para:
        para = self.para
        box = Function(f, self.box.dom + extra_inputs, cod, self.box.name, stochastic, False)
        steps = (*para.steps[:-1], para.steps[-1]._replace(box=box))
        return Para._of(para.dom + extra_inputs, cod, steps, para.owners)

    def then(self, outputs: Callable[[Any, Noise], ArrayLike]) -> Para:
        """The stochastic Para that gives the numbers `outputs(result, rng)`."""
        f = self.box.f
        return self._replaced(lambda p, a, rng: outputs(f(p, a), rng), 0, self.box.cod, True)

    def learner(
        self,
        loss: Callable[[Any, Array], float],
        step: StepSize,
        optimizer: Optimizer | None = None,
    ) -> HeadLearner:
        """Descent on `loss(result, target)`."""
        f, width = self.box.f, self.box.dom
        # The targets travel beside the inputs, so that any learner's training loop will do.
        scored = self._replaced(
            lambda p, a: loss(f(p, a[:width]), a[width:]), self.box.cod, 1, False
        )
        return HeadLearner(self, to_learner(scored, _loss_itself, step, optimizer))


def _loss_itself(loss: float, unused_target: float) -> float:
    return loss


class HeadLearner:
    """Has `init`, `implement` and `fit`, as a learner does, but predicts objects."""

    def __init__(self, head: Head, scored: Learner) -> None:
        self.para, self.dom, self.cod = head.para, head.para.dom, head.para.cod
        self.implement, self.init, self._scored = head, head.para.init, scored

    def _examples(self, X: ArrayLike, Y: ArrayLike) -> tuple[Array, Array]:
        X, Y = table(X, self.dom, "X"), table(Y, self.cod, "Y")
        if len(X) != len(Y):
            raise ValueError(f"X has {len(X)} rows, but Y has {len(Y)}")
        return np.hstack([X, Y]), np.zeros(len(X))

    def fit(
        self, X: ArrayLike, Y: ArrayLike, *args: Any, validation: Any = None, **options: Any
    ) -> HeadFit:
        """Takes what `Learner.fit` takes."""
        if isinstance(validation, tuple | list):
            validation = self._examples(*validation)
        fit = self._scored.fit(*self._examples(X, Y), *args, validation=validation, **options)
        return HeadFit(**vars(replace(fit, columns=column_names(X))), model=self)


@dataclass(frozen=True, repr=False, eq=False)
class HeadFit(Fit):
    model: HeadLearner

    def predict(self, X: ArrayLike) -> Any:
        """A result for each row of `X`; or for a single example, its result."""
        require_columns(X, self.columns, "X")
        single = np.ndim(X) == (1 if self.model.dom > 1 else 0)
        rows = table([X] if single else X, self.model.dom, "X")
        results = self.model.implement(self.params, rows)
        return results[0] if single else results
