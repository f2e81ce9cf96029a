"""The way from tracked values to pandas' rules, which are loaded when first needed."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

from withgrad.eager.rewrite import HOOK_TABLE


@functools.cache
def rules() -> ModuleType:
    importlib.import_module("withgrad.eager.series")
    return importlib.import_module("withgrad.library.pandas_api")


def run(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of `library/pandas_api.py`."""
    return HOOK_TABLE.call(getattr(rules(), name), *args, **kwargs)
