"""NumPy's hooks on tracked values, answered from the library. These work without rewriting."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from withgrad.eager.calls import call, load_library
from withgrad.eager.tracked import WOULD_DROP, Tracked, promoted
from withgrad.ops import registry
from withgrad.ops.elementwise import BY_FUNCTION
from withgrad.trees import leaves, tree_map


def ufunc_call(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: Any) -> Any:
    load_library()
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    targets = inputs[:1] if method == "at" else kwargs.get("out", ())
    into_plain = any(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in targets)
    if into_plain and promoted.get() is None:
        return _on_plain_values(function, inputs, kwargs, WOULD_DROP.format("array"))
    if method == "__call__" and (ufunc in BY_FUNCTION or kwargs):
        function = ufunc.__call__
    elif "out" in kwargs:
        (kwargs["out"],) = targets
    return function_call(function, inputs, kwargs)


def function_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    load_library()
    stand_in = registry.substitute(function)
    if stand_in is not None:
        return call(stand_in, *args, **kwargs)
    refusal = (
        f"withgrad cannot differentiate {getattr(function, '__name__', function)}. Give it a "
        "derivative with wg.custom_gradient, or pass it wg.value_of(x) if none is needed"
    )
    return _on_plain_values(function, args, kwargs, refusal)


def _on_plain_values(function: Any, args: Any, kwargs: Any, refusal: str) -> Any:
    """After their block, tracked values convert like plain ones."""
    tracked = [x for x in leaves((args, kwargs)) if isinstance(x, Tracked)]
    if not tracked or any(x.is_open for x in tracked):
        raise TypeError(refusal)
    args, kwargs = tree_map(
        lambda x: x.escape("array") if isinstance(x, Tracked) else x, (args, kwargs)
    )
    return function(*args, **kwargs)


def _attribute(name: str, x: Tracked) -> Any:
    load_library()
    if name in registry.PROPERTIES:
        return call(registry.PROPERTIES[name], x)
    if (np.ndarray, name) in registry.METHODS:
        return functools.partial(call, registry.METHODS[np.ndarray, name], x)
    found = getattr(x.example, name)
    if name in ("is_integer", "strides"):
        return found
    if x.is_open:
        raise TypeError(f"withgrad cannot differentiate the array attribute `{name}`")
    return getattr(x.escape("array"), name)


# Properties, because a `__getattr__` would slow down every other attribute of a tracked value.
for _name in {*dir(np.ndarray), *dir(float)} - set(dir(Tracked)):
    if not _name.startswith("_"):
        setattr(Tracked, _name, property(functools.partial(_attribute, _name)))
