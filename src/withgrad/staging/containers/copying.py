"""`copy.copy` and `copy.deepcopy` of staged values."""

from __future__ import annotations

import itertools
from typing import Any

from withgrad.errors import CompileError
from withgrad.ir.nodes import Node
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
    links: list[Node] = []
    result = _deep(x, {} if memo is None else memo, links)
    if links:
        now.builder.emit("note", tuple(links), attr="mirror")
    return result


def _arrays_in(x: Staged) -> list[Node]:
    """The buffers that hold an array, or the arrays in a list."""
    if stored := stored_of(x):
        return [buffer for buffer in stored.buffers if len(buffer.args) > 1]
    if type(x) is Either:
        return [buffer for option in x.options for buffer in _arrays_in(option)]
    if type(x) is Complex:
        return [buffer for part in x.parts for buffer in _arrays_in(part)]
    return [x.buffer] if type(x) is Array else []


def _deep(x: Staged, done: dict[int, Any], links: list[Node]) -> Any:
    if id(x) not in done:
        if type(x) is Either:
            done[id(x)] = distribute(deep, x)
        elif special_method(x, "__deepcopy__"):
            done[id(x)] = call(special_method(x, "__deepcopy__"), now.heap.born({}))
        elif stored_of(x):
            done[id(x)] = call(prelude.deep_copies, x)
        else:
            done[id(x)] = _copy(x, lambda part: _deep(part, done, links))
        for pair in itertools.product(_arrays_in(done[id(x)]), _arrays_in(x)):
            links += pair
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
