"""Calls of pure library functions on constants, which are made once, while compiling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from withgrad.eager.leaks import arrays_in_reach
from withgrad.errors import CompileError
from withgrad.foreign import computes_itself, module_of, name_of, package_of
from withgrad.staging.context import now
from withgrad.staging.control import iteration
from withgrad.staging.interpreter.known import (
    adopt,
    is_static,
    leaves_of,
    natively,
    with_known_arrays,
)
from withgrad.staging.interpreter.purity import impure_among, is_pure
from withgrad.staging.retries import Tactic
from withgrad.staging.values import Array

WAY_OUT = (
    "compute it outside and pass the result in, wrap it in wg.by_differences, or give its "
    "derivative with wg.custom_gradient"
)
_FOR_EFFECTS = "if it is called only for its effects, wrap it in wg.uncompiled"


def impure(function: Any) -> CompileError:
    name = name_of(function)
    if module_of(function).startswith(("random", "_random", "numpy.random")):
        return CompileError(
            f"compiled code draws only from a numpy.random.Generator, and not with `{name}`",
            "use rng = np.random.default_rng(seed) and one of the methods that the reference lists",
        )
    return CompileError(
        f"`{name}` cannot be compiled, since it is not known to give the same result every time",
        f"{WAY_OUT}; {_FOR_EFFECTS}",
    )


def _unknown_argument(function: Any, args: Any, kwargs: dict[str, Any]) -> CompileError:
    given = [*enumerate(args, 1), *[(f"`{key}`", x) for key, x in kwargs.items()]]
    place = next((f"argument {place}" for place, x in given if not is_static(x)), "object")
    return CompileError(
        f"`{name_of(function)}` cannot be compiled, since its {place} is not a constant",
        WAY_OUT,
    )


def call_while_compiling(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not is_pure(function):
        raise impure(function)
    known_args, known_kwargs = with_known_arrays((args, kwargs))
    if not is_static((function, known_args, known_kwargs)):
        raise _unknown_argument(function, known_args, known_kwargs)
    given = leaves_of((known_args, known_kwargs))
    if (callback := impure_among(given)) is not None:
        raise impure(callback)
    for argument in (*args, *kwargs.values()):
        if id(argument) in now.heap.births:
            now.heap.record(argument)  # the call may change it
    copies = [(x, x.tobytes()) for x in given if type(x) is np.ndarray]
    result = natively(function, *known_args, **known_kwargs)
    has_written = any(x.tobytes() != before for x, before in copies)
    is_check = (
        now.interpreter.frames and now.interpreter.frame.is_librarys and name_of(function)[0] == "_"
    )
    is_procedure = result is None and package_of(function) in ("numpy", "scipy") and not is_check
    if has_written or is_procedure:
        raise CompileError(
            f"`{name_of(function)}` is called for its effects, which cannot be compiled",
            "use its result, and not an argument that it writes to",
        )
    staged = _as_staged(result)
    kept = arrays_in_reach([result]) if copies else ()
    if any(np.may_share_memory(view, copy) for view in kept for copy, _ in copies):
        _require_no_writes(function, (args, kwargs, staged))
    return staged


def _as_staged(result: object) -> Any:
    if computes_itself(type(result)):  # as with the caller's own, nothing may change it
        return now.inputs.load(result, now.inputs.step("{}", now.inputs.constant(result)))
    return iteration.items_of(result) if isinstance(result, Iterator) else adopt(result)


def _require_no_writes(function: object, values: tuple[object, ...]) -> None:
    """The result is a view of an argument, but was made from a copy, so no write would show."""
    for x in leaves_of(values):
        if type(x) is Array and not now.heap.assume_unchanged(x.buffer, Tactic.REFUSE_VIEWS):
            raise CompileError(
                f"the result of `{name_of(function)}` shares memory with an argument, "
                "and one of them is written to",
                "give that call a .copy()",
            )
