"""Loads, stores and accumulations, for one lane or many."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from withgrad.backends.cpu.arithmetic import combine, identity, narrow, stored_type, widen
from withgrad.backends.cpu.writer import Val, Writer, constant, single


@dataclass
class Memory:
    """A buffer. One made inside a SIMD loop has each element once per lane, side by side."""

    pointer: str
    dtype: np.dtype[Any]
    shape: list[Val]
    lanes: int = 1
    mask: Val | None = None  # the lanes that were running when it was made
    slot: str | None = None  # for a growable buffer, whose `pointer` and `length` are stack cells
    length: str | None = None

    def element(self, value: Val) -> Val:
        """A value to write here: a constant takes the type of the elements."""
        return single(value) if self.dtype == np.float32 else value

    def base(self, w: Writer) -> str:
        return self.pointer if self.length is None else w.let(f"load ptr, ptr {self.pointer}")

    def offset(self, w: Writer, index: list[Val]) -> Val:
        total = index[0] if index else constant(0)
        for position, extent in zip(index[1:], self.shape[1:]):
            total = w.add(w.multiply(total, extent), position)
        if self.lanes == 1:
            return total
        return w.add(w.multiply(total, constant(self.lanes)), Val("0", "i64", step=constant(1)))

    def at(self, w: Writer, offset: str) -> str:
        return w.let(f"getelementptr {stored_type(self.dtype)}, ptr {self.base(w)}, i64 {offset}")

    def is_whole(self, w: Writer, offset: Val) -> bool:
        """Whether a whole vector at this offset is safe to touch, whichever lanes are running."""
        return w.mask is None or (self.lanes > 1 and _is_contiguous(offset))


def _is_contiguous(offset: Val) -> bool:
    return offset.step is not None and offset.step.number == 1


def _has_step(w: Writer, offset: Val, step: int) -> bool:
    """Whether all lanes are running, and their elements lie this far apart."""
    return w.mask is None and offset.step is not None and offset.step.number == step


def _run_from(w: Writer, offset: Val, shift: int) -> Val:
    """The offsets of neighbouring elements, which start `shift` from the first lane's."""
    return Val(w.add(Val(offset.text, "i64"), constant(shift)).text, "i64", step=constant(1))


def _picked(w: Writer, first: Val, second: Val, picks: Iterable[int]) -> Val:
    """Lanes of two vectors, which are numbered as one."""
    order = f"{w.wide('i32')} <{', '.join(f'i32 {pick}' for pick in picks)}>"
    text = w.let(f"shufflevector {w.typed(first)}, {w.typed(second)}, {order}")
    return Val(text, first.scalar, True)


def _reversed(w: Writer, value: Val) -> Val:
    return _picked(w, value, value, reversed(range(w.lanes)))


def _scattered(w: Writer, memory: Memory, offset: Val) -> list[str]:
    """Each lane's address. A lane that is not running gets the first element's."""
    if w.mask is not None:
        offset = w.select(w.mask, offset, constant(0))
    if offset.step is None:
        return [memory.at(w, w.lane(offset, lane).text) for lane in range(w.lanes)]
    first = Val(offset.text, "i64")
    steps = (w.multiply(offset.step, constant(lane)) for lane in range(w.lanes))
    return [memory.at(w, w.add(first, step).text) for step in steps]


def _addresses(w: Writer, memory: Memory, offset: Val) -> Val:
    """The same, as a vector."""
    if w.mask is not None:
        offset = w.select(w.mask, offset, constant(0))
    operands = f"ptr {memory.base(w)}, {w.typed(w.spread(offset))}"
    return Val(w.let(f"getelementptr {stored_type(memory.dtype)}, {operands}"), "ptr", True)


def load(w: Writer, memory: Memory, offset: Val) -> Val:
    if _has_step(w, offset, -1):
        return _reversed(w, load(w, memory, _run_from(w, offset, 1 - w.lanes)))
    if _has_step(w, offset, 2):  # the halves overlap, so as not to read past the last element
        low, high = (load(w, memory, _run_from(w, offset, shift)) for shift in (0, w.lanes - 1))
        return _picked(w, low, high, [k + (k >= w.lanes) for k in range(0, 2 * w.lanes, 2)])
    scalar, align = stored_type(memory.dtype), memory.dtype.itemsize
    wide = w.wide(scalar)
    if not offset.varies:
        text = w.let(f"load {scalar}, ptr {memory.at(w, offset.text)}")
    elif not _is_contiguous(offset) and w.is_terse:
        symbol = f"llvm.masked.gather.{w.suffix(scalar, True)}.{w.suffix('ptr', True)}"
        places, every = w.typed(_addresses(w, memory, offset)), w.typed(w.spread(constant(True)))
        text = w.call(wide, symbol, places, every, f"{wide} poison")
    elif not _is_contiguous(offset):
        text = "poison"
        for lane, address in enumerate(_scattered(w, memory, offset)):
            element = w.let(f"load {scalar}, ptr {address}")
            text = w.let(f"insertelement {wide} {text}, {scalar} {element}, i32 {lane}")
    elif memory.is_whole(w, offset):
        text = w.let(f"load {wide}, ptr {memory.at(w, offset.text)}, align {align}")
    else:
        symbol = f"llvm.masked.load.{w.suffix(scalar, True)}.p0"
        address, mask = memory.at(w, offset.text), w.typed(w.mask)  # type: ignore[arg-type]
        text = w.call(wide, symbol, f"ptr {address}", mask, f"{wide} zeroinitializer")
    return widen(w, Val(text, scalar, offset.varies), memory.dtype)


