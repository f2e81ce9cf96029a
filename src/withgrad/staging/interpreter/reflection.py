"""A program looking at its own variables, objects and signatures."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from withgrad.errors import CompileError
from withgrad.source import HOOKS
from withgrad.staging import prelude
from withgrad.staging.containers import items
from withgrad.staging.context import now
from withgrad.staging.heap import state_of
from withgrad.staging.interpreter import attributes
from withgrad.staging.interpreter.frames import Bound
from withgrad.staging.interpreter.known import is_static, natively
from withgrad.staging.interpreter.objects import call
from withgrad.staging.values import UNBOUND, Dynamic, Staged, python_type

_CONTROL = (ast.If, ast.For, ast.While, ast.Try, ast.With, ast.Match, ast.NamedExpr)


def _locals() -> Any:
    """Where paths meet, variables that no line names are dropped, so none may have met yet."""
    frame, location = now.interpreter.frame, now.builder.location
    controls = [node for node in ast.walk(frame.outline.node) if isinstance(node, _CONTROL)]
    if frame.closure.parent or not location or any(n.lineno <= location.line for n in controls):
        raise CompileError(
            "`locals` compiles only before the first branch or loop of a function defined outside",
            "write out the dict",
        )
    code = frame.closure.real.__code__
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    found = {name: frame.variable(name).value for name in names if not name.startswith(HOOKS)}
    return now.heap.born({name: x for name, x in found.items() if x is not UNBOUND})


def _globals() -> Any:
    namespace = now.interpreter.frame.closure.real.__globals__
    module = sys.modules.get(namespace.get("__name__", ""))
    if getattr(module, "__dict__", None) is not namespace:
        raise CompileError("`globals` compiles only in an imported module", "name the variable")
    return call(prelude.Namespace, module)


def _vars(*x: Staged) -> Any:
    return attributes.get_attribute(x[0], "__dict__") if x else _locals()


def _dir(x: Staged) -> Any:
    if id(x) not in now.heap.births or isinstance(x, prelude.StandIn):
        raise CompileError("`dir` compiles only for an object made in the function", "use hasattr")
    items.require_all_keys(state_of(x))
    if type(x).__dir__ is not object.__dir__ or any(v is UNBOUND for v in state_of(x).values()):
        raise CompileError("`dir` of this object cannot be compiled", "use hasattr")
    return now.heap.born(dir(x))


def _getattr_static(x: Staged, name: str, *default: Staged) -> Any:
    if isinstance(x, Dynamic | list | dict | tuple) and not hasattr(python_type(x), name):
        if default and not python_type(x).__dictoffset__:
            return default[0]
    if is_static(x):
        return natively(inspect.getattr_static, x, name, *default)
    raise CompileError("`getattr_static` of this object cannot be compiled", "use getattr")


def _binding(method: Callable[..., Any]) -> Callable[..., Any]:
    """`Signature.bind` only puts the values in place."""

    def bind(signature: inspect.Signature, /, *args: Staged, **kwargs: Staged) -> Any:
        return now.heap.born(natively(method, signature, *args, **kwargs))

    return bind


def _apply_defaults(bound: inspect.BoundArguments) -> None:
    before = bound.arguments
    now.heap.change(bound)
    natively(bound.apply_defaults)
    for name, default in bound.arguments.items():
        if name not in before and default is bound.signature.parameters[name].default:
            bound.arguments[name] = now.inputs.default(default)
    now.heap.born(bound.arguments)


INTRINSICS: dict[Any, Callable[..., Any]] = {
    locals: _locals,
    globals: _globals,
    vars: _vars,
    dir: _dir,
    delattr: attributes.delete_attribute,
    MethodType: Bound,
    inspect.getattr_static: _getattr_static,
    inspect.Signature.bind: _binding(inspect.Signature.bind),
    inspect.Signature.bind_partial: _binding(inspect.Signature.bind_partial),
    inspect.BoundArguments.apply_defaults: _apply_defaults,
    vars(inspect.BoundArguments)["args"].fget: lambda bound: bound.args,
    vars(inspect.BoundArguments)["kwargs"].fget: lambda bound: now.heap.born(bound.kwargs),
}
