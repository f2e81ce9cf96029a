"""How values from different paths become one: what they have in common, and memory for the rest.

A kind describes every value that a variable may hold where paths meet. Once `open`ed, each path
`send`s its value, and `receive` gives the merged one.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple, cast

import numpy as np

from withgrad.ir import integers
from withgrad.ir.builder import Index
from withgrad.ir.nodes import INT64, Node, Storage, Value, same, scalar_type
from withgrad.staging.context import NeedsKnownValue, now
from withgrad.staging.heap import rebuilt, state_of
from withgrad.staging.numeric.layout import is_dense
from withgrad.staging.retries import Tactic
from withgrad.staging.values import (
    UNBOUND,
    UNUSED,
    Array,
    Complex,
    Deferred,
    DType,
    Dynamic,
    Either,
    Held,
    Range,
    Scalar,
    Staged,
    allocate,
    as_scalar,
    converted,
    copy_of,
    dense_view,
    generate,
    identical,
    is_mixed,
    is_number,
    marked,
    scalar,
)

_MOST_OPTIONS = 128


class Boundary(NamedTuple):
    """Where paths meet: how deep in the IR, and when the region before it began."""

    depth: int
    time: int
    carried: Collection[Node] = ()  # buffers outside a loop that each iteration overwrites

    def sees(self, value: Value) -> bool:
        return type(value) is not Node or (value.scope.open and value.scope.depth <= self.depth)


class Transfer:
    """The sends of one path, which all take effect at once."""

    def __init__(self) -> None:
        self.arrays: list[tuple[Block, Array]] = []

    def finish(self) -> None:
        b = now.builder
        moves = [(kind, source) for kind, source in self.arrays if source is not kind.latest]
        targets = {kind.buffer for kind, _ in moves}
        pairs = [buffer for kind, source in moves for buffer in (kind.buffer, source.buffer)]
        start = len(b.scopes[-1].block)
        for kind, source in [(k, copy_of(s) if s.buffer in targets else s) for k, s in moves]:
            kind.fill(source)
        # Staleness passes through a move, instead of being an error.
        b.scopes[-1].block[start:] = [n for n in b.scopes[-1].block[start:] if n.op != "note"]
        if pairs:
            note = b.emit("note", tuple(pairs), attr="bind")
            now.inputs.moves[note] = [source for _, source in moves]


class Kind:
    keeps_identity = False  # what is received is the very container that was sent

    def open(self) -> None:
        pass

    def send(self, value: Any, transfer: Transfer) -> None:
        pass

    def receive(self) -> Any:
        raise NotImplementedError

    def admits(self, value: Staged) -> bool:
        """Whether a value belongs to this option of a `Choice`."""
        raise NotImplementedError

    def widened(self, other: Any, boundary: Boundary) -> Kind | None:
        """A kind that covers both: this one if it already does, None if they are unlike."""
        return None


class Contents(Dynamic):
    """The one entry of a list that stands for all of its items, and says how the list merges."""

    def describe(self, owner: list[Any], boundary: Boundary) -> Kind:
        raise NotImplementedError


def _contents_of(value: Any) -> Contents | None:
    is_held = type(value) is list and len(value) == 1 and isinstance(value[0], Contents)
    return value[0] if is_held else None


class Same(Kind):
    """The one value on every path."""

    def __init__(self, value: Staged) -> None:
        self.value = value

    def receive(self) -> Any:
        return self.value

    def admits(self, value: Staged) -> bool:
        return identical(self.value, value)


class Number(Kind):
    def __init__(
        self, dtype: DType, flavour: int, mixed: bool = False, may_be_python: bool = False
    ) -> None:
        self.dtype, self.flavour, self.mixed = dtype, flavour, mixed
        self.may_be_python = may_be_python
        self.cell: Any = None

    @classmethod
    def of(cls, value: object) -> Number:
        number = as_scalar(value)
        return cls(number.dtype, number.flavour, number.mixed, number.may_be_python)

    def widened(self, other: Number, boundary: Boundary) -> Kind | None:
        return self.joined(other)

    def _is_unlike(self, other: Number) -> bool:
        if now.plan.exact_numbers and self.dtype.kind != other.dtype.kind:
            return True
        if self.dtype.kind in "iu" and other.dtype.kind in "iu" and self.dtype != other.dtype:
            return min(self.dtype.itemsize, other.dtype.itemsize) < 8  # they wrap differently
        return now.plan.uses(Tactic.EXACT_FLAVOURS) and self._differs_in_flavour(other)

    def _differs_in_flavour(self, other: Number) -> bool:
        return self.flavour != other.flavour and now.interpreter.frame.is_pythons

    def joined(self, other: Number) -> Number | None:
        if self._is_unlike(other):
            return None
        examples = [k.dtype.type(0).item() if k.flavour else k.dtype for k in (self, other)]
        both = (
            np.result_type(*examples),
            min(self.flavour, other.flavour),
            self.mixed or other.mixed or self.dtype.kind != other.dtype.kind,
            self.may_be_python or other.may_be_python or self._differs_in_flavour(other),
        )
        is_same = both == (self.dtype, self.flavour, self.mixed, self.may_be_python)
        return self if is_same else Number(*both)

    def admits(self, value: object) -> bool:
        both = self.joined(Number.of(value)) if is_number(value) else None
        return both is not None and both.dtype == self.dtype

    def holding(self, node: Value) -> Any:
        number = marked(scalar(node, self.dtype, self.flavour), self.mixed)
        if type(number) is Scalar:
            number.may_be_python = self.may_be_python
        return number

    def open(self) -> None:
        self.cell = allocate((), scalar_type(self.dtype), zeroed=True).buffer

    def node_of(self, value: Staged) -> Value:
        number = as_scalar(value)
        return converted(number.node, number.dtype, self.dtype)

    def send(self, value: Staged, transfer: Transfer) -> None:
        now.builder.store(self.cell, (), self.node_of(value))

    def receive(self) -> Any:
        return self.holding(now.builder.load(self.cell))


class Block(Kind):
    """An array. An extent of None differs between the paths."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        extents: tuple[Value | None, ...],
        permuted: bool,
        mixed: bool = False,
    ) -> None:
        self.dtype, self.extents, self.permuted, self.mixed = dtype, extents, permuted, mixed
        self.latest: Array | None = None
        self.copies: list[Node] | None = None  # if the buffer is reused, what is received is a copy

    def widened(self, other: Block, boundary: Boundary) -> Kind | None:
        if self.dtype != other.dtype or len(self.extents) != len(other.extents):
            return None
        extents = tuple([a if same(a, b) else None for a, b in zip(self.extents, other.extents)])
        both = (extents, self.permuted or other.permuted, self.mixed or other.mixed)
        is_same = both == (self.extents, self.permuted, self.mixed)
        return self if is_same else Block(self.dtype, *both)

    def open(self) -> None:
        self.latest = None
        self.lengths = {
            k: allocate((), INT64, True).buffer for k, n in enumerate(self.extents) if n is None
        }
        storage = Storage(self.dtype, growable=bool(self.lengths))
        self.buffer = now.builder.alloc(
            (0,) if self.lengths else cast(Index, self.extents), storage
        )

    def send(self, value: Array, transfer: Transfer) -> None:
        transfer.arrays.append((self, value))

    def admits(self, value: Staged) -> bool:
        return type(value) is Array and (value.dtype, value.ndim) == (self.dtype, len(self.extents))

    def _view(self, extents: tuple[Value, ...]) -> Array:
        array = Array(self.buffer, self.permuted)
        return dense_view(array, extents) if self.lengths else array

    def fill(self, source: Array) -> None:
        b, target = now.builder, self._view(source.extents)
        for axis, cell in self.lengths.items():
            b.store(cell, (), source.extents[axis])
        if self.lengths:
            b.emit("reserve", (self.buffer, b.product(source.extents)))
        b.each(
            source.extents,
            lambda i: b.store(self.buffer, target.locate(i), source.element(i)),
            self.buffer,
        )

    def receive(self) -> Array:
        b = now.builder
        found = {
            k: b.assume(b.load(cell), 0, integers.MAX_EXTENT) for k, cell in self.lengths.items()
        }
        array = self._view(
            tuple([found[k] if n is None else n for k, n in enumerate(self.extents)])
        )
        if self.copies is None:
            self.latest = array
        else:
            array = generate(array.extents, self.dtype, array.element)
            array.permuted = self.permuted
            self.copies.append(array.buffer)
        return marked(array, self.mixed)


