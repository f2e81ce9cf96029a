"""What the code of other packages does besides arithmetic."""

import collections.abc
import contextlib
import dataclasses
import datetime
import functools
import hashlib
import inspect
import math
import os
import sys
import time
import typing
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse, spatial, stats

import withgrad as wg
from tests.judge import agrees, is_refusal

X = np.array([0.7, 1.3])
POINTS = np.random.default_rng(0).normal(size=(20, 2))
TABLE = np.array([(1.0, 2, "a"), (3.0, 4, "b"), (5.0, 7, "a")], "f8,i8,U1")
RECORDS = TABLE.view(np.recarray)
MOMENT = datetime.datetime(2020, 5, 1, 3, tzinfo=datetime.UTC)


class Settings(collections.abc.Mapping):
    def __init__(self, **entries):
        self.entries = entries

    def __getitem__(self, key):
        return self.entries[key]

    def __iter__(self):
        return iter(self.entries)

    def __len__(self):
        return len(self.entries)


class Bunch(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Doubled:
    def __get__(self, instance, owner):
        return self if instance is None else 2 * math.sin(instance.raw)

    def __set__(self, instance, value):
        instance.raw = value


@dataclasses.dataclass
class Base:
    scale: float


class Model(Base):
    weight = Doubled()

    def __new__(cls, *args):
        instance = super().__new__(cls)
        instance.cube = np.array([args[0]]) ** 3
        return instance

    def __init__(self, scale, weight=1.0):
        super().__init__(scale)
        self.weight = weight

    @classmethod
    def of(cls, x):
        return cls(*x)


@dataclasses.dataclass
class Angle:
    size: float

    def __setattr__(self, name, value):
        super().__setattr__(name, math.radians(value))


class Rate(collections.namedtuple("Rate", "factor energy")):
    def __new__(cls, factor, energy):
        return super().__new__(cls, math.exp(factor), energy)

    def __call__(self, t):
        return self.factor * np.exp(-self.energy / t)


def values(x):
    moment = MOMENT + datetime.timedelta(hours=2)
    return Angle(x[0]).size * Rate(*x)(2.0) * moment.hour + MOMENT.utcoffset().total_seconds()


@functools.singledispatch
def size(x):
    return x


@size.register(np.ndarray)
def _(x):
    return np.sum(x * x)


@contextlib.contextmanager
def quietly():
    before = np.seterr(all="ignore")
    try:
        yield 3.0
    finally:
        np.seterr(**before)


def objects(x):
    model, settings = Model.of(x), Settings(a=x[0], b=x[1])
    total = sum(value**2 for _, value in settings.items()) + settings.get("c", 1.0)
    return model.scale * model.weight + model.cube[0] + total + Bunch(a=x[1]).a + size(x)


def bookkeeping(x):
    start, placeholder = time.perf_counter(), np.array([[None] * 2]).T
    with quietly() as factor, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        y = typing.cast(float, x[0]) * factor * len(placeholder) + sys.float_info.epsilon
    digest = hashlib.md5(("%.3f" % x[1]).encode()).hexdigest()  # noqa: UP031
    count = len(inspect.signature(Model.__init__).parameters) + len(digest) + sparse.issparse(x)
    with contextlib.suppress(AttributeError):
        x.name = "weights"
    return y * x[1] * count + (time.perf_counter() < start)


def neighbours(x):
    distances, nearest = spatial.cKDTree(POINTS).query(POINTS, k=3)
    return np.sum(np.exp(-x[0] * distances) * (POINTS[nearest] @ x))


def records(x):
    total = np.sum(TABLE["f0"][TABLE["f2"] == "a"] * x[0]) + RECORDS.f1 @ RECORDS.f0 * x[1]
    for row in TABLE:
        total += np.sin(row["f0"] * x[0]) * row["f1"]
    return total + RECORDS[RECORDS.f0 > x[1]].f1.sum() * x[0]


def loop_in_try(x):
    total = 0.0
    try:
        for k in range(6000):
            total += math.log(x[0] + k) * x[1]
    except ValueError:
        total = -1.0
    return total


@pytest.mark.parametrize("f", [objects, values, bookkeeping, neighbours, records, loop_in_try])
def test_it_is_followed_in_both_modes(f):
    filters, settings = list(warnings.filters), np.geterr()
    agrees(f, X, required=True)
    assert (warnings.filters, np.geterr()) == (filters, settings)


def test_a_librarys_python_is_followed():
    def f(x):
        return np.sum(stats.exponweib._logpdf(POINTS**2, x[0], x[1])) + stats.hmean(x)

    agrees(f, X, required=True)


def test_bookkeeping_is_never_frozen(monkeypatch):
    @wg.jit
    def f():
        start = time.perf_counter()
        time.sleep(0.002)
        return start, time.perf_counter(), os.environ.get("WITHGRAD_TEST", "unset")

    first = f()
    monkeypatch.setenv("WITHGRAD_TEST", "set")
    second = f()
    assert first[0] + 0.002 <= first[1] <= second[0] < second[1] <= time.perf_counter()
    assert (first[2], second[2]) == ("unset", "set")


def test_a_call_on_the_data_follows_its_contents_and_shapes():
    def f(points):
        return spatial.ConvexHull(points).vertices.sum() + spatial.cKDTree(points).query(X)[0]

    compiled = wg.jit(f)
    for points in POINTS, POINTS**3, POINTS[:9]:
        assert compiled(points) == pytest.approx(f(points))


def test_a_setting_is_put_back_after_an_error():
    @wg.jit
    def f(x, k):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return x[k[0]]

    filters = list(warnings.filters)
    with pytest.raises(IndexError):
        f(X, np.array([5]))
    assert warnings.filters == filters


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit])
def test_no_derivative_passes_through_c_unless_by_differences(mode):
    def area(x):
        return spatial.ConvexHull(POINTS * x).volume

    with pytest.raises(Exception, match="by_differences") as caught:
        mode(wg.grad(area))(X)
    assert is_refusal(caught.value)
    slopes = mode(wg.grad(wg.by_differences(area)))(X)
    assert slopes == pytest.approx(area(X) / X, 1e-8)


