"""Lists whose length or index depends on the data, and what they hold."""

import copy
import heapq
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
import pytest

import withgrad as wg
from tests.staging.same import assert_same, refused, same, table

PROGRAMS, on = table()
RNG = np.random.default_rng(5)
X, Y = RNG.normal(size=(2, 300))
EQUAL = [RNG.normal(size=(2, 3)) for _ in range(70)]
UNEQUAL = [RNG.normal(size=1 + k % 7) for k in range(70)]


@dataclass
class Body:
    height: float


@on(X, Y)
def a_table_as_a_list_of_lists(x):
    cost = [[0] * 41 for _ in range(41)]
    for i in range(1, 41):
        for j in range(1, 41):
            cost[i][j] = abs(x[i] - x[-j]) + min(cost[i - 1][j], cost[i][j - 1])
    return np.array(cost)


@on(X, Y)
def one_inner_list_in_two_places(x):
    rows = [[0.0]] * 2 + [[1.0]]
    for value in x:
        rows[int(abs(value)) % 3].append(value)
        rows[0], rows[2] = rows[2], rows[0]
    return rows, rows[int(x[0] > 0)] is rows[1]


@on(X, Y)
def a_list_that_grows_after_it_is_stored(x):
    runs, current = [], []
    for value in x:
        if value > 1:
            current = []
            runs.append(current)
        current.append(value)
    return runs, copy.deepcopy(runs)[1:]


@on(X, Y)
def groups_with_keys_from_the_data(x):
    groups = defaultdict(list)
    for value in x:
        groups[int(value)].append(value)
    return groups


@on(X, Y)
def distinct_values_in_order(x):
    return sorted(set(x.astype(int)))


@on(X, Y)
def arrays_of_different_lengths(x):
    tails = [x[x > level] for level in x if level > 1.5]
    return tails, sum(tail.sum() * len(tail) for tail in tails), np.concatenate(tails)


@on(X, Y)
def a_window_of_arrays(x):
    recent, total = deque(maxlen=3), np.zeros(5)
    for k in range(len(x) - 5):
        recent.append(x[k : k + 5] * 2)
        oldest = recent[0]
        recent.append(-oldest)
        total = total + oldest
    return total, list(recent)


@on(X, Y)
def text_and_none_among_the_items(x):
    queue = []
    for value in x:
        heapq.heappush(queue, (value, "up" if value > 0 else "down", None if value > 1 else 2.0))
    return [heapq.heappop(queue) for _ in range(250)]


@on(X, Y)
def filled_in_after_none(x):
    cells = [None] * int(20 + 3 * x[0])
    for k in range(0, len(cells), 2):
        cells[k] = x[:2] * k
    return cells


@on(X, Y)
def deleting_and_replacing_slices(x):
    items = list(x[: int(20 + 3 * x[0])])
    del items[0], items[1:6:2]
    items[2:4] = [1.0, 2.0, 3.0]
    items[-2:] = []
    items[::2] = reversed(items[::2])
    kept = items[:]
    items.clear()
    return items, kept


@on(X, Y)
def keeping_the_last_few(x):
    recent = []
    for value in x:
        recent.append(value)
        recent = recent[-3:]
    return recent


@on(X, Y)
def changing_the_chosen_object(x):
    bodies = [Body(x[k]) for k in range(3)]
    for value in x:
        lowest = min(bodies, key=lambda body: body.height)
        lowest.height += abs(value)
    return bodies, lowest is bodies[0]


@on(X, Y)
def objects_that_drop_out(x):
    everyone = [Body(5 + x[k]) for k in range(3)]
    left = everyone
    for value in x:
        for body in left:
            body.height -= 0.02 + 0.01 * value
        left = [body for body in left if body.height > 0]
    return everyone, len(left)


@on(X, Y)
def objects_made_by_a_comprehension(x):
    bodies = [Body(value) for value in x[:20]]
    for value in x:
        for body in bodies:
            body.height += value
    return bodies


@on(X, Y)
def unzipping(x):
    where, values = zip(*[(k, value) for k, value in enumerate(x) if value > 0])
    return where[1:], max(values), x[: len(values)] * values, np.mean(values)


