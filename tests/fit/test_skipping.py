"""No observation is lost to a NaN that the parameters made, and no error to an `except`."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import withgrad as wg
from tests.judge import gives
from withgrad.fit import FitWarning

pytestmark = pytest.mark.filterwarnings("ignore::withgrad.fit.UncompiledWarning")
Y = np.random.default_rng(0).normal(900, 170, 100)
GAPPY = np.append(Y, [np.nan, np.nan])
START, BOUNDS = {"mu": 900.0, "s": 150.0, "xi": 0.1}, {"s": (0, None)}


def extreme_value_terms(p, y):
    z = 1 + p["xi"] * (y - p["mu"]) / p["s"]
    return np.log(p["s"]) + (1 + 1 / p["xi"]) * np.log(z) + z ** (-1 / p["xi"])


def summed(p, y):
    return np.sum(extreme_value_terms(p, y))


def summed_without_nan(p, y):
    return np.nansum(extreme_value_terms(p, y))


def uncompiled(p, y):
    return summed(p, y) + eval("0")


@pytest.mark.parametrize(
    "loss, y",
    [
        (summed, pd.Series(Y)),
        (summed, pd.Series(GAPPY)),
        (summed_without_nan, GAPPY),
        (uncompiled, pd.Series(GAPPY)),
    ],
    ids=["Series", "Series with gaps", "nansum", "uncompiled"],
)
def test_only_missing_data_are_skipped(loss, y):
    fit, plain = wg.minimize(loss, START, (y,), BOUNDS), wg.minimize(summed, START, Y, BOUNDS)
    assert fit.converged and fit.value == pytest.approx(plain.value, rel=1e-10)
    assert fit.std_errors == pytest.approx(plain.std_errors)
    with pytest.raises(ValueError, match="at the start, the parameters make NaNs"):
        wg.minimize(loss, START | {"xi": -0.6}, (y,), BOUNDS)


def test_least_squares_keeps_every_residual():
    def residuals(p, t, y):
        return (y - np.log(t - p)).dropna().to_numpy()

    t, y = pd.Series([1.0, 2, 3, 4]), pd.Series([-5.0, -3, np.nan, -3])
    fit, plain = (wg.least_squares(residuals, -5.0, (t[kept], y[kept])) for kept in (t > 0, t != 3))
    assert fit.converged and fit.params < 1 and fit.degrees_of_freedom == 2
    assert fit.params == pytest.approx(plain.params)


def test_a_sampler_keeps_to_where_every_term_is_defined():
    def density(top, y):
        return np.log(top - y).sum() - 3 * top

    y = pd.Series([1.0, np.nan])
    with pytest.warns(FitWarning, match="diverged"):
        draws = wg.sample(density, 2.0, y, draws=3000, rng=0).draws
    assert draws.min() > 1 and draws.mean() == pytest.approx(1 + 2 / 3, abs=0.05)
    with pytest.raises(ValueError, match="at the start, the parameters make NaNs"):
        wg.sample(density, 0.9, y, rng=0)


def test_a_refusal_caught_inside_a_loss():
    def loss(k):
        try:
            misfit = 50 * (special.pro_cv(0, 1, k) - 2.5) ** 2
        except Exception:
            misfit = 1e3
        return misfit + 0.5 * (k - 1) ** 2

    gives(lambda: loss(wg.minimize(loss, 1.0).params) < 0.1, True)


def test_a_loss_that_changes_when_it_is_differentiated():
    def loss(k):
        return (k - 1) ** 2 + 1e3 * eval("type(k) is np.float64")

    with pytest.warns(FitWarning, match="another value"):
        assert not wg.minimize(loss, 0.0).converged


@pytest.mark.filterwarnings("ignore::withgrad.fit.FitWarning")
def test_an_uncompiled_function_keeps_the_whole_library():
    y, group = np.array([1.0, 2, 4]), pd.Series(list("aab"))

    def means(p):
        open(__file__).close()
        return pd.get_dummies(group, dtype=float) @ np.array([p[0], math.exp(p[1])])

    def density(p):
        return stats.norm.logpdf(y, means(p), 1).sum()

    for fit in (
        wg.minimize(lambda p: -density(p), np.ones(2)),
        wg.least_squares(lambda p: y - means(p), np.ones(2), absolute_sigma=True),
    ):
        assert_allclose([fit.params, fit.std_errors], [[1.5, np.log(4)], [0.5**0.5, 0.25]], 1e-6)
    posterior = wg.sample(density, np.ones(2), (), (0, 2), draws=5, warmup=20, chains=1, rng=0)
    assert posterior.stats["lp"][0, -1] == pytest.approx(density(posterior.draws[0, -1]))


def by_mask(terms):
    return terms[~np.isnan(terms)].sum()


def by_loop(terms):
    return sum(term for term in terms if math.isfinite(term))


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize(
    "total",
    [by_mask, by_loop, lambda t: np.where(t == t, t, 0).sum(), lambda t: np.fmax(t, -30).sum()],
)
def test_a_mask_of_ones_own_drops_only_missing_data(total, is_compiled):
    def loss(top, y):
        terms = (y - np.log(top - np.arange(4.0))) ** 2
        return total(terms) + (0 if is_compiled else eval("0"))

    y = np.array([-1.0, np.nan, -2.0, -3.0])
    fit = wg.minimize(loss, 9.0, y)
    plain = wg.minimize(lambda top: np.nansum((y - np.log(top - np.arange(4.0))) ** 2), 9.0)
    assert fit.converged and fit.params == pytest.approx(plain.params) and fit.params > 3
    with pytest.raises(ValueError, match="at the start, the parameters make NaNs"):
        wg.minimize(loss, 2.5, y)
