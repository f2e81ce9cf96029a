"""Writes, printed text, random streams and exceptions are those of plain Python."""

import contextlib
import logging
import math
import warnings
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest

import withgrad as wg
from tests.staging.same import refused, same, table

X = np.linspace(0.5, 2.0, 6)
LOG = logging.getLogger(__name__)
RNG = np.random.default_rng(0)
SINGULAR, REGULAR = np.ones((9, 9)), np.eye(9) + 0.1
PROGRAMS, on = table()


# Writes


@on(X, X[::2], np.arange(6), X.astype(np.float32))
def writes_to_an_argument(x):
    x[1:] += x[:-1]
    x -= 1
    x *= 2


@on((X, 1.5), (np.arange(6), 1.5), (X, X[None]), (X, X[:2]), (X, np.arange(6, dtype=np.uint8)))
def subtracts_in_place(x, y):
    x -= y


@on(([1.0], {"n": 0}, 3), ([], {"n": 5}, 40))
def writes_to_containers(log, counts, n):
    for i in range(n):
        log.append(i / 2)
        counts["n"] += 1


@dataclass
class Tally:
    total: float = 0.0
    seen: list = field(default_factory=list)


@on((Tally(), SimpleNamespace(steps=0), X))
def writes_to_attributes(tally, state, x):
    for value in x:
        tally.total += value
        tally.seen.append(value)
        state.steps += 1
    state.last = x * 2


@on(({}, SimpleNamespace(), 1.0), ({}, SimpleNamespace(), -1.0))
def sets_entries_on_one_path_only(entries, state, x):
    made = {}
    if x > 0:
        entries["x"] = state.x = made["x"] = x
    return made


@on(*[(SimpleNamespace(steps=0), [], X, limit) for limit in (1.2, 9.0)])
def keeps_changes_made_before_a_raise(state, log, x, limit):
    for value in x:
        state.steps += 1
        log.append(value)
        if value > limit:
            raise ValueError("too large")
    state.steps = 0


@on((X, 9), (X, 3))
def keeps_writes_made_before_a_failed_check(x, n):
    for i in range(n):
        x[i] = i


# Printing


@on((X, 3))
def prints(x, n):
    for i in range(n):
        x = x * 2
        print(f"{i:>2} {x[i]:.3f} {x[0] > 2}", x, [i, x[1]], sep="|")
    print("%d of %s" % (n, x.shape), "{:.1e}".format(x.sum()), round(float(x[1]), 2))  # noqa: UP031, UP032


@on(1.5, -1.5)
def prints_an_int_as_an_int(x):
    clipped = max(0, x)
    print(clipped, f"{clipped + 1}", round(clipped, 1))


@on({"w": X, "log": [1]})
def prints_a_container_as_it_is_now(parts):
    parts["w"][0] = 7
    parts["log"].append(2)
    print(parts)
    parts["w"][0] = 8


@on(SimpleNamespace(level=1.0))
def prints_an_object_as_it_is_now(state):
    before, state.level = state.level, 2.0
    print(state)
    state.level = before


# Random streams


@on((RNG, 7))
def draws(rng, n):
    total = rng.normal(size=3)
    for _ in range(n):
        if rng.random() < 0.5:
            total = total + rng.uniform(-1, 1, 3) * rng.integers(5)
    rng.standard_normal()
    return total, rng.permutation(6)


@on(RNG)
def draws_only_as_far_as_zip_reads(rng):
    first = [a * b for a, b in zip(X, (rng.random() for _ in range(99)))]
    return first, [a * b for a, b in zip((rng.random() for _ in range(99)), X)]


# Exceptions


@on((X, 5), (X, 6), (X, -7), (X, -6))
def indexes(x, i):
    return x[i] + x[np.array([0, i])] + x.tolist()[i]


@on((X, X), (X, X[1:]), (np.ones(9), np.ones(8)), (np.ones(7), np.ones(7)))
def combines_shapes(x, y):
    return x + y, x @ y


@on(np.eye(2), np.ones((2, 2)), REGULAR, SINGULAR)
def solves(a):
    return np.linalg.solve(a, a[0])


@on(1.0, 0.0, -1.0, 1e4)
def fails_as_python_floats_do(x):
    return math.exp(x) + math.sqrt(x) + 1 / x


@on(1.0, -1.0)
def reads_an_unset_variable(x):
    assert x != 0, f"x is {x}"
    if x > 0:
        y = x
    return y


@on(REGULAR, SINGULAR, -REGULAR, np.ones((2, 2)), np.eye(40), np.zeros((40, 40)))
def catches_a_failed_factorization(a):
    try:
        return np.linalg.cholesky(a)[-1, -1] + np.linalg.inv(a)[0, 0]
    except np.linalg.LinAlgError:
        return -math.inf


@on(([0.0, 2.0, -1.0, 4.0, 0.0, 9.0] * 20, X))
def catches_failed_checks(values, x):
    total, failures = 0.0, []
    for value in values:
        try:
            total += 1
            total += math.sqrt(value) + 1 / value
            total += x[int(value)]
        except ZeroDivisionError:
            continue
        except (IndexError, ValueError):
            failures.append(value)
        else:
            total *= 0.5
    return total, failures


@on(0.0, 2.0)
def suppresses(x):
    result = 1.0
    with contextlib.suppress(ZeroDivisionError):
        result = 2.0
        result = 1 / x
    return result


@on((X, 2), (X, 7), (X, 8))
def prints_what_it_caught(x, i):
    try:
        return x[i]
    except IndexError as error:
        print("failed:", error)
    return x[0]


