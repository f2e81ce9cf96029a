import dataclasses
import math
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import withgrad as wg
from benchmarks import fit as compared
from withgrad.fit import FitWarning, UncompiledWarning

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
Y = np.random.default_rng(0).normal(3, 2, 50)
EXACT = {"mean": Y.mean(), "sd": Y.std()}
EXACT_ERRORS = {"mean": Y.std() / 50**0.5, "sd": Y.std() / 100**0.5}


def normal_loss(p, y):
    return len(y) * np.log(p["sd"]) + 0.5 * np.sum(((y - p["mean"]) / p["sd"]) ** 2)


def rosenbrock(x, size=1.0):
    return size * np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def assert_exact(fit):
    assert fit.converged
    assert fit.params == pytest.approx(EXACT, rel=1e-8)
    assert fit.std_errors == pytest.approx(EXACT_ERRORS, rel=1e-7)


def failed(*args, **options):
    with pytest.warns(FitWarning, match="Not converged"):
        fit = wg.minimize(*args, **options)
    assert not fit.converged
    return fit


@pytest.mark.parametrize("bounds", [None, {"sd": (0, None)}])
@pytest.mark.parametrize("sd", [1e-3, 0.5, 1000])
def test_normal_sample_through_nan_steps(sd, bounds):
    assert_exact(wg.minimize(normal_loss, {"mean": 0, "sd": sd}, (Y,), bounds))


def test_domain_errors_at_trial_points_are_survived():
    def loss(p, y):
        root = np.linalg.cholesky(np.array([[p["sd"]]]))[0, 0]
        return len(y) * math.log(p["sd"]) + 0.5 * np.sum((y - p["mean"]) ** 2) / root**4

    assert_exact(wg.minimize(loss, {"mean": 0.0, "sd": 300.0}, (Y,)))
    with pytest.raises(np.linalg.LinAlgError):
        wg.minimize(loss, {"mean": 0.0, "sd": -1.0}, (Y,))


@pytest.mark.parametrize("y", [list(Y), pd.Series(Y), np.repeat(Y, 2)[::2]], ids=type)
def test_data_as_users_hold_it(y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UncompiledWarning)
        assert_exact(wg.minimize(normal_loss, {"mean": np.float32(0), "sd": 1}, y))


@pytest.mark.parametrize("size", [1e-12, 1.0, 1e12])
def test_the_size_of_the_loss_does_not_matter(size):
    fit = wg.minimize(rosenbrock, np.array([-1.2, 1.0]), size)
    assert fit.converged
    assert_allclose(fit.params, 1, rtol=1e-8)


def test_the_units_of_the_parameters_do_not_matter():
    units = np.array([1e-9, 1.0, 1e9])
    fit = wg.minimize(lambda x: 1000 + rosenbrock(x / units), 0.3 * units)
    assert fit.converged
    assert_allclose(fit.params, units, rtol=1e-7)


@pytest.mark.parametrize("offset", [0.0, 5.0])
def test_an_optimum_at_zero(offset):
    fit = wg.minimize(lambda x: offset + np.sum(np.sinh(x) ** 2) + x[0] * x[1], np.ones(2))
    assert fit.converged
    assert_allclose(fit.params, 0, atol=1e-9)


@pytest.mark.parametrize(
    "problem, tolerance",
    [
        (lambda: compared.logistic(500, 4), 1e-7),
        (lambda: compared.state_space(200, pgtol=1e-10, factr=10), 1e-4),
    ],
    ids=["logistic", "state space"],
)
def test_agrees_with_statsmodels(problem, tolerance):
    ours, theirs = problem()
    assert_allclose(ours(), theirs(), rtol=tolerance)


class Pair(NamedTuple):
    z: float
    a: np.ndarray


@dataclasses.dataclass
class Nested:
    pair: Pair
    extra: dict


def test_trees_keep_their_shape_names_and_order():
    def loss(p):
        terms = (p.pair.z - 1) ** 2 + np.sum((p.pair.a - 2) ** 2) / 4
        return 0.5 * (terms + (p.extra["y"][0] - 3) ** 2 / 9 + (p.extra["x"] - 4) ** 2 / 16)

    start = Nested(Pair(0.0, np.zeros((1, 2))), {"y": [0.0], "x": 0.0})
    fit = wg.minimize(loss, start, bounds=Nested(Pair((0, 5), None), {"y": [(None, 9)]}))
    assert fit.names == ["pair.z", "pair.a[0, 0]", "pair.a[0, 1]", "extra.y[0]", "extra.x"]
    assert_allclose(fit.covariance, np.diag([1, 4, 4, 9, 16]), atol=1e-12)
    assert_allclose(fit.params.pair.a, [[2, 2]])
    assert fit.std_errors.extra == {"y": [pytest.approx(3)], "x": pytest.approx(4)}
    assert not start.pair.a.any()


