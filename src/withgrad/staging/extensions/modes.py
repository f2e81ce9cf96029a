"""Calling code so that derivatives follow, compiled or not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from withgrad.eager.calls import call
from withgrad.eager.tracked import promoted
from withgrad.errors import refusal_log
from withgrad.ops import core
from withgrad.staging.interpreter.intrinsics import INTRINSICS

F = TypeVar("F", bound=Callable[..., Any])


def differentiating() -> bool:
    """Whether a gradient block may be open."""
    return refusal_log.get() is not None or promoted.get() is not None


def followed(function: F) -> F:
    """Lets derivatives through `function` and its callbacks, also in a bare `with` block."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if differentiating():
            return call(function, *args, **kwargs)
        return function(*args, **kwargs)  # following costs several times as much

    return cast(F, run)


def _real(x: core.Array) -> core.Array:
    return np.float64(x) if core.is_scalar(x) else np.asarray(x, np.float64)[()]


def real(x: ArrayLike) -> core.Array:
    """A float64 number or array."""
    return call(_real, x) if differentiating() else _real(x)


def compiling() -> bool:
    """True in compiled code."""
    return False


INTRINSICS[compiling] = INTRINSICS[differentiating] = lambda: True
