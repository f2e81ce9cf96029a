"""Paras whose last part returns a measure: trained by likelihood, or sampled inside a network."""

from __future__ import annotations

import numpy as np

from withgrad.extend import Array
from withgrad.learn import Head, HeadLearner, Optimizer, Para
from withgrad.prob.measure import Measure
from withgrad.prob.paths import Path, starting_states
from withgrad.prob.refusals import zero_if_fixed
from withgrad.prob.types import Outcome


def _require_measure(result: Array) -> None:
    if not isinstance(result, Measure):
        raise TypeError("the last part of the Para must return a measure")


def _outcome(measure: Measure, rng: np.random.Generator | None) -> Outcome:
    _require_measure(measure)
    if rng is None:
        return measure.mean()
    path = Path(starting_states(rng, 1)[0])
    path.depth = 1  # as inside a kernel: a draw cannot come with a likelihood
    x = np.asarray(measure._draw(path), np.float64)
    return x + zero_if_fixed(path.log_weight)


def _surprise(measure: Measure, target: Array) -> Array:
    _require_measure(measure)
    return -np.sum(measure.log_density(target))


def sampled(para: Para) -> Para:
    """An ordinary Para: a draw from the measure while `fit` trains, and its mean otherwise."""
    return Head(para).then(_outcome)


def by_likelihood(para: Para, step: Array, optimizer: Optimizer | None = None) -> HeadLearner:
    """Trains a Para whose last part returns a measure, to make the targets likely under it."""
    return Head(para).learner(_surprise, step, optimizer)
