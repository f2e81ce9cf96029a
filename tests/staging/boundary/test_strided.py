"""Arguments that are not in C order are read where they lie."""

import tracemalloc

import numpy as np
import pytest

import withgrad as wg
from withgrad.trees import leaves

LAYOUTS = {
    "fortran": np.asfortranarray,
    "every other": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "complex": lambda x: np.asfortranarray(x + 1j * x**2)[::-1],
}


def matrix(rows, columns):
    return np.random.default_rng(rows).normal(size=(rows, columns))


def reads(x):
    y = np.exp(x) * x[0]
    return y, y.sum(0), x.real.max(1), x.T @ x[:, 1], y.reshape(-1)[7], x[2:, ::3]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_are_right_as_lengths_and_strides_change(layout):
    compiled = wg.jit(reads)
    for shape in [(40, 37), (50, 41), (45, 39)]:
        x = LAYOUTS[layout](matrix(*shape))
        for found, expected in zip(compiled(x), reads(x), strict=True):
            np.testing.assert_allclose(found, expected, 1e-11, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nothing_is_copied(layout):
    x, compiled = LAYOUTS[layout](matrix(300, 200)), wg.jit(lambda x: x[3, 4] + x.real.sum())
    compiled(x)
    tracemalloc.start()
    found, (_, peak) = compiled(x), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 20 and found == pytest.approx(x[3, 4] + x.real.sum())


def test_one_function_takes_each_layout_in_turn():
    def f(x):
        return wg.grad(lambda x: np.sum(np.sin(x) * x[0]))(x), x[1:, ::2]

    compiled = wg.jit(f)
    for name in ["fortran", "every other", "reversed", "fortran"]:
        x = LAYOUTS[name](matrix(30, 20))
        found = compiled(x)
        assert np.shares_memory(found[1], x)
        for part, expected in zip(leaves(found), leaves(f(x)), strict=True):
            np.testing.assert_allclose(part, expected, 1e-12)


def test_a_write_reaches_the_callers_elements_and_no_others():
    def double(x):
        x *= 2

    whole = matrix(30, 40)
    expected = whole.copy()
    double(expected[::-1, ::2])
    wg.jit(double)(whole[::-1, ::2])
    np.testing.assert_array_equal(whole, expected)
