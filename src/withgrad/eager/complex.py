"""Tracked complex values, which are pairs of real ones. `ops/complex/` says how they compute."""

from __future__ import annotations

import operator
from collections.abc import Iterator

import numpy as np

from withgrad.eager import protocols  # noqa: F401  # it completes the classes that these extend
from withgrad.eager.graph import STORE, Node
from withgrad.eager.rewrite import HOOK_TABLE
from withgrad.eager.tracked import Tracked, TrackedArray, _stack, from_sequence, lift
from withgrad.errors import Refusal
from withgrad.library.complex import numbers
from withgrad.ops import core, registry
from withgrad.ops.complex import pairs, rules
from withgrad.ops.core import Array
from withgrad.ops.elementwise import Elementwise
from withgrad.ops.overloaded import BINARY_OPERATORS
from withgrad.ops.primitive import Primitive


def _example(part: Array) -> Array:
    return part.example if isinstance(part, Tracked) else part


class TrackedComplex(Tracked):
    """A complex scalar. It has no node of its own, so code that asks for one is refused."""

    __slots__ = ("imag", "real")
    real: Array
    imag: Array

    def __init__(self, real: Array, imag: Array) -> None:
        Tracked.__setattr__(self, "real", real)
        Tracked.__setattr__(self, "imag", imag)

    weak = property(lambda self: pairs.is_python(self.real))  # type: ignore[assignment]
    dtype = property(lambda self: pairs.complex_dtype(core.dtype_of(self.real)))
    example = property(lambda self: pairs.joined(_example(self.real), _example(self.imag)))

    @property
    def is_open(self) -> bool:
        return any(isinstance(part, Tracked) and part.is_open for part in pairs.parts(self))

    def read(self) -> Node:
        raise Refusal(*pairs.NEEDS_REAL)

    def escape(self, kind: str) -> Array:
        real, imag = (x.escape(kind) if isinstance(x, Tracked) else x for x in pairs.parts(self))
        return pairs.joined(real, imag)

    def __complex__(self) -> complex:
        return complex(self.escape("complex"))

    def __getitem__(self, index: object) -> Array:
        return core.reshape(self, shape=())[index]

    def __iter__(self) -> Iterator[Array]:
        raise TypeError("a complex number is not iterable")

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __copy__(self) -> Array:
        return self if core.is_scalar(self) else core.cast(self, dtype=self.dtype)

    def _as_text(self, function: Array, *args: str) -> str:
        values = [
            x.contents() if type(x) is TrackedArray else _example(x) for x in pairs.parts(self)
        ]
        for part in pairs.parts(self):
            function(part, *args)  # so that reading it back is refused
        return str(function(pairs.joined(*values), *args))

    def __str__(self) -> str:
        return self._as_text(str)

    def __repr__(self) -> str:
        return self._as_text(repr)

    def __format__(self, specification: str) -> str:
        return self._as_text(format, specification)


class TrackedComplexArray(TrackedComplex):
    __slots__ = ()
    shape = property(operator.attrgetter("real.shape"))
    ndim = property(operator.attrgetter("real.ndim"))
    size = property(operator.attrgetter("real.size"))

    def __setattr__(self, name: str, value: Array) -> None:
        if name not in ("real", "imag"):
            setattr(self.real, name, value)  # which is refused
        getattr(self, name)[...] = value

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Array) -> bool:
        return bool(np.any(self == item))

    def __getitem__(self, index: object) -> Array:
        return joined(self.real[index], self.imag[index])

    def __setitem__(self, index: object, value: Array) -> None:
        self.write(STORE, index, value)

    def write(self, kind: str, index: object, value: Array) -> None:
        real, imag = pairs.as_pair(_operand(value), self.real.dtype)
        self.real.write(kind, index, real)
        self.imag.write(kind, index, imag)


def joined(real: Array, imag: Array) -> TrackedComplex:
    if core.is_scalar(real):
        return TrackedComplex(real, imag)
    return TrackedComplexArray(_writable(real), _writable(imag))


def _writable(part: Array) -> TrackedArray:
    """A constant part too may have tracked values written into it."""
    return part if isinstance(part, TrackedArray) else TrackedArray(Node(STORE, np.array(part), ()))


def _operand(x: Array) -> Array:
    x = lift(x)
    return x if core.is_scalar(x) or type(x) is np.ndarray else from_sequence(x)


def apply_elementwise(op: Elementwise, function: object, operands: tuple[Array, ...]) -> Array:
    operands = tuple(map(_operand, operands))
    if function is not op.function and numbers.are_pythons(operands):
        return HOOK_TABLE.call(numbers.operate, op, op.name, *operands)
    return rules.elementwise(op, op.name, *operands)


def apply_primitive(
    op: Primitive, operands: tuple[Array, ...], options: dict[str, object]
) -> Array:
    registry.load_library()
    operands = tuple(map(_operand, operands))
    if op is core.ravel and _is_interleaved(operands[0]):
        op, options = core.reshape, {"shape": (-1,)}
    return HOOK_TABLE.call(rules.primitive_rule(op), op, *operands, **options)


def _is_interleaved(z: Array) -> bool:
    """Whether it is contiguous, as its parts are not when they lie in a plain array's memory."""
    if not isinstance(z, TrackedComplexArray):
        return False
    layout = z.real.geometry
    dense = np.cumprod([2 * layout.itemsize, *layout.shape[:0:-1]])[::-1]
    return all(n == 1 or a == b for n, a, b in zip(layout.shape, layout.strides, dense))


pairs.ALWAYS_REAL.update((Tracked, TrackedArray))
rules.PRIMITIVES[_stack] = rules.linear
Tracked._joined = staticmethod(joined)  # type: ignore[attr-defined]
HOOK_TABLE.complex_elementwise, HOOK_TABLE.complex_primitive = apply_elementwise, apply_primitive
for _name in [f"__i{name}__" for name in BINARY_OPERATORS]:
    setattr(TrackedComplexArray, _name, getattr(TrackedArray, _name))
