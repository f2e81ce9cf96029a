"""Why uncompiled code could not follow a tracked value, and what to do about it."""

from __future__ import annotations

import sys
import traceback

from withgrad.errors import is_internal

_LIBRARIES = ("numpy", "pandas", "scipy", "sklearn")


def no_derivative(name: object) -> TypeError:
    return TypeError(
        f"withgrad cannot differentiate {name}. Give it a derivative with wg.custom_gradient, "
        "or pass it wg.value_of(x) if none is needed"
    )


def would_drop(kind: str) -> TypeError:
    """For converting a tracked value to a plain float, array or other `kind`."""
    problem = f"a tracked value was converted to a plain {kind}, which would drop its derivative"
    if function := _library_function():
        return TypeError(
            f"{no_derivative(function)}. Inside it, {problem}. If it is among the supported "
            "functions, call it under wg.grad or wg.jit, not in a bare `with gradient` block"
        )
    return TypeError(
        f"{problem}. In a bare `with gradient` block, or a function whose source cannot be read, "
        "forms such as plain[i] = tracked, np.array([tracked]) and math.exp(tracked) cannot be "
        "followed: put the code in a function and use wg.grad or wg.jit. To leave tracking on "
        "purpose, use wg.value_of; for a function that withgrad cannot see into, use "
        "wg.custom_gradient"
    )


def _library_function() -> str | None:
    """The public function of another library that the user's innermost line is calling."""
    found = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _LIBRARIES:
            if not code.co_qualname.startswith("_") and "<" not in code.co_qualname:
                found = f"{package}'s {code.co_qualname}"
        elif not is_internal(code.co_filename):
            break
    return found
