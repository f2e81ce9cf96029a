"""Each stand-in of the prelude against Python's own function, on generated arguments.

A case takes two collections, of floats and of ints, and a small int. Their lengths are known only
at run time, so that one compilation serves every draw.
"""

import bisect
import collections
import copy
import dataclasses
import functools
import heapq
import itertools as it
import operator
import re
from pathlib import Path

import numpy as np
import pytest

import withgrad as wg
from tests.staging.same import assert_same
from withgrad.staging import prelude

FORMS = {
    "list": lambda a, n: list(a[:n]),
    "array": lambda a, n: a[:n].copy(),
    "generator": lambda a, n: (item for item in a[:n]),
    "short list": lambda a, n: [a[0], a[1], a[2]],
    "tuple": lambda a, n: (a[0], a[1]),
}


@dataclasses.dataclass
class Point:
    x: float
    rest: list


def edit_list(xs, ns, k):
    items = list(xs)
    items.insert(k, 7.0)
    other = items.copy()
    other.reverse()
    del items[k::2]
    other[1:k] = items
    other.remove(7.0)
    items.clear()
    return items, other


def sort_in_place(xs, ns, k):
    items = list(xs)
    items.sort(key=abs, reverse=k > 0)
    return items


def extend_from_itself(xs, ns, k):
    items = [1.0]
    items.extend(items[-1] + x for x in xs)
    return items


def heap(xs, ns, k):
    items = list(xs)
    heapq.heapify(items)
    heapq.heappush(items, 1.0)
    return heapq.heappop(items), items


def insert_in_order(xs, ns, k):
    items = []
    for x in xs:
        bisect.insort_left(items, x, key=abs) if k > 0 else bisect.insort_right(items, x, key=abs)
    return items


def queue(xs, ns, k):
    items = collections.deque(xs, maxlen=k)
    items.appendleft(9.0)
    items.rotate(k - 2)
    items.append(items.popleft())
    return items


def tally(xs, ns, k):
    totals = {}
    for x, n in zip(xs, list(ns)):
        totals[n] = totals.setdefault(n, 1.0) + x
    keys = totals.keys()
    totals[k] = totals.get(k, 0.5)
    return totals, list(keys), len(keys), 1 in keys, list(reversed(totals.items()))


def members(xs, ns, k):
    seen = set()
    for n in ns:
        seen.discard(n) if n in seen else seen.add(n)
    return sorted(seen), len(seen)


def records(xs, ns, k):
    point = dataclasses.replace(Point(0.0, [k]), x=sum(xs, 0.5))
    return dataclasses.asdict(point), dataclasses.astuple(point), operator.attrgetter("x")(point)


def remembered(xs, ns, k):
    def draw(position):
        calls.append(position)
        return len(calls) * k

    calls = []
    plain, bounded = functools.cache(functools.wraps(draw)(draw)), functools.lru_cache(2)(draw)
    return plain(1), plain(1.0), plain(1), bounded(1), bounded(2), bounded(1)


def changing(make):
    """A loop over `make(xs)` that overwrites items that it has and has not yet reached."""

    def loop(xs, ns, k):
        seen = []
        for position, item in enumerate(it.islice(make(xs), 12)):
            xs[(position + k) % len(xs)] = 10.0 + position
            seen.append(item)
        return seen

    return loop


