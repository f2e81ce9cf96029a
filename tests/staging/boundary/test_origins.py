"""A returned array shares with the arguments just what it shares in plain Python."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import withgrad as wg


def either(a, b, k):
    return a if k > 0 else b


def refined(a, b, k):
    while k > 0:
        a, k = a / 2 + b, k - 1
    return a


def best_row(a, b, k):
    best = np.zeros(a.shape[1])
    for row in a:
        if row[0].real < 6 * k:
            best = row
    return best


def shrunk(a, b, k):
    for _ in range(k):
        a, b = b[1:, ::-1], a
    return a[:, 1:], b.T


def row_of_either(a, b, k):
    chosen = a.T if k > 1 else b[:2] if k > 0 else b + 1
    return {"row": chosen[1], "new": chosen.copy()}


def made_anew(a, b, k):
    chosen = either(a, b, k)
    return +chosen, chosen.real + 1j * chosen.imag, chosen[:, 0].real + 1j * chosen[:, 1].real


def flattened(a, b, k):
    return either(a, b, k).reshape(-1)[3:11:2] if k < 2 else a[0]


def arrays(dtype, order):
    return [np.array(np.arange(30).reshape(5, 6) + start, dtype, order=order) for start in (0, 50)]


@pytest.mark.parametrize(
    "f, dtype, order",
    [
        *[(f, float, "C") for f in (refined, best_row, shrunk, row_of_either, flattened)],
        *[(f, float, "F") for f in (either, shrunk)],
        *[(f, complex, "C") for f in (either, made_anew)],
    ],
)
def test_later_writes_reach_the_same_arrays(f, dtype, order):
    compiled = wg.jit(f)
    for k in range(4):
        seen = []
        for run in (f, compiled):
            a, b = arrays(dtype, order)
            results = wg.trees.leaves(run(a, b, k))
            identities = [(x is a, x is b) for x in results if dtype is float]
            for x in results:
                x += 1000
            seen.append([identities, a, b, *results])
        for plain, ours in zip(*seen):
            assert_array_equal(ours, plain)


def test_a_large_strided_argument_and_an_attribute():
    class Holder:
        kept = None

    @wg.jit
    def keep(holder, a, b, k):
        holder.kept = either(a, b, k)

    holder, data = Holder(), np.arange(2400.0).reshape(40, 60)
    a, b = data[::-1, ::2], data[:, 30:]
    for k, chosen in enumerate((b, a)):
        keep(holder, a, b, k)
        assert holder.kept is chosen


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("part", [lambda a: a, np.transpose, np.flipud, lambda a: a[:, 1:5]])
def test_a_chosen_array_is_flattened_in_its_own_order(part, order):
    def f(a, b, k):
        return either(part(a), part(b), k).ravel()[::2]

    a, b = arrays(float, order)
    assert_array_equal(wg.jit(f)(a, b, 1.0), f(a, b, 1.0))
