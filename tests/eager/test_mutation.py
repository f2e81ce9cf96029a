"""Writes, views and aliasing, on tracked arrays and on plain ones that become tracked."""

import copy
import time

import numpy as np
import pytest

import withgrad as wg

X = np.array([0.5, -1.1, 2.0])

VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: a[:, ::-1].T,
    lambda a: a.reshape(-1)[::-1].reshape(4, 4),
]
INDEX_PAIRS = [
    (np.s_[1:], np.s_[:-1]),
    (np.s_[0], np.s_[:, 2]),
    (np.s_[1, 2], np.s_[3, 0]),
    (np.s_[::2, 1:3], np.s_[2, 2]),
    (np.s_[[0, 2, 0]], np.s_[[1, 1, 3]]),
    (np.s_[[1, 1], [2, 2]], np.s_[0, :2]),
    (np.eye(4, dtype=bool), np.s_[None, 1, :][1:]),
    (np.s_[...], np.s_[:1]),
]


def random_program(seed, x):
    rng = np.random.default_rng(seed)
    arrays = [x.copy(), np.full((4, 4), 0.3, x.dtype), np.asfortranarray(np.cos(x))]
    views = [VIEWS[rng.integers(len(VIEWS))](arrays[k % 3]) for k in range(6)]
    total = 0.0
    for _ in range(10):
        target, source = views[rng.integers(6)], views[rng.integers(6)]
        to, of = INDEX_PAIRS[rng.integers(len(INDEX_PAIRS))]
        action = rng.integers(5)
        if action == 0:
            target[to] = source[of]
        elif action == 1:
            target[to] += source[of]
        elif action == 2:
            target[to] *= np.sin(source[of])
        elif action == 3:
            np.add.at(target, to, 0.5 * source[of])
        else:
            total = total + np.sum(np.sin(target[to] * source[of]))
    return total + sum(np.sum(np.sin(a + np.arange(16).reshape(4, 4))) for a in arrays)


