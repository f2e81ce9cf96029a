"""The functions that the interpreter carries out itself."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import itertools
import logging
import operator
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad import trees
from withgrad.eager import calls as eager
from withgrad.errors import CompileError
from withgrad.ir.nodes import FLOAT64, INT64
from withgrad.library.basics import tied_at_zero
from withgrad.ops import core
from withgrad.ops.dispatch import is_followed
from withgrad.ops.overloaded import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from withgrad.staging import prelude
from withgrad.staging.boundary import callbacks, interpreted
from withgrad.staging.containers import copying, items, lists
from withgrad.staging.containers.inner_lists import inner_list_of
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import NeedsKnownValue, Raised, now, require
from withgrad.staging.control import iteration
from withgrad.staging.control.branches import branch, distribute
from withgrad.staging.heap import rebuilt
from withgrad.staging.interpreter import attributes, objects, operators, reflection
from withgrad.staging.interpreter.frames import Bound, Closure
from withgrad.staging.interpreter.known import (
    adopt,
    deferred,
    is_static,
    leaves_of,
    natively,
    with_known_arrays,
    with_plain_lists,
)
from withgrad.staging.interpreter.objects import call, special_method, to_array
from withgrad.staging.numeric import (
    arrays,
    complex_values,
    flags,
    fourier,
    gradients,
    indexing,
    primitives,
    probes,
    products,
)
from withgrad.staging.numeric.flavours import needs_exact_flavour
from withgrad.staging.retries import Tactic
from withgrad.staging.values import (
    PYTHON,
    UNBOUND,
    Array,
    Complex,
    Deferred,
    Held,
    Range,
    Scalar,
    Staged,
    allocate,
    as_index,
    as_scalar,
    boolean,
    converted,
    integer,
    is_mixed,
    is_number,
    marked,
    needs_exact_type,
    python_type,
    scalar,
)

INTRINSICS: dict[Any, Callable[..., Any]] = {}
TAKES_ANYTHING = {list.append, print}  # the rest are staged once for each `Either` option


def _for(*originals: Any) -> Callable[[Any], Any]:
    def enter(function: Staged) -> Any:
        INTRINSICS.update(dict.fromkeys(originals, function))
        return function

    return enter


def _number(x: Staged, method: str) -> Any:
    """What `float(x)` or `int(x)` converts, or None if CPython can do it now."""
    if special_method(x, method):
        x = call(special_method(x, method))
    if type(x) is Array:
        require(
            x.ndim == 0, TypeError, "only 0-dimensional arrays can be converted to Python scalars"
        )
    return as_scalar(x) if type(x) in (Array, Complex) or is_number(x) else None


@_for(float)
def _float(x: Staged = 0.0) -> Any:
    number = _number(x, "__float__")
    if number is None:
        return natively(float, x)
    return scalar(converted(number.node, number.dtype, FLOAT64), FLOAT64, PYTHON)


@_for(int)
def _int(x: Staged = 0, *base: Staged) -> Any:
    number = None if is_static(x) or base else _number(x, "__int__")
    if number is None:
        return natively(int, x, *base)
    if number.dtype.kind == "f":
        indexing.require_convertible(number.node)
    return integer(converted(number.node, number.dtype, INT64))


@_for(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if is_static((number, ndigits)):
        return natively(round, number, ndigits)
    if ndigits is not None and is_mixed(number):
        return marked(_round(scalar(number.node, number.dtype, number.flavour), ndigits), True)
    given, number = number, primitives.without_derivative(number)
    if ndigits is None:
        return _int(call(np.rint, number) if as_scalar(number).dtype.kind == "f" else number)
    if not as_scalar(number).flavour:
        return primitives.without_derivative(call(np.round, given, ndigits))
    result = allocate((), number.dtype)  # Python rounds in decimal, unlike NumPy
    callbacks.run_ours([result], Deferred(object, round, (number, ndigits)), "round")
    rounded = scalar(result.element(()), result.dtype)
    rounded = as_scalar(call(tied_at_zero, rounded, given, ndigits))
    return scalar(rounded.node, result.dtype, PYTHON)


def _pow(base: object, exp: object, mod: object = None) -> Any:
    if mod is None:
        return operators.operate("pow", base, exp)
    if not is_static((base, exp, mod)):
        raise NeedsKnownValue("a modulus needs constants", "reduce with `%` after each product")
    return natively(pow, base, exp, mod)


@_for(range)
def _range(*args: Staged) -> Any:
    if is_static(args):
        return natively(range, *args)
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    require(
        now.builder.apply("not_equal", as_index(step), 0),
        ValueError,
        "range() arg 3 must not be zero",
    )
    return Range(start, stop, step)


@_for(list)
def _list(iterable: Any = ()) -> list[Any]:
    if isinstance(iterable, tuple | list) and not stored_of(iterable):
        return now.heap.born(list(iterable))
    short = type(iterable) is range and len(iterable) <= iteration.MOST_UNROLLED
    return now.heap.born(list(iterable)) if short else iteration.collect(iterable)


@_for(set)
def _set(iterable: Staged = ()) -> Any:
    members = (
        _list(iterable)
        if type(iterable) is Array or stored_of(iterable)
        else iteration.unpack(iterable)
    )
    if stored_of(members) or Scalar in map(type, leaves_of(tuple(members))):
        items.prefer_unrolling(None)
        return call(prelude.Members, members)
    return now.heap.born(natively(set, members))


@_for(dict)
def _dict(source: Staged = (), /, **entries: Any) -> Any:
    if isinstance(source, prelude.Table) and not entries:
        return call(prelude.Table, call(prelude.Table.items, source))
    source = objects.as_plain_dict(source)
    pairs = (
        source
        if isinstance(source, dict)
        else [iteration.unpack(p, 2) for p in iteration.unpack(source)]
    )
    return now.heap.born(natively(dict, pairs, **entries))


def _alternatives(classes: Any) -> list[Any]:
    if isinstance(classes, tuple | types.UnionType):
        parts = classes if isinstance(classes, tuple) else classes.__args__
        return [cls for part in parts for cls in _alternatives(part)]
    return [classes]


@_for(issubclass)
def _issubclass(cls: Any, classes: Any) -> bool:
    found = bool(natively(issubclass, cls, classes))
    is_settled = all(type(base) is type for base in _alternatives(classes))
    if is_settled or now.interpreter.frame.internal:
        return found
    return now.inputs.answer(issubclass, cls, classes)  # an abstract class can gain members


def _has_own_test(cls: Any) -> bool:
    return is_followed(getattr(type(cls), "__instancecheck__", None))


@_for(isinstance)
def _isinstance(x: Any, classes: Any) -> Any:
    options = _alternatives(classes)
    if any(map(_has_own_test, options)):
        first, rest = options[0], tuple(options[1:])
        if _has_own_test(first) and python_type(x) is not first:
            passes = call(type(first).__instancecheck__, first, x)
        else:
            passes = python_type(x) is first or _isinstance(x, first)
        return branch(operators.truth(passes), lambda: True, lambda: _isinstance(x, rest))
    try:
        found = _issubclass(python_type(x), classes)
    except Raised:
        natively(isinstance, None, classes)
        raise CompileError(
            "`isinstance` cannot be compiled with a protocol that names data", "use hasattr"
        ) from None
    if type(x) is Scalar and x.may_be_python:
        if issubclass(type(x.dtype.type(0).item()), classes) != found:
            needs_exact_flavour(x)
    if is_mixed(x) and not now.interpreter.frame.internal:
        if any(issubclass(narrower, classes) != found for narrower in (bool, int)):
            needs_exact_type(x)
    return found


@_for(type)
def _type(x: Staged) -> type:
    needs_exact_type(x)
    needs_exact_flavour(x)
    return python_type(x)


@_for(iter)
def _iter(x: Staged) -> Any:
    x = iteration.resolved(x)
    return x if isinstance(x, iteration.OneShot) else iteration.items_of(x)


@_for(next)
def _next(iterator: Staged, *default: Staged) -> Any:
    if type(iterator) is iteration.Items:
        return iterator.next(*default)
    if special_method(iterator, "__next__") and not default:
        return call(special_method(iterator, "__next__"))
    objects.refuse_foreign(iterator)
    if not isinstance(iterator, iteration.OneShot):
        if hasattr(python_type(iterator), "__next__"):
            raise CompileError("compiled code cannot use `next` on this", "use a `for` loop")
        raise Raised(TypeError(f"'{python_type(iterator).__name__}' object is not an iterator"))
    return call(prelude.first, iterator, *default)


@_for(list.insert)
def _insert(target: list[Any], position: Staged, value: Staged) -> None:
    if lists.is_plain(target) and is_static(position):
        items.change_natively(target, list.insert, position, value)
    else:
        call(prelude.insert, target, position, value)


def _effect(function: Staged, /, *args: Staged, **kwargs: Staged) -> None:
    for leaf in leaves_of(args):
        needs_exact_type(leaf)
    callbacks.run_for_effect(Deferred(object, function, args, kwargs))


_LOGGING = [
    getattr(owner, level)
    for owner in (logging, logging.Logger)
    for level in ("debug", "info", "warning", "error", "critical", "log")
]
INTRINSICS |= {f: functools.partial(_effect, f) for f in (print, warnings.warn, *_LOGGING)}


@_for(getattr)
def _getattr(x: Staged, name: str, *default: Staged) -> Any:
    return default[0] if default and not _hasattr(x, name) else attributes.get_attribute(x, name)


@_for(hasattr)
def _hasattr(x: Staged, name: str) -> Any:
    if type(x) in (Scalar, Array, Complex, list) or type(x) is Held and hasattr(x.kind, name):
        return hasattr(python_type(x), name)
    return distribute(lambda found: found is not UNBOUND, attributes.find_attribute(x, name))


@_for(np.errstate)
def _errstate(**settings: Any) -> Any:
    """Compiled code gives no floating-point warnings, so there are none to silence."""
    if {"raise", "call"} & set(map(str, settings.values())):
        raise CompileError("compiled code cannot trap floating-point errors", "use np.isfinite")
    if now.plan.uses(Tactic.KEEP_ERRSTATE):
        return interpreted.call(np.errstate, (), settings, False, np.errstate())
    return contextlib.nullcontext()


def _text(function: Staged) -> Callable[..., Any]:
    def make(*args: Staged, **kwargs: Staged) -> Any:
        if function is str.join:
            args = (args[0], _list(args[1]))
        static = is_static((args, kwargs))
        return (
            natively(function, *args, **kwargs) if static else deferred(str, function, args, kwargs)
        )

    return make


for _function in (str, repr, ascii, format, str.format, str.join, np.array2string):
    INTRINSICS[_function] = _text(_function)
for _name in BINARY_OPERATORS:
    INTRINSICS[getattr(operator, f"__i{_name}__")] = functools.partial(operators.update, _name)
for _name in BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS:
    INTRINSICS[getattr(operator, f"__{_name}__")] = functools.partial(operators.operate, _name)


def _argument(x: object) -> str:
    """A value, by its name in the stand-in that the user called."""
    name = "an argument"
    for frame in itertools.takewhile(lambda frame: frame.internal, now.interpreter.frames[::-1]):
        for parameter in frame.outline.parameters:
            if frame.variables[parameter].value is x:
                name = f"the argument `{parameter}`"
    return name


def _fixed(x: Staged) -> Any:
    value = with_known_arrays(now.inputs.pinned(x))
    if not is_static(value):
        raise NeedsKnownValue(f"{_argument(x)} must be known while compiling", "pass a constant")
    return value.tolist() if type(value) is np.ndarray else value


def _structural(function: Staged) -> Callable[..., Any]:
    """A function that moves leaves around without looking at them."""

    def rearrange(*args: Staged, **kwargs: Staged) -> Any:
        args = tuple([_list(x) if isinstance(x, iteration.OneShot) else x for x in args])
        return adopt(natively(function, *with_plain_lists(args), **kwargs))

    return rearrange


@_for(prelude.stays_unchanged)
def _stays_unchanged(sequence: object) -> bool:
    if type(sequence) is Complex:
        return all(map(_stays_unchanged, sequence.parts))
    if type(sequence) is Array:
        return sequence.ndim > 1 or now.heap.assume_unchanged(sequence.buffer, Tactic.READ_IN_TURN)
    if type(sequence) is list and not inner_list_of(sequence):
        return now.heap.assume_unchanged(sequence, Tactic.READ_IN_TURN)
    return type(sequence) in (tuple, str, range, Range)


def _dtype_of(x: Any) -> Any:
    return x.dtype if type(x) in (Scalar, Array, Complex) else natively(core.dtype_of, x)


def _add_at(target: Array, index: Staged, values: Staged) -> None:
    if type(target) is Complex:
        complex_values.write(target, values, lambda part, source: _add_at(part, index, source))
        return
    if type(target) is not Array:
        raise CompileError("np.add.at needs an array to add to", "make it one with np.array first")
    indexing.put(target, items.index_parts(index), to_array(values), adds=True)


def _from_sequence(items: Staged) -> Staged:
    def as_array(x: Staged) -> Staged:
        return Complex(*map(as_array, x.parts)) if type(x) is Complex else arrays.as_array(x)

    return distribute(as_array, to_array(items))


def _on_arrays(function: Any) -> Callable[..., Any]:
    return lambda *operands, **options: function(*map(to_array, operands), **options)


def _transpose(x: Staged, axes: Any) -> Array:
    return natively(arrays.transpose, x, _fixed(axes))


INTRINSICS |= {
    len: items.length,
    abs: functools.partial(operators.operate, "abs"),
    pow: _pow,
    bool: lambda x=False: boolean(operators.truth(x)),
    callable: lambda x: isinstance(x, Closure | Bound) or callable(x),
    tuple: lambda iterable=(): tuple(iteration.unpack(iterable)),
    slice: slice,
    enumerate: iteration.enumerated,
    zip: iteration.zipped,
    reversed: iteration.backwards,
    setattr: attributes.set_attribute,
    object.__setattr__: attributes.store_attribute,
    object.__init__: lambda instance: None,
    operator.getitem: items.get_item,
    operator.index: lambda x: integer(as_index(x)),
    operator.not_: operators.negate,
    operator.setitem: items.set_item,
    operator.contains: operators.contains,
    collections.OrderedDict: lambda *args, **kwargs: rebuilt(
        collections.OrderedDict, _dict(*args, **kwargs)
    ),
    collections.defaultdict: lambda factory=None, /, *args, **kwargs: now.heap.born(
        collections.defaultdict(factory, _dict(*args, **kwargs))
    ),
    functools.partial: functools.partial,
    np.may_share_memory: flags.may_share_memory,
    np.ndarray.setflags: flags.set_flags,
    list.append: lists.append,
    list.pop: lists.pop,
    set.add: items.add_member,
    copy.copy: copying.shallow,
    copy.deepcopy: copying.deep,
    core.is_numeric: lambda x: issubclass(python_type(x), np.ndarray | np.generic),
    core.dtype_of: _dtype_of,
    core.known: is_static,
    core.fixed: _fixed,
    core.from_sequence: _from_sequence,
    core.arange: arrays.arange,
    core.add_at: _add_at,
    core.transpose: _transpose,
    core.reshape: _on_arrays(arrays.reshape),
    core.ravel: _on_arrays(arrays.ravel),
    core.diagonal: _on_arrays(arrays.diagonal),
    core.windows: _on_arrays(arrays.windows),
    core.broadcast: _on_arrays(arrays.broadcast),
    core.sum_over: _on_arrays(arrays.sum_over),
    core.extreme: _on_arrays(arrays.extreme),
    core.matmul: _on_arrays(products.matmul),
    core.chain_matmul: _on_arrays(functools.partial(products.matmul, product="chain")),
    # As an intrinsic, it is staged once for each structure that its tree may have.
    trees.tree_map: lambda *args: now.interpreter.run(Closure.of(trees.tree_map), args, {}),  # type: ignore[arg-type]
    eager.lift_all: lambda tree: tree,
}
INTRINSICS |= gradients.INTRINSICS
INTRINSICS |= probes.INTRINSICS | reflection.INTRINSICS
INTRINSICS |= complex_values.INTRINSICS | fourier.INTRINSICS
for _rearranging in (trees.flatten, trees.unflatten, trees.leaves_like, trees.leaf_names):
    INTRINSICS[_rearranging] = _structural(_rearranging)
