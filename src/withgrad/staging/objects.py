"""Python's protocols on staged values: attributes, items, operators and truth."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir.nodes import BOOL, Value
from withgrad.ops import core, registry
from withgrad.ops.overloaded import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from withgrad.source import is_opaque
from withgrad.staging import arithmetic, arrays, indexing, iteration, lists, prelude
from withgrad.staging.branches import distribute
from withgrad.staging.context import NeedsKnownValue, Raised, now, require
from withgrad.staging.frames import Bound, Closure
from withgrad.staging.heap import state_of
from withgrad.staging.host import adopt, deferred, is_static, natively
from withgrad.staging.values import (
    UNBOUND,
    Array,
    Deferred,
    Dynamic,
    Either,
    Rng,
    Scalar,
    as_index,
    as_scalar,
    boolean,
    integer,
    is_number,
    python_type,
)

_UFUNCS = BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_UNROLLS_FOR_INDEX = 16
CONTAINERS = (list, dict, set)


def call(function: Any, *args: Any, **kwargs: Any) -> Any:
    return now.interpreter.call(function, args, kwargs)


def bound_value(value: Any, error: type[BaseException], message: str) -> Any:
    """A variable's or entry's value, raising where it has none."""
    if value is UNBOUND:
        raise Raised(error(message))
    if type(value) is not Either or not any(option is UNBOUND for option in value.options):
        return value
    position = next(k for k, option in enumerate(value.options) if option is UNBOUND)
    require(now.builder.apply("not_equal", value.tag, position), error, lambda: message)
    others = [option for option in value.options if option is not UNBOUND]
    return (
        others[0]
        if len(others) == 1
        else Either(value.tag, [others[0] if o is UNBOUND else o for o in value.options])
    )


def special_method(x: Any, name: str) -> Any:
    """A method, such as `__add__`, that the user's own class defines."""
    found = None if isinstance(x, Dynamic | Closure | Bound) else getattr(type(x), name, None)
    if (
        type(found) is FunctionType
        and not is_opaque(found)
        and found.__code__.co_filename != "<string>"
    ):
        return Bound(found, x)
    return None


def to_array(x: Any) -> Any:
    """A number or an `Array`, as NumPy would make of the value."""
    if is_number(x) or type(x) is Array:
        return x
    if type(x) is Either:
        return distribute(to_array, x)
    stored = lists.stored_of(x)
    if stored:
        if len(stored.columns) == 1 and not isinstance(stored.kind, lists.Record):
            return arrays.copy_of(stored.column(0))
        return call(prelude.array_of_rows, x)
    if id(x) in now.inputs.paths and not isinstance(x, list) and hasattr(x, "__array__"):
        return converted_outside(x, np.asarray)
    if is_static(x):
        return adopt(natively(np.array, x))
    if type(x) is iteration.Range:
        return call(np.arange, x.start, x.stop, x.step)
    if not isinstance(x, list | tuple):
        raise CompileError(f"a {python_type(x).__name__} cannot be made into an array")
    return arrays.stack([to_array(item) for item in x])


def converted_outside(x: Any, convert: Callable[[Any], Any]) -> Any:
    """`convert(x)` of one of the caller's objects, done afresh before each call."""
    inputs = now.inputs
    result = inputs.load(
        natively(convert, x), inputs.step("{}({})", inputs.constant(convert), inputs.paths[id(x)])
    )
    if isinstance(result, np.ndarray):
        raise CompileError(
            f"compiled code does not support {result.dtype} data", "convert it with astype first"
        )
    return result


def refuse_foreign(x: Any) -> None:
    if id(x) in now.inputs.paths and not isinstance(x, (Dynamic, *CONTAINERS)):
        name = f"{x.dtype} array" if type(x) is np.ndarray else type(x).__name__
        raise CompileError(
            f"compiled code cannot do this with a {name}",
            "pass a plain array of real numbers instead, such as np.asarray(x, float) or x.to_numpy()",
        )


