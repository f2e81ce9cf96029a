"""Importing the optional dependencies."""

from __future__ import annotations

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """A module that one of withgrad's extras installs, or an error that says which."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}: run `pip install 'withgrad[{extra}]'`",
            name=error.name,
        ) from None
