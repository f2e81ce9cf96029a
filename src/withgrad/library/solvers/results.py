"""What SciPy's solvers return."""

from __future__ import annotations

from collections.abc import KeysView
from typing import Any


class Result:
    """Fields that can be read as attributes or by key, as those of an `OptimizeResult` can."""

    def __init__(self, **fields: Any) -> None:
        self._names = tuple(fields)
        for name, value in fields.items():
            setattr(self, name, value)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return getattr(self, name)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name) if name in self._names else default

    def keys(self) -> KeysView[str]:
        return dict.fromkeys(self._names).keys()

    def __repr__(self) -> str:
        return "\n".join([f"{name}: {self[name]}" for name in self._names])
