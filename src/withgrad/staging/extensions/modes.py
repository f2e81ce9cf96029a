"""Calling code so that derivatives follow, compiled or not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from withgrad.eager.calls import call
from withgrad.ops import core
from withgrad.staging.interpreter.intrinsics import INTRINSICS

F = TypeVar("F", bound=Callable[..., Any])


def followed(function: F) -> F:
    """Lets derivatives through `function` and its callbacks, also in a bare `with` block."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    return cast(F, run)


def _real(x: ArrayLike) -> core.Array:
    return np.float64(x) if core.is_scalar(x) else np.asarray(x, np.float64)[()]


def real(x: ArrayLike) -> core.Array:
    """A float64 number or array."""
    return call(_real, x)


def compiling() -> bool:
    """True in compiled code."""
    return False


INTRINSICS[compiling] = lambda: True
