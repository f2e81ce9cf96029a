"""The one source of random numbers in the library, and how compiled code can reach NumPy's own.

Calling a sampler's C function once per element, in C order, gives exactly NumPy's stream.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_bool, c_double, c_float, c_int64, c_uint64
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike

from withgrad.errors import Refusal
from withgrad.ops.core import Array, Shape
from withgrad.ops.overloaded import Overloaded


class Sampler(NamedTuple):
    """`symbol(bitgen_t*, *parameters)` is exported by `numpy.random._generator`.

    With no symbol, compiled code calls `draw` through the interpreter, parameters as they are.
    `call(rng, shape, *parameters)` is for samplers that are not simply the method of that name.
    """

    symbol: str | None
    result: Any
    parameters: tuple[Any, ...] = ()
    call: Callable[..., Array] | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.result)


def _single(method: str, symbol: str) -> Sampler:
    return Sampler(
        symbol, c_float, (), lambda rng, shape: getattr(Generator, method)(rng, shape, np.float32)
    )


def _bounded(
    rng: Any, shape: Shape | None, low: Array, span: Array, mask: int, masked: bool
) -> Array:
    """Integers from `low` to `low + span`, in the wrapping arithmetic of the C function."""
    return Generator.integers(rng, low, np.add(low, span), shape, endpoint=True)


def _integers(dtype: DTypeLike) -> Sampler:
    """Narrow integers share one draw between several elements, so they have no symbol."""
    return Sampler(
        None,
        dtype,
        call=lambda rng, shape, low, high, closed: Generator.integers(
            rng, low, high, shape, dtype, closed
        ),
    )


SAMPLERS = {
    "random": Sampler("random_standard_uniform", c_double),
    "random_float32": _single("random", "random_standard_uniform_f"),
    "standard_normal": Sampler("random_standard_normal", c_double),
    "standard_normal_float32": _single("standard_normal", "random_standard_normal_f"),
    "standard_exponential": Sampler("random_standard_exponential", c_double),
    "standard_exponential_float32": _single(
        "standard_exponential", "random_standard_exponential_f"
    ),
    "standard_cauchy": Sampler("random_standard_cauchy", c_double),
    "standard_gamma": Sampler("random_standard_gamma", c_double, (c_double,)),
    "standard_t": Sampler("random_standard_t", c_double, (c_double,)),
    "chisquare": Sampler("random_chisquare", c_double, (c_double,)),
    "beta": Sampler("random_beta", c_double, (c_double, c_double)),
    "laplace": Sampler("random_laplace", c_double, (c_double, c_double)),
    "logistic": Sampler("random_logistic", c_double, (c_double, c_double)),
    "gumbel": Sampler("random_gumbel", c_double, (c_double, c_double)),
    "poisson": Sampler("random_poisson", c_int64, (c_double,)),
    "geometric": Sampler("random_geometric", c_int64, (c_double,)),
    "bounded": Sampler(
        "random_bounded_uint64", c_int64, (c_int64, c_int64, c_uint64, c_bool), _bounded
    ),
    "binomial": Sampler(None, c_int64),
    "permutation": Sampler(
        None, c_int64, call=lambda rng, shape: Generator.permutation(rng, shape[0])
    ),
    "without_replacement": Sampler(
        None,
        c_int64,
        call=lambda rng, shape, n, p, shuffle: Generator.choice(
            rng, n, shape, False, p, 0, shuffle
        ),
    ),
    **{
        f"integers_{name}": _integers(np.dtype(name))
        for name in ("bool", "int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64")
    },
}


def draw(rng: Generator, sampler: str, shape: Shape | None, *parameters: Array) -> Array:
    """Draws with valid parameters, which broadcast to `shape`; `None` gives a scalar."""
    call = SAMPLERS[sampler].call
    if call is None:
        # Through the class, so that it is always NumPy's own method and never the stand-in.
        return getattr(Generator, sampler)(rng, *parameters, size=shape)
    return call(rng, shape, *parameters)


def untracked(parameter: Array) -> Array:
    """A parameter of a discrete draw, whose integer result can carry no derivative to refuse."""
    if isinstance(parameter, Overloaded):
        raise Refusal(
            "a discrete random draw has no derivative in its parameters",
            "pass wg.no_gradient(parameter) if none is needed",
        )
    return parameter
