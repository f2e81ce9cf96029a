"""Samples of the functions that take or give complex values."""

import cmath
import math

import numpy as np
import scipy.fft
import scipy.linalg as la
from scipy import signal, special

import withgrad as wg
from tests.library.check import checks_of, sample

RNG = np.random.default_rng(0)


def parts(result):
    if isinstance(result, tuple | list):
        return [parts(item) for item in result]
    return np.real(result), np.imag(result)


def of_reals(function, *args, **keywords):
    def call(*given):
        return parts(function(*given, **keywords))

    call.__name__ = (
        ".".join(function.__code__.co_names) if is_lambda(function) else function.__name__
    )
    return sample(call, *args).but(float32=False, compiled_order=1)


def is_lambda(function):
    return function.__name__ == "<lambda>"


def of(function, *shapes, **keywords):
    """A sample with a complex argument of each shape."""

    def call(*pairs):
        return parts(function(*[x[0] + 1j * x[1] for x in pairs], **keywords))

    call.__name__ = of_reals(function).name
    return sample(call, *[normal(2, *shape) for shape in shapes]).but(compiled_order=1)


def normal(*shape):
    return RNG.normal(size=shape)


def each(module, names):
    return [getattr(module, name) for name in names.split()]


def together(functions, **keywords):
    """One function, so that they are compiled in one program."""

    def call(*args):
        return [function(*args, **keywords) for function in functions]

    call.__name__ = f"{functions[0].__name__}_and_others"
    return call


def hermitian(z):
    return z @ z.conj().T + np.eye(len(z), dtype=z.dtype)


def written(z, w):
    out = np.zeros((2, 3), z.dtype)
    out[0], out[1, 1:] = z, w.real[:2]
    out.imag[1] += w.imag
    out *= w
    out[:, 0].real = 2.0
    out.ravel()[4] /= z[1]
    np.add.at(out, ([0, 0], [1, 1]), w[:2])
    np.multiply(out[0], 2j, out=out[0])
    return out


