"""Time withgrad.learn beside JAX, PyTorch and scikit-learn."""

import argparse
import functools
import operator
import warnings
from functools import partial

import numpy as np
import scipy.sparse

from benchmarks.seed import STEP, train_jax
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
from examples import smnn
from withgrad.learn import Layer, identity, squared_error, to_learner, to_para

WIDTH, DENSITY, BATCH, BATCHES, SPARSE_STEP = 4096, 0.01, 64, 4, 1e-4


def descent(network, step):
    return to_learner(to_para(network, np.tanh), squared_error, step)


def compared(task, ours, rivals, bursts=3):
    """A row for each rival. `ours` has not run yet, so its first call includes compiling."""
    first, _ = timed(ours)
    our_time, *times = medians(ours, *rivals.values(), bursts=bursts)
    return [
        [
            task,
            name,
            duration(theirs),
            duration(our_time),
            f"{theirs / our_time:.2f}x",
            duration(first),
        ]
        for name, theirs in zip(rivals, times)
    ]


def small(iters=30_000):
    X, y, L = smnn.recorded_problem()
    layers = Layer(2, 10), Layer(10, 10), Layer(10, 1, activation=identity)
    learner = functools.reduce(operator.rshift, [descent(layer, STEP) for layer in layers])
    params = tuple(
        {"weights": L[f"W{k}"].reshape(layer.dom, -1), "bias": np.ravel(L[f"b{k}"])}
        for k, layer in enumerate(layers, 1)
    )
    ours = partial(learner.fit, X, y, iters, params=params, progress=False)
    theirs = jax_call(partial(train_jax, iters=iters), X, y, L)
    rows = compared(f"2-10-10-1, {iters:,} updates", ours, {"JAX, vectorised": theirs})
    np.testing.assert_allclose(ours().params[1]["weights"], theirs()["W2"], rtol=0, atol=1e-8)
    return rows


def sparse_jax(patterns, params, X, Y, form):
    jax = fair_jax()
    from jax.experimental import sparse

    def train(params, X, Y, indices):  # as constants, the indices would take long to compile
        def loss(params, a, b):
            for own, p in zip(indices, params):
                matrix = getattr(sparse, form)(
                    (p["weights"], *own),
                    shape=(WIDTH, WIDTH),
                    indices_sorted=True,
                    unique_indices=True,
                )
                a = jax.numpy.tanh(matrix @ a + p["bias"][:, None])
            return ((a - b) ** 2).sum()

        def update(params, batch):
            g = jax.grad(loss)(params, *batch)
            return jax.tree.map(lambda p, slope: p - SPARSE_STEP * slope, params, g), None

        return jax.lax.scan(update, params, (X, Y))[0]

    indices = [
        (pattern.indices, pattern.indptr) if form == "BCSR" else (np.transpose(pattern.nonzero()),)
        for pattern in patterns
    ]
    call = jax_call(train, params, X, Y, indices)
    return lambda: call()[0]["weights"]


def sparse_torch(patterns, params, X, Y):
    """CSR products both ways, with the backward pass written out so that nothing is dense."""
    import torch

    def csr(pattern, values):
        return torch.sparse_csr_tensor(pattern[0], pattern[1], values, (WIDTH, WIDTH))

    def indices(matrix):
        return torch.from_numpy(matrix.indptr), torch.from_numpy(matrix.indices)

    forward, backward, orders = [indices(pattern) for pattern in patterns], [], []
    for pattern in patterns:
        numbered = pattern.astype(np.int64)
        numbered.data = np.arange(pattern.nnz)
        backward.append(indices(transposed := numbered.T.tocsr()))
        orders.append(torch.from_numpy(transposed.data))
    X, Y = torch.from_numpy(X), torch.from_numpy(Y)

    def train():
        weights, biases = ([torch.tensor(p[name]) for p in params] for name in ("weights", "bias"))
        for a, b in zip(X, Y):
            values = [a]
            for pattern, w, bias in zip(forward, weights, biases):
                values.append(torch.tanh(csr(pattern, w) @ values[-1] + bias[:, None]))
            g = 2 * (values[-1] - b)
            for k in reversed(range(len(weights))):
                g = torch.ops.aten.tanh_backward(g, values[k + 1])
                slope = torch.sparse.sampled_addmm(
                    csr(forward[k], weights[k]), g, values[k].T, beta=0
                )
                biases[k] -= SPARSE_STEP * g.sum(1)
                if k:
                    g = csr(backward[k], weights[k][orders[k]]) @ g
                weights[k] -= SPARSE_STEP * slope.values()
        return weights[0].numpy()

    return train


