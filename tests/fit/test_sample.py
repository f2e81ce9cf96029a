import math
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import withgrad as wg
from benchmarks.posteriors import plain
from withgrad.fit import FitWarning, UncompiledWarning


def normal(x, precision):
    return -0.5 * x @ precision @ x


def assert_follows(draws, distribution):
    assert stats.kstest(draws[:, ::10].ravel(), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("correlations", [True, False])
def test_a_correlated_normal_of_very_unequal_scales(correlations):
    scales = np.array([1e-4, 1.0, 1e4])
    correlation = np.array([[1, 0.95, 0], [0.95, 1, 0.2], [0, 0.2, 1]])
    precision = np.linalg.inv(correlation) / np.outer(scales, scales)
    found = wg.sample(normal, np.ones(3), precision, draws=20000, rng=0, correlations=correlations)
    standard = found.draws.reshape(-1, 3) / scales
    assert found.divergences == 0
    assert_allclose(standard.mean(axis=0), 0, atol=0.03)
    assert_allclose(np.cov(standard.T), correlation, atol=0.04)
    assert (found.stats["n_steps"].mean() < 6) == correlations


@pytest.fixture(scope="module")
def bounded():
    def density(p):
        share = p["share"]
        total = 2 * np.log(p["rate"]) - p["rate"] + np.log(share) + 4 * np.log1p(-share)
        return total + p["mixed"][0] - 0.5 * p["mixed"][2] ** 2

    start = {"rate": 1, "share": 0.5, "mixed": np.zeros(3)}
    bounds = {"rate": (0, None), "share": (0, 1), "mixed": [(None, 2), (-1, 3), None]}
    return density, wg.sample(density, start, (), bounds, 5000, rng=0, target_accept=0.9)


def test_every_kind_of_bound(bounded):
    density, posterior = bounded
    draws = posterior.draws
    assert draws["rate"].shape == (4, 5000) and draws["mixed"].shape == (4, 5000, 3)
    assert_follows(draws["rate"], stats.gamma(3))
    assert_follows(draws["share"], stats.beta(2, 5))
    assert_follows(2 - draws["mixed"][..., 0], stats.expon())
    assert_follows(draws["mixed"][..., 1], stats.uniform(-1, 4))
    assert_follows(draws["mixed"][..., 2], stats.norm())
    last = {name: values[1, -1] for name, values in draws.items()}
    assert posterior.stats["lp"][1, -1] == pytest.approx(density(last))


def test_summary_arviz_and_pickling(bounded):
    posterior = pickle.loads(pickle.dumps(bounded[1]))
    assert posterior.r_hat()["rate"] < 1.01 and posterior.ess()["mixed"].min() > 5000
    lines = posterior.summary().splitlines()
    assert "ess_bulk" in lines[0] and lines[3].startswith("mixed[0]")
    data = posterior.to_arviz()
    assert_array_equal(data.posterior["mixed"], posterior.draws["mixed"])
    assert data.sample_stats["diverging"].dtype == bool


def test_the_generator_alone_decides_the_draws():
    def run(rng, threads):
        return wg.sample(normal, np.ones(3), np.eye(3), rng=rng, threads=threads).draws

    rng = np.random.default_rng(5)
    first = run(rng, 1)
    assert_array_equal(first, run(np.random.default_rng(5), 4))
    assert not np.array_equal(first, run(rng, 1)) and not np.array_equal(first[0], first[1])


def test_a_model_with_its_own_scratch_array_runs_on_one_thread():
    scratch, threads = np.zeros(1), set()
    note_thread = wg.uncompiled(lambda: threads.add(threading.current_thread()))

    def clean(x):
        note_thread()
        return -0.5 * x**2

    def scribbling(x):
        scratch[0] += 1
        return clean(x)

    for density, several in [(clean, True), (scribbling, False)]:
        threads.clear()
        wg.sample(density, 0.0, rng=0, threads=4)
        assert (len(threads - {threading.current_thread()}) > 1) == several


def test_a_funnel_diverges():
    def funnel(x):
        return -(x[0] ** 2) / 18 - 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0]) - x[0]

    with pytest.warns(FitWarning, match="diverged"):
        posterior = wg.sample(funnel, np.ones(3), rng=0)
    assert posterior.divergences > 0 and "diverged" in posterior.summary()


def test_a_model_that_raises_outside_its_support():
    with pytest.warns(FitWarning, match="math domain error"):
        posterior = wg.sample(lambda x: 2 * math.log(x) - x, 1.0, draws=3000, rng=0)
    assert_follows(posterior.draws, stats.gamma(3))


def test_uncompilable_code_runs_with_one_notice():
    def density(x):
        return -0.5 * (x - eval("3")) ** 2

    with pytest.warns(UncompiledWarning) as notices:
        posterior = wg.sample(density, 0.0, draws=500, warmup=100, chains=1, rng=0)
    assert len(notices) == 1
    assert_allclose([posterior.draws.mean(), posterior.draws.std()], [3, 1], atol=0.3)


def test_ctrl_c_keeps_the_draws_so_far(capsys):
    calls = iter(range(10**9))

    @wg.uncompiled
    def interrupt():
        if next(calls) == 12_000:
            raise KeyboardInterrupt

    def density(x):
        interrupt()
        return -0.5 * x**2

    with pytest.warns(FitWarning, match="Interrupted"):
        cut = wg.sample(density, 0.0, (), None, 10**5, 100, 2, 0, threads=1, progress=True)
    kept = cut.draws.shape[1]
    assert cut.interrupted and 0 < kept < 10**5 and "sample" in capsys.readouterr().err
    assert_array_equal(cut.draws, wg.sample(density, 0.0, (), None, kept, 100, 2, 0).draws)


@pytest.mark.parametrize(
    "options, text",
    [
        ({"bounds": (1, None)}, "strictly inside"),
        ({"args": np.full((3, 3), np.nan)}, "not finite at the start"),
        ({"bounds": (1, 1)}, "every parameter is held fixed"),
        ({"starts": [np.ones(3)]}, "list of 4 starts"),
        ({"starts": [np.ones(3), np.ones(2)], "chains": 2}, r"starts\[1\], p must have the same"),
        ({"starts": [-np.ones(3)], "chains": 1, "bounds": (0, None)}, r"starts\[0\].* outside"),
        ({"draws": 0}, "draws"),
        ({"chains": 1.5}, "chains"),
        ({"target_accept": 80}, "target_accept"),
    ],
)
def test_bad_input_is_named(options, text):
    with pytest.raises(ValueError, match=text):
        wg.sample(normal, np.ones(3), **{"args": np.eye(3), **options})


def test_eight_schools_against_quadrature():
    effect = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    error = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    tau = np.linspace(0.005, 100, 10_000)
    marginal = [stats.multivariate_normal(cov=np.diag(error**2 + t**2) + 25) for t in tau[::10]]
    log_likelihood = np.interp(tau, tau[::10], [normal.logpdf(effect) for normal in marginal])
    cumulative = np.cumsum(np.exp(log_likelihood) * stats.cauchy.pdf(tau, scale=5))

    density, start, bounds, _ = plain.eight_schools(effect, error)
    found = wg.sample(density, start, (), bounds, 20_000, rng=0, target_accept=0.95)
    levels = np.interp(found.draws["tau"], tau, cumulative / cumulative[-1])
    assert_allclose(np.quantile(levels, [0.05, 0.5, 0.95]), [0.05, 0.5, 0.95], atol=0.007)