# Attributes


def get_attribute(x: Any, name: str) -> Any:
    found = distribute(lambda owner: find_attribute(owner, name), x)
    return bound_value(
        found, AttributeError, f"'{python_type(x).__name__}' object has no attribute '{name}'"
    )


def _array_attribute(x: Any, name: str) -> Any:
    if name in ("shape", "ndim", "size", "dtype"):
        return getattr(x, name)
    if name in registry.PROPERTIES:
        return call(registry.PROPERTIES[name], x)
    if (np.ndarray, name) in registry.METHODS:
        return Bound(registry.METHODS[np.ndarray, name], x)
    if name == "is_integer":
        return Bound(prelude.is_integer, x)
    if hasattr(python_type(x), name):
        raise CompileError(
            f"compiled code does not support the attribute `{name}` of a {python_type(x).__name__}"
        )
    return UNBOUND


def find_attribute(x: Any, name: str) -> Any:
    kind = python_type(x)
    if name == "__class__":
        return kind
    if type(x) in (Scalar, Array) or (
        isinstance(x, np.number | np.bool_) and (np.ndarray, name) in registry.METHODS
    ):
        return _array_attribute(x, name)
    if (kind, name) in registry.METHODS:
        return Bound(registry.METHODS[kind, name], x)
    if type(x) is Super:
        return _from_class(x.instance, name, x.classes)
    if type(x) is Deferred and kind is str:
        return Bound(getattr(str, name), x)
    if isinstance(x, Dynamic) and type(x) is not iteration.Range:
        raise CompileError(
            f"compiled code does not support the attribute `{name}` of a {kind.__name__}"
        )
    if kind in (list, dict, set, tuple, str) or (
        isinstance(x, CONTAINERS) and kind.__module__ == "collections"
    ):
        return Bound(getattr(kind, name), x) if hasattr(kind, name) else UNBOUND
    inherited = next((vars(cls)[name] for cls in kind.__mro__ if name in vars(cls)), None)
    if isinstance(inherited, property | functools.cached_property):
        getter: Any = getattr(inherited, "fget", None) or inherited.func  # type: ignore[union-attr]
        if type(getter) is FunctionType and not is_opaque(getter):
            return call(getter, x)
    if id(x) in now.heap.births or isinstance(x, tuple):
        state = {} if isinstance(x, tuple) else state_of(x)
        return state[name] if name in state else _from_class(x, name, kind.__mro__)
    outside = isinstance(x, type | ModuleType | FunctionType)
    path = now.inputs.path_of(x) if outside else now.inputs.paths.get(id(x))
    if path is None:
        return adopt(getattr(x, name, UNBOUND))
    if name == "to_numpy":
        return Bound(np.asarray, x)
    return now.inputs.attribute(x, name, path).value


def _from_class(x: Any, name: str, classes: tuple[type, ...]) -> Any:
    owner = next((cls for cls in classes if name in vars(cls)), None)
    if owner is None:
        fallback = special_method(x, "__getattr__")
        return call(fallback, name) if fallback else UNBOUND
    raw = vars(owner)[name]
    if isinstance(raw, property):
        return call(raw.fget, x)
    if isinstance(raw, FunctionType) or owner is object:
        return Bound(find_attribute(owner, name), x)
    if hasattr(raw, "__get__") and not isinstance(raw, staticmethod | classmethod):
        return UNBOUND if type(raw) is MemberDescriptorType else natively(raw.__get__, x)
    return find_attribute(owner, name)


class Super:
    def __init__(self, cls: type, instance: Any) -> None:
        order = type(instance).__mro__
        self.instance, self.classes = instance, order[order.index(cls) + 1 :]


