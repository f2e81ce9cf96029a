"""Python's mutable things, with a journal that lets a branch or a loop body be tried and undone."""

from __future__ import annotations

import ast
import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from withgrad.ir.nodes import Node, Value
from withgrad.ops.complex.pairs import joined
from withgrad.staging.context import NeedsKnownValue, now
from withgrad.staging.prelude import StandIn
from withgrad.staging.retries import Tactic
from withgrad.staging.values import UNBOUND, Complex, Dynamic, Either, Staged, identical

if TYPE_CHECKING:
    from withgrad.staging.containers.stored import Stored

_OWN = ("builtins", "collections")  # the methods of any other dict may be the user's
# An `Either`'s tag, and the values that it cannot have.
RuledOut = tuple[Value | None, Collection[int]]


class Variable:
    __slots__ = ("birth", "is_double", "read_unbound", "value")

    def __init__(self, value: Staged = UNBOUND, birth: int | None = None) -> None:
        self.value = value
        self.birth = now.heap.time if birth is None else birth
        self.read_unbound = False
        self.is_double = True  # after each `+=` and the like so far

    def set(self, value: Staged) -> None:
        now.heap.record(self)
        self.value = value


@dataclasses.dataclass(frozen=True)
class Attribute:
    """In the state of a dict of the user's own class, the key of a part that is not an entry."""

    name: str


def state_of(owner: Staged) -> dict[Any, Any]:
    """The parts of a variable, container or object."""
    if type(owner) is Variable:
        return {None: owner.value}
    if isinstance(owner, list | tuple):
        return dict(enumerate(owner))
    if type(owner) is slice:
        return dict(enumerate((owner.start, owner.stop, owner.step)))
    if isinstance(owner, dict):
        if type(owner).__module__ in _OWN:
            return dict(owner)
        entries = (
            OrderedDict.__iter__(owner) if isinstance(owner, OrderedDict) else dict.keys(owner)
        )
        named = {Attribute(name): x for name, x in getattr(owner, "__dict__", {}).items()}
        return {key: dict.__getitem__(owner, key) for key in entries} | named
    if isinstance(owner, set):
        return dict.fromkeys(owner, True)
    slots = [name for cls in type(owner).__mro__ for name in vars(cls).get("__slots__", ())]
    named = {n: getattr(owner, n) for n in slots if not n.startswith("__") and hasattr(owner, n)}
    return named | getattr(owner, "__dict__", {})


def set_state(owner: Staged, state: dict[Any, Any]) -> None:
    if type(owner) is Variable:
        owner.value = state[None]
    elif isinstance(owner, list):
        owner[:] = state.values()
    elif isinstance(owner, dict) and type(owner).__module__ not in _OWN:
        base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
        base.clear(owner)
        getattr(owner, "__dict__", {}).clear()
        for key, value in state.items():
            if type(key) is Attribute:
                vars(owner)[key.name] = value
            else:
                base.__setitem__(owner, key, value)
    elif isinstance(owner, dict | set):
        owner.clear()
        owner.update(state)
    else:
        for name in state_of(owner).keys() - state.keys():
            object.__delattr__(owner, name)
        for name, value in state.items():
            object.__setattr__(owner, name, value)


def _blank(cls: Any) -> Any:
    """An instance, made without running any `__new__` that is written in Python."""
    return next(c.__new__ for c in cls.__mro__ if type(c.__new__) is not FunctionType)(cls)


def rebuilt(cls: Any, state: dict[Any, Any], like: Staged = None) -> Any:
    if issubclass(cls, tuple):
        return tuple.__new__(cls, state.values())
    if cls is slice:
        return slice(*state.values())
    result = _blank(cls)
    set_state(result, state)
    if type(like) is defaultdict:
        result.default_factory = like.default_factory
    return result if isinstance(result, Dynamic) else now.heap.born(result)


