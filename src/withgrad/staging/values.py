"""Stand-ins for numbers and arrays whose contents are known only at run time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias, TypeGuard, TypeVar

import numpy as np

from withgrad.errors import CompiledRefusal, CompileError
from withgrad.ir import integers
from withgrad.ir.builder import Index
from withgrad.ir.nodes import (
    BOOL8,
    FLOAT64,
    INT64,
    TYPES,
    Node,
    Storage,
    Value,
    is_constant,
    same,
    scalar_type,
)
from withgrad.ops.complex.pairs import NEEDS_REAL, complex_dtype
from withgrad.staging.context import NeedsKnownValue, Raised, now, require
from withgrad.staging.retries import Restage

# Whose scalar it is: Python's own do not widen float32, and raise where NumPy's warn.
NUMPY, PYTHON = 0, 1
_PYTHON_DTYPES = {float: FLOAT64, int: INT64, bool: BOOL8}
UINT64 = np.dtype(np.uint64)  # held below 2**63, where it agrees with int64: see `narrowed`
UNSIGNED_LIMIT = "an unsigned integer went below 0 or reached 2**63, where compiled code stops"
T = TypeVar("T")
DType = np.dtype[Any]


# What the interpreter computes with. Whatever depends on the data is `Dynamic`; a constant is
# itself; and a container, or any object of the user's, is a real one whose parts are staged.
Staged: TypeAlias = object
StagedNumber: TypeAlias = "Scalar | int | float | np.number[Any] | np.bool_"
Operand: TypeAlias = "StagedNumber | Array"


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNBOUND = Marker("unbound")
UNUSED = Marker("unused")  # nothing will read it, so it merges with anything


class Dynamic:
    """Anything that exists only at run time. Ordinary Python code cannot look inside it."""

    __slots__ = ()
    mixed = False

    def _unknown(self, *args: Any, **kwargs: Any) -> Any:
        raise NeedsKnownValue(
            "a value that is known only at run time is needed here while compiling",
            "use a constant, or do this outside the compiled function",
        )

    __bool__ = __index__ = __float__ = __iter__ = __format__ = __array__ = _unknown
    __hash__ = __eq__ = __ne__ = __lt__ = __gt__ = __contains__ = _unknown


class Scalar(Dynamic):
    """A number. One that is `mixed` stands for a narrower type on some paths, as 0.0 for 0."""

    __slots__ = ("dtype", "flavour", "may_be_python", "mixed", "node")
    shape, ndim, size = (), 0, 1

    def __init__(self, node: Value, dtype: DType, flavour: int) -> None:
        self.node = node
        self.dtype = dtype
        self.flavour = flavour
        self.mixed = False
        self.may_be_python = False  # NumPy's here, but Python's on some paths: see `flavours`


def is_mixed(x: Staged) -> bool:
    """Whether a number, array or list has a narrower type on some paths, as 0 is to 0.0."""
    if type(x) is Array:
        return x.buffer in now.heap.mixed
    return isinstance(x, Dynamic) and x.mixed


def marked(x: T, mixed: bool) -> T:
    if mixed and isinstance(x, Scalar):
        x.mixed = True
    elif mixed and isinstance(x, Array):
        now.heap.mixed.add(x.buffer)
    return x


def may_be_whole(x: Staged) -> bool:
    """Whether a number or array has an integer or boolean type on some path."""
    x = x if type(x) is Array else as_scalar(x)
    return is_mixed(x) or x.dtype.kind != "f"


def needs_exact_type(x: Staged) -> None:
    """Call where the program could tell an int from the equal float."""
    if is_mixed(x) and not now.plan.exact_numbers:
        now.plan.exact_numbers = True
        raise Restage


def is_supported(dtype: DType) -> bool:
    """Whether an array of the caller's can be passed to native code."""
    return dtype.kind in TYPES and dtype.name not in ("uint64", "float16") and dtype.itemsize <= 8


def is_inert(x: Staged) -> bool:
    """Whether it is an array of objects, text, dates or records, which stays NumPy's own."""
    return type(x) is np.ndarray and x.dtype.kind in "OSUTVMm"


