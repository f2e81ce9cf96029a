"""Calls that a real function accepts but its stand-in's own signature does not.

A stand-in names only the parameters that it honours, and its positional ones come first in the real
signature too. So a call that binds is right as it stands, and costs nothing. Any other is read by
the real signature: an argument at its default is dropped, and the rest are honoured or refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from types import MethodType
from typing import ClassVar

from withgrad.errors import Refusal
from withgrad.ops import registry

Function = Callable[..., object]
Args = tuple[object, ...]
Kwargs = dict[str, object]

# These only permit something: to keep a subclass, which no tracked array is, or to spoil an input.
PERMISSIONS = ("subok", "overwrite_")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
COMPLEX_FORMS: list[tuple[Function, Function]] = []  # real functions, with their second stand-ins


def pairs() -> list[tuple[Function, Function]]:
    """Each real function or unbound method, with its stand-in."""
    methods = [(getattr(cls, name), found) for (cls, name), found in registry.METHODS.items()]
    return [*registry.FUNCTIONS.items(), *methods, *COMPLEX_FORMS]


def name_of(original: Function) -> str:
    return str(getattr(original, "__name__", type(original).__name__.removesuffix("_gen")))


def signature_of(original: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(original)
    except ValueError:  # some functions written in C have none
        return None


def binds(function: Function, args: Args, kwargs: Kwargs) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def _is_default(value: object, default: object) -> bool:
    plain = type(value) is type(default) and isinstance(value, int | float | str)
    return value is default or (plain and value == default)


def _refusal(original: Function, what: str) -> Refusal:
    return Refusal(
        f"withgrad does not support {what} of {name_of(original)}",
        "leave it out, and do that step separately",
    )


def translated(stand_in: Function, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs] | None:
    """The same call, in the stand-in's own signature. None if it needs, or has, no translation."""
    if isinstance(stand_in, MethodType):
        whole = translated(stand_in.__func__, (stand_in.__self__, *args), kwargs)
        return whole and (whole[0][1:], whole[1])
    originals = [original for original, found in pairs() if found is stand_in]
    if not originals or binds(stand_in, args, kwargs):
        return None
    original = next((f for f in originals if binds(f, args, kwargs)), originals[0])
    ours, theirs = inspect.signature(stand_in).parameters, signature_of(original)
    real = {} if theirs is None else theirs.parameters
    count = sum(parameter.kind in POSITIONAL for parameter in ours.values())
    if any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in ours.values()):
        count = len(args)
    names = [name for name, parameter in real.items() if parameter.kind in POSITIONAL]
    if len(args) > max(count, len(names)):
        raise _refusal(original, f"argument number {len(args)}")
    kept = {}
    for name, value in [*zip(names[count:], args[count:]), *kwargs.items()]:
        if name in ours and name not in kept:
            kept[name] = value
        elif name in real and name.startswith(PERMISSIONS):
            continue
        elif not (name in real and _is_default(value, real[name].default)):
            raise _refusal(original, f"the argument `{name}`")
    if not binds(stand_in, args[:count], kept):
        raise _refusal(original, "this combination of the arguments")
    return args[:count], kept


class Incomplete:
    """A stand-in for an object, which refuses those attributes of the real one that it lacks."""

    real: ClassVar[type]
    label: ClassVar[str]

    def __getattr__(self, name: str) -> object:
        if name[0] != "_" and hasattr(self.real, name):
            raise Refusal(
                f"withgrad does not support `{name}` of this {self.label}",
                "use one of the methods that withgrad's list of functions gives",
            )
        raise AttributeError(f"this {self.label} has no attribute '{name}'")
