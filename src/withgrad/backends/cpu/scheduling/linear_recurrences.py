"""Runs a linear recurrence in lanes, as the reverse of every recurrence is linear.

If a step takes a small state s to A s + c, then A and c do not depend on earlier steps. So each
stretch of the loop finds them in lanes, carries the state alone in order, and runs the steps
themselves in lanes, each from the state that it would have met.
"""

from __future__ import annotations

import functools
import itertools

from withgrad.backends.cpu.scheduling.costs import STEP_CYCLES, SimdCost, block_cost
from withgrad.backends.cpu.scheduling.fission import STRETCH, stretches
from withgrad.ir.builder import Builder, Index, is_distinct, is_tiny
from withgrad.ir.effects import Summary, users_by_buffer, written_by
from withgrad.ir.nodes import (
    FLOAT,
    Block,
    Loop,
    Node,
    Storage,
    Value,
    as_node,
    blocks,
    clone,
    is_constant,
    walk,
)
from withgrad.ir.operations import is_access, is_pure
from withgrad.passes.costs import trips
from withgrad.passes.dependence import Footprint
from withgrad.passes.derive.activity import find_active, influences, reachable
from withgrad.passes.derive.linear import is_linear
from withgrad.passes.derive.tangents import Layout, Tangents

_FEWEST_STEPS, _LARGEST_STEP, _LARGEST_STATE = 32, 1000, 4  # the last two in nodes and floats
_CARRY_CYCLES = 4  # of one multiply-add, on which the next step waits
_PLAIN = ("load", "store", "accumulate", "alloc", "if", "loop", "check", "note")
Element = tuple[Node, Index]


def split_linear_recurrences(program: Block, lanes: int) -> Block:
    """A new program, if any loop gains."""
    states = {loop: state for loop in _sequential(program) if (state := _linear_state(loop))}
    uses = users_by_buffer(program) if states else {}
    found = [_Recurrence(loop, state, uses) for loop, state in states.items()]
    chosen = {each.loop: each for each in found if each.gains(lanes)}
    if not chosen:
        return program
    # A chosen loop's body is copied as it is, so it may use no turned tape but its own.
    for each, other in itertools.permutations(chosen.values(), 2):
        each.tapes -= users_by_buffer(other.loop.body).keys()
    tapes = {tape for each in chosen.values() for tape in each.tapes}
    b = Builder(hoists=False)

    def rebuild(block: Block, copies: dict[Node, Value]) -> None:
        for node in block:
            b.location = node.location
            if node in chosen:
                chosen[node].build(b, copies)
                continue
            args = [copies[a] if type(a) is Node else a for a in node.args]
            if node in tapes:
                args = [b.ceiling(args[0], STRETCH), *args[1:], STRETCH]
            elif is_access(node) and node.args[0] in tapes:
                first = len(args) - len(node.index)
                tile, row = (
                    b.apply(op, args[first], STRETCH) for op in ("floor_divide", "remainder")
                )
                args = [*args[:first], tile, *args[first + 1 :], row]
            copy = copies[node] = Node(node.op, (*args,), node.type, node.attr, node.location)
            if node.body or node.orelse:
                copy.body, copy.orelse = [], []
                for old, new in (node.body, copy.body), (node.orelse, copy.orelse):
                    with b.inside(copy, new):
                        rebuild(old, copies)
            b.scopes[-1].block.append(copy)

    rebuild(program, {})
    return b.scopes[0].block


def _sequential(block: Block) -> list[Node]:
    """The reverse loops that lie in no independent loop, which would take the lanes itself."""
    found = []
    for node in block:
        if not any(inner.op == "loop" and inner.attr.adjoint for inner in walk([node])):
            continue
        if node.op == "if" or Footprint(node).obstacle:
            is_reverse = node.op == "loop" and node.attr.adjoint
            found += [node] * is_reverse + _sequential(node.body + node.orelse)
    return found


def _linear_state(loop: Node) -> list[Element]:
    """The few floats that a long loop carries, if it is linear in them and carries nothing else."""
    nodes = list(walk(loop.body))
    if not loop.args or trips(loop) < _FEWEST_STEPS or len(nodes) > _LARGEST_STEP:
        return []
    if not all(is_pure(node) or node.op in _PLAIN for node in nodes):
        return []
    uses = Footprint(loop).uses
    if any(x.attr.role == "argument" and use.kinds != {"load"} for x, use in uses.items()):
        return []
    cells = [buffer for buffer, use in uses.items() if not use.is_independent]
    state = {(n.args[0], n.index): None for n in nodes if is_access(n) and n.args[0] in cells}
    if len(state) > _LARGEST_STATE or not all(_is_in_register(*element) for element in state):
        return []
    moved = reachable(cells, influences(nodes))
    if any(node.op in ("check", "if", "loop") for node in moved) or _reads_own_writes(loop, cells):
        return []
    return list(state) if is_linear(loop.body, cells, cells) else []


def _is_in_register(buffer: Node, index: Index) -> bool:
    is_fixed = is_constant(index) and len(index) == len(buffer.args)
    return is_fixed and is_tiny(buffer.args) and buffer.attr.dtype == FLOAT


