"""Stand-ins for the functions of `scipy.optimize` that solve equations."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from withgrad.derivatives import jvp
from withgrad.errors import Refusal
from withgrad.library.complex.forms import takes_complex
from withgrad.library.solvers import iterations
from withgrad.library.solvers.brent import brent, require_bracket
from withgrad.library.solvers.implicit import Dense, Elementwise, apart, implicit
from withgrad.library.solvers.iterations import Found, Scalar
from withgrad.library.solvers.paths import EPS
from withgrad.library.solvers.relay import Outcome, by_scipy, message_of
from withgrad.library.solvers.results import Result, as_tuple, constants, number, part, vector
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop
from withgrad.ops.hints import rolled, seldom
from withgrad.ops.registry import implements_with_callback

Function = Callable[..., Any]
_XTOL, _RTOL = 2e-12, 4 * EPS
_BRACKETING = ("brentq", "brenth", "bisect", "ridder", "toms748")
_LARGEST_DENSE = 500  # unknowns of a fixed point; any more have to be independent


def _scalar(function: Function, args: Any) -> Scalar:
    return lambda x: number(function(x, *args))


def _constant(function: Function | None, args: Any) -> Scalar | None:
    return None if function is None else lambda x: probes.constant(_scalar(function, args), x)


def _root_results(residual: Scalar, found: Found, method: str, disp: bool) -> Result:
    if disp and not found.has_converged:
        raise RuntimeError(
            f"Failed to converge after {found.iterations} iterations, value is {found.root}."
        )
    return Result(
        root=implicit(residual, found.root, found.has_converged, Elementwise),
        iterations=found.iterations,
        function_calls=found.calls,
        converged=found.has_converged,
        flag="converged" if found.has_converged else "convergence error",
        method=method,
    )


def _scipys_in_bracket(functions: Any, start: Array, name: str, end: float, **goal: Any) -> Any:
    solver, f = getattr(optimize, name), functions[0]
    x, found = solver(f, start[0], end, full_output=True, disp=False, **goal)
    return {
        "x": x,
        "success": found.converged,
        "nit": found.iterations,
        "nfev": found.function_calls,
    }


def _in_bracket(
    name: str,
    f: Function,
    a: Array,
    b: Array,
    args: Any,
    disp: bool,
    xtol: float = _XTOL,
    rtol: float = _RTOL,
    maxiter: int = 100,
    **more: Any,
) -> Result:
    if xtol <= 0:
        raise ValueError(f"xtol too small ({xtol:g} <= 0)")
    if rtol < (_RTOL / 4 if name == "toms748" else _RTOL):
        raise ValueError(f"rtol too small ({rtol:g} < {_RTOL:g})")
    residual, ends = _scalar(f, as_tuple(args)), np.array([stop(number(a)), stop(number(b))])

    def level(x: float) -> float:
        y = probes.constant(residual, x)
        if np.isnan(y):
            raise ValueError(f"The function value at x={x} is NaN; solver cannot continue.")
        return y  # type: ignore[no-any-return]

    def search() -> Found:
        bracket = ends[0], ends[1]
        if name in ("brentq", "brenth"):
            x, count, is_found = brent(level, *bracket, xtol, rtol, maxiter, name == "brenth")
            return Found(x, count, max(count + 2 - is_found, 2), is_found)
        values = np.empty(2)
        for k in rolled(2):
            values[k] = level(ends[k])
        require_bracket(values[0], values[1])
        if name == "bisect":
            return iterations.bisection(level, bracket, (values[0], values[1]), xtol, rtol, maxiter)
        goal = {"end": ends[1], "xtol": xtol, "rtol": rtol, "maxiter": maxiter, **more}
        found = by_scipy(_scipys_in_bracket, [lambda x: level(x[0])], ends[:1], name=name, **goal)
        return Found(found.x[0], found.nit, found.nfev, found.success)

    return _root_results(residual, apart(search), name, disp)


def _bracketing(name: str) -> Function:
    def solver(
        f: Function,
        a: Array,
        b: Array,
        args: Any = (),
        xtol: float = _XTOL,
        rtol: float = _RTOL,
        maxiter: int = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        found = _in_bracket(name, f, a, b, args, disp, xtol, rtol, maxiter)
        return (found["root"], found) if full_output else found["root"]

    return solver


for _name in _BRACKETING[:-1]:
    implements_with_callback(getattr(optimize, _name))(_bracketing(_name))


@implements_with_callback(optimize.toms748)
def toms748(
    f: Function,
    a: Array,
    b: Array,
    args: Any = (),
    k: int = 1,
    xtol: float = _XTOL,
    rtol: float = _RTOL,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    def checked(x: Array, *extra: Any) -> Any:
        y = f(x, *extra)
        if np.ndim(y):
            raise Refusal("toms748 needs a function that returns a number", "index its result")
        return y

    found = _in_bracket("toms748", checked, a, b, args, disp, xtol, rtol, maxiter, k=k)
    return (found["root"], found) if full_output else found["root"]


def _from_a_guess(
    func: Function,
    x0: Array,
    x1: Array | None,
    args: Any,
    fprime: Function | None,
    fprime2: Function | None,
    disp: bool,
    xtol: float = 1.48e-8,
    rtol: float = 0.0,
    maxiter: int = 50,
) -> Result:
    if xtol <= 0:
        raise ValueError(f"tol too small ({xtol:g} <= 0)")
    if maxiter < 1:
        raise ValueError("maxiter must be greater than 0")

    def residual(x: Array) -> Array:
        value = func(x, *args)
        if np.ndim(value) > 0:  # SciPy's root takes that shape, unless the guess was right
            raise Refusal(
                "from a guess that is one number, withgrad needs the function to give one number",
                "return its .item(), or put the guess in an array",
            )
        return number(value)

    start, goal = stop(number(x0)), (xtol, rtol, maxiter)
    slope, bend = _constant(fprime, args), _constant(fprime2, args)

    def level(x: float) -> float:
        return probes.constant(residual, x)  # type: ignore[no-any-return]

    def search() -> Found:
        if slope is not None:
            return iterations.newton(level, slope, bend, start, *goal)
        second = None if x1 is None else stop(number(x1))
        return iterations.secant(level, start, second, *goal)

    name = "secant" if fprime is None else "newton" if fprime2 is None else "halley"
    return _root_results(residual, apart(search), name, disp)


def _scipys_newton(functions: Any, start: Array, **goal: Any) -> Any:
    derivatives = dict(zip(("fprime", "fprime2"), functions[1:]))
    return {"x": optimize.newton(functions[0], start, **derivatives, **goal)}


def _independent_roots(residual: Function, roots: Array, name: str) -> Array:
    found = implicit(residual, roots, False, Elementwise)
    if probes.varies(found):
        scales = np.sqrt(2.0 + np.arange(len(roots)))
        slopes = np.zeros((2, len(roots)))
        for k in rolled(2):
            slopes[k] = stop(apart(lambda: jvp(residual, (roots,), (scales**k,))[1]))  # noqa: B023
        if np.any(np.abs(slopes[1] / scales - slopes[0]) > 1e-6 * np.abs(slopes[0])):
            raise Refusal(
                f"withgrad needs each of these equations of {name} to have its own unknown",
                "use fsolve",
            )
    return found


def _flattened(function: Function, shape: tuple[int, ...], args: Any) -> Function:
    return lambda x: np.ravel(np.broadcast_to(function(x.reshape(shape)[()], *args), shape))


@implements_with_callback(optimize.newton)
def newton(
    func: Function,
    x0: Array,
    fprime: Function | None = None,
    args: Any = (),
    tol: float = 1.48e-8,
    maxiter: int = 50,
    fprime2: Function | None = None,
    x1: Array | None = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    shape = np.shape(x0)
    if not shape:
        found = _from_a_guess(func, x0, x1, args, fprime, fprime2, disp, tol, rtol, maxiter)
        return (found["root"], found) if full_output else found["root"]
    if full_output:
        raise Refusal("withgrad does not support newton's `full_output` for an array of guesses")
    given = [func] if fprime is None else [func, fprime, fprime2][: 2 + (fprime2 is not None)]
    functions = [_flattened(function, shape, args) for function in given]  # type: ignore[arg-type]
    goal = {"tol": tol, "maxiter": maxiter, "rtol": rtol, "disp": disp}
    roots = by_scipy(_scipys_newton, functions, vector(x0), **goal).x
    return _independent_roots(functions[0], roots, "newton").reshape(shape)


@implements_with_callback(optimize.root_scalar)
def root_scalar(
    f: Function,
    args: Any = (),
    method: str | None = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Array | None = None,
    x1: Array | None = None,
    xtol: float | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    options: dict[str, Any] | None = None,
) -> Result:
    extra, given = as_tuple(args), {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}
    goal = {key: value for key, value in {**given, **(options or {})}.items() if value is not None}
    if fprime is True or fprime2 is True:  # `f` gives them with its value
        fprime, fprime2 = part(f, 1), part(f, 2) if fprime2 is True else fprime2
        f = part(f, 0)
    name = method.lower() if method else "brentq" if bracket is not None else None
    if name in _BRACKETING:
        if bracket is None:
            raise ValueError(f"Bracket needed for {method}")
        return _in_bracket(name, f, bracket[0], bracket[1], extra, False, **goal)  # type: ignore[arg-type]
    if name not in (None, "newton", "halley", "secant"):
        raise ValueError(f"Unknown solver {name}")
    if x0 is None:
        raise ValueError(
            "Unable to select a solver as neither bracket nor starting point provided."
        )
    if name == "halley" and not (fprime and fprime2):
        raise ValueError("fprime and fprime2 must be specified for halley")
    if name == "secant" or (name is None and not fprime and x1 is not None):
        return _from_a_guess(f, x0, x1, extra, None, None, False, **goal)
    bend = fprime2 if fprime and fprime2 and name != "newton" else None
    slope = fprime or (lambda x, *_: iterations.forward_difference(_scalar(f, extra), x))
    return _from_a_guess(f, x0, None, extra, slope, bend, False, **goal)


def _scipys_root(functions: Any, start: Array, **settings: Any) -> Any:
    return optimize.root(functions[0], start, jac=(*functions, None)[1], **settings)


def _system(functions: list[Function], start: Array, is_plain: bool, **settings: Any) -> Outcome:
    """Where Newton's method closes in from the very start, SciPy's default finds the same root."""
    x, count = start.copy(), 0
    if is_plain:
        with np.errstate(all="ignore"):
            count = apart(lambda: iterations.contraction(functions[0], x))
    found = Outcome(x, True, 1, count, count, message_of(True))
    if not is_plain or seldom(count == 0):
        found = by_scipy(_scipys_root, functions, start, **constants(settings))
    return Outcome(implicit(functions[0], found.x, found.success, Dense), *found[1:])


@implements_with_callback(optimize.root)
def root(
    fun: Function,
    x0: Array,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: float | None = None,
    *,
    options: dict[str, Any] | None = None,
) -> Result:
    extra, shape = as_tuple(args), (-1,) if method.lower() in ("hybr", "lm") else np.shape(x0)
    fun, jac = (part(fun, 0), part(fun, 1)) if jac is True else (fun, jac)
    functions = [lambda x: vector(fun(x.reshape(shape), *extra))]
    functions += [lambda x: np.atleast_2d(jac(x, *extra))] if jac else []
    is_plain = method.lower() == "hybr" and not options
    found = _system(functions, stop(vector(x0)), is_plain, method=method, tol=tol, options=options)
    fields = {**found._asdict(), "x": found.x.reshape(shape)}
    return Result(**fields, fun=functions[0](found.x).reshape(shape), method=method)


@implements_with_callback(optimize.fsolve)
def fsolve(
    func: Function,
    x0: Array,
    args: Any = (),
    fprime: Function | None = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: float = 1.49012e-8,
    maxfev: int = 0,
    band: Any = None,
    epsfcn: float | None = None,
    factor: float = 100,
    diag: Any = None,
) -> Any:
    extra = as_tuple(args)
    functions = [lambda x: vector(func(x, *extra))]
    functions += [] if fprime is None else [lambda x: np.atleast_2d(fprime(x, *extra))]
    options = {"col_deriv": col_deriv, "xtol": xtol, "maxfev": maxfev, "band": band}
    options |= {"eps": epsfcn, "factor": factor, "diag": diag}
    is_plain = maxfev == 0 and factor == 100 and diag is None
    found = _system(functions, stop(vector(x0)), is_plain, options=options)
    if full_output:
        details = {"nfev": found.nfev, "fvec": functions[0](found.x)}
        return found.x, details, found.status, found.message
    if seldom(not found.success):
        warnings.warn(found.message, RuntimeWarning, stacklevel=2)
    return found.x


@implements_with_callback(optimize.fixed_point)
def fixed_point(
    func: Function,
    x0: Array,
    args: Any = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Array:
    is_accelerated = {"del2": True, "iteration": False}[method]
    start = stop(vector(x0)).reshape(np.shape(x0))
    first = apart(lambda: probes.constant(lambda x: np.asarray(func(x, *args)), start.copy()))
    start = start + np.zeros(first.shape)  # one number may start many equations
    shape = start.shape
    step, x = _flattened(func, shape, args), vector(start)
    is_found = apart(lambda: iterations.fixed_point(step, x, xtol, maxiter, is_accelerated))
    if not is_found:
        raise RuntimeError(f"Failed to converge after {maxiter} iterations, value is {x}")
    if len(x) > _LARGEST_DENSE:
        return _independent_roots(lambda y: step(y) - y, x, "fixed_point").reshape(shape)
    return implicit(lambda y: step(y) - y, x, True, Dense).reshape(shape)[()]


takes_complex(*[getattr(optimize, _name) for _name in _BRACKETING])
takes_complex(optimize.newton, optimize.root_scalar, optimize.root, optimize.fsolve)
takes_complex(optimize.fixed_point)
