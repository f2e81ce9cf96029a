"""Stand-ins for `quad`, and for the functions of `scipy.integrate` that are like it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate, special

from withgrad.errors import Refusal
from withgrad.library.complex.forms import takes_complex
from withgrad.library.solvers.paths import EPS
from withgrad.library.solvers.quadrature import Integral, Integrand, integral
from withgrad.library.solvers.results import Result, as_tuple, number
from withgrad.ops import core, probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, stop
from withgrad.ops.hints import growing, seldom
from withgrad.ops.registry import implements_with_callback

Function = Callable[..., Any]
_FAILED = (
    "The integral, or its derivative, did not reach the tolerance within the maximum number of "
    "subdivisions. It may be divergent, or have singularities that belong in `points`."
)
_WAVES = {"cos": np.cos, "sin": np.sin}
_PANELS_FOR_ONE_WITH_A_WAVE = 100  # SciPy's can span many periods
_ENDS = ("alg", "alg-loga", "alg-logb", "alg-log")


def _between(
    function: Integrand, size: int, a: Array, b: Array, points: Array | None, *goal: Any
) -> Integral:
    is_infinite = seldom(np.isinf(stop(a)) | np.isinf(stop(b)))
    is_empty, is_forward = stop(a) == stop(b), stop(a) <= stop(b)
    if is_empty and (is_infinite or not (probes.varies(a) | probes.varies(b))):
        return Integral(np.zeros(size), np.float64(0), 0, 0, False)
    low, high = (np.float64(a), np.float64(b)) if is_forward else (np.float64(b), np.float64(a))
    is_whole_line = is_infinite & np.isinf(stop(a)) & np.isinf(stop(b))
    if points is None and core.known(is_whole_line) and not is_whole_line:
        knots = np.array([low, high])
    else:
        inner = np.ravel(np.asarray(() if points is None else points, float))
        kept = growing(low)
        for k in np.argsort(stop(inner), kind="stable"):
            if stop(kept[-1]) < stop(inner[k]) < stop(high):
                kept.append(inner[k])
        if is_whole_line and len(kept) == 1:
            kept.append(np.float64(0))
        kept.append(high)
        knots = np.array(kept)
    found = integral(function, size, knots, is_infinite, *goal)
    value = graft(np.where(is_empty, 0.0, stop(found.value)), found.value)
    return Integral(value if is_forward else -value, *found[1:])


def _weight(name: str, wvar: Any, a: Array, b: Array) -> Callable[[Array], Array]:
    if name not in _WAVES and name not in _ENDS:
        if name != "cauchy":
            raise ValueError(f"{name} not a recognized weighting function.")
        raise Refusal("withgrad does not support quad's Cauchy `weight`", "subtract the pole")
    if np.isinf(stop(a)) | np.isinf(stop(b)):
        raise Refusal(
            "withgrad supports quad's `weight` only between finite limits",
            "multiply the integrand by the weight",
        )
    if name in _WAVES:
        return lambda x: _WAVES[name](wvar * x)

    def weight(x: Array) -> Array:
        left, right = (x - a, b - x) if stop(a) <= stop(b) else (x - b, a - x)
        found = left ** wvar[0] * right ** wvar[1]
        found = found * np.log(left) if name in ("alg-loga", "alg-log") else found
        return found * np.log(right) if name in ("alg-logb", "alg-log") else found

    return weight


@implements_with_callback(integrate.quad)
def quad(
    func: Function,
    a: Array,
    b: Array,
    args: Any = (),
    full_output: Any = 0,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Any = None,
    weight: str | None = None,
    wvar: Any = None,
    *,
    complex_func: bool = False,
) -> tuple[Any, ...]:
    extra, a, b = as_tuple(args), number(a), number(b)
    if epsabs <= 0 and epsrel < 50 * EPS:
        raise ValueError(
            "If 'epsabs'<=0, 'epsrel' must be greater than both 5e-29 and 50*(machine epsilon)."
        )
    if limit < 1:
        raise ValueError("Invalid 'limit' argument. There must be at least one subinterval")
    if points is not None and np.isinf(stop(a)) | np.isinf(stop(b)):
        raise ValueError("Infinity inputs cannot be used with break points.")
    factor = None if weight is None else _weight(weight, wvar, a, b)

    def function(x: Array) -> Array:
        y = func(x, *extra) if factor is None else func(x, *extra) * factor(x)
        return np.array([number(np.real(y)), number(np.imag(y))]) if complex_func else number(y)

    limit = limit * _PANELS_FOR_ONE_WITH_A_WAVE if weight in _WAVES else limit
    found = _between(function, 1 + bool(complex_func), a, b, points, epsabs, epsrel, limit)
    result: tuple[Any, complex] = (found.value[0], found.error)
    if complex_func:
        result = (found.value[0] + 1j * found.value[1], found.error * (1 + 1j))
    if full_output and complex_func:
        raise Refusal("withgrad does not support quad's `full_output` with `complex_func`")
    details = ({"neval": found.calls, "last": found.panels},) if full_output else ()
    if full_output and core.known(found.has_failed) and found.has_failed:
        return (*result, *details, _FAILED)
    if seldom(found.has_failed):
        warnings.warn(_FAILED, integrate.IntegrationWarning, stacklevel=2)
    return (*result, *details)


@implements_with_callback(integrate.quad_vec)
def quad_vec(
    f: Function,
    a: Array,
    b: Array,
    epsabs: float = 1e-200,
    epsrel: float = 1e-8,
    norm: Any = "2",
    cache_size: float = 100e6,
    limit: int = 10000,
    workers: Any = 1,
    points: Any = None,
    quadrature: str | None = None,
    full_output: bool = False,
    *,
    args: Any = (),
) -> tuple[Any, ...]:
    """The error is summed over the elements, which is stricter than either of SciPy's norms."""
    if callable(norm):
        raise Refusal("withgrad does not support a function as quad_vec's `norm`", "use 'max'")
    extra, a, b = as_tuple(args), number(a), number(b)
    ends = np.clip(np.array([stop(a), stop(b)]), -1e300, 1e300)
    inside = (
        np.mean(ends) if np.max(np.abs(ends)) < 1e300 else np.clip(0.0, *np.sort(ends) + [1, -1])
    )
    example = np.asarray(f(inside, *extra))
    is_complex, count = np.iscomplexobj(example), np.size(example)

    def function(x: Array) -> Array:
        y = np.ravel(f(x, *extra))
        return np.concatenate([y.real, y.imag]) if is_complex else y

    size = 2 * count if is_complex else count
    found = _between(function, size, a, b, points, epsabs, epsrel / max(size, 1), limit)
    value = found.value[:count] + 1j * found.value[count:] if is_complex else found.value
    value = value.reshape(np.shape(example))[()]
    if not full_output:
        return value, found.error
    status = int(found.has_failed)
    message = "Target precision not reached." if status else "Target precision reached."
    details = Result(neval=found.calls, success=status == 0, status=status, message=message)
    return value, found.error, details


