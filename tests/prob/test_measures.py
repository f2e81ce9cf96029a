"""Each measure against SciPy, and what bad input does."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import withgrad as wg
from withgrad import prob
from withgrad.prob import Bernoulli, Dirac, Empirical, Finite, MultivariateNormal, Normal

TABLE = stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3]))
DISCRETE = [
    (Dirac(2), stats.randint(2, 3)),
    (Finite({0: 0.2, 1: 0.5, 2: 0.3}), TABLE),
    (Empirical([0, 0, 1, 1, 1, 1, 1, 2, 2, 2]), TABLE),
    (Empirical([0, 1, 2], weights=[2, 5, 3]), TABLE),
    (prob.Categorical([0.2, 0.5, 0.3]), TABLE),
    (Bernoulli(0.3), stats.bernoulli(0.3)),
    (prob.Binomial(12, 0.3), stats.binom(12, 0.3)),
    (prob.Poisson(0.7), stats.poisson(0.7)),
    (prob.Poisson(400), stats.poisson(400)),
]
CONTINUOUS = [
    (prob.Uniform(-1, 3), stats.uniform(-1, 4)),
    (Normal(1, 2), stats.norm(1, 2)),
    (prob.LogNormal(0.3, 1.5), stats.lognorm(1.5, scale=np.exp(0.3))),
    (prob.Exponential(4), stats.expon(scale=0.25)),
    (prob.Gamma(2.5, 2), stats.gamma(2.5, scale=0.5)),
    (prob.Gamma(0.2), stats.gamma(0.2)),
    (prob.Beta(0.5, 3), stats.beta(0.5, 3)),
    (prob.StudentT(3, 1, 2), stats.t(3, 1, 2)),
]
SAMPLES = 20_000


@pytest.mark.parametrize(
    "measure, reference", DISCRETE + CONTINUOUS, ids=lambda x: type(x).__name__
)
def test_density_and_moments(measure, reference):
    x = np.array([-2, 0.25, 0.5, 1, 2, 5, 390])
    log_density = getattr(reference, "logpmf", None) or reference.logpdf
    assert measure.log_density(x) == pytest.approx(log_density(x))
    assert measure.log_density(1) == pytest.approx(log_density(1))
    mean = reference.mean()
    variance = 0 if isinstance(measure, Dirac) else reference.var()
    for m in (measure, measure.map(lambda x: x)):  # the closed forms, then sums and quadrature
        assert [m.mean(), m.variance()] == pytest.approx([mean, variance], rel=1e-9)
    assert measure.probability(lambda x: x <= 0.6) == pytest.approx(reference.cdf(0.6), abs=1e-9)


@pytest.mark.parametrize("measure, reference", CONTINUOUS, ids=lambda x: type(x).__name__)
def test_continuous_samples(measure, reference):
    assert stats.kstest(measure.sample(1, SAMPLES), reference.cdf).pvalue > 0.001


@pytest.mark.parametrize("measure, reference", DISCRETE, ids=lambda x: type(x).__name__)
def test_discrete_samples(measure, reference):
    draws = measure.sample(np.random.default_rng(1), SAMPLES)
    k = np.arange(draws.max() + 2)
    assert draws.dtype == np.int64
    assert np.mean(draws[:, None] <= k, axis=0) == pytest.approx(reference.cdf(k), abs=0.013)


def test_multivariate_normal():
    mean, cov = np.array([1.0, -1.0]), np.array([[2.0, 0.6], [0.6, 1.0]])
    measure = MultivariateNormal(mean, cov)
    draws = measure.sample(0, SAMPLES)
    assert measure.log_density(draws[:5]) == pytest.approx(
        stats.multivariate_normal(mean, cov).logpdf(draws[:5])
    )
    distances = np.sum((draws - mean) @ np.linalg.inv(cov) * (draws - mean), axis=1)
    assert stats.kstest(distances, stats.chi2(2).cdf).pvalue > 0.001
    assert measure.mean() == pytest.approx(mean)
    assert measure.variance() == pytest.approx(np.diag(cov))
    assert measure.expect(lambda x: x[0] * x[1]) == pytest.approx(0.6 - 1.0, abs=1e-9)


def test_the_draws_of_a_path_are_independent():
    draws = Normal(np.zeros(8), 1).sample(0, SAMPLES)
    for powers in (draws, draws**2):
        assert np.corrcoef(powers.T) == pytest.approx(np.eye(8), abs=0.03)


def test_shapes_and_kinds_of_samples():
    assert Normal([0, 1, 2], 1).sample(0).shape == (3,)
    assert Normal([0, 1, 2], 1).sample(0, (4, 5)).shape == (4, 5, 3)
    assert set(Finite({"a": 0.5, "b": 0.5}).sample(0, 50)) == {"a", "b"}
    heights, coins = (Normal(0, 1) @ Bernoulli(0.5)).sample(0, 30)
    assert (heights.shape, set(coins)) == ((30,), {0, 1})
    assert type(Bernoulli(0.5).sample(0)) is int
    assert Empirical(np.eye(3)).sample(0, 7).sum(axis=1) == pytest.approx(np.ones(7))
    assert prob.Categorical(np.eye(3)).sample(0).tolist() == [0, 1, 2]


def test_data_as_users_hold_it():
    thirds = np.full(3, 1 / 3, np.float32)
    assert prob.Categorical(thirds).mean() == pytest.approx(1.0, abs=1e-12)
    assert Finite(pd.Series({1: 0.25, 5: 0.75})).mean() == 4.0
    frame = pd.DataFrame({"a": [1, 3], "b": [2.0, 6.0]}, index=[7, 9])
    assert Empirical(frame).mean() == pytest.approx([2, 4])
    assert Normal(frame["a"], 1).log_density([1, 3]) == pytest.approx([stats.norm.logpdf(0)] * 2)


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: Finite({0: -0.5, 1: 1.5}), "negative"),
        (lambda: Finite({0: 0.5, 1: 0.6}), "sum to 1"),
        (lambda: Finite({}), "at least one"),
        (lambda: prob.Categorical([0.5, np.nan]), "NaN"),
        (lambda: Empirical([]), "at least one"),
        (lambda: Empirical([1, 2], [1]), "one weight for each"),
        (lambda: Bernoulli(1.2), "between 0 and 1"),
        (lambda: prob.Binomial(2.5, 0.5), "whole number"),
        (lambda: prob.Poisson(-1), "rate"),
        (lambda: prob.Uniform(2, 1), "less than"),
        (lambda: Normal(0, -1), "sd must be positive"),
        (lambda: Normal(np.nan, 1), "mean must be finite"),
        (lambda: prob.LogNormal(0, 0), "sigma"),
        (lambda: prob.Exponential(0), "rate"),
        (lambda: prob.Gamma(-1), "shape"),
        (lambda: prob.Beta(1, 0), "b must be positive"),
        (lambda: prob.StudentT(0), "df"),
        (lambda: MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Bernoulli(0.5).condition(lambda x: x == 2), "impossible"),
        (lambda: prob.Uniform(0, 1).condition(lambda x: x > 2), "impossible"),
        (lambda: Normal(0, 1).map(abs).condition(lambda x: x < 0).mean(100, 0), "impossible"),
        (lambda: Bernoulli(0.5).condition(lambda x: x - 0.5), "not negative"),
        (lambda: Normal(0, 1).mean(samples=0), "samples"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_bad_input_in_compiled_code():
    def mean(sd, rng):
        return Normal(0, 1).bind(lambda x: Normal(x, sd)).mean(100, rng)

    with pytest.raises(ValueError, match="sd must be positive"):
        wg.jit(mean)(-1.0, np.random.default_rng(0))


def test_a_kernel_must_return_a_measure():
    with pytest.raises(TypeError, match="use map"):
        Bernoulli(0.5).bind(lambda x: x + 1).mean()


def test_plots():
    bars, curve, histogram, counts, cloud = Figure().subplots(5)
    Finite({"$5 or $6": 0.25, "more": 0.75}).plot(bars)
    assert [bar.get_height() for bar in bars.patches] == [0.25, 0.75]
    assert not bars.get_xticklabels()[0].get_parse_math()
    x, y = Normal(0, 1).plot(curve).lines[0].get_data()
    assert y == pytest.approx(stats.norm.pdf(x))
    heights, edges, _ = Normal(0, 1).map(np.exp).plot(histogram).patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(0.998, abs=0.001)
    assert prob.Poisson(2).plot(counts).patches[0].get_height() == pytest.approx(np.exp(-2))
    (Normal(0, 1) @ Normal(0, 1)).plot(cloud, samples=50)
    assert cloud.collections[0].get_offsets().shape == (50, 2)
