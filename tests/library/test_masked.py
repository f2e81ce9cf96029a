"""Masked arrays that meet computed values."""

import numpy as np
import pytest

import withgrad as wg
from tests.judge import agrees

X = np.array([0.7, 1.3])
Y = np.ma.masked_invalid([[1.0, np.nan, 3.0], [-2.0, 0.0, np.nan]])
T = np.array([0.5, 1.0, 2.0])


def reductions(x):
    r = (Y - x[0] * T) ** 2 * x[1]
    return r.sum() + np.mean(r, axis=0).max() + r.std(ddof=1) + r.count() + r.filled(2.0)[0, 1]


def domains(x):
    return np.sum(np.log(Y * x[0])) + np.ma.sum(x[1] / Y) + np.ma.sqrt(T - x[0]).mean()


def made_here(x):
    z = np.ma.masked_where(T > x[1], T * x[0]) + np.ma.array(x[1] * T, mask=[1, 0, 0])
    total = np.sum(z.compressed()) + np.ma.getmaskarray(z).sum()
    for value in (Y * x[1]).ravel():
        if value is not np.ma.masked:
            total += value**3
    return total


@pytest.mark.parametrize("f", [reductions, domains, made_here])
def test_masked_entries_are_left_out(f):
    with np.errstate(all="ignore"):
        agrees(f, X, required=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.dot((Y * x[0])[1, :2], x),
        lambda x: np.nansum((Y + x[0]).data),
        lambda x: np.sum(np.sort(Y * x[0])[:, 0]),
        lambda x: np.sum(np.where(T > 0.7, Y * x[0], 0.0)[0, 2]),
    ],
)
def test_the_rest_is_right_or_refused(f):
    agrees(f, X)


def test_a_mask_is_shared_with_the_array_it_was_given_as():
    def f(x):
        mask = np.zeros(3, bool)
        masked = np.ma.array(T * x[0], mask=mask)
        mask[0] = True
        return masked.sum()

    assert wg.grad(f)(X).tolist() == wg.jit(wg.grad(f))(X).tolist() == [3, 0]


def test_a_write_to_the_callers_mask_is_seen_or_refused():
    data = np.ma.array(T, mask=[False, True, False])

    def f(x):
        data.mask[0] = True
        total = x[0] * data.sum()
        data.mask[0] = False
        return total

    agrees(f, X)


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize(
    "derive",
    [abs, np.exp, np.log, np.ma.exp, np.ma.log, np.cumsum, lambda a: np.ma.array(a, dtype=complex)],
)
def test_a_result_shares_a_mask_where_numpys_does(derive, is_hidden):
    def f(x):
        mask = np.array([False, is_hidden, False])
        derived = derive(np.ma.array(T * x[0], mask=mask))
        mask[0] = True
        return x[1] * derived.count()

    agrees(f, X, required=derive is not np.log)
