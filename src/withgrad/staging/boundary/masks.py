"""The way from staged values to the rules of `numpy.ma`, which are loaded when first needed."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.foreign import name_of, package_of
from withgrad.library.signatures import Args, Kwargs
from withgrad.ops.dispatch import is_masked, is_of_masked_arrays
from withgrad.staging.context import now
from withgrad.staging.interpreter.frames import Bound
from withgrad.staging.interpreter.known import is_static, natively, with_known_arrays
from withgrad.staging.interpreter.objects import call
from withgrad.staging.values import Staged


def rules() -> ModuleType:
    return importlib.import_module("withgrad.library.masked")


def is_among(values: Iterable[Staged]) -> bool:
    return any(is_masked(type(x)) for x in values)


def is_computed(values: Iterable[Staged]) -> bool:
    """Whether there is more here than NumPy could work on before the call."""
    return not all(
        is_static(x) or (is_masked(type(x)) and id(x) in now.inputs.paths) for x in values
    )


def staged(x: Staged) -> Any:
    return call(rules().as_masked, x)


def concerns(function: Any, args: Args, kwargs: Kwargs) -> bool:
    given = (*args, *kwargs.values())
    is_numerical = type(function) is np.ufunc or package_of(function) in ("numpy", "scipy")
    if not is_numerical or not (is_among(given) or is_of_masked_arrays(function)):
        return False
    return is_computed(given if rules().has_rule(function) else with_known_arrays(given))


def call_rule(function: Any, args: Args, kwargs: Kwargs) -> Any:
    return call(natively(rules().rule_for, function), *args, **kwargs)


def check_method(method: Bound) -> None:
    if not is_masked(type(method.owner)):
        reason = (
            f"withgrad cannot follow a MaskedArray that is given to `{name_of(method.function)}`"
        )
        raise CompileError(reason, rules().WAY_OUT)
