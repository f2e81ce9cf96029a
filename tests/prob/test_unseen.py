"""What no node and no sample would come upon by itself."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import withgrad as wg
from withgrad.prob import Bernoulli, Binomial, Categorical, Empirical, Normal, Poisson

WIDTH = 1e-4
WINDOW = (stats.norm.cdf(0.7 + WIDTH) - stats.norm.cdf(0.7)) / WIDTH


@pytest.mark.parametrize(
    ("spike", "area"),
    [
        (lambda x: stats.norm.pdf(x, 0.7, WIDTH), stats.norm.pdf(0.7, 0, np.hypot(1, WIDTH))),
        (lambda x: 1 / WIDTH if 0.7 < x < 0.7 + WIDTH else 0, WINDOW),
        (lambda x: (abs(x - 0.7 - WIDTH / 2) < WIDTH / 2) / WIDTH, WINDOW),
    ],
)
def test_a_narrow_spike_on_a_background(spike, area):
    assert Normal(0, 1).expect(lambda x: x * x + spike(x)) == pytest.approx(1 + area, rel=1e-8)
    slope = wg.grad(lambda t: Normal(0, 1).expect(lambda x: x * x + t * spike(x)))(0.0)
    assert slope == pytest.approx(area, rel=1e-6)


def test_a_comb_of_spikes():
    centres = np.linspace(-2, 2, 90)
    found = Normal(0, 1).expect(lambda x: 1 + np.sum(np.exp(-0.5 * ((x - centres) / 1e-5) ** 2)))
    assert found - 1 == pytest.approx(1e-5 * np.sum(np.exp(-0.5 * centres**2)), rel=1e-5)


def test_a_narrow_ridge_in_two_dimensions():
    pairs = Normal(0, 1) @ Normal(0, 1)
    found = pairs.expect(lambda t: 1 + np.exp(-0.5 * ((t[0] - t[1]) / 0.002) ** 2))
    assert found == pytest.approx(1 + 0.002 / np.sqrt(2 + 0.002**2), rel=1e-8)


def test_a_narrow_event_in_two_dimensions():
    found = (Normal(0, 1) @ Normal(0, 1)).probability(lambda p: abs(p[0] - 0.3) < 0.001)
    assert found == pytest.approx(stats.norm.cdf(0.301) - stats.norm.cdf(0.299), rel=1e-7)


def test_rounding_error_beside_zero_over_zero_is_no_spike():
    expected = Normal(1, 2).expect(lambda x: 0.5 * np.sinc(x / (2 * np.pi)) ** 2)
    assert Normal(1, 2).expect(lambda x: (1 - np.cos(x)) / x**2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("family", "slope"),
    [
        (Bernoulli, 1),
        (Poisson, 1),
        (lambda p: Binomial(4, 1 - p), -4),
        (lambda p: Categorical([1 - p, 0, p]), 2),
    ],
)
def test_an_outcome_of_probability_zero(family, slope):
    gradient = wg.grad(lambda p, rng: family(p).mean(100, rng))
    assert gradient(0.0, np.random.default_rng(0)) == pytest.approx(slope)
    compiled = wg.jit(gradient)
    with pytest.raises(TypeError, match="probability exactly 0"):
        compiled(0.0, np.random.default_rng(0))
    if family is Bernoulli:
        forward = wg.jit(lambda p, rng: wg.jvp(lambda q: family(q).mean(100, rng), (p,), (1.0,)))
        with pytest.raises(TypeError, match="probability exactly 0"):
            forward(0.0, np.random.default_rng(0))
    assert compiled(0.3, np.random.default_rng(0)) == pytest.approx(gradient(0.3, 0))


def test_an_outcome_of_probability_zero_with_no_exact_gradient():
    def mean(p):
        return Bernoulli(p).bind(lambda k: Normal(np.full(3, k), 1)).expect(np.sum, 100, 0)

    with pytest.raises(ValueError, match="probability exactly 0"):
        wg.grad(mean)(0.0)


def test_a_zero_that_does_not_move_is_harmless():
    def infected(risk, rng):
        return Binomial(2, risk).bind(lambda k: Bernoulli(1 - (1 - risk) ** k)).mean(20_000, rng)

    found = wg.jit(wg.grad(infected))(0.5, np.random.default_rng(0))
    assert found == pytest.approx(1.5, rel=0.05)


@pytest.mark.parametrize("samples", [None, 100])
@pytest.mark.parametrize("measure", [Normal(0, 1), Bernoulli(0.5)])
@pytest.mark.parametrize("f", [lambda x: np.exp(1j * x), lambda x: None, lambda x: "1"])
def test_only_real_numbers_are_averaged(f, measure, samples):
    with pytest.raises(TypeError, match="real numbers"):
        measure.expect(f, samples, 0)


def test_the_mass_at_each_entry_of_a_series():
    data = pd.Series([1, 2, 2, 5])
    assert np.exp(Empirical(data).log_density(data)) == pytest.approx([0.25, 0.5, 0.5, 0.25])
