"""Reading and setting attributes of staged values."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import logging
import operator
from collections import OrderedDict
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.foreign import is_pandas
from withgrad.ops import registry
from withgrad.ops.dispatch import is_followed, is_masked, python_inside
from withgrad.staging import prelude
from withgrad.staging.boundary import interpreted, labelled
from withgrad.staging.context import Raised, now
from withgrad.staging.control.branches import distribute
from withgrad.staging.control.merging import may_be_unbound
from withgrad.staging.heap import Variable, state_of
from withgrad.staging.interpreter.frames import Bound, Closure
from withgrad.staging.interpreter.known import adopt, natively
from withgrad.staging.interpreter.objects import (
    CONTAINERS,
    bound_value,
    call,
    class_member,
    follows_accessors,
    special_method,
)
from withgrad.staging.numeric import complex_values
from withgrad.staging.numeric.flags import Flags
from withgrad.staging.values import (
    UNBOUND,
    Array,
    Complex,
    Deferred,
    Dynamic,
    Either,
    Held,
    Range,
    Scalar,
    is_inert,
    is_mixed,
    needs_exact_type,
    python_type,
)

# The other methods of an `OrderedDict` call those of its subclass.
_OF_ONE_ENTRY = ("__init__", "__setitem__", "__delitem__", "keys", "move_to_end")
_GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller, functools.partial)


def get_attribute(x: Any, name: str) -> Any:
    found = distribute(lambda owner: find_attribute(owner, name), x)
    return bound_value(
        found, AttributeError, f"'{python_type(x).__name__}' object has no attribute '{name}'"
    )


def _array_attribute(x: Any, name: str) -> Any:
    if name in ("shape", "ndim", "size", "dtype"):
        if name == "dtype" and is_mixed(x) and not now.interpreter.frame.internal:
            needs_exact_type(x)
        return getattr(x, name)
    if type(x) is Complex and name in ("real", "imag"):
        return complex_values.part(x, name)
    if type(x) is Array and name in ("flags", "setflags"):
        return Flags(x) if name == "flags" else Bound(np.ndarray.setflags, x)
    if name in registry.PROPERTIES:
        return call(registry.PROPERTIES[name], x)
    if (np.ndarray, name) in registry.METHODS:
        return Bound(registry.METHODS[np.ndarray, name], x)
    if name == "tobytes" and type(x) is Array and x.buffer.attr.role == "argument":
        return Bound(np.ndarray.tobytes, x)
    if name == "__array__":
        return Bound(np.asarray, x)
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
    kind = type(x) if is_masked(kind) else kind
    if isinstance(x, tuple) and hasattr(kind, "n_fields"):  # as `sys.float_info`
        return getattr(x, name, UNBOUND)
    if type(x) in (Scalar, Array, Complex) or (
        isinstance(x, np.number | np.bool_) and (np.ndarray, name) in registry.METHODS
    ):
        return _array_attribute(x, name)
    if type(x) is Flags:
        return x.get(name)
    if type(x) is Held:
        if inspect.isroutine(getattr(kind, name, None)):
            return Bound(getattr(kind, name), x)
        return now.interpreter.compute(getattr, x, name)
    if (kind, name) in registry.METHODS and not is_inert(x):
        return Bound(registry.METHODS[kind, name], x)
    if isinstance(x, prelude.StandIn):
        return _of_stand_in(x, name)
    if type(x) is Closure:
        return x.attribute(name).value
    if type(x) is Super:
        return _from_class(x.instance, name, x.classes)
    if type(x) is Deferred and kind is str:
        return Bound(getattr(str, name), x)
    if isinstance(x, Dynamic) and type(x) is not Range:
        raise CompileError(
            f"compiled code does not support the attribute `{name}` of a {kind.__name__}"
        )
    if kind in (list, dict, set, tuple, str) or (
        isinstance(x, CONTAINERS) and kind.__module__ == "collections"
    ):
        if not callable(getattr(kind, name, None)):
            return getattr(x, name, UNBOUND)
        return Bound(getattr(kind, name), x)
    inherited = next((vars(cls)[name] for cls in kind.__mro__ if name in vars(cls)), None)
    if isinstance(inherited, property) and is_followed(inherited.fget):
        return call(_function_in(kind, name, "fget"), x)
    if isinstance(inherited, property) and type(inherited.fget) in _GETTERS:
        if follows_accessors():
            return call(_function_in(kind, name, "fget"), x)
    if isinstance(inherited, functools.cached_property) and is_followed(inherited.func):
        return _cached(x, name)
    is_made_here = id(x) in now.heap.births
    if is_followed(getattr(type(inherited), "__get__", None)):
        is_hidden = not hasattr(inherited, "__set__") and name in getattr(x, "__dict__", ())
        if not is_hidden and (is_made_here or follows_accessors()):
            return call(type(inherited).__get__, _member(kind, name), x, kind)  # type: ignore[union-attr]
    if not is_made_here and id(x) in now.inputs.paths and type(inherited) is FunctionType:
        if (
            python_inside(inherited)
            and _is_abstract(inherited)
            and name not in getattr(x, "__dict__", ())
        ):
            return Bound(inherited, x)
    if name == "__dict__" and is_made_here and type(x).__dictoffset__:
        return now.heap.namespace_of(x)
    if is_made_here or isinstance(x, tuple):
        state = getattr(x, "__dict__", {}) if isinstance(x, tuple | dict) else state_of(x)
        return state[name] if name in state else _from_class(x, name, kind.__mro__)
    outside = isinstance(x, type | ModuleType | FunctionType)
    path = now.inputs.path_of(x) if outside else now.inputs.paths.get(id(x))
    if path is None:
        return _of_constant(x, name)
    if labelled.has_method(x, name):
        return Bound(labelled.method_named(name), x)
    if labelled.is_callers(x) and name == "values":
        return labelled.values_of(x)
    return _of_callers(x, name, path)


def _of_constant(x: Any, name: str) -> Any:
    """An attribute of a constant, which may yet lead to the caller's things."""
    if isinstance(x, enum.Enum) and name in vars(x) and not name.startswith("_"):
        if now.inputs.path_of(type(x)):
            return now.inputs.attribute(x, name, now.inputs.constant(x)).value
    if isinstance(x, BaseException) and name in vars(x) and _reads_outside(type(x).__init__):
        raise CompileError(
            f"`{name}` of a {type(x).__name__} may depend on variables that its `__init__` reads",
            "pass them to it",
        )
    found = getattr(x, name, UNBOUND)
    is_default = type(x) in (inspect.Parameter, dataclasses.Field) and name == "default"
    is_missing = found is dataclasses.MISSING
    return now.inputs.default(found) if is_default and not is_missing else adopt(found)


