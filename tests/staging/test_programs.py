"""Everyday programs, compiled: the value against plain Python, the gradient against eager mode."""

import numpy as np
import pytest

import withgrad as wg
from tests.programs import cases, course_cases, lab_cases, more_cases
from withgrad.trees import leaves

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
PROGRAMS = cases.CASES | more_cases.CASES | lab_cases.CASES | course_cases.CASES
REFUSED = {
    "struct_dict_accumulator": wg.CompileError,
    "numpy_python_integer_powers": OverflowError,
    "spanning_tree": wg.CompileError,
    "a_class_made_inside": wg.CompileError,
}


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in REFUSED])
def test_value_and_gradient(name):
    f, points, _ = PROGRAMS[name]
    compiled = wg.jit(wg.value_and_grad(f))
    for point in points:
        value, gradient = compiled(point)
        np.testing.assert_allclose(value, f(point), rtol=1e-9, equal_nan=False)
        for found, expected in zip(leaves(gradient), leaves(wg.grad(f)(point)), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-10, equal_nan=False)


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_are_refused(name):
    f, points, _ = PROGRAMS[name]
    with pytest.raises(REFUSED[name]):
        wg.jit(wg.value_and_grad(f))(points[0])
