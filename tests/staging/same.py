"""Runs a function plain and compiled, and compares all that a caller can see."""

import contextlib
import copy
import dataclasses
import io
from collections import deque

import numpy as np
import pytest

import withgrad as wg


def assert_same(found, expected):
    """Equal up to rounding, with the same structure, shapes and dtypes."""
    if isinstance(expected, np.ndarray | np.number | float):
        assert np.shape(found) == np.shape(expected)
        assert np.result_type(found) == np.result_type(expected)
        narrow = np.result_type(expected) == np.float32
        np.testing.assert_allclose(found, expected, rtol=1e-5 if narrow else 1e-9, atol=1e-12)
    elif isinstance(expected, np.random.Generator):
        assert found.bit_generator.state == expected.bit_generator.state
    elif isinstance(expected, list | tuple | deque | dict):
        assert (type(found), len(found)) == (type(expected), len(expected))
        parts = (x.items() if isinstance(x, dict) else x for x in (found, expected))
        for part, wanted in zip(*parts):
            assert_same(part, wanted)
    elif dataclasses.is_dataclass(expected) or type(expected).__module__.startswith(("te", "ty")):
        assert type(found) is type(expected)
        assert_same(vars(found), vars(expected))
    else:
        assert found == expected


def _outcome(f, args):
    args, printed = copy.deepcopy(args), io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            return {"result": f(*args), "arguments": args, "printed": printed.getvalue()}
        except wg.CompileError:
            raise
        except Exception as error:
            kind = next(cls for cls in type(error).__mro__ if "UFunc" not in cls.__name__)
            return {"raised": kind, "arguments": args, "printed": printed.getvalue()}


def same(f, *calls):
    """Each call is a tuple of arguments, or a single one. Gives the compiled function."""
    compiled = wg.jit(f)
    for call in calls:
        args = call if type(call) is tuple else (call,)
        found, expected = _outcome(compiled, args), _outcome(f, args)
        assert found.get("raised") == expected.get("raised")
        assert_same(found, expected)
    return compiled


def refused(f, *args, because):
    with pytest.raises(wg.CompileError, match=because):
        wg.jit(f)(*args)


def table():
    """A list, and a decorator that enters a function in it together with the calls to try."""
    entries = []

    def on(*calls):
        return lambda f: entries.append(pytest.param(f, calls, id=f.__name__)) or f

    return entries, on
