import math
import tracemalloc

import numpy as np
import pytest
import scipy.signal
import scipy.sparse

import withgrad as wg
from tests.learn.reference import assert_close
from withgrad import learn
from withgrad.learn import Layer, Network, Para, identity, squared_error, to_learner, to_para


@pytest.mark.parametrize("form", [np.asarray, np.argwhere, scipy.sparse.csr_array])
@pytest.mark.parametrize("width", [5, 50])
def test_a_sparse_layer_is_a_dense_one_with_weights_held_at_zero(form, width):
    rng = np.random.default_rng(0)
    mask = rng.random((width, width + 1)) < 0.4
    mask[0], mask[:, 1] = False, False
    X, Y = rng.normal(size=(7, 3)), rng.normal(size=(7, width + 1))
    sparse, dense = (
        to_learner(to_para(Layer(3, width) >> Layer(*mask.shape, c), np.tanh), squared_error, 0.1)
        for c in (form(mask), None)
    )
    first, second = sparse.init(rng)
    weights = np.zeros(mask.shape)
    weights[mask] = second["weights"]
    expected = dense.update((first, {**second, "weights": weights}), X, Y)
    expected[1]["weights"] = expected[1]["weights"][mask]
    assert_close(sparse.update((first, second), X, Y), expected)
    assert_close(sparse.fit(X, Y, 1, params=(first, second), compile=True).params, expected)


def test_weights_follow_the_order_in_which_connections_are_given():
    para = to_para(Layer(2, 2, [(1, 1), (0, 0), (1, 0)]), identity)
    assert para(({"weights": [1, 10, 100], "bias": [0, 0]},), [2, 3]).tolist() == [320, 3]


def test_memory_follows_the_connections():
    n = 100_000  # a dense matrix would take 80 GB
    tracemalloc.start()
    para = to_para(Layer(n, n, scipy.sparse.eye_array(n)), np.tanh)
    (entry,) = to_learner(para, squared_error, 0.1).update(para.init(0), np.ones(n), np.ones(n))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert entry["weights"].shape == (n,) and peak < 100e6


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (math.tanh, np.tanh),
        (lambda x: max(x, 0), learn.relu),
        (lambda x: np.exp(x) / np.exp(x).sum(), learn.softmax),
        (learn.sigmoid, scipy.special.expit),
    ],
)
def test_activations_of_numbers_and_of_vectors(activation, expected):
    layer, X = Layer(2, 3), np.random.default_rng(0).normal(size=(3, 2))
    params = layer.init(1)
    assert_close(to_para(layer, activation)(params, X), expected(X @ params[0]["weights"]))


def assert_same_training(f, g):
    rng = np.random.default_rng(0)
    params, X, Y = f.init(rng), rng.normal(size=(6, f.dom)), rng.normal(size=(6, f.cod))
    first, second = (to_learner(to_para(n, np.tanh), squared_error, 0.1) for n in (f, g))
    expected = second.update(params, X, Y)
    assert_close(first.update(params, X, Y), expected)
    assert_close(first.fit(X, Y, 1, params=params, compile=True).params, expected)


def test_the_gradients_of_tied_uses_add():
    layer, a, b = Layer(2, 2), [0.1, 0.2], [0.3, 0.4]
    (p,) = layer.init(0)
    tied, free = (
        to_learner(to_para(n, np.tanh), squared_error, 0.1)
        for n in (learn.tie(layer >> layer), layer >> layer)
    )
    first, second = free.update((p, p), a, b)
    assert_close(tied.update((p,), a, b), ({k: first[k] + second[k] - p[k] for k in p},))


def test_side_by_side_is_tied_copies():
    f = Layer(2, 3) >> Layer(3, 1)
    assert_same_training(learn.side_by_side(f, 3), learn.tie(f @ f @ f))


def test_a_convolution_is_copies_and_a_tied_kernel():
    kernel, wire = Layer(2, 2), Network.identity(1)
    by_hand = wire @ Network.copy(1) @ wire >> learn.tie(kernel @ kernel)
    assert_same_training(learn.convolution(kernel, 3, 2), by_hand)


def test_convolution_with_channels_stride_and_padding():
    image = np.random.default_rng(0).normal(size=(5, 6, 2))
    para = to_para(learn.convolution(Layer(18, 1), (5, 6), 3, stride=2, padding=1), identity)
    params = para.init(0)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    expected = scipy.signal.correlate(padded, params[0]["weights"].reshape(3, 3, 2), "valid")
    assert_close(para(params, image.ravel()), expected[::2, ::2].ravel())


def test_a_recurrent_network_is_a_tied_cell():
    cell, wires = Layer(3, 2), Network.identity
    unrolled = Network.zero(2) @ wires(3) >> cell @ wires(2) >> cell @ wires(1) >> cell
    assert_same_training(learn.recurrent(cell, 3), learn.tie(unrolled))
    running_sum = learn.recurrent(Para.add(1), 4, all_states=True)
    assert running_sum((), [1, 2, 3, 4]).tolist() == [1, 3, 6, 10]


def test_residual():
    assert learn.residual(Para(lambda p, a: a**2, 2, 2))((), [2, 3]).tolist() == [6, 12]


def test_dropout_acts_only_when_given_a_generator():
    drop, ones = learn.dropout(1000, 0.25), np.ones(1000)
    assert_close(drop((), ones), ones)
    dropped = drop((), ones, np.random.default_rng(0))
    assert set(dropped) == {0, 1 / 0.75} and dropped.mean() == pytest.approx(1, abs=0.06)


def test_a_wide_sparse_layer_has_second_derivatives():
    para = to_para(Layer(30, 30, np.ones((30, 30), bool)), np.tanh)
    params, X = para.init(0), np.random.default_rng(0).normal(size=(2, 30))
    W = params[0]["weights"].reshape(30, 30)
    expected = wg.hvp(lambda X: np.sum(np.tanh(X @ W)))(X, X)
    assert_close(wg.hvp(lambda X: np.sum(para(params, X)))(X, X), expected)