CASES = {
    "sum": lambda xs, ns, k: (sum(xs), sum(ns, start=k)),
    "any": lambda xs, ns, k: (any(xs), all(ns)),
    "max": lambda xs, ns, k: (max(xs), min(ns, default=k)),
    "max by key": lambda xs, ns, k: (max(xs, key=abs, default=0.5), min(ns, key=lambda n: n % 3)),
    "sorted": lambda xs, ns, k: (sorted(xs), sorted(ns, reverse=True)),
    "sorted tuples": lambda xs, ns, k: sorted([((n, k), x) for x, n in zip(xs, list(ns))]),
    "sorted by item": lambda xs, ns, k: sorted(enumerate(xs), key=operator.itemgetter(1)),
    "nlargest": lambda xs, ns, k: (heapq.nlargest(k, xs, key=abs), heapq.nsmallest(k, ns)),
    "index": lambda xs, ns, k: (list(ns).count(k), list(xs).index(1.0)),
    "index of own": lambda xs, ns, k: (lambda a: (a.index(a[k]), a[k] in a))(list(xs)),
    "compare": lambda xs, ns, k: (lambda a: (a == a[::-1], a < a[k:], a * k))(list(xs)),
    "bisect": lambda xs, ns, k: (
        bisect.bisect_left(list(xs), 1.0, k),
        bisect.bisect_right(list(ns), 1, hi=k),
    ),
    "divmod": lambda xs, ns, k: [divmod(x, 0.75) for x in xs],
    "reduce": lambda xs, ns, k: (
        functools.reduce(operator.xor, ns, k),
        functools.reduce(lambda a, b: a / 2 - b, xs),
    ),
    "map": lambda xs, ns, k: (list(map(abs, xs)), list(filter(None, ns))),
    "starmap": lambda xs, ns, k: list(it.starmap(operator.mul, enumerate(xs, k))),
    "product": lambda xs, ns, k: list(it.product(xs, ns)),
    "combinations": lambda xs, ns, k: (
        list(it.combinations(xs, 2)),
        list(it.combinations_with_replacement(ns, r=2)),
    ),
    "permutations": lambda xs, ns, k: list(it.permutations(xs, 2)),
    "chain": lambda xs, ns, k: list(it.chain.from_iterable([it.chain(xs, [0.5]), [1.5]])),
    "pairwise": lambda xs, ns, k: list(it.pairwise(xs)),
    "tee": lambda xs, ns, k: [list(each) for each in it.tee((k, len(xs)), 3)],
    "accumulate": lambda xs, ns, k: (
        list(it.accumulate(xs, None)),
        list(it.accumulate(ns, max, initial=k)),
    ),
    "count": lambda xs, ns, k: (list(zip(list(xs), it.count(k, 2))), list(it.repeat(0.5, k))),
    "islice": lambda xs, ns, k: (list(it.islice(ns, k)), list(it.islice(xs, 1, None, k))),
    "while": lambda xs, ns, k: (list(it.takewhile(bool, xs)), list(it.dropwhile(bool, ns))),
    "compress": lambda xs, ns, k: list(it.compress(xs, list(ns))),
    "zip_longest": lambda xs, ns, k: list(it.zip_longest(xs, range(k), fillvalue=-1)),
    "ndindex": lambda xs, ns, k: (list(np.ndindex(k, 2)), list(np.ndenumerate(list(xs)))),
    "Counter": lambda xs, ns, k: collections.Counter(ns),
    "vectorize": lambda xs, ns, k: np.vectorize(abs, [float])(np.poly1d([0, 2.0, 1])(list(xs))),
    "changing pairwise": changing(it.pairwise),
    "changing cycle": changing(it.cycle),
    "changing product": changing(lambda xs: it.product(xs, repeat=2)),
    "changing combinations": changing(lambda xs: it.combinations(xs, 2)),
    "changing zip_longest": changing(lambda xs: it.zip_longest(xs, range(2), fillvalue=0)),
} | {
    f.__name__: f
    for f in (
        *(edit_list, sort_in_place, extend_from_itself, heap, insert_in_order),
        *(queue, tally, members, records, remembered),
    )
}


def arguments(rng):
    floats = [-2.0, -1.0, -0.0, 0.0, 1.0, 2.0, 2.5] + [np.nan, np.inf] * (rng.random() < 0.3)
    ints = rng.integers(0, 4, 9) + 2**59 * (rng.random() < 0.3)
    return rng.choice(floats, 9), ints, np.append(rng.integers(0, 10, 2), rng.integers(-1, 5))


def outcome(f, args):
    try:
        with np.errstate(all="ignore"):
            return f(*copy.deepcopy(args))
    except wg.CompileError:
        raise
    except Exception as error:
        return type(error)


def assert_equal(found, expected):
    """Numbers are compared exactly, and by value, since 0 may come back as 0.0."""
    if isinstance(expected, int | float | np.number):
        assert found == expected or (np.isnan(found) and np.isnan(expected))
    elif isinstance(expected, list | tuple | collections.deque | dict):
        assert (type(found), len(found)) == (type(expected), len(expected))
        for pair in zip(*(x.items() if isinstance(x, dict) else x for x in (found, expected))):
            assert_equal(*pair)
    else:
        assert_same(found, expected)


def compare(case, form, rng, draws):
    def plain(floats, ints, sizes):
        return case(form(floats, sizes[0]), form(ints, sizes[1]), int(sizes[2]))

    compiled = wg.jit(plain)
    for _ in range(draws):
        args = arguments(rng)
        try:
            found = outcome(compiled, args)
        except wg.CompileError as refusal:
            assert "NaN" in str(refusal) and np.isnan(args[0]).any()
        else:
            assert_equal(found, outcome(plain, args))


@pytest.mark.parametrize("name", CASES)
def test_the_stand_in_agrees(name, effort):
    rng = np.random.default_rng([effort.seed, *name.encode()])
    forms = ["array", "list", "short list"] if name.startswith("changing") else list(FORMS)
    for form in forms if effort.long else forms[:1]:
        compare(CASES[name], FORMS[form], rng, 500 if effort.long else 40)


def test_every_stand_in_has_a_case():
    words = set(re.findall(r"\w+", Path(__file__).read_text()))
    words.add("Series")  # its cases are in tests/library/test_pandas_api.py
    assert {original.__name__ for original in prelude.STAND_INS} <= words
