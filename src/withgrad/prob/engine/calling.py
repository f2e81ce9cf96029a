"""How this package calls user code so that derivatives follow, compiled or not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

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


def _real(x: Any) -> Any:
    return np.float64(x) if core.is_scalar(x) else np.asarray(x, np.float64)[()]


def real(x: Any) -> Any:
    """A float64 number or array."""
    return call(_real, x)


def as_user(function: Callable[[Any], Any], x: Any) -> Any:
    """`function(x)`. Its frame marks where user code begins, even if that is just `np.floor`."""
    return function(x)


def compiling() -> bool:
    return False


INTRINSICS[compiling] = lambda: True
