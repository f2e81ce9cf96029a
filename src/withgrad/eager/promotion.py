"""Writing tracked values into plain arrays.

Such an array gets a tracked twin, which rewritten code reads in its place. Until the outermost
rewritten call returns, the plain array shows NaN where it was written, so code that reaches it some
other way cannot take a tracked value for a constant. `leaks.py` refuses such code.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from withgrad.eager.graph import (
    ACCUMULATE,
    STORE,
    Node,
    newest_level,
    observers,
    owner_of,
    plain,
    watcher,
)
from withgrad.eager.leaks import refuse_placeholders
from withgrad.eager.refusals import would_drop
from withgrad.eager.tracked import (
    Tracked,
    TrackedArray,
    from_sequence,
    holds_tracked,
    lift,
    operand_of,
    promoted,
    twins,
    unmasked,
)
from withgrad.errors import Refusal
from withgrad.ops import core


def with_promotion(run: Callable[[], Any]) -> Any:
    own: dict[int, TrackedArray] = {}
    token, own_level = promoted.set(own), newest_level.get()
    try:
        result = run()
    finally:
        promoted.reset(token)
        for key, twin in own.items():
            twins.pop(key, None)
            # What an enclosing bare block tracks stays NaN, since that block cannot see the twin.
            if not any(level.open and level is not own_level for level in twin.node.levels):
                _write_back(twin)
    if own:
        refuse_placeholders(result)
    return result


def _write_back(twin: TrackedArray) -> None:
    flags = twin.geometry.flags
    was_writeable, flags.writeable = flags.writeable, True
    twin.geometry[...] = twin.contents()
    flags.writeable = was_writeable


def _promote(array: np.ndarray) -> TrackedArray:
    own, owner = promoted.get(), owner_of(array)
    if not array.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if own is None or owner.real.dtype != array.real.dtype or not owner.flags.writeable:
        raise would_drop("array")
    if owner.base is not None and not owner.flags.forc:
        raise Refusal(
            "a tracked value cannot be written into strided memory that NumPy borrows",
            "write into a copy of the array",
        )
    start = Node(STORE, None, ())
    if observers.get():  # its size counts, but what `np.empty` left in it is no computed NaN
        start.report("forward", np.broadcast_to(0.0, owner.shape), ())
    memory = owner[..., None].view(owner.real.dtype) if owner.dtype.kind == "c" else owner
    twin = TrackedArray(start, None, memory)
    twin.memory = memory.copy("K")
    own[id(owner)] = twins.setdefault(id(owner), twin)  # another thread may have been first
    return lift(array)  # type: ignore[no-any-return]


def write(target: Any, kind: str, index: Any, value: Any) -> None:
    """`target[index] = value`, or `np.add.at`, on an array that may be plain."""
    target, value = lift(target), unmasked(value)
    if type(target) is np.ndarray and holds_tracked(value):
        if target.dtype.kind in "fc":
            target = _promote(target)
        elif target.dtype.kind in "SUT":
            raise would_drop("string")
        elif target.dtype.kind in "iub":
            tracked, value = from_sequence(value), plain(operand_of(value))
            if watch := watcher.get():
                watch("trunc", (tracked,), value)
    if isinstance(target, Tracked) and not core.is_scalar(target):
        target.write(kind, index, value)  # type: ignore[attr-defined]
    elif kind is ACCUMULATE:
        np.add.at(target, index, value)
    else:
        target[index] = value


class _TwinCopies(dict[int, Any]):
    """A memo for `copy.deepcopy` that answers for a promoted array with a copy of its twin."""

    def get(self, key: int, default: Any = None) -> Any:
        if key in twins and key not in self:
            self[key] = copy.copy(lift(owner_of(twins[key].geometry)))
        return super().get(key, default)


def deepcopy(x: Any, memo: Any = None) -> Any:
    return copy.deepcopy(x, _TwinCopies() if memo is None else memo)


def current_items(items: Any) -> Any:
    """Something to iterate over in place of `items`, in which any array may yet be promoted."""
    if type(items) is np.ndarray and items.ndim and items.dtype.kind in "fc":
        return _Rows(items)
    return items


Pattern = tuple["Pattern", ...]  # the nesting of the names that a value is unpacked into


def unpackable(x: Any, pattern: Pattern) -> Any:
    """A value in which each array that unpacking would run through is its twin, if it has one."""
    if not twins:
        return x
    if any(pattern) and type(x) in (tuple, list) and len(x) == len(pattern):
        return [unpackable(part, inner) if inner else part for part, inner in zip(x, pattern)]
    return lift(x)


class _Rows:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, position: int) -> Any:
        return lift(self.array)[position]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self.array)))
