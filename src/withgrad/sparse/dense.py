"""The `np.matrix` that the sums of SciPy's matrix classes give, on its way to being an array."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.staging.prelude.table import StandIn


class DenseMatrix(StandIn):
    stands_for = np.matrix
    way_out = "convert it with np.asarray, or use SciPy's sparse array classes"
    __array_ufunc__ = None
    ndim = 2

    def __init__(self, values: Array) -> None:
        self.values = values

    def real(self) -> Array:
        return np.asarray(self.values).view(np.matrix)

    def __array__(self, *args: object, **kwargs: object) -> Array:
        raise Refusal("an np.matrix is given where an array is needed", self.way_out)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(name)
        raise Refusal(f"withgrad does not follow `{name}` of an np.matrix", self.way_out)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape  # type: ignore[no-any-return]

    @property
    def A(self) -> Array:
        return self.values

    @property
    def A1(self) -> Array:
        return self.values.ravel()

    @property
    def T(self) -> DenseMatrix:
        return DenseMatrix(self.values.T)

    def flatten(self) -> DenseMatrix:
        return DenseMatrix(self.values.flatten()[None, :])

    def sum(self) -> Array:
        return np.sum(self.values)


def as_array(x: Any) -> Array:
    return x.A if isinstance(x, np.matrix) else np.asarray(x)


def operate(name: str, *operands: Any) -> DenseMatrix:
    """An operator of an `np.matrix` and numbers, arrays or others like it."""
    values = [x if core.is_scalar(x) else as_array(x) for x in operands]
    is_product = name == "matmul" or (name == "mul" and not any(map(core.is_scalar, values)))
    if is_product or name not in ("add", "sub", "mul", "truediv", "neg"):
        raise Refusal(f"withgrad does not follow `{name}` of an np.matrix", DenseMatrix.way_out)
    return DenseMatrix(getattr(operator, name)(*values))
