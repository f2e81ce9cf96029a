"""`exp`, `log`, `tanh` and their kin as LLVM IR text, for any number of lanes.

LLVM turns its own vector `exp` into one libm call per lane; these kernels stay in SIMD registers.
They are within 2 to 4 ulp, with or without fused multiply-adds, and a lane's result
does not depend on its neighbours. They avoid what AVX2 lacks: conversions between 64-bit integers
and doubles, and 64-bit arithmetic shifts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from withgrad.backends.cpu.lanes import (
    DOUBLE,
    SINGLE,
    Lanes,
    Operand,
    at_least,
    at_most,
    fma,
    polynomial,
    signed_as,
    where,
)

# Polynomials, constant term first, from `mpmath.chebyfit` over the reduced range. With z = r*r:
#   exp(r) = 1 + r + z EXP(r)      |r| <= ln(2)/2
#   2 atanh(r) = 2r + r z LOG(z)   |r| <= 3 - 2 sqrt(2)
#   sin(r) = r + r z SIN(z)        |r| <= pi/4
#   cos(r) = 1 + z COS(z)          |r| <= pi/4
#   arctan(r) = r + r z ARCTAN(z)  |r| <= tan(pi/8)
_EXP = (
    0.5000000000000001,
    0.16666666666666669,
    0.041666666666624164,
    0.008333333333330065,
    0.0013888888917196719,
    0.00019841269863040545,
    2.4801521322368692e-05,
    2.7557268480310024e-06,
    2.7620075879983367e-07,
    2.5100375832561234e-08,
)
_LOG = (
    0.666666666666667,
    0.39999999999899505,
    0.28571428625975487,
    0.2222221113479508,
    0.18182889125261723,
    0.15331721600556042,
    0.14616449685043406,
)
_SIN = (
    -0.16666666666666666,
    0.008333333333330948,
    -0.00019841269836758574,
    2.755731610255244e-06,
    -2.5051131845003624e-08,
    1.5918129294866608e-10,
)
_COS = (
    -0.5,
    0.04166666666666664,
    -0.0013888888888880775,
    2.480158729369346e-05,
    -2.7557315566341895e-07,
    2.0875886738047052e-09,
    -1.1367998654022494e-11,
)
_ARCTAN = (
    -0.3333333333333333, 0.1999999999999552, -0.14285714284666542,
    0.11111111015256361, -0.09090904578123903, 0.07692183190826087,
    -0.06664511447381948, 0.0585814891280221, -0.0508544973794026,
    0.03923165829558719, -0.01917688711906226,
)  # fmt: skip
# tanh(r) = (r + r z ODD(z)) / (1 + z EVEN(z)), exactly at nine Chebyshev nodes of |r| <= ln(2)/4.
_TANH_ODD = (0.1111002758833356, 0.0010574791743406182)
_TANH_EVEN = (0.444433609216666, 0.01586868224785452)

# Constants as sums. All parts but the last are short (42 and 36 bits), so that their products with
# the whole number of periods are exact even without a fused multiply-add.
_LN2 = (0.6931471805598903, 5.497923018708371e-14)
_HALF_PI = (1.5707963267923333, 2.5633441515839558e-12, 1.0562999066987428e-23)


class Tuning(NamedTuple):
    """The constants for one type of float."""

    exp: Sequence[float]
    log: Sequence[float]
    sin: Sequence[float]
    cos: Sequence[float]
    tanh_odd: Sequence[float]
    tanh_even: Sequence[float]
    ln2: Sequence[float]
    half_pi: Sequence[float]
    trig_limit: float  # the period count must fit in the bits that the parts of half_pi leave
    overflow: float  # exp is infinite above this,
    underflow: float  # and zero below this
    saturation: float  # tanh is 1 above this


TUNINGS = {
    DOUBLE: Tuning(
        _EXP, _LOG, _SIN, _COS, _TANH_ODD, _TANH_EVEN, _LN2, _HALF_PI,
        trig_limit=2.0**17, overflow=710.0, underflow=-746.0, saturation=20.0,
    ),
    SINGLE: Tuning(
        exp=(0.5, 0.16666578, 0.041666556, 0.008363173, 0.0013926176),
        log=(0.66666687, 0.3998878, 0.2957995),
        sin=(-0.16666664, 0.008332748, -0.0001958789),
        cos=(-0.5, 0.04166665, -0.0013887589, 2.4463789e-05),
        tanh_odd=(1 / 15,), tanh_even=(2 / 5,),  # Padé's
        ln2=(0.693145751953125, 1.428606765330187e-06),
        half_pi=(1.5703125, 0.0004837512969970703, 7.549533620476723e-08, 2.56334415e-12),
        trig_limit=2.0**12, overflow=89.0, underflow=-104.0, saturation=10.0,
    ),
}  # fmt: skip


def _tuning(x: Lanes) -> Tuning:
    return TUNINGS[x.body.format]


def _rounder(x: Lanes) -> float:
    """Adding this rounds a small number to an integer, which is left in the sum's low bits."""
    return 1.5 * 2.0**x.body.format.mantissa_bits


