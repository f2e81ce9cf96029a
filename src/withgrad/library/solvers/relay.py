"""Lets one of SciPy's own solvers search, on functions that only the caller can evaluate.

The solver runs in a thread that takes turns with the caller, and hands it each point in place of
calling a function. So compiled code finds just what SciPy finds, by every method and option.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from withgrad.library.solvers.implicit import apart
from withgrad.ops import core, probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop
from withgrad.ops.primitive import Primitive

Function = Callable[[Array], Array]
Solver = Callable[..., Any]  # of the functions, the start and some settings; gives its result
# A turn is these numbers, then a point. The request is a function's number, or one of two more.
_TICKET, _REQUEST, _SUCCESS, _STATUS, _ITERATIONS, _CALLS, _MESSAGE, _POINT = range(8)
_BEGIN, _END = -1, -2
_DEEPEST = 16  # searches inside one another; any older was left behind by an error
_tickets = itertools.count(1)
_messages: list[str] = []


class Outcome(NamedTuple):
    x: Array
    success: bool
    status: int
    nit: int
    nfev: int
    message: str


class _Abandoned(BaseException):
    pass


class _Search:
    """Its thread holds only the queues, and ends when this is dropped."""

    def __init__(self, *problem: Any) -> None:
        self.turns: SimpleQueue[Array | BaseException] = SimpleQueue()
        self.answers: SimpleQueue[Array | None] = SimpleQueue()
        work = (_work, self.turns, self.answers, *problem)
        threading.Thread(target=contextvars.Context().run, args=work, daemon=True).start()

    def __del__(self) -> None:
        self.answers.put(None)


def _work(
    turns: SimpleQueue[Array | BaseException],
    answers: SimpleQueue[Array | None],
    solver: Solver,
    count: int,
    start: Array,
    settings: dict[str, Any],
) -> None:
    def asking(request: int) -> Function:
        def function(x: Array) -> Array:
            turn = np.zeros(_POINT + len(start))
            turn[_REQUEST], turn[_POINT:] = request, x
            turns.put(turn)
            if (answer := answers.get()) is None:
                raise _Abandoned
            return answer

        return function

    try:
        found = solver([asking(k) for k in range(count)], start, **settings)
        if (message := str(found.get("message"))) not in _messages:
            _messages.append(message)
        numbers = [found.get(name, 0) for name in ("success", "status", "nit", "nfev")]
        turns.put(np.array([0, _END, *numbers, _messages.index(message), *np.ravel(found["x"])]))
    except BaseException as error:
        turns.put(error)


class _Open(threading.local):
    def __init__(self) -> None:
        self.searches: dict[float, _Search] = {}


_open = _Open()


def _next_turn(last: Array, answer: Array, solver: Solver, count: int, settings: Any) -> Array:
    searches, ticket = _open.searches, last[_TICKET]
    if last[_REQUEST] == _BEGIN:
        ticket, search = next(_tickets), _Search(solver, count, np.array(answer), settings)
    else:
        search = searches.pop(ticket)
        search.answers.put(np.array(answer)[()])
    turn = search.turns.get()
    if isinstance(turn, BaseException):
        raise turn
    if turn[_REQUEST] != _END:
        turn[_TICKET], searches[ticket] = ticket, search
    if len(searches) > _DEEPEST:
        del searches[next(iter(searches))]
    return turn


_turn = Primitive(_next_turn, result=lambda last, answer, **_: np.empty(len(last)), can_fail=False)


def _floats(function: Function, x: Array) -> Array:
    return np.asarray(function(x), float)


def by_scipy(
    solver: Solver, functions: Sequence[Function], start: Array, **settings: Any
) -> Outcome:
    """What `solver(functions, start, **settings)` finds, from a vector. All of it is constant."""

    def search() -> Array:
        turn = np.zeros(_POINT + len(start))
        turn[_REQUEST] = _BEGIN
        fixed = {"solver": solver, "count": len(functions), "settings": settings}
        while turn[_REQUEST] != _END:
            request = turn[_REQUEST]
            if request == _BEGIN:
                turn[:] = _turn(turn, stop(start), **fixed)
            for k, function in enumerate(functions):
                if request == k:
                    answer = probes.constant(
                        functools.partial(_floats, function), turn[_POINT:].copy()
                    )
                    turn[:] = _turn(turn, answer, **fixed)
        return turn

    turn = apart(search)
    success, which = bool(turn[_SUCCESS]), int(turn[_MESSAGE])
    message = _messages[which] if core.known(which) else message_of(success)
    counts = [int(turn[k]) for k in (_STATUS, _ITERATIONS, _CALLS)]
    return Outcome(turn[_POINT:].copy(), success, counts[0], counts[1], counts[2], message)


def message_of(success: bool) -> str:
    return "The solution converged." if success else "The solver did not converge."
