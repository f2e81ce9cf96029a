"""NumPy's indexing and assignment, on stand-ins."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from withgrad.ir import integers
from withgrad.ir.builder import Index, is_tiny
from withgrad.ir.nodes import BOOL8, INT, INT64, Value
from withgrad.staging.context import Raised, now, refuse_unless, require
from withgrad.staging.numeric import arrays
from withgrad.staging.numeric.arithmetic import (
    broadcast_extents,
    require_room,
    stretched,
    stretched_to,
)
from withgrad.staging.values import (
    Array,
    Staged,
    allocate,
    as_index,
    as_scalar,
    converted,
    copy_of,
    generate,
    is_mixed,
    is_number,
    marked,
    needs_exact_type,
    scalar,
)

_BAD_INDEX = "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"


def checked_position(i: Value, extent: Value, message: str) -> Value:
    """An index that may count from the end, as one that is known to be in range."""
    if now.plan.trusts_indices:
        return i
    b = now.builder
    position = b.apply("where", b.apply("less", i, 0), b.add(i, extent), i)
    inside = b.apply(
        "bitwise_and", b.apply("greater_equal", position, 0), b.apply("less", position, extent)
    )
    require(inside, IndexError, message, i, extent)
    return position


def _position(i: Value, extent: Value, axis: int) -> Value:
    return checked_position(
        i, extent, f"index {{}} is out of bounds for axis {axis} with size {{}}"
    )


def slice_range(part: slice, extent: Value) -> tuple[Value, Value, Value]:
    """The start, step and length of a slice."""
    b = now.builder
    step = 1 if part.step is None else as_index(part.step)
    require(b.apply("not_equal", step, 0), ValueError, "slice step cannot be zero")
    backwards = integers.at_most(step, -1)
    refuse_unless(
        backwards or b.apply("greater", step, 0),
        "a slice's run-time step is negative",
        "reverse with [::-1], and then step forwards",
    )
    low, high = (-1, b.subtract(extent, 1)) if backwards else (0, extent)

    def clamped(bound: Staged, default: Value) -> Value:
        if bound is None:
            return default
        i = as_index(bound)
        from_end = b.apply("maximum", b.add(i, extent), low)
        return b.apply(
            "where",
            b.apply("less", i, 0),
            from_end,
            b.apply("minimum", b.apply("maximum", i, 0), high),
        )

    start = clamped(part.start, high if backwards else low)
    stop = clamped(part.stop, low if backwards else high)
    return start, step, count_of_range(start, stop, step)


def count_of_range(start: Value, stop: Value, step: Value) -> Value:
    b = now.builder
    backwards = b.apply("less", step, 0)
    distance = b.apply("where", backwards, b.subtract(start, stop), b.subtract(stop, start))
    stride = b.apply("absolute", step)
    return b.apply("maximum", b.add(b.apply("floor_divide", b.subtract(distance, 1), stride), 1), 0)


def _true_positions(mask: Array) -> list[Array]:
    b = now.builder
    total = as_scalar(arrays.sum_over(mask, tuple(range(mask.ndim)))).node
    total = b.assume(total, 0, integers.MAX_EXTENT)
    # A branch on data is often mispredicted. Without one, each position is written, and those not
    # chosen are overwritten by the next, or end in a spare place.
    has_branch = is_tiny(mask.extents)
    room = total if has_branch else b.add(total, 1)
    positions = [allocate((room,), INT64) for _ in mask.extents]
    cursor = allocate((), INT64, zeroed=True).buffer

    def visit(index: Index) -> None:
        chosen = mask.element(index)
        if chosen is not False:
            with b.when(chosen) if has_branch else nullcontext():
                row = b.load(cursor)
                for array, i in zip(positions, index):
                    b.store(array.buffer, (row,), i)
                b.store(cursor, (), b.add(row, 1 if has_branch else b.convert(chosen, INT)))

    b.each(mask.extents, visit)
    return [array.view((total,), array.steps) for array in positions]


def _require_mask_shape(mask: Array, extents: Index) -> None:
    for own, wanted in zip(mask.extents, extents):
        message = "boolean index did not match indexed array: sizes {} and {}"
        require(now.builder.apply("equal", own, wanted), IndexError, message, own, wanted)


def _is_mask(part: Staged) -> bool:
    return type(part) is Array and part.dtype == BOOL8


def _width(part: Any) -> int:
    return 0 if part is None or part is Ellipsis else part.ndim if _is_mask(part) else 1


def _is_one_boolean(part: Any) -> bool:
    is_single = is_number(part) or (type(part) is Array and not part.extents)
    return is_single and as_kind(part) == "b"


def _with_axes_for_booleans(array: Array, parts: list[Any]) -> tuple[Array, list[Any]]:
    """A single boolean is a mask along a new axis of length one."""
    if not any(map(_is_one_boolean, parts)):
        return array, parts
    spare = array.ndim - sum(_width(part) for part in parts if not _is_one_boolean(part))
    extents, steps, masks, axis = list(array.extents), list(array.steps), [], 0
    for part in parts:
        if _is_one_boolean(part):
            extents.insert(axis, 1)
            steps.insert(axis, array.still)
            part = arrays.stack([as_scalar(part)])
        masks.append(part)
        axis += spare if part is Ellipsis else _width(part)
    return array.view(tuple(extents), steps), masks


class Selection:
    """What an index picks: a view, or with integer arrays a lookup along some of a view's axes."""

    def __init__(self, array: Array, parts: list[Any]) -> None:
        b = now.builder
        array, parts = _with_axes_for_booleans(array, parts)
        spare = array.ndim - sum(map(_width, parts))
        if spare < 0:
            raise Raised(
                IndexError(f"too many indices for array: array is {array.ndim}-dimensional")
            )
        dots = sum(part is Ellipsis for part in parts)
        if dots > 1:
            raise Raised(IndexError("an index can only have a single ellipsis ('...')"))
        extents: list[Value] = []
        steps: list[Index] = []
        starts: list[Value] = []
        self.lookups: list[tuple[Array, int]] = []
        places = []  # for each integer or array: its place in the index, and in the result
        for place, part in enumerate(parts if dots else [*parts, Ellipsis]):
            axis = len(starts)
            if part is None:
                extents.append(1)
                steps.append(array.still)
            elif part is Ellipsis:
                extents += array.extents[axis : axis + spare]
                steps += array.steps[axis : axis + spare]
                starts += [0] * spare
            elif type(part) is slice:
                start, step, length = slice_range(part, array.extents[axis])
                extents.append(length)
                steps.append(tuple([b.multiply(s, step) for s in array.steps[axis]]))
                starts.append(start)
            else:
                places.append((place, len(extents)))
                starts += self._advanced(array, part, axis)
        self.array = array
        self.view = array.view(tuple(extents), steps, array.locate(tuple(starts)))
        self.is_element = not extents and not dots and not self.lookups
        self.extents = self.view.extents
        if self.lookups:
            self.block = broadcast_extents(*[lookup.extents for lookup, _ in self.lookups])
            adjacent = places[-1][0] - places[0][0] == len(places) - 1
            self.first = places[0][1] if adjacent else 0
            self.extents = (*extents[: self.first], *self.block, *extents[self.first :])

    def _advanced(self, array: Array, part: Staged, axis: int) -> list[Value]:
        if not (is_number(part) or type(part) is Array) or as_kind(part) == "f":
            needs_exact_type(part)
            raise Raised(IndexError(_BAD_INDEX))
        if type(part) is not Array or not part.extents:
            return [_position(as_index(part), array.extents[axis], axis)]
        if _is_mask(part):
            _require_mask_shape(part, array.extents[axis:])
        found = _true_positions(part) if _is_mask(part) else [part.read()]
        self.lookups += [
            (copy_of(x) if x.buffer is array.buffer else x, axis + k) for k, x in enumerate(found)
        ]
        return [0] * len(found)

    def check(self, index: Index) -> None:
        """Raises if an index is out of range."""
        self.locate(index)

    def locate(self, index: Index) -> Index:
        if not self.lookups:
            return self.view.locate(index)
        end = self.first + len(self.block)
        picks = [
            _position(
                stretched(lookup, self.block).element(index[self.first : end]),
                self.array.extents[axis],
                axis,
            )
            for lookup, axis in self.lookups
        ]
        steps = (*self.view.steps, *[self.array.steps[axis] for _, axis in self.lookups])
        return self.view.view((), steps).locate((*index[: self.first], *index[end:], *picks))


