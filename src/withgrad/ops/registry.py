"""The substitution table: which plain-Python function stands in for each NumPy or SciPy one."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[tuple[type, str], Callable[..., Any]] = {}
PROPERTIES: dict[str, Callable[..., Any]] = {}
SOLVERS: set[Callable[..., Any]] = set()

# Each part of the library is imported once the user has imported what it stands in for.
_unloaded = {
    "numpy": "withgrad.library.numpy_api",
    "statistics": "withgrad.library.statistics_api",
    "numpy.fft": "withgrad.library.complex.fft",
    "numpy.random": "withgrad.library.random_api",
    "scipy.fft": "withgrad.library.complex.scipy_fft",
    "scipy.special": "withgrad.library.special_api",
    "scipy.linalg": "withgrad.library.scipy_linalg_api",
    "scipy.linalg.lapack": "withgrad.sparse.banded_api",
    "scipy.stats": "withgrad.library.stats_api",
    "scipy.integrate": "withgrad.library.integrate_api",
    "scipy.interpolate": "withgrad.library.interpolate_api",
    "scipy.optimize": "withgrad.library.solvers.optimize_api",
    "withgrad.fit": "withgrad.library.solvers.fit_api",
    "scipy.ndimage": "withgrad.library.ndimage_api",
    "scipy.signal": "withgrad.library.signal_api",
    "scipy.spatial.distance": "withgrad.library.distance_api",
    "scipy.sparse": "withgrad.sparse.api",
    "scipy.sparse.csgraph": "withgrad.sparse.graph_api",
    "scipy.sparse.linalg": "withgrad.sparse.linalg_api",
}
_loading = threading.RLock()
_modules_seen = 0


def _entering(table: dict[Any, Any], keys: tuple[Any, ...]) -> Callable[[F], F]:
    def enter(function: F) -> F:
        table.update(dict.fromkeys(keys, function))
        return function

    return enter


def implements(*originals: Any) -> Callable[[F], F]:
    """Makes the decorated function stand in for the originals, with the same signature."""
    return _entering(FUNCTIONS, originals)


def implements_with_callback(*originals: Any) -> Callable[[F], F]:
    """The same for solvers, to which a tracked value may come from a function that they call."""
    SOLVERS.update(originals)
    return implements(*originals)


def method(name: str, owner: type = np.ndarray) -> Callable[[F], F]:
    """Makes the decorated function, which takes the instance first, stand in for a method."""
    return _entering(METHODS, ((owner, name),))


def array_property(name: str) -> Callable[[F], F]:
    return _entering(PROPERTIES, (name,))


def load_with(trigger: str, module: str) -> None:
    """Has a module imported once another has been."""
    _unloaded[trigger] = module


def load_library() -> None:
    """Loads the stand-ins for whatever has been imported since the last look."""
    global _modules_seen
    if len(sys.modules) == _modules_seen:
        return
    with _loading:
        count = len(sys.modules)
        for trigger in [name for name in _unloaded if name in sys.modules]:
            if trigger in _unloaded:
                importlib.import_module(_unloaded.pop(trigger))
        _modules_seen = count


def substitute(function: Any, cls: type | None = None) -> Callable[..., Any] | None:
    """What stands in for a function, a bound method or a callable object of class `cls`."""
    cls = cls or type(function)
    try:
        if function in FUNCTIONS:
            return FUNCTIONS[function]
    except TypeError:  # not every callable can be hashed
        pass
    owner = getattr(function, "__self__", None)
    if owner is not None:
        found = METHODS.get((type(owner), getattr(function, "__name__", "")))
        return found and MethodType(found, owner)
    found = None if cls is np.ufunc else METHODS.get((cls, "__call__"))
    return found and MethodType(found, function)
