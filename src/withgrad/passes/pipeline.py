"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable

from withgrad.ir.nodes import Block
from withgrad.passes.derive.regions import expand_innermost
from withgrad.passes.fission import split_recurrences
from withgrad.passes.lowering import Lowering
from withgrad.passes.reuse import reuse_memory
from withgrad.passes.schedule import schedule
from withgrad.passes.simplify.clearing import skip_clearing
from withgrad.passes.simplify.copies import share_copies
from withgrad.passes.simplify.dead_code import remove_dead_code
from withgrad.passes.simplify.fusion import fuse
from withgrad.passes.simplify.rebuild import simplify
from withgrad.passes.simplify.recurrences import carry_in_registers
from withgrad.passes.tall_products import split_tall_products

# Called with each pass's name and result; the tests verify the IR here.
observers: list[Callable[[str, Block], None]] = []


def _after(name: str, program: Block) -> Block:
    for observer in observers:
        observer(name, program)
    return program


def differentiate(program: Block) -> Block:
    """A staged program, optimised, with its derivatives taken."""
    program = _after("stage", remove_dead_code(program))
    program = _after("simplify", simplify(program))
    while True:
        carry_in_registers(program)
        program = _after("fuse", simplify(fuse(program)))
        if not expand_innermost(program):
            break
        program = _after("differentiate", program)
        program = _after("simplify", simplify(program))
    share_copies(program)
    return program


def lower(program: Block, guarded: bool, lanes: int) -> Block:
    """A new program, ready for `native`."""
    program = _after("lower", Lowering(program, guarded).run())
    program = _after("fuse", Lowering(fuse(program), guarded).run())
    skip_clearing(program)
    split_recurrences(program)
    split_tall_products(program)
    program = _after("split", remove_dead_code(program))
    program = _after("schedule", schedule(program, lanes))
    reuse_memory(program)
    return _after("reuse", program)
