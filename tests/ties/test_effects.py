"""Looking beside a tie shows nothing, and a tie that cannot matter is not looked into."""

import itertools
import logging
import sys

import numpy as np
import pytest
from scipy import stats

import withgrad as wg
from tests.judge import slope as difference
from tests.ties.functions import bisection, newton, sigmoid
from withgrad.ops import limits, probes
from withgrad.ops.elementwise import stop

calls = 0
LOG = logging.getLogger("model")


class Model:
    def __init__(self):
        self.history, self.work, self.evaluations = [], np.zeros(2), 0

    def __call__(self, z, total):
        global calls
        calls += 1
        self.evaluations += 1
        self.work[0] += 1
        total += 1
        self.history.append(1.0)
        print("evaluated")
        LOG.warning("evaluated")
        return sigmoid(z)


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit])
def test_effects_are_seen_once(mode, capsys, caplog):
    model, total, before = Model(), np.zeros(1), calls
    slope = mode(wg.grad(model))
    for count in 1, 2:
        assert np.isclose(slope(0.0, total), 0.25)
        seen = model.evaluations, len(model.history), model.work[0], total[0], calls - before
        assert seen == (count,) * 5 and len(caplog.records) == count
        assert capsys.readouterr().out == "evaluated\n"


def test_effects_through_builtin_objects_are_seen_once():
    history, bits = [], np.random.PCG64(0)
    extend, rows = history.__iadd__, {"row": np.zeros(1)}.values()

    def f(z):
        extend([1]), bits.random_raw()
        for row in rows:
            row += 1
        return sigmoid(z)

    assert np.isclose(wg.grad(f)(0.0), 0.25) and history == [1] and sum(rows) == 1
    assert bits.random_raw() == np.random.PCG64(0).random_raw(2)[1]


def noisy(z, rng):
    return sigmoid(z) * rng.normal()


def test_compiled_draws_are_made_once():
    rng, (first, second) = np.random.default_rng(0), np.random.default_rng(0).normal(size=2)
    assert np.isclose(wg.jit(wg.grad(noisy))(0.0, rng), first / 4)
    assert rng.normal() == second


def test_a_librarys_draws_and_other_ways_to_print_are_seen_once(capsys):
    def f(z):
        stats.uniform.rvs()
        sys.stdout.writelines(["a"])
        sys.stdout.buffer.write(b"b")
        return sigmoid(z)

    position = np.random.get_state()[2]
    assert np.isclose(wg.grad(f)(0.0), 0.25) and capsys.readouterr().out == "ab"
    assert (np.random.get_state()[2] - position) % 624 == 2


def test_what_cannot_be_repeated_is_refused_only_where_it_matters(tmp_path):
    counter, rng = itertools.count(), np.random.default_rng(0)

    def logged(z, f):
        with open(tmp_path / "log", "a") as file:
            file.write("x")
        return f(z)

    for f in (
        lambda z: noisy(z, rng),
        lambda z: logged(z, sigmoid),
        lambda z: sigmoid(z) + 0 * next(counter),
    ):
        with pytest.raises(TypeError, match=r"(?s)exactly at a tie.*z >= 0"):
            wg.grad(f)(0.0)
    assert rng.normal() == np.random.default_rng(0).normal(size=2)[1] and next(counter) == 1
    assert wg.grad(logged)(0.0, lambda z: np.maximum(z, 0) + abs(3 * z)) == 0.5
    assert (tmp_path / "log").read_text() == "xx"


def test_a_cache_of_the_last_point():
    class Cached:
        x = y = 0.0

        def __call__(self, x):
            if x != self.x:
                self.x, self.y = x, np.exp(x)
            return self.y - 2 * x

    model = Cached()
    model(0.7)
    for slope in wg.grad(model), wg.jit(wg.grad(model)):
        assert np.isclose(slope(0.7), np.exp(0.7) - 2) and model.x == 0.7


def test_a_compiled_loop_of_steps_leaves_a_tie():
    def descend(w):
        for _ in range(5):
            with wg.gradient(w) as P:
                e = (sigmoid(P) - 0.9) ** 2
            w = w - wg.gradient_of(e, P)
        return w

    w = 0.0
    for _ in range(5):
        s = 1 / (1 + np.exp(-w))
        w -= 2 * (s - 0.9) * s * (1 - s)
    assert np.isclose(wg.jit(descend)(0.0), w)