def _reads_own_writes(loop: Node, cells: list[Node]) -> bool:
    summary, uses = Summary(loop), users_by_buffer(loop.body)
    for buffer in (summary.reads & summary.writes).difference(cells):
        if not set(loop.body).issuperset(uses[buffer]):
            return True
        for position, node in enumerate(uses[buffer]):
            writes = [other for other in uses[buffer][:position] if other.op != "load"]
            if node.op == "load" and not all(is_distinct(w.index, node.index) for w in writes):
                return True
    return False


class _Recurrence:
    def __init__(self, loop: Node, state: list[Element], uses: dict[Node, list[Node]]) -> None:
        self.loop, self.state = loop, state
        # These are turned, a stretch at a time, so that neighbouring steps lie side by side.
        self.tapes = {
            tape
            for tape, own in users_by_buffer(loop.body).items()
            if tape.attr.role == "tape" and not tape.attr.growable and set(tape.args[1:]) - {1}
            if all(is_access(n) and len(n.index) == len(tape.args) for n in uses[tape])
            if all(n.op == "load" and n.index[0] is loop for n in own)
            if len(own) == sum(n.op == "load" for n in uses[tape])
        }

    def gains(self, lanes: int) -> bool:
        b, size = Builder(hoists=False), len(self.state)
        with b.loop(lanes) as k:
            self.step(b, {}, 0, k, [0.0] * size)
        in_lanes = SimdCost(k, lanes).step / lanes * (2 + size / 2)
        carry = max(_CARRY_CYCLES + size, size * (size + 2) / 2)
        return in_lanes + carry < STEP_CYCLES + block_cost(self.loop.body, lanes)

    def build(self, b: Builder, copies: dict[Node, Value]) -> None:
        size = len(self.state)
        state = [(as_node(copies[buffer]), place) for buffer, place in self.state]
        slopes = b.alloc((size, size, STRETCH), Storage(FLOAT))
        offsets, met = (b.alloc((size, STRETCH), Storage(FLOAT)) for _ in range(2))
        (loop,) = clone([self.loop], dict(copies))
        with stretches(b, loop, "in stretches, as it is linear in a small state") as (
            stretch,
            _,
            length,
        ):

            def row(k: Node) -> Value:
                """Memory is read in one direction throughout, which the processor can foresee."""
                return b.subtract(b.subtract(length, 1), k) if loop.attr.reverse else k

            with b.loop(length) as k:
                slope = self.linearised(copies, stretch, row(k), (slopes, offsets, k))
                k.body += slope
            with b.loop(length, Loop(remark="it only carries that state")) as k:
                old = [b.load(*element) for element in state]
                for i, element in enumerate(state):
                    b.store(met, (i, k), old[i])
                    terms = [
                        b.apply("chain", old[j], b.load(slopes, (i, j, k))) for j in range(size)
                    ]
                    b.store(*element, functools.reduce(b.add, terms, b.load(offsets, (i, k))))
            with b.loop(length, Loop(source=True, adjoint=True)) as k:
                self.step(b, copies, stretch, row(k), [b.load(met, (i, k)) for i in range(size)])

    def step(
        self, b: Builder, outer: dict[Node, Value], stretch: Value, row: Value, values: list[Value]
    ) -> list[Value]:
        """One iteration, on its own copy of the state, and the state that it leaves."""
        cells = {x: b.alloc(x.args, Storage(FLOAT)) for x in dict(self.state)}
        for (buffer, place), value in zip(self.state, values):
            b.store(cells[buffer], place, value)
        copies = {**outer, **cells, self.loop: b.add(b.multiply(stretch, STRETCH), row)}
        b.scopes[-1].block += clone(self.loop.body, copies)
        for node in walk(self.loop.body):
            if node.op == "load" and node.args[0] in self.tapes:
                load = as_node(copies[node])
                load.args = (load.args[0], stretch, *load.args[2:], row)
        return [b.load(cells[buffer], place) for buffer, place in self.state]

    def linearised(
        self, outer: dict[Node, Value], stretch: Node, row: Value, place: tuple[Node, Node, Node]
    ) -> Block:
        """Stores A and c of one iteration: its slopes, and its result from a state of zero."""
        b, size, (slopes, offsets, k) = Builder(hoists=False), len(self.state), place
        b.location = self.loop.location
        marks = [b.emit("track", (0.0,), FLOAT) for _ in range(size)]
        results = self.step(b, outer, stretch, row, [*marks])
        ending, code = b.emit("note", ()), b.scopes[0].block
        inner = set(walk(code))
        for block in blocks(code):
            block[:] = [node for node in block if inner.issuperset(written_by(node))]

        def seed(_: Builder, mark: Node, index: Index, direction: Value) -> Value:
            return float(marks.index(mark) == direction)

        def finish() -> None:
            for i, result in enumerate(results):
                tangents.builder.store(offsets, (i, k), result)
                for j in range(size):
                    tangents.builder.store(slopes, (i, j, k), tangents.of(result, j))

        tangents = Tangents(find_active(code, marks, results), marks, seed, Layout(size, True))
        code = tangents.run(code, ending, finish)
        tangents.commit()
        return code
