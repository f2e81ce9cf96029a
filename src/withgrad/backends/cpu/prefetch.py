"""Asks early for the rows that a SIMD loop will gather, an order the processor cannot foresee."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from withgrad.backends.cpu.writer import Val, Writer, constant
from withgrad.ir.nodes import Node, Value, walk

_CACHED_ROWS = 4096
_WIDEST_ROW = 64
_LEAST_LEAD = 256  # elements
_LINE_BYTES = 64


def prefetch_rows(w: Writer, loop: Node, first: Val, value: Callable[[Value], Any]) -> None:
    indices = {loop: first}
    for node in loop.body:
        if node.op == "add" and node.args.count(loop) == 1 and set(node.args).isdisjoint(loop.body):
            start = node.args[node.args[0] is loop]
            indices[node] = w.add(first, value(start))
    rows = {
        node.args[0]: indices[node.index[0]]
        for node in walk(loop.body)
        if node.op == "load" and len(node.index) == 2 and node.index[0] in indices
    }
    for data, row in rows.items():
        height, width = data.args
        is_large = data.attr.role == "argument" and (type(height) is Node or height > _CACHED_ROWS)
        if is_large and type(width) is int and 1 < width <= _WIDEST_ROW:
            step = loop.attr.lanes * width
            ahead = w.add(w.multiply(row, constant(width)), constant(max(2 * step, _LEAST_LEAD)))
            for line in range(0, step, _LINE_BYTES // data.attr.dtype.itemsize):
                address = value(data).at(w, w.add(ahead, constant(line)).text)
                w.call("void", "llvm.prefetch.p0", f"ptr {address}", "i32 0", "i32 3", "i32 1")
