"""Stand-ins for the functions of `scipy.optimize` that find minima. SciPy itself searches."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from withgrad.derivatives import jacobian
from withgrad.errors import Refusal
from withgrad.library.complex.forms import takes_complex
from withgrad.library.solvers.optimality import Box, Constraints, minimum
from withgrad.library.solvers.relay import by_scipy
from withgrad.library.solvers.results import Result, as_tuple, constants, number, part, vector
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop
from withgrad.ops.probes import arity
from withgrad.ops.registry import implements_with_callback

Function = Callable[..., Any]
_IGNORING_BOUNDS = "bfgs cg newton-cg dogleg trust-ncg trust-exact trust-krylov".split()
_CONSTRAINED = ("slsqp", "cobyla", "cobyqa", "trust-constr")
_LOSSES: dict[str, Callable[[Array], Array]] = {  # of a squared residual
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1.0)) - 1),
    "cauchy": lambda z: np.log1p(z),
    "arctan": lambda z: np.arctan(z),
}


def _box(ends: Any, count: int) -> Box:
    """From a `Bounds`, or its two ends."""
    low, high = (ends.lb, ends.ub) if isinstance(ends, optimize.Bounds) else ends
    return Box(np.asarray(low, float) * np.ones(count), np.asarray(high, float) * np.ones(count))


def _box_of_pairs(bounds: Any, count: int) -> Box | None:
    if bounds is None or isinstance(bounds, optimize.Bounds):
        return None if bounds is None else _box(bounds, count)
    lows = [-np.inf if low is None else number(low) for low, _ in bounds]
    return _box((lows, [np.inf if high is None else number(high) for _, high in bounds]), count)


def _with(function: Function, args: tuple[Any, ...]) -> Function:
    return lambda x: function(x, *args)


def _scipys_minimize(
    functions: Any, start: Array, roles: Any, kinds: Any, box: Any, **settings: Any
) -> Any:
    given = dict(zip(roles, functions))
    constraints = [
        {"type": kind, "fun": given.pop(f"fun{k}"), "jac": given.pop(f"jac{k}", None)}
        for k, kind in enumerate(kinds)
    ]
    constraints = [{key: x for key, x in entry.items() if x} for entry in constraints]
    bounds = None if box is None else optimize.Bounds(*box)
    return optimize.minimize(x0=start, bounds=bounds, constraints=constraints, **settings | given)


@implements_with_callback(optimize.minimize)
def minimize(
    fun: Function,
    x0: Array,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    *,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    options: dict[str, Any] | None = None,
) -> Result:
    if np.ndim(x0) > 1:
        raise ValueError("'x0' must only have one dimension.")
    if callable(method):
        raise Refusal("minimize's `method` is a function of your own", "name one of SciPy's")
    extra, start = as_tuple(args), stop(vector(x0))
    fun, jac = (part(fun, 0), part(fun, 1)) if jac is True else (fun, jac)
    given = {"fun": lambda x: number(fun(x, *extra))}
    settings = {"method": method, "tol": tol, "options": options}
    for name, value in ("jac", jac), ("hess", hess):
        if callable(value):
            given[name] = _with(value, extra)
        else:
            settings[name] = value
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    for k, entry in enumerate(listed):
        if not isinstance(entry, dict):
            raise Refusal(
                "withgrad supports minimize's `constraints` only as dicts",
                "write each as {'type': 'eq' or 'ineq', 'fun': ...}",
            )
        for name in ("fun", "jac"):
            if entry.get(name) is not None:
                given[f"{name}{k}"] = _with(entry[name], entry.get("args", ()))
    kinds, box = (
        tuple([entry["type"].lower() for entry in listed]),
        _box_of_pairs(bounds, len(start)),
    )
    settings = constants({**settings, "box": None if box is None else (box.low, box.high)})
    roles = tuple(given)
    found = by_scipy(
        _scipys_minimize, [*given.values()], start, roles=roles, kinds=kinds, **settings
    )
    heeded = None  # SciPy has warned of what its method ignores
    if kinds and (method is None or method.lower() in _CONSTRAINED):
        heeded = Constraints([given[f"fun{k}"] for k in range(len(kinds))], kinds, found.x)
    box = None if method is not None and method.lower() in _IGNORING_BOUNDS else box
    x = minimum(given["fun"], found.x, found.success, box, heeded)
    return Result(**{**found._asdict(), "x": x}, fun=given["fun"](x))


def _scipys_minimize_scalar(functions: Any, start: Array, **settings: Any) -> Any:
    return optimize.minimize_scalar(functions[0], **settings)


@implements_with_callback(optimize.minimize_scalar)
def minimize_scalar(
    fun: Function,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
) -> Result:
    if callable(method):
        raise Refusal("minimize_scalar's `method` is a function of your own", "name one of SciPy's")
    extra = as_tuple(args)

    def objective(x: Array) -> Array:
        return number(fun(x[0], *extra))

    settings = {"bracket": bracket, "bounds": bounds, "method": method, "tol": tol}
    settings = constants({**settings, "options": options})
    found = by_scipy(_scipys_minimize_scalar, [objective], np.zeros(1), **settings)
    x = minimum(objective, found.x, found.success, None if bounds is None else _box(bounds, 1))
    least = fun(x[0], *extra)
    if np.ndim(least) > 0:  # SciPy gives `x` the shape of the function's value
        return Result(**{**found._asdict(), "x": x.reshape(np.shape(least))}, fun=least)
    return Result(**{**found._asdict(), "x": x[0]}, fun=number(least))


def _scipys_least_squares(functions: Any, start: Array, **settings: Any) -> Any:
    return optimize.least_squares(x0=start, **settings | dict(zip(("fun", "jac"), functions)))


def _cost(residuals: Function, loss: Any, scale: Array) -> Function:
    if callable(loss):
        raise Refusal("withgrad does not support a function as the `loss`", "name one of SciPy's")
    return lambda x: 0.5 * scale**2 * np.sum(_LOSSES[loss]((residuals(x) / scale) ** 2))


@implements_with_callback(optimize.least_squares)
def least_squares(
    fun: Function,
    x0: Array,
    jac: Any = "2-point",
    bounds: Any = (-np.inf, np.inf),
    method: str = "trf",
    ftol: float | None = 1e-8,
    xtol: float | None = 1e-8,
    gtol: float | None = 1e-8,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: Array = 1.0,
    diff_step: Any = None,
    tr_solver: str | None = None,
    *,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
) -> Result:
    start, named = stop(vector(x0)), kwargs or {}
    box = _box(bounds, len(start))

    def residuals(x: Array) -> Array:
        found = fun(x, *args, **named)
        if np.ndim(found) > 1:
            raise ValueError("`fun` must return at most 1-d array_like.")
        return vector(found)

    cost = _cost(residuals, loss, f_scale)
    functions = [residuals, *([lambda x: jac(x, *args, **named)] if callable(jac) else [])]
    settings = {"jac": None if callable(jac) else jac, "bounds": (box.low, box.high)}
    settings |= {"method": method, "ftol": ftol, "xtol": xtol, "gtol": gtol, "x_scale": x_scale}
    settings |= {"loss": loss, "f_scale": f_scale, "diff_step": diff_step, "tr_solver": tr_solver}
    settings |= {"max_nfev": max_nfev, "verbose": verbose}
    found = by_scipy(_scipys_least_squares, functions, start, **constants(settings))
    x = minimum(cost, found.x, found.success, box)
    more = {"jac": jacobian(residuals)(x)} if loss == "linear" else {}
    fields = {name: getattr(found, name) for name in ("success", "status", "nfev", "message")}
    return Result(x=x, cost=cost(x), fun=residuals(x), **more, **fields)


def _scipys_curve_fit(functions: Any, start: Array, count: int, **settings: Any) -> Any:
    def model(_: None, *p: float) -> Array:
        return functions[0](np.array(p))

    try:
        found = optimize.curve_fit(model, None, np.zeros(count), start, **settings)[0]
    except RuntimeError as error:
        return {"x": start, "message": error}
    return {"x": found, "success": True}


def _first_guess(box: Box) -> Array:
    has_low, has_high = np.isfinite(box.low), np.isfinite(box.high)
    low, high = np.where(has_low, box.low, 0.0), np.where(has_high, box.high, 2.0)
    return np.where(has_low, np.where(has_high, (low + high) / 2, low + 1), high - 1)


@implements_with_callback(optimize.curve_fit)
def curve_fit(
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-np.inf, np.inf),
    method: str | None = None,
    *,
    maxfev: int | None = None,
    ftol: float | None = None,
    xtol: float | None = None,
    gtol: float | None = None,
) -> tuple[Array, Array]:
    if np.ndim(ydata) > 1:
        raise Refusal("withgrad's curve_fit needs a vector as `ydata`", "use np.ravel")
    y = vector(ydata)
    x = np.asarray(xdata, float) if isinstance(xdata, list | tuple | np.ndarray) else xdata
    if check_finite is not False and not np.all(np.isfinite(stop(y))):
        raise ValueError("array must not contain infs or NaNs")
    count = arity(f) - 1 if p0 is None else np.size(p0)
    if count < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    box, is_matrix = _box(bounds, count), sigma is not None and np.ndim(sigma) == 2
    scale = np.asarray(1.0 if sigma is None else sigma, float)
    scale = np.linalg.inv(np.linalg.cholesky(scale)) if is_matrix else 1 / scale

    def residuals(p: Array) -> Array:
        errors = vector(f(x, *p)) - y
        return scale @ errors if is_matrix else scale * errors

    settings = {"maxfev": maxfev, "ftol": ftol, "xtol": xtol, "gtol": gtol, "method": method}
    settings = {name: value for name, value in settings.items() if value is not None}
    start = stop(_first_guess(box) if p0 is None else vector(p0))
    settings = constants({**settings, "bounds": (box.low, box.high)})
    found = by_scipy(_scipys_curve_fit, [residuals], start, count=len(y), **settings)
    if not found.success:
        raise RuntimeError("Optimal parameters not found: the solver did not converge.")
    cost = _cost(residuals, "linear", 1.0)
    p = minimum(cost, found.x, True, box)
    slopes = jacobian(residuals)(p)
    information = slopes.T @ slopes
    if np.linalg.slogdet(stop(information))[0] > 0 and (absolute_sigma or len(y) > count):
        noise = 1.0 if absolute_sigma else 2 * cost(p) / (len(y) - count)
        return p, noise * np.linalg.inv(information)
    message = "Covariance of the parameters could not be estimated"
    warnings.warn(message, optimize.OptimizeWarning, stacklevel=2)
    return p, np.full((count, count), np.inf)


takes_complex(optimize.minimize, optimize.minimize_scalar, optimize.least_squares)
