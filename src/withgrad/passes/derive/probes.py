"""Answers a solver's questions about its derivatives (`ops.probes`), with a sweep of tangents."""

from __future__ import annotations

from withgrad.ir.builder import Builder, Index
from withgrad.ir.formulas import evaluate
from withgrad.ir.nodes import BUFFER, FLOAT, Block, Node, Value, element_type, walk
from withgrad.ir.operations import OPERATIONS
from withgrad.ops.probes import drift
from withgrad.passes.derive.activity import find_active
from withgrad.passes.derive.tangents import Direction, Layout, Tangents
from withgrad.passes.derive.tape import flat_index

PROBES = ("rate", "varies")


def answer_probes(program: Block, probes: list[Node]) -> None:
    """The inputs of all the derivatives that have yet to be taken move together."""
    marks = dict.fromkeys(
        mark for node in walk(program) for mark in OPERATIONS[node.op].keeps(node)
    )
    varied = find_active(program, marks, [probe.args[0] for probe in probes])
    rates = [probe for probe in probes if probe.op == "rate" and probe.args[0] in varied]
    for probe in set(probes).difference(rates):
        answer = probe.op == "varies" and probe.args[0] in varied
        probe.op, probe.args = "identity", (0.0 if probe.op == "rate" else answer,)
    if not rates:
        return
    numbers = {mark: number for number, mark in enumerate(marks)}

    def seed(b: Builder, mark: Node, index: Index, k: Direction) -> Value:
        value = b.load(mark, index) if mark.type is BUFFER else mark
        position = index[0] if len(index) == 1 else flat_index(b, index, mark.args)
        number = b.convert(b.add(position, numbers[mark]), FLOAT)
        speed = evaluate(b, drift, b.apply("stop", b.convert(value, FLOAT)), number)
        return b.convert(speed, element_type(mark) if mark.type is BUFFER else mark.type)

    active = find_active(program, marks, [probe.args[0] for probe in rates])
    tangents, ending = Tangents(active, marks, seed, Layout(1, True), set(rates)), Node("note", ())
    program[:] = tangents.run([*program, ending], ending, lambda: None)
    tangents.commit()
