"""Laplace's method against closed forms, and against itself done densely by hand."""

import pickle
import tempfile

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special
from scipy.stats import multivariate_normal, norm, poisson

import withgrad as wg
from withgrad.fit import FitWarning, UncompiledWarning
from withgrad.fit.laplace import hessians
from withgrad.fit.laplace.marginal import Marginal
from withgrad.sparse import cholesky

pytestmark = pytest.mark.filterwarnings("error")
GROUPS, EACH = 20, 5
GROUP = np.repeat(np.arange(GROUPS), EACH)
START = {"mean": 0.0, "log_sd": 0.0, "log_sigma": 0.0, "u": np.zeros(GROUPS)}


def slopes(f, x, h=1e-4):
    return np.array([(f(x + d) - f(x - d)) / (2 * h) for d in h * np.eye(len(x))]).T


def assert_minimises(fit, marginal, rtol=1e-4):
    x, errors = fit.to_frame()[["estimate", "std_error"]].to_numpy().T
    hessian = slopes(lambda x: slopes(marginal, x, 1e-3), x, 1e-3)
    assert fit.converged, fit.message
    assert fit.value == pytest.approx(marginal(x), rel=1e-9)
    assert_allclose(slopes(marginal, x) * errors, 0, atol=rtol)
    assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(hessian))), rtol)


def one_way(p, y):
    prior = norm.logpdf(p["u"], 0, np.exp(p["log_sd"])).sum()
    return -prior - norm.logpdf(y, p["mean"] + p["u"][GROUP], np.exp(p["log_sigma"])).sum()


def mean_squares(y):
    table = y.reshape(GROUPS, EACH)
    return EACH * table.mean(axis=1).var(ddof=1), table.var(axis=1, ddof=1).mean()


@pytest.fixture(scope="module")
def y():
    rng = np.random.default_rng(0)
    return rng.normal(3 + rng.normal(0, 1.5, GROUPS)[GROUP], 0.7)


@pytest.fixture(scope="module")
def fit(y):
    return wg.minimize(one_way, START, y, random=["u"])


def test_a_normal_model_has_its_exact_marginal(fit, y):
    def marginal(x):
        covariance = np.exp(2 * x[1]) * (GROUP == GROUP[:, None]) + np.exp(2 * x[2]) * np.eye(100)
        return -multivariate_normal.logpdf(y - x[0], cov=covariance)

    assert fit.names == ["mean", "log_sd", "log_sigma"] and fit.covariance.shape == (3, 3)
    assert_minimises(fit, marginal)
    assert fit.aic == pytest.approx(2 * fit.value + 6)


def test_modes_and_derived_quantities_have_prediction_errors(fit, y):
    def variance(x):
        return 1 / (EACH * np.exp(-2 * x[2]) + np.exp(-2 * x[1]))

    def everything(x):
        sums = np.bincount(GROUP, y - x[0])
        return np.append(x, variance(x) * np.exp(-2 * x[2]) * sums)

    x = fit.to_frame()["estimate"].to_numpy()
    moves = slopes(everything, x)
    covariance = moves @ fit.covariance @ moves.T
    covariance[3:, 3:] += variance(x) * np.eye(GROUPS)
    assert_allclose(fit.params["u"], everything(x)[3:], atol=1e-8)
    assert_allclose(fit.std_errors["u"], np.sqrt(np.diag(covariance)[3:]), 1e-5)

    rows = np.random.default_rng(0).normal(size=(40, 3 + GROUPS))
    rows[:30, 3:] *= np.abs(rows[:30, 3:]) > 1.5
    mixed = fit.derive(lambda p: rows[:, 0] * p["mean"] + rows[:, 3:] @ p["u"])
    rows[:, 1:3] = 0
    assert_allclose(mixed.covariance, rows @ covariance @ rows.T, atol=1e-5)
    assert_allclose(mixed.std_errors, np.sqrt(np.diag(mixed.covariance)))


