"""A loop that stays a loop: its body is staged again until what it carries has settled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container
from dataclasses import dataclass
from typing import Any

from withgrad.ir import integers
from withgrad.ir.nodes import FLOAT64, Loop, Node, Value
from withgrad.staging.boundary.callbacks import raise_at_run_time
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import NeedsKnownValue, Raised, now
from withgrad.staging.control import merging
from withgrad.staging.control.branches import is_temporary, reuse_carry_cell
from withgrad.staging.control.merging import Block, Boundary, Choice, Kind, Number, Same
from withgrad.staging.heap import Region, Slot, Variable
from withgrad.staging.retries import ChangesType, Rotates, with_room_to_grow
from withgrad.staging.values import (
    UNBOUND,
    UNUSED,
    Array,
    Complex,
    Either,
    Scalar,
    Staged,
    as_index,
    identical,
    integer,
    is_number,
)

_MOST_ATTEMPTS = 12
_MOST_CARRIED_OPTIONS = 48  # the time that an attempt takes is cubic in them
_LONGEST_ROTATION = 3

Body = Callable[[Value], Value]  # stages the iteration with an index; says whether to stop


@dataclass
class Hints:
    """What the syntax says about a loop's variables. It saves attempts."""

    assigned: Collection[Variable] = ()
    updated: Collection[Variable] = ()  # by `+=` and the like, which leave an array where it is
    set_first: Collection[Variable] = ()
    private: Container[Variable] = ()  # not read outside the loop
    sums: Collection[Variable] = ()  # read only by `+=` or `-=`
    exits: Collection[Variable] = ()  # changed only by an iteration that is the last
    changing: Collection[Slot] = ()  # out of the syntax's sight, but named by library code


def slot_of(variable: Variable) -> Slot:
    now.heap.owners[id(variable)] = variable
    return Slot(id(variable), None)


