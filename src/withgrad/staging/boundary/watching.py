"""Notices when the user's uncompiled code changes something that the compiled code has read.

Native code takes the caller's values once, as the call begins, so it would go on with stale ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.errors import CompileError, GuardFailed
from withgrad.staging.context import now
from withgrad.staging.heap import state_of
from withgrad.staging.values import UNBOUND, Deferred, Staged

_NAME = "watched"
_ALWAYS_COMPARED = 2**15  # bytes; a larger array is compared at the 1st, 2nd, 4th, ... call only
_NUMBERS = (int, float, str, np.generic)


def _read(owner: Staged, name: str) -> object:
    return owner.get(name, UNBOUND) if type(owner) is dict else getattr(owner, name, UNBOUND)


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _NUMBERS) and bool(a == b))


class Watched:
    """The variables, containers and arrays that one call has read."""

    def __init__(
        self, places: list[tuple[Any, str]], containers: list[Any], arrays: list[np.ndarray]
    ) -> None:
        self.places = [p for p in places if _is_same(_read(*p), _read(*p))]  # not a property's
        self.containers, self.arrays = containers, arrays

    def contents(self, given: set[int], all_arrays: bool) -> list[tuple[str, list[Any]]]:
        """What each holds, by its description. The function may change what it was `given`."""
        found = [(f"`{name}`", [_read(owner, name)]) for owner, name in self.places]
        for container in self.containers:
            if id(container) not in given:
                items = container if type(container) is list else state_of(container).values()
                found.append((f"a {type(container).__name__}", list(items)))
        for array in self.arrays:
            if all_arrays or array.nbytes <= _ALWAYS_COMPARED:
                found.append(("an array", [hash(array.tobytes())]))
        return found


def preparation() -> str:
    """The wrapper's statement that gathers what is watched, once all of it has been read."""
    inputs = now.inputs
    places = [f"({', '.join(place.paths)})" for place in inputs.places.values()]
    paths = (places, [path for _, _, path in inputs.mirrors], [a.path for a in inputs.arrays])
    lists = [f"[{', '.join(part)}]" for part in paths]
    return f"{_NAME} = {inputs.constant(Watched)}({', '.join(lists)})"


def _paths_in(value: object) -> list[str]:
    """How the wrapper reaches each of the caller's objects that a staged value is or holds."""
    if id(value) in now.inputs.paths:
        return [now.inputs.paths[id(value)]]
    parts = state_of(value).values() if isinstance(value, tuple | list | dict) else ()
    return [path for part in parts for path in _paths_in(part)]


def watched(make: Callable[..., Any], call: Deferred) -> Callable[..., Any]:
    """`make`, which makes the call at run time, failing if that changes what is watched."""
    inputs, location, may_call_again = now.inputs, now.builder.location, now.plan.may_call_again
    inputs.calls_users_code = True
    position, calls = inputs.keep(_NAME), 0
    given = [inputs.keep(path) for path in _paths_in((call.args, call.kwargs))]

    def checked(run: Any, *found: Any) -> Any:
        nonlocal calls
        calls += 1
        can_repeat = may_call_again and inputs.is_repeatable
        terms = {id(run.objects[k]) for k in given if not can_repeat}, calls.bit_count() == 1
        before = run.objects[position].contents(*terms)
        result = make(run, *found)
        for (name, old), (_, new) in zip(before, run.objects[position].contents(*terms)):
            if len(old) != len(new) or not all(map(_is_same, old, new)):
                calls = 0
                if can_repeat:
                    raise GuardFailed
                raise CompileError(
                    f"a function that runs uncompiled changed {name}, which compiled code reads",
                    "have it return the new value, or keep what it changes apart",
                    location,
                )
        return result

    return checked