def _reads_outside(function: Any) -> bool:
    if not is_followed(function):
        return False
    used = inspect.getclosurevars(function)
    return not all(isinstance(x, type) for x in (*used.nonlocals.values(), *used.globals.values()))


def _namespace(x: Any, name: str, path: str) -> Any:
    """The `__dict__` of one of the caller's objects, if the program uses it and it holds `name`."""
    is_used = now.inputs.names.get(path, path) in now.plan.namespaces
    if not is_used or inspect.isdatadescriptor(inspect.getattr_static(type(x), name, None)):
        return None
    return now.inputs.attribute(x, "__dict__", path).value


def _of_callers(x: Any, name: str, path: str) -> Any:
    inputs, kind = now.inputs, type(x)
    if name == "__dict__" and isinstance(x, ModuleType):
        return call(prelude.Namespace, x)
    if name == "__dict__" and not isinstance(x, type) and hasattr(x, name):
        if inputs.names.get(path, path) not in now.plan.namespaces:
            now.plan.namespaces.add(inputs.names.get(path, path))
            now.plan.revise()
    if is_followed(kind.__getattribute__) and follows_accessors():
        raise CompileError(
            f"a {kind.__name__} has its own `__getattribute__`, and the inputs are changed",
            "pass the attribute's value in",
        )
    namespace, real = _namespace(x, name, path), getattr(x, "__dict__", ())
    is_own = name in real or (id(x), name) in inputs.changed_attributes
    if namespace is not None and (name in namespace or is_own):
        found = namespace.get(name, UNBOUND)
        has_default = hasattr(kind, name) or hasattr(kind, "__getattr__")
        if has_default and may_be_unbound(found):
            raise CompileError(f"whether a {kind.__name__} has its own `{name}` is not known")
        return found
    fallback = special_method(x, "__getattr__")
    if fallback and not (is_own or hasattr(kind, name)) and follows_accessors():
        inputs.guard(f"{inputs.constant(name)} not in getattr({path}, '__dict__', ())")
        inputs.missing_attributes.add((id(x), name))
        return _or_unbound(fallback, name)
    if isinstance(x, logging.Logger | logging.Handler) and name == "level":
        return interpreted.call(getattr, (x, name), {}, False, 0)  # `setLevel` is run in its turn
    if inputs.ran_accessors and not is_own and (id(x), name) not in inputs.places:
        _require_steady(x, name)
    return inputs.attribute(x, name, path).value


