"""Corners in which a stand-in once gave a wrong number, as whole programs in both modes."""

import math
import statistics

import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.spatial import distance

import withgrad as wg
from tests.judge import agrees, gives, is_refusal

COUNTS = np.array([1, 200], np.uint8)
NARROW = stats.multivariate_normal([0.0, 0.0], stats.Covariance.from_diagonal([1.0, 1e-12]))
X = np.array([0.3, -1.2, 2.5, 0.7])


def test_poly1d_leading_zero():
    def f(x):
        return np.poly1d(x)(2.0)

    agrees(f, np.array([0.0, 1.0, 2.0]))


def test_the_copy_modes_that_scipy_passes():
    def f(x):
        y = x * 1.0
        np.array(y, copy=np._CopyMode.IF_NEEDED)[0] = x[1] ** 2
        np.array(y, copy=np._CopyMode.ALWAYS)[1] = 0.0
        return y @ y

    agrees(f, np.array([0.3, 0.7]), required=True)


def test_a_buffer_of_tracked_values_is_refused_past_any_except():
    def f(x):
        try:
            return x[0] * len(memoryview(x))
        except TypeError:
            return x[1]

    agrees(f, np.array([0.3, 0.7]))


def test_qr_of_a_square_matrix_that_has_lost_one_rank():
    def f(x):
        q, r = np.linalg.qr(x.reshape(2, 2))
        return np.sum((q + r) * [[1, 2], [3, 5]])

    agrees(f, np.full(4, -0.73), required=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_step_to_infinity_is_no_root():
    def f(a):
        return a * optimize.root(lambda x: x - np.inf * a, 1.0).success

    assert wg.value_and_grad(f)(2.0)[0] == f(2.0) == 0


def test_kn_fractional_order():
    def f(x):
        return np.sum(special.kn(0.7, x))

    agrees(f, np.array([0.3]))


def test_expn_fractional_order():
    def f(x):
        return np.sum(special.expn(0.7, x))

    agrees(f, np.array([0.3]))


def test_poch_at_zero():
    def f(x):
        return np.sum(special.poch(x, 3))

    agrees(f, np.array([0.0]))


def test_pad_dict_two_axes():
    def f(x):
        return np.mean(np.pad(x.reshape(2, 2), {0: 1, 1: 2}))

    agrees(f, X, False)


def test_float32_nextafter():
    def f(x):
        v = x.astype(np.float32)
        return np.sum(np.nextafter(v, np.float32(9)) - v)

    agrees(f, X, False)


def test_float32_spacing():
    def f(x):
        return np.spacing(x.astype(np.float32))[0]

    agrees(f, X, False)


def test_interp1d_knot_after_nan():
    def f(x):
        return interpolate.interp1d([0.0, 1.0, 2.0, 3.0], np.where(x > 2, np.nan, x))(3.0)[()]

    agrees(f, X, False)


def test_interp_infinite_knot():
    def f(x):
        return np.interp(x[0], [-np.inf, 1.0, np.inf], [0.0, 1.0, 2.0])

    agrees(f, X, False)


def test_interp1d_does_not_copy():
    def f(x):
        y = x.copy()
        f = interpolate.interp1d(np.arange(4.0), y, assume_sorted=True)
        y[0] = 9.0
        return f(0.5)[()]

    agrees(f, X, False)


def test_frozen_scale_is_copied():
    def f(x):
        scale = abs(x)
        d = stats.norm(0.0, scale)
        scale[0] = 9.0
        return d.logpdf(0.5)[0]

    agrees(f, X, False)


def test_ndimage_zero_weight():
    def f(x):
        return ndimage.convolve(np.where(x > 2, np.nan, x), [1.0, 0.0, 1.0])[2]

    agrees(f, X, False)


def test_convolve_padding_nan():
    def f(x):
        return np.convolve(np.ones(6), np.where(x > 2, np.nan, x))[0]

    agrees(f, X, False)


def test_gmean_weights_axis():
    def f(x):
        return stats.gmean(abs(x).reshape(2, 2), 0, weights=[1, 2])[0]

    agrees(f, X, False)


def test_hmean_weights_axis():
    def f(x):
        return stats.hmean(abs(x).reshape(2, 2), 0, weights=[1, 2])[0]

    agrees(f, X, False)


def test_cumulative_trapezoid_dx():
    def f(x):
        return integrate.cumulative_trapezoid(x.reshape(3, 2), dx=np.array([1.0, 2.0]), axis=0)[
            -1, 0
        ]

    agrees(f, np.array([0.3, 0.7, -1.2, 1.9, 2.5, -0.4]), False)


def test_insert_at_0d_index():
    def f(x):
        return np.sum(np.insert(x.reshape(2, 2), np.array(1), [7, 8], 1))

    agrees(f, X, False)


def test_subtract_at_unsigned():
    def f(x):
        z = x.copy()
        np.subtract.at(z, [0, 1], COUNTS)
        return z[0]

    agrees(f, X, False)


def test_polysub_unsigned():
    def f(x):
        return np.polysub(x, COUNTS)[2]

    agrees(f, X, False)


def test_apply_along_axis_first_dtype():
    def f(x):
        return np.sum(np.apply_along_axis(lambda r: max(0, r[1]), 1, x.reshape(2, 2)))

    agrees(f, X, False)


def test_statistics_mean_exact():
    def f(x):
        return statistics.mean([1e100, x[0], -1e100])

    agrees(f, X, False)


def test_lstsq_rcond_zero():
    def f(x):
        return np.linalg.lstsq(np.outer(x[:3], [1.0, 2.0]), x[:3] ** 2, rcond=0)[0][0]

    agrees(f, X, False)


def test_lstsq_rcond_one():
    def f(x):
        return np.linalg.lstsq(x.reshape(2, 2), x[:2], rcond=1.0)[0][0]

    agrees(f, X, False)


def test_math_dist_underflow():
    def f(x):
        return math.dist(x[:2] * 1e-200, x[2:] * 1e-200) * 1e200

    agrees(f, X, False)


def test_solve_gradient_huge_scale():
    def f(x):
        return np.linalg.solve(x.reshape(2, 2) * 1e170, np.ones(2))[0] * 1e170

    agrees(f, X)


def test_frozen_covariance_object():
    def f(x):
        return NARROW.logpdf(x[:2] * 1e-6)

    agrees(f, X, False)


def test_matrix_rank_of_vector():
    def f(x):
        return x[0] * np.linalg.matrix_rank(x, tol=100.0)

    agrees(f, X, False)


def test_pad_dict_last_axis():
    def f(x):
        return np.sum(np.pad(x.reshape(2, 2), {1: (1, 2)}))

    agrees(f, X, False)


def test_float32_parameter_broadcast_over_many_rows():
    x = np.full((2_000_000, 2), 0.1, np.float32)
    slope = wg.grad(lambda c: np.sum((x - c) ** 2))
    gives(lambda: slope(np.ones(2, np.float32))[0], 1.8 * len(x), 1e-6, required=True)


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit])
def test_an_imaginary_part_that_is_dropped_must_stay_zero(mode):
    def paired(x):
        return np.poly(np.array([x[0] + 1j * x[1], x[0] - 1j * x[1]]))[2]

    def paired_by_chance(x):
        return np.poly(np.array([1 + 1j * x[0], 1 - 1j * x[1]]))[1].imag

    gives(lambda: mode(wg.grad(paired))(X[:2]), 2 * X[:2], required=True)
    gives(lambda: mode(wg.grad(paired_by_chance))(np.ones(2)), [-1, 1])
    gives(lambda: mode(wg.grad(lambda x: np.real_if_close(np.exp(1j * x)).imag[0]))(0 * X[:1]), [1])