@on(X, -abs(X))
def popping_before_the_first_append(x):
    stack, total = [], 0.0
    for value in x:
        if value < -0.5 * abs(x[0]):
            total += stack.pop()
        stack.append(value)
    return total


@on(X, Y)
def adding_to_an_array_in_a_list(x):
    forces = [np.zeros(2) for _ in range(30)]
    for value in x:
        forces[int(abs(value) * 5)] += value
    return forces


@pytest.mark.parametrize("f, calls", PROGRAMS)
def test_as_in_python(f, calls):
    same(f, *calls)


def test_a_gradient_through_inner_lists():
    def spread(x):
        groups = defaultdict(list)
        for value in x:
            groups[int(value)].append(value**2)
        return sum(max(group) * len(group) for group in groups.values())

    assert_same(wg.jit(wg.grad(spread))(X), wg.grad(spread)(X))


def test_a_record_chosen_from_a_list_is_not_changed_as_a_copy():
    def f(x):
        bodies = [Body(value) for value in x if value > 0]
        (bodies[0] if x[0] > 0 else bodies[1]).height = 0.0
        return bodies

    refused(f, X, because="changed while in a list")


def test_a_write_to_an_array_that_a_list_has_only_a_copy_of():
    def f(x):
        tails = [x[x > level] for level in x if level > 1.5]
        tails[0][0] = 0.0
        return tails

    refused(f, X, because="same array")


def test_the_callers_inner_lists_are_read_but_not_changed():
    neighbours = [list(range(k % 3)) for k in range(34)]
    same(lambda x: [sum(neighbours[int(abs(value) * 9)]) for value in x], X)

    def add(x):
        for value in x:
            neighbours[int(abs(value) * 9)].append(1)

    refused(add, X, because="caller's lists")


@pytest.mark.parametrize("arrays", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
def test_a_long_list_of_arrays_is_one_loop(arrays):
    def f(arrays, scale):
        return sum(np.sum((array - scale) ** 2) / len(array) for array in arrays)

    same(f, (arrays, 0.5), (arrays[::-1], 0.7), (arrays + arrays, 0.1), (arrays + [X], 0.1))
    assert_same(wg.jit(wg.grad(f, 1))(arrays, 0.5), wg.grad(f, 1)(arrays, 0.5))
    assert len(str(wg.explain(f, arrays * 30, 0.5)).splitlines()) < 40


@pytest.mark.parametrize("arrays", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
def test_a_long_list_of_arrays_still_holds_the_callers_own(arrays):
    def write(arrays):
        arrays[3] += 1

    def write_beside(arrays, same_one):
        same_one[...] = 0
        return arrays[3].sum()

    same(write, arrays)
    same(write_beside, (arrays, arrays[3]))
    same(lambda arrays: arrays.append(arrays.pop(0)), arrays)
    assert wg.jit(lambda arrays: arrays[5])(arrays) is arrays[5]


def test_too_many_statements_are_refused_without_staging_them_all():
    staged = []

    class Names:
        def __getattr__(self, name):
            staged.append(name)
            return 1.0

    names, keys = Names(), [str(k) for k in range(4000)]

    def f(x):
        for key in keys:
            for _ in "abcdefghijklmnopqrst":
                pass
            x = getattr(names, key)
        return x

    refused(f, 1.0, because="statements")
    assert len(set(staged)) < 400


def holds_an_item_twice(x):
    rows = [x * level for level in x]
    rows.append(rows[0])
    rows[0][0] = 9.0
    return rows[-1][0]


def copies_a_repeated_item(x):
    rows = [x * level for level in x]
    rows.append(rows[0])
    copies = copy.deepcopy(rows)
    copies[0][0] = 9.0
    return copies[-1][0]


def copies_a_chosen_array_twice(x):
    first, second = copy.deepcopy([x, x if x[0] < 9 else -x])
    first[0] = 9.0
    return second[0]


@pytest.mark.parametrize(
    "f", [holds_an_item_twice, copies_a_repeated_item, copies_a_chosen_array_twice]
)
def test_a_write_to_an_array_that_a_list_has_twice(f):
    assert f(X) == 9
    refused(f, X, because="same array")
