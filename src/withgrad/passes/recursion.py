"""Turns each recursive function into a loop over a stack, which every later pass can handle.

The body is cut at its calls into segments. One iteration runs those that are due: each takes from
the stack what it needs of earlier ones, and leaves there what later ones need. So the derivatives
of a recursion are those of a `while` loop, and its depth does not depend on the native stack.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from withgrad.errors import CompileError
from withgrad.ir import integers
from withgrad.ir.builder import Builder, Index
from withgrad.ir.nodes import (
    BUFFER,
    INT,
    Block,
    Loop,
    Node,
    Storage,
    Value,
    as_node,
    blocks,
    clone,
    walk,
)
from withgrad.ir.operations import OPERATIONS

_FINISHED = -1


def lower_recursion(program: Block) -> None:
    """Inner functions go first: a call of an outer one is then just a statement in a loop."""
    for block in reversed(list(blocks(program))):
        for position in reversed(range(len(block))):
            if block[position].op == "function":
                block[position : position + 1] = _Machine(block[position]).code()


@dataclass(eq=False)
class _Segment:
    """Code with no call in it. It goes on to one successor, to one of two, or else returns."""

    code: Block = field(default_factory=list)
    successors: tuple[_Segment, ...] = ()
    condition: Value = True  # which picks the first of two
    calls: bool = False  # the function runs again before the successor does
    live: set[Node] = field(default_factory=set)  # what it or later ones use of earlier ones


class _Cutter:
    def __init__(self, function: Node) -> None:
        self.number = function.attr
        self.segments: list[_Segment] = []
        self.cut(function.body, self.new())
        self.find_live()

    def new(self) -> _Segment:
        self.segments.append(_Segment())
        return self.segments[-1]

    def cut(self, block: Block, current: _Segment) -> _Segment:
        """Adds a block to a segment, and gives the one in which the block ends."""
        for node in block:
            if not any(n.op == "invoke" and n.attr == self.number for n in walk([node])):
                current.code.append(node)
            elif node.op == "invoke":
                current.calls, current.successors = True, (self.new(),)
                current = current.successors[0]
            elif node.op == "if":
                current.condition, current.successors = node.args[0], (self.new(), self.new())
                ends = list(map(self.cut, (node.body, node.orelse), current.successors))
                current = self.new()
                for end in ends:
                    end.successors = (current,)
            else:
                current = self.cut_loop(node, current)
        return current

    def cut_loop(self, loop: Node, before: _Segment) -> _Segment:
        b, head = Builder(hoists=False), self.new()
        b.scopes[0].block = before.code
        counter = b.alloc((), Storage(INT, zeroed=True))
        b.scopes[0].block = head.code
        step = b.assume(b.load(counter), 0, integers.MAX_TRIPS)
        b.store(counter, (), b.add(step, 1))
        head.condition = b.apply("less", step, loop.args[0]) if loop.args else True
        index = b.subtract(b.subtract(loop.args[0], 1), step) if loop.attr.reverse else step
        body = clone(loop.body, {loop: index})
        stop = body.pop().args[0] if body[-1].op == "leave" else False
        first = self.new()
        last, after = self.cut(body, first), self.new()
        before.successors, head.successors = (head,), (first, after)
        last.condition, last.successors = stop, (after, head)
        return after

    def find_live(self) -> None:
        local = {node for segment in self.segments for node in segment.code}
        for segment in self.segments:
            used = [segment.condition, *[arg for node in walk(segment.code) for arg in node.args]]
            segment.live = local.intersection(used).difference(segment.code)
        growing = True
        while growing:
            growing = False
            for segment in reversed(self.segments):
                later = [node for successor in segment.successors for node in successor.live]
                later += [n for node in segment.live if node.type is BUFFER for n in node.args]
                new = local.intersection(later).difference(segment.code, segment.live)
                segment.live |= new
                growing = growing or bool(new)


class _Machine:
    def __init__(self, function: Node) -> None:
        self.segments = _Cutter(function).segments
        self.b = b = Builder(hoists=False)
        b.location = function.location
        self.due = b.alloc((), Storage(INT, zeroed=True))
        self.depth = b.alloc((), Storage(INT, zeroed=True))
        self.resume = self.column(Storage(INT))  # for each waiting call, its next segment
        # Each value has a stack of its own, so that no constant is mixed with a tracked value.
        self.stacks: dict[Node, Node] = {}
        self.tops: dict[Node, Node] = {}
        self.lengths: dict[Node, Node] = {}
        arrivals = [successor for s in self.segments for successor in s.successors]
        resumed = [s.successors[0] for s in self.segments if s.calls]
        # The others are written out where they are reached.
        self.states = [
            s
            for s in self.segments
            if s in resumed or (arrivals.count(s) != 1 and not (arrivals.count(s) and _is_brief(s)))
        ]

    def column(self, storage: Storage) -> Node:
        with self.b.within(self.b.scopes[0]):
            return self.b.alloc((0,), Storage(storage.dtype, growable=True, role="stack"))

    def code(self) -> Block:
        b = self.b
        with b.loop(None, Loop(source=True)):
            for number, segment in enumerate(self.states):
                with b.when(b.apply("equal", b.load(self.due), number)):
                    depth = b.assume(b.load(self.depth), 0, integers.MAX_EXTENT)
                    restored = self.restore(segment, depth)
                    self.run(segment, dict(restored), set(restored), depth)
            b.emit("leave", (b.apply("equal", b.load(self.due), _FINISHED),))
        return b.scopes[0].block

    def run(
        self, segment: _Segment, values: dict[Node, Value], restored: set[Node], depth: Value
    ) -> None:
        b, restored = self.b, restored.difference(segment.code)
        for node in walk(segment.code):
            if not restored.isdisjoint(OPERATIONS[node.op].keeps(node)):
                raise CompileError(
                    "a recursive function takes a derivative through a call of itself",
                    "take the derivative outside the recursion",
                    node.location,
                )
        b.scopes[-1].block += clone(segment.code, values)

        def go_to(successor: _Segment) -> None:
            if successor not in self.states:
                self.run(successor, dict(values), restored, depth)
                return
            self.save(successor, values, restored, depth)
            number = self.states.index(successor)
            if segment.calls:
                self.put(self.resume, depth, number)
                b.store(self.depth, (), b.add(depth, 1))
            b.store(self.due, (), 0 if segment.calls else number)

        if len(segment.successors) == 2:
            condition = segment.condition
            if type(condition) is Node:
                condition = values.get(condition, condition)
            branch = b.control("if", (condition,))
            for arm, successor in zip((branch.body, branch.orelse), segment.successors):
                with b.inside(branch, arm):
                    go_to(successor)
            b.append(branch)
        elif segment.successors:
            go_to(segment.successors[0])
        else:
            b.store(self.due, (), _FINISHED)
            with b.when(b.apply("greater", depth, 0)):
                b.store(self.depth, (), b.subtract(depth, 1))
                b.store(self.due, (), b.load(self.resume, (b.subtract(depth, 1),)))

    # A scalar's stack has a row for each depth. A buffer's contents are pushed and popped.

    def stack_of(self, node: Node) -> Node:
        if node not in self.stacks:
            is_buffer = node.type is BUFFER
            self.stacks[node] = self.column(node.attr if is_buffer else Storage(node.type))
            if is_buffer:
                with self.b.within(self.b.scopes[0]):
                    self.tops[node] = self.b.alloc((), Storage(INT, zeroed=True))
                self.lengths[node] = self.column(Storage(INT))
        return self.stacks[node]

    def put(self, stack: Node, depth: Value, value: Value) -> None:
        self.b.emit("reserve", (stack, self.b.add(depth, 1)))
        self.b.store(stack, (depth,), value)

    def save(
        self, segment: _Segment, values: dict[Node, Value], restored: set[Node], depth: Value
    ) -> None:
        b = self.b
        for node in sorted(segment.live, key=_age):
            stack, value = self.stack_of(node), values[node]
            if node.type is not BUFFER:
                if node not in restored:
                    self.put(stack, depth, value)
                continue
            value = as_node(value)
            shape = value.args
            if node.attr.growable:
                shape = (b.emit("length", (value,), INT), *shape[1:])
                self.put(self.lengths[node], depth, shape[0])
            start = b.assume(b.load(self.tops[node]), 0, integers.MAX_EXTENT)
            end = b.add(start, b.product(shape))
            b.emit("reserve", (stack, end))
            b.store(self.tops[node], (), end)
            self.copy(value, shape, stack, start, pushes=True)

    def restore(self, segment: _Segment, depth: Value) -> dict[Node, Value]:
        b, values = self.b, dict[Node, Value]()
        for node in sorted(segment.live, key=lambda node: (node.type is BUFFER, _age(node))):
            stack = self.stack_of(node)
            if node.type is not BUFFER:
                value = b.load(stack, (depth,))
                values[node] = b.assume(value, *integers.span(node)) if node.type is INT else value
                continue
            shape = tuple([values.get(extent, extent) for extent in node.args])
            buffer = values[node] = b.alloc(shape, replace(node.attr, zeroed=False))
            if node.attr.growable:
                shape = (b.load(self.lengths[node], (depth,)), *shape[1:])
                b.emit("reserve", (buffer, shape[0]))
            start = b.subtract(b.load(self.tops[node]), b.product(shape))
            b.store(self.tops[node], (), start)
            self.copy(buffer, shape, stack, start, pushes=False)
        return values

    def copy(self, buffer: Node, shape: Index, stack: Node, start: Value, pushes: bool) -> None:
        b = self.b

        def move(index: Index) -> None:
            place: Value = 0
            for position, extent in zip(index, shape):
                place = b.add(b.multiply(place, extent), position)
            ends = [(buffer, index), (stack, (b.add(start, place),))]
            source, target = ends if pushes else ends[::-1]
            b.store(*target, b.load(*source))

        b.each(shape, move)


def _age(node: Node) -> int:
    return node.serial


def _is_brief(segment: _Segment) -> bool:
    """Whether a segment only hands over the result, and so is worth repeating."""
    is_straight = all(not node.body and not node.orelse for node in segment.code)
    ends = len(segment.successors) < 2 and not segment.calls
    return (
        is_straight and ends and len(segment.code) <= 16 and all(map(_is_brief, segment.successors))
    )
