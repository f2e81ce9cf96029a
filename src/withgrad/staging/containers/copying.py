"""`copy.copy` and `copy.deepcopy` of staged values."""

from __future__ import annotations

from typing import Any

from withgrad.errors import CompileError
from withgrad.staging import prelude
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import now
from withgrad.staging.control.branches import distribute
from withgrad.staging.heap import rebuilt, state_of
from withgrad.staging.interpreter.objects import call, refuse_foreign, special_method
from withgrad.staging.numeric import arrays
from withgrad.staging.values import Array, Complex, Either, Rng, Staged


def shallow(x: Staged) -> Any:
    if special_method(x, "__copy__"):
        return call(special_method(x, "__copy__"))
    if type(x) is list:
        return call(list, x)
    if isinstance(x, prelude.StandIn):  # its lists are part of it
        return deep(x)
    return _copy(x, lambda part: part)


def deep(x: Staged, memo: dict[int, Any] | None = None) -> Any:
    done = {} if memo is None else memo
    if type(x) is Either:
        return distribute(deep, x)
    if id(x) not in done:
        if special_method(x, "__deepcopy__"):
            done[id(x)] = call(special_method(x, "__deepcopy__"), now.heap.born({}))
        elif stored_of(x):
            done[id(x)] = call(prelude.deep_copies, x)
        else:
            done[id(x)] = _copy(x, lambda part: deep(part, done))
    return done[id(x)]


def _copy(x: Staged, of_part: Any) -> Any:
    if type(x) is Complex:
        return Complex(*map(shallow, x.parts))
    if type(x) is Array:
        return arrays.cast(x, x.dtype)
    if id(x) in now.heap.births or isinstance(x, tuple):
        return rebuilt(type(x), {key: of_part(part) for key, part in state_of(x).items()}, x)
    if type(x) is Rng:
        raise CompileError("compiled code cannot copy a random generator", "copy it outside")
    if not callable(x) or special_method(x, "__call__"):
        refuse_foreign(x)
    return x
