"""A layer's set of connections, and the weighted sums along them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from withgrad.learn.boxes import Owner
from withgrad.learn.sparse import SparsePattern
from withgrad.learn.wiring import Array, Tree

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Pattern: TypeAlias = "Iterable[tuple[int, int]] | np.ndarray | sparray | spmatrix"


class Connections(Owner):
    """Every (source, target) pair, or those of `pattern`."""

    def __init__(self, n_in: int, n_out: int, connections: Pattern | None) -> None:
        self.n_in, self.n_out = n_in, n_out
        self.pattern = None
        self.count = n_in * n_out
        self.shape: tuple[int, ...] = (n_in, n_out)
        if connections is not None:
            sources, targets = _pairs(connections, n_in, n_out).T
            self.pattern = SparsePattern(sources, targets, n_in, n_out)
            self.count = len(self.pattern.sources)
            self.shape = (self.count,)

    def init(self, rng: np.random.Generator) -> Tree:  # type: ignore[override]
        """Glorot's uniform weights, scaled by the connections that each unit really has."""
        fans: int | Array = max(self.n_in + self.n_out, 1)
        if self.pattern is not None:
            sources, targets = self.pattern.sources, self.pattern.targets
            fans = np.bincount(sources)[sources] + np.bincount(targets)[targets]
        weights = rng.uniform(-1, 1, self.shape) * np.sqrt(6 / fans)
        return {"weights": weights, "bias": np.zeros(self.n_out)}

    def checked(self, entry: Tree, position: int) -> Tree:
        if (
            not isinstance(entry, dict)
            or len(entry) != 2
            or not ("weights" in entry and "bias" in entry)
        ):
            raise ValueError(f"params[{position}] is a layer's: a dict of 'weights' and 'bias'")
        arrays = {}
        for name, shape in (("weights", self.shape), ("bias", (self.n_out,))):
            arrays[name] = np.asarray(entry[name], dtype=np.float64)
            if arrays[name].shape != shape:
                raise ValueError(
                    f"params[{position}]['{name}'] has shape {arrays[name].shape}, "
                    f"but its layer needs {shape}"
                )
        return arrays

    def pairs(self, positions: np.ndarray) -> np.ndarray:
        """The (source, target) of the weights at these flat positions."""
        if self.pattern is None:
            return np.stack(np.divmod(positions, self.n_out), axis=1)
        return np.stack([self.pattern.sources[positions], self.pattern.targets[positions]], axis=1)

    def weighted_sums(self, entry: Tree, a: Array) -> Array:
        weights, bias = entry["weights"], entry["bias"]
        if self.pattern is not None:
            sums = self.pattern.product(weights, a)
        else:
            sums = a @ weights if a.ndim == 1 else weights.T @ a
        return sums + (bias if a.ndim == 1 else bias[:, None])


def _pairs(connections: Any, n_in: int, n_out: int) -> np.ndarray:
    is_sparse = hasattr(connections, "tocoo")
    if not is_sparse:
        try:
            is_array = hasattr(connections, "__array__")
            connections = np.asarray(connections if is_array else list(connections))
        except (TypeError, ValueError):
            raise ValueError(f"connections must be {_FORMS}") from None
    if is_sparse or connections.dtype == bool:
        if connections.shape != (n_in, n_out):
            raise ValueError(
                f"the connections have shape {connections.shape}, not ({n_in}, {n_out})"
            )
        connections = np.stack(connections.nonzero(), axis=1)
    if connections.size == 0:
        return np.zeros((0, 2), np.int64)
    if connections.ndim != 2 or connections.shape[1] != 2 or connections.dtype.kind not in "iu":
        raise ValueError(
            f"connections must be {_FORMS}, not {connections.dtype} of shape {connections.shape}"
        )
    pairs = connections.astype(np.int64)
    outside = ((pairs < 0) | (pairs >= (n_in, n_out))).any(axis=1)
    if outside.any():
        raise ValueError(
            f"connection {tuple(pairs[outside][0].tolist())} is out of range: sources run from 0 "
            f"to {n_in - 1} and targets from 0 to {n_out - 1}"
        )
    codes, counts = np.unique(pairs[:, 0] * n_out + pairs[:, 1], return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"connection {divmod(int(codes[counts > 1][0]), n_out)} is repeated")
    return pairs


_FORMS = "(source, target) pairs of integers, a boolean mask or a SciPy sparse matrix"
