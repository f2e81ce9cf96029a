"""The true derivative at a smooth tie, a kink's convention, and a refusal for a search."""

import numpy as np
import pytest
from scipy.optimize import brentq

import withgrad as wg
from tests.judge import gives
from tests.ties import functions
from tests.ties.functions import KINKS, MIXED, SEARCHES, SMOOTH

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
CASES = SMOOTH | KINKS | MIXED
# Each takes three or four compilations, so one of each kind is tried.
COMPILED = ["box cox", "newton at its answer", "two layers", "on one line", "finite", "both ends"]


def direction(x):
    return np.cos(np.arange(np.size(x))).reshape(np.shape(x))[()]


def is_close(got, want):
    return np.allclose(got, want, 1e-5, 1e-7)


@pytest.mark.parametrize("name", CASES)
def test_uncompiled(name):
    f, x, gradient, hessian = CASES[name]
    value, found = wg.value_and_grad(f)(x)
    assert value == f(x) and is_close(found, gradient)
    assert is_close(wg.jvp(f, (x,), (direction(x),))[1], np.sum(direction(x) * gradient))
    if hessian is not None and name != "lasso":
        assert is_close(wg.hessian(f)(x), hessian)


@pytest.mark.parametrize("name", COMPILED)
def test_compiled(name):
    f, x, gradient, _ = CASES[name]
    value, found = wg.jit(wg.value_and_grad(f))(x)
    assert is_close(value, f(x)) and is_close(found, gradient)


def test_compiled_second_derivatives():
    f, x, _, hessian = CASES["kernel"]
    assert is_close(wg.jit(wg.hessian(f))(x), hessian)


def test_products_and_jacobians():
    f, v = functions.sigmoid, direction(np.zeros(5))
    assert is_close(wg.vjp(f, np.zeros(5))[1](v)[0], v / 4)
    assert is_close(wg.jacobian(lambda z: f(z * v))(0.0), v / 4)
    assert is_close(wg.jit(lambda x: wg.jvp(f, (x,), (v,))[1])(np.zeros(5)), v / 4)
    assert is_close(wg.hvp(functions.matern)(np.ones(5), v), -3 * v)
    assert is_close(wg.grad(wg.jit(f))(0.0), 0.25)


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit])
def test_the_length_of_a_tangent_does_not_matter(mode):
    slope = mode(lambda k, v: wg.jvp(functions.yeo_johnson, (k,), (v,))[1])
    for length in 1e-12, 1e12:
        assert is_close(slope(2.0, length) / length, CASES["yeo johnson"][2])
        with pytest.raises(TypeError, match="brentq"):
            wg.jvp(functions.bisection, (2.0,), (length,))


def test_an_inner_tie_that_the_outer_input_does_not_move():
    def slope(a):
        return wg.grad(lambda z: a * a * functions.sigmoid(z))(0.0)

    assert is_close(wg.grad(slope)(3.0), 1.5)


def test_the_paths_own_derivative_is_kept_where_it_is_right():
    assert wg.grad(functions.huber)(np.array([1.0, 0.0])).tolist() == [1.0, 0.0]
    slopes = wg.grad(lambda x: functions.sigmoid(x[0]) + np.exp(x[1]))(np.array([0.0, 1.0]))
    assert slopes[1] == np.exp(1.0)


def test_a_sparse_derivative():
    found = wg.sparse_jacobian(lambda x: functions.sigmoid(x[1:] - x[:-1]))(np.zeros(7))
    assert is_close(found.toarray(), np.diff(np.eye(7), axis=0) / 4)


def test_a_solver_that_never_stops_on_one_side():
    def f(a):
        return a + 0 * functions.newton(a) if a else 0.0

    assert is_close(wg.grad(f)(0.0), 1.0) and is_close(wg.jit(wg.grad(f))(0.0), 1.0)


