"""The functions of `scipy.signal` that work through Fourier transforms."""

from __future__ import annotations

import functools

import numpy as np
import scipy.fft
from scipy import signal

from withgrad.errors import Refusal
from withgrad.library.basics import Axes, as_axes, as_floats, asarray, span
from withgrad.library.complex import fft
from withgrad.library.complex.fft import TRANSFORMS
from withgrad.library.complex.forms import on_complex, takes_complex
from withgrad.ops import core
from withgrad.ops.complex.pairs import as_pairs, is_complex, joined
from withgrad.ops.core import Array
from withgrad.ops.registry import implements
from withgrad.ops.routines import LIGHT, gives_way_to


@functools.cache
def _fast_length(n: int) -> int:
    return 16 * int(scipy.fft.next_fast_len(-(-n // 16), real=True))


def _padded_length(n: int) -> int:
    return _fast_length(n) if core.known(n) else 1 << int(np.ceil(np.log2(n)))


@implements(signal.fftconvolve)
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Axes = None) -> Array:
    a, b = as_floats(in1), as_floats(in2)
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if a.size == 0 or b.size == 0:
        raise Refusal("withgrad's fftconvolve takes no empty arrays", "test for them first")
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    axes = as_axes(axes, a.ndim) if a.ndim else ()
    sides = [(a.shape[k], b.shape[k]) for k in axes]
    is_whole = asarray(in1).dtype.kind in "biu" and asarray(in2).dtype.kind in "biu"
    if is_whole and all([m == 1 or n == 1 for m, n in sides]):
        raise Refusal(
            "with nothing to transform, SciPy's fftconvolve multiplies integers as they are",
            "convert them with .astype(float)",
        )
    if a.ndim == 0:
        return a * b
    if mode == "valid" and any([m > n > 1 for m, n in sides]):
        if any([n > m > 1 for m, n in sides]):
            raise ValueError("for 'valid' mode, one input must be the larger in every dimension")
    there, back = ("fft", "ifft") if is_complex(a) or is_complex(b) else ("rfft", "irfft")
    s = [_padded_length(m + n - 1) for m, n in sides]
    product = TRANSFORMS[there][1](a, s, axes, None) * TRANSFORMS[there][1](b, s, axes, None)
    result = TRANSFORMS[back][1](product, s, axes, None)
    for k in tuple(range(a.ndim)):
        m, n = a.shape[k], b.shape[k]
        whole = m + n - 1 if k in axes else result.shape[k]
        kept = m if mode == "same" else abs(m - n) + 1 if mode == "valid" and k in axes else whole
        result = span(result, k, (whole - kept) // 2, (whole - kept) // 2 + kept)
    return result.copy()


@implements(signal.oaconvolve)
@gives_way_to(signal.oaconvolve, LIGHT)
def oaconvolve(in1: Array, in2: Array, mode: str = "full", axes: Axes = None) -> Array:
    return fftconvolve(in1, in2, mode, axes)


@on_complex(signal.convolve)
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    (a, b), (c, d) = as_pairs((asarray(in1), asarray(in2)))
    pairs = (a, c), (b, d), (a, d), (b, c)
    ac, bd, ad, bc = [signal.convolve(x, y, mode, method) for x, y in pairs]
    return joined(ac - bd, ad + bc)


@on_complex(signal.correlate)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, np.conjugate(np.flip(in2)), mode, method)


@implements(signal.hilbert)
def hilbert(x: Array, N: int | None = None, axis: int = -1) -> Array:
    x, axis = fft.with_axis(x, axis)
    spectrum = fft.fft(x, N, axis)
    k, n = np.arange(spectrum.shape[axis]), spectrum.shape[axis]
    gain = np.where((k == 0) | (2 * k == n), 1.0, np.where(2 * k < n, 2.0, 0.0)).astype(x.dtype)
    return fft.ifft(np.moveaxis(np.moveaxis(spectrum, axis, -1) * gain, -1, axis), None, axis)


@implements(signal.freqz)
def freqz(
    b: Array, a: Array = 1, worN: Array = 512, whole: bool = False, *, fs: Array = 2 * np.pi
) -> tuple[Array, Array]:
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    if b.ndim != 1 or a.ndim != 1:
        raise Refusal("withgrad's freqz takes one filter at a time", "call it in a loop")
    if np.ndim(fs):
        raise ValueError("Sampling frequency fs must be a single scalar.")
    real = np.finfo(np.result_type(b.dtype, as_floats(a).dtype)).dtype
    if np.ndim(worN) == 0 and core.dtype_of(worN).kind in "iu":
        w = np.linspace(0, 2 * np.pi if whole else np.pi, worN, endpoint=False).astype(real)
    else:
        w = np.atleast_1d(worN)
        w = 2 * np.pi * (w if is_complex(w) else w.astype(real)) / fs
    delay = np.exp(-1j * w)
    return w * (fs / (2 * np.pi)), np.polyval(b[::-1], delay) / np.polyval(a[::-1], delay)


@implements(signal.freqs)
def freqs(b: Array, a: Array, worN: Array = 200) -> tuple[Array, Array]:
    if worN is None or (np.ndim(worN) == 0 and core.dtype_of(worN).kind in "iu"):
        raise Refusal("withgrad's freqs does not choose frequencies", "pass an array as `worN`")
    w = np.atleast_1d(worN)
    return w, np.polyval(b, 1j * w) / np.polyval(a, 1j * w)


takes_complex(fftconvolve, oaconvolve, freqz, freqs)
