"""What each operation does when an operand is complex. One that is not listed is refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.complex import formulas
from withgrad.ops.complex.formulas import FORMULAS
from withgrad.ops.complex.pairs import (
    NEEDS_REAL,
    DType,
    as_pair,
    as_pairs,
    is_complex,
    joined,
    part_dtype,
    parts,
    refuse,
)
from withgrad.ops.core import Array
from withgrad.ops.elementwise import Elementwise, where
from withgrad.ops.primitive import Primitive

Function = Callable[..., Array]
_LARGEST_SQUARED_OUT = 100  # as in NumPy


def elementwise(op: Elementwise, name: str, *operands: Array) -> Array:
    if name in FORMULAS:
        result = _power(*operands) if name == "power" else FORMULAS[name](*as_pairs(operands))
        return joined(*result) if isinstance(result, tuple) else result
    if op is where:
        condition, x, y = operands
        if is_complex(condition):
            return where(condition != 0, x, y)
        return joined(*formulas.choose(condition, *as_pairs((x, y))))
    refuse(name)


def _power(base: Array, exponent: Array) -> tuple[Array, Array]:
    z, w = as_pairs((base, exponent))
    if not is_complex(exponent):
        if core.known(exponent) and isinstance(exponent, int | float | np.integer | np.floating):
            if exponent == 0.5:
                return formulas.sqrt(z)
            if abs(float(exponent)) < _LARGEST_SQUARED_OUT and exponent == int(exponent):
                return formulas.fixed_power(z, int(exponent))
        if core.dtype_of(exponent).kind != "f":
            return formulas.whole_power(z, exponent)
    return formulas.power(z, w)


def linear(op: Function, *operands: Array, **options: object) -> Array:
    """For a function that is linear over the reals in all of its operands together.

    Uncompiled, `op` is called as it stands, so it must be an operation or one of NumPy's functions.
    """
    pairs = as_pairs(operands)
    return joined(op(*[z[0] for z in pairs], **options), op(*[z[1] for z in pairs], **options))


def bilinear(op: Function, x: Array, y: Array, **options: object) -> Array:
    """For a product, which is linear in each of its two operands."""
    (a, b), (c, d) = as_pairs((x, y))
    if not is_complex(x):
        return joined(op(a, c, **options), op(a, d, **options))
    if not is_complex(y):
        return joined(op(a, c, **options), op(b, c, **options))
    real = op(a, c, **options) - op(b, d, **options)
    return joined(real, op(a, d, **options) + op(b, c, **options))


def cast(op: Primitive, x: Array, dtype: DType, order: str = "K") -> Array:
    if dtype.kind == "b":
        return x != 0
    if dtype.kind != "c":
        raise Refusal(*NEEDS_REAL)
    part = part_dtype(dtype)
    real, imag = parts(x) if is_complex(x) else (x, as_pair(x, part)[1])
    return joined(op(real, dtype=part, order=order), op(imag, dtype=part, order=order))


def stacked(items: Sequence[Array]) -> Array:
    """`np.array` of numbers or arrays, some of which are complex."""
    real, imag = (
        core.from_sequence([_part(x, 0) for x in items]),
        core.from_sequence([_part(x, 1) for x in items]),
    )
    return joined(real, imag)


def _part(x: Array, position: int) -> Array:
    return as_pair(x, part_dtype(core.dtype_of(x)))[position]


def _refused(op: Primitive, *operands: Array, **options: object) -> Array:
    refuse(op.name)


# Each rule takes the primitive, and then the primitive's own arguments.
PRIMITIVES: dict[Primitive, Function] = {
    **dict.fromkeys([core.transpose, core.reshape, core.ravel, core.windows], linear),
    **dict.fromkeys([core.diagonal, core.broadcast, core.sum_over], linear),
    core.matmul: bilinear,
    core.cast: cast,
}

# For each stand-in that is right for complex arguments, itself; or another to use in its place.
STAND_INS: dict[Function, Function] = {}


def primitive_rule(op: Primitive) -> Function:
    return PRIMITIVES.get(op, _refused)
