"""The user's function as a function of one vector, compiled where it can be."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from withgrad import CompileError, hvp, jacobian, jit, vjp
from withgrad.extend import Tally, arrays_written, real_leaves, tally
from withgrad.fit.notices import UncompiledWarning, warn
from withgrad.fit.parameters import Layout, Tree
from withgrad.fit.skipping import MissingValues
from withgrad.fit.uncertainty import Jacobian
from withgrad.trees import leaves

Function = Callable[..., Any]  # a user's, of a tree and their own arguments
Result = TypeVar("Result")

# What a function may raise at a point outside its domain. LinAlgError is a ValueError.
DOMAIN_ERRORS = (ArithmeticError, ValueError)
_FEW_ROWS, _MOST_DENSE = 32, 2**20  # of a Jacobian, and its elements


class BoundFunction(NamedTuple):
    """A function of a tree, with everything but the parameters filled in."""

    function: Function
    layout: Layout
    args: tuple[object, ...]
    tally: Tally = tally

    def terms(self, tree: Tree) -> np.ndarray:
        value = self.function(tree, *self.args)
        if value is None or isinstance(value, (tuple, dict)):
            raise TypeError(
                "the function must return one number, or an array of terms to be summed"
            )
        if np.iscomplexobj(np.ma.filled(value, 0.0) if np.ma.isMaskedArray(value) else value):
            raise TypeError("the function must return a real number, not a complex one")
        return value

    def scalar(self, *x: np.ndarray) -> float:
        return np.sum(self.terms(self.layout.tree(*x)))

    def log_density(self, x: np.ndarray) -> float:
        """The function as a density on the user's scale, made one on that of the coordinates."""
        tree = self.layout.tree(x)
        return self.layout.log_jacobian(x, tree) + np.sum(self.terms(tree))

    def vector(self, x: np.ndarray) -> np.ndarray:
        found = leaves(self.function(self.layout.tree(x), *self.args))
        parts = real_leaves([np.asarray(part) for part in found])  # a complex residual is two
        if not parts:
            raise TypeError("the function must return an array, or a tree of them")
        return np.concatenate([np.ravel(part) for part in parts])


def _value_and_gradient(f: BoundFunction, x: np.ndarray) -> tuple[float, np.ndarray, int]:
    """Also how many observations there are."""
    counts = []

    def total(x: np.ndarray) -> float:
        terms = f.terms(f.layout.tree(x))
        counts.append(_observations(terms))
        return np.sum(terms)

    value, slopes = finite_gradient(total, x)
    return value, slopes, counts[0]


def _observations(terms: np.ndarray) -> int:
    """Without those that are missing. In a table of terms, an observation could be a row, a
    column or an entry, so a table counts as one.
    """
    if np.size(terms) not in np.shape(terms):
        return 1
    if hasattr(terms, "iloc"):
        return np.sum(~np.isnan(np.asarray(terms)))
    return np.ma.count(terms) if np.ma.isMaskedArray(terms) else np.size(terms)


def finite_gradient(f: Function, x: np.ndarray) -> tuple[float, np.ndarray]:
    value, pullback = vjp(f, x)
    slopes = np.zeros(len(x))
    if np.isfinite(value):  # a NaN gradient would cost a second, guarded compilation
        slopes[:] = pullback(1.0)[0]
    return float(value), slopes


def _hessian_times(f: BoundFunction, x: np.ndarray, v: np.ndarray) -> np.ndarray:
    return hvp(f.scalar)(x, v)


def _jacobian(f: BoundFunction, x: np.ndarray) -> np.ndarray:
    return jacobian(f.vector)(x)


def _vector(f: BoundFunction, x: np.ndarray) -> np.ndarray:
    return vjp(f.vector, x)[0]  # uncompiled, only tracked code counts the NaNs that it skips


@functools.lru_cache(maxsize=128)
def _compiled(kernel: Function, kind_of_model: Hashable) -> Function:
    """Fitting a model again reuses its code, but unrelated models do not share variants."""
    return jit(kernel)


def columns(product: Function, x: np.ndarray) -> np.ndarray:
    """The matrix whose product with `v` is `product(x, v)`."""
    products = [product(x, direction) for direction in np.eye(len(x))]
    return np.reshape(products, (len(x), len(x))).T


class Model:
    """Runs kernels, functions of a `BoundFunction` and arrays, on one function of the user's."""

    def __init__(
        self, function: Function, layout: Layout, args: object, quiet: bool = False
    ) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        if jit(function) is function:  # already compiled, so it could not fall back
            function = function.__wrapped__  # type: ignore[attr-defined]
        self.bound = BoundFunction(function, layout, as_arguments(args))
        shapes = tuple(np.shape(leaf) for leaf in leaves(layout.template))
        code = getattr(function, "__code__", type(function).__qualname__)
        self.kind: Hashable = (code, layout.offsets, shapes)
        self.quiet, self.missing = quiet, MissingValues()
        self.term_count = 1  # in the latest value
        self.refusal = ""  # why it runs uncompiled, if it does
        self.compiled_kernels: dict[Function, Function] = {}

    def run(self, kernel: Callable[..., Result], *arrays: object) -> Result:
        with np.errstate(all="ignore"), self.missing.counting():
            if not self.refusal or kernel in self.compiled_kernels:
                try:
                    compiled = self.compiled_kernels.get(kernel) or self.compiled(kernel)
                    result = compiled(self.bound, *arrays)
                    self.compiled_kernels[kernel] = compiled
                    return result
                except CompileError as error:
                    self.compiled_kernels.pop(kernel, None)
                    self.note_refusal(str(error))
            return kernel(self.bound, *arrays)

    def compiled(self, kernel: Function) -> Function:
        return _compiled(kernel, self.kind)

    def arrays_written(self, kernel: Function) -> int:
        """How many arrays from outside the compiled kernel writes to, the user's included."""
        return arrays_written(self.compiled(kernel))

    def departs_from_python(self, x: np.ndarray) -> bool:
        """Whether an uncompiled function gives another result on plain numbers."""
        if not self.refusal:
            return False
        tracked = _vector(self.bound, x)
        try:
            plain = self.bound.vector(x)
        except CompileError:  # from a `jit` inside it, which steps aside only for derivatives
            return False
        return not np.allclose(plain, tracked, 1e-5, 1e-5 * np.max(np.abs(tracked)) + 1e-9)

    def note_refusal(self, reason: str) -> None:
        if reason and not (self.refusal or self.quiet):
            warn(f"running uncompiled, which is slower, because {reason}", UncompiledWarning)
        self.refusal = self.refusal or reason

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes, self.term_count = self.run(_value_and_gradient, x)
        return value, slopes

    def hessian_times(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        return self.run(_hessian_times, x, v)

    def hessian(self, x: np.ndarray) -> np.ndarray:
        return columns(self.hessian_times, x)

    def vector(self, x: np.ndarray) -> np.ndarray:
        return self.run(_vector, x)

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return self.run(_jacobian, x)

    def compact_jacobian(self, x: np.ndarray, rows: int) -> Jacobian:
        """The same, sparse if it would be large."""
        if rows > _FEW_ROWS and rows * len(x) > _MOST_DENSE:
            from withgrad import sparse_jacobian  # which brings in the compiler, slowly

            try:
                return sparse_jacobian(self.bound.vector)(x)
            except CompileError as error:
                self.note_refusal(str(error))
        return self.jacobian(x)


def as_arguments(args: object) -> tuple[object, ...]:
    """As in SciPy, anything but a tuple is a single argument."""
    return args if type(args) is tuple else (args,)
