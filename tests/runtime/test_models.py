"""The benchmark models, compiled, against their uncompiled gradients."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import withgrad as wg

FILES = sorted(Path(__file__).parents[2].glob("benchmarks/*workloads/*.py"))
MODELS = {path.stem: f"benchmarks.{path.parent.name}.{path.stem}" for path in FILES}


def assert_same(found, expected):
    for a, b in zip(wg.trees.leaves(found), wg.trees.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-9 * np.max(np.abs(b)))


def load(name):
    model = importlib.import_module(MODELS[name])
    p, data = model.inputs("small", 1)
    return model.loss, p, data


@pytest.mark.parametrize("name", MODELS)
def test_gradient(name):
    loss, p, data = load(name)
    f = wg.value_and_grad(loss)
    assert_same(wg.jit(f)(p, *data), f(p, *data))


@pytest.mark.parametrize("name", ["garch", "gaussian_process", "heat", "lstm", "mlp_rows"])
def test_hessian_vector_product(name):
    loss, p, data = load(name)
    assert_same(wg.jit(wg.hvp(loss))(p, p, *data), wg.hvp(loss)(p, p, *data))


@pytest.mark.parametrize("name", ["heat", "hmm", "kalman", "ode_rk4", "wave"])
def test_checkpointed_gradient(name, monkeypatch):
    loss, p, data = load(name)
    monkeypatch.setenv("WITHGRAD_TAPE_BYTES", "100")
    assert "checkpointed" in str(wg.explain(wg.grad(loss), p, *data))
    assert_same(wg.jit(wg.grad(loss))(p, *data), wg.grad(loss)(p, *data))
