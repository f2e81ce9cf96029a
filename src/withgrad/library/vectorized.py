"""A function of numbers as a ufunc, which is what Numba's `vectorize` makes of it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from withgrad.ops.core import Array


def elementwise_over(function: Callable[..., Array], /, *args: Array) -> Array:
    if all([np.ndim(x) == 0 for x in args]):
        return function(*[np.asarray(x)[()] for x in args])
    arrays = np.broadcast_arrays(*args)
    columns = [a.ravel() for a in arrays]
    results = [function(*[column[i] for column in columns]) for i in range(arrays[0].size)]
    return np.array(results).reshape(arrays[0].shape)
