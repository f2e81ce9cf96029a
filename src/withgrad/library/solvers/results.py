"""What SciPy's solvers take and return."""

from __future__ import annotations

from collections.abc import Callable, KeysView
from typing import Any

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops.core import Array, is_numeric
from withgrad.ops.elementwise import stop
from withgrad.trees import tree_map

_COMPLEX = "withgrad needs real numbers for this solver, not complex ones"
_ABSENT = """
    active_mask fjac grad hess hess_inv jac multipliers njev optimality qtf r
    covariance derive interval std_errors summary
    hu mused nfe nje nqu nst tcur tolsf tsw
    errors integrals intervals""".split()


def as_tuple(args: object) -> tuple[object, ...]:
    return args if isinstance(args, tuple) else (args,)


def number(x: Array) -> Array:
    """A float64, from a number or an array that holds one."""
    if np.iscomplexobj(x):
        raise Refusal(_COMPLEX, "solve for the real and imaginary parts")
    return np.float64(x) if np.ndim(x) == 0 else np.asarray(x, float).reshape(())[()]


def vector(x: Array) -> Array:
    if np.iscomplexobj(x):
        raise Refusal(_COMPLEX, "solve for the real and imaginary parts")
    return np.array(x, float).ravel()


def constants(settings: dict[str, Any]) -> dict[str, Any]:
    return tree_map(lambda x: stop(x) if is_numeric(x) else x, settings)  # type: ignore[no-any-return]


def part(function: Callable[..., Any], k: int) -> Callable[..., Any]:
    """For a function that gives its derivatives with its value."""
    return lambda *given: function(*given)[k]


class Result:
    """Fields that can be read as attributes or by key, as those of an `OptimizeResult` can."""

    def __init__(self, **fields: Any) -> None:
        self._names = tuple(fields)
        for name, value in fields.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name in _ABSENT:
            raise Refusal(
                f"withgrad does not give `{name}` of this solver's result",
                "leave it out; wg.jacobian and wg.hessian give derivatives at the solution",
            )
        raise AttributeError(name)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names and name not in _ABSENT:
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