def supported(dtype: DType) -> DType:
    if not (is_supported(dtype) or dtype == UINT64):
        advice = "convert it with astype first"
        raise CompileError(f"compiled code does not support {dtype} values", advice)
    return dtype


def scalar(value: Value, dtype: DType, flavour: int = NUMPY) -> Any:
    """A run-time value as a stand-in, and a constant as the real thing."""
    if type(value) is Node:
        return Scalar(value, dtype, flavour)
    return value if flavour else dtype.type(value)


def integer(value: Value) -> Any:
    return scalar(value, INT64, PYTHON)


def boolean(value: Value) -> Any:
    return scalar(value, BOOL8, PYTHON)


def is_number(x: Staged) -> TypeGuard[StagedNumber]:
    return type(x) is Scalar or isinstance(x, int | float | np.number | np.bool_)


def as_scalar(x: Any) -> Scalar:
    """Any number as a `Scalar`, whose node may be a constant."""
    if type(x) is Scalar:
        return x
    if type(x) is Array and not x.extents:
        return marked(Scalar(x.read().element(()), x.dtype, NUMPY), is_mixed(x))
    if isinstance(x, np.generic):
        return Scalar(x.item(), supported(x.dtype), NUMPY)
    for kind in (bool, int, float):
        if isinstance(x, kind):
            return Scalar(kind(x), _PYTHON_DTYPES[kind], PYTHON)
    if is_some_number(x):
        return _promoted(x)
    if type(x) is Either:
        raise NeedsKnownValue("whether this is a number depends on the data", "give it one type")
    if type(x) is Complex and python_type(x) is not complex:
        x.read()
    if type(x) not in (Array, Complex) and python_type(x) is np.ndarray:
        raise CompileError("compiled code does not support this array's dtype", "use astype first")
    raise Raised(TypeError(f"expected a number, not {python_type(x).__name__}"))


def is_some_number(x: Staged) -> bool:
    return type(x) is Either and all(map(is_number, x.options))


def _promoted(either: Either) -> Scalar:
    b, numbers = now.builder, [as_scalar(option) for option in either.options]
    dtype = np.result_type(*[number.dtype for number in numbers])
    node, *others = [converted(number.node, number.dtype, dtype) for number in numbers]
    for position, other in enumerate(others, 1):
        node = b.apply("where", b.apply("equal", either.tag, position), other, node)
    promoted = Scalar(node, dtype, min(number.flavour for number in numbers))
    promoted.may_be_python = not promoted.flavour and any(
        n.flavour or n.may_be_python for n in numbers
    )
    promoted.mixed = len({number.dtype.kind for number in numbers}) > 1
    return promoted


def converted(value: Value, source: DType, target: DType) -> Value:
    """A value cast from one dtype to another."""
    if type(value) is int and not integers.fits((value, value)):
        if target.kind != "f":
            raise Raised(OverflowError("compiled code holds integers in 64 bits"))
        value = float(value)
    if target == UINT64 and source.kind == "f":
        require(now.builder.apply("less", value, 2.0**63), OverflowError, UNSIGNED_LIMIT)
    value = now.builder.convert(value, scalar_type(target))
    return value if source == target or np.can_cast(source, target) else narrowed(value, target)


def narrowed(value: Value, dtype: DType) -> Value:
    """A 64-bit result, rounded or wrapped as a dtype would have it."""
    if dtype != UINT64:
        return now.builder.narrow(value, dtype)
    require(now.builder.apply("greater_equal", value, 0), OverflowError, UNSIGNED_LIMIT)
    return value


def require_held(data: np.ndarray) -> None:
    """Checks numbers that NumPy made, on their way into native code."""
    if data.dtype == UINT64 and np.any(data >= 2**63):
        raise OverflowError(UNSIGNED_LIMIT)


def as_index(x: Staged) -> Value:
    """What `operator.index` would give, as an IR value."""
    if type(x) is int and integers.fits((x, x)):
        return x
    number = as_scalar(x)
    if number.dtype.kind == "f" and type(x) is Either:
        raise NeedsKnownValue("whether this index is an int depends on the data", "use int()")
    if number.dtype.kind == "f":
        needs_exact_type(number)
        raise Raised(
            TypeError(f"'{python_type(x).__name__}' object cannot be interpreted as an integer")
        )
    return converted(number.node, number.dtype, INT64)


