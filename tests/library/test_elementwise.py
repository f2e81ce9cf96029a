"""Samples of NumPy's ufuncs and of `math`."""

import math

import numpy as np
import pytest

from tests.library.check import check_raises, checks_of, sample
from withgrad.ops import elementwise

ANY, OTHER = np.array([0.53, -1.1, 2.07, -0.34]), np.array([-0.72, 1.58, 0.21, -1.93])
UNIT, ABOVE_ONE = np.array([0.12, -0.81, 0.47]), np.array([1.3, 2.9, 4.2, 1.7])
INTS, OTHER_INTS = np.array([6, 0, 9, 4]), np.array([4, 3, 6, 1])


def named(module, names, *args):
    return [sample(getattr(module, name), *args) for name in names.split()]


UFUNCS = [
    *named(np, "negative positive conjugate reciprocal square cbrt absolute fabs sign", ANY),
    *named(np, "exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh", ANY),
    *named(np, "deg2rad radians rad2deg degrees floor ceil trunc rint signbit spacing", ANY),
    *named(np, "isnan isinf isfinite logical_not", np.array([0.5, np.nan, -np.inf])),
    *named(np, "sqrt log log2 log10 log1p arccosh", ABOVE_ONE),
    *named(np, "arcsin arccos arctanh", UNIT),
    *named(np, "add subtract multiply divide remainder fmod floor_divide hypot", ANY, OTHER),
    *named(np, "maximum minimum fmax fmin copysign heaviside arctan2 nextafter", ANY, OTHER),
    *named(np, "logaddexp logaddexp2 logical_and logical_or logical_xor", ANY[:, None], OTHER),
    *named(np, "less less_equal greater greater_equal equal not_equal", ANY, OTHER),
    *named(np, "power float_power", ABOVE_ONE, ANY),
    *named(np, "power multiply maximum remainder", ANY, 3),
    *named(np, "power divide arctan2 hypot", OTHER_INTS.astype(np.int8), ANY),
    *named(np, "bitwise_and bitwise_or bitwise_xor left_shift right_shift", INTS, OTHER_INTS),
    *named(np, "gcd lcm floor_divide remainder divide power", INTS, OTHER_INTS),
    *named(np, "invert sqrt sign absolute", INTS),
    sample(np.exp, [0.5, 1]),
    sample(elementwise.where, ANY > 0, ANY, OTHER),
    sample(elementwise.chain, ANY, OTHER),
    sample(lambda x: elementwise.weigh(x, OTHER), ANY),
    sample(elementwise.stop, ANY).but(order=0),
    sample(lambda x: elementwise.graft(np.sin(x), np.sin(x) + 1), ANY),
]

MATH = [
    *named(math, "exp exp2 expm1 log log2 log10 log1p sqrt cbrt fabs sin cos tan asin acos", 0.6),
    *named(math, "atan sinh cosh tanh asinh atanh degrees radians erf erfc gamma lgamma", 0.6),
    *named(math, "acosh modf hypot isnan isinf isfinite floor ceil trunc", 2.6),
    *named(math, "log pow atan2 copysign fmod remainder hypot isclose", 3.4, 1.3),
    *named(math, "fsum prod", [0.3, -1.2, 2]),
    *named(math, "sqrt lgamma factorial isqrt floor", 7),
    *named(math, "comb perm gcd", 9, 6),
    sample(math.ldexp, 0.6, 3),
    sample(math.dist, ANY, OTHER).but(float32=False),
    sample(math.fsum, [1e16, 1.0, -1e16]).but(order=0),
]

SAMPLES = UFUNCS + MATH
test_eager, test_compiled = checks_of(SAMPLES)

MISTAKES = [
    *named(math, "log log2 log10 log1p sqrt asin acos acosh atanh gamma lgamma", -2.0),
    *named(math, "exp expm1 sinh cosh gamma", 1e3),
    *named(math, "sin floor", math.inf),
    sample(math.floor, math.nan),
    sample(math.log, 2.0, 1.0),
    sample(math.pow, -2.0, 0.5),
    sample(math.pow, 10.0, 400.0),
    sample(math.fmod, 1.0, 0.0),
]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.name)
def test_math_raises_as_python_does(mistake, compiled):
    check_raises(mistake, compiled)
