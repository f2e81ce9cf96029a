"""Stand-ins for `solve_ivp` and `odeint`.

The steps are chosen first, as constants. If anything is tracked they are then taken again, in a
plain loop with no rejections, and that is all that the derivative sees.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate

from withgrad.errors import Refusal
from withgrad.library.complex.forms import takes_complex
from withgrad.library.solvers.implicit import Elementwise, implicit
from withgrad.library.solvers.jumps import Switches
from withgrad.library.solvers.paths import EPS, Event, Field, Log, Path, Pieces, Problem, at, shown
from withgrad.library.solvers.radau import Radau
from withgrad.library.solvers.results import Result
from withgrad.library.solvers.runge_kutta import TABLEAUS, Explicit
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, stop
from withgrad.ops.hints import is_dear, seldom
from withgrad.ops.registry import implements_with_callback

_STIFF = ("Radau", "BDF", "LSODA")
_NAMES = {getattr(integrate, name): name for name in (*TABLEAUS, *_STIFF)}
_REACHED = "The solver successfully reached the end of the integration interval."
_STOPPED = "A termination event occurred."
_FAILED = integrate.OdeSolver.TOO_SMALL_STEP
_EXCESS_WORK = "Excess work done on this call (perhaps wrong Dfun type)."
_SHORTEST_SPAN = 1e-9  # stands in for none at all, so that a derivative in time has a step
_STEPS_FOR_ONE_OF_ODEINT = 20  # whose methods are of higher order


def _solve(problem: Problem, name: str) -> tuple[Log, Path]:
    """LSODA's way is to be explicit unless the problem proves stiff. Here it then starts again."""
    is_switching, name = name == "LSODA", "RK45" if name == "LSODA" else name
    method = Explicit(problem, TABLEAUS[name], is_switching) if name in TABLEAUS else Radau(problem)
    start, end = np.float64(stop(problem.start)), np.float64(stop(problem.end))
    if end == start:
        end = start + _SHORTEST_SPAN * max(abs(start), 1.0)
    log = Log(problem, end, method.degree)
    carrier = Pieces(start, problem.state, method.degree, problem.sign)
    switches = Switches(
        "the right-hand side",
        "solve up to that place and start again from there; an event can find it",
        lambda x: problem.field(problem.start + x, problem.state + x),
        np.float64(0),
    )

    def follow(method: Explicit | Radau, is_last_resort: bool) -> bool:
        is_tracked = probes.aside(lambda: method.choose_steps(log))
        is_tracked = is_tracked | probes.varies(problem.start) | probes.varies(problem.end)
        if (is_tracked | switches.are_possible) & (is_last_resort or log.is_complete):
            t, y = problem.start, problem.state
            memory = method.first_memory(t)
            carrier.expect_more()
            for k in range(1, len(log.mesh)):
                later = problem.end if log.mesh[k] == stop(problem.end) else log.mesh[k]
                y, memory, piece = method.repeat(k, t, later - t, y, memory)
                if switches.are_possible or switches.may_have_poles:
                    _cross(switches, problem, t, later, piece)
                if log.is_kept[k]:
                    carrier.add(t, later, switches.guarded(piece))
                t = later
        return is_tracked

    is_tracked = follow(method, not is_switching)
    if is_switching and is_dear(not log.is_complete):
        log.forget(end)
        is_tracked = follow(Radau(problem), True)
    # No derivative of a solution that failed is to be believed.
    trust = 1.0 if log.is_complete else np.nan
    return log, Path(log.pieces, carrier, is_tracked, trust, problem.is_complex)


