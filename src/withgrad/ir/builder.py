"""Builds statements and control flow, remembering what buffers hold so that loads fold away."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from withgrad.ir import integers
from withgrad.ir.algebra import Algebra, Scope
from withgrad.ir.effects import written_by
from withgrad.ir.nodes import (
    BOOL,
    BUFFER,
    INT,
    VOID,
    ZEROS,
    Attr,
    Block,
    Loop,
    Node,
    Storage,
    Type,
    Value,
    element_type,
    is_constant,
    is_float,
    same,
    static_size,
    type_of,
)

TINY_EXTENT = 4  # array axes up to this long are unrolled, so that their elements live in registers
TINY_SIZE = 64
_LONGEST_SUM = 12
_REST_IS_ZERO = "rest is zero"
Index = tuple[Value, ...]


def is_tiny(shape: Index) -> bool:
    return (
        is_constant(shape)
        and all(n <= TINY_EXTENT for n in shape)
        and math.prod(shape) <= TINY_SIZE
    )


class Builder(Algebra):
    def __init__(self, hoists: bool = True) -> None:
        super().__init__(hoists)
        # buffer -> index -> value. The inner dicts are replaced, never changed.
        self.known: dict[Node, dict[Any, Value]] = {}

    def emit(self, op: str, args: Index, kind: Type = VOID, attr: Attr = None) -> Node:
        """Appends a node where it stands."""
        if self.hoists:
            self.depth_of(args)
        node = Node(op, args, kind, attr, self.location)
        scope = node.scope = self.scopes[-1]
        scope.block.append(node)
        if op not in ("store", "alloc", "note"):
            self._mark_read(node.args[:1] if op == "accumulate" else None)
        for buffer in written_by(node):
            scope.written.add(buffer)
            self.known.pop(buffer, None)
        return self._shown(node)

    @contextmanager
    def observed(self, observer: Callable[[Node], None]) -> Iterator[None]:
        """Shows `observer` each node that `emit` or `pure` gives, even one that is shared."""
        outside, self.observers = self.observers, (*self.observers, observer)
        try:
            yield
        finally:
            self.observers = outside

    # Memory

    def _mark_read(self, buffers: tuple[Node, ...] | None) -> None:
        """Earlier stores to some buffers, or to all, may now have been seen."""
        unread = self.scopes[-1].unread
        for buffer in list(unread) if buffers is None else buffers:
            unread.pop(buffer, None)

    def alloc(self, shape: Index, storage: Storage) -> Node:
        buffer = self.emit("alloc", shape, BUFFER, storage)
        if storage.zeroed and self.hoists:
            self.known[buffer] = {_REST_IS_ZERO: ZEROS[element_type(buffer)]}
        return buffer

    def _normal(self, buffer: Node, index: Index) -> Index:
        if len(index) != len(buffer.args) and is_constant(index):
            if 0 <= index[0] < (static_size(buffer) or 0):
                return tuple(map(int, np.unravel_index(index[0], buffer.args)))
        return index

    def _as_element(self, value: Value, buffer: Node) -> Value:
        kind = element_type(buffer)
        return self.convert(value, kind) if is_float(kind) and is_float(type_of(value)) else value

    def contents(self, buffer: Node, index: Index) -> Value | None:
        """What an element is known to hold, or None."""
        entries = self.known.get(buffer)
        if entries is None:
            return None
        if index in entries:
            return entries[index]
        untouched = len(entries) == 1 or (is_constant(index) and len(index) == len(buffer.args))
        return entries.get(_REST_IS_ZERO) if untouched else None

    def load(self, buffer: Node, index: Index = (), bounds: integers.Span | None = None) -> Value:
        index = self._normal(buffer, index)
        value = self.contents(buffer, index)
        if value is not None:
            return value
        args = (buffer, *index)
        self._mark_read((buffer,))
        home = self._home_of_load(buffer, index) if self.hoists else self.scopes[-1]
        node = Node("load", args, element_type(buffer), None, self.location)
        node.scope, node.span = home, bounds
        home.block.append(node)
        entries = self.known.get(buffer, {})
        if self.hoists and len(entries) < 2 * TINY_SIZE:
            self.known[buffer] = {**entries, index: node}
            if not is_constant(index):
                self.known[buffer].pop(_REST_IS_ZERO, None)
        return node

    def _home_of_load(self, buffer: Node, index: Index) -> Scope:
        depth, home = self.depth_of((buffer, *index)), self.scopes[-1]
        for scope in reversed(self.scopes[depth + 1 :]):
            if scope.owner.op == "loop":  # type: ignore[union-attr]
                if scope.writes is None or buffer in scope.writes:
                    break
                home = self.scopes[scope.depth - 1]
        moves = home is not self.scopes[-1] and integers.in_bounds(buffer, index)
        return home if moves else self.scopes[-1]

    def _write(
        self, op: str, buffer: Node, index: Index, value: Value, attr: Attr, now: Value | None
    ) -> None:
        entries = self.known.get(buffer, {})
        node = self.emit(op, (buffer, value, *index), VOID, attr)
        if not self.hoists:
            return
        if op == "store":
            unread = self.scopes[-1].unread.setdefault(buffer, {})
            if index in unread:
                unread[index].op, unread[index].args, unread[index].type = "identity", (0,), INT
            unread[index] = node
        kept = {}
        if len(entries) < 2 * TINY_SIZE:
            kept = {k: v for k, v in entries.items() if _distinct(k, index, buffer)}
        if now is None:
            kept.pop(_REST_IS_ZERO, None)
        else:
            kept[index] = now
        self.known[buffer] = kept

    def store(self, buffer: Node, index: Index, value: Value) -> None:
        """Writes a value. One that adds to what is there is written as an accumulation."""
        index, value = self._normal(buffer, index), self._as_element(value, buffer)
        current = self.contents(buffer, index)
        if current is not None and same(current, value):
            return
        wraps = buffer.attr.dtype.kind != "f" and buffer.attr.dtype.itemsize < 8
        adds = not wraps and not self._can_replace(buffer, index)
        addends = (
            self._addends(value, current, _LONGEST_SUM) if adds and type(current) is Node else None
        )
        if addends:
            for addend in addends:
                term = self._as_element(addend(), buffer)
                self._write("accumulate", buffer, index, term, "add", value)
        else:
            self._write("store", buffer, index, value, None, value)

    def _can_replace(self, buffer: Node, index: Index) -> bool:
        return index in self.scopes[-1].unread.get(buffer, ())

    def _addends(self, total: Value, start: Node, depth: int) -> list[Callable[[], Value]] | None:
        """What was added to `start`, in order, to give `total`."""
        if total is start:
            return []
        if type(total) is not Node or depth == 0 or total.serial < start.serial:
            return None
        if total.type is INT and integers.form(start)[1].keys() <= integers.form(total)[1].keys():
            step = integers.combine(integers.form(total), integers.form(start), -1)
            if integers.form(start)[1].keys().isdisjoint(step[1]):
                return [lambda: self.from_form(step)]
        if total.op == "add":
            for first, second in (total.args, total.args[::-1]):
                earlier = self._addends(first, start, depth - 1)
                if earlier is not None:
                    return [*earlier, lambda: second]  # noqa: B023
        elif total.op == "subtract":
            earlier = self._addends(total.args[0], start, depth - 1)
            if earlier is not None:
                return [*earlier, lambda: self.apply("negative", total.args[1])]
        elif total.op == "where":
            condition, *arms = total.args
            yes, no = (self._addends(arm, start, min(depth - 1, 2)) for arm in arms)
            if yes is not None and no is not None and len(yes) <= 1 and len(no) <= 1:
                nothing = -0.0 if is_float(total.type) else 0
                steps = [arm[0] if arm else lambda: nothing for arm in (yes, no)]
                return [lambda: self.apply("where", condition, steps[0](), steps[1]())]
        return None

    def accumulate(self, buffer: Node, index: Index, value: Value, op: str = "add") -> None:
        index, value = self._normal(buffer, index), self._as_element(value, buffer)
        if op == "add" and type(value) is not Node and value == 0:
            return
        current = self.contents(buffer, index)
        if current is None:
            self._write("accumulate", buffer, index, value, op, None)
            return
        fresh = op == "add" and type(current) is not Node and current == 0
        total = self.narrow(value if fresh else self.apply(op, current, value), buffer.attr.dtype)
        if type(current) is Node and not self._can_replace(buffer, index):
            self._write("accumulate", buffer, index, value, op, total)
        else:
            self._write("store", buffer, index, total, None, total)

    def check(self, condition: Value, error: Callable[..., BaseException], *values: Value) -> None:
        """Raises `error(*values)` at run time unless the condition holds."""
        key = ("check", condition)
        if condition is not True and not any(key in scope.shared for scope in self.scopes):
            self.scopes[-1].shared[key] = self.emit("check", (condition, *values), VOID, error)

    # Control flow

    def trips(self, loop: Node) -> Value:
        """How many times a counted loop runs."""
        return self.assume(self.apply("maximum", loop.args[0], 0), 0, integers.MAX_TRIPS)

    def control(self, op: str, args: Index, attr: Attr = None) -> Node:
        """A loop or `if` that is not yet part of the program; see `inside` and `append`."""
        node = Node(op, args, INT if op == "loop" else VOID, attr, self.location)
        node.body, node.orelse = [], []
        return node

    @contextmanager
    def inside(self, owner: Node, block: Block, writes: set[Node] | None = None) -> Iterator[Scope]:
        """Builds one block of a loop or `if`. `writes` is all that a loop will write."""
        self._mark_read(None)
        scope = Scope(block, len(self.scopes), owner)
        scope.writes = writes
        outside = self.known
        if owner.op == "if":
            self.known = outside.copy()
        else:
            owner.scope = scope
            self.known = {} if writes is None else outside.copy()
            for buffer in writes or ():
                self.known.pop(buffer, None)
        self.scopes.append(scope)
        try:
            yield scope
        finally:
            self.scopes.pop()
            scope.open = False
            self.known = outside

    @contextmanager
    def resume(self, scope: Scope) -> Iterator[None]:
        """Adds to the end of an arm that was built before."""
        outside, self.known = self.known, {}
        scope.open = True
        self.scopes.append(scope)
        try:
            yield
        finally:
            self.scopes.pop()
            scope.open = False
            self.known = outside

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        """Adds to an enclosing scope, ahead of the loops and branches still being built in it."""
        inner, known = self.scopes, self.known
        self.scopes, self.known = inner[: scope.depth + 1], {}
        try:
            yield
        finally:
            self.scopes, self.known = inner, known

    def append(self, node: Node, *scopes: Scope) -> None:
        """Makes a finished loop or `if` part of the program."""
        if node.body or node.orelse:
            self.scopes[-1].block.append(node)
        for scope in scopes:
            self.scopes[-1].written |= scope.written
            for buffer in scope.written:
                self.known.pop(buffer, None)

    @contextmanager
    def loop(
        self, count: Value | None, info: Loop | None = None, writes: set[Node] | None = None
    ) -> Iterator[Node]:
        node = self.control("loop", () if count is None else (count,), info or Loop())
        with self.inside(node, node.body, writes) as scope:
            yield node
        self.append(node, scope)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        assert type_of(condition) is BOOL
        node = self.control("if", (condition,))
        with self.inside(node, node.body) as scope:
            yield
        self.append(node, scope)

    def each(
        self, shape: Index, visit: Callable[[Index], None], target: Node | None = None
    ) -> None:
        """Has `visit` build the work for each index of a shape. It writes only to `target`."""
        writes = None if target is None else {target}

        def nest(index: Index) -> None:
            rest = shape[len(index) :]
            if not rest:
                visit(index)
            elif type(rest[0]) is int and (rest[0] == 1 or is_tiny(rest)):
                for i in range(rest[0]):
                    nest((*index, i))
            else:
                with self.loop(rest[0], None, writes) as counter:
                    nest((*index, counter))

        nest(())


def _distinct(key: Any, index: Index, buffer: Node) -> bool:
    if key is _REST_IS_ZERO:
        return is_constant(index) and len(index) == len(buffer.args)
    return is_distinct(key, index)


def is_distinct(one: Index, other: Index) -> bool:
    """Whether two indices into a buffer are sure to differ."""
    if len(one) == len(other):
        for a, b in zip(one, other):
            if type(a) is not Node and type(b) is not Node:
                if a != b:
                    return True
            elif a is not b:
                (first, terms), (second, others) = integers.form(a), integers.form(b)
                if first != second and terms == others:
                    return True
    return False
