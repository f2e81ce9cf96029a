"""float64 `exp`, `log`, `tanh` and their kin as LLVM IR text, for any number of lanes.

LLVM turns its own vector `exp` into one libm call per lane; these kernels stay in SIMD registers.
They are within about 2 ulp (`tanh` 3) with or without fused multiply-adds, and a lane's result
does not depend on its neighbours. They avoid what AVX2 lacks: conversions between 64-bit integers
and doubles, and 64-bit arithmetic shifts.
"""

from __future__ import annotations

import math
import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

# Polynomials, constant term first, from `mpmath.chebyfit` over the reduced range. With z = r*r:
#   exp(r) = 1 + r + z EXP(r)      |r| <= ln(2)/2
#   2 atanh(r) = 2r + r z LOG(z)   |r| <= 3 - 2 sqrt(2)
#   sin(r) = r + r z SIN(z)        |r| <= pi/4
#   cos(r) = 1 + z COS(z)          |r| <= pi/4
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
# tanh(r) = (r + r z ODD(z)) / (1 + z EVEN(z)), exactly at nine Chebyshev nodes of |r| <= ln(2)/4.
_TANH_ODD = (0.1111002758833356, 0.0010574791743406182)
_TANH_EVEN = (0.444433609216666, 0.01586868224785452)

# Constants as sums. All parts but the last are short (42 and 36 bits), so that their products with
# the whole number of periods are exact even without a fused multiply-add.
_LN2 = (0.6931471805598903, 5.497923018708371e-14)
_HALF_PI = (1.5707963267923333, 2.5633441515839558e-12, 1.0562999066987428e-23)
_TRIG_LIMIT = 2.0**17  # the period count must fit in the 17 bits that _HALF_PI's parts leave

# Adding this rounds a small number to an integer, which is left in the sum's low bits.
_ROUNDER = 1.5 * 2.0**52
_MANTISSA_BITS = 52
_BIAS = 1023
_SIGN = -(2**63)