class Record(Kind):
    """A tuple, list, dict or object, merged part by part into a new one."""

    def __init__(self, cls: type, parts: dict[Any, Kind], sources: list[Any]) -> None:
        self.cls, self.parts, self.sources = cls, parts, sources

    def widened(self, other: Record, boundary: Boundary) -> Kind | None:
        if self.cls is not other.cls or list(self.parts) != list(other.parts):
            return None
        parts = {key: unify(part, other.parts[key], boundary) for key, part in self.parts.items()}
        if self.cls is Complex and Choice in map(type, parts.values()):
            return None  # the parts must not choose separately
        self.sources += other.sources
        return self if parts == self.parts else Record(self.cls, parts, self.sources)

    def admits(self, value: Staged) -> bool:
        alike = type(value) is self.cls and _is_record(value) and not _contents_of(value)
        if alike and self.cls is Complex:
            return all(kind.admits(getattr(value, name)) for name, kind in self.parts.items())
        return alike and list(state_of(value)) == list(self.parts)

    def open(self) -> None:
        for part in self.parts.values():
            part.open()

    def send(self, value: Staged, transfer: Transfer) -> None:
        for key, item in state_of(value).items():
            send(self.parts[key], item, transfer)

    def receive(self) -> Any:
        state = {key: part.receive() for key, part in self.parts.items()}
        result = rebuilt(self.cls, state, self.sources[0])
        if id(result) in now.heap.births:
            for source in self.sources:
                now.heap.may_be_same(source, result)
        return result