def _reduce(x: Lanes, period: Sequence[float], offset: int) -> tuple[Lanes, Lanes]:
    """Write x as k periods plus a remainder. Return it, and an integer ending in k + offset."""
    rounded = fma(x, 1 / sum(period), _rounder(x) + offset)
    k = rounded - (_rounder(x) + offset)
    for part in period:
        x = fma(k, -part, x)
    return x, rounded.reinterpreted()


def _power_of_two(biased_exponent: Lanes) -> Lanes:
    return (biased_exponent << biased_exponent.body.format.mantissa_bits).reinterpreted()


def keep_tiny(x: Lanes, result: Lanes) -> Lanes:
    """For a function of slope 1 at 0: keep the sign of zero, and a subnormal's last bits."""
    form = x.body.format
    return where(abs(x).compare("olt", 2.0 ** -(form.mantissa_bits + 2)), x, result)


def _scaled_exp(r: Lanes, scale: Lanes, at_zero: Lanes) -> Lanes:
    """scale * expm1(r) + at_zero, with the small terms added last."""
    return fma(r * r * scale, polynomial(r, _tuning(r).exp), fma(r, scale, at_zero))


def exp(x: Lanes) -> Lanes:
    form, tuning = x.body.format, _tuning(x)
    r, exponent = _reduce(
        at_least(at_most(x, tuning.overflow), tuning.underflow), tuning.ln2, 2 * form.bias
    )
    # 2**k goes in as two normal factors, so the last product overflows or underflows as it should.
    half = exponent >> 1
    scale = _power_of_two(half)
    return _scaled_exp(r, scale, scale) * _power_of_two(exponent - half)


def expm1(x: Lanes) -> Lanes:
    form, tuning = x.body.format, _tuning(x)
    r, exponent = _reduce(
        at_least(at_most(x, tuning.overflow), -2 * tuning.saturation), tuning.ln2, form.bias - 1
    )
    scale = _power_of_two(exponent)  # 2**(k - 1), since 2**k itself can overflow
    half = _scaled_exp(r, scale, scale - 0.5)
    return keep_tiny(x, half + half)


def tanh(x: Lanes) -> Lanes:
    form, tuning = x.body.format, _tuning(x)
    # The slope of tanh fades as k grows, so one part of ln(2) is enough.
    r, exponent = _reduce(at_most(abs(x), tuning.saturation), [math.log(2) / 2], form.bias)
    z = r * r
    odd = fma(r * z, polynomial(z, tuning.tanh_odd), r)
    even = polynomial(z, tuning.tanh_even)
    # exp(2|x|) = 2**k (1 + up) / (1 + down), so this ratio and tanh's own share one division.
    up, down = fma(z, even, odd), fma(z, even, -odd)
    excess = _power_of_two(exponent) - 1.0
    numerator = fma(excess, up, fma(odd, 2.0, excess))
    denominator = fma(down, 2.0, numerator) + 2.0  # never below the numerator, so |tanh| <= 1
    return signed_as(x, numerator / denominator)


def _biased_log2(x: Lanes) -> Lanes:
    """k + bias, for the k that puts a positive normal x / 2**k between sqrt(1/2) and sqrt(2)."""
    form = x.body.format
    return (
        x.reinterpreted() + (form.bits_of(1.0) - form.bits_of(math.sqrt(0.5)))
    ) >> form.mantissa_bits


def _log_of_parts(x: Lanes, f: Lanes, exponent: Lanes, unbias: Operand) -> Lanes:
    """log(x), for x = (1 + f) 2**k, where k = rounder + exponent - unbias."""
    form, tuning = x.body.format, _tuning(x)
    k = (exponent | form.bits_of(_rounder(x))).reinterpreted() - unbias
    # log(1 + f) = 2 atanh(r), and 2r = f - r f: the leading term f escapes the division's rounding.
    r = f / (f + 2.0)
    z = r * r
    small = fma(r * z, polynomial(z, tuning.log), fma(-r, f, k * tuning.ln2[1]))
    result = fma(k, tuning.ln2[0], f) + small
    # LLVM would merge two tests joined by `and` into a far longer test of the bits.
    not_positive = where(x.compare("oeq", 0.0), -math.inf, math.nan)
    result = where(x.compare("oeq", math.inf), x, result)
    return where(x.compare("ogt", 0.0), result, not_positive)


