"""The one checker for every library function.

A table is a list of `sample(function, *args, **keywords)`. Floats and float arrays among the
arguments, also inside lists and tuples, are differentiated unless wrapped in `constant`. Methods
and calls that write are sampled through a lambda or a `def`. A table's tests are then::

    test_eager, test_compiled = checks_of(SAMPLES)

Tables named `SAMPLES` in this folder's test modules must between them cover the whole library.
"""

import copy
import dataclasses
from collections.abc import Callable
from unittest import mock

import numpy as np
import pytest

import withgrad as wg
from withgrad.eager import calls
from withgrad.ops import registry
from withgrad.trees import leaves

STEP = 1e-6


@dataclasses.dataclass(frozen=True)
class constant:
    """An argument that is not differentiated."""

    value: object


@dataclasses.dataclass(frozen=True)
class Sample:
    function: Callable
    args: tuple
    keywords: dict
    order: int = 2  # the highest derivative to check
    float32: bool = True  # whether to check the result's dtype for float32 inputs too
    compiles: bool = True
    # For samples so large that only their parts, sampled elsewhere, compile in a test's time.
    compiled_order: int = 2
    rtol: float = 1e-10  # for values
    slope_tolerance: float = 2e-6

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def name(self):
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return ".".join(self.function.__code__.co_names) if name == "<lambda>" else name


def sample(function, /, *args, **keywords):
    return Sample(function, args, keywords)


@dataclasses.dataclass(frozen=True)
class _Slot:
    position: int


def _template(argument, inputs):
    """The argument with a slot for each differentiated part, which is added to `inputs`."""
    if isinstance(argument, constant):
        return argument.value
    if type(argument) in (list, tuple):
        return type(argument)([_template(part, inputs) for part in argument])
    if isinstance(argument, float) or getattr(argument, "dtype", None) == np.float64:
        inputs.append(argument)
        return _Slot(len(inputs) - 1)
    return argument


def _filled(template, inputs):
    if isinstance(template, _Slot):
        return inputs[template.position]
    if type(template) is list:
        return [_filled(part, inputs) for part in template]
    if type(template) is tuple:
        return tuple([_filled(part, inputs) for part in template])
    return template


def _as_function_of_inputs(sample):
    function, inputs = sample.function, []
    args = _template(sample.args, inputs)
    keywords = {name: _template(value, inputs) for name, value in sample.keywords.items()}

    def f(inputs):
        given = {name: _filled(value, inputs) for name, value in keywords.items()}
        return function(*_filled(args, inputs), **given)

    return f, inputs


def _score(result):
    """A curved scalar that depends on every finite float in the result, and on its position."""
    total = 0.0
    if isinstance(result, tuple | list):
        for part in result:
            total = 0.9 * total + _score(part)
    elif np.asarray(result).dtype.kind == "f":
        flat = np.ravel(result)
        total = np.sum(np.sin(np.where(np.isfinite(flat), flat, 0.0) + np.arange(len(flat))))
    return total


