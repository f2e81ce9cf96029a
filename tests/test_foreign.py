"""Arrays with rules of their own give their own library's answer, or are refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import withgrad as wg
from tests.judge import agrees, gives

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
X = np.arange(4.0)


class Weighted(np.ndarray):
    def sum(self, *args, **kwargs):
        return 7 * np.asarray(self).sum()


class Quantity:
    __array_priority__ = 17

    def __array__(self, dtype=None, copy=None):
        return X


class OnlyAnArray:
    def __array__(self, dtype=None, copy=None):
        return X


MASKED = np.ma.masked_equal([1.0, 2.0, -999.0, 4.0], -999.0)
MATRIX = np.array([[1.0, 2.0], [3.0, 5.0]]).view(np.matrix)
NAMED = xr.DataArray([1.0, 2.0, np.nan, 4.0], dims="s")
NULLABLE = pd.array([1.0, None, 4.0, 3.0], dtype="Float64")
FOREIGN = [MATRIX, NAMED, NULLABLE, X.view(Weighted), Quantity()]


def stored(a, data):
    z = a * np.ones(np.asarray(data, float).shape)
    z += data
    return z.sum()


@pytest.mark.parametrize("data", FOREIGN, ids=lambda data: type(data).__name__)
@pytest.mark.parametrize(
    "f",
    [
        lambda a, data: np.sum(a * X[0:1] * data),
        lambda a, data: np.sum(np.multiply(data, a)),
        lambda a, data: np.sum(np.where(a > 0, data, a)),
        lambda a, data: np.sum(np.concatenate([data, a * np.asarray(data)])),
        stored,
    ],
)
def test_meeting_a_computed_value_is_refused(f, data):
    for slope in wg.grad(f), wg.jit(wg.grad(f)):
        with pytest.raises((TypeError, wg.CompileError), match=type(data).__name__):
            slope(1.5, data)


def test_their_own_library_computes_the_rest():
    def f(a):
        own = np.mean(MASKED) + np.sum(np.square(MASKED)) + np.sum(np.linalg.inv(MATRIX) * MATRIX)
        own += float(NAMED.mean()) + np.mean(np.ma.masked_equal([1.0, 2.0, 9.0], 9.0))
        return a * own + np.sum(a * MASKED.filled(0)) + np.sum(a * np.asarray(MATRIX))

    agrees(f, 1.5, required=True)


def test_a_change_to_the_mask_is_seen():
    data, mean = MASKED.copy(), wg.jit(lambda data: np.mean(data))
    for hidden in 2, 0:
        data[hidden] = np.ma.masked
        assert mean(data) == data.mean()


def test_two_named_axes_are_not_taken_for_one():
    agrees(lambda a: (a * NAMED * NAMED.rename(s="t")).sum(), 1.5)
    agrees(lambda a: np.sum(np.linalg.inv(MATRIX) * np.array([[a, 1], [2, a]])), 1.5)


def test_an_object_with_no_other_hook_is_an_array():
    gives(lambda: wg.grad(lambda a: np.sum(a * X * OnlyAnArray()))(1.5), 14, required=True)


def test_a_series_is_not_taken_for_an_array_where_that_would_show():
    series = pd.Series([1.0, np.nan, 4.0])
    scaled = wg.custom_gradient(lambda g, ans, a, data: (g * data.std(), None))(
        lambda a, data: a * data.std()
    )
    for mode in (lambda f: f), wg.jit:
        assert mode(wg.grad(lambda p: p["s"].std()))({"s": series})["s"] == pytest.approx(
            np.array([-1, 0, 1]) * 0.5**0.5
        )
        named = pd.Series([2.0, 3.0], ["a", "b"])
        assert list(mode(wg.hvp(lambda s: s["b"] ** 2 * s["a"]))(named, named)) == [18, 24]
        with pytest.raises(TypeError, match="DataFrame that is a differentiated argument"):
            mode(wg.grad(lambda frame: frame.std().sum()))(series.to_frame())
        with pytest.raises(TypeError, match="Series that is array 2"):
            mode(wg.grad(lambda a: scaled(a, series)))(1.5)
        slope = mode(wg.grad(lambda a: a * wg.no_gradient(a * series).std()))(1.0)
        assert slope == pytest.approx(series.std())


def test_the_tangent_of_a_series():
    series = pd.Series([1.0, 2.0, 4.0])

    def tangent(a):
        return wg.jvp(lambda b: (b * b * series).cumsum(), (a,), (1.0,))[1]

    for f in tangent, wg.jit(tangent):
        gives(lambda f=f: f(1.5), [3, 9, 21], required=True)


def test_pandas_accessors():
    data = pd.DataFrame(
        {"g": pd.Categorical(list("abab")), "day": pd.date_range("2020", periods=4)}
    )

    def f(b):
        return np.sum(b[data.g.cat.codes.to_numpy()] * data.day.dt.day.to_numpy())

    agrees(f, np.ones(2), required=True)
