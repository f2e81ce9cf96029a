"""A loop's body is staged no more often than what it carries demands."""

import numpy as np
import pytest

import withgrad as wg
from withgrad.ops.hints import rolled
from withgrad.staging.control.loops import RolledLoop


def two_sums(first, second):
    total = 0.0
    for i in range(len(first)):
        total += first[i]
        for _ in range(20):
            total -= second[i]
    return total


@pytest.mark.parametrize(("dtype", "is_staged_once"), [(np.float64, True), (np.float32, False)])
def test_a_sum_from_pythons_zero(dtype, is_staged_once, monkeypatch):
    def attempt(loop, real=RolledLoop.attempt):
        outcomes.append(real(loop))
        return outcomes[-1]

    outcomes, (first, second) = [], np.random.default_rng(0).normal(size=(2, 100))
    monkeypatch.setattr(RolledLoop, "attempt", attempt)
    first = first.astype(dtype)  # in float32, only the very first sum is rounded to it
    assert wg.jit(two_sums)(first, second) == pytest.approx(two_sums(first, second), 1e-13)
    assert all(outcomes) == is_staged_once


def test_a_rolled_range_stays_a_loop_however_short(monkeypatch):
    def f(x):
        for k in rolled(2):
            x = np.sin(x) + k
        return x

    counts, real = [], RolledLoop.stage
    monkeypatch.setattr(RolledLoop, "stage", lambda loop: counts.append(loop.count) or real(loop))
    assert wg.jit(f)(np.float64(0.3)) == pytest.approx(f(0.3)) and counts == [2]
