"""Functions made from other functions, such as `grad(f)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def transformed(apply: Callable[..., Any], f: Callable[..., Any], *settings: Any) -> Any:
    """`apply` with `f` and its settings filled in. Unlike a closure, it can be pickled."""
    return functools.partial(apply, f, *settings)
