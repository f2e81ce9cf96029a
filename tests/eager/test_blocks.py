"""`with gradient` blocks: nesting, and what their results can do inside and afterwards."""

import gc
import math
import pickle
import threading
import weakref

import numpy as np
import pytest

import withgrad as wg

X = np.array([0.5, -1.1, 2.0])


def test_nested_blocks_give_higher_derivatives():
    with wg.gradient(2.0) as a:
        with wg.gradient(a) as b:
            with wg.gradient(b) as c:
                e = c**4
            first = wg.gradient_of(e, c)
        second = wg.gradient_of(first, b)
    assert (first, second, wg.gradient_of(second, a)) == (32, 48, 48)


def test_an_inner_derivative_does_not_see_the_outer_variable():
    assert wg.grad(lambda x: x * wg.grad(lambda y: x + y)(x))(3.0) == 1
    assert wg.grad(lambda x: x * wg.grad(lambda y: x * y)(2.0))(3.0) == 6


def test_a_gradient_taken_inside_the_block_can_be_differentiated():
    with wg.gradient(X) as P:
        g = wg.gradient_of(np.sum(P**3), P)
    np.testing.assert_allclose(wg.gradient_of(g, P), np.diag(6 * X))
    np.testing.assert_allclose(wg.gradient_of(g[1], P), [0, 6 * X[1], 0])


def test_gradients_of_parts_any_number_of_times():
    with wg.gradient({"x": X, "y": [2.0], "unused": X}) as P:
        e = P["y"][0] * np.sum(P["x"])
    for _ in range(2):
        g = wg.gradient_of(e, P)
        assert g["x"].tolist() == [2, 2, 2] and g["unused"].tolist() == [0, 0, 0]
        assert wg.gradient_of(e, P["y"]) == [X.sum()]
        g["x"][:] = 0
    with pytest.raises(TypeError, match="whole leaves"):
        wg.gradient_of(e, P["x"][0])


def test_a_constant_has_zero_gradient_any_number_of_times():
    with wg.gradient(X) as P:
        e = X.sum()
    for _ in range(2):
        assert wg.gradient_of(e, P).tolist() == [0, 0, 0]


def test_results_act_as_plain_numbers_after_the_block():
    with wg.gradient(X) as P:
        e, y = np.sum(P**2), 2 * P
    plain = np.sum(X**2)
    assert (str(e), repr(y), f"{e:.2f}") == (str(plain), repr(2 * X), f"{plain:.2f}")
    assert (round(e, 1), int(e), float(e), e.item()) == (round(plain, 1), 5, plain, plain)
    assert e == plain and e < 6 and e == pytest.approx(plain) and math.sqrt(e) == math.sqrt(plain)
    assert np.mean([e, e]) == plain and pickle.loads(pickle.dumps(e)) == plain
    assert y.tolist() == (2 * X).tolist() and y.tobytes() == (2 * X).tobytes()
    np.testing.assert_array_equal(np.fft.fft(y), np.fft.fft(2 * X))
    np.testing.assert_allclose(y, 2 * X)
    totals = np.zeros(3)
    totals += y
    totals[0] = e
    assert totals.tolist() == [plain, *(2 * X[1:])]
    np.asarray(y)[:] = 0
    np.testing.assert_allclose(wg.gradient_of(e, P), 2 * X)


def test_later_arithmetic_keeps_its_derivative():
    with wg.gradient(3.0) as P:
        e = P**2
    assert wg.gradient_of(e, P) == 6
    assert wg.gradient_of(0.5 * e + np.log(e), P) == pytest.approx(3 + 2 / 3)


@pytest.mark.parametrize(
    "later",
    [
        lambda e, P: math.exp(e),
        lambda e, P: float(e) * e,
        lambda e, P: np.array([e, e]).sum(),
        lambda e, P: wg.gradient_of(e, P),
        lambda e, P: wg.gradient_of(e, P) * e,
    ],
)
def test_a_derivative_lost_after_the_block_is_an_error(later):
    with wg.gradient(3.0) as P:
        e = P**2
    lost = later(e, P)
    with pytest.raises(TypeError, match="after its block"):
        wg.gradient_of(lost, P)
    assert wg.gradient_of(e, P) == 6


def assign(P):
    np.zeros(3)[0] = P[0]


def add_in_place(P):
    total = np.zeros(3)
    total += P


@pytest.mark.parametrize(
    "drop",
    [
        assign,
        add_in_place,
        lambda P: float(P[0]),
        lambda P: math.exp(P[0]),
        lambda P: np.array([P[0], P[1]]),
        lambda P: np.asarray(P),
        lambda P: np.add.at(np.zeros(3), [0, 0, 1], P),
        lambda P: np.unique_values(P),
        lambda P: P.tobytes(),
        lambda P: P.astype(object),
        lambda P: hash(P[0]),
        lambda P: pickle.dumps(P),
    ],
)
def test_a_bare_block_refuses_what_it_cannot_follow(drop):
    with pytest.raises(TypeError, match="Way out"), wg.gradient(X) as P:
        drop(P)


def test_the_library_works_in_a_bare_block():
    with wg.gradient(X) as P:
        e = np.diag(P).sum() + np.stack([P, X]).std() + np.pad(P, 1).cumsum()[-1] + P.item(0)
    expected = wg.grad(lambda x: 2 * x.sum() + np.stack([x, X]).std() + x[0])(X)
    np.testing.assert_allclose(wg.gradient_of(e, P), expected)


def test_value_of_and_no_gradient():
    assert wg.grad(lambda x: x * wg.no_gradient(x))(3.0) == 3
    with wg.gradient({"x": X}) as P:
        assert type(wg.value_of(P)["x"]) is np.ndarray


def test_a_training_loop_lets_go_of_finished_blocks():
    x, values = X, []
    for _ in range(3):
        with wg.gradient(x) as P:
            e = np.sum(P**2)
        values.append(weakref.ref(P.node.value))
        x = P - 0.1 * wg.gradient_of(e, P)
    gc.collect()
    assert values[0]() is None
    np.testing.assert_allclose(x, 0.8**3 * X)


def test_a_long_chain_needs_no_deep_recursion():
    def f(x):
        for _ in range(30_000):
            x = x + 1.0
        return x

    assert wg.grad(f)(0.0) == 1


def test_threads_do_not_share_promoted_arrays():
    meeting, results = threading.Barrier(2, timeout=10), {}

    def f(x):
        a = np.zeros(1)
        a[0] = x
        meeting.wait()
        return a[0] ** 2

    def run(x):
        results[x] = wg.grad(f)(x)

    threads = [threading.Thread(target=run, args=(x,)) for x in (1.0, 2.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1.0: 2.0, 2.0: 4.0}


def test_a_tangent_may_be_a_tracked_number():
    def f(p):
        return wg.jvp(lambda y: np.sin(p[0] * y), (0.0,), (p[1],))[1]

    assert wg.grad(f)(np.array([2.0, 3.0])).tolist() == [3.0, 2.0]