def _require_steady(x: Any, name: str) -> None:
    """An attribute that the caller's code computes is read once for a whole call."""
    first, second = getattr(x, name, None), getattr(x, name, None)
    is_numeric = isinstance(first, float | np.number | np.ndarray) and first is not second
    if is_numeric and np.asarray(first).tobytes() != np.asarray(second).tobytes():
        raise CompileError(
            f"`{name}` of a {type(x).__name__} is different each time it is read",
            "make it a method or a property",
        )


def _or_unbound(fallback: Any, name: str) -> Any:
    try:
        return call(fallback, name)
    except Raised as raised:
        if python_type(raised.exception) is not AttributeError:
            raise
        return UNBOUND


def _is_abstract(method: FunctionType) -> bool:
    """Whether it is one that `collections` spells in a class's other methods."""
    return method.__module__.startswith("collections")


def _member(cls: type, name: str) -> Any:
    """What a class holds under a name, before any descriptor has its say."""
    owner = next(base for base in cls.__mro__ if name in vars(base))
    return now.inputs.load(vars(owner)[name], now.inputs.constant(vars(owner)[name]))


def _function_in(cls: type, name: str, part: str) -> Any:
    """The function behind a property, guarded against being redefined."""
    return find_attribute(class_member(cls, name), part)


def _cached(x: Any, name: str) -> Any:
    """A `functools.cached_property`."""
    inputs, entry = now.inputs, None
    if id(x) in now.heap.births:
        namespace = now.heap.namespace_of(x)
    elif (namespace := _namespace(x, name, inputs.paths[id(x)])) is None:
        entry = _cache_entry(x, name)

    def fill(value: Any) -> Any:
        if value is UNBOUND:
            value = call(_function_in(type(x), name, "func"), x)
        return value

    value = distribute(fill, entry.value if entry else namespace.get(name, UNBOUND))
    if entry:
        entry.set(value)
    else:
        now.heap.record(namespace)
        namespace[name] = value
    return value


def _cache_entry(x: Any, name: str) -> Variable:
    return now.inputs.entry(vars(x), name, now.inputs.step("vars({})", now.inputs.paths[id(x)]))


def _of_stand_in(x: Any, name: str) -> Any:
    found = vars(x)[name] if name in vars(x) else _from_class(x, name, type(x).__mro__)
    if found is UNBOUND and (hasattr(x.stands_for, name) or is_pandas(type(x))):
        raise CompileError(
            f"compiled code does not support `{name}` of this {x.stands_for.__name__}",
            x.way_out,
        )
    return found


def _from_class(x: Any, name: str, classes: tuple[type, ...]) -> Any:
    owner = next((cls for cls in classes if name in vars(cls)), None)
    if owner is None:
        fallback = special_method(x, "__getattr__")
        if is_masked(type(x)) and hasattr(python_type(x), name):
            raise CompileError(f"withgrad does not support `{name}` of a computed MaskedArray")
        return _or_unbound(fallback, name) if fallback else UNBOUND
    raw = vars(owner)[name]
    if isinstance(raw, property):
        return call(raw.fget, x)
    if name == "__new__":
        return getattr(owner, name)
    if isinstance(raw, classmethod):
        return Bound(
            find_attribute(_member(owner, name), "__func__"), x if isinstance(x, type) else type(x)
        )
    if (
        isinstance(raw, FunctionType)
        or owner is object
        or (owner in (dict, type) and callable(raw))
        or (owner is OrderedDict and name in _OF_ONE_ENTRY)
    ):
        if owner is type:
            return Bound(raw, x)
        return Bound(find_attribute(owner, name), x)
    if hasattr(raw, "__get__") and not isinstance(raw, staticmethod | classmethod):
        return UNBOUND if type(raw) is MemberDescriptorType else natively(raw.__get__, x)
    for subclass in classes[: classes.index(owner)]:
        if path := now.inputs.path_of(subclass):
            now.inputs.guard(f"{now.inputs.constant(name)} not in vars({path})")
    return find_attribute(owner, name)


