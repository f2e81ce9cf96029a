"""Whatever a compiled function reads, the next call sees it as it then is."""

import functools
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import withgrad as wg
from tests.staging.same import assert_same, refused, same

X = np.linspace(0.5, 2.0, 6)
SCALE, OFFSET, WEIGHTS, OPTIONS = 2.0, 1, np.ones(6), {"power": 2}


def helper(x, shift=1.0, *, gain=1.0):
    return gain * x + shift


def model(x):
    return helper(SCALE * x ** OPTIONS["power"] + OFFSET) @ WEIGHTS


@pytest.mark.parametrize(
    "name, value",
    [
        ("SCALE", 3.0),
        ("SCALE", np.arange(6)),
        ("OFFSET", 7),
        ("OFFSET", True),
        ("WEIGHTS", np.ones((6, 2), np.float32)),
        ("OPTIONS", {"other": 0, "power": -1.5}),
        ("helper", lambda x: -x),
        ("helper", np.tanh),
    ],
)
def test_a_rebound_global(monkeypatch, name, value):
    compiled = same(model, X)
    monkeypatch.setitem(globals(), name, value)
    assert_same(compiled(X), model(X))


def test_a_deleted_global(monkeypatch):
    compiled = same(model, X)
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(NameError):
        compiled(X)


@pytest.mark.parametrize(
    "name, value",
    [
        ("__defaults__", (5.0,)),
        ("__kwdefaults__", {"gain": -1.0}),
        ("__code__", (lambda x, shift, *, gain: x - shift).__code__),
    ],
)
def test_a_callee_changed_in_place(monkeypatch, name, value):
    compiled = same(model, X)
    monkeypatch.setattr(helper, name, value)
    assert_same(compiled(X), model(X))


def test_captured_things_changed_in_place():
    data, terms, gain = np.arange(6.0), [1.0], 1.0

    def f(x):
        return gain * (x @ data) + sum(terms)

    compiled = same(f, X)
    data[2] = -9
    gain = 4.0
    assert_same(compiled(X), f(X))
    assert len(compiled.variants) == 1
    terms.append(3.0)
    assert_same(compiled(X), f(X))


def test_attributes_methods_and_properties():
    class Spring:
        rest = 0.5

        def __init__(self):
            self.stiffness = 2.0

        @property
        def double(self):
            return 2 * self.stiffness

        def stretch(self, x):
            return x - self.rest

        def __call__(self, x):
            return self.double * self.stretch(x)

    spring = Spring()

    def f(x):
        return spring(x) + Spring()(x)

    compiled = same(f, X)
    for owner, name, value in [
        (spring, "stiffness", 3.0),
        (Spring, "rest", 0.1),
        (spring, "rest", 0.9),
        (Spring, "stretch", lambda self, x: x * x),
        (spring, "stretch", np.sin),
        (Spring, "double", property(lambda self: 7.0)),
        (Spring, "__call__", lambda self, x: -x),
    ]:
        setattr(owner, name, value)
        assert_same(compiled(X), f(X))


def test_another_custom_gradient():
    slope = wg.jit(lambda f, x: wg.grad(f)(x))
    for k in (2.0, 3.0):
        assert slope(wg.custom_gradient(lambda g, ans, x, k=k: k * g)(np.sin), 1.0) == k


def test_a_cached_property_keeps_its_value():
    class Sample:
        def __init__(self):
            self.data = np.arange(3.0)

        @functools.cached_property
        def total(self):
            return self.data.sum()

    def f(sample):
        before = sample.total
        sample.data[0] += 10
        return before, sample.total

    sample, compiled = Sample(), wg.jit(f)
    assert compiled(sample) == compiled(sample) == (3, 3)
    assert sample.total == 3 and wg.jit(lambda: f(Sample()))() == (3, 3)


def test_a_cached_function_answers_from_its_cache():
    rng = np.random.default_rng(0)
    noise = functools.cache(lambda n: rng.normal(size=n))

    def f(x):
        return x + noise(6)

    compiled = same(f, X, X)
    noise.cache_clear()
    assert_same(compiled(X), f(X))
    refused(lambda x: noise(int(x[0])), X, because="cache")


def test_one_object_for_two():
    def f(a, b):
        a.level = a.level + 1
        return b.level

    one = SimpleNamespace(level=1.0)
    same(f, (one, SimpleNamespace(level=5.0)), (one, one))
    same(lambda a, b: a.append(1.0) or len(b), ([], []), ((shared := []), shared))


def test_a_float_that_decides_what_is_compiled():
    matrix = np.arange(6.0).reshape(2, 3)
    same(np.linalg.norm, (matrix, np.inf), (matrix, 1.0), (matrix, -np.inf))


def test_new_lengths_and_counts_do_not_recompile():
    def f(x, steps):
        for _ in range(steps):
            x = np.cumsum(np.sin(x)) / len(x)
        return x[1:-1]

    compiled = same(f, *[(np.ones(n), n // 2) for n in (70, 90, 30, 12, 101)])
    assert len(compiled.variants) == 2
    short = same(f, *[(np.ones(n), 6) for n in range(5, 30)])
    assert len(short.variants) == 4
    after_a_trial = same(f, *[(np.ones(n), 3) for n in (40, 4000, 90_000, 50, 777)])
    assert len(after_a_trial.variants) == 3


@dataclass
class Pair:
    first: object
    second: object


READ_ONLY = np.broadcast_to(X, X.shape)
TABLE = pd.DataFrame({"a": X, "b": np.arange(6)})


@pytest.mark.parametrize(
    "data",
    [
        X.astype(np.float32),
        X.astype(">f8"),
        np.arange(6),
        np.arange(6, dtype=np.int8),
        X > 1,
        X.tolist(),
        tuple(range(6)),
        list(range(100)),
        X[::-2],
        READ_ONLY,
        np.asfortranarray(np.outer(X, X[:3])),
        np.empty(0),
        np.array(1.5),
        TABLE["a"],
        TABLE,
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_as_users_hold_it(data):
    def f(x):
        x = np.asarray(x)
        return 0.5 * x, (x * x).sum(), x.ravel()[::2] + 1

    compiled = wg.jit(f)
    for given in (X, data):
        assert_same(compiled(given), f(given))


def test_a_changed_column():
    table = TABLE.copy()
    compiled = wg.jit(lambda: table["a"].to_numpy() @ table["b"].values)
    compiled()
    table["a"] = 1.0
    assert compiled() == 15


def test_containers_that_change_shape():
    same(lambda p: p.first * 2, Pair(1.0, None), Pair(X, "unused"), Pair([1], 2))
    same(lambda d: list(d.values())[0], {"a": 1.0, "b": 2.0}, {"b": 2.0, "a": 1.0})
