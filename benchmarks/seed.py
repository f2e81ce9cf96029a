"""Time the training run of examples/smnn.py beside JAX, PyTorch and autograd."""

import argparse
import contextlib
import io
from functools import partial

import numpy as np

from benchmarks.timing import (
    duration,
    empty_cache,
    fair_jax,
    hardware,
    jax_call,
    medians,
    table,
    timed,
)
from benchmarks.workloads import mlp_rows
from examples import smnn

STEP = 0.001
SLOW_ITERS = 10  # the uncompiled contenders would take minutes over the whole run


def train_quietly(train, X, y, L, iters):
    with contextlib.redirect_stdout(io.StringIO()):
        return train(X, y, L, iters, STEP)


def train_jax(X, y, L, iters):
    """All rows at once, and all steps in one loop that prints nothing."""
    jax = fair_jax()

    def descend(_, L):
        g = jax.grad(mlp_rows.jax_loss)(L, X, y)
        return {name: L[name] - STEP * g[name] for name in L}

    return jax.lax.fori_loop(0, iters, descend, L)


def error_by_rows(L, X, y, tanh):
    e = 0
    for i in range(len(X)):
        h1 = tanh(L["b1"] + X[i] @ L["W1"])
        h2 = tanh(L["b2"] + h1 @ L["W2"])
        e = e + (y[i] - (L["b3"] + h2 @ L["W3"])) ** 2
    return e


def train_torch(X, y, L, iters):
    import torch

    X, y = torch.from_numpy(X), torch.from_numpy(y)
    L = {name: torch.tensor(v, dtype=torch.float64, requires_grad=True) for name, v in L.items()}
    for _ in range(iters):
        gradients = torch.autograd.grad(error_by_rows(L, X, y, torch.tanh), list(L.values()))
        with torch.no_grad():
            for value, g in zip(L.values(), gradients):
                value -= STEP * g
    return {name: value.detach().numpy() for name, value in L.items()}


def train_autograd(X, y, L, iters):
    import autograd
    import autograd.numpy as anp

    for _ in range(iters):
        g = autograd.grad(error_by_rows)(L, X, y, anp.tanh)
        L = {name: L[name] - STEP * g[name] for name in L}
    return L


def check_same(result, expected, who):
    for name in expected:
        np.testing.assert_allclose(result[name], expected[name], rtol=0, atol=1e-8, err_msg=who)


def compiled_rows(problem, iters):
    ours = partial(train_quietly, smnn.train, *problem, iters)
    theirs = jax_call(partial(train_jax, iters=iters), *problem)
    with empty_cache():
        our_first, result = timed(ours)
        their_first, expected = timed(theirs)
        check_same(result, expected, "withgrad")
        our_time, their_time = medians(ours, theirs, bursts=5)
    return [
        ("withgrad, compiled", our_time, f"{duration(our_first - our_time)} to compile"),
        ("JAX, vectorised", their_time, f"{duration(their_first - their_time)} to compile"),
    ]


def uncompiled_rows(problem, iters):
    trainers = {
        "withgrad, uncompiled": partial(train_quietly, smnn.train.__wrapped__),
        "PyTorch, loop as written": train_torch,
        "autograd, loop as written": train_autograd,
    }
    calls = [partial(train, *problem, SLOW_ITERS) for train in trainers.values()]
    expected = jax_call(partial(train_jax, iters=SLOW_ITERS), *problem)()
    for name, call in zip(trainers, calls):
        check_same(call(), expected, name)
    note = f"extrapolated from {SLOW_ITERS} iterations"
    times = medians(*calls, bursts=5)
    return [(name, seconds * iters / SLOW_ITERS, note) for name, seconds in zip(trainers, times)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iters", type=int, default=30_000, help="steps of gradient descent")
    iters = parser.parse_args().iters
    problem = smnn.recorded_problem()
    rows = compiled_rows(problem, iters) + uncompiled_rows(problem, iters)
    ours = rows[0][1]
    cells = [[name, duration(t), f"{t / ours:,.2f}x", note] for name, t, note in rows]
    print(f"{iters:,} iterations on {hardware()}\n")
    print(table(["Contender", "Time", "Relative", "Note"], cells))


if __name__ == "__main__":
    main()