def _cross(switches: Switches, problem: Problem, t: Array, later: Array, piece: Array) -> None:
    def slope(x: float) -> Array:
        return problem.field(t + x * (later - t), at(piece, x))

    def slope_on_chord(x: float) -> Array:  # which may be asked for far beyond a very short step
        ends = stop(problem.start), stop(problem.end)
        now, inside = t + x * (later - t), np.clip(x, 0.0, 1.0)
        now = graft(np.clip(stop(now), np.minimum(*ends), np.maximum(*ends)), now)
        y = at(piece, inside)
        return problem.field(now, y if x == inside else y + (x - inside) * np.sum(piece[1:], 0))

    if switches.are_possible:
        probes.aside(lambda: switches.cross(slope, 0.0, 1.0))
    if switches.may_have_poles:
        rounding = EPS * np.abs(stop(later)) / (np.abs(stop(later - t)) + 1e-300)
        probes.aside(lambda: switches.sound(slope_on_chord, 1.0, 1.0, np.fmin(rounding, 1.0)))


def _initial_state(y0: Any) -> Array:
    state = np.asarray(y0)
    if state.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    state = np.concatenate([state.real, state.imag]) if np.iscomplexobj(state) else state
    return state.astype(float)


def _field(function: Field, is_vectorized: bool = False, is_complex: bool = False) -> Field:
    def field(t: Array, y: Array) -> Array:
        given = shown(y, is_complex)
        slope = np.empty_like(given)
        slope[:] = np.ravel(function(t, given[:, None].copy() if is_vectorized else given.copy()))
        return np.concatenate([slope.real, slope.imag]) if is_complex else slope

    return field


def _tolerances(rtol: Any, atol: Any, count: int, is_complex: bool = False) -> tuple[Array, Array]:
    rtol, atol = stop(np.asarray(rtol, float)), stop(np.asarray(atol, float))
    rtol, atol = [np.tile(x, 2) if is_complex and x.ndim else x for x in (rtol, atol)]
    if atol.ndim > 0 and atol.shape != (count,):
        raise ValueError("`atol` has wrong shape.")
    if np.any(atol < 0):
        raise ValueError("`atol` must be positive.")
    return np.maximum(rtol, 100 * EPS), atol


def _event(function: Callable[..., Any], args: Sequence[Any], is_complex: bool) -> Event:
    most = getattr(function, "terminal", None) or np.inf
    if most != np.inf and (int(most) != most or most < 0):
        raise ValueError(
            "The `terminal` attribute of each event must be a boolean or positive integer."
        )
    direction = getattr(function, "direction", 0)
    return Event(
        lambda t, y: np.ravel(function(t, shown(y, is_complex), *args))[0], direction, most
    )


def _times_of(event: Event, hits: list[float], path: Path, sign: float, last: float) -> Array:
    count = len(hits) - (len(hits) > 0 and sign * hits[-1] > sign * last)  # another came first
    times = np.empty(count)
    for k in range(count):
        times[k] = implicit(
            lambda t: event.function(t, path.rows(np.array([t]))[0]), hits[k], True, Elementwise
        )
    return times


