"""Fast Fourier transforms of a known length, as loops of the IR.

They are Stockham's: each pass reads one buffer and writes the next in order, so that no pass only
permutes. With the real and imaginary parts apart, a butterfly in SIMD lanes needs no shuffles.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.builder import Index
from withgrad.ir.nodes import Value
from withgrad.library.complex import transforms
from withgrad.staging.context import now
from withgrad.staging.retries import Restage
from withgrad.staging.values import Array, DType, Staged, allocate, dense_view, whole

_LENGTHS_COMPILED = 4  # a function that meets more calls NumPy, with one program for them all


class Term(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: Term) -> Term:
        return Term(*map(now.builder.add, self, other))

    def minus(self, other: Term) -> Term:
        return Term(*map(now.builder.subtract, self, other))

    def plus_i(self, other: Term) -> Term:
        b = now.builder
        return Term(b.subtract(self.real, other.imag), b.add(self.imag, other.real))

    def minus_i(self, other: Term) -> Term:
        return self.swapped().plus_i(other.swapped()).swapped()

    def scaled(self, factor: Value) -> Term:
        return Term(*[now.builder.apply("multiply", x, factor, attr=FUSIBLE) for x in self])

    def times(self, other: Term) -> Term:
        return self.scaled(other.real).plus_i(self.scaled(other.imag))

    def swapped(self) -> Term:
        return Term(self.imag, self.real)

    def conjugate(self) -> Term:
        return Term(self.real, now.builder.apply("negative", self.imag))


# It takes a position along the transformed axis, and one among the axes after it.
Source = Callable[[Value, Value], Term]


def _butterfly(x: list[Term]) -> list[Term]:
    """The transform of a few terms, as straight code."""
    n = len(x)
    if n % 2:
        return _odd_butterfly(x)
    low, high = [], []
    for k, (even, odd) in enumerate(zip(_butterfly(x[::2]), _butterfly(x[1::2]))):
        if 4 * k >= n:
            odd, plus, minus = _turned(odd, k - n // 4, n), Term.minus_i, Term.plus_i
        else:
            odd, plus, minus = _turned(odd, k, n), Term.plus, Term.minus
        low.append(plus(even, odd))
        high.append(minus(even, odd))
    return low + high


def _turned(x: Term, k: int, n: int) -> Term:
    if 8 * k == n:
        return x.minus_i(x).scaled(math.sqrt(0.5))
    turn = cmath.exp(-2j * math.pi * k / n)
    return x.times(Term(turn.real, turn.imag)) if k else x


def _odd_butterfly(x: list[Term]) -> list[Term]:
    n, result = len(x), list(x)
    halves = [(j, x[j].plus(x[-j]), x[j].minus(x[-j])) for j in range(1, n // 2 + 1)]
    for k, total, _ in halves:
        cosines, sines = x[0], None
        for j, even, odd in halves:
            angle = 2 * math.pi * (j * k % n) / n
            cosines, term = cosines.plus(even.scaled(math.cos(angle))), odd.scaled(math.sin(angle))
            sines = term if sines is None else sines.plus(term)
        assert sines is not None
        result[0] = result[0].plus(total)
        result[k], result[-k] = cosines.minus_i(sines), cosines.plus_i(sines)
    return result


def _roots_of_unity(n: int, rows: int, columns: int, dtype: DType) -> Callable[..., Term]:
    """Reads exp(-2 pi i j k / n), for j from 1 to `rows` and k below `columns`."""
    key = ("roots of unity", n, rows, columns, dtype)
    if key not in now.heap.arenas:
        roots = np.exp(-2j * np.pi * np.outer(np.arange(1, rows + 1), np.arange(columns)) / n)
        now.heap.arenas[key] = now.inputs.constant_array(np.array([roots.real, roots.imag], dtype))
    table = now.heap.arenas[key]
    return lambda j, k: Term(*[table.element((part, j - 1, k)) for part in (0, 1)])


def _nest(extents: Index, visit: Callable[..., None], *index: Value) -> None:
    """Loops that stay loops however short, since their bodies are long."""
    if len(index) == len(extents):
        visit(*index)
    elif extents[len(index)] == 1:
        _nest(extents, visit, *index, 0)
    else:
        with now.builder.loop(extents[len(index)]) as i:
            _nest(extents, visit, *index, i)


class Lines:
    """Reads and writes one block of some arrays, seen as (blocks, length, width)."""

    def __init__(self, arrays: list[Array], length: Value, width: Value, block: Value = 0) -> None:
        shape = (1, length, width)
        self.views, self.block = [dense_view(x.flattened(), shape) for x in arrays], block

    @classmethod
    def new(cls, length: int, width: Value, dtype: DType) -> Lines:
        return cls([allocate((length, width), dtype) for _ in (0, 1)], length, width)

    def values(self, i: Value, q: Value) -> list[Value]:
        return [view.element((self.block, i, q)) for view in self.views]

    def get(self, i: Value, q: Value) -> Term:
        return Term(*self.values(i, q))

    def put(self, i: Value, q: Value, values: tuple[Value, ...]) -> None:
        for view, value in zip(self.views, values):
            now.builder.store(view.buffer, view.locate((self.block, i, q)), value)


def _at(*terms: Value) -> Value:
    """The sum of the products of neighbours: `_at(i, 8, j, 1)` is `8 i + j`."""
    b = now.builder
    return b.total([b.multiply(index, step) for index, step in zip(terms[::2], terms[1::2])])


def _passes(get: Source, n: int, width: Value, dtype: DType) -> Source:
    # The largest radix comes last, so that every pass before it has whole vectors in a row.
    done = 1
    for radix in (transforms.radices_of(n) or ())[::-1]:
        get = _pass(get, radix, done, n // (done * radix), width, dtype)
        done *= radix
    return get


def _pass(get: Source, radix: int, done: int, rest: int, width: Value, dtype: DType) -> Source:
    """Joins transforms of length `done`, `radix` at a time."""
    root = _roots_of_unity(done * radix, radix - 1, done, dtype) if done > 1 else None
    # With an axis for each loop, the iterations are seen to be independent.
    parts = [allocate((radix, done, rest, width), dtype) for _ in (0, 1)]

    def visit(p: Value, r: Value, q: Value) -> None:
        x = [get(_at(p, radix * rest, j, rest, r, 1), q) for j in range(radix)]
        if root:
            x[1:] = [x[j].times(root(j, p)) for j in range(1, radix)]
        for k, term in enumerate(_butterfly(x)):
            for part, value in zip(parts, term):
                now.builder.store(part.buffer, (k, p, r, q), value)

    _nest((done, rest, width), visit)
    return Lines(parts, radix * done * rest, width).get


def _each_block(
    sources: list[Array], count: int, length: int, axis: int, fill: Callable[..., None]
) -> list[Array]:
    """`count` new arrays, shaped like the sources but for their length along an axis."""
    b, shape = now.builder, sources[0].extents
    sources = [Array(whole(x)) for x in sources]
    results = [
        allocate((*shape[:axis], length, *shape[axis + 1 :]), sources[0].dtype)
        for _ in range(count)
    ]
    width = b.product(shape[axis + 1 :])

    def visit(block: Value) -> None:
        fill(Lines(sources, shape[axis], width, block), Lines(results, length, width, block), width)

    _nest((b.product(shape[:axis]),), visit)
    return results


def complex_passes(real: Array, imag: Array, axis: int) -> tuple[Array, ...]:
    n = real.shape[axis]

    def fill(source: Lines, target: Lines, width: Value) -> None:
        get = _passes(source.get, n, width, real.dtype)
        _nest((n, width), lambda i, q: target.put(i, q, get(i, q)))

    return tuple(_each_block([real, imag], 2, n, axis, fill))


def real_passes(x: Array, axis: int) -> tuple[Array, ...]:
    """Takes neighbours as the parts of half as many complex values, and untangles the result."""
    b, half = now.builder, x.shape[axis] // 2

    def fill(source: Lines, target: Lines, width: Value) -> None:
        root = _roots_of_unity(2 * half, 1, half, x.dtype)

        def neighbours(i: Value, q: Value) -> Term:
            return Term(*[source.values(_at(i, 2, k, 1), q)[0] for k in (0, 1)])

        def ends(q: Value) -> None:
            even, odd = get(0, q)
            target.put(0, q, (b.add(even, odd), 0.0))
            target.put(half, q, (b.subtract(even, odd), 0.0))

        def between(i: Value, q: Value) -> None:
            k = b.add(i, 1)
            z, mirror = get(k, q), get(b.subtract(half, k), q).conjugate()
            target.put(k, q, z.plus(mirror).minus_i(z.minus(mirror).times(root(1, k))).scaled(0.5))

        get = _passes(neighbours, half, width, x.dtype)
        _nest((width,), ends)
        _nest((half - 1, width), between)

    return tuple(_each_block([x], 2, half + 1, axis, fill))


def hermitian_passes(real: Array, imag: Array, n: int, axis: int) -> Array:
    """The steps of `real_passes`, undone in reverse."""
    b, half, dtype = now.builder, n // 2, real.dtype

    def fill(source: Lines, target: Lines, width: Value) -> None:
        packed, root = Lines.new(half, width, dtype), _roots_of_unity(n, 1, half, dtype)

        def ends(q: Value) -> None:
            first, last = source.get(0, q).real, source.get(half, q).real
            packed.put(0, q, (b.subtract(first, last), b.add(first, last)))

        def between(i: Value, q: Value) -> None:
            k = b.add(i, 1)
            z, mirror = source.get(k, q), source.get(b.subtract(half, k), q).conjugate()
            odd = z.minus(mirror).times(root(1, k).conjugate())
            packed.put(k, q, z.plus(mirror).plus_i(odd).swapped())

        def neighbours(i: Value, q: Value) -> None:
            for k, value in enumerate(get(i, q).swapped()):
                target.put(_at(i, 2, k, 1), q, (value,))

        _nest((width,), ends)
        _nest((half - 1, width), between)
        get = _passes(packed.get, half, width, dtype)
        _nest((half, width), neighbours)

    return _each_block([real, imag], 1, n, axis, fill)[0]


def is_compiled_for(n: Staged) -> bool:
    inputs = now.inputs
    if type(n) is not int and inputs.used_flexibility and now.plan.opens_sizes:
        if max(map(len, inputs.sizes.values())) <= _LENGTHS_COMPILED:
            now.plan.opens_sizes = False
            raise Restage
    return type(n) is int


INTRINSICS: dict[object, Callable[..., object]] = {
    transforms.is_compiled_for: is_compiled_for,
    transforms.complex_passes: complex_passes,
    transforms.real_passes: real_passes,
    transforms.hermitian_passes: hermitian_passes,
}
