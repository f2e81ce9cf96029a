"""Running through sequences: unrolled where the items are unlike, as a real loop otherwise."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from withgrad.errors import CompileError
from withgrad.ir import integers
from withgrad.ir.builder import TINY_EXTENT
from withgrad.ir.nodes import Value
from withgrad.staging import prelude
from withgrad.staging.containers import lists
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import NeedsKnownValue, Raised, now, refuse_unless, require
from withgrad.staging.control.branches import branch, distribute
from withgrad.staging.control.loops import Body, Hints, RolledLoop
from withgrad.staging.heap import Variable
from withgrad.staging.interpreter.frames import Generator, OneShot
from withgrad.staging.numeric import indexing
from withgrad.staging.retries import ChangesType, Rotates, Tactic
from withgrad.staging.values import (
    Array,
    Complex,
    Dynamic,
    Held,
    Range,
    Staged,
    as_index,
    as_scalar,
    boolean,
    integer,
    is_number,
    python_type,
)

MOST_UNROLLED = 5000
_LONGEST_UNROLLED_LIST = 32
_UNROLLED_NEST = 64
_UNROLLED_BEFORE_TACTICS = 200
_STATEMENTS_BEFORE_ESTIMATE = 4000


Source = tuple[Any, Value]  # a container being run through, and the length that it had


class Items(OneShot):
    """A sequence's length, and its item at a position. `rolls` if the position may be unknown."""

    def __init__(
        self,
        count: Value,
        get: Callable[[Value], Any],
        rolls: bool = True,
        sources: Sequence[Source] = (),
    ) -> None:
        super().__init__()
        self.count, self.get, self.rolls = count, get, rolls
        self.sources = sources
        self.taken = Variable(0)  # by `next`

    def require_steady(self, unless: Value = False) -> None:
        b = now.builder
        for source, count in self.sources:
            refuse_unless(
                b.apply("bitwise_or", unless, b.apply("equal", lists.length(source), count)),
                f"a {type(source).__name__} changes length during a loop over it",
                "loop over a copy, or use `while`",
            )

    def next(self, *default: Staged) -> Any:
        self.require_unused()
        self.require_steady()
        b, position = now.builder, as_index(self.taken.value)

        def take() -> Any:
            self.taken.set(integer(b.add(position, 1)))
            return self.get(position)

        def run_out() -> Any:
            if not default:
                raise Raised(StopIteration())
            return default[0]

        return branch(b.apply("greater_equal", position, self.count), run_out, take)

    def rest(self) -> Items:
        self.use()
        self.require_steady()
        b, start = now.builder, as_index(self.taken.value)
        count = b.apply("maximum", b.subtract(self.count, start), 0)
        if start == 0:
            return self
        return Items(
            count,
            lambda i: self.get(b.add(i, start)),
            self.rolls or type(count) is not int,
            self.sources,
        )


def resolved(x: Staged) -> Any:
    """What running through a value means: a sequence, a generator or an iterator."""
    if (
        (isinstance(x, Dynamic | range) and type(x) is not Held)
        or type(x) in (list, tuple)
        or is_number(x)
    ):
        return x
    return now.interpreter.iterable(x)


def items_of(x: Staged) -> Items:
    b, x = now.builder, resolved(x)
    if type(x) is Items:
        return x.rest()
    if type(x) is range or type(x) is Range:
        start, stop, step = map(as_index, (x.start, x.stop, x.step))
        count = indexing.count_of_range(start, stop, step)
        return Items(count, lambda i: integer(b.add(start, b.multiply(i, step))))
    if type(x) is Complex:
        real, imag = map(items_of, x.parts)
        return Items(real.count, lambda i: Complex(real.get(i), imag.get(i)))
    if type(x) is Array and x.extents:
        return Items(x.extents[0], lambda i: indexing.get(x, [integer(i)]))
    if is_number(x) or type(x) is Array:
        raise Raised(TypeError(f"'{python_type(x).__name__}' object is not iterable"))
    if type(x) is list and (
        stored_of(x) or (len(x) > _LONGEST_UNROLLED_LIST and all(map(is_number, x)))
    ):
        return Items(
            lists.length(x), lambda i: lists.get(x, integer(i)), True, [(x, lists.length(x))]
        )
    if type(x) is Generator:
        return items_of(collect(x))
    if isinstance(x, Dynamic):
        raise NeedsKnownValue("what this runs through depends on the data", "make a list of it")
    sources = [(x, len(x))] if type(x) is list else []
    return Items(len(x), lambda i: now.interpreter.get_item(x, integer(i)), False, sources)