def test_an_active_bound_is_named_and_has_no_error():
    fit = wg.minimize(normal_loss, {"mean": 0.0, "sd": 1.0}, Y, {"mean": (None, 1)})
    sd = np.sqrt(np.mean((Y - 1) ** 2))
    assert fit.converged and fit.at_bound == ["mean"] and "mean" in fit.message
    assert fit.params == {"mean": 1, "sd": pytest.approx(sd)}
    assert np.isnan(fit.std_errors["mean"]) and fit.std_errors["sd"] == pytest.approx(sd / 10)
    assert "at bound" in fit.summary()
    derived = fit.derive(lambda p: (p["mean"] + p["sd"], 2 * p["sd"]))
    assert_allclose(derived.std_errors, (np.nan, sd / 5))


@pytest.mark.parametrize(
    "bounds, expected",
    [
        ((None, 0.5), [0.5, 0.25]),
        (([-1, 0.5], np.array([0.5, 2])), [0.5, 0.5]),
        ([(None, 0.5), (0.5, None)], [0.5, 0.5]),
        ([(0.5, 0.5), None], [0.5, 0.25]),
    ],
)
def test_forms_of_bounds(bounds, expected):
    fit = wg.minimize(rosenbrock, np.array([0.5, 0.5]), 1.0, bounds)
    assert fit.converged
    assert_allclose(fit.params, expected)


def test_unidentified_parameters_are_named_and_the_rest_keep_their_errors():
    def loss(p, y):
        return normal_loss({"mean": p["a"] * p["b"], "sd": p["sd"]}, y)

    fit = failed(loss, {"a": 1.0, "b": 2.0, "sd": 1.0, "unused": 0.0}, Y)
    assert fit.unidentified == ["a", "b", "unused"] and "a, b, unused" in fit.message
    assert_allclose(list(fit.std_errors.values()), [np.nan, np.nan, EXACT_ERRORS["sd"], np.nan])


@pytest.mark.parametrize("y", [[0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 1, 1]], ids=["complete", "partial"])
def test_separation_is_not_success(y):
    X = np.array([[1.0, 0]] * 3 + [[1, 1]] * 3)
    fit = failed(compared.logistic_loss, np.zeros(2), (X, np.array(y, float)))
    assert "p[1]" in fit.message and np.isnan(fit.std_errors[1])


def test_a_saddle_is_left_or_named():
    fit = wg.minimize(lambda p: p[0] ** 2 + (p[1] ** 2 - 1) ** 2, np.array([1.0, 0.0]))
    assert_allclose(np.abs(fit.params), [0, 1], atol=1e-9)
    fit = failed(lambda p: p["x"] ** 2 - p["y"] ** 2, {"x": 1.0, "y": 0.0})
    assert "indefinite in y" in fit.message and np.isnan(fit.covariance).all()


def test_a_minimum_without_curvature_has_no_error():
    fit = wg.minimize(lambda p: (p["a"] - 1) ** 4 + 0.5 * p["b"] ** 2, {"a": 3.0, "b": 1.0})
    assert fit.params["a"] == pytest.approx(1) and "for a: the Hessian is singular" in fit.message
    assert_allclose([fit.std_errors["a"], fit.std_errors["b"]], [np.nan, 1])
    assert "curvature in c" in failed(lambda p: np.sqrt(p["c"]), {"c": 3.3}, (), (0, None)).message


def test_no_minimum_is_not_success():
    assert "slope" in failed(lambda p: p["slope"], {"slope": 0.0}).message
    assert "rate" in failed(lambda p: np.exp(p["rate"]), {"rate": 0.0}).message
    fit = failed(rosenbrock, np.array([-1.2, 1.0]), 1.0, max_evaluations=5)
    assert "max_evaluations" in fit.message and np.isnan(fit.std_errors).all()


def test_many_parameters_need_no_hessian():
    weights = np.geomspace(1, 1000, 3000)
    fit = wg.minimize(lambda x: np.sum(weights * np.cosh(x - 2)), np.zeros(3000), (), (None, 3))
    assert fit.converged and np.isnan(fit.std_errors).all()
    assert_allclose(fit.params, 2, rtol=1e-7)
    assert len(pickle.dumps(fit)) < 1e6


