"""Stages a primitive's derivative rule where the primitive is called, as a function of the IR.

A rule may call primitives that have rules of their own, without end. So rules are staged only as
many levels deep as derivatives are being taken, and again if a pass turns out to need more.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from withgrad import trees
from withgrad.errors import CompileError
from withgrad.ir.effects import loop_writes
from withgrad.ir.functions import Function, Rule, closed, cotangent_dtype
from withgrad.ir.nodes import BOOL, BUFFER, Block, Node
from withgrad.ops.core import unbroadcast
from withgrad.ops.primitive import Primitive
from withgrad.passes.recursion import lower_recursion
from withgrad.staging.boundary import callbacks
from withgrad.staging.context import Raised, now
from withgrad.staging.control.branches import branch
from withgrad.staging.interpreter.known import with_plain_lists
from withgrad.staging.interpreter.objects import call, to_array
from withgrad.staging.numeric import indexing
from withgrad.staging.numeric.aliasing import check_aliases
from withgrad.staging.numeric.arrays import as_array
from withgrad.staging.retries import MustStore, Restage
from withgrad.staging.values import (
    Array,
    Deferred,
    Scalar,
    Staged,
    allocate,
    boolean,
    item_or_array,
    whole,
)


def shaped_like(examples: Any, values: list[Array]) -> Any:
    """Arrays as numbers or in a tuple, where that is what the examples are."""
    if isinstance(examples, tuple):
        return tuple([shaped_like(example, [value]) for example, value in zip(examples, values)])
    return values[0] if type(examples) is Array else item_or_array(values[0])


def key_of(op: Primitive, part: str) -> Hashable:
    """Names the user's function or its rule, at the line being staged, alike in every attempt."""
    return now.builder.location, op.name, part


def orders_left() -> int:
    """How many more times the code being staged is expected to be differentiated."""
    return now.heap.open_blocks + now.plan.extra_orders - now.heap.open_rules


def _is_real(x: object) -> bool:
    return isinstance(x, Scalar | Array) and x.dtype.kind == "f"


class RuleSite:
    """One call of a primitive."""

    def __init__(
        self, op: Primitive, operands: tuple[Staged, ...], options: dict[str, Any]
    ) -> None:
        self.op, self.operands, self.options = op, operands, options
        self.key = key_of(op, "rule")
        self.places = [k for k, x in enumerate(operands) if isinstance(x, Scalar | Array)]
        # A keyword gets no cotangent, but it is an input so that being tracked does not go unseen.
        keywords = filter(_is_real, trees.leaves(with_plain_lists(options)))
        self.inputs = [whole(as_array(x)) for x in (*[operands[k] for k in self.places], *keywords)]

    def emit(self, result: Staged, outputs: list[Node], is_opaque: bool) -> None:
        """`is_opaque` says that the interpreter computes the result."""
        b, location, inputs = now.builder, now.builder.location, self.inputs
        function: Function | CompileError | None = None
        captured: list[Node] = []
        if orders_left() > 0:
            # What an opaque function leaves for its rule, only the interpreter can see.
            sees_changes = is_opaque and not now.plan.may_call_again and orders_left() == 1
            calls_back = self.op.is_custom and (sees_changes or self.key in now.plan.opaque)
            vjp = (
                functools.partial(_through_interpreter, self.op)
                if calls_back
                else functools.partial(call, self.op.vjp)
            )
            try:
                function, captured = self._staged(vjp, result, outputs, inputs)
            except CompileError as refusal:
                refusal.location = refusal.location or b.location
                if self.op.is_custom and self.key not in now.plan.opaque:
                    now.plan.opaque[self.key] = refusal
                    raise Restage from None
                function = now.plan.opaque.get(self.key, refusal)
            b.location = location
        for node in captured:
            if node.type is BUFFER:
                Array(node).read()
        rule = Rule(self.op.name, len(outputs), len(inputs), function)
        b.emit("rule", (*outputs, *inputs, *captured), attr=rule)

    def _staged(
        self, vjp: Callable[..., Any], result: Staged, outputs: list[Node], inputs: list[Node]
    ) -> tuple[Function, list[Node]]:
        with _apart() as body:
            cotangents = [allocate(x.args, cotangent_dtype(x)) for x in outputs]
            values = [allocate(x.args, x.attr.dtype) for x in outputs + inputs]
            sums = [
                (now.builder.emit("parameter", (), BOOL), allocate(x.args, cotangent_dtype(x)))
                for x in inputs
            ]
            g, answer = shaped_like(result, cotangents), shaped_like(result, values)
            self._add_cotangents(vjp, g, answer, values[len(outputs) :], sums)
        check_aliases(body)
        lower_recursion(body)
        parameters = [array.buffer for array in cotangents + values]
        parameters += [node for flag, total in sums for node in (flag, total.buffer)]
        function, captured = closed(parameters, body)
        if not loop_writes(body, {}).isdisjoint(captured):
            raise _changes_things()
        return function, captured

    def _add_cotangents(
        self,
        vjp: Callable[..., Any],
        g: Any,
        answer: Any,
        values: list[Array],
        sums: list[tuple[Node, Array]],
    ) -> None:
        operands: list[Any] = list(self.operands)
        targets: list[tuple[Node, Array] | None] = [None] * len(operands)
        for k, value, total in zip(self.places, values, sums):
            operands[k] = shaped_like(operands[k], [value])
            targets[k] = total if _is_real(value) else None
        for flag, _ in sums[len(self.places) :]:
            branch(flag, functools.partial(_refuse_keyword, self.op), lambda: None)
        # The library's rules only save work by knowing what is needed, and dead code goes anyway.
        needed = [t is not None and (boolean(t[0]) if self.op.is_custom else True) for t in targets]
        for target, part in zip(targets, vjp(tuple(needed), g, answer, *operands, **self.options)):
            if target is not None and part is not None:
                branch(target[0], functools.partial(_add_to, target[1], part), lambda: None)