def log(x: Lanes) -> Lanes:
    form = x.body.format
    subnormal, shift = x.compare("olt", 2.0 ** (1 - form.bias)), form.mantissa_bits + 2
    normal = where(subnormal, x * 2.0**shift, x)
    exponent = _biased_log2(normal)
    mantissa = (normal.reinterpreted() + form.bits_of(1.0)) - (exponent << form.mantissa_bits)
    unbias = where(subnormal, _rounder(x) + form.bias + shift, _rounder(x) + form.bias)
    return _log_of_parts(x, mantissa.reinterpreted() - 1.0, exponent, unbias)


def log1p(x: Lanes) -> Lanes:
    form = x.body.format
    rounded = x + 1.0
    exponent = _biased_log2(rounded)
    # f = (x + 1) / 2**k - 1 comes from x itself. The factor of 4 keeps the scale a normal number.
    scale = _power_of_two(x.body.operand(2 * form.bias + 2, form.integer) - exponent)
    f = fma(x * 0.25, scale, fma(scale, 0.25, -1.0))
    return keep_tiny(x, _log_of_parts(rounded, f, exponent, _rounder(x) + form.bias))


def _sine_and_cosine(r: Lanes) -> tuple[Lanes, Lanes]:
    z = r * r
    sine = fma(fma(r, z, 0.0), polynomial(z, _tuning(r).sin), r)  # adding 0 keeps sin(-0) negative
    return sine, fma(z, polynomial(z, _tuning(r).cos), 1.0)


def sinusoid(quarter_turns: int, x: Lanes) -> Lanes:
    """sin(x + quarter_turns pi/2)."""
    form, tuning = x.body.format, _tuning(x)
    r, quadrant = _reduce(x, tuning.half_pi, quarter_turns)
    sine, cosine = _sine_and_cosine(r)
    unsigned = where((quadrant << form.bits - 1).compare("slt", 0), cosine, sine)
    return signed_as((quadrant << form.bits - 2).reinterpreted(), unsigned)


def tan(x: Lanes) -> Lanes:
    form, tuning = x.body.format, _tuning(x)
    r, quadrant = _reduce(x, tuning.half_pi, 0)
    sine, cosine = _sine_and_cosine(r)
    odd = (quadrant << form.bits - 1).compare("slt", 0)
    return where(odd, -cosine, sine) / where(odd, sine, cosine)


def _angle(rise: Lanes, run: Lanes) -> Lanes:
    """The angle of a point in the first quadrant, from the nearest multiple of pi/4."""
    low = rise.compare("olt", run * math.tan(math.pi / 8))
    high = run.compare("olt", rise * math.tan(math.pi / 8))
    r = where(low, rise, where(high, -run, rise - run)) / where(
        low, run, where(high, rise, rise + run)
    )
    z = r * r
    nearest = where(low, 0.0, where(high, math.pi / 2, math.pi / 4))
    return nearest + fma(r * z, polynomial(z, _ARCTAN), r)


def arctan(x: Lanes) -> Lanes:
    return signed_as(x, _angle(abs(x), x.body.operand(1.0)))


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    angle = _angle(abs(y), abs(x))
    return signed_as(y, where(x.compare("olt", 0.0), -angle + math.pi, angle))


def hypot(x: Lanes, y: Lanes) -> Lanes:
    return x.body.call("sqrt", fma(x, x, y * y))


def _other_side(x: Lanes) -> Lanes:
    return x.body.call("sqrt", (-x + 1.0) * (x + 1.0))


def arcsin(x: Lanes) -> Lanes:
    return signed_as(x, _angle(abs(x), _other_side(x)))


def arccos(x: Lanes) -> Lanes:
    return arctan2(_other_side(x), x)


def sinh(x: Lanes) -> Lanes:
    excess = expm1(abs(x))
    return signed_as(x, (excess + excess / (excess + 1.0)) * 0.5)


def cosh(x: Lanes) -> Lanes:
    larger = exp(abs(x))
    return fma(larger, 0.5, x.body.operand(0.5) / larger)


def arcsinh(x: Lanes) -> Lanes:
    root = x.body.call("sqrt", fma(x, x, 1.0))
    return signed_as(x, log1p(abs(x) + x * x / (root + 1.0)))


def arctanh(x: Lanes) -> Lanes:
    return signed_as(x, log1p(abs(x) * 2.0 / (-abs(x) + 1.0)) * 0.5)
