"""Eigenvalues, eigenvectors and the roots of polynomials, where any of them may be complex.

An eigenvector may be turned by any phase. LAPACK turns it so that one entry, its anchor, is real,
and the derivative here keeps that entry real.
"""

from __future__ import annotations

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult

from withgrad.errors import Refusal
from withgrad.library.complex.arrays import as_real
from withgrad.library.complex.forms import on_complex, takes_complex
from withgrad.library.complex.linalg import adjoint, as_square, solve
from withgrad.library.matrix import lapack, spectral
from withgrad.library.matrix.matrices import as_square as as_real_square
from withgrad.library.matrix.matrices import flip, halve_diagonal, like, on_diagonal
from withgrad.ops import core
from withgrad.ops.complex.pairs import Pair, as_pairs, is_complex, joined, parts
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop, where
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements

Needed = tuple[bool, ...]
Parts = tuple[Array, ...]


def _anchored(g: Array, vectors: Array, is_anchor: Array) -> Array:
    """The vectors' cotangent, with what turning them back contributes."""
    eps = float(np.finfo(vectors.dtype).eps)
    torque = np.sum((vectors.conj() * g).imag, -2, keepdims=True)
    arm = np.sum(where(is_anchor, vectors.real, 0.0), -2, keepdims=True)
    is_held = abs(stop(arm)) > eps**0.25
    if np.any(~is_held & (abs(stop(torque)) > eps**0.5 * np.sum(abs(stop(g)), -2, keepdims=True))):
        raise Refusal(
            "the result depends on the phase of a complex eigenvector, which is arbitrary here",
            "fix the phase yourself, by dividing the vector by one of its large entries",
        )
    return joined(
        g.real, g.imag - where(is_anchor & is_held, torque / where(is_held, arm, 1.0), 0.0)
    )


def _unless_tied(tied: Array, values: Array, real: Array, imag: Array) -> Array:
    return joined(*[spectral._unless_tied(tied, values, part) for part in (real, imag)])


def _eigh_vjp(
    needed: Needed, g: Parts, ans: Parts, x: Array, y: Array, lower: bool, driver: str
) -> Pair:
    values, n = ans[0], x.shape[-1]
    vectors = _unless_tied(spectral._tied(values), *ans)
    is_anchor = np.arange(n)[:, None] == (0 if lower else n - 1)
    turns = adjoint(vectors) @ _anchored(joined(g[1], g[2]), vectors, is_anchor)
    real, imag = [spectral._over_gaps(part, values) for part in parts(turns)]
    real, imag = parts(
        vectors @ joined(spectral._with_diagonal(real, g[0]), imag) @ adjoint(vectors)
    )
    real, imag = halve_diagonal(real + flip(real)), np.tril(imag - flip(imag), -1)
    return (real, imag) if lower else (flip(real), -flip(imag))


@primitive(
    vjp=_eigh_vjp, result=lambda x, y, **_: (np.empty(x.shape[:-1], x.dtype), like(x), like(x))
)
def _eigh(x: Array, y: Array, lower: bool, driver: str) -> Parts:
    if driver == "evd":
        values, vectors = np.linalg.eigh(joined(x, y), "L" if lower else "U")
    else:
        values, vectors = lapack.scipy_linalg().eigh(joined(x, y), lower=lower, driver=driver)
    return values, vectors.real.copy(), vectors.imag.copy()


def hermitian_spectrum(a: Array, lower: bool, driver: str) -> Pair:
    found = _eigh(*parts(as_square(a)), lower=lower, driver=driver)
    values, real, imag = spectral._guarded(spectral._tied(found[0]), *found)
    return values, joined(real, imag)


