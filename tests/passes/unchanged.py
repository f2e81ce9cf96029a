"""Watches one pass at work on a function, and checks that it leaves the results as they were."""

import contextlib
from unittest import mock

import numpy as np

import withgrad as wg
from tests.ir.interpreter import run
from withgrad.ir.nodes import clone, walk
from withgrad.ir.text import show, verify
from withgrad.passes import pipeline


class Finished(BaseException):
    pass


def count(program, op):
    return sum(node.op == op for node in walk(program))


def zeros(*shapes, dtype=float):
    """Arguments to stage a function with. The interpreter fills them with its own numbers."""
    return [np.zeros(shape, dtype) for shape in shapes]


def across(module, name, f, *args, rtol=1e-11):
    """The program before and after the first run of a pass that changes it."""
    real, changes = getattr(module, name), []

    def watched(program, *options, **named):
        before = clone(program, {})
        result = real(program, *options, **named)
        after = program if result is None else result
        if not count(before, "backward") and show(before) != show(after):
            changes.append((before, clone(after, {})))
        return result

    def stop_before_llvm(name, program):
        if name == "reuse":
            raise Finished

    with mock.patch.object(module, name, watched), contextlib.suppress(Finished):
        with mock.patch.object(pipeline, "observers", [stop_before_llvm]):
            wg.jit(f)(*args)
    assert changes, f"{name} did nothing"
    for before, after in changes:
        verify(after)
        expected, found = run(before), run(after)
        assert found.keys() <= expected.keys()
        for position, array in found.items():
            assert not np.isnan(array).any()
            np.testing.assert_allclose(array, expected[position], rtol=rtol, atol=rtol)
    return changes[0]
