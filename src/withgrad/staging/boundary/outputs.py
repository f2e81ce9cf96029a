"""Hands a staged function's result, and its changes to the caller's objects, back to Python."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from withgrad.ir.nodes import DTYPES, Callback, Node, Storage, Value, type_of
from withgrad.staging.boundary import packing, watching
from withgrad.staging.boundary.rebuilding import Speller
from withgrad.staging.context import now
from withgrad.staging.values import Array, Scalar, copy_of, integer, whole

_SPELLINGS = {
    "add": "({} + {})",
    "multiply": "({} * {})",
    "maximum": "max({}, {})",
    "minimum": "min({}, {})",
}


def _known_before_call(extent: Value) -> str | None:
    if type(extent) is not Node or extent in now.inputs.expressions:
        return now.inputs.expressions.get(extent, str(extent))  # type: ignore[no-any-return]
    parts = [_known_before_call(arg) for arg in extent.args] if extent.op in _SPELLINGS else [None]
    return None if None in parts else _SPELLINGS[extent.op].format(*parts)


def _view(base: np.ndarray, origin: Any, extents: Any, steps: Any, writeable: bool) -> np.ndarray:
    base = base if len(origin) == base.ndim else base.reshape(-1)
    strides = [sum(map(operator.mul, step, base.strides)) for step in steps]
    start: Any = (*[slice(i, None) for i in origin], ...)
    return np.lib.stride_tricks.as_strided(base[start], extents, strides, writeable=writeable)


class Outputs(Speller):
    """The wrapper's statements `before` and `after` the native call, the last of which returns."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.before: list[str] = []
        self.after: list[str] = []
        self.names: dict[int, str] = {}
        self.numbers: dict[str, list[Value]] = {}
        for array in now.inputs.arrays:
            Array(array.buffer).read()
        if now.inputs.calls_users_code:
            self.before.append(watching.preparation())
        changes = self.changes().values()
        self.changed = list(dict.fromkeys(path for path, _ in changes))
        self.after += [update for _, update in changes]
        now.inputs.changes_objects = bool(changes)
        self.after.append(f"return {self.spell(result)}")
        for kind, values in self.numbers.items():
            storage = self.reserve(f"{kind}s", f"{len(values)}", DTYPES[kind])
            buffer = now.builder.alloc((len(values),), storage)
            for position, value in enumerate(values):
                now.builder.store(buffer, (position,), value)

    def reserve(self, name: str, shape: str, dtype: np.dtype[Any]) -> Storage:
        self.before.append(f"{name} = empty({shape}, {self.constant(dtype)})")
        return Storage(dtype, position=now.inputs.position_of(name), role="result")

    def original(self, value: Any, path: str) -> str:
        return path

    def number(self, value: Value) -> str:
        values = self.numbers.setdefault(type_of(value), [])
        values.append(value)
        return f"{type_of(value)}s[{len(values) - 1}]"

    def spell(self, value: Any) -> str:
        if (
            type(value) is Scalar
            and not value.flavour
            and value.dtype == DTYPES[type_of(value.node)]
        ):
            return self.number(value.node)
        # Something that appears twice comes back as one object.
        shared = type(value) is Array or id(value) in now.heap.births
        if shared and id(value) not in now.inputs.paths:
            if id(value) not in self.names:
                expression = super().spell(value)
                self.names[id(value)] = f"shared{len(self.names)}"
                now.heap.owners[id(value)] = value
                self.after.append(f"{self.names[id(value)]} = {expression}")
            return self.names[id(value)]
        return super().spell(value)

    def array(self, array: Array) -> str:
        packing.require_original(array)
        for given in now.inputs.arrays:
            # A view of an argument stays one, unless it was made by flattening a contiguous copy.
            has_layout = given.passed == given.path or len(array.origin) == len(given.buffer.args)
            if given.buffer is array.buffer and has_layout:
                origin, extents, *steps = (
                    tuple(map(integer, part))
                    for part in (array.origin, array.extents, *array.steps)
                )
                layout = self.spell((origin, extents, tuple(steps), not array.readonly))
                return f"{self.constant(_view)}({given.path}, *{layout})"
        b, name = now.builder, f"result{len(self.before)}"
        shape = [_known_before_call(extent) for extent in array.extents]
        if None in shape:
            self.before.append("")

            def deliver(run: Any, data: np.ndarray) -> None:
                run.results[name] = data.copy()

            b.emit("call", (whole(array),), attr=Callback(deliver, 0, True, "result"))
            return f"run.results[{name!r}]"
        if not array.read().is_whole or array.buffer.attr.position is not None:
            array = copy_of(array)
        storage = self.reserve(name, f"({''.join(f'{n}, ' for n in shape)})", array.dtype)
        array.buffer.attr = replace(storage, zeroed=array.buffer.attr.zeroed)
        return name
