"""The reverse of a recurrence with a small state runs in lanes, and gives the same numbers."""

import numpy as np
import pytest

import withgrad as wg
from tests.backends.cpu.test_schedules import check

P, X = np.array([0.3, 0.6, 0.2]), np.random.default_rng(0).normal(size=150)
IN_LANES = "loop and its gradient: SIMD"


def substeps(p, x):
    u, v, path = p[0], p[1], np.zeros(len(x))
    for t in range(len(x)):
        for _ in range(5):
            u, v = u + 0.01 * u * (p[0] - u * v), v + 0.01 * v * (u * v * p[2] - x[t])
        path[t] = u * v
    return path @ x + u


def branches(p, x):
    fast, slow, total = p[0], 1.0, 0.0
    for t in range(len(x) - 1, 0, -1):
        if x[t] > 0:
            fast = np.tanh(p[1] * fast + slow * x[t]) * np.cos(fast * slow)
        else:
            slow = p[2] * slow + np.sin(fast * x[t - 1]) / (1 + slow * slow)
        total += fast * slow * np.exp(-fast * x[t])
    return total


@pytest.mark.parametrize("f", [substeps, branches])
def test_in_lanes_at_every_length(f):
    assert IN_LANES in str(check(f, P, X))
    compiled, plain = wg.jit(wg.grad(f, (0, 1))), wg.grad(f, (0, 1))
    for n in 128, 65, 0, 1, 40:
        for found, expected in zip(compiled(P, X[:n]), plain(P, X[:n])):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_a_rule_that_clips_is_not_taken_for_linear():
    clipped = wg.custom_gradient(lambda g, ans, x: np.clip(g, -0.5, 0.5))(lambda x: 1.0 * x)

    def f(p, x):
        state = total = 0.0
        for value in x:
            state = np.tanh(p[1] * clipped(state) + p[0] * value) * np.cos(state * value)
            total += state * state
        return total

    assert IN_LANES not in str(check(f, P, X))


def test_an_infinite_slope_that_is_never_used():
    def f(p, x):
        state = total = p[0]
        for value in x:
            total += state * value
            state = np.sqrt(np.where(value > 1, 0.0, 1 + state * state * p[1])) * np.cos(state)
        return total

    check(f, P, X)