def test_differences_refuse_a_jump():
    with pytest.raises(TypeError, match="do not settle"):
        wg.grad(wg.by_differences(lambda x: float(x > 1)))(1.0)


def test_an_error_in_a_loop_is_caught_or_refused():
    with pytest.raises(wg.CompileError, match="inside a `try`"):
        wg.jit(loop_in_try)(-X)


def test_a_long_list_of_records_is_not_unrolled():
    rows = [{"at": (k, 0.1 * k), "model": Base(float(k))} for k in range(6000)]

    def f(x):
        return sum(np.sin(x[0] * row["at"][1]) * row["model"].scale for row in rows) / len(rows)

    compiled = wg.jit(f)
    assert compiled(X) == pytest.approx(f(X))
    rows[7]["model"].scale = 1e4
    assert compiled(X) == pytest.approx(f(X))


def test_a_history_is_not_unrolled():
    class Tracker:
        def __init__(self):
            self.history = [{"step": -1, "state": X.copy()}]

    def f(x):
        tracker = Tracker()
        for step in range(6000):
            x = np.sin(x)
            tracker.history.append({"step": step, "state": x})
        return tracker.history[-1]["state"].sum() + len(tracker.history)

    assert wg.jit(f)(X) == pytest.approx(f(X))


class CPUDispatcher:
    """As much of what `numba.njit` makes as withgrad looks at."""

    __module__ = "numba.core.registry"

    def __init__(self, function, *types, locals=()):
        self.py_func, self.locals, self._can_compile = function, dict(locals), not types
        self.nopython_signatures = [
            SimpleNamespace(args=types[:-1], return_type=result) for result in types[-1:]
        ]

    def __call__(self, *args):
        return self.py_func(*map(np.asarray, args))


class DUFunc:
    __module__ = "numba.np.ufunc.dufunc"

    def __init__(self, function, *types):
        self._dispatcher, self.types, self._frozen = CPUDispatcher(function), types, bool(types)

    def __call__(self, *args):
        return np.vectorize(self._dispatcher.py_func)(*args)


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit])
def test_numba_casts_to_the_integers_that_a_signature_declares(mode):
    times = CPUDispatcher(lambda n, x: n * x, "int64", "float64", "float64")
    thrice = CPUDispatcher(lambda x: 3 * x, "float64", "int32")
    halves = DUFunc(lambda x: x / 2, "d->l")

    def f(x):
        return times(x, x) + times(x=x, n=x) + (thrice(x) + halves(x * np.ones(2)).sum()) * x

    assert mode(wg.value_and_grad(f))(2.5) == (13 * 2.5, 13)
    hidden = CPUDispatcher(lambda x: x, locals={"k": "int64"})
    with pytest.raises((TypeError, wg.CompileError), match="locals"):
        mode(wg.grad(lambda x: hidden(x)))(2.5)


def test_numba_functions_are_followed_through_their_source():
    ramp = DUFunc(lambda x, cut: math.exp(x) if x > cut else 0.0)
    total = CPUDispatcher(lambda x: ramp(x, 1.0).sum() * x[0])
    agrees(lambda x: total(x), X, required=True)
