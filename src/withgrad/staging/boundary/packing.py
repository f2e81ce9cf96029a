"""The caller's long lists, which the wrapper copies into arrays so that loops stay loops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from withgrad.ir.nodes import Node, Value
from withgrad.ops.dispatch import Kind, classify
from withgrad.staging.containers.columns import Fields, Layout, Numeric, Ragged, Uniform
from withgrad.staging.containers.stored import Buffered
from withgrad.staging.context import now
from withgrad.staging.control.merging import Number
from withgrad.staging.heap import state_of
from withgrad.staging.retries import Tactic
from withgrad.staging.values import NUMPY, PYTHON, Array, Deferred, DType, Staged, is_supported

_LONGEST_MIRRORED_LIST = 64
_LARGEST_MEAN_SIZE = 4096  # larger arrays cost more to copy on every call than to compile for


class Packed(Ragged):
    """The caller's arrays, of different lengths."""

    def __init__(self, data: Node, other_extents: tuple[int, ...]) -> None:
        super().__init__(data.attr.dtype, (None, *other_extents))
        self.data = data

    def widened(self, other: Any) -> Packed | None:
        return self if other is self else None

    def get(self, buffers: Iterator[Node], row: Value) -> Array:
        return self.view(self.data, buffers, row)

    def put(self, buffers: Iterator[Node], row: Value, value: Array) -> None:
        unpack()

    def getter(self, columns: Iterator[Array]) -> Deferred:
        unpack()


def unpack() -> NoReturn:
    """Stages the function again, with each array loaded by itself."""
    now.plan.packs_lists = False
    now.plan.revise()


def require_original(array: Array) -> None:
    """Call where an array leaves compiled code, since the caller would expect its own."""
    if array.buffer in now.inputs.packed_data:
        unpack()


def contents_of(items: list[Any], path: str) -> Buffered | None:
    """None for a list whose entries are better loaded one by one."""
    if len(items) <= _LONGEST_MIRRORED_LIST:
        return None
    kinds = set(map(type, items))
    if kinds <= {float, int, np.float64, np.int64}:
        return _numbers(items, kinds, path)
    if kinds == {np.ndarray} and now.plan.packs_lists:
        return _arrays(items, path)
    if len(kinds) == 1 and now.plan.packs_lists:
        return _records(items, path)
    return None


def _is_record(x: object) -> bool:
    """Whether `state_of` gives all there is to it, and a copy would behave the same."""
    kind = type(x)
    if kind is tuple or kind is dict or (isinstance(x, tuple) and hasattr(x, "_make")):
        return True
    is_plain = kind.__new__ is object.__new__ and "__slots__" not in vars(kind)
    return is_plain and hasattr(x, "__dict__") and classify(kind) is Kind.CLASS


def _split(items: list[Any], depth: int = 3) -> tuple[Any, list[np.ndarray]]:
    """The form that all the items share, and a column for each number or array in them."""
    first, kinds = items[0], set(map(type, items))
    if len(kinds) > 1:
        return None, []
    if type(first) in (float, int, bool, np.float64, np.int64, np.bool_):
        column = np.array(items)
        return (type(first), [column]) if column.dtype.kind in "fib" else (None, [])
    if type(first) is np.ndarray and is_supported(first.dtype) and first.size <= _LARGEST_MEAN_SIZE:
        is_uniform = len({(x.dtype, x.shape) for x in items}) == 1 and first.dtype.isnative
        return (
            ((np.ndarray, first.dtype, first.shape), [_stacked(items)])
            if is_uniform
            else (None, [])
        )
    if not (depth and _is_record(first)):
        return None, []
    states = items if isinstance(first, dict) else list(map(state_of, items))
    if len(set(map(tuple, states))) > 1 or not states[0]:
        return None, []
    parts = {key: _split([state[key] for state in states], depth - 1) for key in states[0]}
    if any(form is None for form, _ in parts.values()):
        return None, []
    forms = [(key, form) for key, (form, _) in parts.items()]
    return (type(first), forms), [column for _, found in parts.values() for column in found]