def set_attribute(x: Any, name: str, value: Any) -> None:
    inherited = getattr(type(x), name, None)
    if type(x) is Either:
        distribute(lambda owner: set_attribute(owner, name, value), x)
    elif (
        isinstance(inherited, property)
        and inherited.fset is not None
        and not isinstance(x, Dynamic)
    ):
        call(inherited.fset, x, value)
    elif special_method(x, "__setattr__"):
        call(special_method(x, "__setattr__"), name, value)
    elif dataclasses.is_dataclass(x) and x.__dataclass_params__.frozen:  # type: ignore[union-attr]
        raise Raised(dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}"))
    else:
        store_attribute(x, name, value)


def store_attribute(x: Any, name: str, value: Any) -> None:
    if id(x) in now.heap.births and not isinstance(x, CONTAINERS):
        now.heap.change(x)
        natively(object.__setattr__, x, name, value)
    elif id(x) in now.inputs.paths and not isinstance(x, Dynamic):
        now.inputs.attribute(x, name, now.inputs.paths[id(x)]).set(value)
    else:
        raise CompileError(
            f"compiled code cannot set the attribute `{name}` of a {python_type(x).__name__}"
        )


# Items


def index_parts(index: Any) -> list[Any]:
    def part(x: Any) -> Any:
        if x is None or x is Ellipsis or type(x) is slice:
            return x
        return arrays.empty((0,), np.intp) if isinstance(x, list) and not x else to_array(x)

    return [part(x) for x in (index if isinstance(index, tuple) else (index,))]


def _is_moving(index: Any) -> bool:
    return type(index) in (Scalar, Array)


def _prefer_unrolling(items: Any) -> None:
    """A short loop over a list is better unrolled than given a copy of the list."""
    if not lists.stored_of(items) and any(
        type(n) is int and n <= _UNROLLS_FOR_INDEX for n in now.interpreter.loop_counts
    ):
        raise NeedsKnownValue("a list is indexed by a value known only at run time")


def get_item(x: Any, index: Any) -> Any:
    if Either in (type(x), type(index)):
        return distribute(get_item, x, index)
    if type(x) in (Array, Scalar):
        return indexing.get(arrays.as_array(x), index_parts(index))
    if special_method(x, "__getitem__"):
        return call(special_method(x, "__getitem__"), index)
    if type(x) is iteration.Range or (type(x) is range and _is_moving(index)):
        items = iteration.items_of(x)
        return items.get(
            indexing.checked_position(as_index(index), items.count, "range index out of range")
        )
    if isinstance(x, list | tuple) and (lists.stored_of(x) or not is_static(index)):
        return _item_of_sequence(x, index)
    if isinstance(x, dict):
        return _item_of_dict(x, index)
    if type(x).__module__.startswith("pandas") and isinstance(index, str):
        return converted_outside(x, operator.itemgetter(index))
    if type(x).__name__ == "IndexExpression":
        return index
    refuse_foreign(x)
    found = natively(operator.getitem, x, index)
    return (
        now.heap.born(found)
        if type(index) is slice and type(found) is list
        else adopt(found, False)
    )


def _item_of_sequence(x: Any, index: Any) -> Any:
    if type(index) is slice:
        if type(x) is not list:
            _prefer_unrolling(x)
            raise NeedsKnownValue(
                "a tuple is sliced at a position known only at run time", "use an array"
            )
        start, step, count = indexing.slice_range(index, lists.length(x))
        b = now.builder
        return iteration.collect(
            iteration.Items(
                count, lambda i: lists.get(x, integer(b.add(start, b.multiply(i, step))))
            )
        )
    _prefer_unrolling(x)
    if lists.stored_of(x) or all(map(is_number, x)) and len(x) > 2:
        return lists.get(x if type(x) is list else now.heap.born(list(x)), index)
    if (
        type(x) is list
        and len(x) > 4
        and all(type(item) is Array and item.extents == x[0].extents for item in x)
    ):
        return lists.get(x, index)
    if len(x) > 2 * _UNROLLS_FOR_INDEX:
        return lists.get(x if type(x) is list else now.heap.born(list(x)), index)
    position = indexing.checked_position(
        as_index(index), len(x), f"{type(x).__name__} index out of range"
    )
    return distribute(lambda item: item, Either(position, list(x)))