def test_naming_the_coefficients_gives_reml(y):
    between, within = mean_squares(y)
    fit = wg.minimize(one_way, START, y, random=["u", "mean"])
    assert np.exp(2 * fit.params["log_sigma"]) == pytest.approx(within)
    assert np.exp(2 * fit.params["log_sd"]) == pytest.approx((between - within) / EACH)
    assert fit.params["mean"] == pytest.approx(y.mean())
    assert fit.std_errors["mean"] == pytest.approx(np.sqrt(between / len(y)))


@pytest.mark.parametrize("share", [0.99, 0.95, 0.9])
def test_a_variance_at_zero_is_reported_and_the_other_errors_hold(y, share):
    level = y - share * np.bincount(GROUP, y)[GROUP] / EACH
    fit = wg.minimize(one_way, START, level, random="u")
    assert fit.converged and "The variance of u is estimated at zero" in fit.message
    assert fit.at_bound == ["log_sd"] and np.isnan(fit.std_errors["log_sd"])
    assert fit.value == pytest.approx(-norm.logpdf(level, level.mean(), level.std()).sum())
    assert fit.std_errors["mean"] == pytest.approx(level.std() / 10, rel=1e-4)
    assert fit.std_errors["log_sigma"] == pytest.approx(200**-0.5, rel=1e-4)


@pytest.mark.parametrize("mean", [1e-5, 1e-4, -3e-4])
def test_a_mean_near_zero_is_not_taken_for_the_variance(y, mean):
    level = y - 0.95 * np.bincount(GROUP, y)[GROUP] / EACH
    fit = wg.minimize(one_way, START, level - level.mean() + mean, random="u")
    assert fit.at_bound == ["log_sd"]


def test_bounds_profiles_and_budgets_work_as_in_any_fit(fit, y):
    low, _ = fit.profile("log_sd").interval()
    held = wg.minimize(one_way, START | {"log_sd": -1.0}, y, {"log_sd": (None, low)}, random="u")
    assert held.converged and held.at_bound == ["log_sd"]
    assert 2 * (held.value - fit.value) == pytest.approx(norm.ppf(0.975) ** 2, rel=1e-3)
    with pytest.warns(FitWarning, match="max_evaluations=4"):
        assert not wg.minimize(one_way, START, y, random="u", max_evaluations=4).converged


def test_ctrl_c_returns_the_best_so_far(fit, y, monkeypatch):
    real, countdown = hessians.ByProducts.entries, iter(range(8))

    def interrupted(*args):
        if next(countdown, None) is None:
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(hessians.ByProducts, "entries", interrupted)
    with pytest.warns(FitWarning, match="interrupted"):
        assert fit.value < wg.minimize(one_way, START, y, random="u").value < np.inf


def test_errors_survive_a_small_jump_in_the_gradient(fit, y, monkeypatch):
    real = Marginal._difference

    def jumping(self, centre, i, step):
        change, movement = real(self, centre, i, step)
        return change + (i == 1 and step > 0) * 1e-4 / step, movement

    monkeypatch.setattr(Marginal, "_difference", jumping)
    rough = wg.minimize(one_way, START, y, random="u")
    assert_allclose(np.diag(rough.covariance), np.diag(fit.covariance), 1e-3)


def test_a_summary_is_short_and_a_fit_pickles(fit):
    assert len(repr(fit).splitlines()) < 12 and "u: 20 random effects" in repr(fit)
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)


def test_importance_sampling_finds_no_error_in_a_normal_model(fit):
    assert fit.check_laplace(20, rng=0).difference == pytest.approx(0, abs=1e-9)


def dense_laplace(Z, y, offset, sd):
    """For Poisson counts with the logs `offset + Z @ u`."""
    u = np.zeros(Z.shape[1])
    for _ in range(25):
        mean = np.exp(offset + Z @ u)
        hessian = Z.T * mean @ Z + np.diag(sd**-2)
        u -= np.linalg.solve(hessian, Z.T @ (mean - y) + u / sd**2)
    joint = -poisson.logpmf(y, mean).sum() - norm.logpdf(u, 0, sd).sum()
    return joint + np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2


def by_gathers(p, a, b, Z, level, y):
    prior = norm.logpdf(p["u"], 0, np.exp(p["log_sd"][level])).sum()
    return -prior - poisson.logpmf(y, np.exp(p["mean"] + p["u"][a] + p["u"][b])).sum()