class Choice(Kind):
    """One of several unlike kinds."""

    def __init__(self, options: list[Kind]) -> None:
        self.options = options

    def open(self) -> None:
        self.tag = allocate((), INT64, zeroed=True).buffer
        for option in self.options:
            option.open()

    def send(self, value: Staged, transfer: Transfer) -> None:
        b = now.builder
        if type(value) is Either:
            for position, option in enumerate(value.options):
                with b.when(b.apply("equal", value.tag, position)):
                    send_all([(self, option)])
            return
        fitting = [k for k, option in enumerate(self.options) if option.admits(value)]
        position = min(fitting, key=lambda k: type(self.options[k]) is not Same)
        b.store(self.tag, (), position)
        self.options[position].send(value, transfer)

    def receive(self) -> Any:
        tag = now.builder.load(self.tag)
        if type(tag) is int:
            return self.options[tag].receive()
        values = [option.receive() for option in self.options]
        made = {id(value) for kind, value in zip(self.options, values) if type(kind) is not Same}
        made = {key for key in made if key in now.heap.births}
        now.heap.alternatives |= dict.fromkeys(made, made)
        return Either(tag, values)


def _is_fixed_record(value: Staged) -> bool:
    """Whether something that never changes is made of parts that may differ between paths."""
    if type(value) is slice:
        return any(isinstance(part, Dynamic) for part in state_of(value).values())
    return isinstance(value, tuple | Range | Complex | Held) or (
        type(value) is Deferred and value.kind is str
    )


def _is_record(value: Staged) -> bool:
    return _is_fixed_record(value) or (id(value) in now.heap.births and not isinstance(value, set))


