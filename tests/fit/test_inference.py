"""What follows an estimate: robust errors, comparisons, profiles, reports and several starts."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import withgrad as wg
from withgrad.fit import Covariance, FitWarning, Simplex, SumToZero

RNG = np.random.default_rng(0)
NAMES = ["const", "age", "<b>$x$ & y"]
X = np.column_stack([np.ones(120), RNG.normal(size=(120, 2))])
FIRM = RNG.integers(0, 10, 120)
Y = 1.0 * RNG.poisson(np.exp(X @ [0.5, 0.3, 0] + RNG.normal(0, 0.4, 10)[FIRM]))
ZEROS = pd.Series(0.0, NAMES)
CUTOFF = stats.chi2.ppf(0.95, 1) / 2


def poisson_loss(b, X, y):
    eta = X @ b
    return np.exp(eta) - y * eta + special.gammaln(y + 1)


def residuals(b, X, y):
    return y - X @ b


@pytest.fixture(scope="module")
def poisson():
    return wg.minimize(poisson_loss, ZEROS, (X, Y))


@pytest.fixture(scope="module")
def line():
    return wg.least_squares(residuals, ZEROS, (X, Y))


def ends(rise, estimate, low, high):
    """Where a function of one number reaches the cut-off, on each side."""
    return [optimize.brentq(lambda v: rise(v) - CUTOFF, estimate, end) for end in (low, high)]


def test_robust_errors_are_the_sandwich(poisson, line):
    mean = np.exp(X @ poisson.params)
    for fit, weights, errors in (poisson, mean, Y - mean), (line, 1, Y - X @ line.params):
        pulls = errors[:, None] * X @ np.linalg.inv(X.T * weights @ X)
        sums = np.eye(10)[FIRM].T @ pulls
        assert_allclose(fit.robust().covariance, pulls.T @ pulls, 1e-6)
        for labels in FIRM, [f"firm {k}" for k in FIRM], pd.Series(FIRM, dtype="category"):
            assert_allclose(fit.robust(labels).covariance, 10 / 9 * sums.T @ sums, 1e-6)
        assert "10 clusters" in fit.robust(FIRM).summary() and "sandwich" not in fit.summary()
        doubled = fit.robust().derive(lambda b: 2 * b["age"])
        assert_allclose(doubled.std_errors, 2 * fit.robust().std_errors["age"])


@pytest.mark.long
def test_results_match_statsmodels(poisson, line):
    import statsmodels.api as sm

    by_firm = {"groups": FIRM, "use_correction": False}
    for fit, model in (poisson, sm.Poisson(Y, X)), (line, sm.OLS(Y, X)):
        theirs, frame = model.fit(), fit.to_frame()
        assert_allclose(frame[["z", "p"]].T, [theirs.tvalues, theirs.pvalues], 1e-4)
        assert_allclose(frame[["low", "high"]], theirs.conf_int(), 1e-5)
        assert_allclose(fit.aic, theirs.aic + 2 * (fit is line))  # which counts the noise
        assert_allclose(fit.robust().std_errors, model.fit(cov_type="HC0").bse, 1e-6)
        clustered = model.fit(cov_type="cluster", cov_kwds=by_firm).bse
        assert_allclose(fit.robust(FIRM).std_errors, np.sqrt(10 / 9) * clustered, 1e-6)


def test_robust_errors_of_shares():
    def loss(w, k):
        return -2 * np.log(w[k])  # the factor misleads the usual errors alone

    fit = wg.minimize(loss, np.ones(3) / 3, (np.repeat([0, 1, 2], [10, 25, 5]),), Simplex())
    assert_allclose(fit.robust().std_errors, np.sqrt(fit.params * (1 - fit.params) / 40), 1e-6)


def test_pandas_terms_skip_missing_data_and_meet_clusters_by_index():
    y = pd.Series([1, 2, np.nan, 4, 7], list("abcde"))
    fit = wg.minimize(lambda mean: 0.5 * (y - mean) ** 2, 0.0)
    assert fit.observations == 4
    assert_allclose(fit.robust().std_errors, np.sqrt(21) / 4)
    firm = pd.Series([0, 0, None, 1, 1], y.index)
    for labels in firm, firm[list("adbec")], [0, 0, None, 1, 1]:
        assert_allclose(fit.robust(labels).std_errors, 2)
    with pytest.raises(ValueError, match="index of cluster"):
        fit.robust(firm.reset_index(drop=True))


def test_masked_terms_are_left_out():
    y = np.ma.masked_invalid([1, 2, np.nan, 4, 7])
    fit = wg.minimize(lambda mean: 0.5 * (y - mean) ** 2, 0.0)
    assert_allclose([fit.params, fit.std_errors, fit.observations], [3.5, 0.5, 4])


def test_refusals(poisson):
    table = wg.minimize(lambda x: (x - X) ** 2, 0.0)
    summed = wg.minimize(lambda x: (x - 1) ** 2, 0.0)
    y = Y.copy()
    stale = wg.minimize(poisson_loss, ZEROS, (X, y))
    y[0] += 1
    for call, text in [
        (summed.robust, "one term for each observation"),
        (table.robust, "a vector with one term"),
        (lambda: table.bic, "number of observations"),
        (lambda: poisson.profile(lambda b: np.outer(b, b)), "one finite number"),
        (lambda: summed.bic, "number of observations"),
        (lambda: poisson.robust(FIRM[1:]), "119 labels, but the loss has 120"),
        (lambda: poisson.robust(np.zeros(120)), "two clusters"),
        (lambda: poisson.robust(np.where(FIRM, FIRM, np.nan)), "none missing"),
        (lambda: poisson.profile("height"), "no parameter is named 'height'"),
        (lambda: poisson.profile(lambda b: b), "one finite number"),
        (lambda: poisson.lr_test(poisson), "fewer free parameters"),
        (lambda: poisson.lr_test(summed), "fits better"),
        (lambda: poisson.lr_test(wg.minimize(poisson_loss, ZEROS, (X[1:], Y[1:]))), "same data"),
        (pickle.loads(pickle.dumps(poisson)).robust, "pickled"),
        (stale.robust, "changed since the fit"),
        (lambda: wg.minimize(np.square, 1.0, starts=0), "starts must be"),
        (lambda: wg.minimize(np.square, 1.0, bounds=(0, 2), starts=[3.0]), "outside the bounds"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
    with pytest.warns(FitWarning, match="no use of the robust errors"):
        poisson.robust().profile("age")


def test_comparing_models(poisson, line):
    held = dict.fromkeys(NAMES[1:], (0, 0))
    value = -stats.poisson.logpmf(Y, np.exp(X @ poisson.params)).sum()
    assert_allclose([poisson.aic, poisson.bic], 2 * value + 3 * np.array([2, np.log(120)]))
    test = poisson.lr_test(wg.minimize(poisson_loss, ZEROS, (X, Y), held))
    statistic = -2 * (stats.poisson.logpmf(Y, Y.mean()).sum() + value)
    assert_allclose([test.statistic, test.df, test.pvalue], [statistic, 2, np.exp(-statistic / 2)])

    value = -stats.norm.logpdf(Y, X @ line.params, np.sqrt(line.value / 120)).sum()
    assert_allclose([line.aic, line.bic], 2 * value + 4 * np.array([2, np.log(120)]))
    test = line.lr_test(wg.least_squares(residuals, ZEROS, (X, Y), held))
    assert_allclose(test[:2], [120 * np.log(120 * Y.var() / line.value), 2])


def test_a_frame_has_labels_and_tests(poisson, line):
    for fit, law in (poisson, stats.norm), (line, stats.t(117)):
        frame, b, errors = fit.to_frame(0.9), fit.params, fit.std_errors
        assert list(frame.index) == list(b.index) == list(errors.index) == fit.names == NAMES
        assert list(frame) == ["estimate", "std_error", "z", "p", "low", "high"]
        z, width = b / errors, law.ppf(0.95) * errors
        assert_allclose(frame.T, [b, errors, z, 2 * law.sf(abs(z)), b - width, b + width])
        assert f"{z['age']:.2f}" in fit.summary() and f"{frame.p['age']:.2g}" in fit.summary()


def test_a_notebook_shows_names_as_text(poisson):
    for shown in poisson, poisson.summary(), poisson.derive(np.exp):
        page = ElementTree.fromstring(shown._repr_html_())
        assert [row[0].text for row in page.find("table/tbody")] == NAMES
        assert page.find(".//b") is None and "mathjax_ignore" in page.get("class")


def test_profiles_with_other_parameters_refitted(tmp_path):
    def loss(p, y):
        return np.log(p["sd"]) + 0.5 * ((y - p["mean"]) / p["sd"]) ** 2

    y = Y[:8]
    fit = wg.minimize(loss, {"mean": 0, "sd": 1}, (y,), {"sd": (0, None)})
    width = y.std() * np.sqrt(np.expm1(stats.chi2.ppf(0.9, 1) / 8))
    assert_allclose(fit.profile("mean").interval(0.9), [y.mean() - width, y.mean() + width], 1e-6)

    def deviance(sd):
        return 8 * (np.log(sd**2 / y.var()) + y.var() / sd**2 - 1)

    expected = np.array(ends(lambda sd: deviance(sd) / 2, y.std(), 0.1, 100))
    assert_allclose(fit.profile(lambda p: p["sd"] ** -2).interval(), expected[::-1] ** -2, 1e-6)
    (ax,) = fit.profile("sd").plot(tmp_path / "sd.svg").axes
    sds, rises = ax.lines[0].get_data()
    assert_allclose(rises, deviance(sds), atol=1e-6)
    assert sds[0] < expected[0] and sds[-1] > expected[1] and ax.get_xlabel() == "sd"
    assert_allclose([mark.get_xdata()[0] for mark in ax.lines[2:]], expected, 1e-6)
    assert (tmp_path / "sd.svg").stat().st_size


def test_a_linear_models_profile_is_students_interval(line):
    assert_allclose(line.profile("age").interval(), [end["age"] for end in line.interval()], 1e-6)


def test_a_profile_from_an_edge():
    fit = wg.minimize(lambda w: -np.log(w[:2]) @ [5.0, 15.0], np.ones(3) / 3, bounds=Simplex())
    assert_allclose(fit.profile("p[2]").interval(), [0, -np.expm1(-CUTOFF / 20)], 1e-6)


@pytest.mark.filterwarnings("ignore:Not converged", "ignore:the profile rests")
@pytest.mark.parametrize("low", [None, 0])
def test_a_profile_from_infinity(low):
    def separated(slope):
        return np.sum(np.logaddexp(0, -slope * np.arange(1.0, 6)))

    end = optimize.brentq(lambda slope: separated(slope) - CUTOFF, 0, 9)
    fit = wg.minimize(separated, 0.0, bounds=(low, None))
    assert_allclose(fit.profile("p").interval(), [end, np.inf], 1e-5)


def normal_means(p, means):
    return 0.5 * (p - means) ** 2


def test_a_ratios_profile_stays_in_its_valley():
    fit = wg.minimize(normal_means, np.ones(2), (np.array([5.0, 1.0]),))
    fieller = np.roots([1 - 2 * CUTOFF, -10, 25 - 2 * CUTOFF]).max()
    assert_allclose(fit.profile(lambda p: p[0] / p[1]).interval(), [fieller, np.inf], 1e-6)


@pytest.mark.parametrize("mean", [0, 1e-12, 1e-3])
def test_profiles_of_quantities_with_no_slope(mean):
    fit, end = wg.minimize(normal_means, np.ones(2), (np.array([mean, 1.0]),)), (2 * CUTOFF) ** 0.5
    assert_allclose(
        fit.profile(lambda p: p[0] ** 3).interval(), (mean + np.array([-end, end])) ** 3, 1e-6
    )
    assert_allclose(fit.profile(lambda p: abs(p[0])).interval(), [0, mean + end], 1e-6, 1e-6)


def test_reml_is_compared_only_with_its_like():
    def joint(p, X):
        rows = stats.norm.logpdf(Y, X @ p["b"] + p["u"][FIRM], p["sd"][0])
        return -np.sum(rows) - np.sum(stats.norm.logpdf(p["u"], 0, p["sd"][1]))

    def fitted(random, X=X, least=0.01, most=None):
        start = {"b": np.zeros(X.shape[1]), "u": np.zeros(10), "sd": np.ones(2)}
        return wg.minimize(joint, start, (X,), {"sd": [(0.01, None), (least, most)]}, random=random)

    ml, reml = fitted("u"), fitted(["u", "b"])
    for larger, smaller in (ml, reml), (reml, ml):
        with pytest.raises(ValueError, match="one fit estimates b and the other integrates"):
            larger.lr_test(smaller)
    assert reml.lr_test(fitted(["u", "b"], X, 9, 9)).df == 1
    with pytest.warns(FitWarning, match="different numbers of b"):
        reml.lr_test(fitted(["u", "b"], X[:, :2], 9, 9))


def test_a_profile_that_finds_a_better_fit_says_so():
    fit = wg.minimize(lambda x: (x * x - 1) ** 2 + 0.5 * x, 1.0)
    with pytest.raises(ValueError, match="the fit is not the best"):
        fit.profile("p").interval()


def test_random_effects_agree_with_the_integrated_model():
    rng = np.random.default_rng(1)
    Z = np.column_stack([np.ones(5), np.arange(5.0) - 2])
    y = rng.multivariate_normal([1, 2], [[4, 1], [1, 2]], 15) @ Z.T + rng.normal(size=(15, 5))

    def joint(p):
        effects = stats.multivariate_normal.logpdf(p["u"], np.zeros(2), p["S"])
        return -np.sum(stats.norm.logpdf(y, (p["b"] + p["u"]) @ Z.T)) - np.sum(effects)

    start = {"b": np.zeros(2), "S": np.eye(2), "u": np.zeros((15, 2))}
    fit = wg.minimize(joint, start, bounds={"S": Covariance()}, random="u")

    # Each group's own estimates are normal, with a covariance of S and the noise's share.
    own, noise = np.linalg.lstsq(Z, y.T)[0], np.linalg.inv(Z.T @ Z)
    total = np.cov(own, bias=True)
    assert_allclose(fit.params["S"], total - noise, 1e-5)
    variances = (total**2 + np.outer(np.diag(total), np.diag(total))) / 15
    assert_allclose(fit.std_errors["S"], np.sqrt(variances), 1e-3)
    assert list(fit.to_frame().index[:3]) == ["b[0]", "b[1]", "S[0, 0]"]
    assert_allclose(fit.aic, 2 * fit.value + 10)

    def rise(sd):
        ratio = total[1, 1] / (sd**2 + noise[1, 1])
        return 7.5 * (ratio - 1 - np.log(ratio))

    profile = fit.profile(lambda p: np.sqrt(p["S"][1, 1]))
    assert_allclose(profile.interval(), ends(rise, profile.estimate, 0, 100), 1e-5)
    with pytest.raises(ValueError, match="random effects, which have no profile"):
        fit.profile("u[0, 0]")


def test_random_effects_that_sum_to_zero():
    y = Y[:6]

    def joint(p):
        return 0.5 * np.sum((y - p["mean"] - p["u"]) ** 2 + p["u"] ** 2)

    fit = wg.minimize(joint, {"mean": 0, "u": np.zeros(6)}, bounds={"u": SumToZero()}, random="u")
    assert_allclose(fit.params["u"], (y - y.mean()) / 2, atol=1e-7)
    assert_allclose(
        [fit.std_errors["mean"], *fit.std_errors["u"]], np.sqrt([2, *[5] * 6]) / 12**0.5, 1e-5
    )


@pytest.mark.parametrize("bounds", [None, (-3, 30)])
def test_several_starts_report_each_optimum(bounds):
    def wells(x):
        return 5 * (x * x - 1) ** 2 + x

    low, _, high = np.sort(np.roots([20, 0, -20, 1]))
    for starts in [-2.0, 2.0], 24:
        fit = wg.minimize(wells, 1.0, bounds=bounds, starts=starts)
        assert_allclose([found.params for found in fit.optima], [low, high], 1e-6)
        assert fit is fit.optima[0] and "2 distinct optima" in fit.message
        count = 3 if starts != 24 else 24
        assert sum(found.times_found for found in fit.optima) == count


def test_several_starts_cover_a_range_of_frequencies():
    t = np.linspace(0, 1, 50)
    y = np.sin(40 * t) + np.random.default_rng(0).normal(0, 0.01, 50)
    fit = wg.least_squares(lambda f: y - np.sin(f * t), 1.0, bounds=(0, 50), starts=20)
    assert abs(fit.params - 40) < 0.02 and len(fit.optima) > 3
