"""Paras whose last part returns a measure: trained by likelihood, or sampled inside a network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from withgrad.learn import Fit, Optimizer, Para, to_learner
from withgrad.learn.boxes import Function
from withgrad.learn.data import table
from withgrad.learn.parts import StepSize
from withgrad.learn.wiring import Params
from withgrad.prob.engine import zero_if_fixed
from withgrad.prob.measure import Measure
from withgrad.prob.paths import Path, starting_states


def _head(para: Para) -> Function:
    """The last part, which makes the measure."""
    box = para.steps[-1].box if isinstance(para, Para) and para.steps else None
    if not isinstance(box, Function) or box.cod != para.cod or box.stochastic or box.batched:
        raise TypeError(
            "this needs a Para that ends in one function f(p, a) of one example, which returns "
            "a measure over all of its outputs"
        )
    return box


def _measure_from(head: Function, p: Any, a: Any) -> Any:
    measure = head.f(p, a)
    if not isinstance(measure, Measure):
        raise TypeError("the last part of the Para must return a measure")
    return measure


def _with_head(para: Para, head: Function, extra_inputs: int = 0) -> Para:
    steps = (*para.steps[:-1], para.steps[-1]._replace(box=head))
    return Para._of(para.dom + extra_inputs, head.cod, steps, para.owners)


def sampled(para: Para) -> Para:
    """An ordinary Para: a draw from the measure while `fit` trains, and its mean otherwise."""
    head = _head(para)

    def outcome(p: Any, a: Any, rng: Any) -> Any:
        measure = _measure_from(head, p, a)
        if rng is None:
            return measure.mean()
        path = Path(starting_states(rng, 1)[0])
        path.depth = 1  # as inside a kernel: a draw cannot come with a likelihood
        x = np.asarray(measure._draw(path), np.float64)
        return x + zero_if_fixed(path.log_weight)

    return _with_head(para, Function(outcome, head.dom, head.cod, head.name, True, False))


def _surprise_itself(surprise: Any, unused_target: Any) -> Any:
    return surprise


class LikelihoodLearner:
    """Descent on the negative log density of the targets. `by_likelihood` makes one."""

    def __init__(self, para: Para, step: StepSize, optimizer: Optimizer | None) -> None:
        head = self._head = _head(para)
        self.para, self.dom, self.cod = para, para.dom, para.cod
        self._body = Para._of(para.dom, head.dom, para.steps[:-1], para.owners)

        def surprise(p: Any, a: Any) -> Any:
            return -np.sum(_measure_from(head, p, a[: head.dom]).log_density(a[head.dom :]))

        # The targets travel beside the inputs, so that any learner's training loop will do.
        scorer = Function(surprise, head.dom + head.cod, 1, head.name, False, False)
        self._learner = to_learner(
            _with_head(para, scorer, para.cod), _surprise_itself, step, optimizer
        )

    def init(self, rng: Any = None) -> Params:
        return self.para.init(rng)

    def implement(self, params: Params, a: Any) -> Any:
        """The measure for one example, or a list of them for rows."""
        slots = self.para.steps[-1].slots
        features, p = self._body(params, a), params[slots[0]] if slots else None
        if features.ndim == 1:
            return _measure_from(self._head, p, features)
        return [_measure_from(self._head, p, row) for row in features]

    def _examples(self, X: Any, Y: Any) -> tuple[Any, Any]:
        X, Y = table(X, self.dom, "X"), table(Y, self.cod, "Y")
        if len(X) != len(Y):
            raise ValueError(f"X has {len(X)} rows, but Y has {len(Y)}")
        return np.hstack([X, Y]), np.zeros(len(X))

    def fit(
        self, X: Any, Y: Any, *args: Any, validation: Any = None, **options: Any
    ) -> LikelihoodFit:
        """Takes what `Learner.fit` takes. The losses are negative log likelihoods."""
        if isinstance(validation, tuple | list):
            validation = self._examples(*validation)
        fit = self._learner.fit(*self._examples(X, Y), *args, validation=validation, **options)
        return LikelihoodFit(**vars(fit), model=self)


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodFit(Fit):
    model: LikelihoodLearner

    def predict(self, X: Any) -> Any:
        """A measure for each row of `X`; or for a single example, its measure."""
        single = np.ndim(X) == (1 if self.model.dom > 1 else 0)
        measures = self.model.implement(
            self.params, table([X] if single else X, self.model.dom, "X")
        )
        return measures[0] if single else measures


def by_likelihood(
    para: Para, step: StepSize, optimizer: Optimizer | None = None
) -> LikelihoodLearner:
    """Trains a Para whose last part returns a measure, to make the targets likely under it."""
    return LikelihoodLearner(para, step, optimizer)
