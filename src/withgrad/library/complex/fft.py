"""Fourier transforms as NumPy and SciPy define them, and the stand-ins for `numpy.fft`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from withgrad.errors import Refusal
from withgrad.library.basics import as_axis, as_floats, as_shape, asarray, into, span, with_extent
from withgrad.library.complex.forms import takes_complex
from withgrad.library.complex.transforms import hermitian_transform, real_transform, transform
from withgrad.ops import core
from withgrad.ops.complex.pairs import Pair, as_pairs, is_complex, joined
from withgrad.ops.core import Array
from withgrad.ops.registry import implements

Norm = str | None
Ints = Sequence[int] | None
Transform = Callable[[Array, int | None, int, Norm], Array]


def resized(a: Array, n: int | None, axis: int) -> Array:
    """Cut, or padded with zeros, to a length."""
    length = a.shape[axis]
    if (length if n is None else n) < 1:
        raise ValueError("Invalid number of FFT data points specified.")
    if n is None or (core.known((n, length)) and n <= length):
        return a if n is None or n == length else span(a, axis, 0, n)
    result = np.zeros(with_extent(a.shape, axis, n), a.dtype)
    span(result, axis, 0, min(n, length))[...] = span(a, axis, 0, min(n, length))
    return result


def _opposite(norm: Norm) -> Norm:
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def scaled(x: Array, n: int, norm: Norm, is_inverse: bool) -> Array:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if norm == "ortho":
        return x * (1.0 / float(np.sqrt(n)))
    return x * (1.0 / int(n)) if (norm == "forward") != is_inverse else x


def _result(z: Pair, n: int, norm: Norm, is_inverse: bool) -> Array:
    return joined(scaled(z[0], n, norm, is_inverse), scaled(z[1], n, norm, is_inverse))


def with_axis(a: Array, axis: int) -> tuple[Array, int]:
    a = as_floats(a)
    return a, as_axis(axis, a.ndim)


def fft(a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    a, axis = with_axis(a, axis)
    ((real, imag),) = as_pairs((resized(a, n, axis),))
    return _result(transform(real, imag, axis=axis), real.shape[axis], norm, False)


def ifft(a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    a, axis = with_axis(a, axis)
    ((real, imag),) = as_pairs((resized(a, n, axis),))
    return _result(transform(imag, real, axis=axis)[::-1], real.shape[axis], norm, True)


def rfft(a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    a, axis = with_axis(a, axis)
    if is_complex(a):
        raise TypeError("a real transform is given complex values")
    a = resized(a, n, axis)
    return _result(real_transform(a, axis=axis), a.shape[axis], norm, False)


def irfft(a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    a, axis = with_axis(a, axis)
    n = 2 * (a.shape[axis] - 1) if n is None else int(n)
    if n < 1 or a.shape[axis] == 0:
        raise Refusal("withgrad's irfft has no points to give", "pass a spectrum, and `n` above 0")
    ((real, imag),) = as_pairs((resized(a, n // 2 + 1, axis),))
    return scaled(hermitian_transform(real, imag, n=n, axis=axis), n, norm, True)


def hfft(a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    return irfft(np.conjugate(as_floats(a)), n, axis, _opposite(norm))


def ihfft(a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    return np.conjugate(rfft(a, n, axis, _opposite(norm)))


def steps_of(a: Array, s: Ints, axes: Ints) -> list[tuple[int | None, int]]:
    """The length and the axis of each transform in one of several dimensions."""
    if axes is None:
        axes = tuple(range(a.ndim if s is None else len(as_shape(s))))
        axes = tuple([k - len(axes) for k in axes])
    axes = tuple([as_axis(k, a.ndim) for k in as_shape(axes)])
    if s is None:
        return [(None, k) for k in axes]
    if len(as_shape(s)) != len(axes):
        if not axes:
            raise Refusal("withgrad's transforms take no `s` without any `axes`", "leave `s` out")
        raise ValueError("Shape and axes have different lengths.")
    return [(a.shape[k] if n == -1 else n, k) for n, k in zip(as_shape(s), axes)]


def _of_complex(one: Transform) -> Callable[..., Array]:
    def several(a: Array, s: Ints, axes: Ints, norm: Norm) -> Array:
        a = asarray(a)
        for n, axis in steps_of(a, s, axes)[::-1]:
            a = one(a, n, axis, norm)
        return a

    return several


def _from_real(first: Transform, others: Transform) -> Callable[..., Array]:
    def several(a: Array, s: Ints, axes: Ints, norm: Norm) -> Array:
        steps = steps_of(asarray(a), s, axes)[::-1]
        a = first(a, *steps[0], norm)
        for n, axis in steps[1:]:
            a = others(a, n, axis, norm)
        return a

    return several


def _to_real(others: Transform, last: Transform) -> Callable[..., Array]:
    def several(a: Array, s: Ints, axes: Ints, norm: Norm) -> Array:
        steps = steps_of(asarray(a), s, axes)
        for n, axis in steps[:-1]:
            a = others(a, n, axis, norm)
        return last(a, *steps[-1], norm)

    return several


# By name: the transform along one axis, and along several.
TRANSFORMS = {
    "fft": (fft, _of_complex(fft)),
    "ifft": (ifft, _of_complex(ifft)),
    "rfft": (rfft, _from_real(rfft, fft)),
    "irfft": (irfft, _to_real(ifft, irfft)),
    "hfft": (hfft, _to_real(fft, hfft)),
    "ihfft": (ihfft, _from_real(ihfft, ifft)),
}


def _implement(name: str, one: Transform, several: Callable[..., Array]) -> None:
    def in_1d(
        a: Array, n: int | None = None, axis: int = -1, norm: Norm = None, out: Array = None
    ) -> Array:
        if out is not None and one is hfft:  # some versions of NumPy leave it unwritten
            raise Refusal("withgrad's hfft takes no `out`", "assign the result")
        return into(out, one(a, n, axis, norm))

    def in_2d(a: Array, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = None) -> Array:
        return several(a, s, axes, norm)

    def in_nd(a: Array, s: Ints = None, axes: Ints = None, norm: Norm = None) -> Array:
        return several(a, s, axes, norm)

    for suffix, stand_in in ("", in_1d), ("2", in_2d), ("n", in_nd):
        if hasattr(np.fft, name + suffix):
            takes_complex(implements(getattr(np.fft, name + suffix))(stand_in))


for _name, _forms in TRANSFORMS.items():
    _implement(_name, *_forms)


def _shifted(x: Array, axes: Ints, sign: int) -> Array:
    x = asarray(x)
    axes = tuple(range(x.ndim)) if axes is None else as_shape(axes)
    return np.roll(x, tuple([sign * (x.shape[k] // 2) for k in axes]), axes)


@implements(np.fft.fftshift)
def fftshift(x: Array, axes: Ints = None) -> Array:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Array, axes: Ints = None) -> Array:
    return _shifted(x, axes, -1)


def _spacing(n: int, d: Array) -> Array:
    if isinstance(n, np.ndarray) or core.dtype_of(n).kind not in "iu":
        raise ValueError("n should be an integer")
    if n < 0:
        raise Refusal(
            "withgrad gives no frequencies for a negative `n`", "pass the signal's length"
        )
    return 1.0 / (n * d)


@implements(np.fft.fftfreq)
def fftfreq(n: int, d: Array = 1.0) -> Array:
    spacing, k = _spacing(n, d), np.arange(n)
    return np.where(2 * k < n, k, k - n) * spacing


@implements(np.fft.rfftfreq)
def rfftfreq(n: int, d: Array = 1.0) -> Array:
    return _spacing(n, d) * np.arange(n // 2 + 1)


takes_complex(fftshift, ifftshift)