@on_complex(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return EighResult(*hermitian_spectrum(a, UPLO in "Ll", "evd"))


on_complex(np.linalg.eigvalsh)(lambda a, UPLO="L": eigh(a, UPLO)[0])


def _over_gaps(m: Array, values: Array) -> Array:
    """`m[i, j] / (values[j] - values[i])`, and zero on the diagonal."""
    gaps, same = values[..., None, :] - values[..., None], on_diagonal(m.shape[-1])
    largest = np.max(abs(stop(values)), axis=-1, keepdims=True, initial=0.0)[..., None]
    repeated = abs(stop(gaps)) <= 32 * np.finfo(values.dtype).eps * largest
    if np.any(repeated & ~same & (stop(m) != 0)):
        raise Refusal(*spectral._REPEATED)
    return where(repeated, 0.0, m / where(repeated, 1.0, gaps))


def _require_not_defective(a: Array, values: Array, vectors: Array, is_used: Array) -> None:
    """Rounding splits a defective eigenvalue a little, and leaves its vectors nearly parallel."""
    reach = np.finfo(values.dtype).eps ** (1 / 3)
    size = np.max(abs(values) + abs(np.diagonal(a, 0, -2, -1)), axis=-1)[..., None, None]
    is_close = abs(values[..., None, :] - values[..., None]) <= 4 * reach * size
    is_parallel = abs(adjoint(vectors) @ vectors) > 1 - 10 * reach**2
    if np.any(is_close & is_parallel & ~on_diagonal(a.shape[-1]) & is_used[..., None]):
        raise Refusal(
            "a repeated eigenvalue that lacks eigenvectors (a defective one) has no derivative",
            "move away from this point, or use a smooth function such as trace, det or expm",
        )


def _eig_vjp(needed: Needed, g: Parts, ans: Parts, *given: Array) -> Parts:
    values = joined(ans[0][0], ans[0][1])
    vectors, to_vectors = _unless_tied(spectral._tied(stop(values)), *ans), joined(g[1], g[2])
    if given[0].shape[-1] == 0:
        return given
    is_used = (stop(g[0][0]) != 0) | (stop(g[0][1]) != 0)
    _require_not_defective(stop(given[0]), stop(values), joined(*map(stop, ans[1:])), is_used)
    sizes = where(stop(ans[2]) == 0, abs(stop(ans[1])), 0.0)
    is_anchor = np.arange(sizes.shape[-1])[:, None] == np.argmax(sizes, -2, keepdims=True)
    stretch = np.sum((vectors.conj() * to_vectors).real, -2, keepdims=True)  # lengths stay 1
    across = _anchored(to_vectors, vectors, is_anchor) - vectors * stretch
    middle = _over_gaps(adjoint(vectors) @ across, values.conj())
    middle = spectral._with_diagonal(middle, joined(g[0][0], g[0][1]))
    return parts(solve(adjoint(vectors), middle @ adjoint(vectors)))[: len(given)]


@primitive(
    vjp=_eig_vjp, result=lambda x, *y: (np.empty((2, *x.shape[:-1]), x.dtype), like(x), like(x))
)
def _eig(x: Array, *y: Array) -> Parts:
    """The values' two parts in one array, and the vectors' two parts."""
    values, vectors = np.linalg.eig(joined(x, *y) if y else x)
    return np.array(parts(values)), vectors.real.copy(), vectors.imag.copy()


def spectrum(a: Array) -> Pair:
    a = np.asarray(a)
    found = _eig(*parts(as_square(a))) if is_complex(a) else _eig(as_real_square(a))
    tied = spectral._tied(joined(stop(found[0][0]), stop(found[0][1])))
    values, real, imag = spectral._guarded(tied, *found)
    return joined(values[0], values[1]), joined(real, imag)


def stays_real(given: Array, values: Array) -> bool:
    """NumPy gives real results for real arguments wherever it can."""
    return not (np.iscomplexobj(given) or np.any(stop(values.imag) != 0))


@implements(np.linalg.eig)
def eig(a: Array) -> EigResult:
    values, vectors = spectrum(a)
    if stays_real(a, values):
        return EigResult(values.real, vectors.real)
    return EigResult(values, vectors)


@implements(np.linalg.eigvals)
def eigvals(a: Array) -> Array:
    values = spectrum(a)[0]
    return values.real if stays_real(a, values) else values


# Polynomials


def _roots_vjp(needed: Needed, g: Pair, ans: Pair, *given: Array) -> Parts:
    """A root moves by the change in the polynomial there, over the polynomial's slope."""
    p, roots = joined(*given) if len(given) == 2 else given[0], joined(*ans)
    gaps = where(on_diagonal(len(roots)), 1.0, roots[:, None] - roots)
    reach = 100 * np.finfo(roots.dtype).eps ** 0.5 * abs(stop(roots))  # as rounding splits a tie
    if np.any(~on_diagonal(len(roots)) & (abs(stop(gaps)) <= reach)):
        raise Refusal(
            "a repeated root of a polynomial has no derivative",
            "divide out the repeated factor first",
        )
    moves = np.vander(roots, len(p)) / (p[0] * np.prod(gaps, 1))[:, None]
    return parts(-(joined(*g) @ moves.conj()))[: len(given)]


@primitive(
    vjp=_roots_vjp, result=lambda x, *y: tuple([np.empty(len(x) - 1, x.dtype) for _ in (0, 1)])
)
def _roots(x: Array, *y: Array) -> Pair:
    roots = np.roots(joined(x, *y) if y else x)
    return roots.real.astype(x.dtype), roots.imag.astype(x.dtype)


@implements(np.roots)
def roots(p: Array) -> Array:
    p = np.atleast_1d(p)
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    if len(p) == 0 or p[0] == 0:
        raise Refusal(
            "np.roots drops leading zeros, and their derivatives with them", "slice them off first"
        )
    if core.known(len(p)) and len(p) == 1:
        return np.zeros(0)
    (given,) = as_pairs((p,))
    found = joined(*_roots(*given[: 2 if is_complex(p) else 1]))
    return found.real if stays_real(p, found) else found


@implements(np.poly)
def poly(seq_of_zeros: Array) -> Array:
    zeros = np.atleast_1d(seq_of_zeros)
    zeros = spectrum(zeros)[0] if zeros.ndim == 2 else zeros
    if zeros.ndim != 1 or len(zeros) == 0:
        raise Refusal("withgrad's poly needs at least one root", "pass a vector or a square matrix")
    p = np.zeros(len(zeros) + 1, np.result_type(zeros, 1.0))
    p[0] = 1
    for zero in zeros:
        p[1:] = p[1:] - zero * p[:-1]
    are_paired = is_complex(p) and np.all(np.sort(zeros) == np.sort(zeros.conj()))
    return as_real(p, "poly") if are_paired else p


takes_complex(eig, eigvals, roots, poly)
