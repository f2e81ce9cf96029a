"""A function that Numba compiles, as Python that both modes run.

Numba casts a float to an integer where a signature says so, and its source does not show that.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from withgrad.errors import Refusal
from withgrad.library.vectorized import elementwise_over

Casts = tuple[tuple[int, str, str], ...]  # an argument's position and name, and its dtype


def _whole_type(alternatives: Iterable[object]) -> str:
    """The dtype of a place where no signature allows a float, or else nothing."""
    names = [str(kind) for kind in alternatives]
    is_whole = names and all(re.fullmatch(r"u?int\d+|bool", name) for name in names)
    return names[-1] if is_whole else ""


def declared_casts(function: Any, is_elementwise: bool) -> tuple[Casts, str]:
    """Those of the arguments, and that of the result."""
    if is_elementwise:
        loops = function.types if function._frozen else ()
        return (), _whole_type(np.dtype(loop[-1]) for loop in loops)
    if any(_whole_type([kind]) for kind in function.locals.values()):
        raise Refusal(
            "withgrad does not follow a function for which Numba's `locals` declares an integer",
            "write the conversion in its source, or wrap it in wg.by_differences",
        )
    signatures = () if function._can_compile else function.nopython_signatures
    columns = zip(function.py_func.__code__.co_varnames, zip(*[s.args for s in signatures]))
    casts = [(place, name, _whole_type(kinds)) for place, (name, kinds) in enumerate(columns)]
    return tuple(c for c in casts if c[2]), _whole_type(s.return_type for s in signatures)


def _cast(x: Any, dtype: str) -> Any:
    return np.asarray(x).astype(dtype)[()] if np.asarray(x).dtype.kind == "f" else x


def run(
    source: Callable[..., Any],
    is_elementwise: bool,
    casts: tuple[Casts, str],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    given = list(args)
    for place, name, dtype in casts[0]:
        if place < len(given):
            given[place] = _cast(given[place], dtype)
        elif name in kwargs:
            kwargs[name] = _cast(kwargs[name], dtype)
    if is_elementwise:
        result = elementwise_over(source, *given, **kwargs)
    else:
        result = source(*given, **kwargs)
    return _cast(result, casts[1]) if casts[1] else result