def _add_to(total: Array, part: Staged) -> None:
    part = to_array(part)
    part = call(unbroadcast, part, total.shape) if type(part) is Array else part
    indexing.put(total, [Ellipsis], part, adds=True)


def _refuse_keyword(op: Primitive) -> None:
    way_out = "pass it by position"
    raise Raised(CompileError(f"a tracked value is passed to {op.name} by keyword", way_out))


def _changes_things() -> CompileError:
    return CompileError(
        "a derivative rule changes something outside it", "have it only return its cotangents"
    )


@contextmanager
def _apart() -> Iterator[Block]:
    """Stages code that sees what is here now, but that runs later, outside every `try`."""
    b, heap = now.builder, now.heap
    owner, handlers = b.control("function", ()), now.handlers
    now.handlers = []
    heap.open_rules += 1
    try:
        with b.inside(owner, owner.body), heap.region() as region:
            try:
                yield owner.body
            except Raised as raised:
                callbacks.raise_at_run_time(raised)
            except MustStore:
                raise _changes_things() from None
            if region.changes():
                raise _changes_things()
    finally:
        now.handlers = handlers
        heap.open_rules -= 1


def _through_interpreter(
    op: Primitive, needed: tuple[Any, ...], g: Any, ans: Any, /, *operands: Staged, **options: Any
) -> list[Array]:
    """The cotangents, from a rule that runs uncompiled on the caller's objects."""
    given = [as_array(x) for x in trees.leaves((g, ans, operands))]
    parts = [allocate(x.extents, cotangent_dtype(x.buffer)) for x in map(as_array, operands)]
    compute = Deferred(object, _cotangents, (op.vjp, needed, g, ans, *operands), options)
    callbacks.run_users(parts, compute, f"the rule of {op.name}")
    refusal = now.plan.opaque.get(key_of(op, "rule")) or CompileError(
        f"{op.name} changes what its rule reads, so the rule has no derivative of its own",
        "compute in the rule, from its arguments, what the function now saves for it",
        now.builder.location,
    )
    buffers = [part.buffer for part in parts] + [whole(x) for x in given]
    now.builder.emit("rule", tuple(buffers), attr=Rule(op.name, len(parts), len(given), refusal))
    return parts


def _cotangents(
    vjp: Callable[..., Any], needed: tuple[bool, ...], g: Any, ans: Any, /, *xs: Any, **options: Any
) -> tuple[Any, ...]:
    parts = zip(needed, vjp(needed, g, ans, *xs, **options), map(np.shape, xs))
    return tuple(
        [unbroadcast(np.asarray(p), shape) if n else np.zeros(shape) for n, p, shape in parts]
    )