class Array(Dynamic):
    """A view of a buffer: element `i` is at `origin + sum(i[k] * steps[k])` in the buffer's index.

    `permuted` means that NumPy might lay it out differently, which decides what reshape shares.
    """

    __slots__ = ("buffer", "extents", "origin", "permuted", "readonly", "steps")

    def __init__(self, buffer: Node, permuted: bool = False, readonly: bool = False) -> None:
        rank = len(buffer.args)
        self.buffer = buffer
        self.extents: Index = buffer.args
        self.origin: Index = (0,) * rank
        self.steps: tuple[Index, ...] = tuple(
            [tuple([int(i == k) for i in range(rank)]) for k in range(rank)]
        )
        self.permuted = permuted
        self.readonly = readonly

    def view(self, extents: Index, steps: Iterable[Index], origin: Index | None = None) -> Array:
        result = object.__new__(Array)
        result.buffer, result.extents, result.steps = self.buffer, tuple(extents), tuple(steps)
        result.origin = self.origin if origin is None else origin
        result.permuted, result.readonly = self.permuted, self.readonly
        return result

    dtype = property(lambda self: self.buffer.attr.dtype)
    ndim = property(lambda self: len(self.extents))
    shape = property(lambda self: tuple(map(integer, self.extents)))
    size = property(lambda self: integer(now.builder.product(self.extents)))

    def __len__(self) -> int:
        return self._unknown()

    @property
    def still(self) -> Index:
        """The steps of an axis along which nothing moves."""
        return (0,) * len(self.origin)

    def locate(self, index: Index) -> Index:
        b, place = now.builder, list(self.origin)
        for i, steps in zip(index, self.steps):
            for axis, step in enumerate(steps):
                if step != 0:
                    place[axis] = b.add(place[axis], b.multiply(i, step))
        return tuple(place)

    def element(self, index: Index) -> Value:
        return now.builder.load(self.buffer, self.locate(index))

    def read(self) -> Array:
        """Notes a use, for the check of arrays that may be aliases."""
        now.builder.emit("note", (self.buffer,), attr="read")
        return self

    def write(self) -> Array:
        if self.readonly:
            raise Raised(ValueError("assignment destination is read-only"))
        now.heap.end_assumptions(self.buffer)
        now.builder.emit("note", (self.buffer,), attr="write")
        return self

    def flattened(self) -> Array:
        """The same view, addressed by one index that counts through the whole buffer."""
        b, shape = now.builder, self.buffer.args
        if len(self.origin) == 1:
            return self

        def offset(index: Index) -> Index:
            total: Value = 0
            for axis, i in enumerate(index):
                total = b.add(total, b.multiply(i, b.product(shape[axis + 1 :])))
            return (total,)

        return self.view(self.extents, map(offset, self.steps), offset(self.origin))

    def transposed(self) -> Array:
        return self.view(self.extents[::-1], self.steps[::-1])

    def is_view(self, other: Array) -> bool:
        mine, theirs = ((a.buffer, a.extents, a.origin, a.steps) for a in (self, other))
        return mine == theirs

    @property
    def is_whole(self) -> bool:
        return not self.buffer.attr.growable and self.is_view(Array(self.buffer))

    def nodes(self) -> list[Value]:
        return [
            self.buffer,
            *self.extents,
            *self.origin,
            *[s for steps in self.steps for s in steps],
        ]


def dense_view(array: Array, extents: Index) -> Array:
    """A C-ordered view of a flattened array's memory, from its origin."""
    steps = [(now.builder.product(extents[axis + 1 :]),) for axis in range(len(extents))]
    return array.view(extents, steps)


def allocate(extents: Index, dtype: DType, zeroed: bool = False) -> Array:
    return Array(now.builder.alloc(tuple(extents), Storage(supported(dtype), zeroed)))


