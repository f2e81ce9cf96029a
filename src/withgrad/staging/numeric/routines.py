"""Calls the routine to which a stand-in gives way (`ops.routines`).

The stand-in is first staged and thrown away. So it refuses what it always would, and it tells the
shapes and dtypes of the result.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.ir.nodes import Node
from withgrad.library.signatures import PERMISSIONS, Args, Kwargs, binds
from withgrad.ops.routines import ROUTINES, Routine
from withgrad.staging.boundary import callbacks
from withgrad.staging.context import Raised, now
from withgrad.staging.control.branches import branch, thrown_away
from withgrad.staging.interpreter.known import is_static, leaves_of
from withgrad.staging.interpreter.objects import call
from withgrad.staging.interpreter.operators import truth
from withgrad.staging.numeric.probes import is_large
from withgrad.staging.values import (
    Array,
    Deferred,
    Scalar,
    allocate,
    boolean,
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
    return branch(
        truth(is_large(boolean(pays))),
        lambda: _by_routine(routine, args, kwargs, by_loops),
        by_loops,
    )


def _is_plain(x: object) -> bool:
    return not is_mixed(x) if type(x) in (Array, Scalar) else is_static(x)


def _only_reads(stand_in: Callable[..., Any], args: Args, kwargs: Kwargs) -> bool:
    """Whether the call fits the stand-in, and would not let the routine overwrite an argument."""
    if not binds(stand_in, args, kwargs):
        return False
    given = inspect.signature(stand_in).bind(*args, **kwargs).arguments
    return all(given[name] is False for name in given if name.startswith(PERMISSIONS))


def _can_stand_for(example: object) -> bool:
    """Whether it is a number, or a new array whose shape is known outside the trial."""
    if type(example) is not Array:
        return type(example) is Scalar
    is_sized = all(type(n) is not Node or n.scope.open for n in example.extents)
    return is_sized and not example.buffer.scope.open


def _quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*args, **kwargs)


def _by_routine(routine: Routine, args: Args, kwargs: Kwargs, by_loops: Callable[[], Any]) -> Any:
    try:
        with thrown_away():
            example = by_loops()
    except Raised:
        return by_loops()
    examples = example if type(example) is tuple else (example,)
    if not all(map(_can_stand_for, examples)):
        return by_loops()
    outputs = [allocate(getattr(x, "extents", ()), x.dtype) for x in examples]
    kwargs = {**kwargs, "out": outputs[0]} if routine.takes_out else kwargs
    deferred = Deferred(object, _quietly, (routine.function, *args), kwargs)
    callbacks.run_ours(outputs, deferred, routine.function.__name__)
    results = [
        output if type(x) is Array else scalar(output.element(()), x.dtype, x.flavour)
        for x, output in zip(examples, outputs)
    ]
    return tuple(results) if type(example) is tuple else results[0]
