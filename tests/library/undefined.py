"""The calls that the differential test leaves out, since the real function has no one answer.

Each entry is a pattern for the function's name and a test of the call, with the reason above it.
The calls in `NO_SLOPE` are compared, but not with finite differences.
"""

import inspect
import re

import numpy as np

from withgrad.library.signatures import signature_of

DISTRIBUTION = r"_gen\.|_frozen\.|test_stats|stats\.(?!.*mean$)\w+$"


def _data(call):
    return [leaf.value for leaf in call.arrays()]


def _any(test, part=slice(None)):
    return lambda call: any(np.any(test(x)) for x in _data(call)[part])


def _is_far(x):
    size = abs(x.astype(float))
    return np.isfinite(size) & (size > 0) & ((size > 1e5) | (size < 1e-5))


def _is_byte(x):
    return x.itemsize == 1


def _is_empty(call):
    return any(x.size == 0 for x in _data(call)) or call.keywords.get("size") in (0, ())


def _has_one(call):
    return any(1 in x.shape for x in _data(call))


def _is_unchecked(call):
    """Whether `check_finite` is off, by name or by position."""
    try:
        given = inspect.signature(call.function).bind(*call.args, **call.keywords).arguments
    except (TypeError, ValueError):
        given = {}
    return (given | call.keywords).get("check_finite") is False


def _is_unsorted(table):
    return np.ndim(table) == 1 and not np.all(np.diff(1.0 * table) >= 0)


def _argument(call, position, name):
    found = call.args[position] if position < len(call.args) else call.keywords.get(name)
    if isinstance(found, list | tuple):
        return np.array([np.ravel(getattr(x, "value", x))[:1].sum() for x in found])
    return getattr(found, "value", found)


def _weights(call):
    found = _argument(call, 4, "weights")
    return 1.0 if found is None else found


def _searched(call):
    table, sorter = _argument(call, 0, "a"), _argument(call, 3, "sorter")
    try:
        return table if sorter is None else table[sorter]
    except (IndexError, TypeError):
        return np.array([1, 0])  # NumPy checks only the entries of `sorter` that it comes to


def _may_overwrite(call):
    if not any(x is True for x in (*call.args, *call.keywords.values())):
        return False
    signature = call.original and signature_of(call.original)
    given = [*zip(signature.parameters if signature else (), call.args), *call.keywords.items()]
    return any(name.startswith("overwrite") and x is True for name, x in given)


def _has_valid_pivots(call):
    lu, pivots = _data(call)[:2] if call.args else (np.ones(0), np.ones(1))
    return (
        lu.ndim == 2 and pivots.shape * 2 == lu.shape and np.all((pivots >= 0) & (pivots < len(lu)))
    )


def _has_invalid_parameters(call):
    plain = call.mapped(lambda x: getattr(x, "value", x))
    try:
        return np.any(np.isnan(plain.args[0].cdf(*plain.args[1:], **plain.keywords)))
    except Exception:
        return False


def _has_underflowed(call):
    plain = call.mapped(lambda x: getattr(x, "value", x))
    try:
        return np.any(plain.args[0].sf(*plain.args[1:], **plain.keywords) < 1e-300)
    except Exception:
        return False


def _is_not_finite(x):
    return ~np.isfinite(x)


def _makes_integers(call):
    dtype = _argument(call, 2, "dtype") or np.asarray(_argument(call, 0, "a")).dtype
    return np.dtype(dtype).kind in "iu"


def _tolerances(call):
    given = [call.keywords.get(name) for name in ("rtol", "atol", "tol")]
    return [getattr(x, "value", x) for x in given if x is not None]


