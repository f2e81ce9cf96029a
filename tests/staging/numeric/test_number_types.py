"""A value that is an int on some paths and a float on others, and unsigned totals."""

import numpy as np
import pytest

import withgrad as wg
from tests.staging.same import same, table

PROGRAMS, on = table()
SIGNS = (-1.5, 2.5)
X = np.linspace(-1, 1, 300)
PIXELS = np.arange(200, 230, dtype=np.uint8).reshape(5, 6)


@on(*SIGNS)
def printed_after_numpy(x):
    level = max(0, x)
    print(np.abs(level), np.maximum(level, 1), np.where(x > 9, 1, level), np.sum(level))


@on(*SIGNS)
def printed_in_an_array(x):
    print(np.array([max(0, x), 1]), np.full(2, max(0, x)), max(0, x) * np.arange(2))


@on(*SIGNS)
def an_array_of_ints_truncates(x):
    a, b = np.array([max(0, x), 1]), np.full(6, max(0, x))
    a[0] = b[1] = 0.75
    return float(a[0] + b[1])


@on(*SIGNS)
def an_array_like_it_truncates(x):
    return float(np.full_like(np.array([max(0, x)]), 0.75)[0])


@on(*SIGNS)
def its_dtype_is_asked_for(x):
    return np.asarray(max(0, x)).dtype == np.int64


@on(*SIGNS)
def a_large_remainder(x):
    return float((2**60 + 1 if x < 0 else x) % 2)


@on(*SIGNS)
def bits(x):
    return max(3, 2 * x) & 1


@on(*SIGNS)
def an_index_array(x):
    return X[np.array([max(0, x), 1])]


@on(2, -2, 3)
def a_power(n):
    print(2**n)


@on(X, -X)
def printed_from_a_list(x):
    clipped = [max(0, value) for value in x.tolist()]
    print(clipped[0], clipped[-1], f"{clipped[3]}", clipped[:2], np.array(clipped[:2]))


@on(X, -X)
def a_whole_list_printed(x):
    print([max(0, value) for value in x.tolist()])


@on([1, 2.5] * 40)
def printed_from_the_callers_list(items):
    print(items[0], items[1])


@on(X, -X)
def printed_from_a_dict(x):
    totals = {}
    for value in x.tolist():
        totals[int(value * 3)] = max(0, value)
    print(totals[-2], totals[2])


@on(0.3, 0.5)
def a_history_that_starts_with_ints(rate):
    well, ill, history = 999, 1, []
    for _ in range(300):
        history.append(np.array([well, ill]))
        well, ill = well - rate * ill, ill + rate
    table = np.vstack(history)
    table[:, 0] /= 1000
    return table, history[:2]


@on(PIXELS)
def unsigned_totals(a):
    return a.sum(), a.sum(axis=0), np.cumsum(a), a[0, :2].prod(), a.sum() + 1, a.sum() / 2, a.mean()


@on(PIXELS)
def unsigned_arithmetic(a):
    return a.sum() - a[0].sum(), a.sum() // 7, a.sum() > -1, a.ravel()[a.sum() % 30], int(a.sum())


@pytest.mark.parametrize("f, calls", PROGRAMS)
def test_as_in_python(f, calls):
    same(f, *calls)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a[0].sum() - a.sum(),
        lambda a: np.cumprod(a) / 2,
        lambda a: (a * 1e17).astype(np.uint64) / 2,
        lambda a: np.random.default_rng(0).integers(2**64 - 1, size=9, dtype=np.uint64) / 2,
        lambda a: np.array([2**63 + 5] * 99, np.uint64) / 2,
    ],
)
def test_an_unsigned_number_that_is_not_held(f):
    with pytest.raises(OverflowError):
        wg.jit(f)(PIXELS)


def stored(pixels, level):
    pixels[0] = level


@pytest.mark.parametrize("level", [-1, 256])
@pytest.mark.parametrize(
    "f",
    [
        lambda pixels, level: pixels + level,
        lambda pixels, level: np.minimum(pixels[0, 0], level),
        lambda pixels, level: np.full(2, level, np.uint8),
        lambda pixels, level: np.array([1, level], np.uint8),
        lambda pixels, level: pixels.max(initial=level),
        stored,
    ],
)
def test_a_python_int_does_not_wrap_into_a_narrow_type(f, level):
    compiled = wg.jit(f)
    np.testing.assert_equal(compiled(PIXELS.copy(), 255), f(PIXELS.copy(), 255))
    for function in f, compiled:
        with pytest.raises(OverflowError, match="out of bounds for uint8"):
            function(PIXELS.copy(), level)


@pytest.mark.parametrize(
    "f",
    [
        lambda pixels: np.select([pixels > 100], [pixels], -1),
        lambda pixels: np.array([pixels.astype(int).sum() + 256, 1], np.uint8),
        lambda pixels: np.array([p + 256 for p in pixels.astype(int).ravel()], np.uint8),
    ],
)
def test_what_numpy_wraps_into_an_unsigned_type_is_no_error(f):
    np.testing.assert_equal(wg.jit(f)(PIXELS), f(PIXELS))


def test_a_method_of_an_array_of_an_unsupported_type_is_refused():
    with pytest.raises(wg.CompileError, match="dtype"):
        wg.jit(lambda x: x.max(initial=1))(np.array([1, 5], np.uint64))
