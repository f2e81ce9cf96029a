import numpy as np
import pytest
import scipy.sparse as sp

import withgrad as wg

CHAIN = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(4, 4))
GRID = sp.csc_array(sp.kronsum(CHAIN, CHAIN))


def field(x):
    return wg.sparse_logdet(x[0] * GRID + sp.diags_array(x[1:]))


def dense_field(x):
    return np.linalg.slogdet(x[0] * GRID.toarray() + np.diag(x[1:]))[1]


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
def test_the_value_and_gradient_are_those_of_a_dense_matrix(mode):
    x = np.random.default_rng(0).uniform(0.1, 1, 17)
    value, slopes = mode(wg.value_and_grad(field))(x)
    assert value == pytest.approx(dense_field(x))
    np.testing.assert_allclose(slopes, wg.grad(dense_field)(x))
    with pytest.raises((TypeError, wg.CompileError), match="no second derivative"):
        mode(wg.hessian(field))(x)


@pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
def test_entries_that_happen_to_be_zero_are_no_obstacle(mode):
    x = np.arange(17.0)
    np.testing.assert_allclose(mode(wg.grad(field))(x), wg.grad(dense_field)(x))


@pytest.mark.parametrize(
    "entries, fault",
    [([[2, 1], [0, 2]], "symmetric"), ([[1, 2], [2, 1]], "definite"), ([[1, 2]], "square")],
)
def test_other_matrices_are_refused(entries, fault):
    with pytest.raises(ValueError, match=fault):
        wg.sparse_logdet(sp.csr_array(entries))
