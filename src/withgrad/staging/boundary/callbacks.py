"""Calls from native code back into the interpreter: printing, raising, and opaque functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from withgrad.errors import CompileError, GuardFailed
from withgrad.ir.nodes import BOOL8, BUFFER, Callback, Value, is_constant, type_of
from withgrad.staging.boundary.rebuilding import Speller, is_unchanged
from withgrad.staging.boundary.watching import watched
from withgrad.staging.context import (
    Raised,
    fail_unless,
    if_caught,
    is_caught_here,
    now,
    require,
)
from withgrad.staging.heap import state_of
from withgrad.staging.values import (
    UINT64,
    Array,
    Complex,
    Deferred,
    Rng,
    allocate,
    python_type,
    require_held,
    whole,
)

_LARGEST_COPIED = 4096  # elements; a view of more is made sooner than a copy


def _is_small(array: Array) -> bool:
    return is_constant(array.extents) and math.prod(array.extents) <= _LARGEST_COPIED


class _Arguments(Speller):
    def __init__(self, copies: bool) -> None:
        super().__init__()
        self.values: list[Value] = []
        self.copies = copies

    def number(self, value: Value) -> str:
        self.values.append(value)
        return f"values[{len(self.values) - 1}]"

    def array(self, array: Array) -> str:
        if not (self.copies or array.is_whole or array.buffer.attr.growable or _is_small(array)):
            return self.view(self.number(array.read().buffer), array)
        # The user's code might keep an array, whose memory belongs to the native call.
        return self.number(whole(array)) + (".copy()" if self.copies else "")

    def reach(self, path: str) -> str:
        return path if path in now.inputs.constants else f"run.objects[{now.inputs.keep(path)}]"

    def original(self, value: Any, path: str) -> str | None:
        return self.reach(path) if type(value) is not Array and self.is_current(value) else None

    def is_current(self, value: Any) -> bool:
        """Whether the caller's own object shows what the program has made of it."""
        initial = self.initial_states.get(id(value))
        if initial is not None and not is_unchanged(value, initial):
            return False
        if initial is not None or isinstance(value, tuple):
            return all(map(self.is_current, state_of(value).values()))
        if type(value) is Complex:
            return all(map(self.is_current, value.parts))
        if type(value) is Array:  # native code works in the caller's memory, or else in a copy
            return any(a.buffer is value.buffer and a.memory for a in now.inputs.arrays)
        return type(value) is not Rng

    def function(self, expression: str) -> Callable[..., Any]:
        return eval(f"lambda run, *values: {expression}", now.inputs.constants)  # type: ignore[no-any-return]


class _Changes(_Arguments):
    def original(self, value: Any, path: str) -> str:
        return self.reach(path)


def publish_changes() -> None:
    """Hands the caller the changes made so far to attributes, containers and globals."""
    arguments = _Changes(True)
    changes = arguments.changes()
    if changes:
        now.inputs.published.update(changes)
        update = arguments.function(f"[{', '.join(call for _, call in changes.values())}]")
        now.builder.emit(
            "call", tuple(arguments.values), attr=Callback(update, 0, False, "changes")
        )


def prepare(value: Any, copies: bool) -> tuple[Callable[..., Any], list[Value]]:
    arguments = _Arguments(copies)
    return arguments.function(arguments.spell(value)), arguments.values


def raise_at_run_time(raised: Raised) -> None:
    exception = raised.exception
    if exception is None:
        return
    if instead := if_caught(python_type(exception)):
        now.builder.check(False, instead)
        return
    if type(exception) is not Deferred:  # each call gets a fresh one
        exception = Deferred(type(exception), _copy_of_exception, (exception,))
    kept = len(now.inputs.kept)
    make, values = prepare(exception, True)
    if len(now.inputs.kept) == kept and all(type_of(value) is not BUFFER for value in values):
        check = now.builder.check if raised.is_published else fail_unless
        check(False, lambda *found: make(None, *found), *values)
        return
    if not raised.is_published:
        publish_changes()

    def throw(run: Any, *found: Any) -> None:
        raise make(run, *found)

    now.builder.emit("call", tuple(values), attr=Callback(throw, 0, False, "raise"))


