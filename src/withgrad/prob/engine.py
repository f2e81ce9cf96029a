"""What measures need from the engine beyond plain NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from withgrad.eager.calls import call
from withgrad.ops import core
from withgrad.ops.elementwise import define
from withgrad.staging.intrinsics import INTRINSICS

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


def require(condition: Any, message: str) -> None:
    """Raises `ValueError` unless a truth value, or every one in an array, is true."""
    if not (condition if core.is_scalar(condition) else np.all(condition)):
        raise ValueError(message)


def as_user(function: Callable[[Any], Any], x: Any) -> Any:
    """`function(x)`. Its frame marks where user code begins, even if that is just `np.floor`."""
    return function(x)


def compiling() -> bool:
    return False


INTRINSICS[compiling] = lambda: True


def _refuse_second_derivative(ans: Any, x: Any) -> Any:
    raise TypeError(
        "a second derivative of this expectation would miss what happens at a kink, a jump or "
        "the end of a support. Smooth the function, or take differences of the gradient; with "
        'samples, gradient="score" handles kinks and jumps that stay where they are'
    )


def _last_slope(x: Any) -> Any:
    return np.ones_like(x)[()]


def _first_order_only(x: Any) -> Any:
    """`x`, which can be differentiated once; a second time is an error."""
    return np.array(x)[()]


last_slope = define(_last_slope, _refuse_second_derivative, expansion=lambda x: 1.0)
first_order_only = define(_first_order_only, lambda ans, x: last_slope(x), expansion=lambda x: x)