def _bits_of(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


class _Body:
    """The instructions of one kernel, and the declarations that they need."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self.declarations: set[str] = set()

    def type_of(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def emit(self, element: str, instruction: str) -> _Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return _Value(self, element, name)

    def operand(self, value: _Operand, element: str = "double") -> _Value:
        if isinstance(value, _Value):
            return value
        text = f"0x{_bits_of(value) % 2**64:016X}" if element == "double" else str(value)
        return _Value(self, element, text if self.lanes == 1 else f"splat ({element} {text})")

    def call(self, intrinsic: str, *arguments: _Operand) -> _Value:
        double = self.type_of("double")
        suffix = "f64" if self.lanes == 1 else f"v{self.lanes}f64"
        callee = f"{double} @llvm.{intrinsic}.{suffix}"
        self.declarations.add(f"declare {callee}({', '.join([double] * len(arguments))})")
        listed = ", ".join(self.operand(argument).typed for argument in arguments)
        return self.emit("double", f"call {callee}({listed})")


@dataclass(frozen=True)
class _Value:
    """Lanes of `double`, `i64` or `i1`. Each operator appends an instruction to the body."""

    body: _Body
    element: str
    text: str

    @property
    def typed(self) -> str:
        return f"{self.body.type_of(self.element)} {self.text}"

    def _binary(self, opcode: str, other: _Operand, result: str | None = None) -> _Value:
        right = self.body.operand(other, self.element)
        return self.body.emit(result or self.element, f"{opcode} {self.typed}, {right.text}")

    def __add__(self, other: _Operand) -> _Value:
        return self._binary("fadd" if self.element == "double" else "add", other)

    def __sub__(self, other: _Operand) -> _Value:
        return self._binary("fsub" if self.element == "double" else "sub", other)

    def __mul__(self, other: _Operand) -> _Value:
        return self._binary("fmul", other)

    def __truediv__(self, other: _Operand) -> _Value:
        return self._binary("fdiv", other)

    def __and__(self, other: _Operand) -> _Value:
        return self._binary("and", other)

    def __or__(self, other: _Operand) -> _Value:
        return self._binary("or", other)

    def __xor__(self, other: _Operand) -> _Value:
        return self._binary("xor", other)

    def __lshift__(self, count: int) -> _Value:
        return self._binary("shl", count)

    def __rshift__(self, count: int) -> _Value:
        return self._binary("lshr", count)

    def __neg__(self) -> _Value:
        return self.body.emit("double", f"fneg {self.typed}")

    def __abs__(self) -> _Value:
        return self.body.call("fabs", self)

    def compare(self, predicate: str, other: _Operand) -> _Value:
        opcode = "fcmp" if self.element == "double" else "icmp"
        return self._binary(f"{opcode} {predicate}", other, "i1")

    def view(self, element: str) -> _Value:
        return self.body.emit(element, f"bitcast {self.typed} to {self.body.type_of(element)}")


_Operand = _Value | float


def _fma(a: _Value, b: _Operand, c: _Operand) -> _Value:
    return a.body.call("fmuladd", a, b, c)


def _where(condition: _Value, yes: _Operand, no: _Operand) -> _Value:
    body = condition.body
    choices = f"{body.operand(yes).typed}, {body.operand(no).typed}"
    return body.emit("double", f"select {condition.typed}, {choices}")


def _at_most(x: _Value, limit: float) -> _Value:
    """Keeps NaN, unlike `llvm.minnum`, and is one instruction on x86, unlike `llvm.minimum`."""
    return _where(x.compare("ogt", limit), limit, x)


def _at_least(x: _Value, limit: float) -> _Value:
    return _where(x.compare("olt", limit), limit, x)


def _polynomial(x: _Value, terms: Sequence[_Operand]) -> _Value:
    """Estrin's scheme, whose depth is logarithmic in the degree: recurrences wait on latency."""
    paired: list[_Operand] = [_fma(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
    if len(terms) % 2:
        paired.append(terms[-1])
    return x.body.operand(paired[0]) if len(paired) == 1 else _polynomial(x * x, paired)


def _reduce(x: _Value, period: Sequence[float], offset: int) -> tuple[_Value, _Value]:
    """Write x as k periods plus a remainder. Return it, and an integer ending in k + offset."""
    rounded = _fma(x, 1 / sum(period), _ROUNDER + offset)
    k = rounded - (_ROUNDER + offset)
    for part in period:
        x = _fma(k, -part, x)
    return x, rounded.view("i64")


def _power_of_two(biased_exponent: _Value) -> _Value:
    return (biased_exponent << _MANTISSA_BITS).view("double")


def _keep_tiny(x: _Value, result: _Value) -> _Value:
    """For a function of slope 1 at 0: keep the sign of zero, and a subnormal's last bits."""
    return _where(abs(x).compare("olt", 2.0**-54), x, result)


def _scaled_exp(r: _Value, scale: _Value, at_zero: _Value) -> _Value:
    """scale * expm1(r) + at_zero, with the small terms added last."""
    return _fma(r * r * scale, _polynomial(r, _EXP), _fma(r, scale, at_zero))


def _exp(x: _Value) -> _Value:
    r, exponent = _reduce(_at_least(_at_most(x, 710.0), -746.0), _LN2, 2 * _BIAS)
    # 2**k goes in as two normal factors, so the last product overflows or underflows as it should.
    half = exponent >> 1
    scale = _power_of_two(half)
    return _scaled_exp(r, scale, scale) * _power_of_two(exponent - half)


def _expm1(x: _Value) -> _Value:
    r, exponent = _reduce(_at_least(_at_most(x, 710.0), -40.0), _LN2, _BIAS - 1)
    scale = _power_of_two(exponent)  # 2**(k - 1), since 2**k itself can overflow
    half = _scaled_exp(r, scale, scale - 0.5)
    return _keep_tiny(x, half + half)


def _tanh(x: _Value) -> _Value:
    # The slope of tanh fades as k grows, so one part of ln(2) is enough.
    r, exponent = _reduce(_at_most(abs(x), 20.0), [math.log(2) / 2], _BIAS)
    z = r * r
    odd = _fma(r * z, _polynomial(z, _TANH_ODD), r)
    even = _polynomial(z, _TANH_EVEN)
    # exp(2|x|) = 2**k (1 + up) / (1 + down), so this ratio and tanh's own share one division.
    up, down = _fma(z, even, odd), _fma(z, even, -odd)
    excess = _power_of_two(exponent) - 1.0
    numerator = _fma(excess, up, _fma(odd, 2.0, excess))
    denominator = _fma(down, 2.0, numerator) + 2.0  # never below the numerator, so |tanh| <= 1
    return ((numerator / denominator).view("i64") | (x.view("i64") & _SIGN)).view("double")


def _biased_log2(x: _Value) -> _Value:
    """k + _BIAS, for the k that puts a positive normal x / 2**k between sqrt(1/2) and sqrt(2)."""
    return (x.view("i64") + (_bits_of(1.0) - _bits_of(math.sqrt(0.5)))) >> _MANTISSA_BITS


def _log_of_parts(x: _Value, f: _Value, exponent: _Value, unbias: _Operand) -> _Value:
    """log(x), for x = (1 + f) 2**k, where k = _ROUNDER + exponent - unbias."""
    k = (exponent | _bits_of(_ROUNDER)).view("double") - unbias
    # log(1 + f) = 2 atanh(r), and 2r = f - r f: the leading term f escapes the division's rounding.
    r = f / (f + 2.0)
    z = r * r
    small = _fma(r * z, _polynomial(z, _LOG), _fma(-r, f, k * _LN2[1]))
    result = _fma(k, _LN2[0], f) + small
    # LLVM would merge two tests joined by `and` into a far longer test of the bits.
    not_positive = _where(x.compare("oeq", 0.0), -math.inf, math.nan)
    result = _where(x.compare("oeq", math.inf), x, result)
    return _where(x.compare("ogt", 0.0), result, not_positive)


def _log(x: _Value) -> _Value:
    subnormal = x.compare("olt", sys.float_info.min)
    normal = _where(subnormal, x * 2.0**54, x)
    exponent = _biased_log2(normal)
    mantissa = (normal.view("i64") + _bits_of(1.0)) - (exponent << _MANTISSA_BITS)
    unbias = _where(subnormal, _ROUNDER + _BIAS + 54, _ROUNDER + _BIAS)
    return _log_of_parts(x, mantissa.view("double") - 1.0, exponent, unbias)


def _log1p(x: _Value) -> _Value:
    rounded = x + 1.0
    exponent = _biased_log2(rounded)
    # f = (x + 1) / 2**k - 1 comes from x itself. The factor of 4 keeps the scale a normal number.
    scale = _power_of_two(x.body.operand(2 * _BIAS + 2, "i64") - exponent)
    f = _fma(x * 0.25, scale, _fma(scale, 0.25, -1.0))
    return _keep_tiny(x, _log_of_parts(rounded, f, exponent, _ROUNDER + _BIAS))


def _libm_where(needed: _Value, name: str, x: _Value, result: _Value) -> _Value:
    """Replace some lanes of the result by libm's, behind a branch that is rarely taken."""
    body = x.body
    mask = body.emit("i1", f"bitcast {needed.typed} to i{body.lanes}")
    body.lines += [
        f"  %any = icmp ne i{body.lanes} {mask.text}, 0",
        "  %rare = call i1 @llvm.expect.i1(i1 %any, i1 false)",
        "  br i1 %rare, label %libm, label %done",
        "libm:",
    ]
    body.declarations.add("declare i1 @llvm.expect.i1(i1, i1)")
    mended = _where(needed, body.call(name, x), result)
    body.lines += ["  br label %done", "done:"]
    incoming = f"[{result.text}, %entry], [{mended.text}, %libm]"
    return body.emit("double", f"phi {body.type_of('double')} {incoming}")


def _sinusoid(name: str, quarter_turns: int, x: _Value) -> _Value:
    """sin(x + quarter_turns pi/2), which libm calls `name`."""
    r, quadrant = _reduce(x, _HALF_PI, quarter_turns)
    z = r * r
    sine = _fma(_fma(r, z, 0.0), _polynomial(z, _SIN), r)  # adding 0 keeps sin(-0) negative
    cosine = _fma(z, _polynomial(z, _COS), 1.0)
    unsigned = _where((quadrant << 63).compare("slt", 0), cosine, sine)
    result = (unsigned.view("i64") ^ ((quadrant << 62) & _SIGN)).view("double")
    return _libm_where(abs(x).compare("ogt", _TRIG_LIMIT), name, x, result)


KERNELS: dict[str, Callable[[_Value], _Value]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "sin": partial(_sinusoid, "sin", 0),
    "cos": partial(_sinusoid, "cos", 1),
}


def define(name: str, lanes: int) -> tuple[str, set[str]]:
    """Return the definition of `@wg.<name>.<lanes>`, and the `declare` lines that it needs.

    It takes and returns a `double` for one lane, and otherwise a `<lanes x double>`.
    """
    body = _Body(lanes)
    x = _Value(body, "double", "%x")
    result = KERNELS[name](x)
    header = f"define internal {body.type_of('double')} @wg.{name}.{lanes}({x.typed}) alwaysinline"
    lines = [header + " {", "entry:", *body.lines, f"  ret {result.typed}", "}"]
    return "\n".join(lines), body.declarations