def _copy_of_exception(error: BaseException) -> BaseException:
    """Its `__init__` may take other arguments than its `args`, so the fields are copied instead."""
    fresh = type(error).__new__(type(error), *error.args)
    fresh.args = error.args
    vars(fresh).update(vars(error))
    for cls in type(error).__mro__:
        for field in vars(cls).values():  # slots, and the fields of built-in exceptions
            if type(field) is MemberDescriptorType:
                with suppress(AttributeError):  # it is unset, or `__new__` has fixed it
                    if (value := field.__get__(error)) is not getattr(fresh, field.__name__, fresh):
                        field.__set__(fresh, value)
    return fresh


def run_for_effect(call: Deferred, is_users: bool = False) -> None:
    """Makes a call, such as `print`, at this point of the program."""
    kept = len(now.inputs.kept)
    make, values = prepare(call, True)
    if is_users or len(now.inputs.kept) > kept:  # it can see some of the caller's objects
        publish_changes()
    if is_users:
        make = watched(make, call)

    def act(run: Any, *found: Any) -> None:
        if run.is_new_effect():
            make(run, *found)

    now.builder.emit("call", tuple(values), attr=Callback(act, 0, False, "effect"))


def raising(instead: Callable[..., BaseException] | None, make: Callable[..., Any]) -> Any:
    """`make`, with any error replaced by what `if_caught` gave."""

    def attempt(*given: Any) -> Any:
        try:
            return make(*given)
        except (CompileError, GuardFailed):
            raise
        except Exception as error:
            raise instead() from error  # type: ignore[misc]

    return make if instead is None else attempt


def run_users(outputs: list[Array], call: Deferred, name: str) -> None:
    """Fills the outputs from a function of the user's, which may use any of the caller's things."""
    make, values = prepare(call, True)
    make = raising(if_caught(Exception), make)
    publish_changes()
    # Until it is seen to change something, it is taken to be free to run again or out of turn.
    is_pure = now.plan.may_call_again
    callback = Callback(_filling(outputs, watched(make, call), name), len(outputs), is_pure, name)
    now.builder.emit("call", (*[output.buffer for output in outputs], *values), attr=callback)


def run_ours(
    outputs: list[Array], call: Deferred, name: str, can_fail: bool = False, is_pure: bool = True
) -> None:
    """Fills the outputs from a function of the library's, which may raise `LinAlgError`."""
    may_fail = can_fail and is_caught_here(LinAlgError)
    make, values = prepare(call, False)
    make = raising(if_caught(LinAlgError) if can_fail and not may_fail else None, make)
    compute = _filling(outputs, make, name)

    def attempt(run: Any, succeeded: np.ndarray, *found: Any) -> None:
        try:
            compute(run, *found)
            succeeded[...] = True
        except LinAlgError:
            succeeded[...] = False

    status = [allocate((), BOOL8)] if may_fail else []
    buffers = [output.buffer for output in status + outputs]
    callback = Callback(attempt if may_fail else compute, len(buffers), is_pure, name)
    now.builder.emit("call", (*buffers, *values), attr=callback)
    if may_fail:
        require(status[0].element(()), LinAlgError, lambda: f"{name} failed on this matrix")


def _filling(outputs: list[Array], make: Callable[..., Any], name: str) -> Callable[..., None]:
    """A callback that puts what `make` gives, an array or a tuple of them, into the outputs."""
    count, location = len(outputs), now.builder.location

    def compute(run: Any, *found: Any) -> None:
        result = make(run, *found[count:])
        for output, part in zip(found, result if isinstance(result, tuple) else (result,)):
            if np.shape(part) != output.shape or not np.can_cast(
                np.result_type(part), output.dtype, "same_kind"
            ):
                raise CompileError(
                    f"{name} gave {np.result_type(part)} of shape {np.shape(part)}, "
                    f"where {output.dtype} of shape {output.shape} was expected",
                    "describe its result with `result=`",
                    location,
                )
            if output.dtype == UINT64:
                require_held(np.asarray(part))
            output[...] = part

    return compute
