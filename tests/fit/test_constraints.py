"""Each constraint's estimate, errors and flat-prior draws, against closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import withgrad as wg
from withgrad.fit import Correlation, Covariance, FitWarning, Ordered, Simplex, SumToZero
from withgrad.fit.coordinates import Coordinates
from withgrad.fit.parameters import Parameters

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(40, 3)) @ np.array([[1, 0.5, 0], [0, 2, -0.7], [0, 0, 0.5]])
START = {
    "w": np.full((2, 4), 0.25),
    "cuts": [0.0, 1.0, 2.0],
    "effects": np.zeros(4),
    "S": np.diag([1.0, 3.0, 2.0]),
    "R": np.eye(2),
    "c": 0.05,
    "b": 0.2,
    "a": 0.5,
    "held": 0.0,
}
BOUNDS = {
    "w": Simplex(),
    "cuts": Ordered(),
    "effects": SumToZero(),
    "S": Covariance(),
    "R": Correlation(),
    "c": (0, lambda p: p["b"]),
    "b": lambda p: (0, 1 - p["a"]),
    "a": (0, 1),
    "held": (2, 2),
}
INSIDE = {
    "counts": np.array([[5.0, 9, 2, 4], [1, 1, 7, 3]]),
    "cuts": np.array([-1.0, 0.5, 3]),
    "effects": np.array([1.0, 2, 4, -3]),
    "S": ROWS.T @ ROWS / 40,
    "r": 0.6,
    "abc": np.array([0.3, 0.4, 0.1]),
}


def loss(p, d):
    counts = d["counts"]
    total = -np.sum(counts * np.log(np.where(counts > 0, p["w"], 1.0)))
    for name in "cuts", "effects":
        total += 0.5 * np.sum((p[name] - d[name]) ** 2)
    total += 0.25 * np.sum((p["S"] - d["S"]) ** 2) + 50 * (p["R"][0, 1] - d["r"]) ** 2
    return total + 50 * np.sum((np.array([p["a"], p["b"], p["c"]]) - d["abc"]) ** 2) * p["held"] / 2


def test_estimates_and_errors_inside():
    fit = wg.minimize(loss, START, (INSIDE,), BOUNDS)
    p, errors, n = fit.params, fit.std_errors, INSIDE["counts"].sum(axis=1, keepdims=True)
    assert fit.converged and not fit.at_bound
    shares = INSIDE["counts"] / n
    expected = {
        "w": (shares, np.sqrt(shares * (1 - shares) / n)),
        "cuts": (INSIDE["cuts"], 1),
        "effects": (INSIDE["effects"] - 1, np.sqrt(3 / 4)),
        "S": (INSIDE["S"], np.sqrt(1 + np.eye(3))),
        "R": ([[1, 0.6], [0.6, 1]], 0.1 * (1 - np.eye(2))),
        **{name: (value, 0.1) for name, value in zip("abc", INSIDE["abc"])},
        "held": (2, 0),
    }
    for name, (value, error) in expected.items():
        assert_allclose(p[name], value, 1e-7, 1e-8, err_msg=name)
        assert_allclose(errors[name], np.broadcast_to(error, np.shape(value)), 1e-6, err_msg=name)
    assert_allclose(fit.covariance[0, 1], -shares[0, 0] * shares[0, 1] / 20, 1e-6)
    assert_allclose(fit.aic, 2 * fit.value + 2 * (6 + 3 + 3 + 6 + 1 + 3))
    assert "S[2, 0]" in fit.summary() and "S[0, 2]" not in fit.summary()
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


def test_estimates_at_the_edges():
    values, vectors = np.linalg.eigh(indefinite := INSIDE["S"] - 0.5 * np.eye(3))
    edges = INSIDE | {
        "counts": np.array([[5.0, 15, 0, 0], [0, 3, 0, 0]]),
        "cuts": np.array([1.0, 0, 3]),
        "S": indefinite,
        "r": -1.5,
        "abc": np.array([0.7, 0.5, 0.1]),
    }
    fit = wg.minimize(loss, START, (edges,), BOUNDS)
    p, errors, nan = fit.params, fit.std_errors, np.nan
    assert fit.converged and "S is singular" in fit.message and "R is singular" in fit.message
    assert_allclose(p["w"], [[0.25, 0.75, 0, 0], [0, 1, 0, 0]], 1e-7)
    assert_allclose(errors["w"], [[*[np.sqrt(0.25 * 0.75 / 20)] * 2, nan, nan], [nan] * 4], 1e-6)
    assert_allclose([p["cuts"], errors["cuts"]], [[0.5, 0.5, 3], [0.5**0.5, nan, 1]], 1e-6)
    assert_allclose(p["S"], vectors * np.maximum(values, 0) @ vectors.T, atol=1e-7)
    assert p["R"][0, 1] == pytest.approx(-1, 1e-9) and np.isnan(errors["R"][0, 1])
    assert_allclose([p["a"], p["b"], errors["a"], errors["b"]], [0.6, 0.4, 0.005**0.5, nan], 1e-6)
    assert {"w[0, 2]", "w[1, 1]", "cuts[1]", "R[0, 1]", "b"} < set(fit.at_bound)

    # With `a` at 1, `b` and `c` have no room, which is no fault.
    fit = wg.minimize(loss, START, (INSIDE | {"abc": np.array([3.0, 0.5, 0.1])},), BOUNDS)
    assert fit.converged and sorted(fit.at_bound) == ["a", "b", "c"]


def test_least_squares_finds_a_mixture():
    spectra, w = RNG.normal(size=(30, 3)), np.array([0.2, 0.5, 0.3])
    y = spectra @ w + RNG.normal(0, 0.1, 30)
    fit = wg.least_squares(lambda w: y - spectra @ w, np.ones(3) / 3, bounds=Simplex())
    X = spectra[:, :2] - spectra[:, 2:]
    free, (rss,), *_ = np.linalg.lstsq(X, y - spectra[:, 2])
    assert_allclose(fit.params, [*free, 1 - free.sum()], 1e-7)
    assert_allclose(fit.covariance[:2, :2], rss / 28 * np.linalg.inv(X.T @ X), 1e-6)


def test_draws_under_flat_priors():
    def density(p):
        return -0.5 * (np.sum(p["effects"] ** 2) + np.sum(p["cuts"] ** 2) + np.trace(p["S"]))

    start = START | {"R": np.eye(3), "cuts": [0.0, 1.0], "unit": np.array([0.2, 0.5, 0.7])}
    draws = wg.sample(density, start, (), BOUNDS | {"unit": Ordered(0, 1)}, rng=0).draws
    x = {name: leaf.reshape(-1, *leaf.shape[2:]) for name, leaf in draws.items()}
    off = 1 - np.eye(3)
    moments = {
        "w": (1 / 4, 3 / 80),  # Dirichlet
        "cuts": (np.array([-1, 1]) / np.sqrt(np.pi), 1 - 1 / np.pi),  # order statistics
        "unit": (np.arange(1, 4) / 4, np.array([3, 4, 3]) / 80),
        "effects": (0, 3 / 4),
        "S": (4 * np.eye(3), 4 + 4 * np.eye(3)),  # Wishart, with 4 degrees of freedom
        "R": (np.eye(3), off / 4),  # LKJ
        "a": (1 / 4, 3 / 80),  # a, c, b - c and the rest are Dirichlet
        "b": (1 / 2, 1 / 20),
        "c": (1 / 4, 3 / 80),
        "held": (2, 0),
    }
    for name, (mean, variance) in moments.items():
        assert np.all(np.abs(x[name].mean(axis=0) - mean) <= 0.08 * np.sqrt(variance)), name
        assert np.all(np.abs(x[name].var(axis=0) - variance) <= 0.18 * variance), name
    assert_allclose(x["w"].sum(axis=-1), 1, 1e-12)
    assert (x["S"] == x["S"].mT).all() and (x["a"] + x["b"] <= 1).all()


def test_draws_of_a_sparse_simplex_reach_below_rounding_error():
    posterior = wg.sample(lambda w: -0.93 * np.log(w), np.ones(3) / 3, (), Simplex(), rng=0)
    tiny = np.mean(posterior.draws < 1e-17, axis=(0, 1))
    assert_allclose(tiny, stats.beta.cdf(1e-17, 0.07, 0.14), atol=0.02)


@pytest.mark.parametrize(
    "rule, x",
    [
        (Simplex(), [0.5, 0.1, 0.4]),
        (Simplex().for_sampling(), [0.5, 0.1, 0.4]),
        (Ordered(low=1), [2, 3, 7]),
        (Ordered(high=9), [2, 3, 7]),
        (Ordered(1, 9), [2, 3, 7]),
        (SumToZero(), [2, 3, -5]),
        (Covariance(), np.cov(ROWS.T)),
        (Correlation(), np.corrcoef(RNG.normal(size=(4, 6)))),
    ],
    ids=lambda given: str(given) if hasattr(given, "axes") else "",
)
def test_a_chart_inverts_and_knows_its_jacobian(rule, x):
    space = Coordinates(Parameters(np.array(x), rule))
    assert_allclose(space.entries_at(space.values), np.ravel(x), 1e-12)

    def unexplained(z):
        steps = 1e-6 * np.eye(len(z))
        slopes = np.array([space.entries_at(z + h) - space.entries_at(z - h) for h in steps])
        volume = np.linalg.slogdet(slopes @ slopes.T)[1] / 2
        return volume - space.layout.log_jacobian(z, space.layout.tree(z))

    assert_allclose(unexplained(0.6 * space.values), unexplained(space.values), atol=1e-7)


@pytest.mark.parametrize(
    "change, bounds, text",
    [
        ({"w": np.ones((2, 4))}, {}, "start of w is outside Simplex.*sum to 1"),
        ({"w": [1.5, -0.5]}, {}, "start of w .*negative"),
        ({"cuts": [1, 0]}, {}, "start of cuts is outside Ordered"),
        ({}, {"cuts": Ordered(low=0.5)}, "start of cuts .*between"),
        ({"effects": np.ones(4)}, {}, "start of effects is outside SumToZero"),
        ({"S": [[1, 2], [2, 1]]}, {}, "start of S .*eigenvalue"),
        ({"S": [[1, 0.5], [0, 1]]}, {}, "start of S .*symmetric"),
        ({"S": np.ones(3)}, {}, "S has shape .*square matrix"),
        ({"R": 2 * np.eye(2)}, {}, "start of R .*diagonal"),
        ({"b": 0.6}, {}, "outside the bounds at b"),
        ({}, {"a": lambda p: (0, 1 - p["b"])}, "bounds of c, b, a depend on"),
        ({}, {"b": lambda p: 1 - p["a"]}, "bounds of b must be a .low, high. pair"),
    ],
)
def test_a_start_outside_its_constraint_is_named(change, bounds, text):
    for fitter in wg.minimize, wg.least_squares, wg.sample:
        with pytest.raises(ValueError, match=text):
            fitter(loss, START | change, (INSIDE,), BOUNDS | bounds)


def test_shares_that_the_data_cannot_tell_apart():
    with pytest.warns(FitWarning, match="w unidentified"):
        fit = wg.minimize(
            lambda p: -3 * np.log(p["w"][0] + p["w"][2]) - 7 * np.log(p["w"][1]),
            {"w": np.ones(3) / 3},
            bounds={"w": Simplex()},
        )
    assert fit.unidentified == ["w[0]", "w[2]"]
    assert_allclose([fit.params["w"][1], fit.std_errors["w"][1]], [0.7, 0.021**0.5], 1e-6)


def test_a_mixture_keeps_its_components_from_a_poor_start():
    def loss(p, y):
        logs = np.log(p["w"] / p["sd"]) - 0.5 * ((y[:, None] - p["mean"]) / p["sd"]) ** 2
        return -special.logsumexp(logs, axis=1)

    rng = np.random.default_rng(1)
    y = rng.normal(*np.repeat([[-2, 2, 6], [1, 0.5, 1]], [100, 60, 40], axis=1))
    start = {"w": np.ones(3) / 3, "mean": [-1, 0, 1], "sd": np.ones(3)}
    fit = wg.minimize(loss, start, (y,), {"w": Simplex(), "mean": Ordered(), "sd": (0.1, None)})
    assert_allclose(fit.params["w"], [0.5, 0.3, 0.2], atol=0.02)


def test_a_constraint_that_leaves_nothing_to_estimate():
    fit = wg.minimize(np.sum, np.ones(1), bounds=Simplex())
    assert fit.converged
    assert_allclose([*fit.params, fit.aic], [1, 2])


def test_factor_analysis_is_not_lured_by_rounding_error():
    """Long steps land on singular matrices, where the loss can have any value, or no slope."""
    rng = np.random.default_rng(7)
    common = rng.normal(size=(60, 1)) * [1, 0.7, 0.5, 0.3]
    rows = common + rng.normal(size=(60, 4)) * [0.01, 0.7, 0.8, 1]
    S = rows.T @ rows / 60

    def loss(p):
        C = np.outer(p["loadings"], p["loadings"]) + np.diag(p["own"])
        return 30 * (np.linalg.slogdet(C)[1] + np.trace(np.linalg.solve(C, S)))

    start = {"loadings": np.ones(4), "own": np.ones(4)}
    fit = wg.minimize(loss, start, bounds={"own": (0, None)}, max_evaluations=200)
    assert fit.converged
    assert_allclose(fit.params["loadings"] ** 2 + fit.params["own"], np.diag(S), 1e-6)