def instance_with(cls: Any, state: dict[Any, Any]) -> Any:
    """A container or object for the caller, without the entries that its path never set."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, state.values())
    if cls is Complex:
        return joined(*state.values())
    result = _blank(cls)
    set_state(result, {key: value for key, value in state.items() if value is not UNBOUND})
    return result.real() if isinstance(result, StandIn) else result


class Slot(NamedTuple):
    """One part of a mutable thing, which the heap finds by its id."""

    owner_id: int
    key: Any

    @property
    def owner(self) -> Any:
        return now.heap.owners[self.owner_id]

    def get(self) -> Any:
        owner = self.owner
        if type(owner) is Variable:
            return owner.value
        return (owner if type(owner) is dict else state_of(owner)).get(self.key, UNBOUND)

    def set(self, value: Staged) -> None:
        owner = self.owner
        now.heap.record(owner)
        if type(owner) is dict or isinstance(owner, list):
            owner[self.key] = value
        else:
            set_state(owner, state_of(owner) | {self.key: value})


class Region:
    """A branch or loop body being staged, with the earlier state of all that it has changed."""

    def __init__(self, start: int, repeats: bool) -> None:
        self.start, self.repeats = start, repeats
        self.ruled_out: RuledOut = (None, ())
        self.saved: dict[int, dict[Any, Any]] = {}

    def changes(self) -> dict[Slot, Any]:
        found = {}
        for owner_id, before in self.saved.items():
            owner = now.heap.owners[owner_id]
            after = state_of(owner)
            if (
                isinstance(owner, list | set)
                and before.keys() != after.keys()
                or before.keys() - after.keys()
            ):
                raise NeedsKnownValue(
                    f"a {type(owner).__name__} changes size in a way that depends on the data",
                    "keep numbers in an array, or only append to and pop from the end of a list",
                )
            for key, value in after.items():
                if not identical(value, before.get(key, UNBOUND)):
                    found[Slot(owner_id, key)] = value
        return found

    def before(self, slot: Slot) -> Any:
        return (
            self.saved[slot.owner_id].get(slot.key, UNBOUND)
            if slot.owner_id in self.saved
            else slot.get()
        )


class Heap:
    def __init__(self) -> None:
        self.time = 0
        self.has_changed_callers = False
        self.from_columns: set[Node] = set()  # the caller's transposed arrays, and those like them
        self.changed_callers: set[int] = set()  # the ids of the variables and containers
        self.open_blocks = self.open_rules = 0  # `with gradient`, and derivative rules
        # For `probes.constant`: the blocks that it hides, how often that has mattered, and the
        # birth of the oldest thing that has changed.
        self.stopped_blocks, self.blind_answers, self.oldest_changed = -1, 0, 0
        self.is_one_of_several = False  # see `hints.one_of_several`
        self.is_frugal = self.is_in_full = False  # see `hints.frugally` and `hints.in_full`
        self.regions: list[Region] = []
        self.owners: dict[int, Any] = {}  # keeps each alive, so that ids stay unique
        self.births: dict[int, int] = {}
        self.namespaces: dict[int, Any] = {}  # the object that each `__dict__` belongs to
        self.twins: dict[int, list[Any]] = {}  # containers that may be one object at run time
        self.alternatives: dict[int, set[int]] = {}  # containers of which only one really exists
        self.held: list[Any] = []  # what lists in buffers refer to
        self.copies: set[int] = set()  # containers whose changes would be lost
        self.origins: dict[int, ast.expr] = {}  # the expression that made each dict or set
        # What a condition rules out where it holds, and where it does not.
        self.tests: dict[Value, tuple[RuledOut, RuledOut]] = {}
        self.carry_cells: dict[Slot, Node] = {}
        self.lengths: dict[Variable, Stored] = {}  # the stored list that each length belongs to
        self.mixed: set[Node] = set()  # buffers of floats that are ints on some paths
        self.arenas: dict[
            Any, Any
        ] = {}  # memory for the items of lists, which lasts the whole call
        self.watched: dict[int, set[Tactic]] = defaultdict(set)  # see `assume_unchanged`
        self.tracked: dict[int, Any] = {}  # each differentiated input, and its marks in the IR

    def born(self, thing: Staged, birth: int | None = None) -> Any:
        """Notes a new container or object, and any new ones inside it."""
        if id(thing) not in self.births:
            if not isinstance(thing, tuple):
                self.births[id(thing)] = self.time if birth is None else birth
                self.owners[id(thing)] = thing
            for part in state_of(thing).values():
                if isinstance(part, list | tuple | dict | set) or hasattr(
                    type(part), "__dataclass_fields__"
                ):
                    if id(part) not in now.inputs.paths:
                        self.born(part, birth)
        return thing

    def namespace_of(self, thing: Staged) -> Any:
        """The `__dict__` of an object made here. A change to it is a change to the object."""
        self.namespaces[id(vars(thing))] = thing
        return self.born(vars(thing), self.birth(thing))

    def detached(self, thing: Staged) -> Any:
        """Notes that a list holds a copy of a container or object, which a change would miss."""
        if not isinstance(thing, tuple | Complex):
            self.copies.update(map(id, self.twins.get(id(thing), [thing])))
            self.owners[id(thing)] = thing
        return thing

    def assume_unchanged(self, thing: object, otherwise: Tactic) -> bool:
        """Speculates that a buffer or list is not changed from here on. False if one has been."""
        self.owners[id(thing)] = thing
        self.watched[id(thing)].add(otherwise)
        return not now.plan.uses(otherwise)

    def end_assumptions(self, thing: object) -> None:
        """Call where a buffer or list is changed."""
        for tactic in self.watched.get(id(thing), ()):
            now.plan.require(tactic)

    def birth(self, thing: Staged) -> int:
        return thing.birth if type(thing) is Variable else self.births.get(id(thing), -1)

    def regions_since(self, thing: Staged) -> list[Region]:
        """The open regions that began after a thing was made, outermost first."""
        return [region for region in self.regions if region.start > self.birth(thing)]

    def is_unique(self, thing: Staged) -> bool:
        """Whether a container or object is the same one on every path and in every iteration."""
        return id(thing) in self.births and len(self.regions_since(thing)) == len(self.regions)

    def record(self, owner: Staged) -> None:
        """Call before changing anything."""
        owner = self.namespaces.get(id(owner), owner)
        birth = owner.birth if type(owner) is Variable else self.births.get(id(owner), -1)
        self.oldest_changed = min(self.oldest_changed, birth)
        if birth < 0:
            self.has_changed_callers = True
            self.changed_callers.add(id(owner))
        if self.regions:
            region = self.regions[-1]
            if id(owner) not in region.saved and birth < region.start:
                self.owners[id(owner)] = owner
                region.saved[id(owner)] = state_of(owner)

    def change(self, owner: Staged) -> None:
        """Call before the program itself changes a container or object."""
        owner = self.namespaces.get(id(owner), owner)
        rivals = self.alternatives.get(id(owner), {id(owner)})
        others = [twin for twin in self.twins.get(id(owner), ()) if id(twin) not in rivals]
        if id(owner) in self.copies or (others and self._any_in_reach(others)):
            now.plan.propose(Tactic.KEEP_IDENTITY)
            if type(owner) is list:
                now.plan.propose(Tactic.HOLD_ANYTHING)
            elif id(owner) in self.copies:
                now.plan.propose(Tactic.UNROLL_RECORDS)
            raise NeedsKnownValue(
                f"this {type(owner).__name__} is changed, but which one it is depends on the data",
                "build a new one instead of changing it",
            )
        self.record(owner)

    def may_be_same(self, a: Staged, b: Staged) -> None:
        if id(a) in self.copies:
            self.copies.add(id(b))
        group = self.twins.setdefault(id(a), [a])
        if self.twins.get(id(b)) is not group:
            for member in self.twins.get(id(b), [b]):
                group.append(member)
                self.twins[id(member)] = group

    def narrowed(self, value: Staged) -> Any:
        """A value without the options that the tests around this point have ruled out."""
        if type(value) is not Either:
            return value
        gone = {k for r in self.regions if r.ruled_out[0] is value.tag for k in r.ruled_out[1]}
        left = [option for k, option in enumerate(value.options) if k not in gone]
        if not gone or not left:
            return value
        options = [left[0] if k in gone else option for k, option in enumerate(value.options)]
        return left[0] if len(left) == 1 else Either(value.tag, options)

    def is_same(self, a: Staged, b: Staged) -> bool:
        group = self.twins.get(id(a))
        twins = group is not None and group is self.twins.get(id(b))
        copies = type(a) is type(b) and not self.copies.isdisjoint((id(a), id(b)))
        if a is not b and (twins or copies) and not isinstance(a, tuple):
            now.plan.propose(Tactic.KEEP_IDENTITY)
            raise NeedsKnownValue(
                f"whether two {type(a).__name__} objects are one depends on the data",
                "compare their positions or their contents instead",
            )
        return a is b

    def _any_in_reach(self, targets: list[Any]) -> bool:
        wanted, seen = set(map(id, targets)), set()
        pending = [v.value for frame in now.interpreter.frames for v in frame.visible_variables()]
        pending += now.inputs.roots() + self.held
        while pending:
            thing = pending.pop()
            if type(thing) is Either:
                pending += thing.options
            elif id(thing) not in seen and (id(thing) in self.births or isinstance(thing, tuple)):
                seen.add(id(thing))
                pending += state_of(thing).values()
        return not wanted.isdisjoint(seen)

    def tick(self) -> int:
        """A time later than the birth of everything made so far."""
        self.time += 1
        return self.time

    @contextmanager
    def region(self, repeats: bool = False) -> Iterator[Region]:
        """Undoes, at its end, every change made to older things."""
        region = Region(self.tick(), repeats)
        self.regions.append(region)
        try:
            yield region
        finally:
            self.regions.pop()
            for owner_id, state in region.saved.items():
                set_state(self.owners[owner_id], state)
