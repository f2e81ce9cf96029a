"""Ctrl-C stops native loops that would otherwise run for years."""

import signal
import threading

import numpy as np
import pytest

import withgrad as wg
from tests.runtime.support import has_threaded_loop, in_child

AGES = 10**15


def counted(x, trips):
    for _ in range(trips):
        x[0] = np.cos(x[0])


def endless(x, trips):
    while True:
        x[0] = np.cos(x[0])
        if x[0] > trips:
            break


def shared_between_threads(x, trips):
    total = 0.0
    for i in range(trips):
        total += np.tanh(x[0] * i)
    return total


def endless_in_each_lane(x, trips):
    total = 0.0
    for i in range(len(x)):
        value = x[i]
        while value < trips:
            value = np.cos(value)
        total += value
    return total


def endless_in_the_last_chunk(x, trips):
    """The calling thread finishes its own chunks, and is waiting for a helper."""
    total = 0.0
    for i in range(len(x)):
        value = x[i]
        for _ in range(trips if i == len(x) - 1 else 50):
            value = np.cos(value)
        total += value
    return total


def short_loops_nested(x, trips):
    for _ in range(900):
        for _ in range(900):
            for _ in range(900):
                for _ in range(900):
                    x[0] = np.cos(x[0])


def array_steps(x, trips):
    for _ in range(trips):
        x[:] = np.cos(x.sum() + x)


def matrix_products(x, trips):
    A = x[:10_000].reshape(100, 100)
    for _ in range(trips):
        A = np.tanh(A @ A)
    return A


def differentiated(x, trips):
    return wg.grad(shared_between_threads)(x, trips)


LOOPS = [
    *(counted, endless, shared_between_threads, endless_in_each_lane, endless_in_the_last_chunk),
    *(short_loops_nested, array_steps, matrix_products, differentiated),
]


def interrupt(loop):
    """Interrupts two calls in turn. Gives whether threads were used, and the argument."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    compiled, x = wg.jit(loop), np.full(50_000, 0.5)
    compiled.compile((x, AGES), {})
    for _ in range(2):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            compiled(x, AGES)
    return has_threaded_loop(compiled), x[0]


def interrupt_each():
    return {loop: interrupt(loop) for loop in LOOPS}


def test_every_kind_of_loop_stops_and_keeps_its_writes(monkeypatch):
    monkeypatch.setenv("WITHGRAD_THREADS", "3")
    outcomes = in_child(interrupt_each)
    assert outcomes[shared_between_threads][0] and outcomes[endless_in_the_last_chunk][0]
    assert outcomes[endless][1] == pytest.approx(0.739085133)
