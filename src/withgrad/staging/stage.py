"""Stages one call of a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from withgrad.errors import CompileError, Location, user_location
from withgrad.ir.effects import is_ordered, written_by
from withgrad.ir.nodes import Block, walk
from withgrad.ops import registry
from withgrad.staging.boundary import packing, strided
from withgrad.staging.boundary.callbacks import publish_changes, raise_at_run_time
from withgrad.staging.boundary.inputs import Inputs
from withgrad.staging.boundary.outputs import Outputs
from withgrad.staging.context import Raised, now
from withgrad.staging.heap import Heap
from withgrad.staging.interpreter.failures import failures_named
from withgrad.staging.interpreter.machine import Interpreter
from withgrad.staging.numeric.aliasing import check_aliases
from withgrad.staging.retries import Plan, Restage, Tactic, until_it_compiles
from withgrad.staging.values import Staged

T = TypeVar("T")
Build = Callable[[Block, Inputs, Outputs], T]


def compile_call(
    function: object,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    sizes: dict[str, set[int]],
    plan: Plan,
    build: Build[T],
) -> T:
    """What `build` makes of the staged program. A refusal of its own may have it restaged too.

    In the checks that the inputs gain, the call is `function`, `args` and `kwargs`.
    """
    registry.load_library()

    def attempt() -> T:
        now.heap, now.interpreter = Heap(), Interpreter()
        now.inputs = Inputs(sizes, now.plan.opens_sizes)
        try:
            with failures_named():
                program, outputs = _attempt(function, args, kwargs, now.inputs)
            return build(program, now.inputs, outputs)
        except RecursionError:
            reason = "the function, or a structure in it, nests too deeply or refers to itself"
            raise CompileError(reason, location=_last_location()) from None
        except CompileError as error:
            error.location = error.location or _last_location()
            raise

    return until_it_compiles(plan, attempt)


def _last_location() -> Location:
    return now.builder.location or user_location()


def _writes_arguments(program: Block) -> bool:
    return any(b.attr.role == "argument" for node in walk(program) for b in written_by(node))


def _has_visible_effects(program: Block) -> bool:
    """Changes are handed back only as the call ends, or beside another effect."""
    effects = [node for node in walk(program) if is_ordered(node)]
    ends_call = all(
        node.op == "call" and node.attr.name in ("changes", "raise") for node in effects
    )
    return not ends_call or _writes_arguments(program)


def _attempt(
    function: Staged, args: tuple[Staged, ...], kwargs: dict[str, Staged], inputs: Inputs
) -> tuple[Block, Outputs]:
    result = None
    try:
        callee = inputs.load(function, inputs.settled_step(function, "function"))
        positional = inputs.load(args, inputs.step("args"))
        inputs.guard(f"[*kwargs] == {inputs.constant(list(kwargs))}" if kwargs else "not kwargs")
        keywords = {
            k: inputs.load(v, inputs.step("kwargs[{}]", inputs.constant(k)))
            for k, v in kwargs.items()
        }
        result = now.interpreter.call(callee, positional, keywords)
    except Raised as raised:
        if raised.exception is not None and not raised.is_published:
            publish_changes()
        raise_at_run_time(Raised(raised.exception, True))
    outputs = Outputs(result)
    program = now.builder.scopes[0].block
    if inputs.strided:
        strided.copy_where_better(program, inputs.strided)
    has_guards = now.plan.has_speculated or now.plan.guards_flavours
    if has_guards or inputs.changes_objects or inputs.calls_users_code:
        inputs.is_repeatable = not _has_visible_effects(program)
    if now.plan.speculates and now.plan.has_speculated and not inputs.is_repeatable:
        now.plan.speculates = False  # a failed guard could not be undone by calling again
        raise Restage
    if now.plan.guards_flavours and not inputs.is_repeatable:
        now.plan.require(Tactic.EXACT_FLAVOURS)
    if now.plan.refused_arms and _writes_arguments(program):  # they would be left half written
        raise next(iter(now.plan.refused_arms.values())) from None
    if inputs.ran_accessors and (now.heap.has_changed_callers or _writes_arguments(program)):
        now.plan.require(Tactic.FOLLOW_ACCESSORS)  # their answers may be out of date
    if now.heap.has_changed_callers:
        inputs.require_nothing_out_of_date(now.heap.changed_callers)
    if inputs.packed and (inputs.packed & inputs.changed_lists or _writes_arguments(program)):
        packing.unpack()  # a write could be to, or show in, one of the packed arrays
    if inputs.packed_classes and (inputs.changes_objects or now.heap.has_changed_callers):
        if any(type(x) in inputs.packed_classes for x, _, _ in inputs.seen.values()):
            packing.unpack()  # one that was changed may be in the list too
    check_aliases(program)
    return program, outputs
