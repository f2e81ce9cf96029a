"""Calls from native code back into the interpreter: printing, raising, and opaque functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir.nodes import BUFFER, Callback, Value, type_of
from withgrad.staging.context import now, refuse_if_caught
from withgrad.staging.spelling import Speller, is_unchanged
from withgrad.staging.values import Array, Deferred, Rng, python_type, whole


class _Arguments(Speller):
    def __init__(self, copies: bool) -> None:
        super().__init__()
        self.values: list[Value] = []
        self.copies = copies

    def number(self, value: Value) -> str:
        self.values.append(value)
        return f"values[{len(self.values) - 1}]"

    def array(self, array: Array) -> str:
        # The user's code might keep an array, whose memory belongs to the native call.
        return self.number(whole(array)) + (".copy()" if self.copies else "")

    def original(self, value: Any, path: str) -> str | None:
        initial = self.initial_states.get(id(value))
        if type(value) in (Array, Rng) or (
            initial is not None and not is_unchanged(value, initial)
        ):
            return None
        return f"run.objects[{now.inputs.keep(path)}]"

    def function(self, expression: str) -> Callable[..., Any]:
        return eval(f"lambda run, *values: {expression}", now.inputs.constants)  # type: ignore[no-any-return]


def prepare(value: Any, copies: bool) -> tuple[Callable[..., Any], list[Value]]:
    arguments = _Arguments(copies)
    return arguments.function(arguments.spell(value)), arguments.values


def raise_at_run_time(exception: Any) -> None:
    if exception is None:
        return
    refuse_if_caught(python_type(exception))
    if type(exception) is not Deferred:  # each call gets a fresh one
        exception = Deferred(type(exception), _copy_of_exception, (exception,))
    kept = len(now.inputs.kept)
    make, values = prepare(exception, True)
    if len(now.inputs.kept) == kept and all(type_of(value) is not BUFFER for value in values):
        now.builder.check(False, lambda *found: make(None, *found), *values)
        return

    def throw(run: Any, *found: Any) -> None:
        raise make(run, *found)

    now.builder.emit("call", tuple(values), attr=Callback(throw, 0, False, "raise"))


def _copy_of_exception(error: BaseException) -> BaseException:
    fresh = type(error).__new__(type(error), *error.args)
    fresh.args = error.args
    vars(fresh).update(vars(error))
    return fresh


def run_for_effect(call: Deferred) -> None:
    """Makes a call, such as `print`, at this point of the program."""
    make, values = prepare(call, True)

    def act(run: Any, *found: Any) -> None:
        if run.is_new_effect():
            make(run, *found)

    now.builder.emit("call", tuple(values), attr=Callback(act, 0, False, "effect"))


def run_into(outputs: list[Array], call: Deferred, name: str, pure: bool, trusted: bool) -> None:
    """Makes a call whose result, an array or a tuple of them, fills the outputs."""
    refuse_if_caught(np.linalg.LinAlgError if trusted else Exception)
    make, values = prepare(call, not trusted)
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
            output[...] = part

    buffers = [output.buffer for output in outputs]
    now.builder.emit("call", (*buffers, *values), attr=Callback(compute, count, pure, name))
