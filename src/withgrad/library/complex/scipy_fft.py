"""Stand-ins for `scipy.fft`, with its cosine and sine transforms."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import scipy.fft

from withgrad.errors import Refusal
from withgrad.library.basics import as_floats
from withgrad.library.complex import fft
from withgrad.library.complex.fft import Ints, Norm, irfft, rfft
from withgrad.library.complex.forms import takes_complex
from withgrad.ops import core
from withgrad.ops.complex.pairs import is_complex, joined, parts
from withgrad.ops.core import Array
from withgrad.ops.registry import implements

ROOT_2 = math.sqrt(2)


def _check(workers: int | None) -> None:
    if workers is not None and workers == 0:
        raise ValueError("workers must not be zero")


def _steps(x: Array, s: Ints, axes: Ints) -> list[tuple[int | None, int]]:
    steps = fft.steps_of(as_floats(x), s, axes)
    if len({axis for _, axis in steps}) < len(steps):
        raise ValueError("all axes must be unique")
    return steps


def _implement_fourier(name: str, one: fft.Transform, several: Callable[..., Array]) -> None:
    def in_1d(
        x: Array,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Array:
        _check(workers)
        return one(x, n, axis, norm)

    def in_nd(
        x: Array,
        s: Ints = None,
        axes: Ints = None,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Array:
        _check(workers)
        _steps(x, s, axes)
        return several(x, s, axes, norm)

    def in_2d(
        x: Array,
        s: Ints = None,
        axes: Ints = (-2, -1),
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Array:
        return in_nd(x, s, axes, norm, overwrite_x, workers)

    for suffix, stand_in in ("", in_1d), ("2", in_2d), ("n", in_nd):
        takes_complex(implements(getattr(scipy.fft, name + suffix))(stand_in))


for _name, _forms in fft.TRANSFORMS.items():
    _implement_fourier(_name, *_forms)

implements(scipy.fft.fftshift)(fft.fftshift)
implements(scipy.fft.ifftshift)(fft.ifftshift)
implements(scipy.fft.fftfreq)(fft.fftfreq)
implements(scipy.fft.rfftfreq)(fft.rfftfreq)


# Cosine and sine transforms, unscaled, of real values along the last axis


def _turns(x: Array, count: int, start: float, step: float) -> Array:
    angles = math.pi * (start + step * np.arange(count))
    return joined(np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype))


def _cosine_1(x: Array) -> Array:
    if x.shape[-1] < 2:
        raise ValueError("a cosine transform of type 1 needs two points")
    return rfft(np.concatenate([x, x[..., -2:0:-1]], -1)).real


def _cosine_2(x: Array) -> Array:
    """Makhoul's method: one real transform of the even entries, and the odd ones backwards."""
    n = x.shape[-1]
    spectrum = rfft(np.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1))
    z = spectrum * _turns(x, n // 2 + 1, 0.0, -0.5 / n)
    return np.concatenate([2.0 * z.real, -2.0 * z.imag[..., 1 : (n + 1) // 2][..., ::-1]], -1)


def _cosine_3(x: Array) -> Array:
    n = x.shape[-1]
    mirror = np.concatenate([np.zeros_like(x[..., :1]), -x[..., ::-1][..., : n // 2]], -1)
    z = joined(x[..., : n // 2 + 1], mirror) * _turns(x, n // 2 + 1, 0.0, 0.5 / n)
    folded, y = irfft(z, n, -1, "forward"), np.zeros(x.shape, x.dtype)
    y[..., ::2], y[..., 1::2] = folded[..., : (n + 1) // 2], folded[..., ::-1][..., : n // 2]
    return y


def _cosine_4(x: Array) -> Array:
    n = x.shape[-1]
    spectrum = fft.fft(x * _turns(x, n, 0.0, -0.5 / n), 2 * n)[..., :n]
    return 2.0 * (spectrum * _turns(x, n, -0.25 / n, -0.5 / n)).real


def _sine_1(x: Array) -> Array:
    n = x.shape[-1]
    spectrum = rfft(np.concatenate([np.zeros_like(x[..., :1]), x], -1), 2 * n + 2)
    return -2.0 * spectrum.imag[..., 1 : n + 1]


def _alternating(x: Array) -> Array:
    return np.where(np.arange(x.shape[-1]) % 2 == 0, x, -x)


def _with_ends(x: Array, factor: float, first: bool, last: bool) -> Array:
    if not (first or last):
        return x
    k = np.arange(x.shape[-1])
    return np.where((first & (k == 0)) | (last & (k == len(k) - 1)), x * factor, x)


def _unscaled(x: Array, kind: int, is_sine: bool, orthogonalize: bool) -> Array:
    if is_sine and kind == 1:
        return _sine_1(x)
    if is_sine and kind == 2:
        return _unscaled(_alternating(x), kind, False, orthogonalize)[..., ::-1].copy()
    if is_sine:
        return _alternating(_unscaled(x[..., ::-1], kind, False, orthogonalize))
    both = orthogonalize and kind == 1
    x = _with_ends(x, ROOT_2, orthogonalize and kind in (1, 3), both)
    y = (_cosine_1, _cosine_2, _cosine_3, _cosine_4)[kind - 1](x)
    return _with_ends(y, 1 / ROOT_2, orthogonalize and kind in (1, 2), both)


def _implement_real(name: str, is_sine: bool, is_inverse: bool) -> None:
    def in_1d(
        x: Array,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Array:
        _check(workers)
        (x, axis), kind = fft.with_axis(x, axis), core.fixed(type)
        if is_complex(x):
            return joined(
                *[in_1d(y, kind, n, axis, norm, orthogonalize=orthogonalize) for y in parts(x)]
            )
        if kind not in (1, 2, 3, 4):
            raise ValueError("invalid `type`")
        if not isinstance(orthogonalize, bool | np.bool_ | None):
            raise Refusal(f"withgrad's {name} takes a bool as `orthogonalize`", "use bool(...)")
        kind = 5 - kind if is_inverse and kind in (2, 3) else kind
        rows = np.moveaxis(fft.resized(x, n, axis), axis, -1)
        period = 2 * (rows.shape[-1] + (kind == 1) * (1 if is_sine else -1))
        is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
        y = _unscaled(rows, kind, is_sine, is_orthogonal)
        return np.moveaxis(fft.scaled(y, period, norm, is_inverse), -1, axis)

    def in_nd(
        x: Array,
        type: int = 2,
        s: Ints = None,
        axes: Ints = None,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        orthogonalize: bool | None = None,
    ) -> Array:
        for n, axis in _steps(x, s, axes):
            x = in_1d(x, type, n, axis, norm, overwrite_x, workers, orthogonalize)
        return x

    takes_complex(implements(getattr(scipy.fft, name))(in_1d))
    takes_complex(implements(getattr(scipy.fft, name + "n"))(in_nd))


for _name in "dct", "idct", "dst", "idst":
    _implement_real(_name, _name.endswith("st"), _name.startswith("i"))
