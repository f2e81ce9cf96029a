import math

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import withgrad as wg
from withgrad.fit import FitWarning

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
T = np.linspace(1, 3, 30)
X = np.vander(T, 3)
Y = X @ [1, -2, 3] + np.random.default_rng(0).normal(0, 0.1, 30)


def linear(beta, X, y):
    return y - X @ beta


def test_agrees_with_ordinary_regression():
    fit, ols = wg.least_squares(linear, np.zeros(3), (X, Y)), sm.OLS(Y, X).fit()
    assert fit.converged and fit.value == pytest.approx(ols.ssr)
    assert_allclose(fit.params, ols.params)
    assert_allclose(fit.covariance, ols.cov_params())
    assert_allclose(np.transpose(fit.interval(0.9)), ols.conf_int(0.1))
    assert_allclose(fit.derive(lambda beta: X @ beta).std_errors, ols.get_prediction().se_mean)
    known = wg.least_squares(linear, np.zeros(3), (X, Y), absolute_sigma=True)
    assert_allclose(known.covariance, np.linalg.inv(X.T @ X))


@pytest.mark.parametrize("first, error", [((None, 0), np.nan), ((0, 0), 0)])
def test_a_bound_or_fixed_parameter_drops_out(first, error):
    fit = wg.least_squares(linear, np.zeros(3), (X, Y), [first, None, None])
    ols = sm.OLS(Y, X[:, 1:]).fit()
    assert fit.converged
    assert_allclose(fit.params, [0, *ols.params])
    assert_allclose(fit.std_errors, [error, *ols.bse])


def test_collinear_columns_are_named():
    with pytest.warns(FitWarning, match=r"p\[1\], p\[3\] unidentified"):
        fit = wg.least_squares(linear, np.zeros(4), (np.column_stack([X, 3 * T]), Y))
    errors = sm.OLS(Y, X).fit().bse
    assert_allclose(fit.std_errors, [errors[0], np.nan, errors[2], np.nan])


def test_too_few_residuals_give_no_errors():
    fit = wg.least_squares(linear, np.zeros(3), (X[::10], Y[::10]))
    assert fit.converged and np.isnan(fit.std_errors).all() and "no more residuals" in fit.message
    with pytest.warns(FitWarning, match="unidentified"):
        wg.least_squares(linear, np.zeros(3), (X[:2], Y[:2]))


def test_exact_data_with_a_zero_coefficient():
    fit = wg.least_squares(linear, np.ones(3), (X, X @ [1.0, 0, 3]))
    assert fit.converged
    assert_allclose(fit.params, [1, 0, 3], atol=1e-10)


def test_a_list_of_residuals_and_steps_outside_the_domain():
    def residuals(p):
        return [math.log(p["rate"] * t) - math.log(0.01 * t) for t in (1.0, 2.0)]

    fit = wg.least_squares(residuals, {"rate": 50})
    assert fit.converged and fit.params["rate"] == pytest.approx(0.01)


def test_missing_data_are_named():
    with pytest.raises(ValueError, match="residual 29 is nan"):
        wg.least_squares(linear, np.zeros(3), (X, np.where(T == 3, np.nan, Y)))
