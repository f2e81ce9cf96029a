"""Hands a staged function's result, and its changes to the caller's objects, back to Python."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from withgrad.ir.builder import Index
from withgrad.ir.nodes import INT64, Callback, Node, Storage, Value, is_constant, same, type_of
from withgrad.ops.routines import LIGHT
from withgrad.staging.boundary import origins, packing, watching
from withgrad.staging.boundary.rebuilding import Speller
from withgrad.staging.context import now
from withgrad.staging.numeric.arrays import is_contiguous
from withgrad.staging.numeric.layout import is_by_columns
from withgrad.staging.values import Array, Complex, Scalar, Staged, allocate, copy_of, whole

_PYTHON_FORMATS = {
    "add": "({} + {})",
    "multiply": "({} * {})",
    "maximum": "max({}, {})",
    "minimum": "min({}, {})",
}


def _known_before_call(extent: Value) -> str | None:
    if type(extent) is not Node:
        return str(extent)
    if extent in now.inputs.expressions:
        return now.inputs.expressions[extent]
    parts = (
        [_known_before_call(arg) for arg in extent.args] if extent.op in _PYTHON_FORMATS else [None]
    )
    return None if None in parts else _PYTHON_FORMATS[extent.op].format(*parts)


def _reach(array: Array, axis: int) -> tuple[float, float]:
    """The least and greatest index that a view may have along an axis of its buffer."""
    moves = [(n, steps[axis]) for n, steps in zip(array.extents, array.steps) if steps[axis] != 0]
    numbers = (array.origin[axis], *itertools.chain(*moves))
    if not is_constant(numbers):
        return -math.inf, math.inf
    start, spans = (
        numbers[0],
        [max(n - 1, 0) * step for n, step in zip(numbers[1::2], numbers[2::2])],
    )
    return start + sum(min(s, 0) for s in spans), start + sum(max(s, 0) for s in spans)


def _interleaved(real: Array, imag: Array) -> Array:
    b, both = now.builder, allocate((*real.extents, 2), real.dtype)
    parts = real.read(), imag.read()

    def put(index: Index) -> None:
        for k, part in enumerate(parts):
            b.store(both.buffer, (*index, k), part.element(index))

    b.each(real.extents, put, both.buffer)
    return both


def _fills_buffer(array: Array) -> bool:
    """Whether a view is all of its buffer, in order, though perhaps in another shape."""
    if array.is_whole or array.buffer.attr.growable:
        return array.is_whole
    sizes = map(now.builder.product, (array.extents, array.buffer.args))
    return same(*sizes) and array.flattened().origin == (0,) and is_contiguous(array)


def _is_large_transpose(array: Array) -> bool:
    is_large = is_constant(array.extents) and math.prod(array.extents) >= LIGHT
    return is_large and array.ndim > 1 and array.transposed().is_whole


def _are_apart(views: list[Array]) -> bool:
    """Whether views of one buffer are sure to share no element."""
    ranks = {len(view.origin) for view in views}
    return len(views) == 1 or (
        len(ranks) == 1
        and any(
            all(a[1] < b[0] for a, b in itertools.pairwise(sorted(_reach(v, axis) for v in views)))
            for axis in range(*ranks)
        )
    )


class Outputs(Speller):
    """The wrapper's statements `before` and `after` the native call, the last of which returns."""

    def __init__(self, result: Staged) -> None:
        super().__init__()
        self.before: list[str] = []
        self.after: list[str] = []
        self.names: dict[int, str] = {}
        self.numbers: dict[Any, list[Value]] = {}
        self.arguments = {given.buffer: given for given in now.inputs.arrays}
        self.made: dict[Node, list[tuple[str, Array]]] = defaultdict(list)
        self.serials = itertools.count()
        self.origins = origins.Origins()
        for array in now.inputs.arrays:
            Array(array.buffer).read()
        if now.inputs.calls_users_code:
            self.before.append(watching.preparation())
        changes = self.changes().values()
        self.changed = list(dict.fromkeys(path for path, _ in changes))
        self.after += [update for _, update in changes]
        now.inputs.changes_objects = bool(changes)
        self.after.append(f"return {self.spell(result)}")
        self.after[:0] = list(self.deliveries())
        for kind, values in self.numbers.items():
            storage = self.reserve(f"{kind}s", f"{len(values)}", kind)
            buffer = now.builder.alloc((len(values),), storage)
            for position, value in enumerate(values):
                now.builder.store(buffer, (position,), value)
        self.origins.add_code()

    def reserve(self, name: str, shape: str, dtype: np.dtype[Any]) -> Storage:
        self.before.append(f"{name} = empty({shape}, {self.constant(dtype)})")
        return Storage(dtype, position=now.inputs.position_of(name), role="result")

    def original(self, value: Staged, path: str) -> str:
        return path

    def number(self, value: Value) -> str:
        values = self.numbers.setdefault(type_of(value), [])
        values.append(value)
        return f"{type_of(value)}s[{len(values) - 1}]"

    def spell(self, value: Staged) -> str:
        if type(value) is Scalar and not value.flavour and value.dtype == type_of(value.node):
            return self.number(value.node)
        # Something that appears twice comes back as one object.
        shared = type(value) is Array or id(value) in now.heap.births
        if shared and id(value) not in now.inputs.paths:
            if id(value) not in self.names:
                expression = self.spelled_anew(value)
                self.names[id(value)] = f"shared{len(self.names)}"
                now.heap.owners[id(value)] = value
                self.after.append(f"{self.names[id(value)]} = {expression}")
            return self.names[id(value)]
        return self.spelled_anew(value)

    def spelled_anew(self, value: Staged) -> str:
        is_new = id(value) not in now.inputs.paths
        if type(value) is Complex and is_new and value.ndim > 0:
            both = self.array(_interleaved(*value.parts))  # as native code makes the parts
            copy = f"{both}.view({self.constant(value.dtype)})[..., 0]"
            if not all(map(self.origins.candidates, value.parts)):
                return copy
            real, imag = (self.callers_or("None", part) for part in value.parts)
            return f"{self.constant(origins.complex_view)}({real}, {imag}, {copy})"
        return super().spell(value)

    def array(self, array: Array) -> str:
        packing.require_original(array)
        given = self.arguments.get(array.buffer)
        if given and given.keeps(array):
            return self.view(given.memory or given.path, array)
        name = f"array{next(self.serials)}"
        self.made[array.buffer].append((name, array))
        return name if given else self.callers_or(name, array)

    def callers_or(self, copy: str, array: Array) -> str:
        """The part of an argument that an array turns out to stand for, or else its copy."""
        candidates = self.origins.candidates(array)
        if not candidates:
            return copy
        trace, length = f"trace{next(self.serials)}", origins.trace_length(array.ndim)
        self.origins.deliver(array, self.reserve(trace, str(length), INT64))
        options = ", ".join(
            f"{root}: ({given.path}, {given.memory or given.path})"
            for root, given in candidates.items()
        )
        root, view = f"{trace}[{origins.ROOT}]", self.constant(origins.traced_view)
        return f"({view}({trace}, *{{{options}}}[{root}]) if {root} else {copy})"

    def deliveries(self) -> Iterator[str]:
        """Statements that name the arrays made in the call. Views that overlap still do."""
        for buffer, named in self.made.items():
            if buffer.attr.growable or _are_apart([array for _, array in named]):
                yield from (f"{name} = {self.delivered(array)}" for name, array in named)
                continue
            base = self.delivered(Array(buffer))
            for name, array in named:
                yield f"{name} = {base if array.is_whole else self.view(base, array)}"

    def delivered(self, array: Array) -> str:
        if is_by_columns(array) or _is_large_transpose(array):
            return f"{self.delivered(array.transposed())}.T"
        b, name = now.builder, f"result{len(self.before)}"
        shape = [_known_before_call(extent) for extent in array.extents]
        if None in shape:
            self.before.append("")

            def deliver(run: Any, data: np.ndarray) -> None:
                run.results[name] = data.copy()

            b.emit("call", (whole(array),), attr=Callback(deliver, 0, True, "result"))
            return f"run.results[{name!r}]"
        if not _fills_buffer(array.read()) or array.buffer.attr.position is not None:
            array = copy_of(array)
        storage = self.reserve(name, f"({''.join(f'{n}, ' for n in shape)})", array.dtype)
        array.buffer.attr = replace(storage, zeroed=array.buffer.attr.zeroed)
        return name