_LATER = slice(1, None)
_ITERATIVE = r"\b(cg|gmres|bicgstab)\b"
UNDEFINED = [
    # The contents are unset.
    ("empty", lambda call: True),
    ("pad", lambda call: "empty" in (*call.args[2:3], call.keywords.get("mode"))),
    # SciPy rejects these types and layouts, or lets them wrap around, with no thought for the data.
    (
        r"simpson|logm|_are$|\.T$|lyapunov|sylvester|mahalanobis|factorial|softmax|eigh|eigvalsh|freq[sz]|special\.comb|\.perm$",
        _any(_is_byte),
    ),
    (r"vectorize|spatial|2d$|signal.correlate", lambda call: all(map(_is_byte, _data(call)))),
    ("iqr", _any(lambda x: x.dtype == bool)),
    (
        "sosfilt",
        lambda call: any(x.layout not in ("C", "list", "tuple") for x in call.arrays()[:1]),
    ),
    (
        r"signal\.(convolve|correlate)$",
        lambda call: _any(_is_not_finite)(call) and "dtype" in call.changes,
    ),
    # Nothing at all is computed, and so the other arguments go unchecked.
    (
        "ravel_multi_index|correlated|multivariate_normal|2d$|detrend|cumulative_trapezoid|compress|take|logsumexp|eigh|eigvalsh|sosfilt|bincount|solve_sylvester|Generator.integers|bernoulli_gen.entropy",
        _is_empty,
    ),
    # Repeated eigenvalues of a general matrix split in no particular order.
    (r"eigvals\b|linalg\.eig\b|\.eig_", lambda call: {"tie", "dtype", "zero"} & set(call.changes)),
    # Which part of a complex value a NaN or an infinity spoils depends on the order of operations.
    (r"test_complex|fft|oaconvolve|cmath|hilbert|freq[sz]", _any(_is_not_finite)),
    # SciPy does not scale the eigenvalues of such a matrix back.
    (r"scipy\.linalg\.eig(vals)?(_banded)?$|test_complex.eig_", _any(_is_far)),
    # The input may be spoiled.
    ("", _may_overwrite),
    # NumPy adds to a negative `start` in place, if that is an array.
    ("rollaxis", lambda call: "option" in call.changes),
    # LAPACK trusts the pivots, and overruns its memory.
    ("linalg.lu_solve", lambda call: not _has_valid_pivots(call)),
    # Rounding decides whether a singular matrix passes, and whether 0 / 0 has an exact zero above.
    (
        r"cho_factor|\bcond$|bicgstab",
        _any(lambda x: x.ndim > 1 and x.size > 1 and np.all(x == x.flat[0])),
    ),
    (
        r"\.(nan)?(std|var)$",
        lambda call: {"ddof", "dtype"} <= call.keywords.keys() and _has_one(call),
    ),
    # NumPy trips over its own reshape.
    (r"numpy\.median", lambda call: _is_empty(call) and np.ndim(_argument(call, 1, "axis")) > 0),
    # A Cholesky factor has no zero on its diagonal.
    ("cho_solve", _any(lambda x: x.ndim > 1 and np.diagonal(x, 0, -2, -1) == 0, slice(1))),
    # This method's signature misleads: it takes every positional argument for a choice.
    ("ndarray.choose", lambda call: len(call.args) > 2),
    # Zero times an overflow, or a division by a step of zero.
    ("logsumexp", lambda call: _any(lambda x: x > 700)(call) and "b" in call.keywords),
    ("logsumexp", lambda call: _any(np.isnan)(call) and np.all(_argument(call, 2, "b") == 0)),
    ("gradient", _any(lambda x: x.ndim == 1 and np.any(np.diff(1.0 * x) == 0), _LATER)),
    # A lower parameter that is a pole leaves only a limit, which depends on the approach.
    (r"hyp\d", lambda call: any(np.any(getattr(x, "value", x) == 0) for x in call.leaves()[1:-1])),
    # NumPy rejects an `out` that is not contiguous, and that is all one to ours.
    (r"\.dot$", lambda call: "layout" in call.changes and len(call.arrays()) > 2),
    # A NaN has no integer, and SciPy multiplies a NaN coefficient by zeros that pad its state.
    (r"int\d+$", _any(lambda x: ~(abs(x) < 1e5))),
    ("bernoulli_gen.entropy", _any(lambda x: ~np.isfinite(x) | _is_far(x))),
    ("lfilter", _any(np.isnan, slice(2))),
    (r"\.full(_like)?$", lambda call: _any(_is_not_finite)(call) and _makes_integers(call)),
    # SciPy's norms overflow or underflow, and only rounding decides if a tolerance of 0 is met.
    (_ITERATIVE, _any(lambda x: _is_not_finite(x) | (_is_far(x) & (x.ndim > 0)))),
    (_ITERATIVE, lambda call: "rtol" in call.keywords and np.any(_tolerances(call)[0] <= 0)),
    # Whether a zero multiplies a NaN, and the dtype of nothing, depend on what SciPy stores.
    ("sparse.kron", _any(lambda x: _is_not_finite(x).any() or not x.any())),
    # The signature's default is not one that NumPy accepts.
    (r"numpy\.array$", lambda call: "ndmax" in call.keywords),
    # SciPy takes this upper tail from 1 - cdf, which keeps few digits.
    (r"fisk_gen\.(log)?sf", _any(lambda x: x > 9)),
    # SciPy takes the logarithm of a tail that has underflowed.
    (r"gompertz_gen\.logsf", _has_underflowed),
    # The table must be sorted.
    (r"\.interp$", lambda call: _is_unsorted(_argument(call, 1, "xp"))),
    ("searchsorted", lambda call: _is_unsorted(_searched(call))),
    # SciPy takes a NaN limit for an empty range, and gives the last point tried for a failed root.
    (r"integrate\.\w*quad|root_scalar", _any(np.isnan)),
    # NumPy reads past the end of values that it should broadcast, and writes to read-only arrays.
    (r"[._]at$", lambda call: {"shape", "spelling", "layout", "dtype"} & set(call.changes)),
    # LAPACK may never return from an infinity, and how far a NaN spreads depends on its build.
    (
        "linalg(?!.*(cross|outer|trace|diagonal|matmul|vector_norm)$)|pinv|polyfit|multivariate|correlated|stats\\.(log)?pdf|test_stats.evaluate|wishart|(?i:normal)\\.",
        _any(np.isinf),
    ),
    (
        r"(numpy|test_linalg)\.linalg\.(solve|lstsq|inv|det|slogdet|cond|pinv|eigvalsh)|polyfit",
        _any(np.isnan),
    ),
    ("linalg", lambda call: _is_unchecked(call) and _any(np.isnan)(call)),
    # Whether infinities meet and cancel depends on the order of the operations.
    (
        r"filt|simpson|gradient|test_sampled|PPoly|Spline|Interpolator|iqr|val$|dirichlet|stats.var|spsolve_triangular|quad_vec|einsum|\.eval_",
        _any(np.isinf),
    ),
    # BLAS may skip a product with a lone zero, though NumPy documents it as `multiply`.
    (
        r"\.(dot|inner)$",
        lambda call: _any(_is_not_finite)(call) and (_any(lambda x: x.size == 1 and x == 0)(call)),
    ),
    # Whether a NaN reaches a zero of the solution depends on which zeros the solver skips.
    ("spsolve_triangular", _any(np.isnan)),
    # NumPy's running sum carries such a weight into later bins, but only where it sorts.
    ("histogram", lambda call: not np.all(np.isfinite(_weights(call)))),
    # SciPy trips over its own bracket, when it has found no minimum of a function with axes.
    ("minimize_scalar", _any(lambda x: _is_not_finite(x) & (x.ndim > 0))),
    # Of one column, LAPACK takes the first band for the diagonal, wherever that is stored.
    ("eig(vals)?_banded", _any(lambda x: x.shape[-1:] == (1,) and x.size > 1, slice(1))),
    # LSODA's norm of the error is then NaN, so nothing controls the rest of the state.
    ("odeint", _any(_is_not_finite)),
    # SciPy's product of two such steps underflows.
    ("simpson", _any(lambda x: (x != 0) & (abs(x) < 1e-150), _LATER)),
    # SciPy takes weights for symmetric unless they differ by more than the machine's precision.
    (r"ndimage.*1d", _any(lambda x: ~np.isfinite(x) | _is_far(x), _LATER)),
    # These take as many steps as their argument is large, or keep no digits far from 1.
    (
        r"hyp\d|CubicSpline|spline|polyfit|polygamma|inv$|stdtrit|_are$|test_linalg\.T$|"
        + DISTRIBUTION,
        _any(_is_far),
    ),
    ("hyperu", _any(_is_far, slice(2))),
    (r"hyp\d", _any(np.isinf)),
    # The imaginary part is lost in the rounding of a real part of 1.
    ("test_complex.*sinc", _any(lambda x: (x != 0) & (abs(x) < 1e-5))),
    # SciPy's recurrence subtracts terms that have overflowed or underflowed.
    ("spherical_in", _any(lambda x: abs(x) > 700)),
    ("spherical_[ij]n", _any(lambda x: (x != 0) & (abs(x) < 1e-150))),
    # The result is lost in the rounding of a period or a knot.
    (r"unwrap|(Poly|Spline|Interpolator).__call|test_sampled\.$", _any(_is_far)),
    # SciPy computes in the parameters' own narrow type, and takes no limit at an infinite one.
    (DISTRIBUTION, _any(_is_byte, _LATER)),
    (r"_gen\.(mean|var|std|entropy|median)|^scipy\.stats\.(?!.*mean$)", _any(_is_byte)),
    (r"(?<!\.t)(?<!norm)_gen\.|test_stats", _any(np.isinf, _LATER)),
    (
        r"^scipy\.stats\.(?!.*mean$)",
        lambda call: _any(np.isinf)(call) and all(x.ndim == 0 for x in _data(call)),
    ),
    (r"(?<!\.norm)_gen\.(mean|var|std|entropy|median)", _any(np.isinf)),
    # Above a discrete support, SciPy forgets that the parameters are invalid.
    (r"\.logcdf$", _has_invalid_parameters),
    # Arrays are not numbers, though some of one element pass for them.
    ("statistics", _any(lambda x: x.ndim > 0)),
    # Python keeps the terms of its exact fractions in a narrow integer's type, and they overflow.
    ("statistics", _any(lambda x: x.dtype.kind in "iu" and x.itemsize < 8)),
    # Whole numbers give an int or a float, depending on their values; ours is the equal float.
    ("statistics", lambda call: all(x.dtype.kind != "f" for x in _data(call))),
]
NO_SLOPE = [
    # A difference cannot show the jump in a sign of zero.
    ("copysign", lambda call: all(np.any(x == 0) for x in _data(call))),
    # A difference would step over many jumps or periods.
    (
        r"floor|ceil|trunc$|rint|round|fix|mod|remainder|spacing|negative_and_others|ellip[ek]inc|dg$|fresnel",
        _any(_is_far),
    ),
    # A zero is moved at the scale of its huge neighbours, which is no small step for a curve.
    (r"^ufunc\.", _any(lambda x: np.any(x == 0) and np.any(_is_far(x) & (abs(x) > 1)))),
    # Near a zero, SciPy's value is all rounding.
    ("lpmv", _any(_is_far)),
    # A singular matrix's root has no derivative.
    ("sqrtm", lambda call: "tie" in call.changes),
    # With no cost of control, a Riccati equation is singular.
    (r"_are$|test_linalg\.T$", _any(lambda x: not x.any(), slice(3, None))),
    # SciPy's versions differ in how they continue this off the simplex.
    ("multinomial", _any(lambda x: x.dtype.kind == "f" and np.any(x % 1))),
    # The derivative is the solution's, and the value is still far from that.
    (_ITERATIVE, lambda call: any(np.any(x > 1e-9) for x in _tolerances(call))),
]


def is_undefined(name, call, table=UNDEFINED):
    with np.errstate(all="ignore"):
        return any(re.search(pattern, name) and test(call) for pattern, test in table)
