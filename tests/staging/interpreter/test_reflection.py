"""Programs that reach one variable by two routes, or look at themselves."""

import collections
import configparser
import contextvars
import enum
import functools
import inspect
import itertools
import sys
import types
import typing

import numpy as np
import pytest
from numpy.typing import NDArray

import withgrad as wg
from tests.judge import agrees

X = np.array([0.7, 1.3])
LEVEL = 1.0
THIS = sys.modules[__name__]


class Bag:
    shared = 2.0

    def __init__(self, **entries):
        self.__dict__.update(entries)

    @functools.cached_property
    def square(self):
        return self.a**2


class Table:
    def __init__(self):
        self.entries = {"a": 1.0}

    def __getattr__(self, name):
        if name in self.entries:
            return self.entries[name]
        raise AttributeError(name)


class Twice:
    def __get__(self, instance, owner):
        return 2 * instance.raw


class Gauge:
    twice = Twice()
    raw = 1.0


BAG, TABLE, GAUGE = Bag(a=1.0), Table(), Gauge()


def set_level(value):
    global LEVEL
    LEVEL = value


def a_global_and_its_module(x):
    set_level(x[0] ** 2)
    seen = THIS.LEVEL * globals()["LEVEL"]
    THIS.LEVEL = x[1]
    seen *= LEVEL
    set_level(1.0)
    return seen + ("absent" in globals())


def the_callers_dict(x):
    BAG.a = x[0] ** 2
    seen = BAG.__dict__["a"] + BAG.square
    vars(BAG).update(a=x[1])
    vars(BAG).pop("square")
    seen *= BAG.a + BAG.square
    vars(BAG).pop("square")
    BAG.a = 1.0
    return seen


def a_new_objects_dict(x):
    bag = Bag(a=x[0], b=x[1], c=1.0)
    if x[0] > 1:
        bag.__dict__["a"] = x[1]
        bag.b = 3.0
    for _ in range(int(x[0] * 9)):
        vars(bag)["a"] = bag.a * x[1]
        bag.a += 1
    del bag.c
    return bag.a * sum(vars(bag).values()) + ("c" in dir(bag))


def accessors(x):
    total = 0.0
    for k in range(int(x[0] * 9)):
        total += TABLE.a * GAUGE.twice + hasattr(TABLE, "b")
        TABLE.entries["a"], GAUGE.raw = x[0] * k, x[1]
    TABLE.entries["a"] = GAUGE.raw = 1.0
    return total


def product(a, b, c=3.0):
    given = locals()
    return given["a"] * given["b"] * given["c"] * len(given)


def signatures(x):
    bound = inspect.signature(product).bind(x[0], b=x[1])
    bound.apply_defaults()
    bag = Bag(a=bound.arguments["c"])
    object.__setattr__.__get__(bag)("b", x[0])
    method = types.MethodType(lambda self: self.a * self.b, bag)
    return product(*bound.args, **bound.kwargs) * method() + inspect.getattr_static(x, "no", 1)


def memory(x):
    y = 2 * x
    y.setflags(write=False)
    z = np.zeros(2)
    z[0] = x[0]
    is_plain = z.flags.c_contiguous and z.flags["W"] and not np.may_share_memory(y, z)
    z.flags.writeable = False
    return y @ z * is_plain * np.may_share_memory(y, y)


def draws_from_its_own_seed(x):
    state = np.random.RandomState(3)
    return sum(state.randn(2) @ x * state.rand() for _ in range(int(x[0] * 9))) ** 2


def a_number_takes_no_item(x):
    number = x[0]
    try:
        number[number < 0] = 0
    except TypeError:
        number = number * x[1]
    return number * (product == signatures) + number**2 * (BAG != GAUGE)


@pytest.mark.parametrize(
    "f",
    [
        *(a_global_and_its_module, the_callers_dict, a_new_objects_dict, accessors, signatures),
        *(memory, draws_from_its_own_seed, a_number_takes_no_item),
    ],
)
def test_it_is_followed_in_both_modes(f):
    agrees(f, X, required=True)


def sets_a_class_attribute(x):
    Bag.shared = x[0]
    return BAG.shared


def writes_to_what_is_read_only(x):
    y = 2 * x
    y.flags.writeable = False
    y[0] = 1.0


def looks_at_locals_after_a_branch(x):
    if x[0] > 0:
        y = 1.0  # noqa: F841
    return len(locals())