@implements_with_callback(integrate.fixed_quad)
def fixed_quad(
    func: Function, a: Array, b: Array, args: Any = (), n: int = 5
) -> tuple[Array, None]:
    nodes, weights = special.roots_legendre(core.fixed(n))
    if np.isinf(stop(a)) or np.isinf(stop(b)):
        raise ValueError("Gaussian quadrature is only available for finite limits.")
    heights = func((b - a) * (nodes + 1) / 2.0 + a, *args)
    return (b - a) / 2.0 * np.sum(weights * heights, axis=-1), None


def _given(limit: Any, *outer: Array) -> Any:
    return limit(*outer) if callable(limit) else limit


def _nested(func: Function, ranges: Sequence[Any], options: Sequence[Any]) -> Function:
    """The integral over the last of the ranges, as a function of the remaining arguments."""
    inner = _nested(func, ranges[:-1], options[:-1]) if len(ranges) > 1 else None

    def outermost(*outer: Array) -> tuple[Any, ...]:
        function = func if inner is None else lambda *all_of_them: inner(*all_of_them)[0]
        low, high = _given(ranges[-1], *outer)
        return integrate.quad(function, low, high, outer, **_given(options[-1], *outer))  # type: ignore[no-any-return]

    return outermost


@implements_with_callback(integrate.nquad)
def nquad(func: Function, ranges: Any, args: Any = None, opts: Any = None) -> tuple[Any, ...]:
    """The error is that of the outermost integral."""
    options = [opts or {} for _ in ranges] if opts is None or isinstance(opts, dict) else opts
    return _nested(func, ranges, options)(*(() if args is None else args))  # type: ignore[no-any-return]


@implements_with_callback(integrate.dblquad)
def dblquad(
    func: Function,
    a: Array,
    b: Array,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
) -> tuple[Any, ...]:
    ranges = [lambda x, *_: (_given(gfun, x), _given(hfun, x)), (a, b)]
    return nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


@implements_with_callback(integrate.tplquad)
def tplquad(
    func: Function,
    a: Array,
    b: Array,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
) -> tuple[Any, ...]:
    ranges = [
        lambda y, x, *_: (_given(qfun, x, y), _given(rfun, x, y)),
        lambda x, *_: (_given(gfun, x), _given(hfun, x)),
        (a, b),
    ]
    return nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


takes_complex(integrate.quad, integrate.quad_vec, integrate.fixed_quad)
takes_complex(integrate.dblquad, integrate.tplquad, integrate.nquad)
