"""The backward pass. Inside an open block it runs on tracked values, giving higher derivatives."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from withgrad.eager.calls import call
from withgrad.eager.graph import (
    ACCUMULATE,
    GATHER,
    INPUT,
    PICK,
    STORE,
    VIEW,
    Level,
    Node,
    Window,
    observers,
    plain,
)
from withgrad.eager.tracked import Tracked, TrackedArray, operand_of, wrap
from withgrad.ops import core
from withgrad.ops.elementwise import Elementwise, pull_back


def _ancestors(output: Node, levels: frozenset[Level]) -> list[Node]:
    """The nodes between the output and the inputs of `levels`, latest first."""
    found, pending = {output}, [output]
    while pending:
        for operand in pending.pop().operands:
            if type(operand) is Node and operand not in found:
                if not levels.isdisjoint(operand.levels):
                    found.add(operand)
                    pending.append(operand)
    return sorted(found, key=operator.attrgetter("serial"), reverse=True)


def _handle(operand: Any) -> Any:
    if type(operand) is not Node:
        return operand
    if type(operand.value) is tuple:
        parts = enumerate(operand.value)
        return tuple(
            wrap(Node(PICK, v, (operand,), k)) if v.dtype.kind == "f" else v for k, v in parts
        )
    if operand.op is VIEW:  # views are taken of dense arrays only
        operand = Node(core.cast, operand.value.copy(), (operand,), {"dtype": operand.value.dtype})
    return wrap(operand)


def _is_fancy(index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    return any(type(part) is np.ndarray for part in parts)


class Sweep:
    """One backward pass. A cotangent that is `owned` may be updated in place."""

    def __init__(self, levels: frozenset[Level], recording: bool) -> None:
        self.levels = levels
        self.recording = recording
        self.see = _handle if recording else plain
        self.cotangents: dict[Node, Any] = {}
        self.owned: set[Node] = set()
        self.observed = bool(observers.get())

    def needs(self, operand: Any) -> bool:
        return type(operand) is Node and not self.levels.isdisjoint(operand.levels)

    def run(self, output: Node, seed: Any, inputs: list[Node]) -> list[Any]:
        self.cotangents[output] = seed
        results = {}
        with np.errstate(all="ignore"):
            for node in _ancestors(output, self.levels):
                if node not in self.cotangents:
                    continue
                if node.op is INPUT:
                    results[node] = self.cotangents[node]
                self.step(node)
                del self.cotangents[node]
        return [results.get(node) for node in inputs]

    def step(self, node: Node) -> None:
        op, g = node.op, self.cotangents[node]
        if type(op) is Elementwise:
            seen = [self.see(x) for x in (node, *node.operands)]
            for operand, partial in zip(node.operands, op.partials):
                if partial is not None and self.needs(operand):
                    self.add(node, operand, pull_back(g, partial(*seen)))
        elif op is VIEW:
            self.scatter(node.operands[0], node.detail, ..., g)
        elif op is GATHER:
            self.scatter(node.operands[0], *node.detail, g)
        elif op is STORE or op is ACCUMULATE:
            self.undo_write(node)
        elif op is PICK:
            (whole,) = node.operands
            parts = self.cotangents.setdefault(whole, [np.zeros_like(v)[()] for v in whole.value])
            parts[node.detail] = parts[node.detail] + g
        elif op is INPUT:
            if node.operands and self.needs(node.operands[0]):
                self.add(node, node.operands[0], g)
        else:
            self.apply_rule(node, tuple(g) if type(g) is list else g)

    def apply_rule(self, node: Node, g: Any) -> None:
        needed = tuple([self.needs(operand) for operand in node.operands])
        arguments = (needed, g, *[self.see(x) for x in (node, *node.operands)])
        if self.recording:
            results = call(node.op.vjp, *arguments, **node.detail)
        else:
            results = node.op.vjp(*arguments, **node.detail)
        for operand, wanted, result in zip(node.operands, needed, results, strict=True):
            if wanted and result is not None:
                self.add(node, operand, result)

    def add(self, node: Node, operand: Node, g: Any) -> None:
        example = operand.value
        if type(g) is float:
            g = np.float64(g)
        if g.shape != example.shape:
            g = core.unbroadcast(g, example.shape)
        if g.dtype != example.dtype:
            g = core.cast(g, dtype=example.dtype)
        if self.observed:
            inputs = tuple(
                plain(operand_of(x)) for x in (self.cotangents[node],) if type(x) is not list
            )
            node.report("backward", plain(operand_of(g)), inputs)
        previous = self.cotangents.get(operand)
        if previous is None:
            self.cotangents[operand] = g
        elif operand in self.owned:
            previous += g
        else:
            self.cotangents[operand] = previous + g

    def writable(self, node: Node, window: Window) -> Any:
        """The part of a node's cotangent that a window shows, safe to change in place."""
        if node not in self.owned:
            dense: Any = np.zeros_like(window.anchor)
            if self.observed:
                node.report("backward", dense, ())
            if self.recording:
                dense = TrackedArray(Node(STORE, dense, ()))
            if node in self.cotangents:
                dense[...] = self.cotangents[node]
            self.cotangents[node] = dense
            self.owned.add(node)
        whole = self.cotangents[node]
        if window.view is window.anchor:
            return whole
        if self.recording:
            return TrackedArray(None, whole, window.onto(whole.geometry))
        return window.onto(whole)

    def scatter(self, base: Node, window: Window, index: Any, g: Any) -> None:
        if not self.needs(base):
            return
        target = self.writable(base, window)
        if self.recording:
            target.write(ACCUMULATE, index, g)
        elif _is_fancy(index):
            np.add.at(target, index, g)
        else:
            target[index] += g

    def undo_write(self, node: Node) -> None:
        before, source = node.operands
        window, index = node.detail
        target = self.writable(node, window)
        if self.needs(source):
            g = target[index]
            g = core.cast(g, dtype=g.dtype)
            if node.op is STORE and _is_fancy(index):
                g = g * _last_writes(window.view.shape, index)
            self.add(node, source, g)
        if self.needs(before):
            if node.op is STORE:
                target[index] = 0.0
            if before in self.cotangents:
                self.cotangents[node] += self.cotangents[before]
            self.cotangents[before] = self.cotangents[node]
            self.owned.add(before)


def _last_writes(shape: tuple[int, ...], index: Any) -> np.ndarray:
    """Which entries of an assignment through an index with repeats were not overwritten."""
    writer = np.empty(shape, np.intp)
    picked = writer[index]
    order = np.arange(picked.size).reshape(picked.shape)
    writer[index] = order
    return writer[index] == order  # type: ignore[no-any-return]


def backward(output: Tracked, seed: Any, inputs: list[Node]) -> list[Any]:
    """The cotangent of each input, or None where the output does not depend on it."""
    node = output.read()
    levels = frozenset(leaf.detail for leaf in inputs)
    recording = node.is_open or (isinstance(seed, Tracked) and seed.read().is_open)
    if not recording and isinstance(seed, Tracked):
        seed = seed.read().value
    return Sweep(levels, recording).run(node, seed, inputs)
