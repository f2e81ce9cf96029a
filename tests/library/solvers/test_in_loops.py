"""A solver in a short loop is compiled once if it can be, and its own loops are staged once."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, root_scalar

import withgrad as wg
from withgrad.ir.nodes import walk
from withgrad.staging.control.loops import RolledLoop

START = np.array([1.0, 0.3])


@dataclass
class Trial:
    name: str
    dose: float
    seen: np.ndarray


TRIALS = [Trial(name, 1.5 + k, np.arange(k + 2.0)) for k, name in enumerate("abc")]


def root(p, dose):
    return brentq(lambda x: x**3 + p[0] * x - dose * p[1], -50, 50)


def single(p):
    return root(p, 1.5) ** 2


def counted(p):
    total = 0
    for k in range(3):
        total += root(p, k + 1) ** 2
    return total


def ragged(p):
    errors = np.concatenate([root(p, trial.dose) - trial.seen for trial in TRIALS])
    return errors @ errors


def by_name(p):
    found = {trial.name: root(p, trial.dose) for trial in TRIALS}
    return found["a"] * found["c"] + found["b"]


def until_large(p):
    for dose in [1, 5, 40.0, 100]:
        if (x := root(p, dose)) > 1:
            break
    return x * dose


def results(p):
    found = [root_scalar(lambda x, c: p[0] * x**3 - c * p[1], (c,), bracket=(0, 9)) for c in (1, 3)]
    return found[0].root * found[1].root


def shared_writes(p):
    a, b = np.ones(2), np.ones(3)
    for x in [a, b, a]:
        x *= root(p, x.sum())
    return a.sum() + 2 * b.sum()


def changed_objects(p):
    trials = [Trial("a", 1.0, None), Trial("b", 2.0, None)]
    for trial in trials:
        trial.seen = root(p, trial.dose)
    return trials[0].seen * trials[1].seen ** 2


def program_size(f):
    """In nodes, once the program is seen to be right."""
    compiled = wg.jit(wg.value_and_grad(f))
    value, slopes = compiled(START)
    assert value == pytest.approx(f(START), rel=1e-10)
    expected = [(f(START + h) - f(START - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(slopes, expected, 1e-6)
    return len(list(walk(compiled.variants[0].scheduled)))


@pytest.mark.parametrize("f", [counted, ragged, by_name, until_large])
def test_the_solver_is_not_copied_for_each_item(f):
    assert program_size(f) < 2.2 * program_size(single)


@pytest.mark.parametrize("f", [results, shared_writes, changed_objects])
def test_loops_that_are_hard_to_roll_are_still_right(f):
    assert program_size(f) > 0


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_a_solvers_own_loops_are_staged_once(method, monkeypatch):
    def decayed(p):
        return solve_ivp(lambda t, y: -p[0] * y, (0, 1), p[1:], method, rtol=1e-8).y[0, -1]

    def attempt(loop, real=RolledLoop.attempt):
        has_settled = real(loop)
        outcomes.extend([has_settled] if loop.hints.changing else [])
        return has_settled

    outcomes = []
    monkeypatch.setattr(RolledLoop, "attempt", attempt)
    assert wg.jit(wg.grad(decayed))(START) == pytest.approx(np.array([-0.3, 1]) / np.e, 1e-4)
    assert len(outcomes) >= 3 and all(outcomes)
