"""Everyday programs, uncompiled: value, gradient and second derivative."""

import copy

import numpy as np
import pytest

import withgrad as wg
from tests.programs import cases, course_cases, lab_cases, more_cases
from withgrad.trees import leaves, tree_map

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
PROGRAMS = cases.CASES | more_cases.CASES | lab_cases.CASES | course_cases.CASES


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in leaves(tree)])


@pytest.mark.parametrize("name", PROGRAMS)
def test_value_and_gradient(name):
    f, points, gradients = PROGRAMS[name]
    for k, point in enumerate(points):
        before = copy.deepcopy(point)
        value, gradient = wg.value_and_grad(f)(point)
        np.testing.assert_array_equal(flat(point), flat(before))
        np.testing.assert_allclose(value, f(point), rtol=1e-10, equal_nan=False)
        if gradients is None:
            wg.check_gradient(f, point)
        else:
            np.testing.assert_allclose(flat(gradient), flat(gradients[k]), atol=1e-12)


def test_no_second_derivative_of_a_minimum_found_by_comparisons():
    """The path has the minimum's slope, but not its curvature: the minimiser moves too."""
    f, (point, *_), _ = PROGRAMS["golden_section"]
    with pytest.raises(TypeError, match="golden-section search"):
        wg.hvp(f)(point, np.random.default_rng(0).normal(size=3))


@pytest.mark.parametrize(
    "name", [name for name in PROGRAMS if PROGRAMS[name][2] is None and name != "golden_section"]
)
def test_second_derivative(name):
    f, (point, *_), _ = PROGRAMS[name]
    rng = np.random.default_rng(0)
    direction = tree_map(lambda leaf: rng.normal(size=np.shape(leaf) or None), point)

    def gradient_at(step):
        return flat(wg.grad(f)(tree_map(lambda x, v: x + step * v, point, direction)))

    expected = (gradient_at(1e-6) - gradient_at(-1e-6)) / 2e-6
    tolerance = 1e-5 * (1 + np.max(np.abs(expected)))
    found = flat(wg.hvp(f)(point, direction))
    np.testing.assert_allclose(found, expected, atol=tolerance, equal_nan=False)
