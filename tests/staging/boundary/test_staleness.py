"""What is read before a compiled call, or while compiling, must never be out of date."""

import abc
import collections
import dataclasses
import enum
import functools
import inspect
import logging
import operator
import types
import typing
import zlib

import numpy as np
import pytest

import withgrad as wg
from tests.judge import agrees

X = np.array([0.7, 1.3])


class Holder:
    alias = property(operator.attrgetter("level"))

    def __init__(self):
        self.level = 2.0

    def __array__(self, dtype=None, copy=None):
        return np.ones(2) * self.level


def a_default_in_a_signature():
    def g(weights=np.ones(2)):  # noqa: B008
        pass

    weights = g.__defaults__[0]
    return lambda x: inspect.signature(g).parameters["weights"].default @ x, weights.fill


def a_class_that_is_registered(test=lambda x, cls: isinstance(x, int | cls)):
    abstract, holder = abc.ABCMeta("Abstract", (), {}), Holder()
    return lambda x: x[0] if test(holder, abstract) else x[1], lambda _: abstract.register(Holder)


def a_subclass_that_is_registered():
    return a_class_that_is_registered(lambda x, cls: issubclass(type(x), cls))


def a_class_that_gains_an_operator():
    class Plain:
        pass

    return lambda x: x[0] if Plain() else x[1], lambda _: setattr(Plain, "__len__", lambda s: 0)


def an_annotation():
    def g(a: int):
        pass

    def f(x):
        return x[0] if typing.get_type_hints(g)["a"] is int else x[1]

    return f, lambda _: g.__annotations__.update(a=float)


def a_checksum_of_the_data():
    data = np.ones(3)
    return lambda x: x[0] * zlib.crc32(data.tobytes()), data.fill


def defaults_of_records():
    holder = Holder()
    Pair = collections.namedtuple("Pair", "holder", defaults=[holder])

    @dataclasses.dataclass
    class Record:
        first: object = holder

    def f(x):
        return Record().first.level * x[0] + Pair().holder.level * x[1]

    return f, functools.partial(setattr, holder, "level")


def a_subclass_that_gains_an_attribute():
    child = type("Child", (type("Parent", (), {"level": 2.0}),), {})
    return lambda x: child().level * x[0], functools.partial(setattr, child, "level")


def an_enums_attribute():
    member = enum.Enum("Kind", "ONE").ONE
    member.level = 2.0
    return lambda x: member.level * x[0], functools.partial(setattr, member, "level")


def a_list_of_the_users_class():
    items = type("Items", (list,), {})([1.0, 2.0])
    return lambda x: sum(items) * len(items) * x[0], items.append


def a_dict_of_the_users_class():
    table = type("Table", (dict,), {})(a=1.0)
    table.note = ""

    def f(x):
        return sum({**table}.values()) * sum(dict(table).values()) * len(table) * x[0]

    return f, functools.partial(table.__setitem__, "b")


@pytest.mark.parametrize(
    "make",
    [
        *(a_default_in_a_signature, defaults_of_records, a_subclass_that_gains_an_attribute),
        *(an_enums_attribute, a_list_of_the_users_class, a_dict_of_the_users_class),
        *(a_class_that_is_registered, a_subclass_that_is_registered, an_annotation),
        *(a_class_that_gains_an_operator, a_checksum_of_the_data),
    ],
)
def test_a_change_between_calls_is_seen(make):
    f, change = make()
    compiled = wg.jit(f)
    before = compiled(X)
    change(5.0)
    assert before != compiled(X) == pytest.approx(f(X))


HOLDER = Holder()
VIEW = types.MappingProxyType(ENTRIES := {"a": 2.0})


@functools.lru_cache(0)
def cached_level():
    return HOLDER.level


@pytest.mark.parametrize(
    "read", [lambda: HOLDER.alias, lambda: np.asarray(HOLDER)[0], cached_level, lambda: VIEW["a"]]
)
def test_a_change_during_the_call_is_seen_or_refused(read):
    def f(x):
        HOLDER.level = ENTRIES["a"] = x[0]
        result = read() ** 2
        HOLDER.level = ENTRIES["a"] = 2.0
        return result

    agrees(f, X)


def test_the_settings_inside_errstate():
    def f(x):
        with np.errstate(divide="ignore"):
            return x * (np.geterr()["divide"] == "ignore")

    assert wg.jit(f)(2.0) == 2


def test_a_level_that_the_call_sets():
    log = logging.Logger("own", 10)

    def f(x):
        before = log.level
        log.setLevel(30)
        during = log.level
        log.setLevel(before)
        return x * (during - log.level)

    assert (wg.jit(f)(2.0), log.level) == (40, 10)


def test_a_class_that_tests_values():
    class ByValue(type):
        def __instancecheck__(cls, x):
            return x > 1

    large = ByValue("Large", (), {})
    compiled = wg.jit(lambda x: 2 * x if isinstance(x, (str, large)) else x)
    assert (compiled(0.5), compiled(3.0)) == (0.5, 6)


def test_a_protocol_that_names_data_is_refused():
    @typing.runtime_checkable
    class HasLevel(typing.Protocol):
        level: float

    with pytest.raises(wg.CompileError, match="protocol"):
        wg.jit(lambda x: x * isinstance(HOLDER, HasLevel))(1.0)


def test_an_attribute_that_counts_its_readings():
    class Count:
        total = 0.0

        def __get__(self, instance, owner):
            self.total += 1
            return self.total

    meter = type("Meter", (), {"reading": Count()})()

    def f(x):
        return meter.reading * x[0] + meter.reading * x[1]

    assert wg.grad(f)(X).tolist() == [1, 2]
    with pytest.raises(wg.CompileError, match="different each time"):
        wg.jit(f)(X)
