"""The definitions of Learn and of the functor L, written out literally, to compare against."""

from typing import NamedTuple

import numpy as np

from withgrad.learn import Learner
from withgrad.trees import flatten


def assert_close(found, expected, tolerance=1e-10):
    (found, structure), (expected, wanted) = flatten(found), flatten(expected)
    assert structure == wanted
    for x, y in zip(found, expected):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)


class Behaviour(NamedTuple):
    output: np.ndarray
    params: tuple
    request: np.ndarray


def behaviour(f, p, a, b):
    return Behaviour(f.implement(p, a), f.update(p, a, b), f.request(p, a, b))


def in_sequence(f, g, params, a, c):
    p, q = params[: len(f.owners)], params[len(f.owners) :]
    second = behaviour(g, q, f.implement(p, a), c)
    first = behaviour(f, p, a, second.request)
    return Behaviour(second.output, first.params + second.params, first.request)


def in_parallel(f, g, params, a, b):
    top = behaviour(f, params[: len(f.owners)], a[: f.dom], b[: f.cod])
    bottom = behaviour(g, params[len(f.owners) :], a[f.dom :], b[f.cod :])
    outputs, requests = (np.concatenate([top[k], bottom[k]]) for k in (0, 2))
    return Behaviour(outputs, top.params + bottom.params, requests)


def perceptron(n):
    def fire(p, a):
        return np.array([1.0 if p["w"] @ a + p["b"] > 0 else 0.0])

    def update(p, a, b):
        miss = b[0] - fire(p, a)[0]
        return {"w": p["w"] + miss * a, "b": p["b"] + miss}

    def request(p, a, b):
        return a + (b[0] - fire(p, a)[0]) * p["w"]

    return Learner(fire, update, request, n, 1, lambda rng: {"w": rng.normal(size=n), "b": 0.0})