@implements_with_callback(integrate.solve_ivp)
def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = np.inf,
    min_step: Any = 0.0,
    jac: Any = None,
    jac_sparsity: Any = None,
    lband: Any = None,
    uband: Any = None,
) -> Result:
    """`min_step`, and what is given about the Jacobian, could only save time, and go unused."""
    name = method if isinstance(method, str) else _NAMES.get(method)
    if name is None:
        raise Refusal("solve_ivp's `method` is a class of your own", "name one of SciPy's")
    if name not in TABLEAUS and name not in _STIFF:
        raise ValueError(f"`method` must be one of {[*TABLEAUS, *_STIFF]} or OdeSolver class.")
    extra, state = () if args is None else tuple(args), _initial_state(y0)
    if not np.all(np.isfinite(stop(state))):
        raise ValueError("All components of the initial state `y0` must be finite.")
    is_complex = np.iscomplexobj(np.asarray(y0))
    if is_complex and name in ("Radau", "LSODA"):
        raise ValueError("`y0` is complex, but the chosen solver does not support complex values.")
    start, end = [np.float64(t) for t in t_span]
    sign = 1.0 if stop(end) >= stop(start) else -1.0
    times = np.empty(0) if t_eval is None else np.asarray(t_eval, float)
    _check_times(stop(times), stop(start), stop(end), sign)
    if first_step is not None and not 0 < stop(first_step) <= abs(stop(end) - stop(start)):
        raise ValueError("`first_step` must be positive, and within the bounds.")
    if stop(max_step) <= 0:
        raise ValueError("`max_step` must be positive.")
    watched = () if events is None else (events,) if callable(events) else tuple(events)
    problem = Problem(
        _field(lambda t, y: fun(t, y, *extra), vectorized, is_complex),
        *(start, end, state, sign, stop(times)),
        t_eval is None or dense_output or events is not None,
        tuple([_event(function, extra, is_complex) for function in watched]),
        *_tolerances(rtol, atol, len(state), is_complex),
        first_step=0.0 if first_step is None else stop(first_step),
        max_step=stop(max_step),
        barriers=np.empty(0),
        most_steps=np.inf,
        is_complex=is_complex,
    )
    log, path = _solve(problem, name)
    has_failed = not (log.is_complete or log.is_repeat)
    last = log.mesh[-1] if has_failed else log.end
    t_events = [_times_of(*pair, path, sign, last) for pair in zip(problem.events, log.hits)]
    if t_eval is None:
        times = path.ts
        if not has_failed:
            times[-1] = end
        times[0] = start
        for event, hits in zip(problem.events, t_events):
            if len(hits) >= event.most:
                times[-1] = hits[-1]
    else:
        times = times[: np.count_nonzero(sign * stop(times) <= sign * last)].copy()
    return Result(
        t=times,
        y=path(times),
        sol=path if dense_output else None,
        t_events=None if events is None else t_events,
        y_events=None if events is None else [path(hits).T for hits in t_events],
        nfev=int(log.work[0]),
        njev=int(log.work[1]),
        nlu=int(log.work[2]),
        status=-1 if has_failed else int(log.is_stopped),
        message=_FAILED if has_failed else _STOPPED if log.is_stopped else _REACHED,
        success=not has_failed,
    )


def _check_times(times: Array, start: float, end: float, sign: float) -> None:
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    if np.any(sign * times < sign * start) or np.any(sign * times > sign * end):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if np.any(sign * np.diff(times) <= 0):
        raise ValueError("Values in `t_eval` are not properly sorted.")


@implements_with_callback(integrate.odeint)
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    hmin: Any = 0.0,
    *,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Array | tuple[Array, Result]:
    """After a failure, the rows that were not reached hold NaN."""
    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")
    if np.iscomplexobj(np.asarray(y0)):
        raise TypeError("Cannot cast a complex `y0` to float64; solve_ivp takes one.")
    state, times = _initial_state(np.atleast_1d(y0)), np.atleast_1d(np.asarray(t, float))
    sign = 1.0 if stop(times[-1]) >= stop(times[0]) else -1.0
    if np.any(sign * np.diff(stop(times)) < 0):
        raise ValueError(
            "The values in t must be monotonically increasing or monotonically decreasing; "
            "repeated values are allowed."
        )
    rtol, atol = [np.sqrt(EPS) if x is None else x for x in (rtol, atol)]
    problem = Problem(
        _field(lambda t, y: func(t, y, *args) if tfirst else func(y, t, *args)),
        *(times[0], times[-1], state, sign, stop(times), False, ()),
        *_tolerances(rtol, atol, len(state)),
        *(abs(stop(h0)), stop(hmax) if stop(hmax) > 0 else np.inf),
        np.empty(0) if tcrit is None else stop(np.atleast_1d(np.asarray(tcrit, float))),
        _STEPS_FOR_ONE_OF_ODEINT * (mxstep or 500),
    )
    log, path = _solve(problem, "LSODA")
    if seldom(not log.is_complete):
        warnings.warn(_EXCESS_WORK, integrate.ODEintWarning, stacklevel=2)
    rows = path.rows(times)
    is_reached = sign * stop(times) <= sign * log.mesh[-1]
    rows = graft(np.where(is_reached[:, None], stop(rows), np.nan), rows)
    if not full_output:
        return rows
    return rows, Result(message="Integration successful." if log.is_complete else _EXCESS_WORK)


takes_complex(integrate.solve_ivp, integrate.odeint)
