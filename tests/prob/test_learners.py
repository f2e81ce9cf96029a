"""Paras that return measures."""

import numpy as np
import pytest

from withgrad.learn import Adam, Layer, Para, dropout, identity, squared_error, to_learner, to_para
from withgrad.prob import Bernoulli, Categorical, Normal, by_likelihood, sampled

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, 300)
Y = 2 * X + 1 + 0.5 * rng.normal(size=300)
line = to_para(Layer(1, 1), identity)


def test_likelihood_training_finds_the_maximum():
    head = Para(lambda p, a: Normal(a[0], np.exp(p)), 1, 1, lambda rng: 0.0)
    fit = by_likelihood(line >> head, 0.0005).fit(X, Y, epochs=300, rng=0, compile=True)
    slope, intercept = np.polyfit(X, Y, 1)
    sd = np.std(Y - slope * X - intercept)
    predicted = fit.predict(0.5)
    assert predicted.mean() == pytest.approx(0.5 * slope + intercept, rel=1e-6)
    assert predicted.variance() == pytest.approx(sd**2, rel=1e-6)
    densities = [measure.log_density(y) for measure, y in zip(fit.predict(X), Y)]
    assert fit.losses[-1] == pytest.approx(-sum(densities))


def test_a_classifier_with_dropout():
    head = Para(lambda p, a: Categorical(np.exp(a) / np.sum(np.exp(a))), 3, 1)
    hidden, scores = to_para(Layer(1, 16), np.tanh), to_para(Layer(16, 3), identity)
    learner = by_likelihood(hidden >> dropout(16, 0.1) >> scores >> head, 0.05, Adam())
    classes = np.digitize(X, [-0.3, 0.3])
    fit = learner.fit(X, classes, 200, rng=0, validation=(X[:50], classes[:50]), compile=True)
    for x, expected in [(-0.8, 0), (0.0, 1), (0.8, 2)]:
        assert fit.predict(x).probability(lambda k, expected=expected: k == expected) > 0.9


@pytest.mark.parametrize("compile", [True, False])
def test_a_sampled_part_is_random_in_training_and_its_mean_afterwards(compile):
    mask = sampled(Para(lambda p, a: Bernoulli(0.5).map(lambda keep: 2.0 * keep * a), 1, 1))
    scale = Para(lambda p, a: p * a, 1, 1, lambda rng: 0.0)
    learner = to_learner(mask >> scale, squared_error, 0.002)
    fit = learner.fit(np.ones(40), np.ones(40), epochs=15, rng=0, compile=compile)
    assert fit.params[0] == pytest.approx(0.5, abs=0.01)  # without the noise it would be 1
    assert fit.predict([3.0]) == pytest.approx(3 * fit.params[0])


def test_noise_can_be_learned_but_a_discrete_draw_cannot():
    noise = sampled(Para(lambda p, a: Normal(a, np.exp(p)), 1, 1, lambda rng: 0.0))
    fit = to_learner(noise, squared_error, 0.001).fit(X, X, epochs=50, rng=0, compile=True)
    assert fit.params[0] < -1.5
    coin = sampled(Para(lambda p, a: Bernoulli(p), 1, 1, lambda rng: 0.5))
    with pytest.raises(TypeError, match="discrete draw"):
        to_learner(coin, squared_error, 0.001).fit(X, X, epochs=1, rng=0)


def test_a_para_that_makes_no_measure_is_refused():
    with pytest.raises(TypeError, match="returns a measure"):
        by_likelihood(line, 0.1)
    with pytest.raises(TypeError, match="must return a measure"):
        by_likelihood(Para(lambda p, a: a, 1, 1), 0.1).fit(X, Y, epochs=1)