def test_a_custom_gradient_that_cannot_be_differentiated_again():
    @wg.custom_gradient(lambda g, ans, x: g * np.vectorize(math.sinh)(np.frombuffer(x.tobytes())))
    def cosh(x):
        return np.cosh(x)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UncompiledWarning)
        fit = wg.minimize(lambda x: np.sum(cosh(x - 2)), np.zeros(2))
    assert fit.converged and "differences" in fit.message
    assert_allclose([fit.params, fit.std_errors], [[2, 2], [1, 1]], rtol=1e-6)


def test_uncompilable_code_runs_with_one_notice():
    def loss(p, y):
        return normal_loss(p, y) + eval("0")

    with pytest.warns(UncompiledWarning, match="test_minimize.py") as notices:
        assert_exact(wg.minimize(loss, {"mean": 0.0, "sd": 1.0}, Y))
    assert len(notices) == 1


def test_ctrl_c_keeps_the_best_point():
    calls = []

    @wg.uncompiled
    def interrupt(value):
        calls.append(value)
        if len(calls) == 12:
            raise KeyboardInterrupt

    def loss(x):
        value = rosenbrock(x)
        interrupt(wg.value_of(value))
        return value

    fit = failed(loss, np.array([-1.2, 1.0]))
    assert "interrupted" in fit.message
    assert fit.value == min(calls[:-1]) == pytest.approx(rosenbrock(fit.params))


def test_delta_method_pickling_and_progress(capsys):
    fit = wg.minimize(wg.jit(normal_loss), {"mean": 0.0, "sd": 1.0}, Y, progress=True)
    assert "evaluations" in capsys.readouterr().err
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.summary() == fit.summary()
    derived = copy.derive(lambda p, k: {"z": p["mean"] + k * p["sd"], "a": p["sd"] ** 2}, 2.0)
    mean, sd = EXACT_ERRORS.values()
    assert derived.value["a"] == pytest.approx(Y.var())
    expected = {"z": np.hypot(mean, 2 * sd), "a": 2 * Y.std() * sd}
    assert derived.std_errors == pytest.approx(expected)
    assert fit.interval()[1]["mean"] == pytest.approx(Y.mean() + 1.959964 * mean)


@pytest.mark.parametrize(
    "start, bounds, text",
    [
        ({"mean": 0, "sd": -1}, None, "loss is nan at the start"),
        ({"mean": np.nan, "sd": 1}, None, "not finite at mean"),
        ({"mean": "0", "sd": 1}, None, "mean must be a real number"),
        ({"mean": 0, "sd": 1}, {"sigma": (0, 1)}, "'sigma'"),
        ({"mean": 0, "sd": 1}, {"sd": (2, 3)}, "outside the bounds at sd"),
        ({"mean": 0, "sd": 1}, {"sd": (3, 0)}, "low <= high for sd"),
        ({"mean": 0, "sd": 1}, {"sd": 0}, "bounds of sd must be a"),
        ({"mean": 0, "sd": 1}, [(0, 1), (0, 1)], "must mirror"),
        (np.ones(2), ((0, 1), (2, 3)), "ambiguous"),
        ({}, None, "no parameters"),
    ],
)
def test_bad_input_is_named(start, bounds, text):
    with pytest.raises((ValueError, TypeError), match=text):
        wg.minimize(normal_loss, start, Y, bounds)


def test_a_value_with_something_else_is_not_summed():
    with pytest.raises(TypeError, match="one number, or an array of terms"):
        wg.minimize(lambda x: (x**2, 2 * x), 1.0)


def test_scipys_bounds():
    box = optimize.Bounds([0, 0], [0.5, 3])
    fit = wg.minimize(lambda p: np.sum((p - 1) ** 2), np.zeros(2), bounds=box)
    assert fit.params == pytest.approx([0.5, 1]) and fit.at_bound == ["p[0]"]


def test_pandas_data_compiles():
    import pandas as pd

    def loss(p, data):
        return ((data.y - p["a"] * data.x) ** 2).sum()

    data = pd.DataFrame({"x": [1, 2, 3], "y": [2.0, None, 6.0]})
    with warnings.catch_warnings(action="error"):
        assert wg.minimize(loss, {"a": 0.0}, data).params["a"] == pytest.approx(2)