def by_loops(p, a, b, Z, level, y):
    total = 0.0
    for k, effect in enumerate(p["u"]):
        total -= norm.logpdf(effect, 0, np.exp(p["log_sd"][level[k]]))
    for i in range(len(y)):
        total -= poisson.logpmf(y[i], np.exp(p["mean"] + p["u"][a[i]] + p["u"][b[i]]))
    return total


def by_a_matrix(p, a, b, Z, level, y):
    prior, logs = norm.logpdf(p["u"], 0, np.exp(p["log_sd"][level])), p["mean"] + Z @ p["u"]
    return np.exp(logs).sum() - y @ logs + special.gammaln(y + 1).sum() - prior.sum()


@pytest.mark.parametrize(
    "joint, sides, assembly",
    [
        (by_gathers, (30, 26), hessians.ByTerms),
        pytest.param(by_gathers, (20, 3), hessians.ByProducts, marks=pytest.mark.long),
        pytest.param(by_gathers, (12, 11), hessians.ByBatches, marks=pytest.mark.long),
        pytest.param(by_loops, (30, 26), hessians.ByTerms, marks=pytest.mark.long),
        pytest.param(by_a_matrix, (30, 26), hessians.ByTerms, marks=pytest.mark.long),
    ],
)
def test_crossed_counts_agree_with_dense_laplace(joint, sides, assembly):
    rng, level = np.random.default_rng(1), np.repeat([0, 1], sides)
    a, b = np.indices(sides).reshape(2, -1) + [[0], [sides[0]]]
    Z = np.eye(len(level))[a] + np.eye(len(level))[b]
    y = rng.poisson(np.exp(Z @ rng.normal(0, 0.6, len(level))))
    start = {"mean": 0.0, "log_sd": np.zeros(2), "u": np.zeros(len(level))}
    fit = wg.minimize(joint, start, (a, b, sp.csr_array(Z), level, y), random="u")
    assert type(fit._search.objective.laplace.assembly) is assembly
    assert_minimises(fit, lambda x: dense_laplace(Z, y, x[0], np.exp(x[1:])[level]))


@pytest.mark.long
def test_a_dense_design_of_nested_groups_takes_two_colours():
    rng, level = np.random.default_rng(1), np.repeat([0, 1], [8, 40])
    room = np.repeat(np.arange(40), 4)
    Z = np.eye(48)[room // 5] + np.eye(48)[8 + room]
    y = rng.poisson(np.exp(1 + Z @ rng.normal(0, 0.6, 48)))
    start = {"mean": 0.0, "log_sd": np.zeros(2), "u": np.zeros(48)}
    fit = wg.minimize(by_a_matrix, start, (None, None, Z, level, y), random="u")
    assert fit._search.objective.laplace.structure.colours.max() == 1
    assert_minimises(fit, lambda x: dense_laplace(Z, y, x[0], np.exp(x[1:])[level]))


def field(p, identity, laplacian, y):
    precision = np.exp(p["logs"][0]) * identity + np.exp(p["logs"][1]) * laplacian
    prior = p["u"] @ (precision @ p["u"]) - wg.sparse_logdet(precision) + len(y) * np.log(2 * np.pi)
    return prior / 2 - norm.logpdf(y, p["u"], 0.3).sum()


@pytest.mark.long
def test_a_field_with_a_sparse_precision_has_its_exact_marginal():
    chain = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(10, 10))
    laplacian = sp.csr_array(sp.kronsum(chain, chain))

    def marginal(logs):
        precision = np.exp(logs[0]) * np.eye(100) + np.exp(logs[1]) * laplacian
        return multivariate_normal(cov=np.linalg.inv(precision) + 0.09 * np.eye(100))

    y, start = marginal([0, -1]).rvs(random_state=0), {"logs": np.zeros(2), "u": np.zeros(100)}
    fit = wg.minimize(field, start, (sp.eye_array(100, format="csr"), laplacian, y), random="u")
    assert_minimises(fit, lambda logs: -marginal(logs).logpdf(y))


