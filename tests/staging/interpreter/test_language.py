"""Python's syntax, builtins and standard library, on values known only at run time."""

import bisect
import copy
import enum
import heapq
import itertools as it
import operator
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np
import pytest

from tests.staging.same import same, table

X = np.array([0.5, -1.0, 2.0, 0.25, -3.0, 1.5, 0.75] * 3)
KEYS = np.array([5, 1, 5, 9, -2, 1, 5] * 3)
PROGRAMS, on = table()


@dataclass
class Point:
    x: float
    y: float


class Phase(enum.Enum):
    SOLID = 0
    LIQUID = 1


@on(Point(0.0, 1.0), Point(1.0, 2.0), Point(2.0, 1.0), {"k": 2.0}, [1.0, 2.0, 3.0], [], None, 2.5)
def matches(subject):
    match subject:
        case Point(0, y):
            return y
        case Point(x=x, y=y) if x < y:
            return x - y
        case {"k": value} | [value]:
            return value
        case [first, *rest]:
            return first, rest
        case None:
            return "none"
        case float(number):
            return -number
    return "other"


@on(X, X[:1], X[:0])
def takes_items_with_next(x):
    items = iter(x)
    total = next(items)
    while (value := next(items, None)) is not None:
        total = total * 0.5 + value
    return total


@on(X)
def pairs_items_within_a_loop(x):
    items, total = iter(x), 0.0
    for _ in range(10):
        total += next(items) * next(items)
    return total, list(items)


@on(X)
def enumerates_an_endless_generator(x):
    def states(state):
        while True:
            state *= 0.5
            yield state

    total = 0.0
    for k, state in enumerate(states(x), 1):
        total += k * state[0]
        if abs(state[0]) < 0.01:
            return total, k


@on(X)
def uses_itertools(x):
    return (
        list(it.islice(x, 1, 9, 3)),
        list(it.takewhile(lambda v: v > -2, x)),
        list(it.dropwhile(lambda v: v > -2, x)),
        list(it.compress(x, x > 0)),
        list(it.starmap(operator.mul, zip(x, it.cycle([1.0, -1.0])))),
        list(it.zip_longest(x[:2], x[:3], fillvalue=9.0)),
        list(it.permutations(x[:3])),
        list(it.combinations_with_replacement(x[:3], 2)),
        list(it.chain.from_iterable([x[:2], it.repeat(x[0], 2)])),
    )


@on((KEYS, X))
def fills_dicts_with_keys_from_the_data(keys, x):
    last, totals = {}, defaultdict(float)
    for key, value in zip(keys, x):
        last[key] = value
        totals[key] += value
    counts = Counter(keys)
    return last, totals, counts, counts[keys[0] + 1], len(last), keys[0] in last, max(totals)


@on((KEYS, 5), (KEYS, 4), (KEYS, 3))
def misses_a_key(keys, wanted):
    return {key: 2 * key for key in keys}[wanted]


@on(30)
def fills_a_dict_with_pairs_as_keys(n):
    paths = {(0, 0): 1}
    for i in range(1, n):
        paths[i, i % 2] = paths.get((i - 2, i % 2), 1) + i
    return paths


@on(KEYS)
def remembers_what_it_has_seen(keys):
    seen, repeats = set(), 0
    for key in keys:
        repeats += key in seen
        seen.add(key)
    seen.remove(keys[0])
    return seen, len(seen), repeats


@on(X, -abs(X))
def uses_what_a_test_for_none_shows(x):
    last, filled = None, []
    for value in x:
        last = value if value > 0 else last
        filled.append(0.0 if last is None else last)
    return filled, last


@on(X)
def sees_entries_changed_during_a_loop(x):
    named, total = {"a": x[0], "b": x[1]}, 0
    for value in named.values():
        named["b"] = 5.0
        total += value
    return total


@on(X)
def sorts_by_name_and_by_value(x):
    named = {"b": x[0], "a": x[1], "c": x[2]}
    return sorted(named.items(), reverse=True), sorted(named, key=named.get)


@on(X)
def adds_an_array_to_a_list(x):
    before = after = [1.0, 2.0]
    after += x[:2]
    return before, after