def test_a_root_of_a_function_that_is_tied():
    def tied_root(a):
        return brentq(lambda x: functions.sigmoid(x) + x - 0.5 - a, -1, 1)

    def transformed_root(k):
        root = brentq(lambda x: x - 2 - k, 1, 9, xtol=1e-15)
        return np.log(root) if k == 0 else (root**k - 1) / k

    assert is_close(wg.grad(tied_root)(0.0), 0.8)
    assert is_close(wg.jit(wg.grad(tied_root))(0.0), 0.8)
    assert is_close(wg.grad(transformed_root)(0.0), 0.5 + np.log(2) ** 2 / 2)


def test_a_tie_with_no_derivative_beside_it_is_refused():
    lost = wg.custom_gradient(lambda g, ans, x: g * np.nan)(lambda x: x)
    with pytest.raises(TypeError, match="fails nearby"):
        wg.grad(lambda x: lost(x) if x else 0.0)(0.0)


def test_a_tie_that_cannot_be_left_is_refused():
    def f(p):
        assert abs(p.sum() - 1) < 1e-9
        return functions.sigmoid(p[0] - p[1])

    with pytest.raises(TypeError, match="fails nearby"):
        wg.jit(wg.grad(f))(np.array([0.5, 0.5]))


def test_float32():
    found = wg.grad(lambda x: np.sum(functions.sigmoid(x)))(np.zeros(2, np.float32))
    assert found.dtype == np.float32 and np.allclose(found, 0.25, 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_block_is_right_or_refuses(name):
    f, x, gradient, _ = CASES[name]

    def in_a_block():
        with wg.gradient(x) as P:
            e = wg.vjp(f, P)[0] if name in NEED_SOURCE else f(P)
        return wg.gradient_of(e, P)

    gives(in_a_block, gradient, required=name in KINKS and name not in ("lone point", "median"))


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: 1.0 if round(x, 10) == 0 else np.expm1(x) / x,
        lambda x: 1.0 if np.round(x, 8) == 0 else np.expm1(x) / x,
        lambda x: 1.0 if len(np.unique(np.array([x, 0.0]))) == 1 else np.expm1(x) / x,
        lambda x: np.prod(np.linalg.slogdet(np.diag([x, 1.0]))[0]) * abs(x) / 2,
        lambda x: x * x * np.linalg.pinv(np.diag([x, 1.0]))[0, 0] / 2,
    ],
)
def test_a_tie_inside_a_library_function(f, mode):
    assert is_close(mode(wg.grad(f))(0.0), 0.5)


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
def test_a_special_case_at_the_end_of_a_roots_domain(mode):
    def f(x):
        r = np.sqrt(x[0])
        return (1.0 if r == 0 else np.sin(r) / r) + abs(x[1])

    slopes = mode(wg.grad(f))
    assert is_close(slopes(np.array([0.0, 1.0])), [-1 / 6, 1])
    assert is_close(slopes(np.zeros(2)), [-1 / 6, 0])


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
def test_special_cases_at_the_corner_of_several_roots_domains(mode):
    def f(x):
        r = np.sqrt(x[1:])
        ratios = np.where(r == 0, 1.0, np.sin(r) / np.where(r == 0, 1.0, r))
        return np.sum(ratios) + (x[0] if x[0] > 0 else 0.0)

    slopes = mode(wg.grad(f))
    assert is_close(slopes(np.eye(7)[0]), [1] + [-1 / 6] * 6)
    assert is_close(slopes(np.zeros(7)), [0] + [-1 / 6] * 6)


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
def test_a_kink_close_to_the_end_of_a_roots_domain_keeps_its_convention(mode):
    def f(x):
        return np.cos(np.sqrt(x[0])) + abs(x[0] - 0.01 * x[1])

    assert is_close(mode(wg.grad(f))(np.zeros(2)), [-0.5, 0])


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
def test_roots_whose_domains_lie_on_opposite_sides(mode):
    def f(x):
        return np.cos(np.sqrt(x[0])) + np.arccos(x[1]) ** 2 + abs(x[2])

    assert is_close(mode(wg.grad(f))(np.array([0.0, 1.0, 1.0])), [-0.5, -2, 1])
    assert is_close(mode(wg.grad(f))(np.array([0.0, 1.0, 0.0])), [-0.5, -2, 0])


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
def test_a_norm_beside_the_ends_of_roots_domains_keeps_its_convention(mode):
    def opposite(x):
        return np.linalg.norm(x[:2]) + np.cos(np.sqrt(x[2])) + np.cos(np.sqrt(-x[3]))

    def alike(x):
        return np.sum(np.cos(np.sqrt(x))) + np.sqrt((x[0] - x[1]) ** 2)

    assert is_close(mode(wg.grad(opposite))(np.zeros(4)), [0, 0, -0.5, 0.5])
    assert is_close(mode(wg.grad(alike))(np.zeros(4)), [-0.5] * 4)


