"""Additions to neighbouring elements of one row, as the reverse of a stencil makes.

Done one by one, each vector load would straddle the store before it and stall. So they are lined
up in registers and added once, and the lanes that hang over the end wait for the next step.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from withgrad.backends.cpu import memory as access
from withgrad.backends.cpu.arithmetic import identity, stored_type
from withgrad.backends.cpu.memory import Memory
from withgrad.backends.cpu.writer import Val, Writer, constant
from withgrad.ir import integers
from withgrad.ir.effects import users_by_buffer
from withgrad.ir.nodes import Node, walk

_OVERHANG = 4


def _nothing(scalar: str) -> str:
    return f"splat ({scalar} {identity('add', scalar).text})"


class _Row:
    def __init__(self, w: Writer, shifts: dict[Node, int], scalar: str) -> None:
        self.scalar, self.kind = scalar, w.wide(scalar, _OVERHANG)
        self.shifts, self.reach = shifts, max(shifts.values())
        self.values: list[tuple[int, Val]] = []
        self.overhang, self.end = w.stack(self.kind), w.stack("i64")
        self.memory: Memory
        w.do(f"store {self.kind} {_nothing(scalar)}, ptr {self.overhang}")


class Stencils:
    def __init__(self, w: Writer, loop: Node) -> None:
        self.w, inner = w, set(walk(loop.body))
        groups: dict[Any, dict[Node, int]] = defaultdict(dict)
        for node in loop.body:
            if node.op == "accumulate" and node.attr == "add" and node.index:
                buffer, (*row, last) = node.args[0], node.index
                shift, terms = integers.form(last)
                fixed = inner.isdisjoint((buffer, *row, *terms)) and loop not in row
                if fixed and terms.get(loop) == 1 and buffer.attr.dtype.kind == "f":
                    groups[buffer, *row, frozenset(terms.items())][node] = shift
        uses = users_by_buffer(loop.body)
        self.rows: dict[Node, _Row] = {}
        widest = min(_OVERHANG, loop.attr.lanes)
        for (buffer, *place), shifts in groups.items():
            # The next row's additions come soon, so rows line up too, if they can.
            rows = [g for key, g in groups.items() if key[0] is buffer and key[-1] == place[-1]]
            least = min(min(row.values()) for row in rows)
            if max(shifts.values()) - least > widest:
                least = min(shifts.values())
            only_added = all(n.op == "accumulate" for n in uses[buffer])
            if only_added and 0 < max(shifts.values()) - least <= widest:
                self.rows |= dict.fromkeys(
                    shifts,
                    _Row(
                        w, {n: k - least for n, k in shifts.items()}, stored_type(buffer.attr.dtype)
                    ),
                )

    def _shifted(self, scalar: str, text: str, lanes: int, picks: range) -> str:
        wide = self.w.wide(scalar, lanes)
        order = ", ".join(f"i32 {pick if 0 <= pick < lanes else lanes}" for pick in picks)
        operands = f"{wide} {text}, {wide} {_nothing(scalar)}"
        return self.w.let(f"shufflevector {operands}, <{len(picks)} x i32> <{order}>")

    def _sum(self, scalar: str, parts: list[str], lanes: int) -> str:
        total = parts[0]
        for part in parts[1:]:
            total = self.w.let(f"fadd {self.w.wide(scalar, lanes)} {total}, {part}")
        return total

    def add(self, node: Node, memory: Memory, index: list[Val], value: Val) -> bool:
        w, row = self.w, self.rows.get(node)
        if row is None:
            return False
        row.values.append((row.shifts[node], w.spread(value)))
        if len(row.values) == len(row.shifts):
            lanes, kind = w.lanes, row.kind
            start = w.add(memory.offset(w, index), constant(-row.shifts[node]))
            parts = [(k, value.text, lanes) for k, value in row.values]
            parts.append((0, w.let(f"load {kind}, ptr {row.overhang}"), _OVERHANG))
            now = [self._shifted(row.scalar, v, n, range(-k, lanes - k)) for k, v, n in parts]
            later = [
                self._shifted(row.scalar, v, n, range(lanes - k, lanes - k + _OVERHANG))
                for k, v, n in parts
                if k + n > lanes
            ]
            access.store(
                w, memory, start, Val(self._sum(row.scalar, now, lanes), row.scalar, True), "add"
            )
            w.do(f"store {kind} {self._sum(row.scalar, later, _OVERHANG)}, ptr {row.overhang}")
            end = w.add(Val(start.text, "i64"), constant(lanes))
            w.do(f"store i64 {end.text}, ptr {row.end}")
            row.memory = memory
            row.values.clear()
        return True

    def flush(self) -> None:
        """Adds what is still waiting. At least one step must have run."""
        w = self.w
        for row in dict.fromkeys(self.rows.values()):
            end = Val(w.let(f"load i64, ptr {row.end}"), "i64")
            waiting = w.let(f"load {row.kind}, ptr {row.overhang}")
            w.lanes = row.reach
            if row.reach == 1:
                value = Val(w.let(f"extractelement {row.kind} {waiting}, i32 0"), row.scalar)
            else:
                first = self._shifted(row.scalar, waiting, _OVERHANG, range(row.reach))
                value, end = Val(first, row.scalar, True), end._replace(step=constant(1))
            access.store(w, row.memory, end, value, "add")
        w.lanes = 1