@on(X)
def copies_what_is_shared_once(x):
    original = [Point(x, 1.0)]
    near, far = copy.copy(original), copy.deepcopy([original, original])
    x[0], far[0][0].x[1] = 7, 8
    return near, far, Point(x[1], 1.0) == Point(x[8], 1.0)


@on(X, -X, -abs(X))
def chooses_between_lists_of_unknown_length(x):
    above = [v for v in x if v > 0]
    chosen = above if x[0] > 0 else [2 * v for v in x if v < 0]
    return len(chosen), sum(chosen), sorted(above)[:2], chosen


@on(X)
def filters_a_list_again_and_again(x):
    kept = [(v, k) for k, v in enumerate(x)]
    while len(kept) > 4:
        middle = sum(v for v, _ in kept) / len(kept)
        kept = [(v, k) for v, k in kept if v > middle]
    return kept


@on(X)
def sums_the_values_of_a_dict(x):
    named = {"a": x[0], "b": x[1]}
    return sum(named.values()), max(named.items(), key=operator.itemgetter(1))


@on(1.0)
def returns_a_defaultdict(x):
    groups = defaultdict(list)
    groups["a"].append(x)
    return groups


@on(X)
def keeps_a_queue(x):
    recent, waiting = deque(maxlen=3), deque()
    for value in x:
        recent.appendleft(value)
        waiting.append(value)
        if value < 0:
            waiting.popleft()
    waiting.rotate(2)
    return recent, waiting, np.mean(recent)


@on(X)
def keeps_a_heap_and_a_sorted_list(x):
    heap, ordered = list(x[:6]), []
    heapq.heapify(heap)
    for value in x:
        heapq.heappush(heap, value)
        bisect.insort(ordered, value)
    ordered.remove(x[2])
    return heapq.heappop(heap), heap, ordered, heapq.nlargest(2, x)


@on(0.2, 1.2, 2.2)
def looks_up_an_enum(x):
    return Phase(int(x)) is Phase.LIQUID


@on(1.5, -1.5)
def tells_an_int_from_a_float(x):
    y = 2 if x > 0 else x
    return isinstance(y + 1, int), X[y] if type(y) is int else y


@on(X, X[:5])
def keeps_the_previous_array(x):
    u, v = x.copy(), np.sin(x)
    for _ in range(9):
        pair, u, v = (v[1:], 1), v, np.sin(v)
    return u, pair


@on(1.0, -1.0)
def leaves_an_endless_loop_by_return(x):
    while True:
        x = x * 2
        if abs(x) > 100:
            return x


@on(X, -X)
def makes_slices_ranges_and_text_in_a_branch(x):
    if x[0] > 0:
        k = int(np.argmax(x))
        part, steps, label = slice(k, k + 2), range(k), f"{x[k]}"
    else:
        part, steps, label = slice(0, 3), range(1), "none"
    return x[part], sum(steps), label


@on(X)
def keeps_text_from_a_loop(x):
    label = ""
    for value in x:
        if value > 1:
            label = f"last {value * 2}"
    return label


@on(X)
def uses_numpy_objects(x):
    steps = np.vectorize(lambda v: 0 if v > 0 else 2.5 * v)
    return steps(x), steps(-x), np.poly1d(x[:3]).deriv()(x), np.r_[x[:2], 1:3]


@on(X)
def compares_objects_by_identity(x):
    points = [Point(v, 1.0) for v in x[:3]]
    return [a.x - b.x for a in points for b in points if a is not b]


@pytest.mark.parametrize("f, calls", PROGRAMS)
def test_like_plain_python(f, calls):
    same(f, *calls)


@pytest.mark.parametrize("prints", [False, True])
def test_a_variable_that_only_some_iterations_set(prints):
    def f(rows):
        total = 0.0
        for row in rows:
            if prints:
                print(total)
            for value in row:
                if value > 0:
                    last = value
            total += last
        return total

    every, later, none = np.abs(X.reshape(7, 3)), X.reshape(7, 3).copy(), -np.ones((7, 3))
    later[3] = -1
    same(f, every, later, none, every)
