"""Values of expectations: hard integrals, conditioning, Monte Carlo and compiled code."""

import math

import numpy as np
import pytest
from scipy import stats

import withgrad as wg
from withgrad.ir.nodes import walk
from withgrad.prob import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Dirac,
    Finite,
    Gamma,
    Kernel,
    LogNormal,
    Normal,
    Poisson,
    StudentT,
    Uniform,
)

Phi = stats.norm.cdf


@pytest.mark.parametrize(
    "measure, f, expected",
    [
        (Normal(0, 1), lambda x: 0.3 < x < 0.301, Phi(0.301) - Phi(0.3)),
        (Normal(0, 1), lambda x: x > 10, Phi(-10)),
        (Normal(0, 1), lambda x: math.cos(30 * x) + 1, 1.0),
        (Normal(0, 1), lambda x: np.exp(8 * x), math.exp(32)),
        (Normal(1e6, 1e-3), lambda x: x, 1e6),
        (Normal(0, 1), lambda x: [x, abs(x)], [0, math.sqrt(2 / math.pi)]),
        (Normal(0, 1), lambda x: x - np.mean(x) + 1, 1.0),
        (Uniform(0, 1), lambda x: 1 / math.sqrt(x), 2.0),
        (Uniform(0, 1), math.log, -1.0),
        (Uniform(0, 10), math.floor, 4.5),
        (Beta(0.5, 0.5), lambda x: x * x, 0.375),
        (LogNormal(0, 3), lambda x: x * x, math.exp(18)),
        (Poisson(3), lambda k: 10**k, math.exp(27)),
        (Uniform(0, 1) @ Uniform(0, 1), lambda p: p[0] ** 2 + p[1] ** 2 < 1, math.pi / 4),
        (Normal(0, 1) @ Normal(0, 1), lambda p: p[0] * p[1], 0.0),
        (Gamma(3, 2).bind(Poisson), lambda k: k == 1, stats.nbinom.pmf(1, 3, 2 / 3)),
        (Bernoulli([0.2, 0.5, 0.9]), np.prod, 0.09),
    ],
)
def test_hard_integrals(measure, f, expected):
    assert measure.expect(f) == pytest.approx(
        expected, rel=1e-8, abs=0 if np.all(expected) else 1e-12
    )


def geometric():
    return Bernoulli(0.5).bind(lambda stop: Dirac(0) if stop else geometric().map(lambda k: k + 1))


