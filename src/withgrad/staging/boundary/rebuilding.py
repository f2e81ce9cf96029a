"""Python expressions that rebuild staged values at run time."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir.nodes import Value
from withgrad.ops.complex.pairs import joined
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import now
from withgrad.staging.control.merging import may_be_unbound
from withgrad.staging.heap import instance_with, set_state, state_of
from withgrad.staging.interpreter.frames import Bound, Closure
from withgrad.staging.values import (
    Array,
    Complex,
    Deferred,
    Dynamic,
    Either,
    Held,
    Rng,
    Scalar,
    Staged,
    identical,
    integer,
    is_inert,
    python_type,
)


def _with_factory(factory: Any, state: dict[Any, Any]) -> Any:
    return defaultdict(factory, instance_with(dict, state))


def _overwrite(original: Staged, new: Staged) -> None:
    set_state(original, state_of(new))


def is_unchanged(mirror: Staged, initial: dict[Any, Any]) -> bool:
    if type(mirror) is list and stored_of(mirror):
        return id(mirror) not in now.inputs.changed_lists
    state = state_of(mirror)
    return list(state) == list(initial) and all(identical(v, initial[k]) for k, v in state.items())


def view_of(base: np.ndarray, origin: Any, extents: Any, steps: Any, writeable: bool) -> np.ndarray:
    base = base if len(origin) == base.ndim else base.reshape(-1)
    strides = [sum(map(operator.mul, step, base.strides)) for step in steps]
    start: Any = (*[slice(i, None) for i in origin], ...)
    return np.lib.stride_tricks.as_strided(base[start], extents, strides, writeable=writeable)


class Speller:
    """Subclasses say where numbers, arrays and the caller's own objects are to be found."""

    def __init__(self) -> None:
        self.constant: Callable[[Any], str] = now.inputs.constant
        self.initial_states = {id(mirror): state for mirror, state, _ in now.inputs.mirrors}

    def number(self, value: Value) -> str:
        raise NotImplementedError

    def array(self, array: Array) -> str:
        raise NotImplementedError

    def original(self, value: Staged, path: str) -> str | None:
        """The caller's own object, if it can stand for the staged one."""
        raise NotImplementedError

    def reach(self, path: str) -> str:
        """An expression for what a path leads to."""
        return path

    def changes(self) -> dict[int, tuple[str, str]]:
        """For each of the caller's things that changed: its path, and a call that updates it."""
        inputs, found = now.inputs, {}
        for mirror, initial, path in inputs.mirrors:
            if id(mirror) in inputs.published or not is_unchanged(mirror, initial):
                arguments = f"{self.reach(path)}, {self.contents(mirror, False)}"
                found[id(mirror)] = path, f"{self.constant(_overwrite)}({arguments})"
        for variable, before, setter, paths in list(inputs.places.values()):
            if id(variable) in inputs.published or not identical(variable.value, before):
                arguments = ", ".join([*map(self.reach, paths), self.spell(variable.value)])
                found[id(variable)] = paths[0], f"{self.constant(setter)}({arguments})"
        return found

    def call(self, function: Staged, *args: Staged) -> str:
        return f"{self.constant(function)}({', '.join(map(self.spell, args))})"

    def view(self, base: str, array: Array) -> str:
        origin, extents, *steps = (
            tuple(map(integer, part)) for part in (array.origin, array.extents, *array.steps)
        )
        layout = self.spell((origin, extents, tuple(steps), not array.readonly))
        return f"{self.constant(view_of)}({base}, *{layout})"

    def spell(self, value: Any) -> str:
        kind, path = type(value), now.inputs.paths.get(id(value))
        found = path and self.original(value, path)
        if found:
            return found
        if kind is Scalar:
            return f"{self.constant(python_type(value))}({self.number(value.node)})"
        if kind is Array:
            return self.array(value)
        if kind is Complex:
            return self.call(joined, *value.parts)
        if kind is Either:
            tag, options = self.number(value.tag), enumerate(map(self.spell, value.options))
            return f"({''.join(f'{option} if {tag} == {k} else ' for k, option in options)}None)"
        if kind is Deferred:
            function, args = self.spell(value.function), self.spell(value.args)
            return f"{function}(*{args}, **dict({self.spell(value.kwargs)}))"
        if kind is Held:  # without a number, it is the store itself
            store = self.reach(now.inputs.held)
            return store if value.number is None else f"{store}[{self.spell(value.number)}]"
        if is_inert(value):
            return f"{self.constant(value)}.copy()"
        if kind is Rng:
            return f"run.generators[{self.number(value.address)}]"
        if kind is functools.partial:
            return self.spell(Deferred(kind, kind, (value.func, *value.args), value.keywords))
        if kind is Bound:
            return self.call(functools.partial, value.function, value.owner)
        if kind is Closure or isinstance(value, Dynamic):
            raise CompileError(
                "a function or iterator made in compiled code cannot leave it",
                "use it inside the compiled function, and return its results",
            )
        return (
            self.contents(value)
            if isinstance(value, tuple | slice) or id(value) in now.heap.births
            else self.constant(value)
        )

    def contents(self, value: Any, with_factory: bool = True) -> str:
        kind, stored = type(value), stored_of(value)
        if stored:
            return self.spell(stored.exported())
        if kind is slice:
            return self.call(slice, value.start, value.stop, value.step)
        state = {self.constant(key): self.spell(part) for key, part in state_of(value).items()}
        if kind is list or kind is tuple:
            return ("[{}]" if kind is list else "({})").format(
                "".join(f"{part}, " for part in state.values())
            )
        entries = "{" + ", ".join(f"{key}: {part}" for key, part in state.items()) + "}"
        if kind is dict and not any(map(may_be_unbound, value.values())):
            return entries
        if kind is defaultdict and with_factory:
            factory = self.spell(value.default_factory)
            return f"{self.constant(_with_factory)}({factory}, {entries})"
        return f"{self.constant(instance_with)}({self.constant(kind)}, {entries})"
