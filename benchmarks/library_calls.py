"""Calls of every library function, small and large, made from the samples that the tests check.

A large call is a sample whose arrays have grown, filled with random numbers of the same kind, for
as long as the real function takes it. So a new stand-in needs no entry here.
"""

import contextlib
import copy
import dataclasses
import time

import numpy as np

from tests.library.mutations import Laid
from tests.library.test_differential import seeds
from withgrad.library.signatures import signature_of
from withgrad.trees import leaves

ELEMENTS, SECONDS = 500_000, 0.01  # a call is large once it reaches either
WIDENING = 25  # of the counts in a call, such as a window's width


def samples():
    """The sample calls by name. Only solvers go by the test's function, which holds a callback."""
    found = {}
    for name, calls in seeds().items():
        if name.startswith("test_samples.") and name.count(".") > 1:
            name = ".".join(["scipy", *name.split(".")[1:3]]).replace("scipy.wg", "withgrad")
        if not name.startswith("test_"):
            found[name.removeprefix("method.")] = [call.mapped(_unwrapped) for call in calls]
    return dict(sorted(found.items()))


def _unwrapped(x):
    if not isinstance(x, Laid):
        return x
    return x.value.item() if x.layout == "number" else x.value


def is_array(x):
    return type(x) is np.ndarray and x.dtype.kind in "fiubc"


def arrays_of(call):
    return [x for x in call.leaves() if is_array(x)]


def run(call):
    """The real function's result, on copies of the arguments."""
    call = call.mapped(lambda x: copy.deepcopy(x) if is_array(x) else x)
    return call.function(*call.args, **call.keywords)


def _like(x, shape, spread):
    """Random numbers in the range of `x`, sorted, symmetric or triangular if it is."""
    rng = np.random.default_rng([*shape, *np.frombuffer(x.tobytes(), np.uint8)[:64]])
    if x.dtype.kind == "c":
        return _like(x.real, shape, spread) + 1j * _like(x.imag, shape, spread)
    if x.dtype.kind == "b":
        return rng.random(shape) < 0.5
    finite = x[np.isfinite(x)]
    if x.dtype.kind == "f":
        new = rng.uniform(finite.min(), finite.max(), shape)
    else:
        new = rng.integers(finite.min(), int(int(finite.max()) * spread) + 1, shape)
    if x.ndim == 1 and len(x) > 2 and np.all(x[1:] >= x[:-1]):
        new.sort()
    if x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1 and x.dtype.kind == "f":
        new = new / shape[-1]
        if np.allclose(x, x.mT):
            new = new + new.mT
        new = new + 4 * np.abs(finite).max() * np.eye(shape[-1])
        new = np.tril(new) if not np.triu(x, 1).any() else new
    return new.astype(x.dtype)


def _scaled(call, factor, extents, widening, spread):
    def scale(x):
        if is_array(x) and x.size > 0 and not extents.isdisjoint(x.shape):
            shape = [int(n * factor) if n in extents else n for n in x.shape]
            return _like(x, shape, factor if spread else 1)
        if type(x) is int and x > 1 and not extents:
            return int(x * factor)
        return x * min(widening, int(factor)) if type(x) is int and x > 2 else x

    return call.mapped(scale)


def _grown(call, extents, widening=1):
    """The call with these extents grown, or its integers if there are none; None if it fails."""
    # Integers may be positions, which grow too, or codes, or a distribution's outcomes.
    is_of_distribution = bool(call.args) and hasattr(call.args[0], "logpmf")
    for spread in [False] if is_of_distribution else [True, False]:
        with contextlib.suppress(Exception):
            factor, before = 1.0, 0
            while True:
                factor *= 2
                large = _scaled(call, factor, extents, widening, spread)
                start = time.thread_time()
                result = run(large)
                seconds = time.thread_time() - start
                size = max(x.size for x in [*arrays_of(large), *leaves(result)] if is_array(x))
                if size <= before and factor > 8:
                    break
                if size >= ELEMENTS / 2 or (seconds > SECONDS and factor > 8):
                    return large
                before = size
    return None


def _plainest(call):
    """Only the required arguments, with each array as a vector."""
    parameters = signature_of(call.original).parameters.values()
    count = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
    bare = dataclasses.replace(call, args=call.args[: max(count, 1)], keywords={})
    return bare.mapped(lambda x: x.ravel() if is_array(x) else x)


def _extents(call):
    return {n for x in arrays_of(call) for n in x.shape if n > 1}


def large_calls(calls):
    """Up to three: with every extent grown, with only the longest, and on bare vectors."""
    for call in sorted(calls, key=lambda c: not any(x.dtype.kind == "f" for x in arrays_of(c))):
        extents = _extents(call)
        found = [_grown(call, extents)]
        if extents:
            longest = {max(extents)}
            found.append(_grown(call, longest, WIDENING) or _grown(call, longest))
            with contextlib.suppress(Exception):  # it has no signature
                plain = _plainest(call)
                found.append(_grown(plain, {max(_extents(plain))}))
        if any(found):
            return list({describe(large): large for large in found if large}.values())
    return []


def describe(call):
    """The arguments, with each array as its kind and shape."""

    def short(x):
        if is_array(x):
            return f"{x.dtype.kind}[{', '.join(map(str, x.shape))}]"
        if type(x) in (list, tuple):
            return f"({', '.join(map(short, x))})"
        if isinstance(x, float):
            return f"{x:.2g}"
        is_plain = x is None or isinstance(x, int | str)
        return repr(x) if is_plain else getattr(x, "__name__", type(x).__name__)

    keywords = [f"{name}={short(value)}" for name, value in call.keywords.items()]
    return ", ".join([*map(short, call.args), *keywords])
