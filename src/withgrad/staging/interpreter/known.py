"""Lets CPython itself compute what is known while compiling."""

from __future__ import annotations

import functools
from collections.abc import Callable, MappingView
from types import FunctionType
from typing import Any

import numpy as np

from withgrad.errors import CompiledRefusal, CompileError, Refusal, is_internal
from withgrad.ops.complex.pairs import is_complex, joined
from withgrad.source import is_opaque
from withgrad.staging.containers import lists
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import Raised, now
from withgrad.staging.heap import rebuilt, state_of
from withgrad.staging.interpreter.frames import Bound, Closure
from withgrad.staging.numeric import arrays
from withgrad.staging.prelude import StandIn
from withgrad.staging.values import (
    Array,
    Complex,
    Deferred,
    Dynamic,
    Scalar,
    Staged,
    contents_if_known,
    copy_of,
    is_inert,
    is_mixed,
    marked,
    needs_exact_type,
)

_PLAIN = frozenset({int, float, bool, str, type(None), type})
_COMPLEX = (complex, np.complexfloating)
_COLLECTIONS = (list, tuple, dict, set)


def _is_compound(x: Staged) -> bool:
    return isinstance(x, _COLLECTIONS) or id(x) in now.heap.births


def is_static(x: Staged) -> bool:
    """Whether a value is wholly known, and will be the same on every call."""
    if type(x) in _PLAIN or isinstance(x, type):
        return True
    if isinstance(x, Dynamic | Closure | Bound | StandIn):
        return False
    if isinstance(x, MappingView) and id(x) not in now.heap.births:
        return is_static(tuple(x))  # type: ignore[arg-type]
    if isinstance(x, dict) and id(x) in now.inputs.paths and id(x) not in now.heap.births:
        return False
    if type(x) is slice:
        return is_static((x.start, x.stop, x.step))
    if type(x) is functools.partial:
        return is_static((x.func, x.args, x.keywords))
    if type(x) is FunctionType and not (is_opaque(x) or is_internal(x.__code__.co_filename)):
        return False  # it may read things that change
    return (
        all(map(is_static, state_of(x).values()))
        if _is_compound(x)
        else id(x) not in now.inputs.paths
    )


def mapped(function: Callable[[Any], Any], x: Staged) -> Any:
    """`function` of everything in a container, which is rebuilt only if something changes."""
    if not _is_compound(x):
        return function(x)
    state = state_of(lists.unpacked(x))
    new = {key: mapped(function, part) for key, part in state.items()}
    unchanged = not stored_of(x) and all(new[key] is part for key, part in state.items())
    return x if unchanged else rebuilt(type(x), new, x)


def with_plain_lists(x: Staged) -> Any:
    return mapped(lambda leaf: leaf, x)


def with_known_arrays(x: Staged) -> Any:
    """The value, with the contents of each array that is known while compiling."""

    def contents(leaf: Staged) -> Any:
        if type(leaf) is Complex:
            parts = tuple(map(contents, leaf.parts))
            return joined(*parts) if is_static(parts) else leaf
        known = contents_if_known(leaf) if type(leaf) is Array else None
        return leaf if known is None else known

    return mapped(contents, x)


def adopt(x: Staged, fresh: bool = True) -> Any:
    """What CPython computed, as a staged value."""
    if isinstance(x, _COMPLEX):
        return Complex(x.real, x.imag)
    if type(x) is np.ndarray and id(x) not in now.inputs.paths and not is_inert(x):
        return Complex(adopt(x.real), adopt(x.imag)) if is_complex(x) else arrays.constant_array(x)
    if not fresh or type(x) in _PLAIN or id(x) in now.heap.births:
        return x
    if isinstance(x, tuple):
        parts = [adopt(part) for part in x]
        return x if all(a is b for a, b in zip(parts, x)) else tuple.__new__(type(x), parts)
    if isinstance(x, _COLLECTIONS) or hasattr(type(x), "__dataclass_fields__"):
        state = state_of(x)
        new = {key: adopt(part) for key, part in state.items()}
        if any(new[key] is not part for key, part in state.items()):
            return rebuilt(type(x), new)
        now.heap.born(x)
    return x


def natively(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls a real function now. What it raises, the staged program raises."""
    if len(args) > 1 and isinstance(args[0], dict | set | frozenset):
        now.inputs.pin_key(args[1])
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except (CompileError, RecursionError, Raised):
        raise
    except Refusal as refusal:
        raise CompiledRefusal(refusal.reason, refusal.way_out) from None
    except (TypeError, AttributeError) as error:
        if is_static((args, kwargs)):
            raise Raised(error) from None
        raise CompileError(
            f"this cannot be done on values known only at run time: {error}",
            "use constants here, or do this with the compiled function's result",
        ) from None
    except Exception as error:
        raise Raised(error) from None


def deferred(kind: type, function: Any, args: Any, kwargs: Any = ()) -> Deferred:
    """A call to be made later, on the arguments as they are now."""

    def snapshot(x: Staged) -> Any:
        if type(x) is Array:
            return marked(copy_of(x), is_mixed(x))
        if type(x) is Complex:
            return Complex(*map(snapshot, x.parts))
        if stored_of(x) or not _is_compound(x):
            return x
        return rebuilt(type(x), {key: snapshot(part) for key, part in state_of(x).items()}, x)

    if kind is str:
        _require_same_text(function, args, dict(kwargs))
    return Deferred(kind, function, snapshot(tuple(args)), snapshot(dict(kwargs)))


def leaves_of(x: Staged) -> list[Any]:
    if not _is_compound(x):
        return [x]
    return [leaf for part in state_of(x).values() for leaf in leaves_of(part)]


def _require_same_text(function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Keeps ints apart from floats, unless the format writes them alike."""
    mixed = next(filter(is_mixed, leaves_of((tuple(args), kwargs))), None)
    if mixed is None:
        return

    def text(one: float) -> Any:
        def example(x: Staged) -> Any:
            if type(x) is Scalar:
                return one if x.mixed else x.dtype.type(1)
            return "" if isinstance(x, Dynamic) else x

        given, keywords = mapped(example, (tuple(args), kwargs))
        return function(*given, **keywords)

    try:
        alike = type(mixed) is Scalar and text(True) == text(1) == text(1.0)
    except Exception:
        alike = False
    if not alike:
        needs_exact_type(mixed)