def _layout(form: Any) -> Layout:
    if isinstance(form, type):
        return Numeric(Number.of(form(0)))
    if form[0] is np.ndarray:
        return Uniform(form[1], form[2])
    return Fields(form[0], {key: _layout(part) for key, part in form[1]})


def _records(items: list[Any], path: str) -> Buffered | None:
    """Tuples, dicts or objects with the same parts. If one is changed, they are unpacked."""
    inputs, (form, columns) = now.inputs, _split(items)
    if form is None or not _is_record(items[0]):
        return None
    found = inputs.step("{}({})", inputs.constant(_split), path)
    inputs.guard(f"{found}[0] == {inputs.constant(form)}")
    paths = [inputs.step("{}[1][{}]", found, str(k)) for k in range(len(columns))]
    buffers = list(map(inputs.temporary, columns, paths))
    inputs.packed_data.update(buffers)
    inputs.packed_classes.update(_classes(form))
    return Buffered(_layout(form), buffers, buffers[0].args[0], -1)


def _classes(form: Any) -> set[type]:
    if isinstance(form, type) or form[0] is np.ndarray:
        return set()
    return {form[0]}.union(*[_classes(part) for _, part in form[1]]) - {tuple}


def _computed(function: Any, items: list[Any], path: str) -> Node:
    inputs = now.inputs
    step = inputs.step("{}({})", inputs.constant(function), path)
    return inputs.temporary(function(items), step)


def _numbers(items: list[Staged], kinds: set[type], path: str) -> Buffered | None:
    inputs, data = now.inputs, np.array(items)
    mixed = len({issubclass(kind, float) for kind in kinds}) > 1
    if data.dtype.kind not in "fi" or (mixed and now.plan.exact_numbers):
        return None
    flavour = PYTHON if kinds <= {int, float} else NUMPY
    may_be_python = flavour == NUMPY and not kinds.isdisjoint((int, float))
    if may_be_python and now.plan.uses(Tactic.EXACT_FLAVOURS):
        return None
    inputs.guard(f"set(map(type, {path})) == {inputs.constant(kinds)}")
    passed = inputs.step("np.array({}, {})", path, inputs.constant(data.dtype))
    buffer = inputs.temporary(data, passed)
    number = Number(data.dtype, flavour, mixed, may_be_python)
    return Buffered(Numeric(number), [buffer], buffer.args[0], -1)


def _forms(arrays: list[np.ndarray]) -> set[tuple[type, DType, int, tuple[int, ...]]]:
    return {(type(array), array.dtype, array.ndim, array.shape[1:]) for array in arrays}


def _lengths(arrays: list[np.ndarray]) -> np.ndarray:
    return np.fromiter(map(len, arrays), np.int64, len(arrays))


def _starts(arrays: list[np.ndarray]) -> np.ndarray:
    sizes = np.fromiter([array.size for array in arrays], np.int64, len(arrays))
    return np.cumsum(sizes) - sizes


def _end_to_end(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays).ravel()


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    return np.array(arrays, order="C")


def _arrays(items: list[np.ndarray], path: str) -> Buffered | None:
    inputs, forms, first = now.inputs, _forms(items), items[0]
    is_small = sum(item.size for item in items) <= _LARGEST_MEAN_SIZE * len(items)
    is_plain = first.ndim and first.dtype.isnative and is_supported(first.dtype)
    if len(forms) > 1 or not (is_small and is_plain):
        return None
    inputs.guard(f"{inputs.constant(_forms)}({path}) == {inputs.constant(forms)}")
    if np.all(_lengths(items) == len(first)):
        data = _computed(_stacked, items, path)
        contents = Buffered(Uniform(first.dtype, data.args[1:]), [data], data.args[0], -1)
    else:
        data, *columns = (_computed(f, items, path) for f in (_end_to_end, _starts, _lengths))
        contents = Buffered(Packed(data, first.shape[1:]), columns, columns[0].args[0], -1)
    inputs.packed_data.add(data)
    return contents