@pytest.mark.parametrize(
    "f", [sets_a_class_attribute, writes_to_what_is_read_only, looks_at_locals_after_a_branch]
)
def test_it_is_refused(f):
    with pytest.raises(wg.CompileError):
        wg.jit(f)(X)


def test_settings_are_read_afresh(monkeypatch):
    parser, variable = configparser.ConfigParser(), contextvars.ContextVar("v", default=1.0)
    parser.read_string("[units]\nscale = 2")

    @wg.jit
    def f(x):
        is_loaded = sys.modules.get("withgrad_test") is not None
        return x * parser.getfloat("units", "scale") + variable.get() + is_loaded

    assert f(1.0) == 3
    parser.set("units", "scale", "10")
    variable.set(100.0)
    monkeypatch.setitem(sys.modules, "withgrad_test", types.ModuleType("withgrad_test"))
    assert f(1.0) == 111


def reads_a_file_if_large(x, out=None):
    if out is not None:
        out[0] = 1.0
    if x[0] > 1:
        open(__file__).close()
    return x @ x


def test_an_arm_that_cannot_be_compiled_refuses_only_the_calls_that_reach_it():
    slope = wg.jit(wg.grad(reads_a_file_if_large))
    assert slope(X) == pytest.approx(2 * X)
    with pytest.raises(wg.CompileError, match=r"(?s)`open`.*open\(__file__\)"):
        slope(2 * X)
    assert slope(-X) == pytest.approx(-2 * X)


def test_no_argument_is_left_half_written_by_such_an_arm():
    with pytest.raises(wg.CompileError, match="`open`"):
        wg.jit(reads_a_file_if_large)(X, np.zeros(1))


def test_a_none_for_invalid_input_refuses_only_the_calls_that_give_it():
    def moments(x):
        return x[0] * x[1] if x[0] > 0 else None

    def f(x):
        return np.sum(np.array([x[0], moments(x)]) ** 2) * (1 + ("abc"[int(x[1])] == "b"))

    agrees(f, X, required=True)
    with pytest.raises(wg.CompileError):
        wg.jit(f)(-X)


def test_objects_as_keys_are_told_apart_and_read_afresh():
    a, b = Bag(a=1.0), Bag(a=2.0)
    weights, chosen = {a: 3.0, b: 5.0}, {a}

    def f(key):
        return weights[key] * 100 + (key in chosen) * 1000 + sum(k.a for k in weights)

    compiled = wg.jit(f)
    for key in b, a, b:
        a.a += 1
        assert compiled(key) == f(key)


class Parameters(collections.OrderedDict):
    def __init__(self, note, **entries):
        self.note = note
        super().__init__(**entries)

    def __setitem__(self, key, value):
        super().__setitem__(key, value * self.note)


class Pair:
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return 2

    def __getitem__(self, position):
        return self.values[position]


def test_containers_of_the_users_own_classes():
    def f(x):
        parameters = Parameters(x[0], a=x[1])
        if x[1] > 1:
            parameters.note = x[1]
        parameters["b"] = x[0]
        first, second = Pair(x)
        return parameters["a"] * parameters["b"] + first * second + len(parameters)

    agrees(f, X, required=True)
    made = wg.jit(lambda x: Parameters(x, a=3.0))(2.0)
    assert (made, made.note) == ({"a": 6.0}, 2.0)


@pytest.mark.parametrize("x", [X, -X])
def test_one_boolean_as_an_index(x):
    def f(x):
        single, grid = np.array(x[0]), np.outer(x, x)
        single[single > 0] = single[single > 0] ** 3
        grid[..., x[1] > 0, 0] *= 2
        return single + grid[:, x[0] > 0].sum() + grid[True].ndim

    agrees(f, x, required=True)


def test_text_that_a_loop_builds_from_constants():
    def f(x):
        parts, text, k = ["p(", "a", ",", "b", ")"], "p(", 0
        while text.count("(") != text.count(")"):
            k += 1
            text += parts[k]
        return x * len(text)

    assert wg.jit(f)(2.0) == 12


class Norm(enum.Enum):
    SUM, MAX = "sum", "max"

    @classmethod
    def named(cls, name):
        return cls(name)


def test_types_enums_and_tee():
    def f(x):
        starts, ends = itertools.tee([0, 1, 2])
        next(ends, None)
        total = sum(x[a:b].sum() ** 2 for a, b in zip(starts, ends))
        return typing.cast(tuple[float | NDArray, ...], total) * (Norm.named("max") is Norm.MAX)

    agrees(f, X, required=True)
