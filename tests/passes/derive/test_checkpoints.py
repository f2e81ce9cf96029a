import numpy as np
import pytest

import withgrad as wg
from withgrad.ir.nodes import walk

START = np.linspace(0.1, 0.9, 200)


def step(u, rate):
    return u + 0.05 * (np.roll(u, 1) - u + rate * np.sin(u) * (1 - u))


def until_a_time(rate, end):
    u, t, total = START * rate, 0, 0.0
    while t < end:
        u = step(u, rate)
        t += 1
        total += u[t % 7] ** 2
    return total + np.sum(u)


def with_a_break(rate, end):
    u, history = START.copy(), np.zeros(40)
    for i in range(40):
        if i == end:
            break
        u[1:] += 0.1 * rate * np.tanh(u[:-1] * u[1:])
        history[i] = u[-1]
    return history @ history


def with_a_list(rate, end):
    u, seen = START.copy(), [0.0]
    while len(seen) <= end:
        u = step(u, rate)
        seen.append(np.mean(u))
        if len(seen) == 20:
            print("half way")
    return np.sum(np.array(seen) ** 2)


def in_stages(rate, end):
    u, total = START.copy(), 0.0
    for stage in range(5):
        rates, t = rate * np.cos(u + stage), 0
        while t < end:
            u, t = step(u, rates), t + 1
        total += u @ u
    return total


@pytest.mark.parametrize("f", [in_stages, until_a_time, with_a_break, with_a_list])
def test_a_loop_that_decides_when_to_stop(f, monkeypatch, capsys):
    monkeypatch.setenv("WITHGRAD_TAPE_BYTES", "60000")
    compiled = wg.jit(wg.value_and_grad(f))
    for end in *range(14), 39, 40, 50:
        want, printed = wg.value_and_grad(f)(0.7, end), capsys.readouterr().out
        np.testing.assert_allclose(compiled(0.7, end), want, 1e-10)
        assert capsys.readouterr().out == printed
    loops = [node for node in walk(compiled.variants[0].differentiated) if node.op == "loop"]
    assert any(loop.attr.checkpointed and loop.attr.adjoint for loop in loops)


def test_second_derivatives_of_a_while_loop(monkeypatch):
    monkeypatch.setenv("WITHGRAD_TAPE_BYTES", "60000")
    second = wg.grad(wg.grad(until_a_time))
    np.testing.assert_allclose(wg.jit(second)(0.7, 20), second(0.7, 20), 1e-9)


@pytest.mark.parametrize(("curve", "is_cut"), [(np.square, True), (np.tanh, False)])
def test_a_light_stencil_is_checkpointed_at_the_size_of_the_cache(curve, is_cut):
    def f(u):
        u = u.copy()
        for _ in range(400):
            u[1:-1] += 0.1 * curve(u[2:] - u[:-2])
        return u @ u

    assert ("checkpointed" in str(wg.explain(wg.grad(f), np.zeros(20_000)))) == is_cut
