import functools
import math
import operator

import numpy as np
import pytest

import withgrad as wg
from tests.learn.reference import assert_close, behaviour, in_parallel, in_sequence
from withgrad import learn
from withgrad.learn import Layer, Learner, Para, identity, squared_error, to_learner, to_para


def descent(network, error=squared_error, activation=np.tanh):
    return to_learner(to_para(network, activation), error, 0.1)


def huber(x, y):
    return (x - y) ** 2 / 2 if abs(x - y) < 1 else abs(x - y) - 0.5


@pytest.mark.parametrize(
    "error",
    [
        learn.squared_error,
        learn.half_squared_error,
        learn.cross_entropy,
        lambda x, y: (x - y) ** 4,
        lambda x, y: np.cosh(x - y),
        lambda x, y: np.log(np.cosh(x - y)),
        lambda x, y: math.exp(x) - x * y,
        lambda x, y: (np.log(x) - np.log(y)) ** 2,
        lambda x, y: (math.log(x) - math.log(y)) ** 2,
        lambda x, y: (x - y) ** 2 / y,
    ],
)
def test_the_request_is_the_target_with_the_same_gradient(error):
    para = to_para(Layer(3, 2), learn.sigmoid)
    params, a, b = para.init(0), np.array([0.2, 0.5, 0.8]), np.array([0.9, 0.3])
    slopes = wg.grad(lambda a: sum(error(x, y) for x, y in zip(para(params, a), b)))(a)
    request = to_learner(para, error, 123.0).request(params, a, b)
    assert_close(np.array([wg.grad(error)(x, y) for x, y in zip(a, request)]), slopes, 1e-12)


def test_a_request_near_the_edge_of_the_errors_domain():
    amplifier = Para(lambda p, a: a**6, 1, 1)
    learner = to_learner(amplifier, lambda x, y: (math.log(x) - math.log(y)) ** 2, 0.1)
    np.testing.assert_allclose(learner.request((), [1.0], [0.1]), [1e-6], rtol=1e-8)


@pytest.mark.parametrize(
    "error",
    [learn.softmax_cross_entropy, huber, lambda x, y: abs(x - y), lambda x, y: max(0, 1 - x * y)],
)
def test_errors_with_no_request_still_train(error):
    f, g, a, b = Layer(2, 3), Layer(3, 2), [0.1, 0.2], [0.0, 1.0]
    whole, parts = descent(f >> g, error), descent(f, error) >> descent(g, error)
    params = whole.init(0)
    assert_close(parts.update(params, a, b), whole.update(params, a, b))
    assert not np.allclose(whole.update(params, a, b)[0]["weights"], params[0]["weights"])
    with pytest.raises(ValueError, match="has no request"):
        whole.request(params, a, b)
    with pytest.raises(ValueError, match="has no request"):
        (descent(f) >> descent(g, error)).update(params, a, b)


def test_softmax_learners_side_by_side_keep_their_own_softmax():
    f, g = (descent(Layer(2, n), learn.softmax_cross_entropy) for n in (2, 3))
    p, q, a = f.init(0), g.init(1), [0.3, 0.4]
    expected = f.update(p, a, [0, 1]) + g.update(q, a, [1, 0, 0])
    assert_close((f @ g).update(p + q, a + a, [0, 1, 1, 0, 0]), expected)


def test_cross_entropy_outside_its_domain():
    learner = descent(Layer(1, 1), learn.cross_entropy, identity)
    params = ({"weights": [[0.1]], "bias": [0.5]},)
    with pytest.raises(ValueError, match=r"outside \(0, 1\)"):
        learner.request(params, [2.0], [1.0])
    with pytest.raises(ValueError, match="between 0 and 1"), np.errstate(invalid="ignore"):
        learner.update(params, [20.0], [1.0])


def test_learners_with_different_errors_compose_by_their_requests():
    f = descent(Layer(2, 2), activation=learn.sigmoid)
    g = descent(Layer(2, 2), learn.cross_entropy, learn.sigmoid)
    h = descent(Layer(2, 2), lambda x, y: np.cosh(x - y))
    for composite, definition, parts in [
        (f >> g >> h, in_sequence, (f >> g, h)),
        (f >> g >> h, in_sequence, (f, g >> h)),
        (g @ h, in_parallel, (g, h)),
    ]:
        case = composite.init(0), np.full(composite.dom, 0.3), np.full(composite.cod, 0.8)
        assert_close(behaviour(composite, *case), definition(*parts, *case))


