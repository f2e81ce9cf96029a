"""What warm-up learns, and that whatever it learns leaves the posterior as it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import withgrad as wg
from benchmarks.posteriors import plain
from withgrad.fit import FitWarning, nuts
from withgrad.fit.chain import Chain
from withgrad.fit.metric import unit_metric
from withgrad.fit.model import Model
from withgrad.fit.parameters import Parameters
from withgrad.fit.warmup import Settings


def skewed(x):
    """A gamma, and a logistic about it."""
    return np.log(x[0]) - x[0] - 2 * np.logaddexp(0, x[0] - x[1]) + x[0] - x[1]


@pytest.mark.parametrize(
    "step, share, min_depth, max_depth, knee",
    [(0.5, 0.0, 0, 10, 1e100), (0.9, 0.45, 2, 10, 0.5), (0.6, 0.3, 4, 5, 2.0), (1.0, 0.2, 2, 1, 1)],
)
def test_any_tuning_leaves_the_posterior_invariant(step, share, min_depth, max_depth, knee):
    parameters, count = Parameters(np.ones(2), [(0, None), None]), 100_000
    model = Model(skewed, parameters.layout, ())
    settings = Settings(count, 0, 0.8, max_depth, True)
    chain = Chain(model, parameters, settings, np.random.default_rng(0))
    chain.constraints.knee[:] = knee
    chain.start(None, "")
    chain.metric.scale[:], chain.metric.dense[:, :2] = [0.7, 1.5], [[1, 0.3], [0.3, 1]]
    numbers = chain.state.numbers
    numbers[[nuts.STEP_SIZE, nuts.MIN_DEPTH, nuts.FALL_SQUARED]] = step, min_depth, 1e6
    numbers[nuts.ERROR_BY_FALL] = 4e6 * share / step**2
    tuning = [nuts.STEP_SIZE, nuts.MIN_DEPTH, nuts.ERROR_BY_FALL, nuts.FALL_SQUARED]
    before = numbers[tuning]
    while chain.done < count:
        chain.advance()
    x, _ = chain.results(count)
    assert np.array_equal(numbers[tuning], before)

    levels = np.stack([stats.gamma(2).cdf(x[:, 0]), special.expit(x[:, 1] - x[:, 0])])
    cuts = np.array([0.02, 0.25, 0.5, 0.75, 0.98])[:, None]
    batches = (levels < cuts[..., None]).reshape(5, 2, 50, -1).mean(axis=-1)
    assert np.all(np.abs(batches.mean(axis=-1) - cuts) < 4 * stats.sem(batches, axis=-1))


@pytest.mark.filterwarnings("ignore::withgrad.fit.FitWarning")
@pytest.mark.parametrize("warmup", [0, 1, 29, 30, 45, 150, 333, 2000])
def test_a_warm_up_of_any_length_ends_on_time(warmup):
    found = wg.sample(skewed, np.ones(2), (), [(0, None), None], 2000, warmup, rng=0)
    assert not np.ptp(found.stats["step_size"], axis=1).any()
    assert_allclose(found.draws.mean(axis=(0, 1)), 2, atol=0.25)


def learnt(precision, rows):
    n, rng = len(precision), np.random.default_rng(0)
    x = np.linalg.solve(np.linalg.cholesky(precision).T, rng.normal(size=(n, rows))).T
    metric = unit_metric(n)
    assert metric.learn(np.hstack([x, -x @ precision]), True)
    return metric


@pytest.mark.parametrize("n, rows", [(5, 40), (40, 200), (400, 500)])
def test_a_stiff_direction_is_found(n, rows):
    precision = np.eye(n) + 400 / n
    metric = learnt(precision, rows)
    whitened = [metric.whiten(precision @ metric.colour(unit)) for unit in np.eye(n)]
    whitened = np.array(whitened)[:, :n]
    assert np.linalg.cond(whitened) < np.linalg.cond(precision) / 10


def test_directions_that_would_save_no_steps_are_left_out():
    lags = np.abs(np.arange(500)[:, None] - np.arange(500))
    assert learnt(np.linalg.inv(0.9**lags), 500).rank[0] <= 4


def test_trajectories_are_short_again_once_the_metric_is_good():
    def walk(x):
        return -0.5 * x[0] ** 2 - 25 * np.sum((x[1:] - 0.99 * x[:-1]) ** 2)

    assert wg.sample(walk, np.zeros(100), rng=0).stats["n_steps"].mean() < 14


@pytest.mark.filterwarnings("ignore::withgrad.fit.FitWarning")
def test_a_latent_gaussian_process_mixes(effort):
    if not effort.long:
        pytest.skip("slow")
    x = np.linspace(-10, 10, 11)
    density, start, bounds, _ = plain.gp_pois_regr(x, np.round(np.exp(3 + 1.5 * np.sin(x / 3))))
    found = wg.sample(density, start, bounds=bounds, rng=effort.seed)
    assert found.to_frame()["ess_bulk"].min() > 600


@pytest.mark.parametrize("multiply", [True, False])
def test_bounded_parameters_get_the_scale_on_which_they_are_normal(multiply):
    def ridge(x):
        u = np.log(x) if multiply else x - 1
        density = -0.5 * (((u[0] + u[1]) / 0.005) ** 2 + ((u[0] - u[1]) / 0.3) ** 2)
        return density - multiply * np.sum(u)

    found = wg.sample(ridge, np.ones(2), bounds=(0, None), rng=0)
    assert found.stats["n_steps"].mean() < 8 and found.ess().min() > 3000


def two_modes(x, log_weight):
    return np.logaddexp(-0.5 * ((x - 0.5) / 0.01) ** 2, log_weight - 0.5 * ((x + 0.5) / 0.01) ** 2)


def test_a_chain_that_starts_in_a_poor_mode_is_named():
    with pytest.warns(FitWarning, match="Chain 2 is stuck 30"):
        found = wg.sample(two_modes, 0.0, -30.0, starts=np.array([0.5, 0.49, -0.5, 0.5]), rng=0)
    assert_allclose(found.draws.mean(axis=1), [0.5, 0.5, -0.5, 0.5], atol=0.01)


def test_only_a_mode_with_next_to_no_mass_is_left_in_warm_up():
    with pytest.warns(FitWarning, match="so warm-up moved it there"):
        assert wg.sample(two_modes, 0.0, -30.0, chains=8, rng=0).draws.min() > 0
    with pytest.warns(FitWarning, match="The chains disagree"):
        assert wg.sample(two_modes, 0.0, -8.0, chains=8, rng=0).draws.min() < 0
