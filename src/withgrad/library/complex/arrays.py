"""NumPy's functions of complex arrays."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from withgrad.errors import Refusal
from withgrad.library import (
    conversions,
    joining,
    polynomials,
    products,
    reductions,
    scans,
    ufuncs,
)
from withgrad.library.basics import as_floats, as_operand, asarray, into, with_axis
from withgrad.library.complex.forms import on_complex, takes_complex
from withgrad.library.complex.numbers import complex_
from withgrad.ops import core, probes
from withgrad.ops.complex import rules
from withgrad.ops.complex.pairs import complex_dtype, is_complex, is_python, joined, parts
from withgrad.ops.core import Array
from withgrad.ops.primitive import Primitive
from withgrad.ops.registry import implements

# These are spelled in operations that have complex rules, and assume nothing of their values.
_UNCHANGED = """
    array asarray asarray_chkfinite ascontiguousarray asfortranarray astype copy fromiter isscalar
    iscomplexobj isrealobj iterable ndim shape size
    diag diagflat diagonal diag_indices_from empty empty_like eye full full_like identity meshgrid
    ones ones_like tri tril triu tril_indices_from triu_indices_from vander zeros zeros_like
    array_split atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to dsplit expand_dims
    flip fliplr flipud hsplit matrix_transpose moveaxis ravel reshape rollaxis rot90 split squeeze
    swapaxes transpose unstack vsplit
    append block column_stack concatenate delete dstack hstack insert repeat resize roll stack tile
    vstack
    cross dot einsum inner kron matmul matvec outer tensordot
    all any average count_nonzero mean sum trace cumprod cumsum cumulative_prod cumulative_sum diff
    ediff1d gradient prod trapezoid
    allclose array_equal isclose sinc
    apply_along_axis argwhere choose compress copyto extract fill_diagonal flatnonzero fromfunction
    nonzero piecewise place put put_along_axis putmask select take take_along_axis where
    polyadd polyder polyint polymul polysub polyval trim_zeros"""
_METHODS = "compress copy fill flatten reshape transpose"

takes_complex(*[getattr(np, name) for name in _UNCHANGED.split()], *_METHODS.split())
takes_complex(math.prod, np.lib.stride_tricks.sliding_window_view, np.polynomial.polynomial.polyval)
takes_complex(joining.join_items, polynomials.call_polynomial, polynomials.call_series)
takes_complex(ufuncs.call_ufunc, ufuncs.reduce, ufuncs.accumulate, ufuncs.outer, ufuncs.apply_at)


def _by_its_loops(op: Primitive, *operands: Array, **options: object) -> Array:
    return op.inline(*operands, **options)  # type: ignore[misc]


rules.PRIMITIVES.update(
    {
        joining._join: rules.linear,
        scans._running_sum: rules.linear,
        scans._running_product: _by_its_loops,
        scans._product: _by_its_loops,
        polynomials._slide: rules.bilinear,
    }
)


def _converter(dtype: type) -> Callable[..., Array]:
    return lambda value=0: asarray(value, dtype)


for _type in np.complex128, np.complex64:
    takes_complex(implements(_type)(_converter(_type)))


# Parts


@on_complex(np.real)
def real(val: Array) -> Array:
    return as_operand(val).real


@on_complex(np.imag)
def imag(val: Array) -> Array:
    return as_operand(val).imag


@on_complex("conj", "conjugate")
def conjugate(a: Array) -> Array:
    return complex_(np.conjugate(a)) if is_python(a) else np.conjugate(a)


def as_real(z: Array, name: str) -> Array:
    """For a function that drops an imaginary part which is zero. It has to stay zero nearby."""
    real, imaginary = parts(z)
    size = np.max(abs(real) + abs(probes.rate(real)), initial=0)
    if np.any(abs(probes.rate(imaginary)) > np.finfo(real.dtype).eps ** 0.5 * size):
        raise Refusal(
            f"here {name} drops an imaginary part that is zero, but has a derivative",
            "start at another point; in place of real_if_close, take .real",
        )
    return real


@on_complex(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Array:
    a = asarray(a)
    limit = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return as_real(a, "real_if_close") if np.all(abs(a.imag) < limit) else a


@on_complex(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    x, y = parts(asarray(z))
    return np.degrees(np.arctan2(y, x)) if deg else np.arctan2(y, x)


on_complex(np.isreal)(lambda x: imag(x) == 0)
on_complex(np.iscomplex)(lambda x: imag(x) != 0)


@on_complex("item")
def item(a: Array, *index: int) -> Array:
    return complex_(conversions.item(a.real, *index), conversions.item(a.imag, *index))


@on_complex("tolist")
def tolist(a: Array) -> Array:
    return [tolist(row) for row in a] if a.ndim else complex_(a)


@on_complex(np.result_type)
def result_type(*arrays_and_dtypes: Array) -> Array:
    reals = [x.real if is_complex(x) else x for x in arrays_and_dtypes]
    return complex_dtype(conversions.result_type(*reals))


@on_complex(np.round)
def round_(a: Array, decimals: int = 0, out: Array = None) -> Array:
    return into(out, rules.linear(np.round, asarray(a), decimals=decimals))


@on_complex(np.nan_to_num)
def nan_to_num(x: Array, *, nan: float = 0.0, posinf: Array = None, neginf: Array = None) -> Array:
    return rules.linear(np.nan_to_num, asarray(x), nan=nan, posinf=posinf, neginf=neginf)


@on_complex(np.pad)
def pad(array: Array, pad_width: Array, mode: str = "constant", **options: Array) -> Array:
    if mode not in ("constant", "edge", "wrap", "symmetric", "reflect", "empty"):
        raise Refusal(f"withgrad does not pad complex values in mode {mode!r}", "pad each part")
    return joining.pad(array, pad_width, mode, **options)


@on_complex(np.linspace)
def linspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, *, dtype: Array = None
) -> Array:
    points = rules.linear(
        np.linspace, as_operand(start), as_operand(stop), num=num, endpoint=endpoint
    )
    return asarray(points, dtype)


@on_complex(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    if np.iscomplexobj(x) or np.iscomplexobj(xp) or not np.iscomplexobj(fp):
        raise Refusal("in withgrad's interp, only the values may be complex", "pass real points")
    low, high = [(None, None) if z is None else parts(asarray(z, complex)) for z in (left, right)]
    return joined(
        *[np.interp(x, xp, parts(asarray(fp))[k], low[k], high[k], period) for k in (0, 1)]
    )


@on_complex(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: str | None = None) -> Array:
    """By real part, and then by imaginary part."""
    a, axis = with_axis(a, axis)
    return np.moveaxis(np.lexsort(parts(np.moveaxis(a, axis, -1))[::-1]), -1, axis)


@on_complex(np.sort)
def sort(a: Array, axis: int | None = -1, kind: str | None = None) -> Array:
    return np.take_along_axis(asarray(a), argsort(a, axis), axis)


@implements(np.sort_complex)
def sort_complex(a: Array) -> Array:
    return sort(a) if np.iscomplexobj(a) else asarray(np.sort(a), complex)


takes_complex(sort_complex)


def _leaving_the_reals(
    ufunc: np.ufunc, is_outside: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """A function of `np.emath`, which is complex if any entry is outside the real domain."""

    def function(x: Array) -> Array:
        x = as_floats(x)
        return ufunc(x + 0j) if not is_complex(x) and np.any(is_outside(x)) else ufunc(x)

    return function


for _names, _is_outside in (
    ("sqrt log log2 log10", lambda x: x < 0),
    ("arcsin arccos arctanh", lambda x: abs(x) > 1),
):
    for _name in _names.split():
        _function = _leaving_the_reals(getattr(np, _name), _is_outside)
        takes_complex(implements(getattr(np.emath, _name))(_function))


# Products and moments, in which one side is conjugated


def squared_size(z: Array) -> Array:
    x, y = parts(z)
    return x * x + y * y


@on_complex(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return products.vdot(np.conjugate(asarray(a)), b)


@on_complex(np.vecdot)
def vecdot(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    return products.vecdot(np.conjugate(asarray(x1)), x2, axis=axis)


@on_complex(np.vecmat)
def vecmat(x1: Array, x2: Array) -> Array:
    return products.vecmat(np.conjugate(asarray(x1)), x2)


@on_complex(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    return rules.bilinear(np.correlate, asarray(a), np.conjugate(asarray(v)), mode=mode)


@on_complex(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    return rules.bilinear(np.convolve, asarray(a), asarray(v), mode=mode)


@on_complex(np.var)
def var(a: Array, axis: Array = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    x, y = [reductions.var(part, axis, ddof=ddof, keepdims=keepdims) for part in parts(asarray(a))]
    return x + y


@on_complex(np.std)
def std(a: Array, axis: Array = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


@on_complex("view")
def view(a: Array, dtype: Array = None) -> Array:
    if dtype is not None:
        raise Refusal(
            "withgrad cannot view complex values as real ones, or the reverse",
            "use .real and .imag, or x[::2] + 1j * x[1::2]",
        )
    return core.transpose(a, axes=tuple(range(a.ndim)))
