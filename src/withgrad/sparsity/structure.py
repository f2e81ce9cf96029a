"""The structure of a program without its numbers: what depends on what, and the terms of its sum.

These work only in compiled code.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from withgrad.derivatives import run_tracked
from withgrad.eager import forward
from withgrad.errors import CompileError
from withgrad.ir.nodes import FLOAT64, Value
from withgrad.passes.derive.compressed import Call
from withgrad.passes.terms import weigh_terms
from withgrad.sparsity.compression import Key, key_of
from withgrad.sparsity.patterns import pattern_of
from withgrad.staging.context import now
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.interpreter.objects import call
from withgrad.staging.numeric.primitives import copied
from withgrad.staging.retries import Tactic
from withgrad.staging.values import Array, Scalar, allocate, as_scalar, integer, scalar, whole


class PatternSite:
    """A `Compression` that stops at the pattern, and gives the same one while its data last."""

    result, wants_entries, heeds_zeros = csr_array, False, True

    def __init__(self, dtype: np.dtype[np.floating]) -> None:
        self.tickets = itertools.count()
        self.latest: tuple[Key, csr_array] | None = None
        self.finished: weakref.WeakValueDictionary[int, csr_array] = weakref.WeakValueDictionary()

    def recall(self, code: object, call: Call, is_known: np.ndarray, *data: np.ndarray) -> None:
        key, latest = key_of(code, data), self.latest
        is_known[...] = latest is not None and latest[0] == key
        call.results[self] = latest[1] if latest is not None and is_known else key

    def learn(self, call: Call, graph: np.ndarray, roots: np.ndarray, columns: int) -> None:
        pattern = pattern_of(graph, roots.reshape(-1), columns)
        self.latest, call.results[self] = (cast(Key, call.results[self]), pattern), pattern

    def finish(self, call: Call, ticket: np.ndarray) -> None:
        ticket[...] = number = next(self.tickets)
        self.finished[number] = cast(csr_array, call.results[self])

    def matrix(self, ticket: int) -> csr_array:
        return self.finished[ticket]


def jacobian_pattern(f: Callable[..., np.ndarray], *arrays: np.ndarray) -> csr_array:
    """Where the Jacobian of a vector in some vectors can be other than zero. Do not change it."""
    output, inputs = run_tracked(f, tuple(range(len(arrays))), arrays, {})
    return forward.decompressed(forward.compressed_columns(output, list(inputs), PatternSite)[0])


def count_terms(f: Callable[[np.ndarray], float], x: np.ndarray) -> int:
    """How many nonlinear terms `f(x)` adds up."""
    raise CompileError("the terms of a sum are found only in compiled code")


def with_weighted_terms(
    f: Callable[[np.ndarray], float], x: np.ndarray, weights: np.ndarray
) -> float:
    """`f(x)`, with each of those terms multiplied by its weight. It may not be in a loop."""
    raise CompileError("the terms of a sum are found only in compiled code")


def _staged(f: object, x: Array, weights: Array | None) -> tuple[Scalar, Value]:
    b, buffer = now.builder, None if weights is None else whole(weights)
    scope, own = b.scopes[-1], copied(x, None)
    start, shared = len(scope.block), dict(scope.shared)
    value, result = as_scalar(call(f, own)), allocate((), FLOAT64).buffer
    if Tactic.SHOW_ENTRIES in now.plan.proposed:
        now.plan.require(Tactic.SHOW_ENTRIES)
    b.store(result, (), value.node)
    code = scope.block[start:]
    count = weigh_terms(code, own.buffer, result, buffer)
    scope.block[start:] = code
    for node in code:
        node.scope = scope
    # What the builder remembers of the code no longer holds.
    scope.shared, b.known = shared, {}
    if weights is not None:
        b.check(b.apply("equal", count, weights.extents[0]), _miscounted)
    return scalar(b.load(result), FLOAT64), count


def _miscounted() -> CompileError:
    return CompileError("the terms of the sum are not the same each time that it is compiled")


INTRINSICS[count_terms] = lambda f, x: integer(_staged(f, x, None)[1])
INTRINSICS[with_weighted_terms] = lambda f, x, weights: _staged(f, x, weights)[0]
