"""Every transform, compiled from the inside and from the outside, against eager mode."""

import numpy as np
import pytest

import withgrad as wg
from tests.staging.same import assert_same, same

X, V = np.linspace(0.3, 1.4, 6), np.cos(np.arange(6.0))


def smoothed(x):
    """Has a recurrence in place, a branch, a list and a loop of unknown length."""
    y, kept = x.copy(), []
    for i in range(1, len(y)):
        y[i] = y[i] * np.sin(y[i - 1]) if y[i] > 0.6 else y[i] + y[i - 1] ** 2
        kept.append(y[i] * x[0])
    while y.sum() > 1:
        y *= 0.5 * np.cos(x[1])
    return y[1:] + np.array(kept)


def loss(x):
    return np.sum(smoothed(x) ** 2)


def nested_blocks(f):
    def curvature(x):
        with wg.gradient(x) as outer:
            with wg.gradient(outer) as inner:
                value = f(inner)
            slope = wg.gradient_of(value, inner) @ V
        return wg.gradient_of(slope, outer)

    return curvature


TRANSFORMS = {
    "grad": (wg.grad, loss),
    "value_and_grad": (wg.value_and_grad, loss),
    "jacobian": (wg.jacobian, smoothed),
    "hessian": (wg.hessian, loss),
    "hvp": (lambda f: lambda x: wg.hvp(f)(x, V), loss),
    "jvp": (lambda f: lambda x: wg.jvp(f, (x,), (V,)), smoothed),
    "vjp": (lambda f: lambda x: wg.vjp(f, x)[1](V[1:]), smoothed),
    "third": (lambda f: wg.grad(lambda x: wg.hvp(f)(x, V) @ V), loss),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_in_either_order(name):
    transform, f = TRANSFORMS[name]
    expected = transform(f)(X)
    assert_same(wg.jit(transform(f))(X), expected)
    assert_same(transform(wg.jit(f))(X), expected)


def test_nested_blocks():
    assert_same(wg.jit(nested_blocks(loss))(X), wg.hvp(loss)(X, V))


def test_through_steps_of_gradient_descent():
    def after_training(step):
        x = X
        for _ in range(6):
            x = x - step * wg.grad(loss)(x)
        return loss(x)

    same(wg.grad(after_training), 0.01)
    wg.check_gradient(after_training, 0.01)


def test_trees_argnums_and_aux():
    def f(p, k, q):
        return np.sum(p["w"] ** k) * q[0] + wg.no_gradient(q[1]) * q[1], {"k": k}

    transformed = wg.value_and_grad(f, (0, 2), has_aux=True)
    same(transformed, ({"w": X}, 3, [2.0, 1]), ({"w": X.astype(np.float32)}, 2, (1.0, 1.0)))


@wg.custom_gradient(lambda g, ans, x: g * ans)
def exp(x):
    return np.exp(x)


def test_a_custom_gradient_in_a_branch_and_a_loop_twice_over():
    def f(x):
        for _ in range(6):
            x = exp(-x) if x[0] > 0.5 else x * 2
        return np.sum(x)

    same(wg.hvp(f), (X, V))


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
def test_a_custom_gradient_of_trees(mode):
    @wg.custom_gradient(lambda g, ans, p, xs: ({"w": 7 * g * np.ones(6)}, [2 * g, 3 * g]))
    def f(p, xs):
        return np.sum(p["w"]) + xs[0] + xs[1]

    @wg.custom_gradient(lambda g, ans, xs: g * np.array([5.0, 6.0]))
    def total(xs):
        return np.sum(xs)

    def both(w, a):
        filled = np.zeros(6)
        filled[:] = w
        return f({"w": filled}, [a, a]) + total([a, 1.0])

    assert_same(mode(wg.grad(both, (0, 1)))(X, 1.0), (np.full(6, 7.0), 10.0))


def test_an_opaque_function_with_a_custom_gradient():
    spectrum = wg.custom_gradient(lambda g, ans, x: 12 * g * x)(
        lambda x: np.sum(np.abs(np.fft.fft(x)) ** 2)
    )
    same(wg.value_and_grad(spectrum), X)
    wg.check_gradient(spectrum, X)


def test_jit_inside_a_function_that_grad_runs():
    def f(x):
        @wg.jit
        def weights(n):
            out = np.zeros(n)
            for i in range(n):
                out[i] += i
            return out

        return wg.jit(lambda n: np.ones(n))(6) @ x + weights(6) @ wg.jit(lambda y: y * x)(x)

    assert_same(wg.grad(f)(X), 1 + 2 * np.arange(6) * X)
