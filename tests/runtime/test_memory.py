"""Memory stays level over many calls, and over many functions compiled and dropped."""

import contextlib
import gc
import weakref

import numpy as np

import withgrad as wg
from tests.runtime.support import WEIGHTS, in_child, linux_only, memory_in_use


def growth(step, count):
    """The bytes that `count` steps add to the process, once a fifth as many have warmed it up."""
    sizes = []
    for steps in (range(count // 5), range(count // 5, count + count // 5)):
        for k in steps:
            step(k)
        gc.collect()
        sizes.append(memory_in_use("VmRSS"))
    return sizes[1] - sizes[0]


def ignore(*values):
    pass


report = wg.uncompiled(ignore)


def taped(w, where):
    state, history = w[0], []
    while len(history) < 20 + where[0]:
        state = np.sin(state * w[1])
        history.append(state)
    return sum(history) + w[where].sum()


def busy(w, where, rng):
    """Uses a tape, a list, a callback, a draw, and a result whose length is not known ahead."""
    slope = wg.grad(taped)(w, where)
    report(slope)
    return {"slope": slope, "positive": w[w > 0], "draw": rng.normal()}


def growth_over_calls(count):
    compiled, rng = wg.jit(busy), np.random.default_rng(0)

    def step(k):
        with contextlib.suppress(IndexError):
            compiled(WEIGHTS.copy(), np.array([k % 4]), rng)  # every fourth call raises

    return growth(step, count)


def growth_over_functions(count):
    x = np.arange(100_000.0)
    return growth(lambda k: wg.jit(running_total)(x, k), count)


def running_total(x, k):
    return np.cumsum(x * k)[::-1] @ x  # needs a buffer as large as x


@linux_only
def test_many_calls():
    assert in_child(growth_over_calls, 40_000) < 500_000


@linux_only
def test_many_functions(monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "200000")  # so that a freed buffer leaves at once
    assert in_child(growth_over_functions, 60) < 2_000_000


def test_a_call_does_not_keep_its_arguments():
    compiled = wg.jit(running_total)
    for _ in range(2):
        x = np.ones(10)
        compiled(x, 2)
        argument = weakref.ref(x)
        del x
        gc.collect()
        assert argument() is None


def test_a_dropped_function_takes_its_code_and_captured_arrays_with_it():
    def make(data):
        return wg.jit(lambda x: x @ data)

    data = np.ones(10)
    compiled = make(data)
    assert compiled(np.ones(10)) == 10
    watched = [weakref.ref(data), weakref.ref(compiled.variants[0].program)]
    del data, compiled
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_a_dropped_function_frees_its_buffers_without_waiting_for_the_collector():
    gc.disable()
    try:
        compiled = wg.jit(running_total)
        compiled(np.ones(10), 2)
        program = weakref.ref(compiled.variants[0].program)
        del compiled
        assert program() is None
    finally:
        gc.enable()
