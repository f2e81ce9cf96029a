"""Callers' threads, and the threads that long loops are shared between."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import withgrad as wg
from tests.runtime.support import PATIENCE, WEIGHTS, array_loss, has_threaded_loop, row_loss, table


def together(function, items):
    start = threading.Barrier(len(items))

    def run(item):
        start.wait()
        return function(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(run, items))


def recurrence(w, X):
    state = np.zeros(3)
    for row in X:
        state = np.tanh(state * w + row)
    return state.sum()


@pytest.mark.parametrize(("loss", "rows"), [(recurrence, 3000), (row_loss, 100_000)])
def test_callers_do_not_share_buffers(loss, rows):
    compiled, X = wg.jit(wg.grad(loss)), table(rows)
    points = [WEIGHTS * k for k in range(1, 6)]
    results = together(lambda w: [compiled(w, X) for _ in range(10)], points)
    for w, repeats in zip(points, results):
        np.testing.assert_array_equal(repeats, [compiled(w, X)] * 10)


def test_first_calls_of_different_lengths_at_once():
    compiled, limit = wg.jit(wg.grad(row_loss)), sys.getrecursionlimit()
    tables = [table(rows) for rows in (3, 10, 40, 41, 200)]
    for X, slope in zip(tables, together(lambda X: compiled(WEIGHTS, X), tables)):
        np.testing.assert_allclose(slope, wg.grad(array_loss)(WEIGHTS, X))
    assert sys.getrecursionlimit() == limit


def test_callers_that_need_the_guarded_chain_rule_at_once():
    def roots(x):
        return np.where(x > 0, np.sqrt(x), 0.0).sum()

    compiled, x = wg.jit(wg.grad(roots)), np.full(50_000, 4.0)
    compiled(x)
    for slope in together(compiled, [x, -x, x, -x]):
        assert slope.min() == slope.max() and slope[0] in (0.0, 0.25)


def test_each_caller_gets_its_own_error():
    @wg.jit
    def pick(x, where):
        return np.sin(x)[where].sum()

    def outcome(position):
        try:
            return pick(np.zeros(10), np.full(5000, position))
        except IndexError as error:
            return str(error)

    fine, first, second = together(outcome, [3, 77, 88])
    assert fine == 0 and "77" in first and "88" in second


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    compiled, X = wg.jit(wg.value_and_grad(row_loss)), table(300_001)
    results = []
    for threads in (1, 2, 3, 7, 100):
        monkeypatch.setenv("WITHGRAD_THREADS", str(threads))
        results.append(np.hstack(compiled(WEIGHTS, X)))
    assert has_threaded_loop(compiled)
    np.testing.assert_array_equal(results, [results[0]] * 5)
    np.testing.assert_allclose(results[0], np.hstack(wg.value_and_grad(array_loss)(WEIGHTS, X)))


def test_the_first_error_in_a_shared_loop_is_the_one_raised(monkeypatch):
    @wg.jit
    def total(x, where):
        result = 0.0
        for i in range(len(where)):
            result += np.sin(np.exp(x[where[i]]))
        return result

    monkeypatch.setenv("WITHGRAD_THREADS", "4")
    where = np.zeros(400_000, int)
    assert total(np.zeros(1), where) == pytest.approx(400_000 * np.sin(1))
    assert has_threaded_loop(total)
    where[200_000:] = np.arange(111, 200_111)
    for _ in range(20):
        with pytest.raises(IndexError, match="index 111 "):
            total(np.zeros(1), where)


@pytest.mark.parametrize("setting", ["many", "2.5"])
def test_a_bad_thread_count_is_named(monkeypatch, setting):
    monkeypatch.setenv("WITHGRAD_THREADS", setting)
    with pytest.raises(ValueError, match="WITHGRAD_THREADS"):
        wg.jit(row_loss)(WEIGHTS, table(300_000))


def test_a_shared_loop_after_the_main_thread_ends(monkeypatch):
    monkeypatch.setenv("WITHGRAD_THREADS", "2")
    script = (
        "import atexit, withgrad; from tests.runtime.support import *;"
        "loss = withgrad.jit(row_loss); run = lambda: print(loss(WEIGHTS, table(300_000)));"
        "run(); atexit.register(run)"
    )
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, timeout=PATIENCE)
    during, after = output.split()
    assert during == after


def test_many_loops_in_a_row_with_helpers_asleep_or_watching(monkeypatch):
    def smooth(x, rounds):
        for _ in range(rounds):
            x = np.tanh(x[::-1] + x.mean())
        return x

    monkeypatch.setenv("WITHGRAD_THREADS", "3")
    compiled, x = wg.jit(smooth), np.linspace(-1, 2, 150_000)
    expected = smooth(x, 20)
    for pause in (0, 0, 0.0002, 0.01, 0):
        time.sleep(pause)
        np.testing.assert_allclose(compiled(x, 20), expected, rtol=1e-12)
    assert has_threaded_loop(compiled)