def test_rounding_zero_for_show_is_no_doubt_in_a_block():
    with wg.gradient(0.0) as x:
        shown, y = round(x, 6), np.exp(x)
    assert (shown, wg.gradient_of(y, x)) == (0, 1)


def test_rounding_an_infinity_is_no_invalid_operation():
    x = np.array([np.inf, -np.inf, np.nan, -1e-12, 0.0, 0.123456789])
    with np.errstate(all="raise"):
        got, one = wg.vjp(lambda x: (np.round(x, 8), round(x[0], 8)), x)[0]
    assert got.tobytes() == np.round(x, 8).tobytes() and one == np.inf


def test_equal_singular_values_leave_a_rank_in_no_doubt():
    with wg.gradient(np.eye(2)) as a:
        y = np.linalg.matrix_rank(a) * np.sum(a)
    assert np.all(wg.gradient_of(y, a) == 2)


NEED_SOURCE = ("softplus", "softplus and if", "kernel")


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_is_refused_at_its_line(search):
    with pytest.raises(
        TypeError, match=r"(?s)functions\.py.*(middle|miss|left).*scipy\.optimize\.brentq"
    ):
        wg.grad(search)(2.0)
    with pytest.raises(TypeError, match="brentq"):
        wg.jvp(search, (2.0,), (1.0,))


def test_a_search_is_refused_when_compiled_and_in_a_block():
    with pytest.raises(TypeError, match=r"(?s)if middle \* middle < a.*brentq"):
        wg.jit(wg.grad(functions.bisection))(2.0)
    for search in functions.cordic, functions.finer_grids:
        with pytest.raises(TypeError, match="brentq"):
            wg.jit(wg.grad(search))(2.0)
    with wg.gradient(2.0) as a:
        root = functions.bisection(a)
    with pytest.raises(TypeError, match="brentq"):
        wg.gradient_of(root, a)


def test_a_search_whose_answer_is_far_more_sensitive_than_its_input_is_large():
    with pytest.raises(TypeError, match="brentq"):
        wg.grad(lambda a: functions.signed_bisection(a - 1e6))(1e6 + 2)


def test_a_search_whose_result_is_given_its_derivative():
    def polished(a):
        x = functions.bisection(a)
        return x - (x * x - a) / (2 * x)

    custom = wg.custom_gradient(lambda g, root, a: g / (2 * root))(functions.bisection)
    for f in polished, custom:
        assert is_close(wg.grad(f)(2.0), 0.5 / 2**0.5)
    held = wg.grad(lambda a: a * wg.no_gradient(functions.bisection(a)))
    assert is_close(held(2.0), 2**0.5)


def test_fits_start_at_a_tie():
    X, y = functions.X, functions.LABELS
    want = wg.minimize(lambda w: np.sum(np.logaddexp(0, X @ w) - y * (X @ w)), np.zeros(3)).params
    assert np.allclose(wg.minimize(functions.logistic_loss, np.zeros(3)).params, want, 1e-5)
