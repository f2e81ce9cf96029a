"""Each of the back end's passes does its job, and changes no result."""

import numpy as np
import pytest

import withgrad as wg
from tests.ir.interpreter import run
from tests.passes.unchanged import across, count, zeros
from withgrad.backends.cpu.scheduling import chunks, pipeline, reuse, schedule
from withgrad.backends.cpu.scheduling.products import needs_blas
from withgrad.ir.nodes import walk
from withgrad.ir.products import Product


def loops(program):
    return [node.attr for node in walk(program) if node.op == "loop"]


def test_lowering_spells_out_compound_operations():
    f = wg.grad(lambda W, x: np.sum(np.logaddexp(W @ x, 0.0)) ** 2)
    before, after = across(pipeline, "spell_out", f, *zeros((15, 16), 16))
    for op in ("logaddexp", "chain", "gemm", "vet"):
        assert count(before, op) and not count(after, op)


def test_fission_moves_what_does_not_recur():
    def f(x):
        level = total = 0.0
        for value in x:
            level = 0.5 * level + np.exp(value)
            total += np.log(level)
        return total

    _, after = across(pipeline, "split_recurrences", f, *zeros(150))
    stretches = next(node for node in after if node.op == "loop")
    parts = [node.body for node in stretches.body if node.op == "loop"]
    assert [(count(part, "exp"), count(part, "log")) for part in parts] == [(1, 0), (0, 0), (0, 1)]


@pytest.mark.parametrize("f", [lambda X, W: X @ W, lambda X, W: X.T @ X, lambda X, W: X @ W.T])
def test_a_tall_product_is_cut_into_blocks(f):
    before, after = across(pipeline, "split_tall_products", f, *zeros((5501, 20), (20, 20)))
    assert any(needs_blas(p) for p in products(before))
    assert not any(needs_blas(p) for p in products(after))


def products(program):
    return [Product.of(node.args) for node in walk(program) if node.op == "gemm"]


def test_long_float32_sums_are_widened():
    def f(X):
        return np.sum(X, axis=0), np.sum(X), np.sum(X[:, :2], axis=1)

    (X,) = zeros((300, 5), dtype=np.float32)
    _, after = across(pipeline, "widen_sums", f, X, rtol=1e-5)
    data, by_column, *_ = [array for _, array in sorted(run(after).items())]
    np.testing.assert_array_equal(by_column, data.sum(axis=0, dtype=float).astype(np.float32))


def test_rows_get_lanes_and_are_gathered_once():
    def f(X, W):
        return sum(np.sum(np.tanh(W @ row)) for row in X)

    before, after = across(pipeline, "schedule", f, *zeros((70, 6), (7, 6)))
    assert loops(after)[0].lanes > 1 and {loop.lanes for loop in loops(after)[1:]} == {1}
    assert count(after, "alloc") == count(before, "alloc") + 1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (np.sum(np.sin(x)), np.max(x), np.cos(x)),
        wg.grad(lambda x: np.sum(np.sin(x[2:] - x[:-2]))),
    ],
    ids=["reductions", "neighbours"],
)
def test_a_loop_is_cut_into_chunks(f, monkeypatch):
    monkeypatch.setattr(chunks, "THREADED_WORK", 40)
    _, after = across(schedule, "share_between_threads", f, *zeros(401))
    assert any(loop.threaded for loop in loops(after))


def test_buffers_take_turns_in_memory(monkeypatch):
    monkeypatch.setattr(reuse, "_SMALLEST", 8)

    def f(x):
        first = np.cumsum(x)[::-1]
        return first @ np.cumsum(np.cumsum(np.cumsum(np.cumsum(first)[::-1])[::-1])[::-1])[::-1]

    _, after = across(pipeline, "reuse_memory", f, *zeros(20))
    homes = [n.attr.home for n in walk(after) if n.op == "alloc" and n.attr.home is not None]
    assert 1 < len(set(homes)) < len(homes)