def _assert_same(found, expected, rtol):
    assert len(leaves(found)) == len(leaves(expected))
    for part, wanted in zip(leaves(found), leaves(expected)):
        part, wanted = np.asarray(part), np.asarray(wanted)
        assert (part.shape, part.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(1.0 * part, 1.0 * wanted, rtol=rtol, atol=rtol * 1e-2)


def _aliases(result, inputs):
    return [np.shares_memory(part, x) for part in leaves(result) for x in inputs]


def _through_every_stand_in(f, inputs):
    """Runs on plain arrays as the compiler would, with stand-ins all the way down."""
    with mock.patch.object(calls, "_needs_stand_in", lambda *arguments: True):
        return calls.call(f, inputs)


def _check_values(sample, f, inputs, rtol):
    originals, copies = copy.deepcopy(inputs), copy.deepcopy(inputs)
    expected = f(originals)
    found = _through_every_stand_in(f, copies)
    _assert_same(found, expected, rtol)
    _assert_same(copies, originals, rtol)
    assert _aliases(found, copies) == _aliases(expected, originals), "a view for a copy, or reverse"
    _assert_same(wg.vjp(f, inputs)[0], expected, rtol)


def _moved(inputs, direction, step):
    return [x + step * v for x, v in zip(inputs, direction)]


def _flat(parts):
    return np.concatenate([np.ravel(part) for part in parts])


def _difference(function, inputs, direction):
    above, below = (function(_moved(inputs, direction, step)) for step in (STEP, -STEP))
    return (above - below) / (2 * STEP)


def _directions(inputs, count):
    rng = np.random.default_rng(0)
    return [[rng.normal(size=np.shape(x) or None) for x in inputs] for _ in range(count)]


def check(sample, compiled=False):
    """Checks value, dtype and aliasing against NumPy, and derivatives against differences."""
    f, inputs = _as_function_of_inputs(sample)
    order = min(sample.order, sample.compiled_order if compiled else 2) if inputs else 0
    direction, *others = _directions(inputs, 3)

    def score(inputs):
        return _score(f(inputs))

    def everything(inputs, direction):
        results = {}
        if order >= 1:
            results["reverse"] = wg.grad(score)(inputs)
            results["forward"] = wg.jvp(score, (inputs,), (direction,))[1]
        if order >= 2:
            results["second"] = wg.hvp(score)(inputs, direction)
        results["value"] = f(inputs)
        return results

    def everything_at_once(inputs, direction):
        """The same, from one trace of `f` and two sweeps, which is far less to compile."""
        if order == 0:
            return {"value": f(inputs)}

        def scored(point):
            value = f(point)
            return _score(value), value

        def reverse(weight, point=inputs):
            _, pull, value = wg.vjp(scored, point, has_aux=True)
            return pull(weight)[0], value

        slopes, pull, value = wg.vjp(reverse, *(1.0, inputs)[:order], has_aux=True)
        return dict(zip(["forward", "second"], pull(direction)), reverse=slopes, value=value)

    def assert_close(found, expected):
        tolerance = sample.slope_tolerance
        scale = 1 + np.max(np.abs(expected), initial=0)
        np.testing.assert_allclose(found, expected, 0, tolerance * scale, equal_nan=False)

    registry.load_library()
    with np.errstate(all="ignore"):
        if not compiled:
            _check_values(sample, f, inputs, sample.rtol)
            if sample.float32:
                narrow = [x.astype(np.float32) if isinstance(x, np.ndarray) else x for x in inputs]
                _check_values(sample, f, narrow, 1e-3)
        run = wg.jit(everything_at_once) if compiled else everything
        if compiled and not sample.compiles:
            with pytest.raises(wg.CompileError):
                run(inputs, direction)
            return
        found = run(copy.deepcopy(inputs), direction)
        _assert_same(found["value"], f(copy.deepcopy(inputs)), sample.rtol)
        if order >= 1:
            assert_close(found["forward"], _difference(score, inputs, direction))
            for other in others:
                slope = _flat(found["reverse"]) @ _flat(other)
                assert_close(slope, _difference(score, inputs, other))
        if order >= 2:
            change = _difference(lambda x: _flat(wg.grad(score)(x)), inputs, direction)
            assert_close(_flat(found["second"]), change)


def check_raises(sample, compiled=False):
    """Checks that a call which fails in plain Python fails with the same kind of exception."""
    f, inputs = _as_function_of_inputs(sample)
    with pytest.raises(Exception) as plain:
        f(inputs)
    kind = next(cls for cls in plain.type.__mro__ if cls.__module__ == "builtins")
    with pytest.raises(kind), np.errstate(all="ignore"):
        wg.jit(f)(inputs) if compiled else wg.vjp(f, inputs)


def evaluate_plainly(sample):
    f, inputs = _as_function_of_inputs(sample)
    with np.errstate(all="ignore"):
        _through_every_stand_in(f, copy.deepcopy(inputs))


def evaluate(sample):
    """Runs the call with nothing checked, once on plain and once on tracked inputs."""
    evaluate_plainly(sample)
    with np.errstate(all="ignore"):
        wg.vjp(*_as_function_of_inputs(sample))


def checks_of(samples):
    """The eager and the compiled test of a table."""
    each = pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.name)

    @each
    def test_eager(sample):
        check(sample)

    @each
    def test_compiled(sample):
        check(sample, compiled=True)

    return test_eager, test_compiled
