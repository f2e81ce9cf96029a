"""Recursion whose depth depends on the data, against plain Python and uncompiled derivatives."""

import numpy as np
import pytest

import withgrad as wg
from tests.staging.same import assert_same, same

X = np.random.default_rng(0).uniform(0.5, 2, 11)


def halvings(x):
    def count(y):
        return 0.0 if y < 0.01 else y + 0.5 * count(y / 2)

    return count(x[0] * 1000)


def simpson(f, a, b, fa, fm, fb, tolerance, depth=50):
    m = (a + b) / 2
    left, right = f((a + m) / 2), f((m + b) / 2)
    whole, halves = (fa + 4 * fm + fb) / 6, (fa + 4 * left + 2 * fm + 4 * right + fb) / 12
    if depth == 0 or abs(whole - halves) * (b - a) < tolerance:
        return halves * (b - a)
    return simpson(f, a, m, fa, left, fm, tolerance / 2, depth - 1) + simpson(
        f, m, b, fm, right, fb, tolerance / 2, depth - 1
    )


def adaptive_integral(x):
    def f(t):
        return np.exp(-x[0] * t) * np.sin(x[1] * t)

    return simpson(f, 0, x[2], f(0), f(x[2] / 2), f(x[2]), 1e-6)


def pairwise(v):
    if len(v) == 1 or v[0] > 1.9:
        return np.sum(v**2)
    return np.sin(pairwise(v[: len(v) // 2])) * pairwise(v[len(v) // 2 :])


def is_even(n, x):
    return x if n == 0 else np.sin(is_odd(n - 1, x * 1.01))


def is_odd(n, x):
    return -x if n == 0 else is_even(n - 1, x + 0.1) * x


def mutual(x):
    return is_even(int(x[0] * 5), x[1])


def matrix_power(x):
    def power(a, n):
        if n == 0:
            return np.eye(5)
        half = power(a, n // 2)
        result = half @ half
        result *= 0.5
        return result @ a if n % 2 else result

    return np.sum(power(np.outer(x[:5], x[5:10]) / 6, int(x[0] * 9)))


def children_in_a_loop(x):
    def value(node):
        shares = np.zeros(3)
        for k in range(3):
            if x[(node + k) % 11] > 0.7 and 3 * node + k + 1 < 30:
                shares[k] = value(3 * node + k + 1)
        return np.log(np.sum(np.exp(shares * x[node % 11])))

    return value(0)


def with_outer_state(x):
    visits, leaves, table = 0, [], np.zeros(11)

    def split(low, high):
        nonlocal visits
        visits += 1
        if high - low < 0.3:
            leaves.append(low * high)
            return
        middle = 0.6 * low + 0.4 * high
        split(low, middle)
        table[visits % 11] += middle
        split(middle, high)

    split(x[0], x[0] + 3 * x[1])
    return sum(leaves) / visits + table @ x


def sorted_in_place(x):
    def quicksort(a):
        if len(a) < 2:
            return
        place = 0
        for k in range(len(a) - 1):
            if a[k] < a[-1]:
                a[k], a[place] = a[place], a[k]
                place += 1
        a[place], a[-1] = a[-1], a[place]
        quicksort(a[:place])
        quicksort(a[place + 1 :])

    y = x**2
    quicksort(y)
    return y @ np.arange(11)


def sorted_by_masks(x):
    def quicksort(a):
        if len(a) < 2:
            return a
        return np.concatenate([quicksort(a[a < a[0]]), a[:1], quicksort(a[a > a[0]])])

    return quicksort(x**2) @ np.arange(11)


def sorted_as_lists(x):
    def quicksort(a):
        if len(a) < 2:
            return a
        lower, higher = [v for v in a if v < a[0]], [v for v in a if v > a[0]]
        return quicksort(lower) + [a[0]] + quicksort(higher)

    return sum(k * v**2 for k, v in enumerate(quicksort([v for v in x if v > 0])))


def with_a_memo(x):
    memo = {}

    def paths(n):
        if n < 2:
            return x[n]
        if n not in memo:
            memo[n] = 0.5 * paths(n - 1) + x[2] * np.tanh(paths(n - 2))
        return memo[n]

    return paths(int(x[0] * 20))


def pairs_in_a_row_loop(x):
    def fraction(y, size):
        if size < 0.01:
            return y, 1
        top, bottom = fraction(y, size * y / 3)
        return top + bottom * size, top

    total = 0.0
    for y in x:
        top, bottom = fraction(y, 1.0)
        total += top / bottom
    return total


def ackermann(x):
    def inner(m, y):
        if m == 0 or y > 6:
            return y + x[1]
        return inner(m - 1, 1.0) if y < 0.5 else inner(m - 1, inner(m, y - 1))

    return inner(2, x[0])


@pytest.mark.parametrize(
    "f",
    [
        *(halvings, adaptive_integral, pairwise, mutual, matrix_power, children_in_a_loop),
        *(with_outer_state, sorted_in_place, sorted_by_masks, sorted_as_lists, with_a_memo),
        *(pairs_in_a_row_loop, ackermann),
    ],
)
def test_value_and_gradient(f):
    same(wg.value_and_grad(f), X, X[::-1].copy())


@pytest.mark.parametrize("f", [mutual, pairwise])
def test_second_derivatives(f):
    same(wg.hessian(f), X)


def test_effects_keep_their_order():
    def hanoi(n, source, target, rng):
        if n > 0:
            hanoi(n - 1, source, 3 - source - target, rng)
            print(n, source, target, rng.integers(9))
            hanoi(n - 1, 3 - source - target, target, rng)

    same(lambda x, rng: hanoi(int(x), 0, 2, rng), (3.0, np.random.default_rng(0)))


def test_depth_is_limited_by_the_stack_alone():
    def total(n, x):
        return x if n <= 0 else x + total(n - 1, x)

    slope = wg.jit(wg.grad(total, 1))
    assert_same(slope(99_000.0, 1.0), np.float64(99_001))
    with pytest.raises(RecursionError, match="100,000 deep"):
        slope(1e9, 1.0)


def test_a_wide_tree_of_calls_is_not_inlined():
    def fibonacci(n, x):
        return x if n < 2 else fibonacci(n - 1, x) + fibonacci(n - 2, x)

    assert wg.jit(fibonacci)(25, 1.0) == 121393


def writes_to_what_it_is_given(x):
    def fill(a, y):
        if y > 0.1:
            b = a * 2
            fill(b, y / 2)
            a[0] = b[0] + y

    fill(x, x[1])


def appends_to_what_it_is_given(x):
    def fill(found, y):
        if y > 0.1:
            inner = [y]
            fill(inner, y / 2)
            found.append(sum(inner))

    found = [0.0]
    fill(found, x[1])
    return sum(found)


def writes_under_a_result(x):
    def pick(a, y):
        if y < 0.1:
            return a
        b = a + 1
        kept = pick(b, y / 2)
        b[0] = 0.0
        return kept

    return pick(x, x[0])


@pytest.mark.parametrize(
    "f", [writes_to_what_it_is_given, appends_to_what_it_is_given, writes_under_a_result]
)
def test_a_change_that_a_copy_would_hide_is_refused(f):
    with pytest.raises(wg.CompileError, match="writes to an array|is changed"):
        wg.jit(f)(X.copy())


def returns_one_array_twice(x):
    def make(y):
        if y > 0.1:
            return make(y / 2)
        new = x * y
        return new, new[:1]

    whole, part = make(x[0])
    whole[0] = 7.0
    return part[0]


def returns_what_it_has_listed(x):
    kept = []

    def make(y):
        if y > 0.1:
            return make(y / 2)
        new = x * y
        kept.append(new)
        return new

    make(x[0])[0] = 7.0
    return kept[0][0]


@pytest.mark.parametrize("f", [returns_one_array_twice, returns_what_it_has_listed])
def test_a_write_to_a_result_that_is_also_another_array_is_refused(f):
    assert f(X) == 7
    with pytest.raises(wg.CompileError, match="same array"):
        wg.jit(f)(X)


def test_results_that_share_nothing_can_be_written_to():
    def f(x):
        def make(y):
            if y < 0.1:
                return x * y, x + y
            a, b = make(y / 2)
            a += b
            return a, b

        a, b = make(x[0])
        a[0] = 7.0
        return a + b

    assert_same(wg.jit(f)(X), f(X))