def sparse():
    rng = np.random.default_rng(0)
    patterns = [  # a row for each target
        scipy.sparse.random_array((WIDTH, WIDTH), density=DENSITY, format="csr", rng=rng)
        for _ in range(3)
    ]
    layers = [
        Layer(WIDTH, WIDTH, np.stack(pattern.nonzero()[::-1], axis=1)) for pattern in patterns
    ]
    learner = descent(functools.reduce(operator.rshift, layers), SPARSE_STEP)
    params, (X, Y) = learner.init(rng), rng.normal(size=(2, BATCHES * BATCH, WIDTH))
    columns = [rows.reshape(BATCHES, BATCH, WIDTH).transpose(0, 2, 1).copy() for rows in (X, Y)]
    ours = partial(learner.fit, X, Y, 1, BATCH, params, progress=False)
    rivals = {
        "PyTorch, CSR, gradient by hand": sparse_torch(patterns, params, *columns),
        "JAX, BCOO": sparse_jax(patterns, params, *columns, "BCOO"),
        "JAX, BCSR": sparse_jax(patterns, params, *columns, "BCSR"),
    }
    task = f"3 layers of {WIDTH}, 1% connected, {BATCHES} batches of {BATCH}"
    rows = compared(task, ours, rivals, bursts=15)  # bound by memory, so sensitive to other load
    for name, rival in rivals.items():
        np.testing.assert_allclose(rival(), ours().params[0]["weights"], atol=1e-10, err_msg=name)
    return rows


def estimators():
    """Both run 200 epochs of Adam with the same layers, batches, step and scaled data."""
    from sklearn import datasets, model_selection, neural_network, preprocessing

    from withgrad.sklearn import NetworkClassifier, NetworkRegressor

    digits, diabetes = datasets.load_digits(), datasets.load_diabetes()
    scaled = preprocessing.scale(diabetes.data), preprocessing.scale(diabetes.target)
    problems = {
        "digits": (
            NetworkClassifier,
            neural_network.MLPClassifier,
            digits.data / 16,
            digits.target,
        ),
        "diabetes": (NetworkRegressor, neural_network.MLPRegressor, *scaled),
    }
    rows, settings = [], {"max_iter": 200, "n_iter_no_change": 200}
    for name, (ours, theirs, X, y) in problems.items():
        X, test_X, y, test_y = model_selection.train_test_split(X, y, random_state=0)
        models = ours(standardize=False, **settings), theirs(**settings)
        fits = [partial(model.fit, X, y) for model in models]
        (row,) = compared(name, fits[0], {theirs.__name__: fits[1]})
        our_score, their_score = (
            np.mean(
                [
                    model.set_params(random_state=seed).fit(X, y).score(test_X, test_y)
                    for seed in range(3)
                ]
            )
            for model in models
        )
        row[0] += f", test score {our_score:.3f} against {their_score:.3f}"
        rows.append(row)
    return rows


def depth():
    X = np.random.default_rng(0).normal(size=(16, 4))
    calls = {}
    for count in (20, 200):
        learner = functools.reduce(
            operator.rshift, [descent(Layer(4, 4), 1e-4) for _ in range(count)]
        )
        params = learner.init(0)
        calls["`update`", count] = partial(learner.update, params, X[0], X[1])
        calls["`fit`, 2,000 updates", count] = partial(
            learner.fit, X, X, 2000, params=params, progress=False
        )
    times = dict(zip(calls, medians(*calls.values(), bursts=3)))
    return [
        [
            how,
            duration(times[how, 20]),
            duration(times[how, 200]),
            f"{times[how, 200] / times[how, 20]:.1f}x",
        ]
        for how in dict.fromkeys(how for how, _ in calls)
    ]


def main():
    tasks = {task.__name__: task for task in (small, sparse, estimators, depth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tasks, nargs="+", default=list(tasks))
    chosen = parser.parse_args().only
    warnings.filterwarnings("ignore", ".*(max_iter|Maximum iterations|Sparse)")
    print(f"float64 on {hardware()}")
    with empty_cache():
        rows = [row for name in chosen if name != "depth" for row in tasks[name]()]
        if rows:
            header = ["Task", "Rival", "Its time", "withgrad", "Speed-up", "withgrad's first call"]
            print("\n" + table(header, rows))
        if "depth" in chosen:
            print("\n" + table(["Composed learners", "20", "200", "Ratio"], depth()))


if __name__ == "__main__":
    main()
