"""Every stand-in against the real function, on random changes to the calls in the samples.

`pytest tests --long SEED` tries many more.
"""

import copy
import dataclasses
import functools
import re
import zlib
from unittest import mock

import numpy as np
import pytest

from tests.library.check import evaluate_plainly
from tests.library.differential import difference
from tests.library.mutations import Call, Laid, mutated, pick
from tests.library.test_coverage import all_samples
from tests.library.undefined import DISTRIBUTION, NO_SLOPE, is_undefined
from withgrad.eager import calls
from withgrad.library import signatures
from withgrad.ops import registry


def _method(name):
    def call(owner, *args, **keywords):
        return getattr(owner, name)(*args, **keywords)

    call.__module__ = "method"
    return call


def _originals():
    """For each stand-in, the ways to call a real function that lead to it."""
    ways = {}
    for original, stand_in in registry.FUNCTIONS.items():
        ways.setdefault(stand_in, []).append((signatures.name_of(original), original, original))
    for (owner, name), stand_in in registry.METHODS.items():
        way = (f"{owner.__name__}.{name}", _method(name), getattr(owner, name))
        ways.setdefault(stand_in, []).append(way)
    return ways


@functools.cache
def seeds():
    """The calls to start from, by name: the samples, and the calls of stand-ins that they make."""
    samples, found, made = all_samples(), {}, {}
    registry.load_library()
    ways, callee = _originals(), calls.callee

    def watching(function):
        stand_in, replacement = getattr(function, "__func__", function), callee(function)
        if not callable(stand_in) or type(stand_in).__hash__ is None or stand_in not in ways:
            return replacement

        def record(*args, **keywords):
            given = (function.__self__, *args) if stand_in is not function else args
            made.setdefault(stand_in, []).append((_snapshot(given), dict(keywords)))
            return replacement(*args, **keywords)

        return record

    with mock.patch.object(calls, "callee", watching):
        for sample in samples:
            evaluate_plainly(sample)
    for sample in samples:
        module = getattr(sample.function, "__module__", None) or ""
        # A sample of all a distribution's methods would only repeat the calls that it makes.
        is_bundle = "every_method" in getattr(sample.function, "__qualname__", "")
        if (
            not (is_bundle or module.startswith("withgrad"))
            and type(sample.function).__name__ != "Elementwise"
        ):
            original = None if module.startswith("tests") else sample.function
            call = Call.of(sample.function, sample.args, sample.keywords, original)
            found.setdefault(_name(sample.name, sample.function), []).append(call)
    for stand_in, arguments in made.items():
        for name, function, original in ways[stand_in]:
            name = _name(name, function)
            if name not in found:
                found[name] = _valid(function, original, arguments)
    return {name: given for name, given in found.items() if given}


def _name(name, function):
    module = getattr(function, "__module__", None) or "ufunc"
    parts = module.split(".")
    return ".".join([*(parts[-1:] if parts[0] == "tests" else parts[:2]), name])


def _snapshot(args):
    return [
        copy.deepcopy(x) if isinstance(x, np.ndarray | np.random.Generator) else x for x in args
    ]


def _valid(function, original, arguments):
    """A few of the recorded calls that the real function takes too."""
    kept = []
    for args, keywords in arguments[:: max(len(arguments) // 6, 1)]:
        try:
            with np.errstate(all="ignore"):
                function(*_snapshot(args), **keywords)
        except Exception:
            continue
        if max([np.size(x) for x in args if isinstance(x, np.ndarray)], default=0) <= 100:
            kept.append(Call.of(function, args, keywords, original))
    return kept


def _described(x):
    if isinstance(x, Laid):
        value = np.array2string(x.value, separator=",", threshold=30, precision=2).replace("\n", "")
        return f"<{x.value.dtype} {x.value.shape} {x.layout}{' constant' * x.is_constant} {value}>"
    return f"[{', '.join(map(_described, x))}]" if type(x) in (list, tuple) else repr(x)


def findings(name, seed, count, compiled):
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    for k in range(count + compiled):
        call = mutated(pick(rng, seeds()[name]), rng, functools.partial(is_undefined, name))
        if call is None:
            continue
        if re.search(DISTRIBUTION + "|test_sampled|Interpolator|Spline|PPoly|detrend|log_?s", name):
            call = dataclasses.replace(call, rounding=1.0)
        call = dataclasses.replace(
            call,
            is_arbitrary=bool(re.search("svd|qr", name)),
            has_slope=not is_undefined(name, call, NO_SLOPE),
            is_split=name.startswith("test_complex"),
        )
        is_tracked = any(x.value.dtype.kind == "f" and not x.is_constant for x in call.arrays())
        mode = "compiled" if k >= count else "tracked" if is_tracked else "plain"
        if found := difference(call, mode, rng):
            given = [*map(_described, call.args)]
            given += [f"{key}={_described(value)}" for key, value in call.keywords.items()]
            yield name, mode, call, *found, ", ".join(given)


PARTS = 8


@pytest.mark.parametrize("part", range(PARTS))
def test_stand_ins_do_what_the_real_functions_do(part, effort):
    count, share_compiled = (60, 0.3) if effort.long else (5, 0.015)
    rng, report = np.random.default_rng([effort.seed, part]), []
    for name in sorted(seeds())[part::PARTS]:
        compiled = int(rng.random() < share_compiled)
        for _, mode, _, kind, details, given in findings(name, effort.seed, count, compiled):
            report.append(f"{name}({given}), {mode}: {kind}: {details}")
    assert not report, "\n".join(report)


def _made_complex(x):
    is_float = isinstance(x, Laid) and x.value.dtype.kind == "f"
    return dataclasses.replace(x, layout="complex") if is_float else x


def test_complex_arguments_give_the_real_functions_result_or_a_refusal(effort):
    rng, report = np.random.default_rng(effort.seed), []
    for name, given in sorted(seeds().items()):
        for call in given if effort.long else [pick(rng, given)]:
            if name.startswith(("test_complex", "test_s")) or is_undefined(name, call):
                continue
            is_compiled = effort.long and rng.random() < 0.1
            mode = "compiled" if is_compiled else "tracked"
            call = dataclasses.replace(call, has_slope=not is_undefined(name, call, NO_SLOPE))
            if found := difference(call.mapped(_made_complex), mode, rng):
                report.append(f"{name}, {mode}: {found}")
    assert not report, "\n".join(report)
