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


def test_a_tape_keeps_each_value_once():
    def f(x):
        A, v = np.array([[2.0, x[0]], [x[1], 3.0]]), x[:2]
        for value in x:
            A = A + 0.01 * np.outer(v, v)
            v = np.linalg.solve(A, v + value) * np.linalg.slogdet(A)[1]
        return v @ v

    def taped(program):
        stores = [n for n in walk(program) if n.op == "store" and n.args[0].attr.role == "tape"]
        return [node.args[1] for node in stores]

    before, after = map(taped, across(pipeline, "shrink_tapes", wg.grad(f), *zeros(9)))
    assert 1.0 in before and 1.0 not in after
    assert len(after) == len(set(after))


def tracked(p, y):
    F, H = np.eye(4), np.eye(2, 4)
    F[0, 2], F[3, 3] = p[0], p[1]
    state, total = y[0], 0.0
    for row in y[1:]:
        state = F @ state + row
        total += np.sum((H @ state) ** 2)
    return total


def test_products_skip_known_zeros():
    def zero_terms(program):
        return sum(node.op == "multiply" and node.args[1] == 0.0 for node in walk(program))

    before, after = across(pipeline, "drop_zero_terms", wg.grad(tracked), *zeros(2, (9, 4)))
    assert zero_terms(before) >= 8 and zero_terms(after) == 1


@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_skipped_zero_still_meets_infinity(bad):
    p, y = np.array([0.5, 0.9]), np.ones((9, 4))
    compiled = wg.jit(wg.value_and_grad(tracked))
    assert compiled(p, y)[0] == pytest.approx(tracked(p, y))
    y[-1, 3] = bad
    assert np.isnan(tracked(p, y)) and np.isnan(compiled(p, y)[0])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_skipped_zero_leaves_no_write_behind():
    def keep_if_better(p, y, best):
        value, slope = wg.value_and_grad(tracked)(p, y)
        if value < 1e9:
            best[:] = p
        return slope

    y, best = np.ones((9, 4)), np.zeros(2)
    y[-1, 3] = np.nan
    wg.jit(keep_if_better)(np.array([0.5, 0.9]), y, best)
    assert not best.any()