class Super:
    def __init__(self, cls: type, instance: Any) -> None:
        is_subclass = isinstance(instance, type) and issubclass(instance, cls)
        order = (instance if is_subclass else type(instance)).__mro__
        self.instance, self.classes = instance, order[order.index(cls) + 1 :]


def set_attribute(x: Any, name: str, value: Any) -> None:
    inherited = getattr(type(x), name, None)
    if type(x) is Either:
        distribute(lambda owner: set_attribute(owner, name, value), x)
    elif type(x) is Complex and type(x.real) is Array and name in ("real", "imag"):
        call(operator.setitem, getattr(x, name), ..., value)
    elif type(x) is Flags:
        x.set(name, value)
    elif type(x) is Closure:
        x.attribute(name).set(value)
    elif (
        isinstance(inherited, property)
        and inherited.fset is not None
        and not isinstance(x, Dynamic)
    ):
        call(inherited.fset, x, value)
    elif special_method(x, "__setattr__"):
        call(special_method(x, "__setattr__"), name, value)
    elif type(x) in (Scalar, Array) and not hasattr(python_type(x), name):
        raise Raised(
            AttributeError(f"'{python_type(x).__name__}' object has no attribute '{name}'")
        )
    elif is_followed(
        getattr(type(raw := inspect.getattr_static(type(x), name, None)), "__set__", None)
    ):
        call(type(raw).__set__, _member(type(x), name), x, value)
    elif dataclasses.is_dataclass(x) and x.__dataclass_params__.frozen:  # type: ignore[union-attr]
        raise Raised(dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}"))
    else:
        store_attribute(x, name, value)


def delete_attribute(x: Any, name: str) -> None:
    is_plain = type(x).__delattr__ is object.__delattr__ and not isinstance(x, CONTAINERS)
    if not (id(x) in now.heap.births and is_plain) or hasattr(type(x), name):
        raise CompileError("this attribute cannot be deleted in compiled code", "set it to None")
    get_attribute(x, name)
    now.heap.change(x)
    natively(delattr, x, name)


def _store_in_callers(x: Any, name: str, value: Any, path: str) -> None:
    inputs = now.inputs
    if isinstance(x, type):
        inputs.set_on_classes.add((x, name))
        inputs.require_no_inherited_change()
    if getattr(x, "__dict__", None) is x:
        raise CompileError(f"compiled code cannot change this {type(x).__name__}", "use a dict")
    is_new_to_class = isinstance(x, type) and name not in vars(x)
    if is_new_to_class or name == "__dict__" or (id(x), name) in inputs.missing_attributes:
        if not _is_set_for_good(x, name):
            raise CompileError(f"compiled code cannot add `{name}` to this {type(x).__name__}")
    inputs.changed_attributes.add((id(x), name))
    namespace = _namespace(x, name, path)
    if namespace is not None:
        call(operator.setitem, namespace, name, value)
    elif isinstance(getattr(type(x), name, None), functools.cached_property):
        _cache_entry(x, name).set(value)
    else:
        inputs.attribute(x, name, path).set(value)


def _is_set_for_good(x: Any, name: str) -> bool:
    """Whether what `__getattr__` gave can be replaced: no earlier read is still to come."""
    return (id(x), name) in now.inputs.missing_attributes and not now.heap.regions


def store_attribute(x: Any, name: str, value: Any) -> None:
    if isinstance(x, type | ModuleType):
        now.inputs.path_of(x)
    if id(x) in now.heap.births and not isinstance(x, list | set):
        if name == "__dict__" and not (type(value) is dict and now.heap.is_unique(value)):
            raise CompileError("`__dict__` can be set only to a new dict", "use its `update`")
        now.heap.change(x)
        natively(object.__setattr__, x, name, value)
        if name == "__dict__":
            now.heap.namespace_of(x)
    elif (
        id(x) in now.inputs.paths
        and not (isinstance(x, CONTAINERS) and id(x) in now.heap.births)
        and not (isinstance(x, Dynamic) or labelled.is_callers(x))
    ):
        _store_in_callers(x, name, value, now.inputs.paths[id(x)])
    else:
        raise CompileError(
            f"compiled code cannot set the attribute `{name}` of a {python_type(x).__name__}"
        )