def linked_by_a_parameter(p, pairs, y):
    steps = p["u"] - p["link"] * (pairs @ p["u"])
    return (
        -norm.logpdf(steps).sum()
        - norm.logpdf(y, p["u"], 0.5).sum()
        + p["never"] * steps.sum() ** 2
    )


@pytest.mark.long
@pytest.mark.parametrize("reach", [1, 40])
def test_a_pattern_that_was_only_observed_widens(reach):
    pairs = (np.tri(40, k=-1) - np.tri(40, k=-1 - reach)) / reach

    def marginal(link):
        root = np.linalg.inv(np.eye(40) - link * pairs)
        return multivariate_normal(cov=root @ root.T + 0.25 * np.eye(40))

    y, start = marginal(0.6).rvs(random_state=0), {"link": 0.0, "never": 0.0, "u": np.zeros(40)}
    fit = wg.minimize(linked_by_a_parameter, start, (pairs, y), {"never": (0, 0)}, random="u")
    assert len(fit._search.objective.laplace.structure.rows) == {1: 79, 40: 820}[reach]
    exact = optimize.minimize_scalar(
        lambda link: -marginal(link).logpdf(y), bounds=(0, 1.5), options={"xatol": 1e-8}
    )
    assert (fit.params["link"], fit.value) == pytest.approx((exact.x, exact.fun), abs=1e-6)


@pytest.mark.long
def test_an_entry_that_is_zero_on_a_bound_still_has_its_slope():
    steps, links = np.eye(40) + 0.7 * np.eye(40, k=-1), (np.eye(40, k=2) - np.eye(40))[:-2]

    def joint(p):
        u, k = p["u"], p["k"]
        squares = np.sum((steps @ u) ** 2) + k * np.sum((links @ u) ** 2)
        return squares / 2 + 2000 * k**2 - 50 * k + p["never"] * u.sum() ** 2

    def marginal(x):
        hessian = steps.T @ steps + x[0] * links.T @ links
        return np.linalg.slogdet(hessian)[1] / 2 + 2000 * x[0] ** 2 - 50 * x[0]

    start, bounds = {"k": 0.0, "never": 0.0, "u": np.zeros(40)}, {"k": (0, 1), "never": (0, 0)}
    fit = wg.minimize(joint, start, bounds=bounds, random="u")
    assert slopes(marginal, np.array([fit.params["k"]])) == pytest.approx(0, abs=1e-3)


def with_ties(p, y):
    logits = p["mean"] + p["u"][:, None]
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return np.sum(softplus - y * logits) - norm.logpdf(p["u"], 0, 2).sum()


@pytest.mark.long
def test_a_start_on_a_tie_changes_nothing():
    start, y = {"mean": 0.0, "u": np.zeros(5)}, np.tri(5, 3, -1)
    tied, smooth = (wg.minimize(joint, start, y, random="u") for joint in (with_ties, yes_or_no))
    assert tied.value == pytest.approx(smooth.value)
    assert_allclose(tied.std_errors["u"], smooth.std_errors["u"], 1e-4)


def yes_or_no(p, y):
    logits = p["mean"] + p["u"][:, None]
    return np.sum(np.logaddexp(0, logits) - y * logits) - norm.logpdf(p["u"], 0, 2).sum()


def test_importance_sampling_finds_the_error_that_quadrature_does():
    y = np.tril(np.ones((4, 3)), -1)
    fit = wg.minimize(yes_or_no, {"mean": 0.3, "u": np.zeros(4)}, y, random="u")
    nodes, weights = special.roots_hermitenorm(60)
    chance, yes = special.expit(fit.params["mean"] + 2 * nodes), y.sum(axis=1, keepdims=True)
    exact = -np.log(chance**yes * (1 - chance) ** (3 - yes) @ weights / weights.sum()).sum()
    check = fit.check_laplace(4000, rng=0)
    assert abs(check.sampled - exact) < 3 * check.std_error < abs(check.laplace - exact) / 2


def smooth_trend(p, y):
    x, seen = p["x"], ~np.isnan(y)
    total = -norm.logpdf(x[:2], 0, 3).sum() - norm.logpdf(y[seen], x[seen], p["sd"][1]).sum()
    for t in range(2, len(x)):
        total -= norm.logpdf(x[t], 2 * x[t - 1] - x[t - 2], p["sd"][0])
    return total