@pytest.mark.parametrize("f, calls", PROGRAMS)
def test_like_plain_python(f, calls):
    same(f, *calls)


def test_logging_and_warnings(caplog):
    def f(x):
        LOG.warning("the sum is %.1f", x.sum())
        warnings.warn(f"{len(x)} points", stacklevel=1)

    with pytest.warns(UserWarning, match="6 points"):
        wg.jit(f)(X)
    assert caplog.messages == ["the sum is 7.5"]


def test_an_exception_keeps_its_message():
    def f(x):
        if x < 0:
            raise KeyError(f"x is {x:.2f}", x)

    with pytest.raises(KeyError) as caught:
        wg.jit(f)(-1.0)
    assert caught.value.args == ("x is -1.00", -1.0)


def test_a_failed_check_keeps_the_changes_made_before_it():
    def f(state, positions):
        state.calls += 1
        assert state.calls < 9
        for position in positions:
            state.seen.append(X[position])
            state.total += X[position] * (1 / state.divisor)

    def state(calls=0, divisor=2.0):
        return SimpleNamespace(calls=calls, seen=[], total=0.0, divisor=divisor)

    good, bad = np.arange(20) % 6, np.arange(20)
    same(f, (state(8), good), (state(), good), (state(), bad), (state(), good))
    same(f, (state(divisor=0.0), good), (state(8), good))


def test_a_failed_check_after_printing_says_that_changes_were_lost():
    def f(state, x):
        state.steps += 1
        print("dividing")
        return 1 / x

    with pytest.raises(ZeroDivisionError) as caught:
        wg.jit(f)(SimpleNamespace(steps=0), 0.0)
    assert "not handed back" in "".join(caught.value.__notes__)


@pytest.mark.parametrize(
    "grow",
    [
        lambda n: n * 3,
        lambda n: n + n,
        lambda n: -n - n,
        lambda n: n << 2,
        lambda n: n**2,
        lambda n: sum([n, n]),
        lambda n: math.prod([n, 5]),
        lambda n: int(n * 4.0),
    ],
)
def test_python_ints_never_wrap(grow):
    def f(steps):
        n = 2
        for _ in range(steps):
            n = grow(n)
        return n

    compiled = same(f, 5)
    with pytest.raises(OverflowError):
        compiled(70)


def test_numpy_ints_wrap_as_in_numpy():
    same(lambda x: x * x + x, np.array([2**62, 3]), np.array([100, 3], np.int8))


def test_globals_and_cells_are_set():
    count = 0

    @wg.jit
    def tick():
        global _LAST
        nonlocal count
        count += 1
        _LAST = 2 * count

    for _ in range(4):
        tick()
    assert (count, globals().pop("_LAST")) == (4, 8)


def test_aliased_arguments_behave_or_are_refused():
    def f(a, b):
        a += 1
        return a * b

    same(f, (X, X))
    compiled = same(f, (X, X.copy()))
    x = X.copy()
    with pytest.raises(wg.CompileError, match="shares memory"):
        compiled(x[1:], x[:-1])
    np.testing.assert_array_equal(x, X)
    np.testing.assert_allclose(compiled(x[::2], x[1::2]), (X[::2] + 1) * X[1::2])


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        (np.s_[:3], np.s_[3:6], False),
        (np.s_[:3], np.s_[2:5], True),
        (np.s_[5:2:-1], np.s_[1:4], True),
        (np.s_[5:2:-1], np.s_[2::-1], False),
        (np.s_[:3], np.s_[4:1:-1], True),
    ],
)
def test_overlap_is_judged_to_the_element(first, second, overlap):
    @wg.jit
    def add(a, b):
        a += b

    x, expected = np.arange(8.0), np.arange(8.0)
    with pytest.raises(wg.CompileError) if overlap else contextlib.nullcontext():
        add(x[first], x[second])
        expected[first] += expected[second]
    np.testing.assert_array_equal(x, expected)


def test_a_read_only_argument_is_not_written():
    with pytest.raises(ValueError, match="read-only"):
        wg.jit(writes_to_an_argument)(np.broadcast_to(X, X.shape))


def test_results_are_never_overwritten():
    compiled = wg.jit(lambda x: (x * 2, x[x > 1], np.zeros(2), np.arange(99.0), [x + 1]))
    first = compiled(X)
    kept = wg.trees.tree_map(np.copy, first)
    for part in wg.trees.leaves(compiled(X + 1)):
        part[...] = -1
    np.testing.assert_equal(first, kept)
    np.testing.assert_equal(compiled(X), kept)


@pytest.mark.parametrize("order", "CF")
def test_a_view_of_an_argument_stays_one(order):
    def f(a, k):
        return a, a[k], a[::-1, 1:], a.T, a[:0], a[1, 1, ...]

    a = np.arange(12.0).reshape(3, 4).copy(order)
    results = wg.jit(f)(a, 2)
    a += 1
    np.testing.assert_equal(results, f(a, 2))
    assert results[0] is a


def test_what_appears_twice_is_one_object():
    def f(x):
        y, tally = x * 2, Tally()
        return y, y, tally, tally

    a, b, c, d = wg.jit(f)(X)
    assert a is b and c is d


def test_a_write_through_a_name_that_may_be_an_alias_is_refused():
    def f(x, c):
        a, b = x * 1, x * 2
        chosen = a if c > 0 else b
        chosen[0] = 0
        return a

    refused(f, X, 1.0, because="same array")
