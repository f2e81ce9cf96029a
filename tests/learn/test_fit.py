import _thread
import fractions
import functools
import json
import operator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import withgrad as wg
from examples import smnn
from tests.learn.reference import assert_close, perceptron
from withgrad import learn
from withgrad.learn import Layer, Para, identity, squared_error, to_learner, to_para

X = np.random.default_rng(0).normal(size=(22, 2))
Y = np.sin(X[:, :1]) * X[:, 1:]
PARA = to_para(Layer(2, 5) >> Layer(5, 1, activation=identity), np.tanh)
LEARNER, START = to_learner(PARA, squared_error, 0.01), PARA.init(0)


def test_three_composed_learners_repeat_the_recorded_run():
    recording, (X, y, L) = json.loads(smnn.RECORDING.read_text()), smnn.recorded_problem()
    layers = Layer(2, 10), Layer(10, 10), Layer(10, 1, activation=identity)
    f, g, h = (to_learner(to_para(layer, np.tanh), squared_error, 0.001) for layer in layers)
    params = tuple(
        {"weights": L[f"W{k}"].reshape(layer.dom, -1), "bias": np.ravel(L[f"b{k}"])}
        for k, layer in enumerate(layers, 1)
    )
    losses = (f >> g >> h).fit(X, y, 30_000, params=params, compile=True).losses
    for iteration, error in recording["errors"].items():
        assert losses[int(iteration) - 1] == pytest.approx(error, abs=1e-8)


def by_updates(learner, params, X, Y, epochs, size):
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        for start in range(0, len(X), size):
            a, b = X[start : start + size], Y[start : start + size]
            losses[epoch] += np.sum((learner.implement(params, a) - b) ** 2)
            params = learner.update(params, a, b)
    return params, losses


def cosh_learner(layer):
    return to_learner(to_para(layer, np.tanh), lambda x, y: np.cosh(x - y), 0.05)


@pytest.mark.parametrize(
    ("learner", "batch_size", "rows_per_update"),
    [
        (LEARNER, None, 22),
        (LEARNER, 5, 5),
        (perceptron(2), None, 1),
        (to_learner(to_para(Layer(2, 3), np.tanh), squared_error, 0.1) >> perceptron(3), 1, 1),
        (cosh_learner(Layer(2, 2)) >> LEARNER, 8, 8),
    ],
)
def test_fit_is_repeated_updates(learner, batch_size, rows_per_update):
    params = learner.init(0)
    fit = learner.fit(X, Y, 3, batch_size, params, compile=True)
    assert_close((fit.params, fit.losses), by_updates(learner, params, X, Y, 3, rows_per_update))
    assert_close(params, learner.init(0))


def test_two_hundred_composed_learners_compile():
    def part(n_in, n_out):
        return to_learner(to_para(Layer(n_in, n_out), np.tanh), squared_error, 1e-3, learn.Adam())

    chain = functools.reduce(operator.rshift, [part(3, 3) for _ in range(197)])
    learner = part(2, 3) >> learn.residual(chain) >> part(3, 3) >> part(3, 1)
    params = learner.init(0)
    fit = learner.fit(X, Y, 1, params=params, compile=True)
    assert_close(fit.params, learner.update(params, X, Y), 1e-7)
    assert len(fit.state.entries) == 200


@pytest.mark.parametrize("optimizer", [learn.Descent(), learn.Clip(0.1)])
def test_a_long_chain_of_the_users_own_parts(optimizer):
    part = Para(lambda p, a: a + p * np.sin(a), 2, 2, lambda rng: rng.normal(0, 0.1))
    chain = functools.reduce(operator.rshift, [part] * 30)
    learner = to_learner(chain >> PARA, squared_error, 1e-3, optimizer)
    params = learner.init(0)
    fit = learner.fit(X[:3], Y[:3], 2, params=params)
    assert_close((fit.params, fit.losses), by_updates(learner, params, X[:3], Y[:3], 2, 3))


def test_a_numerical_request_compiles():
    learner = to_learner(to_para(Layer(2, 2), np.tanh), squared_error, 0.01) >> cosh_learner(
        Layer(2, 1)
    )
    params = learner.init(0)
    assert_close(
        learner.fit(X, Y, 1, params=params, compile=True).params, learner.update(params, X, Y)
    )


def test_a_perceptron_separates_what_is_separable():
    labels = X @ [1, -2] > 0.3
    assert np.array_equal(perceptron(2).fit(X, labels, 200, rng=0).predict(X)[:, 0], labels)


def test_shuffling_and_dropout_follow_the_generator_compiled_or_not():
    learner = to_learner(learn.dropout(2, 0.2) >> PARA, squared_error, 0.01, learn.Adam())
    first, again, other = (
        learner.fit(X, Y, 3, 5, START, seed, validation=0.25, compile=compile)
        for seed, compile in [(1, True), (1, False), (2, True)]
    )
    assert_close((first.params, first.validation_losses), (again.params, again.validation_losses))
    assert not np.allclose(first.losses, other.losses)
    assert_close(first.predict(X), PARA(first.params, X))


def test_shuffling_visits_every_row_once():
    frozen = to_learner(PARA, squared_error, 0.0).fit(X, Y, 3, 5, START, rng=0)
    assert_close(frozen.losses, np.full(3, np.sum((PARA(START, X) - Y) ** 2)))