@pytest.mark.long
def test_a_state_space_model_with_gaps_has_its_exact_marginal():
    rng, differences = np.random.default_rng(2), np.eye(60)
    differences[2:] = np.diff(np.eye(60), 2, axis=0)
    sums = np.linalg.inv(differences)
    y = sums @ rng.normal(0, 0.2, 60) + rng.normal(size=60)
    y[20:25], seen = np.nan, np.r_[:20, 25:60]

    def marginal(sd):
        root = sums[seen] * np.r_[3, 3, [sd[0]] * 58]
        return -multivariate_normal.logpdf(y[seen], cov=root @ root.T + sd[1] ** 2 * np.eye(55))

    start = {"sd": np.ones(2), "x": np.zeros(60)}
    fit = wg.minimize(smooth_trend, start, y, {"sd": (0, None)}, random="x")
    assert_minimises(fit, marginal, 1e-3)


TIMES = np.array([0.5, 1, 2, 4, 6, 9, 12.0])


def in_closed_form(rates):
    gain, loss = rates
    return 10 * gain / (gain - loss) * (np.exp(-loss * TIMES) - np.exp(-gain * TIMES))


def by_a_solver(rates, rtol=1e-8, atol=1e-10):
    def change(t, x):
        return [-rates[0] * x[0], rates[0] * x[0] - rates[1] * x[1]]

    return integrate.solve_ivp(change, (0, 12), [10.0, 0.0], t_eval=TIMES, rtol=rtol, atol=atol).y[
        1
    ]


def roughly(rates):
    return by_a_solver(rates, 1e-3, 1e-6)


def doses(p, y, concentration):
    total = -norm.logpdf(p["eta"], 0, np.exp(p["log_sd"])).sum()
    for i in range(len(y)):
        predicted = concentration(np.exp(p["typical"] + p["eta"][i]))
        total -= norm.logpdf(y[i], predicted, np.exp(p["log_sigma"])).sum()
    return total


def doses_in_a_list(p, y, concentration):
    rows = []
    for eta in p["eta"]:
        rows.append(concentration(np.exp(p["typical"] + eta)))
    total = -norm.logpdf(p["eta"], 0, np.exp(p["log_sd"])).sum()
    return total - norm.logpdf(y, np.array(rows), np.exp(p["log_sigma"])).sum()


@pytest.mark.long
@pytest.mark.parametrize("joint, subjects", [(doses, 12), (doses_in_a_list, 40)])
def test_a_solver_for_each_subject_agrees_with_the_closed_form(joint, subjects):
    rng = np.random.default_rng(3)
    y = rng.normal([in_closed_form(r) for r in rng.lognormal([0.3, -1.6], 0.3, (subjects, 2))], 0.3)
    start = {"typical": np.array([0, -1.0]), "log_sd": np.full(2, -1.0), "log_sigma": 0.0}
    start["eta"] = np.zeros((subjects, 2))
    solved, exact = (
        wg.minimize(joint, start, (y, f), random="eta") for f in (by_a_solver, in_closed_form)
    )
    assert len(solved._search.objective.laplace.structure.rows) == 3 * subjects
    assert solved.converged and solved.value == pytest.approx(exact.value, abs=1e-4)
    for name in start:
        assert_allclose(solved.params[name], exact.params[name], atol=1e-5)
        assert_allclose(solved.std_errors[name], exact.std_errors[name], 1e-3)