def describe(value: Any, boundary: Boundary) -> Kind:
    """The narrowest kind of a value, as seen from where the paths meet."""
    if type(value) is Scalar:
        outside = boundary.sees(value.node)
    elif type(value) is Array:
        outside = all(map(boundary.sees, value.nodes())) and value.buffer not in boundary.carried
    elif type(value) is Complex:
        outside = all(type(describe(part, boundary)) is Same for part in value.parts)
    elif type(value) is Either or _is_fixed_record(value):
        outside = False
    else:
        outside = not _is_record(value) or now.heap.birth(value) < boundary.time
    kind = Same(value) if outside else _opened_up(value, boundary)
    if type(kind) is Record and not isinstance(value, tuple) and _is_fixed_record(value):
        if all(type(part) is Same for part in kind.parts.values()):
            return Same(value)
    return kind


def _opened_up(value: Any, boundary: Boundary) -> Kind:
    if is_number(value):
        return Number.of(value)
    if type(value) is Array:
        return Block(
            value.dtype,
            tuple([n if boundary.sees(n) else None for n in value.extents]),
            not is_dense(value),
            is_mixed(value),
        )
    if type(value) is Either:
        kind: Kind = Choice([])
        for option in value.options:
            kind = unify(kind, describe(option, boundary), boundary)
        return kind
    if type(value) is Complex:
        parts = {name: _opened_up(part, boundary) for name, part in state_of(value).items()}
        return Record(Complex, parts, [value])
    if contents := _contents_of(value):
        return contents.describe(value, boundary)
    if _is_record(value):
        parts = {key: describe(part, boundary) for key, part in state_of(value).items()}
        return Record(type(value), parts, [value])
    return Same(value)


def carried(value: Staged, boundary: Boundary) -> Kind:
    """The kind of a number or array that is expected to change."""
    return _opened_up(value, boundary)


def _unify_alike(a: Kind, b: Kind, boundary: Boundary) -> Kind | None:
    if isinstance(a, Same) and isinstance(b, Same) and identical(a.value, b.value):
        return a
    is_older = any(isinstance(k, Same) and id(k.value) in now.heap.births for k in (a, b))
    a, b = (_opened_up(k.value, boundary) if isinstance(k, Same) else k for k in (a, b))
    if is_older and now.plan.uses(Tactic.KEEP_IDENTITY) and not a.keeps_identity:
        return None
    return a.widened(b, boundary) if type(a) is type(b) else None


def unify(a: Kind, b: Kind, boundary: Boundary) -> Kind:
    """The narrowest kind that covers both. It is `a` itself if that needs no widening."""
    for kind, other in ((b, a), (a, b)):
        if isinstance(kind, Same) and kind.value is UNUSED:
            return other
    if not isinstance(a, Choice) and not isinstance(b, Choice):
        merged = _unify_alike(a, b, boundary)
        if merged is not None:
            return merged
    options = list(a.options) if isinstance(a, Choice) else [a]
    for new in b.options if isinstance(b, Choice) else [b]:
        for position, option in enumerate(options):
            merged = _unify_alike(option, new, boundary)
            if merged is not None:
                options[position] = merged
                break
        else:
            options.append(new)
    if len(options) > _MOST_OPTIONS:  # as when a loop builds up text, and they would multiply
        raise NeedsKnownValue(
            f"a variable may hold any of over {_MOST_OPTIONS} unlike things, depending on the data",
            "keep a number in it, and look the thing up afterwards",
        )
    return a if isinstance(a, Choice) and options == a.options else Choice(options)


def send(kind: Kind, value: Staged, transfer: Transfer) -> None:
    if value is not UNUSED:
        kind.send(value, transfer)


def send_all(pairs: list[tuple[Kind, Any]]) -> None:
    transfer = Transfer()
    # A choice copies at once, under its own condition, so it goes before anything is overwritten.
    for kind, value in sorted(pairs, key=lambda pair: type(pair[1]) is not Either):
        send(kind, value, transfer)
    transfer.finish()


def may_be_unbound(value: Staged) -> bool:
    return value is UNBOUND or (type(value) is Either and any(o is UNBOUND for o in value.options))
