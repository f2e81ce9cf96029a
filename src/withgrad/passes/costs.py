"""Guesses at how long loops and buffers are, which hold on any processor."""

from __future__ import annotations

import math

from withgrad.ir import integers
from withgrad.ir.nodes import Node, Value

GUESSED_COUNT = 200
_UNBOUNDED = 2**30  # a bound this high says nothing
_CACHED_ELEMENTS = 2**16
_INDEX_DEPTH = 4  # far enough to see through the rule for negative indices


def guess(count: Value) -> int:
    if type(count) is not Node:
        return max(int(count), 0)
    high = integers.span(count)[1]
    if high >= _UNBOUNDED:
        return GUESSED_COUNT
    return high if count.op == "minimum" else max(high // 2, 1)


def trips(loop: Node) -> int:
    return guess(loop.args[0]) if loop.args else GUESSED_COUNT


def is_uncached(buffer: Node) -> bool:
    return math.prod(map(guess, buffer.args)) >= _CACHED_ELEMENTS


def is_scattered(access: Node, axis: int) -> bool:
    """Whether a load from a buffer too large for the cache takes this index from data."""
    is_far = access.op == "load" and is_uncached(access.args[0])
    return is_far and is_looked_up(access.index[axis])


def is_looked_up(*values: Value) -> bool:
    """Whether any of these indices comes from an array."""
    for _ in range(_INDEX_DEPTH):
        nodes = [value for value in values if type(value) is Node and value.op != "loop"]
        if any(node.op == "load" and node.index for node in nodes):
            return True
        values = tuple([arg for node in nodes if node.op != "load" for arg in node.args])
    return False