def enumerated(iterable: Staged, start: Staged = 0) -> Any:
    iterable = resolved(iterable)
    if type(iterable) is Generator:
        return now.interpreter.call(prelude.enumerate_lazily, (iterable, start), {})
    items, first = items_of(iterable), as_index(start)
    return Items(
        items.count,
        lambda i: (integer(now.builder.add(i, first)), items.get(i)),
        items.rolls,
        items.sources,
    )


def zipped(*iterables: Staged, strict: bool = False) -> Any:
    sources = [resolved(x) for x in iterables]
    lazy = [position for position, x in enumerate(sources) if type(x) is Generator]
    if len(lazy) > 1:
        raise CompileError("zip is given several generators", "make lists of all but one")
    if lazy:
        before, after = (
            zipped(*part, strict=strict) if part else None
            for part in (sources[: lazy[0]], sources[lazy[0] + 1 :])
        )
        arguments = (before, sources[lazy[0]], after, strict)
        return now.interpreter.call(prelude.zip_lazily, arguments, {})
    b, columns = now.builder, [items_of(x) for x in sources]
    count: Value = columns[0].count if columns else 0
    for column in columns:
        if strict:
            require(
                b.apply("equal", count, column.count),
                ValueError,
                "zip() arguments differ in length",
            )
        count = b.apply("minimum", count, column.count)
    rolls = type(count) is not int or all(column.rolls for column in columns)
    sources = [source for column in columns for source in column.sources]
    return Items(count, lambda i: tuple([column.get(i) for column in columns]), rolls, sources)


def backwards(sequence: Staged) -> Items:
    items, b = items_of(sequence), now.builder
    return Items(
        items.count,
        lambda i: items.get(b.subtract(b.subtract(items.count, 1), i)),
        items.rolls,
        items.sources,
    )


def collect(iterable: Staged) -> list[Any]:
    """`list(iterable)`."""
    result: list[Any] = now.heap.born([])

    def add(item: Staged) -> bool:
        lists.append(result, item)
        return False

    for_each(iterable, add, Hints(), 2 * TINY_EXTENT)
    return result


def unpack(iterable: Staged, count: int | None = None) -> list[Any]:
    """The items of something whose length is known while compiling, or must be `count`."""
    if type(iterable) is tuple and count in (None, len(iterable)):
        return list(iterable)
    items = items_of(iterable)
    if count is not None:
        message = f"wrong number of values to unpack (expected {count}, got {{}})"
        require(now.builder.apply("equal", items.count, count), ValueError, message, items.count)
    return [items.get(i) for i in range(_unrollable(items.count) if count is None else count)]


def _unrollable(count: Value) -> int:
    length = range(integer(count)).stop
    if length > MOST_UNROLLED:
        raise CompileError(
            f"more than {MOST_UNROLLED} unlike items would have to be unrolled",
            "keep the items in an array",
        )
    return length


def either_stops(stop: Value, more: Callable[[], Value]) -> Value:
    return as_scalar(branch(stop, lambda: True, lambda: boolean(more()))).node


def for_each(
    iterable: Staged,
    visit: Callable[[Any], Value],
    hints: Hints,
    unroll_up_to: int,
    loop: ast.For | None = None,
) -> None:
    """Calls `visit` on each item until it says to stop. `loop` is given if it is the user's."""

    def run(source: Staged) -> Any:
        source = resolved(source)
        if type(source) is Generator:
            return now.interpreter.run_generator(source, visit)
        items = items_of(source)
        count = items.count

        def body(i: Value) -> Value:
            items.require_steady()
            return visit(items.get(i))

        small = (
            type(count) is int
            and count <= unroll_up_to
            and not (type(source) is Range and source.is_rolled)
            and count * now.interpreter.unrolled <= _UNROLLED_NEST
        )
        has_solver = loop in now.plan.solver_loops and count != 1
        if ((small or not items.rolls) and not has_solver) or integers.at_most(count, 0):
            items.require_steady(unless=_unrolled(count if type(count) is int else 0, body, loop))
        else:
            _rolled_if_possible(count, body, hints, loop)
            items.require_steady()

    distribute(run, iterable)