def _item_of_dict(x: dict[Any, Any], key: Any) -> Any:
    if type(key) is Scalar:
        _prefer_unrolling(x)
        return call(prelude.look_up, x, key)
    if natively(operator.contains, x, key) or getattr(x, "default_factory", None) is None:
        return bound_value(adopt(natively(operator.getitem, x, key), False), KeyError, repr(key))
    set_item(x, key, call(x.default_factory))  # type: ignore[attr-defined]
    return x[key]


def set_item(x: Any, index: Any, value: Any) -> None:
    if Either in (type(x), type(index)) or (type(x) is Array and type(value) is Either):
        distribute(set_item, x, index, value)
    elif type(x) is Array:
        indexing.put(x, index_parts(index), to_array(value))
    elif special_method(x, "__setitem__"):
        call(special_method(x, "__setitem__"), index, value)
    elif type(x) is list and type(index) is not slice and (lists.stored_of(x) or _is_moving(index)):
        _prefer_unrolling(x)
        lists.put(x, index, value)
    else:
        change_natively(
            x, operator.setitem, index, iteration.unpack(value) if type(index) is slice else value
        )


def change_natively(x: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    refuse_foreign(x)
    if isinstance(x, CONTAINERS):
        if lists.stored_of(x):
            raise NeedsKnownValue(
                "this change to a list whose length depends on the data is not supported"
            )
        lists.changed(x)
    return natively(function, x, *args, **kwargs)


def iterable(x: Any) -> Any:
    """What to run through, for anything that is not a plain sequence."""
    if special_method(x, "__iter__"):
        return call(special_method(x, "__iter__"))
    refuse_foreign(x)
    require_all_keys(x)
    return natively(iter, x)


def require_all_keys(x: Any) -> None:
    if isinstance(x, dict) and any(
        type(v) is Either and any(o is UNBOUND for o in v.options) for v in x.values()
    ):
        raise NeedsKnownValue(
            "which keys a dict has depends on the data", "give it every key at the start"
        )


def length(x: Any) -> Any:
    if type(x) is Array and x.extents:
        return integer(x.extents[0])
    if type(x) is list or type(x) is iteration.Range:
        return integer(lists.length(x) if type(x) is list else iteration.items_of(x).count)
    if special_method(x, "__len__"):
        return call(special_method(x, "__len__"))
    if type(x) in (Scalar, Array):
        raise Raised(TypeError("len() of unsized object"))
    if id(x) in now.inputs.paths and not isinstance(x, CONTAINERS):
        return converted_outside(x, len)
    require_all_keys(x)
    return natively(len, x)


# Operators


def truth(x: Any) -> Value:
    b = now.builder
    if type(x) is bool:
        return x
    if type(x) is Either:
        return as_scalar(distribute(lambda option: boolean(truth(option)), x)).node
    if type(x) is Array:
        ambiguous = "The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()"
        require(b.apply("equal", b.product(x.extents), 1), ValueError, ambiguous)
        return b.convert(x.read().element((0,) * x.ndim), BOOL)
    if type(x) is Scalar:
        return b.convert(x.node, BOOL)
    if special_method(x, "__bool__"):
        return truth(call(special_method(x, "__bool__")))
    if isinstance(x, list | dict | iteration.Range) or special_method(x, "__len__"):
        return truth(length(x))
    return type(x) is Rng or natively(bool, x)


def operate(name: str, *operands: Any) -> Any:
    """A Python operator, by the name of its method."""
    kinds = set(map(type, operands))
    if Either in kinds:
        return distribute(functools.partial(operate, name), *operands)
    if not kinds <= {Scalar, Array, int, float}:
        result = _on_objects(name, operands)
        if result is not NotImplemented:
            return result
    if Scalar not in kinds and Array not in kinds:
        return adopt(natively(getattr(operator, f"__{name}__"), *operands))
    if name == "matmul":
        return call(core.matmul, *operands)
    return arithmetic.operate(_UFUNCS[name], [to_array(x) for x in operands])


def _on_objects(name: str, operands: tuple[Any, ...]) -> Any:
    x, y = operands[0], operands[-1]
    for own, other, method in ((x, operands[1:], name), (y, (x,), _MIRRORED.get(name, "r" + name))):
        found = special_method(own, f"__{method}__")
        result = call(found, *other) if found else NotImplemented
        if result is not NotImplemented:
            return result
    for operand in operands:
        refuse_foreign(operand)
    kinds = [python_type(operand) for operand in operands]
    numeric = [is_number(v) or type(v) is Array for v in operands]
    if kinds[0] is str and name in ("mod", "add", "mul") and not is_static(operands):
        return deferred(str, getattr(operator, name), operands)
    if (
        any(numeric)
        and name in ("eq", "ne")
        and not all(n or isinstance(v, list | tuple) for n, v in zip(numeric, operands))
    ):
        return name == "ne"
    if isinstance(x, list | tuple) and isinstance(y, list | tuple) and not is_static(operands):
        if name in _MIRRORED and isinstance(x, list) == isinstance(y, list):
            return call(prelude.compare_sequences, getattr(operator, name), x, y)
        if name == "add" and (lists.stored_of(x) or lists.stored_of(y)):
            return call(prelude.joined, x, y)
    if name == "mul" and Array not in map(type, operands) and {list, tuple} & set(kinds):
        items, count = (x, y) if isinstance(x, list | tuple) else (y, x)
        if type(count) is Scalar or lists.stored_of(items):
            return call(prelude.repeated, items, count)
    if any(type(v) in (Scalar, Array) for v in operands) and not all(
        n or isinstance(v, list | tuple | range | complex) for n, v in zip(numeric, operands)
    ):
        raise Raised(
            TypeError(
                f"unsupported operand type(s): {' and '.join(repr(k.__name__) for k in kinds)}"
            )
        )
    return NotImplemented


def update(name: str, x: Any, y: Any) -> Any:
    """`x op= y`."""
    if Either in (type(x), type(y)):
        return distribute(functools.partial(update, name), x, y)
    if type(x) is Array:
        result = operate(name, x, y)
        if not np.can_cast(result.dtype, x.dtype, "same_kind"):
            raise Raised(
                TypeError(
                    f"Cannot cast the output from {result.dtype!r} to {x.dtype!r} with casting rule 'same_kind'"
                )
            )
        if result.ndim > x.ndim:
            raise Raised(ValueError("non-broadcastable output operand"))
        indexing.put(x, [Ellipsis], result)
        return x
    if special_method(x, f"__i{name}__"):
        return call(special_method(x, f"__i{name}__"), y)
    if type(x) is list and name == "add":
        call(prelude.extend, x, y)
        return x
    if isinstance(x, CONTAINERS):
        return change_natively(x, getattr(operator, f"__i{name}__"), y)
    return operate(name, x, y)


def contains(container: Any, item: Any) -> Any:
    if Either in (type(container), type(item)):
        return distribute(contains, container, item)
    if special_method(container, "__contains__"):
        return call(special_method(container, "__contains__"), item)
    if type(container) is Array:
        return call(np.any, operate("eq", container, item))
    if isinstance(container, dict) and is_static(item):
        return distribute(lambda value: value is not UNBOUND, container.get(item, UNBOUND))
    if is_static((container, item)):
        return natively(operator.contains, container, item)
    return call(prelude.contains, container, item)


def is_same(x: Any, y: Any) -> Any:
    if Either in (type(x), type(y)):
        return distribute(is_same, x, y)
    if python_type(x) is bool and python_type(y) is bool:
        return operate("eq", x, y)
    if type(x) is Array and type(y) is Array and x is not y:
        now.builder.emit("note", (x.buffer, y.buffer), attr="differ")
    return x is y


def negate(x: Any) -> Any:
    return boolean(now.builder.apply("invert", truth(x)))