@pytest.mark.parametrize("seed", range(60))
def test_random_overlapping_writes_to_second_order(seed):
    x, v = np.random.default_rng(seed).normal(0, 0.5, (2, 4, 4))

    def f(x):
        return random_program(seed, x)

    value, gradient = wg.value_and_grad(f)(x)
    np.testing.assert_allclose(value, f(x), rtol=1e-13)
    np.testing.assert_allclose(np.vdot(gradient, v), f(x + 1e-30j * v).imag / 1e-30, rtol=1e-10)
    change = (wg.grad(f)(x + 1e-6 * v) - wg.grad(f)(x - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(wg.hvp(f)(x, v), change, atol=1e-5 * np.abs(change).max())


def recurrence(x, size):
    y = np.zeros((size, 2))
    for i in range(1, 150):
        y[i, 0] = np.sin(y[i - 1, 1]) * x
        y[i][[1, 1]] = y.T[0, i] + 1
        y[i] *= 0.5
    return y[149, 1]


@pytest.mark.parametrize("derivative", [wg.grad, lambda f: wg.grad(wg.grad(f))])
def test_a_write_costs_the_same_in_a_large_array(derivative):
    def seconds(size):
        start = time.process_time()
        derivative(recurrence)(0.7, size)
        return time.process_time() - start

    small, large = (min(seconds(size) for _ in range(2)) for size in (150, 500_000))
    assert large < 3 * small + 0.1  # a copy for each write would take seconds


def test_a_broadcast_follows_its_base_and_is_read_only():
    def f(x):
        a = x.copy()
        rows = np.broadcast_to(a, (2, 3))
        a *= x
        with pytest.raises(ValueError, match="read-only"):
            rows[0, 0] = 1.0
        return rows.sum()

    np.testing.assert_allclose(wg.grad(f)(X), 4 * X)


@pytest.mark.parametrize("start", [np.copy, lambda x: np.zeros(3)])
def test_sliding_windows_follow_their_base(start):
    def f(x):
        a = start(x)
        windows = np.lib.stride_tricks.sliding_window_view(a, 2)
        a[:] = x * x
        return windows.sum() + windows[[0, 0], 1].sum()

    np.testing.assert_allclose(wg.grad(f)(X), 2 * X * [1, 4, 1])
    np.testing.assert_allclose(wg.hessian(f)(X), np.diag([2, 8, 2]))


def test_a_deep_copy_of_a_promoted_array_is_tracked():
    def f(x):
        state = {"a": np.zeros(3)}
        state["a"] += x
        saved = copy.deepcopy(state)
        state["a"] *= 0
        return saved["a"] @ x

    np.testing.assert_allclose(wg.grad(f)(X), 2 * X)


def test_data_overwritten_after_use_keep_their_old_values():
    for size in (3, 1000):
        data = np.ones(size)
        with wg.gradient(2.0) as P:
            e = np.sum(P * data)
            data[:] = 3.0
            e = e + np.sum(P * data)
        data[:] = np.nan
        assert wg.gradient_of(e, P) == 4 * size


def test_an_index_overwritten_after_use_keeps_its_old_values():
    index = np.array([0, 0])
    with wg.gradient(X) as P:
        e = P[index].sum()
    index[:] = 2
    assert wg.gradient_of(e, P).tolist() == [2, 0, 0]


def test_writing_to_the_tracked_input_leaves_the_original():
    x = X.copy()
    with wg.gradient(x) as P:
        P *= P
        e = P.sum()
    np.testing.assert_array_equal(x, X)
    np.testing.assert_allclose(wg.gradient_of(e, P), 2 * X)


def by_output(x, buffer):
    np.multiply(x, x, out=buffer)


def by_positional_output(x, buffer):
    np.square(x, buffer)


def by_add_at(x, buffer):
    buffer.fill(0)
    np.add.at(buffer, [0, 1, 2], x * x)


def by_augmented_assignment(x, buffer):
    buffer[:] = 0
    buffer += x * x


def by_view(x, buffer):
    np.copyto(buffer[::-1], x[::-1] ** 2)


@pytest.mark.parametrize(
    "fill", [by_output, by_positional_output, by_add_at, by_augmented_assignment, by_view]
)
def test_a_captured_scratch_array_is_tracked_and_ends_up_plain(fill):
    holder = {"scratch": np.zeros(3)}
    earlier_view = holder["scratch"][1:]

    def f(x):
        fill(x, holder["scratch"])
        return holder["scratch"][0] + earlier_view.sum()

    for x in (X, 2 * X):
        np.testing.assert_allclose(wg.grad(f)(x), 2 * x)
        np.testing.assert_allclose(holder["scratch"], x * x)


def test_a_scratch_array_is_restored_after_an_exception():
    scratch = np.zeros(3)

    def f(x):
        scratch[:] = x
        raise KeyError

    with pytest.raises(KeyError):
        wg.grad(f)(X)
    np.testing.assert_array_equal(scratch, X)


def test_a_bare_block_never_takes_a_promoted_array_for_a_constant():
    scratch = np.zeros(1)
    with wg.gradient(2.0) as P:

        def f(x):
            scratch[0] = P
            return x

        wg.grad(f)(1.0)
        assert np.isnan(scratch[0])


def test_integer_and_read_only_targets_behave_as_in_numpy():
    def truncating(x):
        counts = np.zeros(3, int)
        counts[:] = x
        return counts @ x

    def adding_to_integers(x):
        counts = np.zeros(3, int)
        counts += x

    def writing_to_a_diagonal(x):
        np.eye(3).diagonal()[:] = x

    assert wg.grad(truncating)(X).tolist() == [0, -1, 2]
    with pytest.raises(TypeError, match="cast"):
        wg.grad(adding_to_integers)(X)
    with pytest.raises(ValueError, match="read-only"):
        wg.grad(writing_to_a_diagonal)(X)