def keep_solver_single() -> None:
    """Call at a solver, each copy of which takes a second or two to compile."""
    if now.plan.rolls_solvers and not now.interpreter.copying <= now.plan.solver_loops:
        now.plan.solver_loops |= now.interpreter.copying
        now.plan.revise()


def _unrolled(count: int, body: Body, loop: ast.For | None = None) -> Value:
    stop: Value = False
    copying = now.interpreter.copying
    if loop is not None and count > 1:
        now.interpreter.copying = copying | {loop}
    outer, before = now.interpreter.unrolled, now.interpreter.statement_count
    now.interpreter.unrolled *= max(count, 1)
    try:
        for i in range(_unrollable(count)):
            stop = either_stops(stop, lambda: body(i))  # noqa: B023
            if stop is True:
                break
            spent = now.interpreter.statement_count - before
            if spent > _STATEMENTS_BEFORE_ESTIMATE and i >= TINY_EXTENT:
                now.interpreter.require_room(spent * (count - i - 1) // (i + 1))
    finally:
        now.interpreter.unrolled, now.interpreter.copying = outer, copying
    return stop


def _most_worth_unrolling() -> int:
    """Giving up has the function staged again in another way, where there is one left."""
    if now.inputs.packed:
        return _UNROLLED_NEST  # the unpacked arrays would at least have known shapes
    return _UNROLLED_BEFORE_TACTICS if now.plan.proposed else MOST_UNROLLED


def _rolled_if_possible(count: Value, body: Body, hints: Hints, loop: ast.For | None) -> None:
    try:
        # To unroll a loop around a solver is as dear as to unroll a long one.
        now.interpreter.loop_counts.append(
            MOST_UNROLLED if loop in now.plan.solver_loops else count
        )
        try:
            _roll(count, body, hints)
        finally:
            now.interpreter.loop_counts.pop()
    except NeedsKnownValue:
        if loop in now.plan.solver_loops and Tactic.HOLD_ANYTHING in now.plan.proposed:
            now.plan.require(Tactic.HOLD_ANYTHING)
        if type(count) is not int or count * now.interpreter.unrolled > _most_worth_unrolling():
            raise
        _unrolled(count, body, loop)


def _roll(count: Value | None, body: Body, hints: Hints) -> None:
    b = now.builder
    try:
        RolledLoop(count, body, hints, True).stage()
    except ChangesType:

        def first_then_rest() -> None:
            rest = None if count is None else b.subtract(count, 1)

            def shifted() -> None:
                RolledLoop(rest, lambda i: body(b.add(i, 1)), hints, False).stage()

            branch(body(0), lambda: None, shifted)

        branch(count is None or b.apply("greater", count, 0), first_then_rest, lambda: None)
    except Rotates as rotation:
        assert count is not None  # only a counted loop is rotated
        period = rotation.period
        rounds = b.apply("floor_divide", count, period)

        def whole_round(i: Value) -> Value:
            return _unrolled(period, lambda k: body(b.add(b.multiply(i, period), k)))

        RolledLoop(rounds, whole_round, hints, False).stage()
        for k in range(period - 1):
            left = b.add(b.multiply(rounds, period), k)
            branch(b.apply("less", left, count), lambda: boolean(body(left)), lambda: False)  # noqa: B023


def repeat(step: Callable[[], Value], hints: Hints) -> None:
    """Runs `step` until it says to stop."""
    try:
        _roll(None, lambda _: step(), hints)
    except NeedsKnownValue:
        for _ in range(MOST_UNROLLED):
            stop = step()
            if stop is True:
                return
            if stop is not False:
                break
        raise
