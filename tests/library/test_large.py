"""The ways that only large inputs take, against the real functions and uncompiled derivatives."""

import numpy as np
import pytest
from scipy import integrate, ndimage, signal, special

import withgrad as wg
from withgrad.ops.routines import HEAVY, LIGHT
from withgrad.trees import leaves

_rng = np.random.default_rng(0)
LONG = _rng.normal(size=LIGHT + 77)
TIED = np.round(LONG, 1)
GAPPY = np.where(_rng.random(len(LONG)) < 0.01, np.nan, TIED)
TABLE = np.unique(TIED)
COUNTS = _rng.integers(0, 4, HEAVY + 1)


def rows(x):
    return x[:LIGHT].reshape(64, -1)


CALLS = {
    "sort": lambda x: (np.sort(x), np.sort(rows(x), 0), np.sort(rows(x).T, None)),
    "partition": lambda x: (np.partition(x, 100), np.partition(rows(x), [3, 40], 0)),
    "stable order": lambda x: (x[np.argsort(x, kind="stable")], np.argsort(rows(x), 0, "stable")),
    "median": lambda x: (np.nanmedian(x), np.quantile(rows(x), [0.2, 0.9], axis=1)),
    "unique": lambda x: (np.unique(x), *np.unique(x, True, True, True)),
    "search": lambda x: [np.searchsorted(TABLE, x, side) for side in ("left", "right")],
    "search in order": lambda x: np.searchsorted(np.sort(x), np.sort(x[::2])),
    "interp": lambda x: np.interp(x, TABLE, x[: len(TABLE)], right=2.0),
    "sets": lambda x: (np.isin(x, TABLE[::2], invert=True), x[x > 0.3], *np.nonzero(rows(x) > 1)),
    "histogram": lambda x: np.histogram(x, 7, (-2.03, 2.03), weights=np.isfinite(x) * 0.5),
    "argmax": lambda x: (x.argmax(), np.argmin(rows(x), 1, keepdims=True)),
    "scan": lambda x: np.cumsum(rows(x), 1),
    "repeat": lambda x: np.repeat(rows(x[1:]).T[:, :3], COUNTS[:-1], 0),
    "convolve": lambda x: (np.convolve(x, x[:9], "same"), signal.convolve(LONG, TIED[:999] * x[0])),
    "box": lambda x: ndimage.uniform_filter1d(rows(x), 21, mode="wrap"),
    "simpson": lambda x: (integrate.simpson(x[1:], dx=0.3), integrate.simpson(rows(x), axis=0)),
    "spherical": lambda x: special.spherical_jn(2, np.nan_to_num(x), derivative=True),
}
DIFFERENTIATED = ["partition", "repeat", "sort", "median", "interp", "scan", "convolve", "box"]


def assert_same(found, expected):
    for part, wanted in zip(leaves(found), leaves(expected), strict=True):
        np.testing.assert_allclose(part, wanted, 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_values_are_those_of_the_real_function(name):
    compiled = wg.jit(CALLS[name])
    for x in (LONG, TIED, GAPPY, np.sort(TIED)):
        assert_same(compiled(x), CALLS[name](x))


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_derivatives_follow_the_same_elements_as_uncompiled(name, effort):
    if name not in DIFFERENTIATED[:2] and not effort.long:
        pytest.skip("only in a long run")

    def score(x):
        parts = [np.ravel(part) for part in leaves(CALLS[name](x))]
        return sum([np.sum(part * np.cos(np.arange(len(part)))) for part in parts])

    x = TIED + 0.013
    value, slope = wg.jit(wg.value_and_grad(score))(x)
    assert_same((value, slope), (score(x), wg.grad(score)(x)))


def test_ties_in_a_large_sort_go_to_the_elements_of_the_stable_order():
    weights = np.arange(len(TIED), dtype=float)
    slope = wg.grad(lambda x: np.sort(x) @ weights)(TIED)
    np.testing.assert_array_equal(slope[np.argsort(TIED, kind="stable")], weights)


def test_one_program_takes_lengths_on_both_sides_of_the_threshold():
    def f(x):
        peaks = sum([np.argmax(x[k:]) for k in range(len(x) % 3 + 1)])
        return np.sort(x[1:]), np.argmin(x), peaks

    compiled = wg.jit(f)
    for length in (40, 50, LIGHT + 9, 70):
        assert_same(compiled(LONG[:length]), f(LONG[:length]))


def test_a_large_call_is_refused_as_a_small_one_is():
    with pytest.raises(wg.CompileError, match="one `mode`"):
        wg.jit(lambda x: ndimage.uniform_filter1d(x, 3, mode=["wrap"]))(LONG)


def test_the_gradient_of_a_wide_pseudo_inverse_needs_no_square_of_its_length():
    def score(a):
        return np.sum(np.sin(np.linalg.pinv(a)))

    wide = _rng.normal(size=(2, 200_000))
    assert_same(wg.grad(score)(wide), wg.grad(score)(wide.T).T)


def test_a_real_transform_whose_half_spectrum_is_below_the_threshold():
    n = 17 * (LIGHT // 17 + 5)
    spectrum = np.fft.rfft(LONG, n)
    assert_same(wg.jit(lambda z: np.fft.irfft(z, n))(spectrum), np.fft.irfft(spectrum, n))
