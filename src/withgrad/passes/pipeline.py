"""The passes that every back end needs, in order."""

from __future__ import annotations

from collections.abc import Callable

from withgrad.ir.nodes import Block
from withgrad.passes.derive.regions import expand_innermost
from withgrad.passes.recursion import lower_recursion
from withgrad.passes.simplify.copies import share_copies
from withgrad.passes.simplify.dead_code import remove_dead_code
from withgrad.passes.simplify.fusion import fuse
from withgrad.passes.simplify.rebuild import simplify
from withgrad.passes.simplify.recurrences import carry_in_registers

# Called with each pass's name and result; the tests verify the IR here.
observers: list[Callable[[str, Block], None]] = []


def after(name: str, program: Block) -> Block:
    for observer in observers:
        observer(name, program)
    return program


def differentiate(program: Block, prepare: Callable[[Block], None] | None = None) -> Block:
    """A staged program, optimised, with its derivatives taken. `prepare` may change it first."""
    lower_recursion(program)
    program = after("stage", remove_dead_code(program))
    program = after("simplify", simplify(program, keeps_places=True))
    if prepare is not None:
        prepare(program)
    while True:
        carry_in_registers(program)
        program = after("fuse", simplify(fuse(program)))
        if not expand_innermost(program):
            break
        program = after("differentiate", program)
        program = after("simplify", simplify(program))
    share_copies(program)
    return program
