"""An `if` on a run-time condition: both arms are staged, and what they changed is merged."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from withgrad.errors import CompileError
from withgrad.ir.algebra import Scope
from withgrad.ir.nodes import Block, Node, Value
from withgrad.staging.boundary.callbacks import raise_at_run_time
from withgrad.staging.context import Raised, now
from withgrad.staging.control import merging
from withgrad.staging.control.merging import Boundary, Kind, Number
from withgrad.staging.heap import Slot, Variable
from withgrad.staging.retries import with_room_to_grow
from withgrad.staging.values import (
    UNBOUND,
    UNUSED,
    Either,
    Staged,
    as_scalar,
    identical,
    is_number,
    python_type,
)

_LONGEST_SUM = 12


class Arm:
    def __init__(self) -> None:
        self.scope: Scope
        self.result: Staged = UNUSED
        self.changes: dict[Slot, Staged] = {}
        self.raises = False
        self.caught = False  # it raised, and a `try` has staged its handler here


def reuse_carry_cell(slot: Slot | None, kind: Kind, values: list[Staged]) -> bool:
    """Keeps a running sum in the cell of the loop around it, where it is seen to be a reduction."""
    cell = None if slot is None else now.heap.carry_cells.get(slot)

    def grows_from_cell(value: Value, depth: int = _LONGEST_SUM) -> bool:
        if type(value) is not Node or depth == 0:
            return False
        if value.op == "load":
            return value.args[0] is cell
        return value.op in ("add", "subtract") and any(
            grows_from_cell(a, depth - 1) for a in value.args
        )

    if cell is None or not isinstance(kind, Number) or cell.attr.dtype != kind.dtype:
        return False
    kind.cell = cell
    return any(is_number(value) and grows_from_cell(as_scalar(value).node) for value in values)


def is_temporary(slot: Slot, private: Container[Variable]) -> bool:
    """Whether a variable is only ever read after being set within the statement being merged."""
    owner = slot.owner
    return type(owner) is Variable and owner in private and not owner.read_unbound


class Branch:
    def __init__(self, condition: Value, private: Container[Variable] = ()) -> None:
        self.condition, self.private = condition, private
        self.node = now.builder.control("if", (condition,))
        self.boundary = Boundary(len(now.builder.scopes) - 1, now.heap.tick())
        self.arms = [Arm(), Arm()]

    @contextmanager
    def arm(self, position: int) -> Iterator[Arm]:
        arm, block = self.arms[position], (self.node.body, self.node.orelse)[position]
        with now.builder.inside(self.node, block) as arm.scope, now.heap.region() as region:
            if self.condition in now.heap.tests:
                region.ruled_out = now.heap.tests[self.condition][position]
            try:
                yield arm
            except Raised as raised:
                arm.caught = _handle_here(raised)
                arm.raises = not arm.caught
            if not arm.raises:
                arm.changes = region.changes()

    def emit_raising_arm(self, position: int) -> None:
        """Keeps one arm, which never comes back; the other can then be staged as plain code."""
        b, block = now.builder, (self.node.body, self.node.orelse)[position]
        code = [node for node in block if node.op != "note"]
        passes = b.apply("invert", self.condition) if position == 0 else self.condition
        if len(code) == 1 and code[0].op == "check" and all(map(self.boundary.sees, code[0].args)):
            b.location = code[0].location
            b.check(passes, code[0].attr, *code[0].args[1:])
        else:
            (self.node.orelse, self.node.body)[position].clear()
            b.append(self.node, self.arms[position].scope)

    def merge(self) -> Any:
        b, live = now.builder, [arm for arm in self.arms if not arm.raises]
        if not live:
            b.append(self.node)
            raise Raised()
        rows: dict[Any, list[Any]] = {None: [arm.result for arm in self.arms]}
        for slot in {slot: None for arm in live for slot in arm.changes}:
            before = slot.get()
            if not (before is UNBOUND and is_temporary(slot, self.private)):
                rows[slot] = [
                    UNUSED if arm.raises else arm.changes.get(slot, before) for arm in self.arms
                ]
        kinds = {slot: self._kind(slot, values) for slot, values in rows.items()}
        for position, arm in enumerate(self.arms):
            with b.resume(arm.scope):
                merging.send_all([(kinds[slot], values[position]) for slot, values in rows.items()])
        b.append(self.node, *[arm.scope for arm in self.arms])
        for slot in list(rows)[1:]:
            slot.set(kinds[slot].receive())
        return kinds[None].receive()

    def _kind(self, slot: Slot | None, values: list[Staged]) -> Kind:
        if identical(*values):
            return merging.Same(values[0])
        yes, no = (merging.describe(value, self.boundary) for value in values)
        kind = merging.unify(yes, no, self.boundary)
        if isinstance(kind, Number) and all(
            is_number(v) and self.boundary.sees(as_scalar(v).node) for v in values
        ):
            chosen = now.builder.apply("where", self.condition, *map(kind.node_of, values))
            return merging.Same(kind.holding(chosen))
        if not reuse_carry_cell(slot, kind, values):
            kind.open()
        return kind


def _handle_here(raised: Raised) -> bool:
    """Stages the handler of a `try` directly around this branch, or else the raise itself."""
    if raised.exception is None:
        return False
    handler = now.handlers[-1] if now.handlers else None
    if handler and handler.depth == len(now.heap.regions) - 1 and handler.handles(raised.exception):
        try:
            handler.run(raised.exception)
            return True
        except Raised as again:
            raised = again
    raise_at_run_time(raised)
    return False


def branch(
    condition: Value,
    yes: Callable[[], Any],
    no: Callable[[], Any],
    private: Container[Variable] = (),
) -> Any:
    """`yes() if condition else no()`."""
    if type(condition) is bool:
        return yes() if condition else no()
    return with_room_to_grow(lambda: _both_arms(Branch(condition, private), (yes, no)))()


@contextmanager
def thrown_away() -> Iterator[Block]:
    trial = now.builder.control("if", (False,))
    with now.builder.inside(trial, trial.body), now.heap.region():
        yield trial.body


def _both_arms(staged: Branch, bodies: tuple[Callable[[], Any], ...]) -> Callable[[], Any]:
    """Stages the arms, and gives what is left to do."""
    for position, body in enumerate(bodies):
        with staged.arm(position) as arm:
            arm.result = body()
        other = 1 - position
        if arm.raises:
            staged.emit_raising_arm(position)
            return bodies[other]
        if arm.caught:
            # The rest of the `try` block belongs in the other arm, so that arm stays open.
            (staged.node.body, staged.node.orelse)[other].clear()
            staged.arms[other] = Arm()
            arm.result = UNUSED
            return functools.partial(_rest_of_try, staged, other, bodies[other])
    return staged.merge


def _rest_of_try(staged: Branch, position: int, body: Callable[[], Staged]) -> Staged:
    now.handlers[-1].continue_in(staged, position)
    return body()


def refused_if_reached(key: Hashable, arm: Callable[[], Any]) -> Any:
    """Stages an arm. If nothing else will compile it, only the calls that reach it are refused."""
    plan = now.plan
    if key in plan.refused_arms:
        raise Raised(plan.refused_arms[key])
    try:
        return arm()
    except CompileError as refusal:
        if not plan.arm_to_refuse or plan.arm_to_refuse[1] is not refusal:  # the innermost
            plan.arm_to_refuse = key, refusal
        raise


def distribute(function: Callable[..., Any], *operands: Staged) -> Any:
    """`function(*operands)`, staged once for each thing that an `Either` among them may be."""
    for position, operand in enumerate(operands):
        if type(operand) is Either:
            return _try_options(function, operands, position, 0)
    return function(*operands)


def _try_options(
    function: Callable[..., Any], operands: tuple[Any, ...], position: int, k: int
) -> Any:
    either = operands[position]

    def apply() -> Any:
        return distribute(
            function, *operands[:position], either.options[k], *operands[position + 1 :]
        )

    def this_option() -> Any:
        # Many functions give one of these for invalid input.
        is_failure = issubclass(python_type(either.options[k]), type(None) | BaseException)
        return refused_if_reached(now.builder.location, apply) if is_failure else apply()

    if k == len(either.options) - 1:
        return this_option()
    chosen = now.builder.apply("equal", either.tag, k)
    return branch(chosen, this_option, lambda: _try_options(function, operands, position, k + 1))
