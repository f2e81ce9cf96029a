"""Recursive functions. A few calls are inlined; past that the body is staged once, for them all.

Arguments, the result and whatever the body changes pass through memory that all the calls share,
as values do where paths meet. Each call copies out what it is given before it makes another.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from withgrad.errors import CompileError, is_internal
from withgrad.ir import integers
from withgrad.ir.nodes import BUFFER, Node, type_of, walk
from withgrad.passes.derive.activity import reachable
from withgrad.staging.boundary.callbacks import raise_at_run_time
from withgrad.staging.containers import lists
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import NeedsKnownValue, Raised, now
from withgrad.staging.control import merging
from withgrad.staging.control.merging import Block, Boundary, Choice, Kind, Record, Same
from withgrad.staging.heap import Slot, state_of
from withgrad.staging.interpreter.frames import Closure
from withgrad.staging.retries import Widened, with_room_to_grow
from withgrad.staging.values import UNUSED, Array, Either, Staged, as_index, integer, is_number

MOST_DEPTH = 100_000
# Inlined calls run faster, and may differ in their types. These many are worth the compile time.
_INLINED_CALLS, _INLINED_CALLS_IN_BRANCHES, _INLINED_DEPTH = 600, 40, 60
_MOST_ATTEMPTS = 24
_RESULT, _DEPTH = "result", "depth"

Inline = Callable[[Closure, list[Any]], Any]
Key = int | str | Slot  # an argument's position, the depth or result, or something older


def _signature(value: Staged) -> Hashable:
    """What calls have in common if one staging of the body may serve them all."""
    if isinstance(value, tuple):
        return tuple(map(_signature, value))
    if is_number(value) or type(value) in (Array, Either, list, dict):
        return None
    return value if type(value) is str else id(value)


class Recursions:
    def __init__(self) -> None:
        self.open: dict[Hashable, Recursion] = {}
        self.depths: dict[Hashable, list[int]] = defaultdict(list)  # in regions, of running calls
        self.counts: dict[Hashable, Counter[Hashable]] = {}
        self.numbers = itertools.count()

    def call(self, closure: Closure, arguments: list[Any], inline: Inline) -> Any:
        if is_internal(closure.real.__code__.co_filename):
            return inline(closure, arguments)
        key = closure.outline.node, closure.real, closure.parent
        if key in self.open:
            return self.open[key].invoke(arguments)
        if closure.outline.node in now.plan.recursive:
            self.open[key] = Recursion(functools.partial(inline, closure), next(self.numbers))
            try:
                return self.open[key].stage(arguments)
            finally:
                del self.open[key]
        depths = self.depths[key]
        if not depths:
            self.counts[key] = Counter()
        elif now.plan.refused_recursion is None:
            self.counts[key][signature := _signature(tuple(arguments))] += 1
            in_branch = len(now.heap.regions) > depths[0]
            most = _INLINED_CALLS_IN_BRANCHES if in_branch else _INLINED_CALLS
            if self.counts[key][signature] > (most if len(depths) < _INLINED_DEPTH else 2):
                now.plan.recursive.add(closure.outline.node)
                now.plan.revise()
        depths.append(len(now.heap.regions))
        try:
            return inline(closure, arguments)
        finally:
            depths.pop()


def _place(array: Array) -> tuple[Any, ...]:
    return tuple(map(integer, array.nodes()[1:]))


def _at_place(like: Array, place: tuple[Any, ...]) -> Array:
    numbers = map(as_index, place)
    extents = [now.builder.assume(next(numbers), 0, integers.MAX_EXTENT) for _ in like.extents]
    origin, *steps = [tuple([next(numbers) for _ in like.origin]) for _ in range(like.ndim + 1)]
    return like.view(tuple(extents), steps, origin)


def _share_memory(a: Staged, b: Staged) -> bool:
    def form(x: Array) -> tuple[Any, ...]:
        return x.buffer, x.ndim, len(x.origin), x.permuted, x.readonly

    return type(a) is type(b) is Array and form(a) == form(b)


def _kinds_in(kind: Kind) -> Iterator[Kind]:
    yield kind
    if isinstance(kind, Record | Choice):
        for part in kind.parts.values() if isinstance(kind, Record) else kind.options:
            yield from _kinds_in(part)


class Recursion:
    """One outermost call. Its body is staged again until all that passes has settled."""

    def __init__(self, body: Callable[[list[Any]], Any], number: int) -> None:
        self.body, self.number = body, number
        self.regions, self.handlers = len(now.heap.regions), now.handlers
        self.kinds: dict[Key, Kind] = {}
        # A part of the first call's array is passed as its place in that, and so is not copied.
        self.is_part: dict[int, bool] = {}

    def stage(self, arguments: list[Any]) -> Any:
        self.first = arguments
        for _ in range(_MOST_ATTEMPTS):
            try:
                return with_room_to_grow(self.attempt)
            except Widened as signal:
                if signal.function is not self:
                    raise
        raise NeedsKnownValue(
            "an argument or the result of a recursive function keeps changing its structure",
            "pass and return numbers, arrays, or tuples of them",
        )

    @property
    def slots(self) -> list[Slot]:
        return [key for key in self.kinds if isinstance(key, Slot)]

    def attempt(self) -> Any:
        b, heap = now.builder, now.heap
        # Later than any list that has moved into buffers since the last attempt.
        self.boundary = Boundary(len(b.scopes) - 1, heap.tick())
        for slot in self.slots:
            if stored_of(slot.owner):  # the list has moved into buffers, and lost its entries
                del self.kinds[slot]
        given = self.passed(self.first, 0) | {slot: slot.get() for slot in self.slots}
        self.widen(given)
        for kind in self.kinds.values():
            kind.open()
        for block in self.blocks(list(self.kinds)):
            block.copies = []
        # For each receipt, the copies by the buffers that they came from, and a note after each.
        self.receipts: list[tuple[dict[Node, Node], list[Node]]] = []
        start = len(b.scopes[-1].block)
        self.send(given)
        node = b.control("function", (), self.number)
        cells, heap.carry_cells = heap.carry_cells, {}
        try:
            with b.inside(node, node.body) as scope, heap.region(repeats=True):
                self.run_body()
        finally:
            heap.carry_cells = cells
        b.append(node, scope)
        relatives = self.check_sharing(b.scopes[-1].block[start:])
        result = self.returned()
        for copies, notes in self.receipts:
            for (buffer, copy), note in zip(copies.items(), notes):
                if links := [x for y in relatives[buffer] for x in (copy, copies.get(y, y))]:
                    note.args, note.attr = tuple(links), "insert"
        return result

    def receive(self, keys: list[Key]) -> dict[Key, Any]:
        """Each array gets a note, which will say what else it may be once the body is known."""
        received = {key: self.kinds[key].receive() for key in keys}
        copies = {block.buffer: block.copies[-1] for block in self.blocks(keys) if block.copies}
        notes = [now.builder.emit("note", (copy,), attr="read") for copy in copies.values()]
        self.receipts.append((copies, notes))
        for slot in self.slots:
            slot.set(received[slot])
        return received

    def run_body(self) -> None:
        received = self.receive([key for key in self.kinds if key != _RESULT])
        arguments = [received[k] for k in range(len(self.first))]
        for k, argument in enumerate(arguments):
            if self.is_part.get(k):
                arguments[k] = _at_place(self.first[k], argument)
            self.forbid_changes(argument)
        self.depth = as_index(received[_DEPTH])
        now.builder.check(now.builder.apply("less", self.depth, MOST_DEPTH), _too_deep)
        try:
            result = self.body(arguments)
        except Raised as raised:
            raise_at_run_time(raised)
        else:
            self.pass_on({_RESULT: result})

    def invoke(self, arguments: list[Any]) -> Any:
        b = now.builder
        if now.handlers != self.handlers:
            raise NeedsKnownValue(
                "a recursive function calls itself inside a `try` or `with`",
                "put that around the first call",
            )
        self.pass_on(self.passed(arguments, b.add(self.depth, 1)))
        # Whatever is known of older buffers, the call may change.
        body = walk([n for scope in b.scopes[self.boundary.depth + 1 :] for n in scope.block])
        used = dict.fromkeys(a for node in body for a in node.args if type_of(a) is BUFFER)
        b.emit("invoke", tuple(filter(self.boundary.sees, used)), attr=self.number)
        return self.returned()

    def returned(self) -> Any:
        if _RESULT not in self.kinds:  # no way out of the function has been seen
            raise Raised()
        return self.receive([*self.slots, _RESULT])[_RESULT]

    def passed(self, arguments: list[Any], depth: Any) -> dict[Key, Any]:
        found: dict[Key, Any] = {_DEPTH: integer(depth)}
        for k, (argument, first) in enumerate(zip(arguments, self.first)):
            is_part = self.is_part.get(k, True) and _share_memory(argument, first)
            if (
                type(first) is Array
                and argument is not first
                and self.is_part.setdefault(k, not is_part) != is_part
            ):
                self.is_part[k] = is_part
                del self.kinds[k]
                raise Widened(self)
            found[k] = _place(argument) if self.is_part.get(k) else argument
        return found

    def pass_on(self, values: dict[Key, Any]) -> None:
        """Sends values, and the state of all older things that any call changes."""
        heap = now.heap
        changed = [slot for region in heap.regions[self.regions :] for slot in region.changes()]
        older = [slot for slot in changed if heap.birth(slot.owner) < self.boundary.time]
        values = values | {slot: slot.get() for slot in self.slots + older}
        for key, value in values.items():
            if not isinstance(key, Slot):
                self.store_lists(value)
        if self.widen(values):
            raise Widened(self)
        self.send(values)

    def widen(self, values: dict[Key, Any]) -> bool:
        before = dict(self.kinds)
        for key, value in values.items():
            new = merging.describe(value, self.boundary)
            self.kinds[key] = merging.unify(before.get(key, Same(UNUSED)), new, self.boundary)
        return self.kinds != before

    def send(self, values: dict[Key, Any]) -> None:
        merging.send_all([(self.kinds[key], value) for key, value in values.items()])

    # What is passed in memory is a copy, so the program must not be able to tell.

    def store_lists(self, value: Staged) -> None:
        """Puts the body's own lists into buffers, where lists of any length are alike."""
        if type(value) is list and now.heap.birth(value) >= self.boundary.time:
            lists.store_numbers(value)
        elif isinstance(value, tuple | Either):
            for part in value.options if isinstance(value, Either) else value:
                self.store_lists(part)

    def forbid_changes(self, value: Staged) -> None:
        is_copy = now.heap.birth(value) >= self.boundary.time
        if is_copy:
            now.heap.detached(value)
        if type(value) is Either or is_copy or isinstance(value, tuple):
            for part in value.options if type(value) is Either else state_of(value).values():
                self.forbid_changes(part)

    def blocks(self, keys: list[Key]) -> list[Block]:
        kinds = [kind for key in keys if key in self.kinds for kind in _kinds_in(self.kinds[key])]
        return [kind for kind in kinds if isinstance(kind, Block)]

    def check_sharing(self, code: list[Node]) -> dict[Node, list[Node]]:
        """Refuses writes that a copy would hide. Gives the others that each buffer may be."""
        notes = [node for node in walk(code) if node.op == "note"]
        pairs = [
            p for n in notes if n.attr in ("bind", "insert") for p in zip(n.args[::2], n.args[1::2])
        ]
        blocks = self.blocks(list(self.kinds))
        pairs += [(copy, block.buffer) for block in blocks for copy in block.copies or ()]
        sources, targets = defaultdict(list), defaultdict(list)
        for target, source in pairs:
            sources[target].append(source)
            targets[source].append(target)
        shared = {block.buffer for block in blocks}
        older = {
            buffer: [x for x in reachable([buffer], sources) - shared if self.boundary.sees(x)]
            for buffer in shared
        }
        taken = [b.buffer for b in self.blocks([key for key in self.kinds if key != _RESULT])]
        given = [b.buffer for b in self.blocks([_RESULT])]
        unsafe = reachable([*taken, *[x for found in older.values() for x in found]], targets)
        if not unsafe.isdisjoint(given):
            unsafe |= reachable(taken, sources)
        for note in notes:
            if note.attr == "write" and note.args[0] in unsafe:
                raise CompileError(
                    "a recursive function writes to an array that it also passes on or is given",
                    "write to a .copy(), or pass parts of one array that is made outside",
                    note.location,
                )
        outgoing = {block.buffer for block in self.blocks([_RESULT, *self.slots])}

        def relatives(buffer: Node) -> list[Node]:
            kin = reachable(reachable([buffer], sources), targets) - {buffer} - (shared - outgoing)
            return [x for x in kin if self.boundary.sees(x)]

        return {buffer: sorted(relatives(buffer), key=lambda x: x.serial) for buffer in shared}


def _too_deep() -> RecursionError:
    return RecursionError(f"compiled calls nest more than {MOST_DEPTH:,} deep")
