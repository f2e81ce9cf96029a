"""Partial sums that a SIMD loop keeps per lane, and adds across lanes only when it ends."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from withgrad.backends.cpu import memory as access
from withgrad.backends.cpu.arithmetic import as_real, identity
from withgrad.backends.cpu.memory import Memory
from withgrad.backends.cpu.scheduling.costs import summed_size
from withgrad.backends.cpu.scheduling.sums import WIDE_SUM, additions
from withgrad.backends.cpu.writer import RARELY, REALS, Val, Writer, constant
from withgrad.ir.nodes import BOOL8, FLOAT64, Node, walk

_SHORT_BODY = 16  # nodes
_MOST_IN_REGISTERS = 12  # sums
# A gradient's many sums stay in float32 for a number of steps, if each step adds few terms to each.
_STEPS_IN_FLOAT32, _MOST_TERMS_A_STEP = 64, 4


class _Sum(NamedTuple):
    op: str
    pointer: str
    scalar: str
    size: int
    target: Memory
    fixed: list[Val | None]  # the index, with None on the axes that move
    extents: list[int]
    used: Memory
    width: int

    @property
    def is_narrower(self) -> bool:
        """Whether it is a float32 part of a float64 total."""
        return self.scalar == "float" and self.target.dtype == FLOAT64


class LaneSums:
    def __init__(self, w: Writer, loop: Node, width: int, allocate: Callable[[int], str]) -> None:
        self.w, self.width, self.allocate = w, width, allocate
        self.inner = set(walk(loop.body))
        self.is_short = len(self.inner) <= _SHORT_BODY
        self.setup = w.sequence()
        self.sums: dict[Any, _Sum] = {}
        self.lanes = loop.attr.lanes
        self.singles = {
            node
            for node, _, terms in (additions(loop.body) if loop.attr.adjoint else ())
            if node.op == "accumulate" and node.args[0].attr.role == WIDE_SUM
            if type(node.args[1]) is Node and terms <= _MOST_TERMS_A_STEP
        }

    def add(self, node: Node, target: Memory, index: list[Val], value: Val) -> bool:
        """Takes an accumulation whose index all lanes share, unless it reaches too far."""
        w, size = self.w, summed_size(node, self.inner)
        if size is None:
            return False
        moving = [type(i) is Node and i in self.inner for i in node.index]
        fixed = [None if moves else i for moves, i in zip(moving, index)]
        key = (node.args[0], node.attr, value.scalar, *fixed)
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
            itemsize = REALS.get(scalar, 8)
            width = min(self.width * 8 // itemsize, max(self.width, 1 << w.lanes.bit_length() - 1))
            width = max(w.lanes, width) if wider else width
            pointer = self.allocate(itemsize * size * width)
            total = _Sum(op, pointer, scalar, size, target, fixed, extents, used, width)
            self._each(size, partial(self._clear, total))
        return total

    def _clear(self, total: _Sum, position: Val) -> None:
        (kind, address), nothing = self._element(total, position), identity(total.op, total.scalar)
        self.w.do(f"store {kind} splat ({total.scalar} {nothing.text}), ptr {address}, align 8")

    def _each(self, size: int, visit: Callable[[Val], None]) -> None:
        if size <= _MOST_IN_REGISTERS:  # constant positions let LLVM keep the sums in registers
            for position in range(size):
                visit(constant(position))
        else:
            with self.w.counting(constant(size)) as (counter, _):
                visit(counter)

    def empty_now_and_then(self, first: Val) -> None:
        """Ends a step: every so often, float32 sums move into their wide totals."""
        w, singles = self.w, [total for total in self.sums.values() if total.is_narrower]
        if singles:
            phase = w.binary("urem", first, constant(_STEPS_IN_FLOAT32 * self.lanes))
            is_due = w.binary("icmp eq", phase, constant((_STEPS_IN_FLOAT32 - 1) * self.lanes))
            with w.when(is_due.text, RARELY):
                for total in w.apart(singles):
                    self._add_up(total)
                    self._each(total.size, partial(self._clear, total))

    def finish(self) -> None:
        for total in self.w.apart(self.sums.values()):
            self._add_up(total)

    def _add_up(self, total: _Sum) -> None:
        with self.w.when(access.load(self.w, total.used, constant(0)).text):
            self._each(total.size, partial(self._add_element, total))

    def _add_element(self, total: _Sum, position: Val) -> None:
        w, (kind, address) = self.w, self._element(total, position)
        w.lanes = total.width
        lanes = Val(w.let(f"load {kind}, ptr {address}, align 8"), total.scalar, True)
        value = access.reduce_lanes(w, total.op, lanes)
        w.lanes = 1
        index: list[Val] = []
        extents = list(total.extents)
        for i in reversed(total.fixed):
            if i is None and len(extents) == 1:
                i = position
            elif i is None:
                extent = constant(extents.pop())
                i, position = w.binary("urem", position, extent), w.binary("udiv", position, extent)
            index.insert(0, i)
        value = as_real(w, value, "double") if total.is_narrower else value
        access.store(w, total.target, total.target.offset(w, index), value, total.op)
