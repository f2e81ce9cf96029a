"""numpy.random.Generator."""

import ctypes

import numpy as np
import pytest

import withgrad as wg
from tests.library.check import checks_of, constant, sample
from withgrad.library.draws import SAMPLERS, draw

LOC, SCALE = np.array([0.3, -1.0, 2.0]), np.array([[0.5], [1.5]])
COV, WEIGHTS = np.array([[2.0, 0.3, 0.1], [0.3, 1.0, 0.2], [0.1, 0.2, 0.5]]), (0.2, 0.5, 0.3)


def drawing(name, *args, **keywords):
    """The draw and the next one, which shows that the stream was left in the same place."""

    def evaluate(*args, **keywords):
        rng = np.random.default_rng(7)
        return getattr(rng, name)(*args, **keywords), rng.random()

    evaluate.__name__ = name
    return sample(evaluate, *args, **keywords)


def shuffled(x):
    x = x.copy()
    np.random.default_rng(7).shuffle(x, axis=1)
    return x


def correlated(mean, half, method):
    return np.random.default_rng(7).multivariate_normal(mean, half + half.T, 2, method=method)


SAMPLES = [
    *[
        drawing(name, *args)
        for name in ("random", "standard_normal", "standard_exponential")
        for args in [(), ((2, 3), np.float32)]
    ],
    *[
        drawing(name, LOC, SCALE)
        for name in ("normal", "lognormal", "laplace", "logistic", "gumbel")
    ],
    drawing("normal", 0.5, 2.0),
    drawing("normal", scale=SCALE, size=(2, 4)),
    drawing("standard_cauchy", 3),
    drawing("uniform", LOC, 3.0),
    drawing("exponential", SCALE),
    drawing("gamma", constant(2.5), SCALE),
    drawing("standard_gamma", constant(SCALE), (2, 2)),
    drawing("beta", constant(SCALE), 2),
    drawing("chisquare", 3, 4),
    drawing("standard_t", 5),
    drawing("poisson", constant(20 * SCALE)),
    drawing("geometric", constant(0.2), 3),
    drawing("binomial", 10, constant(0.3), 4),
    drawing("integers", 10),
    drawing("integers", -3, np.array([4, 2**40]), endpoint=True),
    drawing("integers", 0, 100, 5, np.int16),
    drawing("choice", 5),
    drawing("choice", LOC, 4),
    drawing("choice", COV, 2, False, axis=1),
    drawing("choice", 3, (2, 2), p=constant(WEIGHTS)),
    drawing("choice", LOC, 2, False, constant(WEIGHTS)),
    drawing("permutation", 6),
    drawing("permutation", COV),
    sample(shuffled, COV),
    *[sample(correlated, LOC, COV / 2, method) for method in ("svd", "eigh", "cholesky")],
]

test_eager, test_compiled = checks_of(SAMPLES)


@pytest.mark.parametrize("name", [name for name in SAMPLERS if SAMPLERS[name].symbol])
def test_native_samplers_give_numpys_stream(name):
    sampler = SAMPLERS[name]
    function = ctypes.CDLL(np.random._generator.__file__)[sampler.symbol]
    function.restype, function.argtypes = sampler.result, (ctypes.c_void_p, *sampler.parameters)
    values = np.array([0.05, 0.5, 0.9] if name == "geometric" else [0.4, 2.0, 30.0])
    parameters = [values] * len(sampler.parameters)
    if name == "bounded":
        parameters = [
            np.array([-5, 0, 3]),
            np.array([9, 2**40, 0]),
            np.zeros(3, int),
            np.zeros(3, bool),
        ]
    for given in (parameters, [p[0] for p in parameters]):
        native, rng = np.random.default_rng(3), np.random.default_rng(3)
        columns = [np.broadcast_to(p, (33, 3)).ravel().tolist() for p in given]
        state = native.bit_generator.ctypes.bit_generator
        found = [function(state, *[column[i] for column in columns]) for i in range(99)]
        expected = draw(rng, name, (33, 3), *given)
        assert expected.dtype == sampler.dtype
        assert found == expected.ravel().tolist()
        assert native.bit_generator.state == rng.bit_generator.state


MODES = pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])


@MODES
@pytest.mark.parametrize("name", ["gamma", "standard_t", "poisson", "geometric"])
def test_parameters_without_a_derivative_are_refused(mode, name):
    with pytest.raises((TypeError, wg.CompileError)):
        mode(wg.grad(lambda x, rng: x + getattr(rng, name)(x)))(0.5, np.random.default_rng(0))


@MODES
def test_parameters_are_validated(mode):
    slope, rng = mode(wg.grad(lambda s, rng: np.sum(rng.normal(0, s, 2)))), np.random.default_rng(0)
    for scale in (-np.ones(2), np.ones(3)):
        with pytest.raises(ValueError):
            slope(scale, rng)