def test_early_stopping_returns_the_best_parameters():
    fit = LEARNER.fit(X, Y, 5000, params=START, validation=(X, -Y), patience=7)
    assert fit.stopped == "patience" and len(fit.losses) == fit.best_epoch + 8
    assert np.sum((fit.predict(X) + Y) ** 2) == pytest.approx(fit.validation_losses.min())


@pytest.mark.parametrize(
    ("optimizer", "in_torch"),
    [
        # Three steps of 0.1 on p**2 from 1, by the rules in torch.optim's documentation.
        (learn.Descent(), 0.512),
        (learn.Momentum(0.9), 0.062),
        (learn.Nesterov(0.9), -0.108352),
        (learn.AdaGrad(), 0.78045618),
        (learn.Adam(), 0.70158627),
        (learn.WeightDecay(1.0) >> learn.Descent(), 0.343),
        (learn.Clip(1.0), 0.7),
    ],
)
def test_optimizers_and_resuming_them(optimizer, in_torch):
    para = Para(lambda p, a: p * a, 1, 1, lambda rng: 1.0)
    learner = to_learner(para, squared_error, 0.1, optimizer)
    begun = learner.fit([1], [0], 2, compile=True)
    resumed = learner.fit([1], [0], 1, params=begun.params, state=begun.state, compile=True)
    assert resumed.params[0] == pytest.approx(in_torch, abs=1e-7)


class Line(NamedTuple):
    slope: float
    level: float


def test_a_users_own_loops_error_tree_and_schedule():
    def peak(p, a):
        out = np.zeros(1)
        for x in a:
            if p.slope * x > out[0]:
                out[0] = p.slope * x
        return out + p.level

    para = Para(peak, 2, 1, lambda rng: Line(1, 0))
    learner = to_learner(para, lambda x, y: abs(x - y), lambda count: 0.03 / count**0.8)
    fit = learner.fit(X, para((Line(2, -1),), X), 3000, compile=True)
    assert fit.params[0] == pytest.approx(Line(2, -1), abs=0.01)


def test_softmax_takes_class_numbers():
    para = to_para(Layer(2, 3), identity)
    learner, labels = (
        to_learner(para, learn.softmax_cross_entropy, 0.1),
        np.digitize(X[:, 0], [-0.5, 0.5]),
    )
    fit = learner.fit(X, labels, 20_000, params=para.init(0))
    chances = learn.softmax(para(para.init(0), X))[np.arange(22), labels]
    assert fit.losses[0] == pytest.approx(-np.log(chances).sum())
    assert np.array_equal(fit.predict(X).argmax(axis=1), labels)
    with pytest.raises(ValueError, match="3 in row .* not a class"):
        learner.fit(X, labels + 1, 1)


def test_what_cannot_compile_trains_uncompiled_with_one_notice():
    def scaled(p, a):
        return p * a[0] * float(fractions.Fraction(str(wg.value_of(a[1]))))

    learner = to_learner(Para(scaled, 2, 1, lambda rng: 0.0), squared_error, 0.01)
    with pytest.warns(RuntimeWarning, match="uncompiled") as notices:
        fit = learner.fit(X, Y, 4)
    assert len(notices) == 1
    assert_close(fit.params, by_updates(learner, (0.0,), X, Y, 4, 22)[0])
    with pytest.raises(wg.CompileError):
        learner.fit(X, Y, 1, compile=True)


def test_ctrl_c_keeps_the_parameters_so_far():
    press_ctrl_c = wg.uncompiled(_thread.interrupt_main)

    def step(count):
        if count == 5000:
            press_ctrl_c()
        return 0.01

    with pytest.warns(RuntimeWarning, match="interrupted"):
        fit = to_learner(PARA, squared_error, step).fit(X, Y, 10**12, params=START, compile=True)
    assert fit.stopped == "interrupt" and len(fit.losses) > 0
    assert_close(fit.params, LEARNER.fit(X, Y, len(fit.losses), params=START).params)


def test_only_long_runs_show_a_bar(capsys):
    LEARNER.fit(X, Y, 5)
    assert capsys.readouterr().err == ""
    LEARNER.fit(X, Y, 5, progress=True)
    assert "5/5" in capsys.readouterr().err


def test_data_as_users_hold_it():
    whole = np.round(3 * X)
    expected = LEARNER.fit(whole, Y, 3, params=START).losses
    frozen = np.repeat(whole, 2, axis=1)[:, ::2]
    frozen.flags.writeable = False
    for held in (
        whole.tolist(),
        whole.astype(int),
        whole.astype("f4"),
        pd.DataFrame(whole),
        frozen,
    ):
        assert_close(LEARNER.fit(held, pd.Series(Y[:, 0]), 3, params=START).losses, expected)


def test_divergence_is_an_error():
    with pytest.raises(learn.DivergenceError, match="diverged in epoch .* smaller step"):
        to_learner(PARA, squared_error, 5.0).fit(X, Y, 30, params=START)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.where(X == X[3, 1], np.nan, X)}, "X has NaN in row 3, column 1"),
        ({"Y": Y + np.inf}, "Y has an infinity in row 0"),
        ({"X": X.T}, r"X has shape \(2, 22\), not \(rows, 2\)"),
        ({"X": X[1:]}, "X has 21 rows and Y has 22"),
        ({"X": [["a", "b"]]}, "not a table of numbers"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"validation": 0.001}, "holds out 0 of 22"),
        ({"params": (START[0], {**START[1], "bias": [np.nan]})}, r"params\[1\]\['bias'\] holds"),
        ({"state": (1, ())}, "state comes from"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        LEARNER.fit(**{"X": X, "Y": Y, "epochs": 1, **changes})
