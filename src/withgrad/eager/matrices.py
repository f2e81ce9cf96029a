"""The way from rewritten code to the rules for sparse matrices, loaded when first needed.

SciPy itself computes whatever involves no tracked value.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

from withgrad.eager.rewrite import HOOK_TABLE
from withgrad.eager.tracked import holds_tracked, lift
from withgrad.foreign import is_sparse, is_sparse_stand_in


@functools.cache
def _rules() -> ModuleType:
    return importlib.import_module("withgrad.sparse.rules")


def run(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of `sparse/rules.py`."""
    return HOOK_TABLE.call(getattr(_rules(), name), *args, **kwargs)


def operate(name: str, *operands: Any) -> Any:
    if holds_tracked(operands):
        return run("operate", name, *operands)
    return getattr(operator, f"__{name}__")(*operands)


def update(name: str, x: Any, y: Any) -> Any:
    if not holds_tracked((x, y)):
        return getattr(operator, f"__i{name}__")(x, y)
    if not is_sparse_stand_in(type(x)) and run("changes_in_place", name, x, y):
        _rules().adopt(x)
    return run("update", name, lift(x), y)


def redirected(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], Any] | None:
    """What to do in place of a call of SciPy's own, if it is a method that meets tracked values."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if owner is None and args and name in ("__getitem__", "__setitem__"):
        owner, args = args[0], args[1:]
    if not is_sparse(type(owner)) or not holds_tracked((owner, *args, *kwargs.values())):
        return None
    if name not in _rules().CHANGING:
        return lambda: run("call_method", owner, name, *args, **kwargs)
    _rules().adopt(owner)
    return lambda: HOOK_TABLE.call(getattr(owner, name), *args, **kwargs)
