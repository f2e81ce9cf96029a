"""Corners of Python and NumPy that a program can see: each is right, or refused."""

import functools
import heapq
import itertools
from collections.abc import Iterable
from fractions import Fraction

import numpy as np
import pytest

import withgrad as wg
from tests.staging.same import refused, same, table

X = np.array([0.3, -1.2, 2.5, 0.7])
LONG = np.random.default_rng(0).normal(size=40)
RIGHT, on = table()


@on(LONG)
def sorting_items_with_tuple_keys(x):
    totals = {}
    for i in range(len(x) - 1):
        key = (int(x[i]), int(x[i + 1]))
        totals[key] = totals.get(key, 0.0) + x[i]
    return sorted(totals.items())[0]


@on(X)
def sorting_wide_ints(x):
    return sorted([(2**60 + int(v), -1.0 * k) for k, v in enumerate(x)])


@on(X)
def equality_with_other_things(x):
    return x == range(4), x != None, float(x[0]) == [x[0]], x[0] == "a"  # noqa: E711


@on(X)
def parts_of_a_range(x):
    steps = range(1, int(x[2]) + 9, 2)
    return list(steps[::-2]), list(steps[1:3]), list(range(9)[int(x[2]) :])


@on(X)
def asking_an_iterator_for_its_length(x):
    try:
        return len(zip(x, x))
    except TypeError:
        return list(itertools.zip_longest(enumerate(x), zip(x, x[1:]), fillvalue=(0, 0.5)))


@on(X)
def a_generator_is_iterable(x):
    return isinstance((v for v in x), Iterable), isinstance(zip(x, x), Iterable)


@on(1.0)
def leaving_a_loop_after_a_removal(x):
    table = {"a": x, "b": x}
    for key in table:
        del table[key]
        break
    return table


@on(X)
def cycling_through_text(x):
    return sum(v if sign == "+" else -v for v, sign in zip(x, itertools.cycle(["+", "-"])))


@on(X, -abs(X))
def a_python_float_divided_by_zero(x):
    chosen = [v for v in x if v > 0]
    return sum(chosen, 0.0) / len(chosen)


@on(X, -X)
def only_numpys_float_is_divided_by_zero(x):
    with np.errstate(divide="ignore"):
        return 1.0 / (0.0 if x[0] > 0 else 0 * x[0])


@on(LONG, np.zeros(40), np.append(1.0, np.zeros(39)))
def dividing_in_a_call_that_cannot_be_repeated(x):
    level = float(x[0])
    with np.errstate(divide="ignore"):
        for k in range(len(x)):
            x[k], level = 1 / level, x[k] * 0.5


@on(X, -X)
def catching_what_only_pythons_float_raises(x):
    try:
        with np.errstate(divide="ignore"):
            return (1.0 if x[0] > 0 else x[1]) / 0.0
    except ZeroDivisionError:
        return -1.0


@on(X, -X)
def adding_bools_of_either_kind(x):
    flag = True if x[0] > 0 else x[1] > 0
    return int(flag + flag)


@on(np.array([0, 200], np.uint8), np.array([1, 200], np.uint8))
def an_int_that_meets_a_narrow_one(x):
    return int((1000 if x[0] else x[1]) + 1)


@on(X)
def reshaping_an_unknown_layout_to_read_it(x):
    z = x.reshape(2, 2).T * 2
    first = z.ravel()[1]
    z[0] = 0
    return first, z.reshape(-1) + 1


@on(X)
def writing_through_a_known_layout(x):
    z = np.zeros((2, 3))[:, 1:] + x.reshape(2, 2)
    turned = z.T.copy()
    z.ravel()[1] = turned.ravel()[2] = 9.0
    return z, turned


@pytest.mark.parametrize(("f", "calls"), RIGHT)
def test_it_is_right(f, calls):
    same(f, *calls)


def removing_while_iterating(x):
    kept = [v for v in x if v > 0]
    for v in kept:
        if v > 1:
            kept.remove(v)


def adding_keys_while_iterating(x):
    table = {1: x}
    for key in table:
        table[key + 1] = x


def comparing_keys(x):
    table = {}
    table[int(x[2])] = 1.0
    return table.keys() == {2}


def all_but_the_best(x):
    values = list(x)
    best = max(values)
    return [v for v in values if v is not best]


@functools.cache
def scaled(k):
    return k * X[0]


@functools.cache
def steps(count):
    return np.arange(count)


def in_an_except_clause(x):
    try:
        return sorted([x[0], x[1] * np.nan])
    except TypeError:
        return []


@pytest.mark.parametrize(
    ("f", "because"),
    [
        (removing_while_iterating, "list changes length"),
        (adding_keys_while_iterating, "dict changes length"),
        (comparing_keys, "dict_keys"),
        (all_but_the_best, "one object"),
        (in_an_except_clause, "NaN"),
        (lambda x: heapq.nlargest(2, np.where(x > 1, np.nan, x)), "NaN"),
        (lambda x: scaled(int(x[0])), "from outside"),
        (lambda x: steps(int(x[0]) + 2), "can be changed"),
        (lambda x: x[0] == Fraction(1, 2), "Fraction"),
        (lambda x: pow(int(x[0]), 2, 5), "modulus.*in `pow`"),
        (lambda x: np.sum(x, axis=int(x[0])), "argument `axis`.*np.sum"),
    ],
)
def test_it_is_refused(f, because):
    refused(f, LONG, because=because)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: np.zeros_like(m.T),
        lambda m: m.T * 2,
        lambda m: np.exp(m.T),
        lambda m: m.T.astype(float),
        lambda m: np.sort(m.T),
        lambda m: np.einsum("ij,ij->ji", m, m),
        lambda m: (m * 2).T if m[0, 0] > 0 else m * 3,
    ],
)
def test_a_write_through_a_reshape_of_unknown_layout(make):
    def f(x):
        z = make(x.reshape(2, 2))
        z.ravel()[0] = 9.0
        return z

    refused(f, X, because="same array")


def test_results_that_are_views_of_one_array():
    def f(x):
        z = np.outer(x, x)
        return z[1], z.T, z, z[:, 1]

    found, expected = wg.jit(f)(LONG), f(LONG)
    for row, _, _, column in (found, expected):
        row += 1
        column *= 2
    np.testing.assert_array_equal(np.vstack(found), np.vstack(expected))


@pytest.mark.parametrize(
    ("f", "kind", "text"),
    [
        (lambda x: np.sum(x, axis=3), np.exceptions.AxisError, "axis 3"),
        (lambda x: b"\xff".decode(), UnicodeDecodeError, "byte 0xff"),
    ],
)
def test_an_exception_keeps_its_fields(f, kind, text):
    with pytest.raises(kind, match=text):
        wg.jit(f)(X)
