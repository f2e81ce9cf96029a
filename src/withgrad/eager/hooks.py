"""What rewritten code calls for attributes, subscripts and augmented assignment."""

from __future__ import annotations

import functools
import itertools
import operator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from withgrad.eager import labels, matrices
from withgrad.eager.builtins import class_in_pattern
from withgrad.eager.calls import call, callee, if_tracked, replace
from withgrad.eager.graph import STORE
from withgrad.eager.leaks import current
from withgrad.eager.mappings import mapping_of
from withgrad.eager.operators import OPERATORS, own_method
from withgrad.eager.promotion import current_items, unpackable, write
from withgrad.eager.recording import COMMON_OPERANDS
from withgrad.eager.rewrite import HOOK_TABLE
from withgrad.eager.tracked import Tracked, TrackedArray, holds_tracked, lift
from withgrad.foreign import has_own_rules, is_labelled, is_sparse, require_followed
from withgrad.ops import core, registry
from withgrad.ops.dispatch import is_followed, is_masked


def _inherited(kind: type, name: str) -> Any:
    """What a class holds under a name. `getattr` would run a descriptor's code."""
    for cls in kind.__mro__:
        if name in cls.__dict__:
            return cls.__dict__[name]
    return None


def _attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is not ModuleType and not isinstance(owner, Tracked):
        descriptor = _inherited(kind, name)
        if descriptor is None:
            return current(getattr(owner, name))
        if type(descriptor) is property and is_followed(descriptor.fget):
            return lift(callee(descriptor.fget)(owner))
        if is_followed(getattr(type(descriptor), "__get__", None)) and _governs(
            descriptor, owner, name
        ):
            return lift(callee(type(descriptor).__get__)(descriptor, owner, kind))
        if type(descriptor) is functools.cached_property and name not in vars(owner):
            vars(owner)[name] = callee(descriptor.func)(owner)
    elif name == "__class__":
        return callee(type)(owner)
    return current(getattr(owner, name))


def _governs(descriptor: object, owner: object, name: str) -> bool:
    """Whether the instance does not hide its class's descriptor."""
    is_hidden = name in getattr(owner, "__dict__", ()) and not hasattr(descriptor, "__set__")
    is_plain = type(owner).__getattribute__ is object.__getattribute__
    return is_plain and not is_hidden


class _Subscripts:
    """Stands in for an object in one `x[index]` or `x[index] = value`."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, index: Any) -> Any:
        owner = self.owner
        stand_in = registry.METHODS.get((type(owner), "__getitem__"))
        if stand_in is not None:
            return if_tracked(owner.__getitem__, MethodType(stand_in, owner))(index)
        return callee(type(owner).__getitem__)(owner, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        owner = self.owner
        if type(owner) is np.ndarray:
            write(owner, STORE, index, value)
        elif type(owner) is np.flatiter:
            registry.load_library()
            if holds_tracked(value):
                _Subscripts(registry.PROPERTIES["flat"](owner.base))[index] = value
            else:
                owner[index] = value
        else:
            callee(type(owner).__setitem__)(owner, index, value)

    def __delitem__(self, index: Any) -> None:
        del self.owner[index]


class _Attributes:
    """Stands in for an object in one `x.name = value` that runs Python of its class."""

    owner: Any

    def __init__(self, owner: Any) -> None:
        vars(self)["owner"] = owner

    def __setattr__(self, name: str, value: Any) -> None:
        owner = self.owner
        if type(owner).__setattr__ is not object.__setattr__:
            callee(type(owner).__setattr__)(owner, name, value)
        else:
            callee(getattr(type(owner), name).fset)(owner, value)


def _settable(x: Any, name: str) -> Any:
    kind = type(x)
    if kind.__setattr__ is not object.__setattr__:
        return _Attributes(x) if is_labelled(kind) or is_followed(kind.__setattr__) else x
    descriptor = _inherited(kind, name)
    return _Attributes(x) if type(descriptor) is property and is_followed(descriptor.fset) else x


class _BeingInitialised:
    """Stands in for a dataclass in its generated `__init__`, which has no source to rewrite."""

    owner: Any

    def __init__(self, owner: Any) -> None:
        vars(self)["owner"] = owner

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_settable(self.owner, name), name, value)

    def __post_init__(self, *args: Any) -> None:
        callee(self.owner.__post_init__)(*args)


def _generated_init(function: FunctionType, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    cls = next((c for c in type(instance).__mro__ if vars(c).get("__init__") is function), object)
    is_settable = (
        "__dataclass_params__" in vars(cls) and not vars(cls)["__dataclass_params__"].frozen
    )
    function(_BeingInitialised(instance) if is_settable else instance, *args, **kwargs)


_COMMON_CONTAINERS = frozenset([np.ndarray, TrackedArray, dict, list, tuple])


def _indexable(x: Any) -> Any:
    kind = type(x)
    if kind in _COMMON_CONTAINERS:
        return x
    if isinstance(x, Tracked) and core.is_scalar(x):
        # It has no __getitem__, or NumPy would take it for a sequence.
        return core.reshape(x, shape=())
    registry.load_library()
    return _Subscripts(x) if type(getattr(kind, "__getitem__", None)) is FunctionType else x


def _target(x: Any) -> Any:
    kind = type(x)
    if kind is np.ndarray or kind is np.flatiter:
        return _Subscripts(x)
    if kind in _COMMON_CONTAINERS:
        return x
    return _Subscripts(x) if type(getattr(kind, "__setitem__", None)) is FunctionType else x


def _update_foreign(name: str, before: Any, value: Any) -> Any:
    functions = getattr(operator, f"__{name[1:]}__"), getattr(operator, name)
    if not hasattr(before, f"__{name}__") and is_masked(type(value)):
        return OPERATORS[name[1:]](before, value)
    if not holds_tracked((before, value)) or not hasattr(before, f"__{name}__"):
        return functions[1](before, value)
    require_followed(functions[1], enumerate((type(before), type(value))))
    return labels.run("update", *functions, before, value)


def _update(name: str, before: Any, value: Any) -> Any:
    if own_method(before, name):
        return own_method(before, name)(before, value)
    if type(value) not in COMMON_OPERANDS or type(before) not in COMMON_OPERANDS:
        if is_sparse(type(before)) or is_sparse(type(value)):
            return matrices.update(name[1:], before, value)
        if has_own_rules(type(before)) or has_own_rules(type(value)):
            return _update_foreign(name, lift(before), value)
    if not hasattr(before, f"__{name}__"):
        return OPERATORS[name[1:]](lift(before), value)
    result = getattr(operator, name)(lift(before), value)
    return before if type(before) is np.ndarray else result


vars(HOOK_TABLE).update(
    OPERATORS,
    lift=current,
    unpackable=unpackable,
    each_unpackable=lambda items, shape: map(
        unpackable, current_items(items), itertools.repeat(shape)
    ),
    call=call,
    replace=replace,
    class_in_pattern=class_in_pattern,
    callee=callee,
    attribute=_attribute,
    indexable=_indexable,
    iterable=current_items,
    target=_target,
    settable=_settable,
    generated_init=_generated_init,
    update=_update,
    index=np.s_,
    mapping=mapping_of,
)
