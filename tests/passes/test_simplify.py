"""Each pass that suits any processor does its job, and changes no result."""

import numpy as np
import pytest

import withgrad as wg
from tests.passes.unchanged import across, count, zeros
from withgrad.backends.cpu.scheduling import pipeline as back_end
from withgrad.ir.nodes import walk
from withgrad.passes import pipeline


def arrays(program):
    return [n for n in walk(program) if n.op == "alloc" and n.args and n.attr.position is None]


def test_dead_code_goes_but_writes_to_arguments_stay():
    def f(x, y):
        np.exp(x)
        y[1:] = np.sin(x[1:])
        return x @ x

    before, after = across(pipeline, "remove_dead_code", f, *zeros(9, 9))
    assert (count(before, "exp"), count(after, "exp"), count(after, "sin")) == (1, 0, 1)


def test_simplify_hoists_loads_and_turns_sums_into_accumulations():
    def f(x, w):
        total = 0.0
        for i in range(len(x)):
            total = total + x[i] * np.exp(w[0])
        return total

    before, after = across(pipeline, "simplify", f, *zeros(90, 9))
    assert "exp" not in [node.op for node in before] and "exp" in [node.op for node in after]
    assert count(after, "accumulate") == 1


def test_fusion_leaves_one_loop_and_no_temporaries():
    before, after = across(pipeline, "fuse", lambda x, y: np.sum(np.sin(x * y) + x), *zeros(9, 9))
    assert (count(before, "loop"), count(after, "loop")) == (4, 1)
    assert arrays(before) and not arrays(after)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sin(x)[::-1] * np.cos(x) + x,
        lambda x: (np.sin(x) - np.sum(np.cos(x))) * x,
        lambda x: np.cumsum(x * x)[1:] + np.exp(x)[:-1] * 2,
    ],
)
def test_fusion_stops_where_a_loop_needs_another_iteration(f):
    assert count(across(pipeline, "fuse", f, *zeros(9))[1], "loop") > 1


def test_a_recurrence_is_carried_in_registers():
    def f(x):
        level = np.ones(len(x))
        for t in range(2, len(x)):
            level[t] = 0.5 * level[t - 1] - 0.2 * level[t - 2] + x[t]
        return level

    _, after = across(pipeline, "carry_in_registers", f, *zeros(90))
    (loop,) = [node for node in after if node.op == "loop" and node.attr.source]
    loaded = [node.args[0] for node in loop.body if node.op == "load" and node.index]
    assert [buffer.attr.role for buffer in loaded] == ["argument"]


def test_a_copy_is_shared_unless_its_source_changes():
    def f(x, y):
        kept, same = wg.no_gradient(x), wg.no_gradient(y)
        x[0] = 5.0
        return kept @ same

    before, after = across(pipeline, "share_copies", f, *zeros(9, 9))
    assert (count(before, "copy"), count(after, "copy")) == (2, 1)


def test_only_a_buffer_that_is_written_whole_goes_uncleared():
    def f(x):
        whole, part = np.zeros(9), np.zeros(9)
        whole[:], part[1:] = np.sin(x), x[1:]
        return whole, part

    _, after = across(back_end, "skip_clearing", f, *zeros(9))
    results = [node for node in after if node.op == "alloc" and node.attr.role == "result"]
    assert [buffer.attr.zeroed for buffer in results] == [False, True]


def test_independence_is_recorded_with_its_reductions():
    def f(x):
        total, level, y = 0.0, 0.0, np.zeros(90)
        for i in range(90):
            y[i] = x[i] * 2
            total += x[i]
        for i in range(80):
            level = np.sin(level) + x[i]
        return y, total, level

    _, after = across(back_end, "record_independence", f, *zeros(90))
    rows, steps = [node.attr for node in after if node.op == "loop"]
    assert rows.is_independent and [(b.args, op) for b, op in rows.reductions] == [((), "add")]
    assert not steps.is_independent and "an earlier one wrote" in steps.obstacle
