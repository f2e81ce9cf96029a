"""Calls that the interpreter makes as compiled code reaches them, and the values that they give.

Each is tried once while compiling, on examples, to learn the form of its result, which is then
checked on every call. No derivative passes through one: a result that would need it is refused.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from withgrad.errors import CompileError, GuardFailed
from withgrad.foreign import name_of
from withgrad.ir import integers
from withgrad.ir.functions import Rule
from withgrad.ir.nodes import BUFFER, FLOAT64, INT64, Callback, Node, is_constant, type_of
from withgrad.ops.dispatch import Kind, classify
from withgrad.staging.boundary import callbacks
from withgrad.staging.boundary.inputs import Store
from withgrad.staging.context import NeedsKnownValue, if_caught, now
from withgrad.staging.heap import rebuilt, state_of
from withgrad.staging.interpreter.known import leaves_of, mapped
from withgrad.staging.interpreter.purity import impure_among
from withgrad.staging.numeric import arrays
from withgrad.staging.numeric.primitives import copied, without_derivative
from withgrad.staging.values import (
    NUMPY,
    PYTHON,
    Array,
    Deferred,
    Dynamic,
    Either,
    Held,
    Scalar,
    Staged,
    allocate,
    contents_if_known,
    identical,
    is_supported,
    python_type,
    scalar,
    whole,
)

_EXAMPLE_LENGTH = 8
_OUTSIDE = "compute it outside and pass the result in"
_WAY_OUT = "wrap it in wg.by_differences, or give its derivative with wg.custom_gradient"


def _example(x: Staged) -> Any:
    if type(x) is Held:
        return example_of(x.example)[0]()
    if type(x) is Either:
        return example_of(x.options[0])
    if type(x) is Scalar:
        return now.inputs.floats.get(x.node, python_type(x)(0.5))  # type: ignore[arg-type]
    if type(x) is Deferred:
        return x.function(*example_of(x.args), **example_of(dict(x.kwargs)))  # type: ignore[operator]
    if type(x) is not Array:
        return x
    given = [v for v, a, _ in now.inputs.seen.values() if type(a) is Array and a.is_view(x)]
    known = given[0].copy() if given else contents_if_known(x)
    if known is not None:
        return known
    shape = [n if type(n) is int else _EXAMPLE_LENGTH for n in x.extents]
    spread = np.random.default_rng(0).uniform(0.1, 0.9, shape)
    return (np.sort(spread) if x.ndim == 1 else spread).astype(x.dtype)


def example_of(x: Staged) -> Any:
    return mapped(_example, x)


def _is_users(x: object) -> bool:
    kind = classify(x if callable(x) else type(x))
    is_librarys = kind in (Kind.FOREIGN, Kind.REPLACED, Kind.UFUNC) and not impure_among([x])
    return not (is_librarys or isinstance(x, type))


def can_pass(given: Staged) -> bool:
    """Whether these values are all that a call can see: no code of the user's is among them."""
    changed = {
        key[0]
        for key, place in now.inputs.places.items()
        if type(key) is tuple and not identical(place.variable.value, place.initial)
    }
    return all(
        type(x) in (Scalar, Array, Held, Deferred)
        or not (isinstance(x, Dynamic) or _is_users(x) or id(x) in changed)
        for x in leaves_of(given)
    )


def _sources(x: Staged) -> Iterator[Node]:
    """The buffers of all the floats that a value was made from."""
    for leaf in leaves_of(x):
        if type(leaf) in (Held, Deferred, Either):
            yield from _sources(tuple(state_of(leaf).values()))
        elif type(leaf) in (Scalar, Array) and leaf.dtype.kind == "f":
            yield whole(arrays.as_array(leaf))
        elif hasattr(leaf, "buffers"):
            yield from (buffer for buffer in leaf.buffers if buffer.attr.dtype.kind == "f")


def _holds_floats(x: Any) -> bool:
    return type(x) in (Scalar, Array) and x.dtype.kind == "f"


def _is_nested(x: object) -> bool:
    is_tuple = isinstance(x, tuple) and (type(x) is tuple or hasattr(x, "_make"))
    return is_tuple or (type(x) is dict and all(type(key) is str for key in x))


def _parts(x: object) -> list[Any]:
    return [p for part in state_of(x).values() for p in _parts(part)] if _is_nested(x) else [x]


def _form(x: Any, with_shapes: bool) -> object:
    if _is_nested(x):
        return type(x), {key: _form(part, with_shapes) for key, part in state_of(x).items()}
    if type(x) is np.ndarray and is_supported(x.dtype):
        return x.dtype, x.shape if with_shapes else x.ndim
    return type(x)


def _contents(x: Any) -> object:
    """What shows whether a call has changed its arguments."""
    if type(x) is np.ndarray:
        return x.tobytes()
    is_container = isinstance(x, list | tuple | dict | set)
    return [(k, _contents(v)) for k, v in state_of(x).items()] if is_container else id(x)


