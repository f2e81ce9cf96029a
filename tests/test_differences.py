"""Derivatives by finite differences, where long steps mislead."""

import numpy as np
import pytest

import withgrad as wg


@pytest.mark.parametrize(("centre", "width"), [(500.0, 0.01), (1.7e9, 60.0), (2e-9, 1e-10)])
@pytest.mark.parametrize("baseline", [0.0, 1.0])
def test_a_narrow_peak_is_not_stepped_over(centre, width, baseline):
    def line(x):
        return baseline + np.exp(-(((x - centre) / width) ** 2))

    point = centre + width / 2
    assert wg.grad(wg.by_differences(line))(point) == pytest.approx(wg.grad(line)(point), 1e-4)


def test_single_precision_is_not_taken_for_a_peak():
    square = wg.by_differences(lambda x: float(np.float32(x)) ** 2)
    assert wg.grad(square)(1.3) == pytest.approx(2.6, 1e-4)
