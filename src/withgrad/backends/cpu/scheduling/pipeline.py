"""The back end's passes, in order."""

from __future__ import annotations

from withgrad.backends.cpu.scheduling.fission import split_recurrences
from withgrad.backends.cpu.scheduling.linear_recurrences import split_linear_recurrences
from withgrad.backends.cpu.scheduling.lowering import NeedsGuards, spell_out
from withgrad.backends.cpu.scheduling.reuse import reuse_memory
from withgrad.backends.cpu.scheduling.schedule import schedule
from withgrad.backends.cpu.scheduling.sums import widen_sums
from withgrad.backends.cpu.scheduling.tall_products import split_tall_products
from withgrad.backends.cpu.scheduling.zero_terms import drop_zero_terms
from withgrad.ir.nodes import Block, walk
from withgrad.passes.dependence import record_independence
from withgrad.passes.pipeline import after
from withgrad.passes.simplify.clearing import skip_clearing
from withgrad.passes.simplify.dead_code import remove_dead_code
from withgrad.passes.simplify.fusion import fuse
from withgrad.passes.simplify.tapes import shrink_tapes


def lower(program: Block, guarded: bool, lanes: int) -> Block:
    """A new program, ready to be written as LLVM text."""
    if not guarded:  # or a zero that comes of cancelling would no longer stop an infinite slope
        program = after("linear", split_linear_recurrences(program, lanes))
    can_repeat = not guarded and any(node.op == "vet" for node in walk(program))
    program = after("lower", spell_out(program, guarded))
    shrink_tapes(program)
    if can_repeat:
        drop_zero_terms(program, NeedsGuards)
    program = after("fuse", spell_out(fuse(program), guarded))
    skip_clearing(program)
    split_recurrences(program)
    split_tall_products(program, lanes)
    program = after("split", remove_dead_code(program))
    widen_sums(program)
    record_independence(program)
    program = after("schedule", schedule(program, lanes))
    reuse_memory(program)
    return after("reuse", program)
