"""The table of operations is complete, and `verify` holds programs to it."""

import numpy as np
import pytest

from withgrad.ir.builder import Builder
from withgrad.ir.nodes import BUFFER, FLOAT, FLOAT32, INT, Loop, Node, Storage
from withgrad.ir.operations import OPERATIONS, Derivative
from withgrad.ir.text import verify
from withgrad.passes.simplify.dead_code import remove_dead_code


@pytest.mark.parametrize("use", [verify, remove_dead_code])
def test_nothing_is_assumed_of_an_operation_without_a_record(use):
    with pytest.raises(KeyError, match="`teleport` has no record"):
        use([Node("teleport", ())])


def test_every_statement_that_passes_on_a_derivative_has_both_rules():
    for operation in OPERATIONS.values():
        if operation.derivative in (Derivative.RULES, Derivative.BLOCKS):
            assert operation.rule("forward") and operation.rule("transpose")
    with pytest.raises(NotImplementedError, match="`draw` has no transpose"):
        OPERATIONS["draw"].rule("transpose")


BUFFER_OF_3 = Node("alloc", (3,), BUFFER, Storage(FLOAT))
X, SINGLE = Node("parameter", (), FLOAT), Node("parameter", (), FLOAT32)
MALFORMED = [
    Node("add", (X, 1), FLOAT),
    Node("add", (X, SINGLE), FLOAT),
    Node("where", (X, X, X), FLOAT),
    Node("cast", (1,), FLOAT),
    Node("load", (BUFFER_OF_3, 0), INT),
    Node("load", (BUFFER_OF_3, 0, 0), FLOAT),
    Node("store", (BUFFER_OF_3, SINGLE, 0)),
    Node("store", (BUFFER_OF_3, X, 0.0)),
    Node("copy", (BUFFER_OF_3, X)),
    Node("loop", (X,), INT, Loop()),
    Node("leave", (True,)),
    Node("negative", (Node("parameter", (), FLOAT),), FLOAT),
]


@pytest.mark.parametrize("node", MALFORMED, ids=lambda node: node.op)
def test_verify_rejects(node):
    verify([BUFFER_OF_3, X, SINGLE])
    with pytest.raises(AssertionError, match=node.op):
        verify([BUFFER_OF_3, X, SINGLE, node])


def test_constants_follow_float32_and_nodes_widen_it():
    b = Builder()
    single, double = b.emit("parameter", (), FLOAT32), b.emit("parameter", (), FLOAT)
    assert b.add(single, 0.1).args == (single, float(np.float32(0.1)))
    assert b.add(single, double).type is FLOAT
    assert b.convert(b.convert(single, FLOAT), FLOAT32) is single
