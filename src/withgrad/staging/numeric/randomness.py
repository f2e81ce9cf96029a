"""Random draws in compiled code, made by NumPy's own samplers on the generator's state."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from withgrad.ir.nodes import FLOAT64, INT64, TYPES, Callback, Value
from withgrad.library import draws
from withgrad.staging.boundary import callbacks
from withgrad.staging.context import now
from withgrad.staging.interpreter.objects import to_array
from withgrad.staging.numeric import arrays
from withgrad.staging.numeric.arithmetic import stretched_to
from withgrad.staging.values import (
    PYTHON,
    Array,
    Deferred,
    Rng,
    Staged,
    allocate,
    as_scalar,
    converted,
    generate,
    scalar,
)


def draw(rng: Rng, name: str, shape: tuple[Staged, ...] | None, *parameters: Staged) -> Any:
    sampler = draws.SAMPLERS[name]
    result = arrays.empty(shape or (), sampler.dtype)
    if sampler.symbol is None or sampler.result is ctypes.c_float:
        call = Deferred(object, draws.draw, (rng, name, shape, *parameters))
        callbacks.run_ours([result], call, name, is_pure=False)
    else:
        sources = [to_array(x) for x in parameters]
        views: list[Any] = [
            stretched_to(x.read(), result.extents, "shape mismatch")
            if type(x) is Array
            else as_scalar(x)
            for x in sources
        ]

        def element(index: tuple[Value, ...]) -> Value:
            args = [
                converted(
                    x.element(index) if type(x) is Array else x.node,
                    x.dtype,
                    FLOAT64 if c is ctypes.c_double else INT64,
                )
                for x, c in zip(views, sampler.parameters)
            ]
            return now.builder.emit(
                "draw", (rng.address, *args), TYPES[sampler.dtype.kind], sampler.symbol
            )

        result = generate(result.extents, sampler.dtype, element)
    if shape is not None:
        return result
    return scalar(
        result.element(()),
        sampler.dtype,
        PYTHON * (sampler.dtype.itemsize == 8 and name != "bounded"),
    )


def default_rng(seed: Staged = None) -> Rng:
    if type(seed) is Rng:
        return seed
    make, values = callbacks.prepare(Deferred(object, np.random.default_rng, (seed,)), True)
    cell = allocate((), INT64)

    def create(run: Any, address: np.ndarray, *found: Any) -> None:
        address[...] = run.adopt_generator(make(run, *found), create)

    now.builder.emit("call", (cell.buffer, *values), attr=Callback(create, 1, False, "default_rng"))
    return Rng(cell.element(()))