@pytest.mark.parametrize(
    "measure, f",
    [
        (StudentT(1), abs),
        (StudentT(2), lambda x: x * x),
        (Normal(0, 1), lambda x: 1 / x),
        (Uniform(0, 1), lambda x: np.sin(1 / x)),
        (Normal(np.zeros(5), 1), np.sum),
        ((Kernel(lambda x: Normal(x, 1)) ** 3)(0.0), abs),
        (Bernoulli(np.full(40, 0.5)), np.sum),
        (geometric(), float),
        (Normal(0, 1) @ Normal(0, 1), lambda p: p[0] ** 2 - 0.6 * p[0] + 0.09 < 1e-6),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_what_cannot_be_accurate_asks_for_samples(measure, f):
    with pytest.raises(ValueError, match="samples"):
        measure.expect(f)


def test_a_process_that_calls_itself_can_be_sampled():
    assert geometric().mean(20_000, 0) == pytest.approx(1.0, abs=0.04)


Y = np.random.default_rng(0).normal(3.0, 0.5, 2000)
CONJUGATE = {
    "normal": (
        Normal(0, 2).condition(lambda mu: stats.norm.pdf(1.5, mu, 1)),
        stats.norm(1.2, math.sqrt(0.8)),
    ),
    "beta": (
        Beta(2, 3).condition(lambda p: np.exp(Binomial(10, p).log_density(7))),
        stats.beta(9, 6),
    ),
    "gamma": (
        Gamma(2, 1).condition(lambda rate: np.sum(Poisson(rate).log_density([3, 5])), log=True),
        stats.gamma(10, scale=1 / 3),
    ),
    "event": (Normal(0, 1).condition(lambda x: x > 1), stats.truncnorm(1, np.inf)),
}


@pytest.mark.parametrize("name", CONJUGATE)
def test_conjugate_posteriors(name):
    posterior, reference = CONJUGATE[name]
    x = reference.median()
    found = [posterior.mean(), posterior.variance(), posterior.log_density(x)]
    assert found == pytest.approx([reference.mean(), reference.var(), reference.logpdf(x)], 1e-8)
    value, std_error = posterior.estimate(lambda x: x, 2000, 0)
    assert abs(value - reference.mean()) < 4 * std_error < 0.2


def test_posterior_samples():
    posterior, reference = CONJUGATE["beta"]
    assert stats.kstest(posterior.sample(0, 2000), reference.cdf).pvalue > 0.001


def test_a_likelihood_that_underflows():
    posterior = Normal(0, 2).condition(lambda mu: -2 * np.sum((Y - mu) ** 2), log=True)
    precision = 0.25 + 4 * len(Y)
    assert posterior.mean() == pytest.approx(4 * Y.sum() / precision, rel=1e-9)


def test_conditioning_inside_a_kernel_normalises_there():
    def above(low):
        return Categorical([0.25] * 4).condition(lambda k: k >= low)

    process = Finite({0: 0.5, 3: 0.5}).bind(above)
    assert process.mean() == pytest.approx(2.25)
    assert process.mean(10_000, 0) == pytest.approx(2.25, abs=0.04)
    tails = Bernoulli(0.5).bind(lambda b: Uniform(0, 4).condition(lambda x: x > 3 * b))
    assert tails.mean() == pytest.approx(2.75)
    with pytest.raises(ValueError, match="cannot be sampled"):
        tails.mean(100, 0)


def test_standard_errors():
    value, std_error = Normal(1, 3).estimate(lambda x: [x, 2 * x], 10_000, np.random.default_rng(0))
    assert std_error == pytest.approx([0.03, 0.06], rel=0.03)
    assert np.all(abs(value - [1, 2]) < 4 * std_error)


def in_place(x):
    x += 1.0
    return x


@pytest.mark.parametrize(
    "step",
    [
        lambda x: Dirac(x - np.mean(x)),
        lambda x: Dirac(np.max([x, 2 * x]) + x),
        lambda x: Bernoulli(0.5 + 0.01 * np.tanh(np.sum(x))),
        lambda x: Normal(0, 1).map(lambda z: z + x),
        lambda x: Normal(in_place(x), math.exp(x)),
        lambda x: Normal(np.array([x, 1.0]), 1).map(np.sum),
        lambda x: Uniform(x, 9) if x > 0 else Poisson(-x),
    ],
)
def test_many_samples_at_once_equal_one_at_a_time(step):
    process, rng = Normal(0, 1).bind(step), np.random.default_rng(0)
    assert process.sample(0, 40) == pytest.approx([process.sample(rng) for _ in range(40)])


def walk_of_binds(sd, steps, rng):
    def step(x):
        return Normal(0.9 * x, sd)

    measure = Dirac(1.0)
    for _ in range(steps):
        measure = measure.bind(step)
    return measure.condition(lambda x: np.exp(-x * x)).expect(lambda x: max(x, 0.0), 1000, rng)


def drifting(rate):
    return lambda x: Normal(x + rate, 0.1)


def walk_of_lambdas(sd, steps, rng):
    measure = Dirac(1.0)
    for t in range(12):
        measure = measure.bind(lambda x, t=t: Normal(np.tanh(x), sd / (1 + t)))
    for t in range(60):
        measure = measure.bind(Kernel(drifting(sd * t / 60)))
    return measure.mean(1000, rng)


def walk_of_kernels(sd, steps, rng):
    step = Kernel(lambda x: Normal(x, sd)) >> Kernel(lambda x: Uniform(x - 1, x + sd))
    return (step**steps)(0.0).expect(np.cos, 1000, rng)


@pytest.mark.parametrize("process", [walk_of_binds, walk_of_lambdas, walk_of_kernels])
def test_compiled_chains_run_across_paths_in_lanes(process):
    plain, compiled = wg.value_and_grad(process), wg.jit(wg.value_and_grad(process))
    for steps in (20, 7):
        expected = plain(0.3, steps, np.random.default_rng(0))
        assert compiled(0.3, steps, np.random.default_rng(0)) == pytest.approx(expected)
    loops = [node for node in walk(compiled.variants[0].scheduled) if node.op == "loop"]
    with_noise = [loop for loop in loops if any(node.op == "log" for node in walk(loop.body))]
    assert any(loop.attr.lanes > 1 for loop in with_noise)


def test_finite_sums_compile_and_quadrature_says_it_does_not():
    def posterior_mean(p):
        coins = Bernoulli(p) @ Bernoulli(0.5)
        return coins.condition(lambda pair: pair[0] + pair[1] > 0).expect(lambda pair: pair[0])

    assert wg.jit(wg.grad(posterior_mean))(0.5) == pytest.approx(2 / 1.5**2)

    def settled(p):
        step = Kernel(lambda s: Finite({0: 1 - p, 1: p} if s == 0 else {0: 0.3, 1: 0.7}))
        return (step**40)(0).mean()

    assert wg.jit(wg.grad(settled))(0.2) == pytest.approx(1.2)
    with pytest.raises(wg.CompileError, match="samples"):
        wg.jit(lambda mu: Normal(mu, 1).expect(np.cos))(0.0)


def test_measures_can_be_passed_to_compiled_code():
    measure = Finite({-1: 0.3, 2: 0.7}).bind(lambda x: Normal(x, 1))
    draws = wg.jit(lambda m, rng: m.sample(rng, 30))(measure, np.random.default_rng(0))
    assert draws == pytest.approx(measure.sample(0, 30))
