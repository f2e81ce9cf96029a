"""Calls the routine to which a stand-in gives way (`ops.routines`).

The stand-in is first staged and thrown away. So it refuses what it always would, and it tells the
shapes and dtypes of the result.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from withgrad.ir.nodes import Node, Value
from withgrad.ir.operations import is_pure
from withgrad.library.signatures import PERMISSIONS, Args, Kwargs, binds
from withgrad.ops.routines import ROUTINES
from withgrad.staging.boundary import callbacks
from withgrad.staging.context import Raised, now
from withgrad.staging.control.branches import branch, thrown_away
from withgrad.staging.interpreter.known import is_static, leaves_of
from withgrad.staging.interpreter.objects import call
from withgrad.staging.interpreter.operators import truth
from withgrad.staging.numeric import arrays, indexing
from withgrad.staging.numeric.probes import is_large
from withgrad.staging.values import (
    Array,
    Deferred,
    Scalar,
    boolean,
    integer,
    is_mixed,
    scalar,
)


def call_stand_in(
    stand_in: Callable[..., Any], args: Args, kwargs: Kwargs, by_loops: Callable[[], Any]
) -> Any:
    b, routine, given = now.builder, ROUTINES[stand_in], leaves_of((args, kwargs))
    is_watched = now.heap.open_blocks or now.heap.open_rules or b.observers or now.handlers
    if is_watched or not all(map(_is_plain, given)) or not _only_reads(stand_in, args, kwargs):
        return by_loops()
    size = b.total([b.product(x.extents) for x in given if type(x) is Array])
    pays = b.apply("greater_equal", size, routine.least)
    if pays is not False and routine.when is not None:
        pays = b.apply("bitwise_and", pays, truth(call(routine.when, *args, **kwargs)))
    if pays is False or (example := _example(by_loops)) is None:
        return by_loops()
    examples = example if type(example) is tuple else (example,)
    outputs = [arrays.empty(_shape_of(x), x.dtype) for x in examples]

    def by_routine() -> None:
        options = {**kwargs, "out": outputs[0]} if routine.takes_out else kwargs
        deferred = Deferred(object, _quietly, (routine.function, *args), options)
        callbacks.run_ours(outputs, deferred, routine.function.__name__)

    def by_stand_in() -> None:
        found = by_loops()
        for output, part in zip(outputs, found if type(found) is tuple else (found,)):
            indexing.put(output, [Ellipsis], part)

    branch(truth(is_large(boolean(pays))), by_routine, by_stand_in)
    results = [
        output if type(x) is Array else scalar(output.element(()), x.dtype, x.flavour)
        for x, output in zip(examples, outputs)
    ]
    return tuple(results) if type(example) is tuple else results[0]


def _is_plain(x: object) -> bool:
    return not is_mixed(x) if type(x) in (Array, Scalar) else is_static(x)


def _only_reads(stand_in: Callable[..., Any], args: Args, kwargs: Kwargs) -> bool:
    """Whether the call fits the stand-in, and would not let the routine overwrite an argument."""
    if not binds(stand_in, args, kwargs):
        return False
    given = inspect.signature(stand_in).bind(*args, **kwargs).arguments
    return all(given[name] is False for name in given if name.startswith(PERMISSIONS))


def _example(by_loops: Callable[[], Any]) -> Any:
    """The stand-in's result; None unless it is numbers and new arrays, sized without the data."""
    try:
        with thrown_away():
            example = by_loops()
    except Raised:
        return None
    parts = example if type(example) is tuple else (example,)
    return example if all(type(x) is Scalar or _is_new_and_sized(x) for x in parts) else None


def _is_from_trial(value: Value) -> TypeGuard[Node]:
    return type(value) is Node and value.scope is not None and not value.scope.open


def _is_new_and_sized(x: object) -> bool:
    return type(x) is Array and _is_from_trial(x.buffer) and all(map(_is_formula, x.extents))


def _is_formula(value: Value) -> bool:
    return not _is_from_trial(value) or (is_pure(value) and all(map(_is_formula, value.args)))


def _again(value: Value) -> Value:
    """A formula from the trial, built anew. What the trial's checks let it assume is dropped."""
    if not _is_from_trial(value):
        return value
    args = tuple(map(_again, value.args))
    return (
        args[0]
        if value.op == "assume"
        else now.builder.pure(value.op, args, value.type, value.attr)
    )


def _shape_of(example: Scalar | Array) -> list[Any]:
    return [integer(_again(n)) for n in getattr(example, "extents", ())]


def _quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*args, **kwargs)