ONE, ROW, WIDE, SQUARE = (), (3,), (2, 3), (3, 3)
UNARY = each(
    np,
    """negative positive conjugate square reciprocal absolute sign sqrt exp exp2 expm1 log log2
    log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh angle""",
)
CMATH = each(
    cmath, "exp sqrt log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh phase"
)
BESSEL = each(special, "jv yv iv kv hankel1 hankel2")
FOURIER = "fft ifft irfft hfft"
SAMPLES = [
    of(together(UNARY), ONE),
    of(together(each(np, "add subtract multiply divide power")), ROW, ONE),
    of(lambda z: (z**2, z**-3, z**0, z**0.5, z**1.7, 2.0**z, z ** np.array([0, 5, -2])), ROW),
    of(together(CMATH), ONE).but(float32=False),
    of(lambda z: (cmath.polar(z), cmath.rect(z.real, z.imag), cmath.log(z + 2, 2)), ONE).but(
        float32=False
    ),
    of(lambda z: z * (cmath.isclose(z, 1) + cmath.isnan(z) + cmath.isinf(z) + 1), ONE),
    of(lambda z: complex(z.real, z.item()) / z.item() * cmath.isfinite(z), ONE).but(float32=False),
    of(lambda z: (np.complex128(z), z + np.complex64(np.round(z)), np.array(z.tolist())), ROW).but(
        float32=False
    ),
    of(written, ROW, ROW),
    of(together(each(np, "sum mean var std prod cumsum cumprod diff sort"), axis=1), WIDE),
    of(together(each(np, "trace tril flipud ravel nan_to_num real_if_close")), WIDE),
    of(lambda z: (np.concatenate([z, z.real]), np.pad(z, 1), np.where(z.real > 0, z, 1)), ROW),
    of(
        lambda z: (np.linspace(z[0], 2, 3), np.interp(0.3, [0, 1, 2], z), np.sort_complex(z)), ROW
    ).but(float32=False),
    of(together(each(np, "dot vdot vecdot inner outer kron cross convolve polyval")), ROW, ROW),
    of(lambda a, z: (a @ z, a.real @ z, np.einsum("ij,j,kj", a, z, a.conj())), WIDE, ROW),
    of(lambda a, z: (np.vecmat(z, a.T), np.correlate(z, a[0, :2], "full")), WIDE, ROW),
    of(lambda a, z: (np.linalg.solve(a, z), la.solve(a.real, z)), SQUARE, ROW),
    of(together(each(np.linalg, "inv det slogdet norm")), (2, 2)),
    of(lambda a: (np.linalg.det(a), np.linalg.norm(a, 1), np.linalg.matrix_power(a, 2)), (4, 4)),
    of(lambda a: (np.linalg.cholesky(hermitian(a)), la.cholesky(hermitian(a))), (2, 2)),
    of(lambda a: (np.linalg.norm(a, 2), la.svdvals(a), np.linalg.cond(a)), WIDE).but(order=1),
    of(lambda a, z: (np.linalg.lstsq(a.T, z)[:2], np.linalg.pinv(a)), WIDE, ROW),
    of(lambda a: np.linalg.eigh(a), SQUARE),
    of(lambda a: (np.linalg.eigh(a, "U"), la.eigh(a)[1] ** 2, la.eigvalsh(a)), SQUARE),
    of(np.linalg.eig, SQUARE),
    of_reals(np.linalg.eigvals, np.array([[0.1, 1.0], [-2.0, 0.3]])),
    of_reals(together([np.linalg.eig, la.eig, la.eigvals]), normal(4, 4)),
    of(la.expm, (2, 2)),
    of(together([la.sqrtm, la.inv, la.det, la.norm]), (2, 2)),
    of(lambda z: (np.roots(z), la.toeplitz(z)), ROW),
    of_reals(np.roots, np.array([1.0, 0.4, 3.0, 0.5])),
    of(np.poly, ROW),
    of(together(each(special, "wofz erf erfc erfi erfcx dawsn")), ROW),
    of(together(each(special, "gamma loggamma psi")), (4,)),
    of(lambda z: [f(1.5, z) for f in BESSEL] + [special.jv(np.arange(2)[:, None], z)], ROW).but(
        float32=False
    ),
    of_reals(together(each(np.emath, "sqrt log log2 log10")), np.array([-2.0, 0.5])),
    of_reals(together(each(np.emath, "arcsin arccos arctanh")), np.array([-2.0, 0.5, 3.0])),
    of(lambda z: (np.sinc(z), math.prod(z)), ROW),
    of(lambda a, z: (la.solve_triangular(a, z, "C"), la.solve_banded((1, 1), a, z)), SQUARE, ROW),
    of(together([signal.convolve, signal.correlate], mode="same"), (5,), (2,)),
    # Transforms
    of(together(each(np.fft, FOURIER), norm="ortho"), (6,)),
    of(together(each(np.fft, "fft2 ifftn irfft2 fftshift ifftshift")), (3, 4)),
    of(together(each(np.fft, "ifft2 fftn irfftn"), s=(5, 2), axes=(1, 0)), WIDE),
    of_reals(together(each(np.fft, "rfft ihfft fft"), n=10, axis=0), normal(7, 2)),
    of_reals(together(each(np.fft, "rfft2 rfftn")), normal(2, 5)),
    of_reals(lambda d: (np.fft.fftfreq(5, d), np.fft.rfftfreq(4, d)), 0.3),
    *[
        sampled
        for suffix in ("", "2", "n")
        for sampled in (
            of(together([getattr(scipy.fft, name + suffix) for name in FOURIER.split()]), WIDE),
            of_reals(together(each(scipy.fft, f"rfft{suffix} ihfft{suffix}")), normal(2, 3)),
        )
    ],
    *[
        of_reals(together(each(scipy.fft, "dct idct dst idst"), type=kind, norm=norm), normal(n))
        for kind in (1, 2, 3, 4)
        for norm, n in ((None, 4), ("ortho", 5))
    ],
    of_reals(together(each(scipy.fft, "dct idct"), norm="ortho"), normal(6)),
    of(together(each(scipy.fft, "dctn idctn dstn idstn")), WIDE),
    of(signal.fftconvolve, (5,), (2,), mode="same"),
    *[
        of_reals(signal.fftconvolve, normal(4, 3), normal(rows, 2), **options)
        for rows, options in ((2, {"mode": "valid"}), (5, {"mode": "same"}), (1, {"axes": 1}))
    ],
    of_reals(signal.hilbert, normal(6)),
    of_reals(lambda b, a: (signal.freqz(b, a, 4), signal.freqs(b, a, a)), normal(2), normal(3)),
]
# The rest are spelled in the same operations, and would only make the tests slow to compile.
COMPILED = "written eig rfft_and_others".split()
test_eager, _ = checks_of(SAMPLES)
_, test_compiled = checks_of([next(s for s in SAMPLES if s.name == name) for name in COMPILED])


def test_complex_numbers_are_ordered_as_in_numpy():
    parts = np.array([-1.0, 0.5, np.nan])
    z = np.array([complex(a, b) for a in parts for b in parts])

    def f(z):
        w = z[:, None]
        return np.stack([z < w, z <= w, z > w, z >= w])

    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(wg.jit(f)(z), f(z))
