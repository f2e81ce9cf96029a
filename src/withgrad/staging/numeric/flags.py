"""What a program may ask about an array's memory, and making it read-only."""

from __future__ import annotations

from typing import Any

from withgrad.errors import CompileError
from withgrad.staging.context import now
from withgrad.staging.retries import Tactic
from withgrad.staging.values import Array, Dynamic, Staged, boolean

_NAMES = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}


class Flags(Dynamic):
    def __init__(self, array: Array) -> None:
        self.array = array

    def get(self, name: str) -> bool:
        x, name = self.array, _NAMES.get(name, name.lower())
        is_dense = x.is_whole and not x.permuted
        if name == "writeable" and Tactic.REFUSE_FLAGS not in now.heap.watched[id(x.buffer)]:
            return not x.readonly
        if is_dense and (name == "c_contiguous" or (name == "f_contiguous" and x.ndim < 2)):
            return True
        raise CompileError(f"compiled code does not know `{name}` of this array", "use .copy()")

    def set(self, name: str, value: Staged) -> None:
        if _NAMES.get(name, name.lower()) != "writeable":
            raise CompileError(f"compiled code cannot set `{name}` of an array", "leave it out")
        set_flags(self.array, value)


def set_flags(x: Array, write: Staged) -> None:
    """An array that is never written to afterwards need not know that it is read-only."""
    if write is False or (type(write) is int and write == 0):
        is_ours = x.buffer.attr.role != "argument"
        if x.readonly or (is_ours and now.heap.assume_unchanged(x.buffer, Tactic.REFUSE_FLAGS)):
            return
    elif write is True and Flags(x).get("writeable"):
        return
    raise CompileError(
        "compiled code can make read-only only its own arrays, and for good", "leave the flag alone"
    )


def may_share_memory(a: Staged, b: Staged) -> Any:
    if type(a) is Array and type(b) is Array:
        if a.is_view(b):
            return boolean(now.builder.apply("greater", now.builder.product(a.extents), 0))
        are_arguments = a.buffer.attr.role == b.buffer.attr.role == "argument"
        if not (a.buffer is b.buffer or are_arguments or a.permuted or b.permuted):
            now.builder.emit("note", (a.buffer, b.buffer), attr="differ")
            return False
    raise CompileError("compiled code cannot tell whether these share memory", "copy one of them")
