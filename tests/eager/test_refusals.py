"""A refusal says where, what and what to do, in both modes, and no `except` can lose it."""

import contextlib
import fractions
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, special

import withgrad as wg
from tests.judge import agrees, is_refusal
from withgrad.errors import Refusal, probing

X = np.arange(4.0)
MASKED = np.ma.masked_equal(X, 2.0)
FRAME = pd.DataFrame({"x": X, "g": list("abab")})

# Each program, and words that name the function or the argument at fault.
REFUSED = [
    (lambda a: special.pro_cv(0, 1, a), ["pro_cv", "argument 3"]),
    (lambda a: np.unique_values(a * X).sum(), ["unique"]),
    (lambda a: ndimage.median_filter(a * X, 2).sum(), ["median_filter", "by_differences"]),
    (lambda a: float(fractions.Fraction(a)), ["Fraction", "argument 1"]),
    (lambda a: len(json.dumps(a)) * a, ["dumps", "argument 1"]),
    (lambda a: np.dot(a * X, MASKED), ["masked", "filled"]),
    (lambda a: np.sort(a * MASKED)[0], ["MaskedArray", "sort", "filled"]),
    (lambda a: np.sum(a * X, initial=1.0, where=MASKED > 0), ["argument", "sum"]),
    (lambda a: len((a * X).tobytes()) * a, ["tobytes"]),
    (lambda a: (a * FRAME.x).groupby(FRAME.g).sum().max(), ["groupby", "to_numpy"]),
    (lambda a: (a * FRAME.x).sum(min_count=5), ["sum", "`min_count`"]),
    (lambda a: np.flip(a * FRAME.x).sum(), ["flip", "to_numpy"]),
    (lambda a: FRAME.assign(y=a).y.sum(), ["assign", "to_numpy"]),
    (lambda a: pd.DataFrame({"y": a * X}).y.sum(), ["DataFrame", "NumPy"]),
    (lambda a: np.sum(a * FRAME.x.astype("Float64")), ["Float64", "astype"]),
]


def guarded(f):
    def loss(a):
        try:
            return f(a)
        except Exception:
            return 1e10

    return loss


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["uncompiled", "compiled"])
@pytest.mark.parametrize(("f", "words"), REFUSED)
def test_a_refusal_is_clear_and_cannot_be_caught(f, words, mode):
    f(1.5)
    for program in f, guarded(f):
        with pytest.raises((TypeError, wg.CompileError)) as caught:
            mode(wg.grad(program))(1.5)
        text = str(caught.value)
        assert is_refusal(caught.value) and f"line {f.__code__.co_firstlineno}\n" in text
        reason, way_out = caught.value.reason, caught.value.way_out
        assert way_out and all(word in reason + way_out for word in words)
        assert "wg.grad" not in way_out and "value_of" not in way_out


def set_as_an_item(frame, a):
    frame["x"] = a


def set_as_an_attribute(frame, a):
    frame.x = a


@pytest.mark.parametrize("put", [set_as_an_item, set_as_an_attribute])
def test_a_tracked_value_is_not_stored_in_pandas_data(put):
    frame = FRAME.copy()
    wg.grad(lambda a: put(frame, 2.0) or a)(1.5)
    assert frame.x.tolist() == [2, 2, 2, 2]
    with pytest.raises(Refusal, match="NumPy arrays"):
        wg.grad(lambda a: put(frame, a) or a)(1.5)


def suppressed(a):
    with contextlib.suppress(TypeError):
        return special.pro_cv(0, 1, a)
    return a


def turned_into_another_error(a):
    try:
        return special.pro_cv(0, 1, a)
    except TypeError as error:
        raise RuntimeError("the model failed") from error


def caught_around_an_inner_gradient(a):
    return a * guarded(wg.grad(lambda b: special.pro_cv(0, 1, b)))(2.0)


def caught_in_a_thread(a):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(guarded(lambda b: special.pro_cv(0, 1, b)), [a, 2 * a]))


@pytest.mark.parametrize(
    "f",
    [suppressed, turned_into_another_error, caught_around_an_inner_gradient, caught_in_a_thread],
)
def test_every_way_of_catching(f):
    with pytest.raises(Refusal, match="pro_cv"):
        wg.grad(f)(1.5)
    assert wg.grad(np.square)(1.5) == 3


def test_a_bare_block_raises_it_again_and_advises_a_function():
    with pytest.raises(Refusal, match="use wg.grad"), wg.gradient(1.5) as a:
        with contextlib.suppress(TypeError):
            math.exp(a)


def test_a_probe_is_not_recorded():
    with wg.gradient(1.5) as a, probing(), contextlib.suppress(TypeError):
        hash(a)
    assert wg.gradient_of(a, a) == 1


def test_errors_of_plain_python_are_still_caught():
    def f(a):
        try:
            count = len(a)
        except TypeError:
            count = 2
        try:
            return math.log(-a)
        except ValueError:
            return a * count

    agrees(f, 1.5, required=True)


def test_a_minimum_is_not_found_in_the_fallback():
    with pytest.warns(UserWarning, match="uncompiled"), pytest.raises(Refusal, match="pro_cv"):
        wg.minimize(guarded(lambda k: (special.pro_cv(0, 1, k) - 2.5) ** 2), 1.0)