class RolledLoop:
    def __init__(
        self, count: Value | None, body: Body, hints: Hints, may_restructure: bool
    ) -> None:
        self.count, self.body, self.hints = count, body, hints
        self.may_restructure = may_restructure
        self.buffers: set[Node] = set()
        self.boundary = Boundary(len(now.builder.scopes) - 1, now.heap.tick(), self.buffers)
        self.hidden = {slot_of(variable): None for variable in hints.set_first}
        self.sums, self.exits = set(map(slot_of, hints.sums)), set(map(slot_of, hints.exits))
        self.carries: dict[Slot, Kind] = {}
        self.strides: dict[Slot, int] = {}  # lists that grow by the same amount in every iteration
        self.irregular = set(hints.changing)
        for variable in (*hints.assigned, *hints.updated):
            value = variable.value.real if type(variable.value) is Complex else variable.value
            changes = is_number(value) or (type(value) is Array and variable in hints.assigned)
            if changes and slot_of(variable) not in self.hidden:
                self.carries[slot_of(variable)] = merging.carried(variable.value, self.boundary)
        for slot in hints.changing:
            self.carries[slot] = merging.carried(slot.get(), self.boundary)
        self.guessed = set(self.carries)
        self.last_numbers: dict[Slot, Scalar] = {}  # as an iteration leaves them

    def stage(self) -> None:
        for _ in range(_MOST_ATTEMPTS):
            if with_room_to_grow(self.attempt):
                return
            choices = [kind for kind in self.carries.values() if type(kind) is merging.Choice]
            if any(len(choice.options) > _MOST_CARRIED_OPTIONS for choice in choices):
                break
        raise NeedsKnownValue(
            "a variable keeps changing its type or structure from one iteration to the next",
            "give it the same type throughout; grow a list with .append",
        )

    def attempt(self) -> bool:
        b, heap = now.builder, now.heap
        # A list that has moved into buffers since the last attempt no longer has these entries.
        self.carries = {s: kind for s, kind in self.carries.items() if not stored_of(s.owner)}
        start = len(b.scopes[-1].block)
        for slot, kind in self.carries.items():
            if not reuse_carry_cell(slot, kind, [slot.get()]):
                kind.open()
        self.buffers.update(b.scopes[-1].block[start:])
        merging.send_all([(kind, slot.get()) for slot, kind in self.carries.items()])
        presized = []
        for slot in self.strides:
            stored = heap.lengths[slot.owner]
            if not stored.presized:
                stored.reserve(self.length_at(slot, self.trips))
                presized.append(stored)
        node = b.control("loop", () if self.count is None else (self.count,), Loop(source=True))
        cells = heap.carry_cells
        heap.carry_cells = cells | {
            s: k.cell for s, k in self.carries.items() if isinstance(k, Number)
        }
        try:
            for stored in presized:
                stored.presized = True
            with b.inside(node, node.body) as scope, heap.region(repeats=True) as region:
                exports = self.iterate(node, region)
        finally:
            heap.carry_cells = cells
            for stored in presized:
                stored.presized = False
        if exports is None:
            return False
        b.append(node, scope)
        for slot in self.strides:
            slot.set(integer(self.length_at(slot, self.trips)))
        for slot, kind in (self.carries | exports).items():
            value = kind.receive()
            if slot in self.last_numbers and self.always_runs and type(value) is Scalar:
                last = self.last_numbers[slot]
                value.mixed &= last.mixed or last.dtype.kind != "f"
                value.may_be_python &= bool(last.flavour) or last.may_be_python
            slot.set(value)
        return True

    @property
    def always_runs(self) -> bool:
        return self.count is None or integers.at_most(1, self.count)

    @property
    def trips(self) -> Value:
        assert self.count is not None
        return now.builder.apply("minimum", self.count, integers.MAX_EXTENT)

    def length_at(self, slot: Slot, iteration: Value) -> Value:
        b = now.builder
        return b.add(now.heap.lengths[slot.owner].count, b.multiply(iteration, self.strides[slot]))

    def iterate(self, node: Node, region: Region) -> dict[Slot, Kind] | None:
        """Stages the body once. Gives what it leaves for after the loop, or None to try again."""
        starts = {slot: kind.receive() for slot, kind in self.carries.items()}
        starts |= {slot: integer(self.length_at(slot, node)) for slot in self.strides}
        for slot in self.hidden:
            slot.owner.read_unbound = False
        for slot, value in (starts | dict.fromkeys(self.hidden, UNBOUND)).items():
            slot.set(value)
        try:
            stop = self.body(node)
        except Raised as raised:
            if not self.unhide():
                raise_at_run_time(raised)
                return {}
            return None
        ends = region.changes() | {slot: slot.get() for slot in starts}
        if self.unhide() or not self.has_settled(starts, ends, region, stop):
            return None
        self.last_numbers = {slot: end for slot, end in ends.items() if type(end) is Scalar}
        leftovers = {
            s: v
            for s, v in ends.items()
            if s not in starts and not is_temporary(s, self.hints.private)
        }
        exports = {
            slot: self.export(slot, value, region)
            for slot, value in leftovers.items()
            if value is not UNBOUND
        }
        merging.send_all([(kind, ends[slot]) for slot, kind in self.carries.items()])
        if stop is not False:
            now.builder.emit("leave", (stop,))
        return exports

    def unhide(self) -> bool:
        needed = [slot for slot in self.hidden if slot.owner.read_unbound]
        for slot in needed:
            del self.hidden[slot]
        return bool(needed)

    def has_settled(
        self, starts: dict[Slot, Any], ends: dict[Slot, Any], region: Region, stop: Value
    ) -> bool:
        settled = True
        if self.may_restructure and stop is False and self.count is not None:
            self.detect_rotation(starts, ends, region)
        for slot, end in ends.items():
            entry = region.before(slot)
            fresh = (
                type(slot.owner) is Variable and entry is UNBOUND and not slot.owner.read_unbound
            )
            if slot in self.hidden or slot in self.exits or (fresh and slot not in self.carries):
                continue
            if slot in self.guessed and identical(end, starts[slot]):
                self.guessed.remove(slot)
                del self.carries[slot]
                settled = False
            elif self.grows_evenly(slot, starts.get(slot, entry), end, stop):
                settled = settled and slot in starts
            else:
                known = self.carries.get(slot) or merging.describe(entry, self.boundary)
                kind = merging.unify(known, merging.describe(end, self.boundary), self.boundary)
                if self.may_restructure and _mixes_arrays(kind):
                    raise ChangesType
                is_sum = slot in self.sums and slot in self.carries and slot.owner.is_double
                if is_sum and _adds_alike(known, kind):
                    kind.cell = known.cell  # type: ignore[attr-defined]
                else:
                    settled = settled and kind is self.carries.get(slot)
                self.carries[slot] = kind
        return settled

    def grows_evenly(self, slot: Slot, start: Staged, end: Staged, stop: Value) -> bool:
        if (
            type(slot.owner) is not Variable
            or slot.owner not in now.heap.lengths
            or slot in self.irregular
        ):
            return False
        stride = now.builder.subtract(
            as_index(end), now.builder.assume(as_index(start), 0, integers.MAX_TRIPS)
        )
        if type(stride) is int and stride > 0 and stop is False and self.count is not None:
            if self.strides.setdefault(slot, stride) == stride:
                return True
        self.strides.pop(slot, None)
        self.irregular.add(slot)
        return False

    def detect_rotation(
        self, starts: dict[Slot, Any], ends: dict[Slot, Any], region: Region
    ) -> None:
        holders = {id(starts[s] if s in starts else region.before(s)): s for s in ends}
        for slot in ends:
            current, period = slot, 0
            while (
                type(ends[current]) is Array
                and id(ends[current]) in holders
                and period < _LONGEST_ROTATION
            ):
                current, period = holders[id(ends[current])], period + 1
                if current == slot:
                    if period > 1:
                        raise Rotates(period)
                    break

    def export(self, slot: Slot, value: Staged, region: Region) -> Kind:
        """Keeps, for after the loop, the last value of a variable that no iteration reads."""
        b, kind = now.builder, merging.describe(value, self.boundary)
        always = not merging.may_be_unbound(value) and self.always_runs
        entry = UNUSED if always else region.before(slot)
        kind = merging.unify(merging.describe(entry, self.boundary), kind, self.boundary)
        with b.within(b.scopes[self.boundary.depth]):
            kind.open()
            merging.send_all([(kind, entry)])
        if type(value) is not Either:
            merging.send_all([(kind, value)])
            return kind
        for position, option in enumerate(value.options):
            if option is not UNBOUND:
                with b.when(b.apply("equal", value.tag, position)):
                    merging.send_all([(kind, option)])
        return kind


def _mixes_arrays(kind: Kind) -> bool:
    if isinstance(kind, merging.Record):
        return any(map(_mixes_arrays, kind.parts.values()))
    if not isinstance(kind, Choice):
        return False
    values = [k.value for k in kind.options if isinstance(k, Same)]
    numeric = sum(isinstance(k, Number | Block) for k in kind.options)
    numeric += sum(isinstance(k, merging.Record) and k.cls is Complex for k in kind.options)
    return numeric + sum(is_number(v) or type(v) in (Array, Complex) for v in values) > 1


def _adds_alike(narrow: Kind, wide: Kind) -> bool:
    """Whether a sum has only gone from Python's float to NumPy's, as `total = 0.0` does."""
    if not (isinstance(narrow, Number) and isinstance(wide, Number)):
        return False
    return narrow.dtype == wide.dtype == FLOAT64 and narrow.mixed == wide.mixed
