"""Compiled functions in other processes, and in pickles."""

import copy
import multiprocessing
import pickle
import threading
import time

import numpy as np
import pytest

import withgrad as wg
from tests.runtime.support import WEIGHTS, array_loss, has_threaded_loop, in_child, row_loss, table
from withgrad.passes import pipeline

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
can_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="fork")


@wg.jit
def decorated(w, X):
    return row_loss(w, X)


class Model:
    scale = 2.0

    @wg.jit
    def loss(self, w, X):
        return self.scale * row_loss(w, X)


FORMS = {
    "decorated": decorated,
    "wrapped": wg.jit(row_loss),
    "jit of grad": wg.jit(wg.grad(row_loss)),
    "grad of jit": wg.grad(decorated),
    "method": Model().loss,
}


def call_each(functions, *args):
    return [function(*args) for function in functions]


@pytest.mark.parametrize("duplicate", [lambda f: pickle.loads(pickle.dumps(f)), copy.deepcopy])
@pytest.mark.parametrize("form", FORMS)
def test_a_function_that_has_run_can_be_copied(form, duplicate):
    expected = FORMS[form](WEIGHTS, table(9))
    np.testing.assert_array_equal(duplicate(FORMS[form])(WEIGHTS, table(9)), expected)


def test_a_compile_error_crosses_between_processes():
    with pytest.raises(wg.CompileError) as caught:
        wg.jit(lambda x: eval("x"))(1.0)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_spawn():
    args = (list(FORMS.values()), WEIGHTS, table(9))
    np.testing.assert_array_equal(
        np.hstack(in_child(call_each, *args)), np.hstack(call_each(*args))
    )


def fork_after_threads():
    X = table(200_000)
    before = decorated(WEIGHTS, X)
    assert has_threaded_loop(decorated)
    inherited, fresh = in_child(call_each, [decorated, FORMS["wrapped"]], WEIGHTS, X, method="fork")
    assert before == inherited == fresh == decorated(WEIGHTS, X)


@can_fork
def test_fork_after_threads_have_run(monkeypatch):
    monkeypatch.setenv("WITHGRAD_THREADS", "3")
    in_child(fork_after_threads)


def fork_while_compiling():
    compiling = threading.Event()

    def pause(name, program):
        if not compiling.is_set():
            compiling.set()
            time.sleep(0.3)

    pipeline.observers.append(pause)
    threading.Thread(target=decorated, args=(WEIGHTS, table(7))).start()
    compiling.wait()
    return in_child(FORMS["wrapped"], WEIGHTS, table(8), method="fork")


@can_fork
def test_fork_while_another_thread_compiles():
    assert in_child(fork_while_compiling) == pytest.approx(array_loss(WEIGHTS, table(8)))
