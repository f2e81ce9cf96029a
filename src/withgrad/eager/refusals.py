"""Why uncompiled code could not follow a tracked value, and what to do about it."""

from __future__ import annotations

import sys
import traceback
from types import FunctionType, ModuleType

from withgrad.errors import Refusal, is_internal, is_users
from withgrad.foreign import is_sparse_stand_in, name_of, package_of
from withgrad.ops.overloaded import Overloaded
from withgrad.source import HOOKS
from withgrad.trees import leaves

_CODE = (type, ModuleType, FunctionType)
_OWN_RULE = "wrap it in wg.by_differences, or give its derivative with wg.custom_gradient"


def no_derivative(name: object, argument: str = "") -> Refusal:
    where = f" in {argument}" if argument else ""
    return Refusal(
        f"withgrad cannot differentiate {name}{where}",
        f"write it with supported functions, or {_OWN_RULE}",
    )


def public_name(function: object) -> str:
    return f"{package_of(function)}'s {name_of(function)}"


def tracked_argument(args: tuple[object, ...], kwargs: dict[str, object]) -> str:
    """The first argument that holds a tracked value, in words; empty if there is none."""
    for place, x in (*enumerate(args, 1), *kwargs.items()):
        parts = leaves(x) if isinstance(x, list | tuple | dict) else (x,)
        if any(isinstance(part, Overloaded) or is_sparse_stand_in(type(part)) for part in parts):
            return f"argument {place}" if isinstance(place, int) else f"the argument `{place}`"
    return ""


def reaches_tracked(x: object, depth: int = 4) -> bool:
    """Whether a tracked value is in a container or among an object's attributes."""
    if isinstance(x, Overloaded):
        return True
    if isinstance(x, list | tuple | dict):
        parts = x.values() if isinstance(x, dict) else x
    else:
        parts = () if isinstance(x, _CODE) else getattr(x, "__dict__", {}).values()
    return depth > 0 and any(reaches_tracked(part, depth - 1) for part in parts)


def would_drop(kind: str) -> Refusal:
    """For converting a tracked value to a plain float, array or other `kind`."""
    problem = f"a tracked value was converted to a plain {kind}, which would drop its derivative"
    function, is_followed = _innermost_call()
    if not is_followed:
        inside = f"inside {function}, " if function else ""
        return Refusal(
            f"{inside}{problem}. withgrad does not follow this line, so it cannot see forms such "
            "as plain[i] = tracked, np.array([tracked]) and math.exp(tracked)",
            _how_to_be_followed(),
        )
    if function:
        return Refusal(
            f"withgrad cannot differentiate {function}: inside it, {problem}",
            f"write it with supported functions, or {_OWN_RULE}",
        )
    return Refusal(problem, f"keep the value in NumPy's float arrays and functions, or {_OWN_RULE}")


def _innermost_call() -> tuple[str | None, bool]:
    """The library function that the user's innermost line calls, and whether it was rewritten."""
    found = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if is_users(frame):
            return found, HOOKS in code.co_freevars
        if code.co_name == "_call_foreign":
            function, args, kwargs = (frame.f_locals[n] for n in ("function", "args", "kwargs"))
            argument = tracked_argument(args, kwargs)
            found = public_name(function) + (argument and f" in {argument}")
        elif not is_internal(code.co_filename) and not code.co_qualname.startswith(("_", "<")):
            found = f"{str(frame.f_globals.get('__name__')).partition('.')[0]}'s {code.co_qualname}"
    return found, False


def _how_to_be_followed() -> str:
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    if any(frame.f_code.co_name == "with_promotion" for frame in frames):
        return (
            "call this function directly from the differentiated one, and define it in a file or "
            "a notebook cell, so that its source can be read"
        )
    return "move the body of the `with gradient` block into a function, and use wg.grad on that"