def test_a_reduction_works_in_the_type_of_its_output():
    def f(x):
        least, total = np.zeros(1), np.zeros(1)
        np.min((x > 0)[:, None], 0, least, initial=-1)
        np.sum((x > 0)[:, None], 0, out=total, initial=0.5)
        return x[0] * least[0] + x[1] * total[0]

    agrees(f, X, required=True)


def test_an_output_of_another_shape_is_not_broadcast_into():
    def f(x):
        out = np.zeros((2, 2)) * x[0]
        return np.sum(x.reshape(2, 2), 0, out=out).sum()

    for run in (wg.grad(f), wg.jit(f)):
        with pytest.raises((TypeError, ValueError, wg.CompileError), match="own shape"):
            run(X)


def test_a_factor_of_a_stack_has_an_array_for_its_flag():
    factor = linalg.cho_factor(np.array([[[2.0, 1.0], [1.0, 3.0]]]))
    agrees(lambda x: np.sum(linalg.cho_solve(factor, x) ** 2), X[:2])


def test_choosing_none_with_repetition_has_a_slope():
    def f(k):
        return np.sum(special.comb(np.array([2, 4]), k, repetition=True))

    for run in (wg.grad(f), wg.jit(wg.grad(f))):
        np.testing.assert_allclose(run(np.zeros(2)), [1, 1 + 1 / 2 + 1 / 3])


def test_determinants_of_single_numbers_are_a_view():
    def f(x):
        stack = x.reshape(4, 1, 1) * 1.0
        found = linalg.det(stack)
        stack *= x[0]
        return np.sum(found)

    agrees(f, X)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: distance.cosine(x, X > 0), "booleans"),
        (
            lambda x: linalg.solve_continuous_lyapunov(np.zeros((4, 4)), np.diag(x))[0, 0],
            "singular",
        ),
    ],
)
def test_what_scipy_answers_by_accident_is_refused(f, cause):
    for run in (wg.grad(f), wg.jit(wg.grad(f))):
        with pytest.raises(Exception, match=cause) as caught:
            run(X)
        assert is_refusal(caught.value)


