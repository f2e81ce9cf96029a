"""Fits whose optimum is on a bound, at infinity, or hidden behind a flat place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import withgrad as wg
from benchmarks.fit import logistic_loss
from withgrad.fit import FitWarning

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def unidentified(names, *args, fit=wg.minimize):
    with pytest.warns(FitWarning, match="unidentified"):
        found = fit(*args)
    assert found.unidentified == names and not found.converged
    return found


@pytest.mark.parametrize(
    "size, bounds",
    [(np.exp, None), (np.positive, (0, None)), (np.reciprocal, (0, None))],
    ids=["log", "size", "dispersion"],
)
def test_counts_with_no_overdispersion(size, bounds):
    def loss(p, y):
        mean, k = np.exp(p[0]), size(p[1])
        return -stats.nbinom.logpmf(y, k, k / (k + mean)).sum()

    for seed in range(3, 6):
        y = np.random.default_rng(seed).binomial(20, 0.2, 200)
        fit = unidentified(["p[1]"], loss, np.ones(2), y, bounds)
        assert fit.value == pytest.approx(-stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-3)
        assert_allclose(fit.std_errors, [y.sum() ** -0.5, np.nan], rtol=1e-4)


def test_tails_no_heavier_than_the_normal():
    def loss(p, z):
        return -stats.t.logpdf(z, p[2], p[0], p[1]).sum()

    z = np.random.default_rng(1).uniform(-1, 1, 200)
    fit = unidentified(["p[2]"], loss, np.ones(3), z, [None, (0, None), (0, None)])
    assert_allclose(fit.std_errors, z.std() / np.sqrt([200, 400, np.nan]), rtol=1e-4)


def shares(a):
    return special.softmax(np.append(0.0, a))


@pytest.mark.parametrize(
    "counts, names", [([30, 20, 0], ["p[1]"]), ([0, 30, 20], ["p[0]", "p[1]"])]
)
def test_shares_beside_an_empty_cell(counts, names):
    def loss(a, counts):
        return -special.xlogy(counts, shares(a)).sum()

    fit = unidentified(names, loss, np.zeros(2), np.array(counts))
    expected = np.where(counts, np.sqrt(0.24 / 50), np.nan)
    assert_allclose(fit.derive(shares).std_errors, expected, rtol=1e-5)


def test_complete_separation():
    def loss(p, t):
        return np.sum(np.logaddexp(0, -np.sign(t - 2) * (p[0] + p[1] * t)))

    fit = unidentified(["p[0]", "p[1]"], loss, np.zeros(2), np.linspace(0, 4, 40))
    assert np.isnan(fit.std_errors).all()


def test_a_staircase_is_followed_down_to_the_edge_of_its_lowest_step():
    with pytest.warns(FitWarning, match="Not converged"):
        fit = wg.minimize(lambda p: (np.round(p, 3) - 2) ** 2 + 0.001 * p**2, 0.0)
    assert_allclose(fit.params, 1.9975, atol=1e-3)


def test_separation_of_the_reference_group():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(80), rng.normal(size=80), np.arange(80) >= 10])
    y = 1.0 * ((rng.random(80) < special.expit(X[:, 1])) | (X[:, 2] == 0))
    fit = unidentified(["p[0]", "p[2]"], logistic_loss, np.zeros(3), (X, y))
    inverse = np.linalg.inv
    rest, chance = X[10:, :2], special.expit(X[10:] @ fit.params)
    expected = np.sqrt(np.diag(inverse(rest.T * chance * (1 - chance) @ rest)))
    found = fit.derive(lambda b: (b[0] + b[2], b[1], b[0] + b[1])).std_errors
    assert_allclose(found, [*expected, np.nan], rtol=1e-5)


def test_a_product_of_unidentified_parameters_has_an_error():
    def loss(p, y):
        return np.sum((y - p[0] * p[1]) ** 2) / 8

    fit = unidentified(["p[0]", "p[1]"], loss, np.ones(2), np.linspace(0, 2.04, 50))
    found = fit.derive(lambda p: (p[0] * p[1], p[0] + 2 * p[1])).std_errors
    assert_allclose(found, [2 / 50**0.5, np.nan])


def test_a_bound_on_which_the_loss_is_undefined():
    def loss(p, hits):
        return -np.sum(hits * np.log(p) + (10 - hits) * np.log(1 - p))

    fit = wg.minimize(loss, np.full(3, 0.5), np.array([0.0, 3, 10]), (0, 1))
    assert fit.converged and fit.at_bound == ["p[0]", "p[2]"]
    assert_allclose(fit.params, [0, 0.3, 1], atol=1e-9)
    assert_allclose(fit.std_errors, [np.nan, 0.021**0.5, np.nan])
    with pytest.warns(FitWarning, match="Not converged"):  # this falls without limit
        wg.minimize(loss, np.full(3, 0.5), np.array([-1.0, 3, 10]), (0, 1))


def test_a_flat_corner_is_not_a_minimum():
    """With a spread at 0 the correlation is free, and the loss falls once both move."""
    rng, days = np.random.default_rng(1), np.column_stack([np.ones(10), np.arange(10.0)])
    y = (rng.normal(size=(18, 2)) * [24, 6] + [250, 10]) @ days.T + rng.normal(0, 25, (18, 10))

    def loss(p):
        both = p["rho"] * p["sd"][0] * p["sd"][1]
        cov = days @ np.array([[p["sd"][0] ** 2, both], [both, p["sd"][1] ** 2]]) @ days.T
        cov = cov + p["sigma"] ** 2 * np.eye(10)
        return -stats.multivariate_normal.logpdf(y, days @ p["beta"], cov).sum()

    def fit(sd, rho):
        start = {"beta": np.array([250.0, 10]), "sd": np.array(sd), "rho": rho, "sigma": 25.0}
        return wg.minimize(loss, start, (), {"sd": (0, None), "rho": (-1, 1), "sigma": (0, None)})

    best = fit([24.0, 6], 0.0).value
    for sd in [0.0, 6], [24.0, 0], [0.0, 0]:
        for rho in -1.0, 0.0, 1.0:
            assert fit(sd, rho).value == pytest.approx(best, rel=1e-10)


@pytest.mark.parametrize(
    "loss, start, bounds, least",
    [
        (lambda x: x**3 + x**4, 1.0, None, -27 / 256),
        (lambda p: -p[0] * p[1] * p[2], np.zeros(3), (0, 1), -1),
        (lambda x: (np.tanh(x) - 0.5) ** 2, 25.0, None, 0),
        (lambda x: (np.clip(x, 0, 1) - 0.5) ** 2, 3.0, None, 0),
        (lambda x: np.sum((x[1:] - 1) ** 2) + (x[0] ** 2 - 1) ** 2, np.zeros(2001), None, 0),
    ],
    ids=["inflection", "corner", "saturation", "plateau", "saddle with no Hessian"],
)
def test_a_zero_slope_does_not_stop_the_search(loss, start, bounds, least):
    fit = wg.minimize(loss, start, (), bounds)
    assert fit.converged and fit.value == pytest.approx(least, abs=1e-12)


def test_a_ridge_is_named_with_no_hessian():
    def loss(x):
        return np.sum((x[2:] - 1) ** 2) + (x[0] + x[1] - 1) ** 2

    unidentified(["p[0]", "p[1]"], loss, np.zeros(2001))


def test_steps_that_the_slope_does_not_show():
    def loss(p):
        return 10 * np.sum(np.arange(30) > p) + 0.5 * ((p - 20) / 10) ** 2

    with pytest.warns(FitWarning, match="Not converged"):
        assert wg.minimize(loss, 20.0).value < 1


def test_least_squares_leaves_a_peak():
    fit = wg.least_squares(lambda x: np.array([x, 1 - 10 * x * x]), 0.0)
    assert fit.converged and fit.params**2 == pytest.approx(0.095)


def test_intervals_stay_inside_their_bounds():
    fit = wg.minimize(lambda rate: 3 * rate - 2 * np.log(rate), 0.5, bounds=(0, 1))
    assert fit.interval(0.95) == (0, 1)
    assert_allclose(fit.interval(0.2), stats.norm.interval(0.2, 2 / 3, 2**0.5 / 3))
    assert "summed negative log likelihood" in fit.summary()


def test_one_flaw_is_seen_among_many_smooth_parameters():
    def stepped(p):
        return np.sum((p[1:] - 1) ** 2) + 1e3 * (np.round(p[0], 3) - 2) ** 2 + p[0] ** 2

    with pytest.warns(FitWarning, match="Not converged"):
        fit = wg.minimize(stepped, np.zeros(8))
    assert_allclose(fit.params[0], 1.9975, atol=1e-3)
