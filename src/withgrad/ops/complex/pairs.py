"""Taking a complex value apart and putting it together. Both parts have one shape and dtype."""

from __future__ import annotations

import functools
from typing import NoReturn

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.overloaded import Overloaded

Pair = tuple[Array, Array]
DType = np.dtype[np.generic]
_WITH_DTYPE = (np.ndarray, np.generic, Overloaded)
ALWAYS_REAL: set[type] = {float, int, np.float64, type(None)}  # the commonest, for speed
NEEDS_REAL = (
    "withgrad needs a real value here, and will not discard an imaginary part unasked",
    "take .real, .imag or abs(), or make the array that receives it with dtype=complex",
)


def is_complex(x: object) -> bool:
    if type(x) in ALWAYS_REAL:
        return False
    if isinstance(x, _WITH_DTYPE):
        return x.dtype.kind == "c"  # type: ignore[union-attr]
    return isinstance(x, complex)


def is_python(x: object) -> bool:
    """Whether it is one of Python's own numbers, which do not widen single precision."""
    return type(x) in (float, complex, int, bool) or getattr(x, "weak", False)


def parts(z: Array) -> Pair:
    return z.real, z.imag


def joined(real: Array, imag: Array) -> Array:
    """The complex value with these parts. It may share their memory."""
    for part in real, imag:
        if isinstance(part, Overloaded):
            return part._joined(real, imag)  # type: ignore[attr-defined]
    if type(real) is float:
        return complex(real, imag)
    z = np.empty(real.shape, complex_dtype(real.dtype))
    z.real, z.imag = real, imag
    return z if isinstance(real, np.ndarray) else z[()]


@functools.cache
def complex_dtype(part: DType) -> DType:
    return np.promote_types(part, np.complex64)


@functools.cache
def part_dtype(*dtypes: DType | None) -> DType:
    """The dtype of a complex result's parts. None stands for one of Python's numbers."""
    return np.finfo(np.result_type(1j, *[dtype for dtype in dtypes if dtype is not None])).dtype


def as_pair(x: Array, dtype: DType) -> Pair:
    """The parts of a real or complex value, as NumPy's numbers or arrays of one dtype."""
    if is_complex(x):
        real, imag = parts(x)
        return _in_dtype(real, dtype), _in_dtype(imag, dtype)
    zero = dtype.type(0) if core.is_scalar(x) else core.full(x.shape, 0, dtype)
    return _in_dtype(x, dtype), zero


def _in_dtype(x: Array, dtype: DType) -> Array:
    return core.cast(x, dtype=dtype) if is_python(x) or x.dtype != dtype else x


def as_pairs(operands: tuple[Array, ...]) -> list[Pair]:
    dtype = part_dtype(*[None if is_python(x) else x.dtype for x in operands])
    return [as_pair(x, dtype) for x in operands]


def names_complex_dtype(x: object) -> bool:
    if type(x) in ALWAYS_REAL:
        return False
    if isinstance(x, type):
        return issubclass(x, complex | np.complexfloating)
    if isinstance(x, str):
        return x.startswith(("complex", "cdouble", "csingle")) or x in ("c8", "c16", "D")
    return isinstance(x, np.dtype) and x.kind == "c"


def refuse(name: str) -> NoReturn:
    raise Refusal(
        f"withgrad does not support complex values in {name}",
        "apply it to .real, .imag or abs() of them",
    )