def test_vectorize_does_not_wrap_narrow_integers_around():
    square = np.vectorize(lambda n: n * n, otypes=[float])
    agrees(lambda x: np.sum(square((x > 0) * COUNTS[1]) * x), X, required=True)


@pytest.mark.parametrize(
    ("f", "data"),
    [
        (lambda n, x: (n + n) * x, np.array([True, False])),
        (lambda n, x: (n - 3) * x, np.array([2, 9], np.uint8)),
        (lambda n, x: (n + 1e-9 - n) * 1e9 * x, np.array([2, 9], np.float32)),
    ],
)
def test_vectorize_passes_pythons_own_numbers(f, data):
    agrees(lambda x: np.sum(np.vectorize(f)(data, x[0])), X, required=True)


def test_a_grid_has_the_precision_of_its_bounds():
    def f(x):
        return x[0] * np.mgrid[0:2, 0 : np.float32(x[0]) : 3j].itemsize

    agrees(f, X)


def test_a_nan_reaches_all_of_a_filters_final_state():
    def f(x):
        _, state = signal.lfilter(x[:3], [1.0, 0.5], x, zi=np.array([np.nan, 0.0]))
        return x[0] * np.sum(np.isnan(state))

    agrees(f, X, required=True)


def test_a_nested_fit_sums_the_terms_of_its_loss():
    def f(data):
        return wg.minimize(lambda mean: (data - mean) ** 2, 0.0).value

    np.testing.assert_allclose(wg.grad(f)(X), 2 * (X - X.mean()), rtol=1e-6)


def test_a_product_with_no_terms_is_zero_beside_a_nan():
    def f(x):
        return x[0] + np.einsum("i,j->", x[:0], x * np.nan)

    agrees(f, X, required=True)


def test_a_slope_by_differences_is_not_zero_where_no_step_fits():
    a, b = 0.6, 0.3
    exact = -special.hyperu(a, b, 0.0) * special.psi(a - b + 1)
    for mode in (lambda f: f, wg.jit):
        slope = mode(wg.grad(lambda a: special.hyperu(a, b, 0.0)))
        gives(lambda slope=slope: slope(a), exact, required=True)
        assert np.isnan(mode(wg.grad(lambda m: special.ellipkinc(0.5, m)))(1.0))


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("x", [1e-200, 0.3, 1.25, 4.0])
def test_the_slope_of_fishers_density(x, mode):
    second = mode(wg.grad(wg.grad(lambda x: special.fdtr(4.0, 5.0, x))))
    assert second(x) == pytest.approx(stats.f.pdf(x, 4, 5) * (1 / x - 3.6 / (1 + 0.8 * x)))


def test_fishers_density_keeps_its_digits_for_a_huge_numerator():
    limit = stats.invgamma(1.5, scale=1.5).pdf(0.8)
    gives(lambda: wg.grad(lambda x: special.fdtr(1e18, 3.0, x))(0.8), limit, required=True)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: np.std(x * 1e20, out=np.zeros((), np.float32)), "own dtype"),
        (lambda x: stats.hmean(x * x, weights=2), "an array as `weights`"),
        (lambda x: stats.trim_mean(x, np.nan), "proportiontocut"),
        (lambda x: np.linalg.pinv(np.outer(x, x + 1j) + np.diag(x), 0.5)[0, 0].real, "repeat"),
    ],
)
def test_rare_options_are_refused_in_forward_mode_too(f, cause):
    with pytest.raises(Exception, match=cause) as caught:
        wg.jvp(f, (X,), (X[::-1],))
    assert is_refusal(caught.value)


def test_a_variance_in_a_narrow_type_keeps_the_datas_digits():
    def f(x):
        return np.var(1024.0 + 1e-5 * x, dtype=np.float32) * 1e10

    agrees(f, X, gradient=False, required=True)


def test_a_nested_fit_needs_a_budget():
    def f(x):
        return wg.minimize(lambda mean: (x - mean) ** 2, 0.0, max_evaluations=0).value

    with pytest.raises(ValueError, match="at least 1"):
        wg.grad(f)(X)


def test_the_noncentral_t_has_its_slope_on_a_narrow_peak():
    exact = stats.t.pdf(1e-9, 6e-9)
    gives(lambda: wg.grad(lambda t: special.nctdtr(6e-9, 0.0, t))(1e-9), exact, 1e-4, True)


def test_the_root_of_a_matrix_with_a_nan_has_nan_slopes():
    slope = wg.grad(lambda a: linalg.sqrtm(a)[0, 0])
    for mode in (slope, wg.jit(slope)):
        assert np.all(np.isnan(mode(np.array([[np.nan, 1.0], [1.0, 3.0]]))))


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: linalg.qr(x[None, None][:0])[1], "empty"),
        (lambda x: signal.fftconvolve(x.astype(np.int8), np.int8([100])), "integers"),
    ],
)
def test_what_scipy_does_by_a_shortcut_is_refused(f, cause):
    with pytest.raises(wg.CompileError, match=cause):
        wg.jit(f)(X)