def test_tiny_gradients_survive_composition():
    shift = to_learner(Para(lambda p, a: a + p, 1, 1, lambda rng: 0.0), squared_error, 1.0)
    faint = to_learner(Para(lambda p, a: 1e-14 * a, 1, 1), squared_error, 1.0)
    doubled = shift >> learn.residual(Learner.identity(1)) >> faint
    other = to_learner(Para.identity(1), learn.half_squared_error, 1.0)
    for learner, expected in [(shift >> faint, 2e-14), (doubled, 4e-14), (doubled >> other, 4e-14)]:
        (p,) = learner.update((0.0,), [1.0], [1.0])
        assert p == pytest.approx(expected, rel=1e-9, abs=0)


def test_each_part_of_a_deep_composite_runs_once_per_update():
    calls = []

    def implement(p, a):
        calls.append("implement")
        return a + p

    def request(p, a, b):
        calls.append("request")
        return b - p

    part = Learner(implement, lambda p, a, b: b - a, request, 1, 1, lambda rng: np.ones(1))
    chain = functools.reduce(operator.rshift, [part, descent(Layer(1, 1))] * 600)
    assert len(chain.update(chain.init(0), [0.0], [1.0])) == 1200
    assert (calls.count("implement"), calls.count("request")) == (600, 599)


def test_a_batch_is_one_update_from_the_summed_error():
    para, rng = to_para(Layer(2, 3) >> Layer(3, 1), np.tanh), np.random.default_rng(0)
    params, X, Y = para.init(rng), rng.normal(size=(5, 2)), rng.normal(size=(5, 1))
    g = wg.grad(lambda p: sum(np.sum((para(p, x) - y) ** 2) for x, y in zip(X, Y)))(params)
    expected = wg.trees.tree_map(lambda p, slope: p - 0.1 * slope, params, g)
    assert_close(to_learner(para, squared_error, 0.1).update(params, X, Y), expected)


def test_a_para_in_a_gradient_block():
    para = to_para(Layer(2, 2), np.tanh) >> Para(lambda p, a: [math.exp(a[0]), a[1]], 2, 2)
    params, X = para.init(0), [[1, 2], [3, 4]]
    with wg.gradient(params) as P:
        e = para(P, X).sum()
    assert_close(wg.gradient_of(e, P), wg.grad(lambda p: para(p, X).sum())(params))


def test_methods_work_inside_the_users_own_compiled_code():
    learner = descent(Layer(2, 3)) >> descent(Layer(3, 1))
    params, a, b = learner.init(0), np.array([0.1, 0.2]), np.array([0.5])
    assert_close(
        wg.jit(lambda *case: behaviour(learner, *case))(params, a, b),
        behaviour(learner, params, a, b),
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Layer(2, 3) >> Layer(4, 1), r"Layer\(2, 3\).*Layer\(4, 1\).*width 3.*width 4"),
        (lambda: Layer(2, 2) >> Para.identity(2), "a Network with a Para"),
        (lambda: Layer(-1, 2), "n_in must be a whole number"),
        (lambda: Layer(2, 2, [(0, 2)]), r"\(0, 2\) is out of range"),
        (lambda: Layer(2, 2, [(-1, 0)]), r"\(-1, 0\) is out of range"),
        (lambda: Layer(2, 2, [(1, 0), (0, 0), (1, 0)]), r"\(1, 0\) is repeated"),
        (lambda: Layer(2, 2, [(0.5, 1)]), "pairs of integers"),
        (lambda: Layer(2, 3, np.ones((3, 2), bool)), r"shape \(3, 2\), not \(2, 3\)"),
        (lambda: to_learner(Layer(1, 1), squared_error, 0.1), "to_para"),
        (lambda: to_learner(Para.identity(1), squared_error, -1), "step must be"),
        (lambda: Para(lambda p, a: a, 2, 3, name="mine")((), [1, 2]), "mine returned shape"),
        (lambda: Para.identity(2)((), [1, 2, 3]), r"shape \(3,\), not \(2,\)"),
        (lambda: descent(Layer(1, 1)).implement((), [1]), "0 entries"),
        (lambda: descent(Layer(1, 2)).implement(Layer(2, 1).init(), [1]), r"needs \(1, 2\)"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()
