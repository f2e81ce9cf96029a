"""The kinds of data that tracked code meets."""

import functools
import numbers
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import withgrad as wg
from tests.judge import slope

X = np.array([0.5, -1.1, 2.0])


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.sum, X + 1j),
        (lambda x: abs(x**0.5), -2.0),
    ],
)
def test_complex_is_refused(f, x):
    with pytest.raises(TypeError, match="complex"):
        wg.grad(f)(x)


def test_float32_follows_numpys_promotion():
    x = X.astype(np.float32)
    for scale, dtype in [(2.0, np.float32), (np.float64(2), np.float64)]:
        value, (dx, ds) = wg.value_and_grad(lambda p: np.sum(p[0] ** 2 * -p[1]))((x, scale))
        assert (value.dtype, dx.dtype, ds.dtype) == (dtype, np.float32, np.float64)
        np.testing.assert_allclose(dx, -4 * x)
    assert wg.value_and_grad(lambda y: np.sum(x * float(y[0])))(X)[0].dtype == np.float32


def test_integers_are_differentiated_as_floats():
    assert wg.grad(lambda x: x**2 / 4)(3) == 1.5
    assert wg.grad(lambda x: np.sum(x**2) / 4)(np.arange(3)).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda a: a[::-1, ::2],
        lambda a: np.broadcast_to(a[0], a.shape),
        lambda a: np.frombuffer(a.tobytes()).reshape(a.shape),
        lambda a: a.astype(">f8"),
        lambda a: a[:0],
        lambda a: a[0, 0, ...],
    ],
)
def test_any_layout(layout):
    a = layout(np.arange(12.0).reshape(3, 4))
    np.testing.assert_array_equal(wg.grad(lambda x: x.T.ravel() @ (x * a).T.ravel())(a), 2 * a * a)


def test_a_zero_divisor_in_the_data_gives_infinity():
    with np.errstate(divide="ignore"):
        assert wg.grad(lambda x: x[0] / 0)(X).tolist() == [np.inf, 0, 0]


@pytest.mark.parametrize("x", [2.0, np.float64(2), np.float32(2), np.array(2.0), X])
def test_type_tests_answer_as_for_the_plain_value(x):
    def answers(x):
        classes = (float, int, np.ndarray, np.floating, numbers.Real, (list, tuple))
        return [type(x), hasattr(x, "shape"), np.isscalar(x), *[isinstance(x, c) for c in classes]]

    seen = []
    wg.grad(lambda x: seen.append(answers(x)) or 0.0)(x)
    assert seen == [answers(x)]


def test_a_frozen_dataclass_of_arrays_can_be_called():
    @dataclass(frozen=True)
    class Model:
        data: np.ndarray

        def __call__(self, x):
            return np.array([x, 1.0, x]) @ self.data

    assert wg.grad(Model(X))(1.0) == 2.5


def test_a_sparse_matrix_times_a_tracked_array():
    dense = np.triu(np.arange(9.0).reshape(3, 3))
    matrix = scipy.sparse.csr_array(dense)
    hessian = wg.hessian(lambda x: (matrix @ x) @ matrix.dot(x))(X)
    np.testing.assert_allclose(hessian, 2 * dense.T @ dense)


FRAME = pd.DataFrame({"a": X, "b": [1.0, 4.0, 2.5], "y": [0.3, 0.1, 0.9]}, index=[7, 3, 5])


@pytest.mark.parametrize(
    "f",
    [
        lambda p: np.sum((FRAME["y"] - p[0] * FRAME.a - np.exp(p[1] * FRAME.b)) ** 2),
        lambda p: (FRAME.y - FRAME[["a", "b"]] @ p).std(),
        lambda p: np.var(FRAME.y * p[0]) + (p[1] * FRAME.b).abs().mean(),
        lambda p: (p[0] * FRAME.a)[FRAME.b > 2].var() + (p[1] * FRAME.a).values[0],
        lambda p: FRAME[["a", "b"]].dot(p).sum(),
        lambda p: np.dot(FRAME[["a", "b"]], p) @ FRAME.y.to_numpy(),
        lambda p: sum(row.a * p[0] ** row.b for row in FRAME.itertuples()),
    ],
)
def test_pandas_data(f):
    p = np.array([0.4, 0.2])
    assert wg.value_and_grad(f)(p)[0] == pytest.approx(f(p))
    wg.check_gradient(f, p)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x * FRAME.a + FRAME.b.sort_index()),
        lambda x: (x * FRAME.a).rolling(2).sum(),
        lambda x: (x * FRAME).sum().sum(),
    ],
)
def test_pandas_rules_that_arrays_lack_are_refused(f):
    with pytest.raises(TypeError, match="to_numpy"):
        wg.grad(f)(2.0)


def test_a_series_in_a_bare_block_and_after_it():
    with wg.gradient(2.0) as a:
        residual = FRAME.y - a * FRAME.a
        residual -= 1
        e = np.sum(residual[residual < 0] ** 2)
    plain = FRAME.y - 2 * FRAME.a - 1
    assert wg.gradient_of(e, a) == pytest.approx(-2 * (plain * FRAME.a)[plain < 0].sum())
    pd.testing.assert_series_equal(residual.rank(), plain.rank())


@pytest.mark.parametrize("x, expected", [(2.0, 6.0), (1.0, 0.0)])
def test_a_dict_written_with_tracked_keys(x, expected):
    def f(x):
        written, built = {1.0: 5.0, x: 3.0}, {k * x: 1.0 for k in (1, 2)}
        return sum(key * value for key, value in written.items()) + (x > 1) * sum(built)

    assert wg.value_and_grad(f)(x) == (f(x), expected)
    with pytest.raises(TypeError, match="list of pairs"):
        wg.grad(lambda x: len({x}))(x)


@functools.singledispatch
def squared(x):
    return 0.0


squared.register(float, lambda x: x * x)
squared.register(np.ndarray, lambda x: x @ x)


def matched(x):
    match [x, x * X]:
        case [float(number), np.ndarray(ndim=1) as array]:
            return number * array.sum()
    return 0.0


class Boxed:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return self.value


@pytest.mark.parametrize(
    "f",
    [
        matched,
        lambda x: squared(x) + squared(x * X),
        lambda x: x * x if x.__class__ is float else 0.0,
        lambda x: x * getattr(x, "shape", 3.0) + getattr(x * X, "root", x),
        lambda x: x * x if hasattr(x * X, "flags") and not hasattr(x * X, "hex") else 0.0,
        lambda x: float(Boxed(x)) * x,
    ],
)
def test_every_test_of_type_takes_the_path_of_the_plain_value(f):
    expected = f(1.5), float(slope(lambda x: f(float(x)), 1.5))
    assert wg.value_and_grad(f)(1.5) == pytest.approx(expected)