RAIN = np.array([0.0, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0, 2.0] * 5)


def harmless(p):
    store = total = 0.0
    for rain in RAIN:
        store = np.maximum(store + rain - p[0], 0.0)
        if store > 0:
            total += np.sqrt(store)
    hidden = np.maximum(np.maximum(RAIN[:, None] * p, 0) * p, 0)
    distances = np.sqrt((p[:, None] - p) ** 2)
    return total + hidden.sum() + distances.sum() + abs(p[0] - p[0]) + newton(p[1])


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit])
def test_ties_that_survive_a_nudge_are_not_looked_into(mode, monkeypatch):
    monkeypatch.setattr(limits, "_Point", None)
    p = np.array([1.3, 4.0, -0.7])
    with wg.gradient(p) as P:
        e = harmless(P)
    assert np.allclose(mode(wg.grad(harmless))(p), wg.gradient_of(e, P), 1e-13)
    wg.check_gradient(harmless, p)


def test_a_simulation_is_not_taken_for_a_search(monkeypatch):
    def walk(p, noise):
        x = np.zeros(noise.shape[1])
        for row in noise:
            x += row < p / (1 + 0.1 * x)
        return p * x.mean()

    monkeypatch.setattr(limits, "_Point", None)
    noise = np.random.default_rng(0).random((10, 5000))
    assert np.isclose(wg.jit(wg.grad(walk))(0.5, noise), walk(0.5, noise) / 0.5)


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit])
def test_a_solvers_own_search_is_not_watched(mode, monkeypatch):
    def f(a):
        x = probes.aside(lambda: stop(bisection(a)))
        return x - (x * x - a) / (2 * x)

    monkeypatch.setattr(limits, "_Point", None)
    assert np.isclose(mode(wg.grad(f))(4.0), 0.25)


def test_data_that_change_before_a_pullback_is_called():
    weights = np.ones(2)
    _, pull = wg.vjp(lambda x: np.sin(x) @ weights + (x[0] if x[0] > 0 else 0.0), np.zeros(2))
    weights[:] = 0
    assert pull(1.0)[0].tolist() == [1, 1]


def test_a_converged_iteration_in_a_block():
    def kepler(period):
        mean = 2 * np.pi * np.linspace(0.1, 100, 300) / period
        angle, miss = mean, -0.3 * np.sin(mean)
        while (is_open := np.abs(miss) > 1e-12).any():
            angle = np.where(is_open, angle - miss / (1 - 0.3 * np.cos(angle)), angle)
            miss = angle - 0.3 * np.sin(angle) - mean
        return np.sum(np.cos(angle))

    with wg.gradient(12.3) as period:
        e = kepler(period)
    assert np.isclose(wg.gradient_of(e, period), difference(kepler, 12.3))


def test_a_harmless_tie_does_not_hide_a_later_one_on_its_line():
    slope = wg.jit(wg.grad(lambda w, x: sigmoid(w * x)))
    assert slope(1.0, 0.0) == 0 and np.isclose(slope(0.0, 2.0), 0.5)


@pytest.mark.parametrize("source", ["draws", "counts"])
def test_a_changing_factor_that_the_tie_hides_is_refused(source):
    rng, calls = np.random.default_rng(0), []

    def f(z):
        calls.append(None)
        return (sigmoid(z) - 0.5) * (rng.normal() if source == "draws" else len(calls))

    with pytest.raises(TypeError, match="exactly at a tie"):
        wg.grad(f)(0.0)
    assert len(calls) == 1


def test_a_trapped_floating_point_error_is_a_tie():
    def growth(r):
        with np.errstate(all="raise"):
            try:
                return np.expm1(r) / r
            except FloatingPointError:
                return 1.0

    assert wg.grad(growth)(np.float64(0)) == pytest.approx(0.5)


def test_a_failure_that_persists_nearby_is_no_tie_even_in_a_block():
    with wg.gradient(-1.0) as x:
        try:
            y = np.linalg.cholesky(x * np.eye(2)).sum()
        except np.linalg.LinAlgError:
            y = 3 * x
    assert wg.gradient_of(y, x) == 3