@pytest.mark.long
@pytest.mark.parametrize("seed", [7, 17])
def test_a_solver_at_its_default_tolerance_converges(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal([in_closed_form(r) for r in rng.lognormal([0.3, -1.6], 0.3, (30, 2))], 0.3)
    start = {"typical": np.array([0, -1.0]), "log_sd": np.full(2, -1.0), "log_sigma": 0.0}
    start["eta"] = np.zeros((30, 2))
    solved, exact = (
        wg.minimize(doses, start, (y, f), random="eta") for f in (roughly, in_closed_form)
    )
    for name, errors in exact.std_errors.items():
        assert np.all(np.abs(solved.params[name] - exact.params[name]) < 0.1 * errors)
        assert_allclose(solved.std_errors[name], errors, 0.02)


@pytest.mark.long
def test_a_slightly_asymmetric_hessian_keeps_its_pattern(monkeypatch):
    real = hessians.Structure.misfit
    monkeypatch.setattr(hessians.Structure, "misfit", lambda *args: real(*args) + 1e-6)
    start, args = {"link": 0.5, "never": 0.0, "u": np.zeros(40)}, (np.eye(40, k=-1), np.ones(40))
    fit = wg.minimize(linked_by_a_parameter, start, args, {"never": (0, 0)}, random="u")
    assert fit.converged and len(fit._search.objective.laplace.structure.rows) == 79


def test_every_parameter_may_be_random():
    start = {"u": np.ones(2), "v": 1.0}
    fit = wg.minimize(lambda p: p["u"] @ p["u"] + p["v"] ** 2, start, random=np.array(["u", "v"]))
    assert fit.converged and fit.value == pytest.approx(-1.5 * np.log(np.pi))
    assert_allclose(fit.std_errors["u"], 0.5**0.5)
    assert "random" in repr(fit)


def test_names_and_bounds_are_checked(y):
    with pytest.raises(ValueError, match="'v'"):
        wg.minimize(one_way, START, y, random=["v"])
    with pytest.raises(ValueError, match=r"random effects u.* have bounds"):
        wg.minimize(one_way, START, y, {"u": (-9, 9)}, random=["u"])


def test_an_ignored_effect_is_named():
    with pytest.raises(ValueError, match=r"ignores the random effects u\[2\]"):
        wg.minimize(lambda p: np.sum(p["u"][:2] ** 2), {"u": np.ones(3)}, random="u")


def polynomial(p, square, quartic, tilt):
    u = p["u"]
    return u @ square @ u + quartic * np.sum(u**4) + tilt * np.sum(np.exp(u)) + (p["a"] - 1) ** 2


@pytest.mark.parametrize(
    "square, tilt",
    [([[1, 0], [0, -1]], 0), ([[1, 1], [1, 1]], 0), ([[0, 0], [0, 0]], 1), ([[1, 0], [0, 0]], 0)],
    ids=["saddle", "valley", "slope", "flat"],
)
def test_effects_with_no_mode_are_named(square, tilt):
    start, args = {"a": 0.0, "u": np.zeros(2)}, (np.array(square, float), 0.0, float(tilt))
    with pytest.raises(ValueError, match=r"no minimum in the random effects: .*u"):
        wg.minimize(polynomial, start, args, random="u")


def test_the_search_for_a_mode_leaves_a_peak():
    fit = wg.minimize(
        polynomial, {"a": 0.0, "u": np.zeros(2)}, (-2 * np.eye(2), 1.0, 0.0), random="u"
    )
    assert_allclose(np.abs(fit.params["u"]), 1)
    assert fit.value == pytest.approx(-2 + np.log(8 / (2 * np.pi)))


def test_a_factor_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(cholesky, "MEMORY_LIMIT", 8)
    monkeypatch.setattr(hessians, "_structures", {})
    with pytest.raises(MemoryError, match="random effects.*fill in"):
        wg.minimize(polynomial, {"a": 0.0, "u": np.ones(2)}, (np.eye(2), 1.0, 0.0), random="u")


@pytest.mark.long
def test_effects_that_are_all_linked_are_refused(monkeypatch):
    monkeypatch.delattr(hessians.joint, "hessian_pattern")  # which would take gigabytes
    with pytest.raises(MemoryError, match="too many of the random effects are linked"):
        wg.minimize(lambda u: np.sum(u[0]) ** 2 + u[0] @ u[0], [np.ones(30_000)], random=[0])


def refused(p, y):
    with tempfile.TemporaryFile():
        return one_way(p, y)


def test_a_density_that_does_not_compile_is_fitted_all_the_same(fit, y):
    with pytest.warns(UncompiledWarning):
        slow = wg.minimize(refused, fit.params, y, random="u")
    assert slow.value == pytest.approx(fit.value)
    assert_allclose(slow.std_errors["u"], fit.std_errors["u"], 1e-4)