def store(w: Writer, memory: Memory, offset: Val, value: Val, op: str | None = None) -> None:
    """Writes a value, or with `op` combines it into what is there."""
    if _has_step(w, offset, -1):
        offset, value = _run_from(w, offset, 1 - w.lanes), _reversed(w, w.spread(value))
    is_scattered = offset.varies and not _is_contiguous(offset)
    if is_scattered and not (w.is_terse and memory.lanes > 1):
        _store_each_lane(w, memory, offset, value, op)
        return
    if op is not None:
        value = combine(w, op, load(w, memory, offset), value)
    if is_scattered:
        _scatter(w, memory, offset, value)
        return
    whole = not offset.varies or memory.is_whole(w, offset)
    if whole and offset.varies and w.mask is not memory.mask:
        value = w.select(w.mask, value, load(w, memory, offset))  # type: ignore[arg-type]
    stored = narrow(w, w.spread(value) if offset.varies else value, memory.dtype)
    address = memory.at(w, offset.text)
    if whole:
        w.do(f"store {w.typed(stored)}, ptr {address}, align {memory.dtype.itemsize}")
    else:
        symbol = f"llvm.masked.store.{w.suffix(stored.scalar, True)}.p0"
        w.call("void", symbol, w.typed(stored), f"ptr {address}", w.typed(w.mask))  # type: ignore[arg-type]


def _scatter(w: Writer, memory: Memory, offset: Val, value: Val) -> None:
    """For a buffer that has its own elements for each lane."""
    stored, places = narrow(w, w.spread(value), memory.dtype), _addresses(w, memory, offset)
    symbol = f"llvm.masked.scatter.{w.suffix(stored.scalar, True)}.{w.suffix('ptr', True)}"
    running = w.mask or w.spread(constant(True))
    w.call("void", symbol, w.typed(stored), w.typed(places), w.typed(running))


def _store_each_lane(w: Writer, memory: Memory, offset: Val, value: Val, op: str | None) -> None:
    """One lane after another, since two lanes may reach the same element."""
    addresses = _scattered(w, memory, offset)
    unused = w.stack("i64") if w.mask is not None else None
    for lane, address in enumerate(addresses):
        if w.mask is not None:
            address = w.let(f"select i1 {w.lane(w.mask, lane).text}, ptr {address}, ptr {unused}")
        store(w, Memory(address, memory.dtype, []), constant(0), w.lane(value, lane), op)


def _part(w: Writer, value: str, scalar: str, lanes: int, picks: range, filler: str) -> str:
    wide = w.wide(scalar, lanes)
    order = ", ".join(f"i32 {min(pick, lanes)}" for pick in picks)
    return w.let(f"shufflevector {wide} {value}, {wide} {filler}, <{len(picks)} x i32> <{order}>")


def fold_lanes(w: Writer, op: str, value: Val, start: Val | None, width: int) -> Val:
    """Combines a vector's lanes, `width` at a time, into `start`. The result has `width` lanes."""
    lanes, scalar = w.lanes, value.scalar
    filler = f"splat ({scalar} {identity(op, scalar).text})"
    starts = range(0, lanes, width)
    parts = [_part(w, value.text, scalar, lanes, range(k, k + width), filler) for k in starts]
    w.lanes = width
    for part in parts:
        piece = Val(part, scalar, True)
        start = piece if start is None else combine(w, op, start, piece)
    w.lanes = lanes
    return start  # type: ignore[return-value]


def reduce_lanes(w: Writer, op: str, value: Val) -> Val:
    lanes = w.lanes
    while w.lanes > 2:
        width = 1 << (w.lanes - 1).bit_length() - 1
        value = fold_lanes(w, op, value, None, width)
        w.lanes = width
    total = combine(w, op, w.lane(value, 0), w.lane(value, 1)) if w.lanes == 2 else value
    w.lanes = lanes
    return total


def running_part(w: Writer, op: str, value: Val) -> Val:
    """The value as a vector, with lanes that are not running set to change nothing."""
    if w.mask is None:
        return w.spread(value)
    return w.select(w.mask, value, identity(op, value.scalar))


def accumulate(w: Writer, memory: Memory, offset: Val, value: Val, op: str) -> None:
    if w.lanes > 1 and not offset.varies:
        value = reduce_lanes(w, op, running_part(w, op, value))
    store(w, memory, offset, value, op)
