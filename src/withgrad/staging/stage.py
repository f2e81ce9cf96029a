"""Stages one call of a function."""

from __future__ import annotations

from typing import Any, NamedTuple

from withgrad.errors import CompileError
from withgrad.ir.builder import Builder
from withgrad.ir.effects import is_ordered, written_by
from withgrad.ir.nodes import Block, walk
from withgrad.ops import registry
from withgrad.staging.boundary import packing
from withgrad.staging.boundary.callbacks import publish_changes, raise_at_run_time
from withgrad.staging.boundary.inputs import Inputs
from withgrad.staging.boundary.outputs import Outputs
from withgrad.staging.context import Plan, Raised, Restage, now
from withgrad.staging.heap import Heap
from withgrad.staging.interpreter.machine import Interpreter
from withgrad.staging.numeric.aliasing import check_aliases


class Staged(NamedTuple):
    program: Block
    outputs: Outputs


def stage(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: Inputs) -> Staged:
    """`inputs` gains the checks and arguments. In them the call is `function`, `args`, `kwargs`."""
    registry.load_library()
    now.plan = Plan(inputs.hopeful)
    while True:
        try:
            staged = _attempt(function, args, kwargs, inputs)
        except Restage:
            pass
        except CompileError:
            if not now.plan.take_up_proposals():
                if not inputs.packed:
                    raise
                now.plan.packs_lists = False
        else:
            now.plan.final = True
            return staged
        inputs.start_again()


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
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: Inputs
) -> Staged:
    now.builder, now.heap, now.inputs, now.handlers = Builder(), Heap(), inputs, []
    now.interpreter = Interpreter()
    result = None
    try:
        staged = [
            inputs.load(value, inputs.step(name))
            for name, value in (("function", function), ("args", args))
        ]
        inputs.guard(f"[*kwargs] == {inputs.constant(list(kwargs))}" if kwargs else "not kwargs")
        keywords = {
            k: inputs.load(v, inputs.step("kwargs[{}]", inputs.constant(k)))
            for k, v in kwargs.items()
        }
        result = now.interpreter.call(*staged, keywords)
    except Raised as raised:
        if raised.exception is not None and not raised.is_published:
            publish_changes()
        raise_at_run_time(Raised(raised.exception, True))
    outputs = Outputs(result)
    program = now.builder.scopes[0].block
    if now.plan.has_hoped or inputs.changes_objects:
        inputs.is_repeatable = not _has_visible_effects(program)
    if now.plan.hopeful and now.plan.has_hoped and not inputs.is_repeatable:
        now.plan.hopeful = False  # a failed hope could not be undone by calling again
        raise Restage
    if inputs.packed and (inputs.packed & inputs.changed_lists or _writes_arguments(program)):
        packing.unpack()  # a write could be to, or show in, one of the packed arrays
    check_aliases(program)
    return Staged(program, outputs)
