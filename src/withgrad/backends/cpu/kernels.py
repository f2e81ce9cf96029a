"""Which functions have SIMD kernels, where those hold, and how compiled code calls them."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from withgrad.backends.cpu import special_math, vector_math
from withgrad.backends.cpu.lanes import DOUBLE, SINGLE, Body, Format, Lanes
from withgrad.backends.cpu.outlining import KERNEL_CALL
from withgrad.backends.cpu.writer import Val, Writer, constant


class Kernel(NamedTuple):
    """Outside the open interval `domain`, and at NaN, the ufunc's own loop has to be used."""

    write: Callable[..., Lanes]
    domain: tuple[float, float] | None = None


def _within(limit: float) -> tuple[float, float]:
    return -limit, limit


_ANGLES = {form: _within(tuning.trig_limit) for form, tuning in vector_math.TUNINGS.items()}
KERNELS = {
    "exp": Kernel(vector_math.exp),
    "expm1": Kernel(vector_math.expm1),
    "log": Kernel(vector_math.log),
    "log1p": Kernel(vector_math.log1p),
    "tanh": Kernel(vector_math.tanh),
    "sin": Kernel(partial(vector_math.sinusoid, 0), _ANGLES[DOUBLE]),
    "cos": Kernel(partial(vector_math.sinusoid, 1), _ANGLES[DOUBLE]),
    "tan": Kernel(vector_math.tan, _ANGLES[DOUBLE]),
    "arctan": Kernel(vector_math.arctan),
    "arctan2": Kernel(vector_math.arctan2, (1e-300, 1e300)),
    "hypot": Kernel(vector_math.hypot, (1e-140, 1e140)),
    "arcsin": Kernel(vector_math.arcsin),
    "arccos": Kernel(vector_math.arccos),
    "sinh": Kernel(vector_math.sinh, _within(709.0)),
    "cosh": Kernel(vector_math.cosh, _within(709.0)),
    "arcsinh": Kernel(vector_math.arcsinh, _within(1e150)),
    "arctanh": Kernel(vector_math.arctanh, _within(1.0)),
    "erf": Kernel(special_math.erf, _within(1e100)),
    "erfc": Kernel(special_math.erfc, _within(26.0)),
    "erfcx": Kernel(special_math.erfcx, (-26.0, 1e100)),
    "ndtr": Kernel(special_math.ndtr, (-37.0, 1e3)),
    "log_ndtr": Kernel(special_math.log_ndtr, (-1e6, 37.0)),
    "logit": Kernel(special_math.logit, (1e-300, 1.0)),
    "gammaln": Kernel(special_math.gammaln, (1e-300, 1e300)),
    "psi": Kernel(special_math.psi, (1e-300, math.inf)),
    "trigamma": Kernel(special_math.trigamma, (1e-150, math.inf)),
}
# Other functions of float32 are computed in float64.
SINGLE_KERNELS = {name: KERNELS[name] for name in ("exp", "expm1", "log", "log1p", "tanh")} | {
    name: KERNELS[name]._replace(domain=_ANGLES[SINGLE]) for name in ("sin", "cos", "tan")
}


def define(name: str, lanes: int, form: Format = DOUBLE) -> tuple[str, set[str]]:
    """The definition of `@wg.<name>.<type>.<lanes>`, and the `declare` lines that it needs."""
    body, write = Body(lanes, form), KERNELS[name].write
    operands = [Lanes(body, form.real, f"%{x}") for x in inspect.signature(write).parameters]
    result, listed = write(*operands), ", ".join(x.typed for x in operands)
    header = f"{body.type_of(form.real)} @wg.{name}.{form.real}.{lanes}({listed})"
    lines = [f"define internal {header} nounwind alwaysinline {{", *body.lines]
    return "\n".join([*lines, f"  ret {result.typed}", "}"]), body.declarations


def call(w: Writer, name: str, *args: Val) -> Val:
    operands = w.alike(*args)
    lanes = w.lanes if operands[0].vector else 1
    form = SINGLE if operands[0].scalar == SINGLE.real else DOUBLE
    symbol = f"@wg.{name}.{form.real}.{lanes}"
    if symbol not in w.module.parts:
        w.module.parts[symbol], declarations = define(name, lanes, form)
        for line in sorted(declarations):
            w.module.declare(line)
    listed = ", ".join(map(w.typed, operands))
    text = w.let(f"call {w.type(operands[0])} {symbol}({listed}){KERNEL_CALL}")
    return Val(text, form.real, operands[0].vector)


def holds(w: Writer, name: str, *args: Val) -> Val | None:
    """The lanes in which a kernel can be trusted; None if it always can."""
    domain = (SINGLE_KERNELS if args[0].scalar == SINGLE.real else KERNELS)[name].domain
    if domain is None:
        return None
    (low, high), x = domain, args[0]
    if len(args) == 2:  # a point is judged by how far it is from the origin
        x = w.binary("fadd", *[w.intrinsic("fabs", arg) for arg in args])
    if low == -high:
        return w.binary("fcmp olt", w.intrinsic("fabs", x), constant(high))
    above, below = w.binary("fcmp ogt", x, constant(low)), w.binary("fcmp olt", x, constant(high))
    return w.binary("and", above, below)
