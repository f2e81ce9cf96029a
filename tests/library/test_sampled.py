"""The parts of SciPy that work on samples: filters, interpolants, integrals and distances."""

import itertools

import numpy as np
import pytest
from scipy import integrate, interpolate, ndimage, signal
from scipy.spatial import distance

import withgrad as wg
from tests.library.check import check_raises, checks_of, constant, sample

rng = np.random.default_rng(0)
SERIES, TABLE, IMAGE = rng.normal(size=12), rng.normal(size=(6, 2)), rng.normal(size=(4, 5))
KERNEL, CLOUD = rng.normal(size=(2, 3)), rng.normal(size=(4, 3))
KNOTS = np.array([0.0, 0.7, 1.5, 1.9, 2.6, 3.0])
POINTS = np.array([[-0.3, 0.4], [2.2, 3.4]])
BYTES = np.array([200, 3, 90, 7, 41], np.uint8)
B, A = np.array([0.5, -0.2, 0.3]), np.array([1.3, 0.4])
SECTIONS = signal.butter(4, 0.3, output="sos")
METRICS = "euclidean sqeuclidean cityblock chebyshev minkowski cosine correlation".split()
BUILT = [
    interpolate.CubicSpline(KNOTS, np.sin(KNOTS * 2 * np.pi / 3), bc_type="periodic"),
    interpolate.PchipInterpolator(KNOTS, TABLE.T, axis=1),
    interpolate.make_interp_spline(KNOTS, TABLE.T, axis=1),
    interpolate.interp1d(KNOTS, TABLE[:, 0], bounds_error=False, fill_value=(1.0, 2.0)),
    interpolate.interp1d(KNOTS, TABLE, "cubic", axis=0, fill_value="extrapolate"),
]


def spline(x, y, at, **options):
    curve = interpolate.CubicSpline(x, y, **options)
    return curve(at), curve(at, 1), curve.integrate(at[0, 0], at[1, 0])


def spline_through(x, y, at, **options):
    return interpolate.CubicSpline(x, y, **options)(at)


def lookup(x, y, at, **options):
    return interpolate.interp1d(x, y, **options)(at)


# These are spelled in functions whose compiled derivatives are checked elsewhere.
SAMPLES = [
    each.but(compiled_order=0)
    for each in [
        sample(signal.convolve, SERIES, SERIES[:4], "same"),
        sample(signal.fftconvolve, KERNEL, IMAGE, "valid"),
        sample(signal.correlate, IMAGE, KERNEL),
        sample(signal.convolve2d, IMAGE, KERNEL, "same", "symm"),
        sample(signal.correlate2d, IMAGE, KERNEL, "same", fillvalue=0.5),
        sample(signal.lfilter, B, A, TABLE, 0, TABLE[:2]),
        sample(signal.sosfilt, constant(SECTIONS), SERIES),
        sample(signal.filtfilt, B, A, SERIES),
        sample(signal.detrend, TABLE, 0),
        sample(ndimage.correlate, IMAGE, KERNEL, mode="constant", cval=0.5),
        sample(ndimage.convolve, IMAGE, KERNEL),
        sample(ndimage.correlate1d, IMAGE, B),
        sample(ndimage.gaussian_filter1d, SERIES, 0.8, truncate=2),
        sample(ndimage.convolve1d, IMAGE, SERIES[:4], 0, mode="mirror"),
        sample(ndimage.uniform_filter1d, SERIES, 4, mode="nearest"),
        sample(ndimage.gaussian_filter, IMAGE, (0.8, 1.3)),
        sample(ndimage.laplace, IMAGE, mode="wrap"),
        sample(integrate.trapezoid, TABLE, KNOTS, axis=0),
        sample(integrate.cumulative_trapezoid, TABLE, KNOTS, axis=0, initial=0),
        sample(integrate.simpson, TABLE.T, x=KNOTS).but(float32=False),
        sample(signal.oaconvolve, SERIES, SERIES[:3], "same").but(compiled_order=0),
        sample(integrate.simpson, IMAGE, dx=0.3).but(float32=False),
        sample(spline, KNOTS, TABLE[:, 0], POINTS),
        sample(spline_through, KNOTS, TABLE.T, POINTS, axis=1, bc_type=("natural", (1, B[:2]))),
        sample(lookup, KNOTS[::-1], TABLE.T, POINTS, fill_value="extrapolate"),
        sample(lambda t, c, x: interpolate.BSpline(t, c, 2)(x), KNOTS, KERNEL.T, POINTS),
        *[sample(lambda x, curve=curve: curve(x), POINTS) for curve in BUILT],
        sample(distance.cdist, CLOUD, KERNEL, "minkowski", p=3, w=B**2),
        sample(lambda x: distance.squareform(distance.pdist(x)), CLOUD),
        sample(lambda x: distance.squareform(distance.cdist(x, x, "cityblock")), CLOUD),
        sample(distance.sqeuclidean, BYTES, BYTES[::-1]),
        sample(lambda y: integrate.simpson(y // 2), BYTES),
        sample(distance.mahalanobis, B, KERNEL[0], CLOUD.T @ CLOUD),
        *[sample(getattr(distance, name), *KERNEL).but(float32=False) for name in METRICS],
    ]
] + [sample(signal.lfilter, B, A, SERIES)]

test_eager, test_compiled = checks_of(SAMPLES)


def assert_same_when_tracked(function, a, *args, **keywords):
    found = wg.vjp(lambda x: function(x, *args, **keywords), a)[0]
    np.testing.assert_allclose(found, function(a, *args, **keywords), atol=1e-12, strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (3, 4), (4, 5), (5, 6)])
def test_windows_are_centred_as_in_scipy(shape):
    weights = np.random.default_rng(1).normal(size=shape)
    for mode in ("full", "same", "valid"):
        for function in (signal.convolve, signal.correlate, signal.fftconvolve):
            assert_same_when_tracked(function, IMAGE, weights, mode)
            assert_same_when_tracked(function, IMAGE[0], weights[0], mode)
        for function, edge in itertools.product(
            (signal.convolve2d, signal.correlate2d), ("fill", "wrap", "symm")
        ):
            assert_same_when_tracked(function, IMAGE, weights, mode, edge)
    for function, mode in itertools.product(
        (ndimage.convolve, ndimage.correlate), ("reflect", "mirror", "nearest", "wrap", "constant")
    ):
        assert_same_when_tracked(function, IMAGE, weights, mode=mode)


@pytest.mark.parametrize("n", range(1, 7))
def test_short_series(n):
    assert_same_when_tracked(integrate.simpson, SERIES[:n], x=KNOTS[:n])
    assert_same_when_tracked(lambda a: signal.lfilter(B, a, SERIES[:n]), np.r_[2.0, SERIES[:4]])
    for ends in ("not-a-knot", "natural", ("not-a-knot", "clamped")):
        assert_same_when_tracked(
            spline_through, np.arange(n + 1.0), SERIES[: n + 1], POINTS, bc_type=ends
        )
    assert_same_when_tracked(signal.detrend, SERIES[:n])
    assert_same_when_tracked(lambda x: distance.squareform(distance.pdist(x)), TABLE[:n])


@pytest.mark.parametrize("compiled", [False, True])
def test_a_point_outside_the_table_raises(compiled):
    check_raises(sample(lookup, KNOTS, TABLE[:, 0], POINTS), compiled)
