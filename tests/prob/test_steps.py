"""Steps run later than they are made, and many times. Neither may change what they mean."""

import copy
import dataclasses

import numpy as np
import pytest

import withgrad as wg
from withgrad.prob import Bernoulli, Beta, Dirac, Kernel, Normal


def chain(m, rng):
    s = Dirac(0.0)
    for t in range(4):
        s = s.bind(lambda x: Normal(x + m * t, 0.1))  # noqa: B023
    return s.mean(10, rng)


def one_step_repeated(m, rng):
    def step(x):
        return Normal(x + drift(), 0.1)

    def drift():
        return m * t

    s = Dirac(0.0)
    for t in range(9):  # noqa: B007
        s = s.bind(step)
    return s.mean(10, rng)


def kernels(m, rng):
    k = Kernel(Dirac)
    for t in range(4):
        k = k >> Kernel(lambda x: Normal(x + m * t, 0.1))  # noqa: B023
    return k(0.0).mean(10, rng)


def separate_measures(m, rng):
    measures = [Normal(m, 1).map(lambda x: x * t) for t in (1.0, 2.0)]  # noqa: B023
    return measures[0].mean(10, rng)


def observations(m, rng):
    belief = Beta(m, 2)
    for t in (1, 0):
        belief = belief.condition(lambda p: p if t else 1 - p)  # noqa: B023
    return belief.mean(100, rng)


def array_written_between_steps(m, rng):
    s, t = Dirac(0.0), np.zeros(1)
    for k in range(4):
        t[0] = m * k
        s = s.bind(lambda x: Normal(x + t[0], 0.1))
    return s.mean(10, rng)


def dict_changed_between_steps(m, rng):
    s, t = Dirac(0.0), {"now": 0}

    def step(x):
        return Normal(x + m * t["now"], 0.1)

    for k in range(4):
        t["now"] = k
        s = s.bind(step)
    return s.mean(10, rng)


def table_filled_along_the_way(m, rng):
    s, drifts = Dirac(0.0), np.zeros(4)
    for t in range(4):
        drifts[t] = m * t
        s = s.bind(lambda x, t=t: Normal(x + drifts[t], 0.1))
    return s.mean(10, rng)


@pytest.mark.parametrize("compile", [lambda f: f, wg.jit])
def test_steps_may_each_read_their_own_entry_of_a_table(compile):
    slope = compile(wg.grad(table_filled_along_the_way))(0.3, np.random.default_rng(0))
    assert slope == pytest.approx(6.0)


@pytest.mark.parametrize("compile", [lambda f: f, wg.jit, wg.grad])
@pytest.mark.parametrize(
    "f",
    [
        *(chain, one_step_repeated, kernels, separate_measures, observations),
        *(array_written_between_steps, dict_changed_between_steps),
    ],
)
def test_a_step_that_has_lost_its_loop_variable_is_refused(f, compile):
    with pytest.raises(TypeError, match="reads `t`, which has changed"):
        compile(f)(0.3, np.random.default_rng(0))


def test_a_step_that_is_made_once_sees_the_present_value():
    scale = 1.0
    measure, kernel = Bernoulli(0.5).map(lambda k: k * scale), Kernel(lambda x: Dirac(x * scale))
    for scale in (2.0, 4.0):
        assert measure.mean() == Bernoulli(0.5).bind(kernel).mean() == scale / 2


@dataclasses.dataclass
class State:
    place: float


class Plain:
    def __init__(self, place):
        self.place = place


def moved(m, start, samples, rng):
    def step(x):
        if isinstance(x, (State, Plain)):
            x.place += m
            return Normal(x.place, 0.1)
        x[0] += m
        return Normal(x[0], 0.1)

    return Bernoulli(0.5).map(lambda k: start).bind(step).mean(samples, rng)


@pytest.mark.parametrize("start", [np.zeros(2), [0.0], {0: 0.0}, State(0.0)])
def test_a_step_may_write_to_its_outcome(start):
    gradient, rng = wg.grad(moved), np.random.default_rng(0)
    assert gradient(0.3, start, None, None) == pytest.approx(1.0)
    assert gradient(0.3, start, 40, rng) == pytest.approx(1.0, abs=0.1)
    assert wg.jit(gradient)(0.3, start, 40, rng) == pytest.approx(1.0, abs=0.1)
    assert not np.any(wg.trees.leaves(start))


@pytest.mark.parametrize("compile", [lambda f: f, wg.jit])
@pytest.mark.parametrize("place", [0.0, np.zeros(1)])
def test_writing_to_an_object_that_cannot_be_copied_is_refused(place, compile):
    with pytest.raises((TypeError, wg.CompileError), match="changes its outcome"):
        compile(moved)(0.3, Plain(copy.copy(place)), 40, np.random.default_rng(0))
