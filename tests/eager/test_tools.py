"""custom_gradient, check_gradient, detect_nan and allocations."""

import numpy as np
import pytest
from scipy import optimize

import withgrad as wg

X = np.array([0.5, -1.1, 2.0])


@wg.custom_gradient(lambda g, ans, x, y, power=2: (g * power * x ** (power - 1) * y, g * x**power))
def opaque(x, y, power=2):
    return np.frombuffer((x**power * y).tobytes())


def test_a_custom_gradient_with_options_broadcasting_and_a_second_derivative():
    def f(x, y):
        return opaque(x, y, power=3).sum()

    dx, dy = wg.grad(f, (0, 1))(X, 2.0)
    np.testing.assert_allclose(dx, 6 * X**2)
    assert dy == pytest.approx(np.sum(X**3))
    np.testing.assert_allclose(wg.hessian(f)(X, 2.0), np.diag(12 * X))


def test_a_custom_gradient_with_several_results():
    @wg.custom_gradient(lambda g, ans, x: g[0] * ans[1] - g[1] * ans[0])
    def sincos(x):
        return np.sin(x), np.cos(x), 7

    assert wg.grad(wg.grad(lambda x: sincos(x)[1]))(0.3) == pytest.approx(-np.cos(0.3))


def test_a_custom_function_and_its_rule_may_reuse_their_arrays():
    scratch = np.empty(3)

    def rule(g, ans, x):
        g *= ans
        return g

    @wg.custom_gradient(rule)
    def exp(x):
        scratch[:] = np.exp(x, out=x)
        return scratch

    gradient = wg.grad(lambda x: np.sum(x * x + exp(+x).copy() + exp(2 * x)))(X)
    np.testing.assert_allclose(gradient, 2 * X + np.exp(X) + 2 * np.exp(2 * X))


def test_a_custom_function_that_hides_a_tracked_value_is_refused():
    def closing_over(x):
        return wg.custom_gradient(lambda g, ans, y: g * x)(lambda y: x * y)(x)

    with pytest.raises(TypeError, match="Pass it as an argument"):
        wg.grad(closing_over)(2.0)
    with pytest.raises(TypeError):
        wg.grad(lambda x: opaque(X * x, 1.0, power=x).sum())(2.0)


@pytest.mark.parametrize("wrong", [lambda g: g[:2], lambda g: g.sum(), lambda g: g[:, None]])
def test_a_custom_gradient_of_the_wrong_shape_is_refused(wrong):
    double = wg.custom_gradient(lambda g, ans, x: wrong(2 * g))(lambda x: 2 * x)
    with pytest.raises(ValueError, match="shape"):
        wg.grad(lambda x: double(x).sum())(X)


def test_check_gradient_names_the_entry():
    square = wg.custom_gradient(lambda g, ans, x: g * 2 * np.abs(x))(np.square)
    wg.check_gradient(lambda p: square(p["w"]).sum(), {"w": np.abs(X)})
    with pytest.raises(AssertionError, match=r"\['w'\]\[1\]"):
        wg.check_gradient(lambda p: square(p["w"]).sum(), {"w": X})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_detect_nan_names_the_forward_operation_and_line():
    def f(x):
        y = np.log(x)
        return np.sum(y)

    with wg.detect_nan():
        wg.grad(f)(np.abs(X))
        with pytest.raises(FloatingPointError, match=r"(?s)`log` made.*forward.*y = np.log\(x\)"):
            wg.grad(f)(X)


@pytest.mark.parametrize("zero", [0.0, np.zeros(2)])
def test_detect_nan_finds_slopes_that_cancel_in_the_backward_pass(zero):
    def f(x):
        return np.sum(np.sqrt(x) - np.sqrt(x))

    with wg.detect_nan(), pytest.raises(FloatingPointError, match=r"(?s)backward.*np.sqrt\(x\)"):
        wg.grad(f)(zero)


def test_allocations_show_sizes_and_lines():
    def f(x):
        table = x[:, None] * np.ones(40)
        return table.sum()

    with wg.allocations() as log:
        wg.grad(f)(X)
    assert log.largest == 120
    assert {entry.phase for entry in log} == {"forward", "backward"}
    assert "table = x[:, None]" in str(log)


def test_allocations_show_arrays_that_are_filled_in():
    def f(x):
        table = np.zeros(50)
        table[0] = x
        return x

    with wg.allocations() as log:
        wg.grad(f)(1.0)
    assert log.largest == 50


def test_a_refusal_names_the_library_function():
    with pytest.raises(TypeError, match="cannot differentiate scipy's direct"):
        wg.grad(lambda a: optimize.direct(lambda x: (x[0] - a) ** 2, [(0, 5)]).fun)(2.0)
