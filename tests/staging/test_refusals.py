"""What cannot be compiled faithfully is refused, with the line and a way out."""

import itertools
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

import withgrad as wg
from tests.staging.same import refused

X = np.linspace(0.5, 2.0, 20)
NUMBERS = iter(range(99))


def test_the_error_names_the_line_and_a_way_out():
    def inner(x):
        return scipy.special.pro_cv(0, 1, x)

    with pytest.raises(wg.CompileError) as caught:
        wg.jit(wg.grad(lambda x: inner(x).sum()))(X)
    text = str(caught.value)
    assert f'File "{__file__}", line {inner.__code__.co_firstlineno + 1}' in text
    assert "`pro_cv`" in text and "return scipy.special" in text and "Way out: wrap it" in text


@pytest.mark.parametrize(
    "source",
    [
        lambda: random.random(),
        lambda: np.random.rand(),
        lambda: scipy.sparse.random(3, 3, 0.5).sum(),
        lambda: np.datetime64("now"),
        lambda: next(NUMBERS),
        lambda: open(__file__).read(),
    ],
)
def test_what_differs_between_calls_is_not_frozen(source):
    refused(source, because="Way out")


@pytest.mark.parametrize(
    "data", [X.astype(np.float16), X.astype(object), np.array(["a"]), pd.Series(["a"])]
)
def test_unsupported_data(data):
    refused(lambda x: X[0] * np.asarray(x), data, because="support")


def test_a_function_without_source():
    refused(eval("lambda x: 2 * x"), 1.0, because="source")


def test_identity_that_depends_on_the_data():
    def f(x):
        a, b = x * 1, x * 2
        return (a if x[0] > 0 else b) is a

    refused(f, X, because="are one")


def test_a_generator_is_not_restarted():
    def f(x):
        signs = itertools.cycle([1, -1])
        return sum(next(signs) * value for value in x)

    refused(f, X, because="more than once")


def test_a_check_that_a_try_cannot_see():
    def f(x):
        try:
            while x < 9:
                x = x + 1 / x
        except ZeroDivisionError:
            return 0.0
        return x

    assert wg.jit(f)(1.0) == f(1.0)
    refused(f, 0.0, because="inside a `try`")


def test_text_is_not_compared():
    refused(lambda x: f"{x}" == "1.0", 1.0, because="text")


def test_a_change_made_by_a_library_is_not_done_just_once():
    def f(n):
        counts = Counter("a")
        for _ in range(n):
            counts.update("aa")
        return counts

    refused(f, 30, because="`update`")


def test_a_closure_over_what_a_branch_computed():
    def scaler(k):
        return lambda v: k * v

    refused(lambda x: (scaler(x.sum()) if x[0] > 0 else scaler(x.max()))(x), X, because="after it")


@pytest.mark.parametrize("change", [lambda items: items.append(1.0), list.pop])
def test_a_list_that_changes_length_under_enumerate(change):
    def f(items):
        for _ in enumerate(items):
            change(items)

    refused(f, [1.0, 2.0], because="changes length")


def test_trapping_floating_point_errors():
    def f(x):
        with np.errstate(divide="raise"):
            return x / 0

    refused(f, X, because="trap")