def _apply(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    before = _contents((args, kwargs))
    result = function(*args, **kwargs)
    if _contents((args, kwargs)) != before:
        raise CompileError(f"`{name_of(function)}` changes its argument", "use only its result")
    return result


def try_out(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What a call gives on examples. Any setting that it changes is put back."""
    given = example_of((function, tuple(args), kwargs))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(), np.printoptions():
            return _apply(*given)
    except CompileError:
        raise
    except Exception as error:
        raise NeedsKnownValue(
            f"trying `{name_of(function)}`, to learn the type of its result, raised {error!r}",
            _OUTSIDE,
        ) from None


def call(function: Any, args: Any, kwargs: dict[str, Any], is_pure: bool, example: Any) -> Any:
    """`function(*args, **kwargs)`, which is to give something like the example."""
    b, plan, name, location = now.builder, now.plan, name_of(function), now.builder.location
    is_sized = all(is_constant(x.extents) for x in leaves_of((args, kwargs)) if type(x) is Array)
    fixes_shapes = is_pure and plan.speculates and is_sized and not now.heap.open_rules
    fixes_shapes = fixes_shapes and np.ndarray in map(type, _parts(example))
    plan.has_speculated |= fixes_shapes
    expected, site = _form(example, fixes_shapes), object()
    make, values = callbacks.prepare(
        Deferred(object, _apply, (function, tuple(args), now.heap.born(dict(kwargs)))), True
    )
    store, instead = now.inputs.keep(now.inputs.held), if_caught(Exception)
    unless_caught = callbacks.raising(instead, make)

    def run_call(run: Any, number: np.ndarray, *found: Any) -> None:
        held = run.objects[store]
        # A call that is made again for its derivative's sake gets the first attempt's answers.
        if is_pure or run.is_new_effect() or site not in held.answers:
            result = unless_caught(run, *found)
            if _form(result, fixes_shapes) != expected:
                raise (
                    GuardFailed
                    if fixes_shapes
                    else CompileError(
                        f"`{name}` gave another type of result than while compiling",
                        _OUTSIDE,
                        location,
                    )
                )
            held.answers[site] = held.answers[site, run.effects] = len(held)
            held += _parts(result)
        number[...] = held.answers.get((site, run.effects), held.answers[site])

    number, sources = allocate((), INT64), list(_sources((function, args, kwargs)))
    values = [_stopped(value) for value in values]
    b.emit("call", (number.buffer, *values), attr=Callback(run_call, 1, is_pure, name))
    given = [*enumerate(args, 1), *[(f"`{key}`", x) for key, x in kwargs.items()]]
    places = " or ".join(str(place) for place, x in given if any(map(_holds_floats, leaves_of(x))))
    reason = f"withgrad cannot differentiate `{name}`{places and f' in argument {places}'}"
    fetcher = _Fetcher(
        number, store, fixes_shapes, sources, CompileError(reason, _WAY_OUT, location)
    )
    return fetcher.staged(example)


def _stopped(value: Any) -> Any:
    if type_of(value) is BUFFER:
        return without_derivative(Array(value)).buffer
    return now.builder.apply("stop", value) if type_of(value) == FLOAT64 else value


class _Fetcher:
    """Brings the parts of one result into native code, in the order of `_parts`."""

    def __init__(
        self, first: Array, store: int, fixes_shapes: bool, sources: list[Node], why: CompileError
    ) -> None:
        self.number, self.store, self.fixes_shapes = first.element(()), store, fixes_shapes
        self.sources, self.refusal = sources, why

    def staged(self, x: Any) -> Any:
        if _is_nested(x):
            return rebuilt(type(x), {key: self.staged(part) for key, part in state_of(x).items()})
        result = None if x is None else self.part(x)
        self.number = now.builder.add(self.number, 1)
        return result

    def part(self, x: Any) -> Any:
        is_array = type(x) is np.ndarray and is_supported(x.dtype)
        if is_array or type(x) in (bool, int, float) or isinstance(x, np.number | np.bool_):
            shape = np.shape(x)
            if shape and not self.fixes_shapes:
                found = self.fetched((x.ndim,), INT64, np.shape)
                lengths = [found.element((k,)) for k in range(x.ndim)]
                shape = tuple([now.builder.assume(n, 0, integers.MAX_EXTENT) for n in lengths])
            result = self.guarded(self.fetched(shape, np.result_type(x), np.asarray))
            flavour = NUMPY if isinstance(x, np.generic) else PYTHON
            result.readonly = result.permuted = True  # it may be a view of something else
            return result if is_array else scalar(result.element(()), result.dtype, flavour)
        origin = self.guarded(self.fetched((), FLOAT64, lambda _: 0.0)) if self.sources else None
        return Held(type(x), (lambda: x,), scalar(self.number, INT64), origin)

    def fetched(self, shape: tuple[Any, ...], dtype: Any, read: Callable[[Any], Any]) -> Array:
        result, store = allocate(shape, dtype), self.store

        def fetch(run: Any, output: np.ndarray, number: int) -> None:
            output[...] = read(run.objects[store][number])

        now.builder.emit(
            "call", (result.buffer, self.number), attr=Callback(fetch, 1, True, "fetch")
        )
        return result

    def guarded(self, result: Array) -> Array:
        if result.dtype.kind != "f" or not self.sources:
            return result
        sealed, rule = copied(result, "seal"), Rule("call", 1, len(self.sources), self.refusal)
        now.builder.emit("rule", (sealed.buffer, *self.sources), attr=rule)
        return sealed


def compute(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that changes nothing."""
    if not can_pass((args, kwargs)):
        raise CompileError(f"`{name_of(function)}` cannot be given these values", _OUTSIDE)
    return call(function, args, kwargs, True, try_out(function, args, kwargs))


def item(x: Held, index: Staged) -> Any:
    like = example_of(x)
    is_sequence = isinstance(like, list) and len(like) and type(index) is Scalar
    example = like[0] if is_sequence else try_out(operator.getitem, (x, index), {})
    return call(operator.getitem, (x, index), {}, True, example)


def enter(manager: Staged) -> Callable[[], None]:
    """Opens a `with` block on a lock or setting, and gives what ends it. So does a failed call."""
    store = Held(object, (), None, None)
    now.inputs.cleanups = [f"{now.inputs.held}.close()"]
    callbacks.run_for_effect(Deferred(object, Store.enter, (store, manager)))
    return lambda: callbacks.run_for_effect(Deferred(object, Store.leave, (store,)))
