"""Partial sums that a SIMD loop keeps per lane, and adds across lanes only when it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from withgrad.backends.cpu import memory as access
from withgrad.backends.cpu.arithmetic import IDENTITIES
from withgrad.backends.cpu.memory import Memory
from withgrad.backends.cpu.scheduling.costs import summed_size
from withgrad.backends.cpu.writer import Val, Writer, constant
from withgrad.ir.nodes import BOOL8, Node, walk

_SHORT_BODY = 16


class _Sum(NamedTuple):
    pointer: str
    scalar: str
    size: int
    target: Memory
    fixed: list[Val | None]  # the index, with None on the axes that move
    extents: list[int]
    used: Memory
    width: int


class LaneSums:
    def __init__(self, w: Writer, loop: Node, width: int, allocate: Callable[[int], str]) -> None:
        self.w, self.width, self.allocate = w, width, allocate
        self.inner = set(walk(loop.body))
        self.is_short = len(self.inner) <= _SHORT_BODY
        self.setup = w.sequence()
        self.sums: dict[Any, _Sum] = {}

    def add(self, node: Node, target: Memory, index: list[Val], value: Val) -> bool:
        """Takes an accumulation whose index all lanes share, unless it reaches too far."""
        w, size = self.w, summed_size(node, self.inner)
        if size is None:
            return False
        moving = [type(i) is Node and i in self.inner for i in node.index]
        fixed = [None if moves else i for moves, i in zip(moving, index)]
        key = (node.args[0], node.attr, *fixed)
        if key not in self.sums:
            flat = len(index) != len(target.shape)
            extents = (
                [size] * any(moving)
                if flat
                else [n.number for n, m in zip(target.shape, moving) if m]
            )
            self.sums[key] = self._begin(node.attr, value.scalar, size, target, fixed, extents)
        total = self.sums[key]
        position = constant(0)
        for i, extent in zip([i for i, moves in zip(index, moving) if moves], total.extents):
            position = w.add(w.multiply(position, constant(extent)), i)
        kind, address = self._element(total, position)
        current = Val(w.let(f"load {kind}, ptr {address}, align 8"), value.scalar, True)
        part = access.running_part(w, node.attr, value)
        updated = access.fold_lanes(w, node.attr, part, current, total.width)
        w.do(f"store {kind} {updated.text}, ptr {address}, align 8")
        access.store(w, total.used, constant(0), constant(True))
        return True

    def _element(self, total: _Sum, position: Val) -> tuple[str, str]:
        kind = self.w.wide(total.scalar, total.width)
        return kind, self.w.let(f"getelementptr {kind}, ptr {total.pointer}, i64 {position.text}")

    def _begin(
        self, op: str, scalar: str, size: int, target: Memory, fixed: list[Any], extents: list[int]
    ) -> _Sum:
        w = self.w
        with w.at(self.setup.next_item()):
            # An index that was never used was never checked either, so must not be written to.
            used = Memory(w.stack("i8"), BOOL8, [])
            access.store(w, used, constant(0), constant(False))
            # In a short loop one register's worth of sums would wait on its own additions.
            wider = self.is_short and size == 1 and w.lanes & (w.lanes - 1) == 0
            width = max(w.lanes, self.width) if wider else self.width
            pointer = self.allocate(8 * size * width)
            total = _Sum(pointer, scalar, size, target, fixed, extents, used, width)

            def clear(position: Val) -> None:
                kind, address = self._element(total, position)
                identity = constant(IDENTITIES[op, scalar]).text
                w.do(f"store {kind} splat ({scalar} {identity}), ptr {address}, align 8")

            self._each(size, clear)
        return total

    def _each(self, size: int, visit: Callable[[Val], None]) -> None:
        if size <= 12:  # constant positions let LLVM keep the sums in registers
            for position in range(size):
                visit(constant(position))
        else:
            with self.w.counting(constant(size)) as (counter, _):
                visit(counter)

    def finish(self) -> None:
        w = self.w
        for (_, op, *_), total in w.apart(self.sums.items()):

            def flush(position: Val, total: _Sum = total, op: str = op) -> None:
                kind, address = self._element(total, position)
                w.lanes = total.width
                value = access.reduce_lanes(
                    w, op, Val(w.let(f"load {kind}, ptr {address}, align 8"), total.scalar, True)
                )
                w.lanes = 1
                index: list[Val] = []
                extents = list(total.extents)
                for i in reversed(total.fixed):
                    if i is None and len(extents) == 1:
                        i = position
                    elif i is None:
                        extent = constant(extents.pop())
                        i, position = (
                            w.binary("urem", position, extent),
                            w.binary("udiv", position, extent),
                        )
                    index.insert(0, i)
                access.store(w, total.target, total.target.offset(w, index), value, op)

            with w.when(access.load(w, total.used, constant(0)).text):
                self._each(total.size, flush)
