"""Calls of pure library functions on constants, which are made once, while compiling."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from withgrad.errors import CompileError
from withgrad.staging.context import now
from withgrad.staging.control import iteration
from withgrad.staging.interpreter.known import adopt, is_static, natively, with_known_arrays

# Functions from these give the same result whenever they get the same arguments.
PURE_MODULES = set(
    "builtins math numpy scipy operator _operator itertools collections opt_einsum fractions "
    "dataclasses contextlib re string statistics".split()
)
_IMPURE_NAMES = set(
    "open input eval exec id globals locals vars breakpoint delattr delitem rvs seterr datetime64 "
    "load loadtxt genfromtxt fromfile fromregex memmap loadmat read save savez savetxt".split()
)


def _draws(function: Any) -> bool:
    try:
        return not {"rng", "random_state", "seed"}.isdisjoint(
            inspect.signature(function).parameters
        )
    except (TypeError, ValueError):
        return False


def package_of(function: Any) -> str:
    owner = getattr(function, "__self__", None) or getattr(function, "__objclass__", None)
    module = getattr(function, "__module__", None) or (
        owner.__name__
        if isinstance(owner, ModuleType)
        else (owner if isinstance(owner, type) else type(owner or function)).__module__
    )
    return "random" if str(module).startswith("numpy.random") else str(module).partition(".")[0]


def call_while_compiling(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    package = package_of(function)
    if package == "random":
        raise CompileError(
            f"compiled code draws only from a numpy.random.Generator, and not with `{name}`",
            "use rng = np.random.default_rng(seed) and one of the methods that the reference lists",
        )
    known_args, known_kwargs = with_known_arrays((args, kwargs))
    if (
        package not in PURE_MODULES
        or name in _IMPURE_NAMES
        or (package == "scipy" and _draws(function))
        or not is_static((function, known_args, known_kwargs))
    ):
        raise CompileError(
            f"`{name}` cannot be compiled",
            "compute it outside and pass the result in, give it a derivative with "
            "wg.custom_gradient, or, if it is called only for its effects, "
            "wrap it in wg.uncompiled",
        )
    for argument in (*args, *kwargs.values()):
        if id(argument) in now.heap.births:
            now.heap.record(argument)  # the call may change it
    result = natively(function, *known_args, **known_kwargs)
    if result is None and package in ("numpy", "scipy"):
        raise CompileError(f"`{name}` is called for its effects, which cannot be compiled")
    return iteration.items_of(result) if isinstance(result, Iterator) else adopt(result)
