"""The example's training loop, against the run that Radford Neal recorded."""

import json

import numpy as np
import pytest

import withgrad as wg
from examples import smnn

RECORDING = json.loads(smnn.RECORDING.read_text())


def test_compiled_run_repeats_the_recording(capsys):
    L = smnn.train(*smnn.recorded_problem(), RECORDING["iters"], RECORDING["step"])
    expected = [
        f"Iteration {it} : Error {round(RECORDING['errors'][str(it)], 4)}"
        for it in range(100, 30001, 100)
    ]
    assert capsys.readouterr().out.splitlines() == expected
    assert expected[-1].endswith("0.0302")
    for name, value in RECORDING["final"].items():
        np.testing.assert_allclose(L[name], value, rtol=0, atol=1e-8)


def test_uncompiled_run_gives_the_same_numbers(capsys):
    plain = smnn.train.__wrapped__(*smnn.recorded_problem(), 100, RECORDING["step"])
    printed = capsys.readouterr().out
    compiled = smnn.train(*smnn.recorded_problem(), 100, RECORDING["step"])
    assert printed == capsys.readouterr().out == "Iteration 100 : Error 14.3896\n"
    for name in plain:
        np.testing.assert_allclose(plain[name], compiled[name], rtol=1e-11)


def test_gradient_at_a_point_makes_no_jacobian():
    L = {name: np.array(value)[()] for name, value in RECORDING["final"].items()}
    probe = RECORDING["probe"]
    with wg.allocations() as log:
        with wg.gradient(L) as P:
            value = smnn.nnet(np.array(probe["x"]), P)
        slopes = wg.gradient_of(value, P)
    assert 0 < log.largest <= 100
    assert wg.explain(wg.grad(smnn.nnet, 1), np.array(probe["x"]), L).largest_buffer <= 100
    for name, expected in probe["gradient"].items():
        np.testing.assert_allclose(slopes[name], expected, rtol=1e-10)


def row_loss(layers, X, y, activation):
    e = 0
    for i in range(len(X)):
        h = X[i]
        for W, b in layers[:-1]:
            h = activation(h @ W + b)
        e = e + (y[i] - (h @ layers[-1][0] + layers[-1][1])[0]) ** 2
    return e


def network(widths, rows):
    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(0, 0.3, pair), rng.normal(size=pair[1])) for pair in zip(widths, widths[1:])
    ]
    return layers, rng.normal(size=(rows, widths[0])), rng.normal(size=rows)


@pytest.mark.parametrize(
    ("widths", "activation"),
    [
        ((2, 10, 10, 1), np.tanh),
        ((3, 7, 1), lambda z: np.maximum(z, 0)),
        ((5, 33, 17, 6, 1), lambda z: 1 / (1 + np.exp(-z))),
    ],
)
def test_rows_are_batched_in_constant_memory(widths, activation):
    slope = wg.grad(row_loss)
    few, many = (wg.explain(slope, *network(widths, n), activation) for n in (101, 1_000_000))
    assert few.largest_buffer == many.largest_buffer
    for report in (few, many):
        rows = [step.how for step in report.steps if step.what.startswith("loop")]
        assert rows and all(how.startswith("SIMD") for how in rows)
    args = (*network(widths, 101), activation)
    for found, expected in zip(*map(wg.trees.leaves, (wg.jit(slope)(*args), slope(*args)))):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_example_writes_its_plot(tmp_path, monkeypatch, capsys):
    output = tmp_path / "smnn.pdf"
    monkeypatch.setattr("sys.argv", ["smnn", "--iters", "200", "--output", str(output)])
    smnn.main()
    assert output.read_bytes().startswith(b"%PDF")
    assert "Iteration 200" in capsys.readouterr().out
