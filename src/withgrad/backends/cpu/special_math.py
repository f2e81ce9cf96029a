"""The error and gamma functions that likelihoods use most, for any number of lanes."""

from __future__ import annotations

import math

from withgrad.backends.cpu.lanes import Lanes, fma, polynomial, signed_as, where
from withgrad.backends.cpu.vector_math import exp, log, log1p

# Polynomials, constant term first, from `mpmath.chebyfit`. A variable such as (x - c) / (x + c)
# moves the function's singularities far away, which keeps the degree low.
#   erfcx(x) (1 + 2x) = ERFCX((x - 4) / (x + 4))                                     x >= 0
#   erf(x) = x ERF(x^2)                                                              |x| <= 1
#   gammaln(x) = (x - 1) (x - 2) GAMMALN((x - 2) / (x + 2))                          1 <= x <= 4
#   gammaln(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + STIRLING(1 / x^2) / x        x >= 4
#   psi(x) = (x - ROOT) PSI((x - 1.25) / (x + 3.25)) / x                             0 < x <= 4
#   psi(x) = log(x) - 1 / 2x - PSI_TAIL(1 / x^2) / x^2                               x >= 4
#   trigamma(x) = 1 / x + 1 / 2x^2 + TRIGAMMA_TAIL(1 / x^2) / x^3                    x >= 4
_ERFCX = (
    1.2329951186255526, -0.1396211168405625, 0.015379652102610162,
    0.0680970542546862, -0.10103906603585294, 0.09373283499865172,
    -0.06633036582050367, 0.0371675155318432, -0.01619773397992426,
    0.005031970032548695, -0.0007577737141838885, -0.00019925700412184815,
    0.0001506231178516207, -2.439811794207995e-05, -1.1225140354449658e-05,
    5.707239573693257e-06, 2.980596055322769e-07, -8.218020654813044e-07,
    7.111912428010423e-08, 1.0683442926744586e-07, -1.6357383982124768e-08,
    -1.2544825403855518e-08, 1.5712153638319064e-09, 9.655408225482863e-10,
)  # fmt: skip
_ERF = (
    1.1283791670955126, -0.37612638903183543, 0.11283791670945006,
    -0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692,
    0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
    -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10,
)  # fmt: skip
_GAMMALN = (
    0.42278433509846713, -0.40126920669741545, 0.12617080324107732,
    -0.13897748719634181, 0.08293806015342382, -0.08715639048948134,
    0.06232322452844402, -0.06410726112038183, 0.04993339614173899,
    -0.050833713066348034, 0.041640429326484395, -0.04215942394467004,
    0.035707024984741424, -0.03595942375674712, 0.031184960679426516,
    -0.032212269705912344, 0.028465464335852165, -0.022809549221611214,
    0.020310397406271278, -0.043639617356169086, 0.039697194902967387,
)  # fmt: skip
_STIRLING = (
    0.08333333333333331, -0.0027777777777176055, 0.0007936507676291937,
    -0.0005952337085914222, 0.0008413741438815142, -0.0018988790775843355,
    0.005842830219816524, -0.018529842349409912, 0.03686739114470535,
)  # fmt: skip
_PSI = (
    1.3434486370812682, 1.5786036332351432, -0.01846209045126026,
    0.7049607537719429, -0.1411208456306424, 0.5558009318407611,
    -0.2041467368999709, 0.4990109726675658, -0.2408730894531649,
    0.4687477693246423, -0.26407454982935047, 0.4495848688915091,
    -0.2797917268329042, 0.4361608671720972, -0.29195630826456737,
    0.4277175460527164, -0.29194170748325654, 0.4061633787861456,
    -0.35990187531646617, 0.4940792354605304, -0.08834649433890909,
    0.08795141646635979, -0.8117333356637252, 1.072426148790137,
)  # fmt: skip
_PSI_TAIL = (
    0.08333333333333295, -0.008333333332362195, 0.003968253547733588,
    -0.004166595597256864, 0.007569628806402783, -0.020787300608348224,
    0.07392821575261915, -0.25668496075487657, 0.5365319953712206,
)  # fmt: skip
_TRIGAMMA_TAIL = (
    0.16666666666666602, -0.033333333331273224, 0.023809522705444276,
    -0.033333100716046025, 0.07573225216387833, -0.25148975323529116,
    1.10065494211391, -5.306347699957071, 21.252523060581012,
    -46.03858136940875,
)  # fmt: skip
_PSI_ROOT = (1.4616321449683622, 9.549995429965697e-17)  # as a sum
_ASYMPTOTIC = 4.0


