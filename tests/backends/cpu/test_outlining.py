"""A function cut into pieces gives the same results, and the same errors, as the whole one."""

import numpy as np
import pytest

import withgrad as wg
from tests.runtime.support import WEIGHTS, row_loss, table
from withgrad.backends.cpu import functions, outlining


def relax(u, X):
    for _ in range(5):
        u = np.concatenate([u[:1], u[1:-1] + 0.1 * np.sin(u[2:] - u[:-2]), u[-1:]])
    return u @ u


def settle(w, X):
    seen, level = [], w[0]
    while len(seen) < 3 or level > 1e-3:
        level = level * np.tanh(X[len(seen)] @ w) ** 2
        seen.append(level)
    return sum(seen)


def layer(W, X):
    return sum(np.sum(np.tanh(W @ x)) ** 2 for x in X if x[0] > -1)


def clipped(w, X):
    return sum(np.sum(np.sin(np.where(x > 0, x * w, 0.5))) for x in X)


CASES = [
    (clipped, WEIGHTS, table(37)),
    (row_loss, WEIGHTS, table(37)),
    (row_loss, np.float32(WEIGHTS), np.float32(table(200_000))),
    (relax, table(40)[:, 0].copy(), None),
    (settle, WEIGHTS, table(50)),
    (layer, table(100).reshape(15, 20), table(500).reshape(75, 20)),
]


def cut_finely(patch):
    for name in ("LONGEST_WHOLE", "LONGEST_WHOLE_IN_LOOP", "PIECE_LENGTH"):
        patch.setattr(outlining, name, 12)


@pytest.mark.parametrize(("f", "w", "X"), CASES)
def test_pieces_give_the_same_results(f, w, X, monkeypatch):
    expected = wg.jit(wg.value_and_grad(f))(w, X)
    cut_finely(monkeypatch)
    compiled = wg.jit(wg.value_and_grad(f))
    for found, wanted in zip(compiled(w, X), expected):
        # A product and a sum in two pieces are no longer rounded as one.
        np.testing.assert_allclose(found, wanted, rtol=100 * np.finfo(w.dtype).eps, atol=1e-15)
    assert functions.write_module(compiled.variants[0].scheduled, 4).count(".piece") > 10


def test_an_error_leaves_through_the_pieces(monkeypatch):
    def f(x, picks):
        for k in picks:
            x[k] = np.sin(x[k]) + np.exp(x[0])

    cut_finely(monkeypatch)
    x = np.zeros(5)
    with pytest.raises(IndexError):
        wg.jit(f)(x, np.array([1, 2, 7, 3, 4]))
    np.testing.assert_array_equal(x, [0, 1, 1, 0, 0])


def test_a_long_program_is_cut_into_short_functions():
    compiled = wg.jit(wg.value_and_grad(lambda x: nest(x, 7)))
    np.testing.assert_allclose(compiled(0.3), wg.value_and_grad(nest)(0.3, 7))
    text = functions.write_module(compiled.variants[0].scheduled, 4)
    lengths = [function.count("\n") for function in text.split("\ndefine ")]
    assert max(lengths) < 4 * outlining.PIECE_LENGTH < sum(lengths) / 2


def nest(x, depth):
    if depth == 0:
        return np.sin(x)
    return nest(x, depth - 1) + 0.5 * nest(x * (0.7 + depth / 99), depth - 1)