def as_kind(x: Staged) -> str:
    return x.dtype.kind if type(x) is Array else as_scalar(x).dtype.kind


def get(array: Array, parts: list[Any]) -> Any:
    selection = Selection(array, parts)
    if selection.is_element:
        return marked(scalar(selection.view.read().element(()), array.dtype), is_mixed(array))
    if not selection.lookups:
        return selection.view
    buffer = array.read().buffer
    result = generate(
        selection.extents, array.dtype, lambda i: now.builder.load(buffer, selection.locate(i))
    )
    result.permuted = selection.view.ndim > 0 and (array.permuted or selection.first > 0)
    return marked(result, is_mixed(array))


def put(array: Array, parts: list[Any], value: Staged, adds: bool = False) -> None:
    """Assigns to `array[parts]`, or adds once for each time an element is picked."""
    b = now.builder
    if is_mixed(array) and not now.interpreter.frame.internal:
        needs_exact_type(array)  # an array of ints would truncate
    if type(value) is Array and not value.extents:
        value = as_scalar(value)
    mask = None
    source: Any
    if len(parts) == 1 and _is_mask(parts[0]) and parts[0].ndim and is_number(value) and not adds:
        mask, parts = parts[0].read(), [slice(None)] * parts[0].ndim
        _require_mask_shape(mask, array.extents)
    selection = Selection(array, parts)
    if type(value) is Array:
        if not selection.lookups and not adds and value.is_view(selection.view):
            return
        if selection.is_element:
            raise Raised(ValueError("setting an array element with a sequence."))
        while value.ndim > len(selection.extents) and value.extents[0] == 1:
            value = value.view(value.extents[1:], value.steps[1:])
        source = copy_of(value) if value.buffer is array.buffer else value.read()
        source = stretched_to(
            source, selection.extents, "could not broadcast input array into the target"
        )
    else:
        source = as_scalar(value)
        if source.dtype.kind == "f" and array.dtype.kind in "iu":
            require_convertible(source.node)
        elif source.flavour and source.dtype.kind == "i":
            require_room(source.node, array.dtype)
    if selection.lookups and array.buffer.attr.role == "argument":
        b.each(selection.extents, selection.check)  # NumPy writes nothing if any index is bad
    array.write()

    def visit(index: Index) -> None:
        element = source.element(index) if type(source) is Array else source.node
        element, place = converted(element, source.dtype, array.dtype), selection.locate(index)
        if mask is not None:
            element = b.apply(
                "where", mask.element(index[: mask.ndim]), element, b.load(array.buffer, place)
            )
        (b.accumulate if adds else b.store)(array.buffer, place, element)

    b.each(selection.extents, visit, array.buffer)


def require_convertible(x: Value) -> None:
    """Raises as `int(x)` does for a float that no integer here can hold."""
    b = now.builder
    require(b.apply("equal", x, x), ValueError, "cannot convert float NaN to integer")
    require(
        b.apply("less", b.apply("absolute", x), 2.0**63),
        OverflowError,
        "cannot convert {} to a 64-bit integer",
        x,
    )