def generate(extents: Index, dtype: DType, element: Callable[[Index], Value]) -> Array:
    """A new array whose element at each index is built by a function."""
    result, b = allocate(extents, dtype), now.builder
    b.each(
        result.extents, lambda index: b.store(result.buffer, index, element(index)), result.buffer
    )
    return result


def copy_of(array: Array) -> Array:
    return generate(array.read().extents, array.dtype, array.element)


def whole(array: Array) -> Node:
    """A buffer that holds exactly the array."""
    return (array.read() if array.is_whole else copy_of(array)).buffer


def item_or_array(array: Array) -> Any:
    """NumPy's operations give a scalar where the result has no axes."""
    return array if array.extents else scalar(array.element(()), array.dtype)


def contents_if_known(array: Array) -> np.ndarray | None:
    if not is_constant(array.extents) or math.prod(array.extents) > 128:
        return None
    values = [
        now.builder.contents(array.buffer, array.locate(i)) for i in np.ndindex(array.extents)
    ]
    if any(value is None or type(value) is Node for value in values):
        return None
    return np.array(values, array.read().dtype).reshape(array.extents)


class Complex(Dynamic):
    """A complex number or array, constant or not. Its parts have one shape, dtype and flavour."""

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    parts = property(lambda self: (self.real, self.imag))
    shape = property(lambda self: getattr(self.real, "shape", ()))
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: getattr(self.real, "size", 1))
    dtype = property(lambda self: complex_dtype(getattr(self.real, "dtype", FLOAT64)))

    def read(self) -> NoReturn:
        """What takes it for a real `Array` is refused."""
        raise Raised(CompiledRefusal(*NEEDS_REAL, now.builder.location))


class Either(Dynamic):
    """One of several unlike values, chosen at run time by an integer."""

    __slots__ = ("options", "tag")

    def __init__(self, tag: Value, options: list[Any]) -> None:
        self.tag = tag
        self.options = options


class Deferred(Dynamic):
    """`function(*args, **kwargs)`, such as text or an exception, made only if it is needed."""

    __slots__ = ("args", "function", "kind", "kwargs")

    def __init__(
        self, kind: type, function: Staged, args: Iterable[Staged], kwargs: Any = ()
    ) -> None:
        self.kind, self.function, self.args, self.kwargs = (
            kind,
            function,
            tuple(args),
            tuple(dict(kwargs).items()),
        )


class Held(Dynamic):
    """An object that the interpreter made at run time, by its number in the call's store.

    `example` holds a function that gives one like it. `origin` is a float that has a derivative if
    anything that the object was made from has.
    """

    __slots__ = ("example", "kind", "number", "origin")

    def __init__(self, kind: type, example: Staged, number: Staged, origin: Staged) -> None:
        self.kind, self.example, self.number, self.origin = kind, example, number, origin


class Range(Dynamic):
    stands_for = range

    def __init__(self, start: Staged, stop: Staged, step: Staged, is_rolled: bool = False) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.is_rolled = is_rolled  # however short it is

    index = count = Dynamic._unknown


class Rng(Dynamic):
    """A NumPy generator, as the address of its state."""

    __slots__ = ("address",)

    def __init__(self, address: Value) -> None:
        self.address = address


def python_type(x: Any) -> type:
    """The type that a value has when the function runs uncompiled."""
    kind = type(x)
    if kind is Scalar:
        return type(x.dtype.type(0).item()) if x.flavour else x.dtype.type
    if kind is Array:
        return np.ndarray
    if kind is Complex:
        of_parts = python_type(x.real)
        return {float: complex, np.ndarray: np.ndarray}.get(of_parts, x.dtype.type)
    if kind is Rng:
        return np.random.Generator
    return x.kind if kind is Deferred or kind is Held else getattr(kind, "stands_for", kind)


def identical(a: Any, b: Any) -> bool:
    """Whether two staged values are sure to be the same."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is Scalar:
        return same(a.node, b.node) and (a.dtype, a.flavour) == (b.dtype, b.flavour)
    if type(a) is Complex:
        return identical(a.real, b.real) and identical(a.imag, b.imag)
    return isinstance(a, int | float | str | np.generic) and repr(a) == repr(b)