def _scaled_tail(x: Lanes) -> Lanes:
    """erfcx, for x >= 0. It is exactly 1 at 0."""
    tail = polynomial((x - 4.0) / (x + 4.0), _ERFCX) / fma(x, 2.0, 1.0)
    return where(x.compare("oeq", 0.0), 1.0, tail)


def _gaussian(x: Lanes, factor: float) -> Lanes:
    """exp(factor x^2) for a power of two, without the rounding of x^2 that exp would magnify."""
    head = (x.reinterpreted() & -(2**27)).reinterpreted()  # short enough to square exactly
    rest = (x - head) * (x + head) * factor
    return exp(head * head * factor) * polynomial(rest, (1.0, 1.0, 1 / 2, 1 / 6))


def erfcx(x: Lanes) -> Lanes:
    tail = _scaled_tail(abs(x))
    return where(x.compare("olt", 0.0), fma(_gaussian(x, 1.0), 2.0, -tail), tail)


def erfc(x: Lanes) -> Lanes:
    tail = _scaled_tail(abs(x)) * _gaussian(x, -1.0)
    return where(x.compare("olt", 0.0), -tail + 2.0, tail)


def erf(x: Lanes) -> Lanes:
    far = signed_as(x, fma(-_scaled_tail(abs(x)), exp(-x * x), 1.0))
    return where(abs(x).compare("olt", 1.0), x * polynomial(x * x, _ERF), far)


def _scaled_normal_tail(x: Lanes) -> Lanes:
    return _scaled_tail(abs(x) * math.sqrt(0.5)) * 0.5


def ndtr(x: Lanes) -> Lanes:
    tail = _scaled_normal_tail(x) * _gaussian(x, -0.5)
    return where(x.compare("olt", 0.0), tail, -tail + 1.0)


def log_ndtr(x: Lanes) -> Lanes:
    scaled, negative = _scaled_normal_tail(x), x.compare("olt", 0.0)
    # On the left, the square is far larger than anything lost by subtracting 1.
    logarithm = log1p(where(negative, scaled - 1.0, -scaled * _gaussian(x, -0.5)))
    return where(negative, fma(x * -0.5, x, logarithm), logarithm)


def logit(p: Lanes) -> Lanes:
    lead = fma(p, 2.0, -1.0)
    return signed_as(lead, log1p(abs(lead) / where(p.compare("olt", 0.5), p, -p + 1.0)))


def gammaln(x: Lanes) -> Lanes:
    below_one, large = x.compare("olt", 1.0), x.compare("oge", _ASYMPTOTIC)
    # Below 1, gammaln(x) = gammaln(x + 1) - log(x).
    from_one, from_two = where(below_one, x, x - 1.0), x - where(below_one, 1.0, 2.0)
    t, logarithm = where(large, 1.0, from_two) / where(large, x, from_two + 4.0), log(x)
    near = fma(from_one * from_two, polynomial(t, _GAMMALN), where(below_one, -logarithm, 0.0))
    correction = fma(t, polynomial(t * t, _STIRLING), (math.log(2 * math.pi) - 1) / 2)
    return where(large, fma(x - 0.5, logarithm - 1.0, correction), near)


def trigamma(x: Lanes) -> Lanes:
    """The slope of psi, by stepping up to where its asymptotic form holds."""
    one = x.body.operand(1.0)
    inverse = one / (x + _ASYMPTOTIC)
    z = inverse * inverse
    total = fma(fma(polynomial(z, _TRIGAMMA_TAIL), inverse, 0.5), z, inverse)
    for step in reversed(range(int(_ASYMPTOTIC))):
        shifted = x + float(step)
        total = total + one / (shifted * shifted)
    return total


def psi(x: Lanes) -> Lanes:
    inverse = x.body.operand(1.0) / x
    from_root, z = x - _PSI_ROOT[0] - _PSI_ROOT[1], inverse * inverse
    near = from_root * inverse * polynomial((x - 1.25) / (x + 3.25), _PSI)
    far = log(x) - fma(z, polynomial(z, _PSI_TAIL), inverse * 0.5)
    return where(x.compare("oge", _ASYMPTOTIC), far, near)
