"""The backward pass. Inside an open block it runs on tracked values, giving higher derivatives."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from withgrad.eager.calls import call
from withgrad.eager.graph import (
    ACCUMULATE,
    GATHER,
    INPUT,
    PICK,
    STORE,
    VIEW,
    Level,
    Node,
    Window,
    observers,
    plain,
)
from withgrad.eager.recording import parts_of
from withgrad.eager.tracked import (
    Tracked,
    TrackedArray,
    operand_of,
    private_copy,
    wrap,
)
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array
from withgrad.ops.elementwise import Elementwise, minus_one, one, pull_back

Part = int | slice | np.ndarray | EllipsisType | None
Index = Part | tuple[Part, ...]


def ancestors(outputs: Sequence[Node], levels: frozenset[Level]) -> set[Node]:
    """The nodes between the outputs and the inputs of `levels`."""
    found, pending = set(outputs), list(outputs)
    usual = outputs[0].levels if outputs and not levels.isdisjoint(outputs[0].levels) else None
    while pending:
        for operand in pending.pop().operands:
            if type(operand) is Node and operand not in found:
                if operand.levels is usual or not levels.isdisjoint(operand.levels):
                    found.add(operand)
                    pending.append(operand)
    return found


def handle(operand: Node | Array) -> Array:
    """A recorded operand as a tracked value."""
    if type(operand) is not Node:
        return operand
    if type(operand.value) is tuple:
        return parts_of(operand)
    if operand.op is VIEW:  # views are taken of dense arrays only
        operand = Node(core.cast, operand.value.copy(), (operand,), {"dtype": operand.value.dtype})
    return wrap(operand)


def _may_repeat(index: Index) -> bool:
    parts = index if type(index) is tuple else (index,)
    return any([type(part) is np.ndarray and part.dtype.kind != "b" for part in parts])


def _in_dtype(x: Array, dtype: np.dtype[np.generic]) -> Array:
    """An operand as the ufunc saw it: a partial must not divide a Python zero, or log an int8."""
    if not hasattr(x, "dtype"):
        return np.bool_(x) if type(x) is bool else dtype.type(x)
    return x if x.dtype == dtype or x.dtype.kind == "b" else core.cast(x, dtype=dtype)


def result_and_operands(node: Node, recording: bool) -> list[Array]:
    """What the partial derivatives of an elementwise node are functions of."""
    dtype = node.value.dtype
    seen = [handle(node) if recording else node.value]
    for x in node.operands:
        if type(x) is Node:
            x = handle(x) if recording else x.value
        seen.append(x if getattr(x, "dtype", None) is dtype else _in_dtype(x, dtype))
    return seen


_PLAIN_FLOATS = (np.ndarray, np.float64)
_chain = elementwise.chain.function


def _matvec(matrix: np.ndarray, vector: np.ndarray) -> Array:
    """`core.chain_matmul`, with less overhead in the usual case."""
    product = matrix.dot(vector)
    probe = product.dot(product)
    return product if probe == probe else core.chain_matmul(matrix, vector)


class Sweep:
    """One backward pass. A cotangent that is `owned` may be updated in place."""

    def __init__(self, output: Node, levels: frozenset[Level], recording: bool) -> None:
        self.output = output
        self.needed = ancestors([output], levels)
        self.recording = recording
        self.see = handle if recording else plain
        self.cotangents: dict[Node, Array] = {}
        self.owned: set[Node] = set()
        self.observed = bool(observers.get())
        self.is_plain = not (recording or self.observed)
        self.outer_products: defaultdict[Node, list[Array]] = defaultdict(list)
        self.writers: dict[tuple[int, ...], np.ndarray] = {}

    def needs(self, operand: Node | Array) -> bool:
        return type(operand) is Node and operand in self.needed

    def run(self, seed: Array, inputs: list[Node]) -> list[Array]:
        cotangents, outer_products, results = self.cotangents, self.outer_products, {}
        cotangents[self.output] = seed
        with np.errstate(all="ignore"):
            for node in sorted(self.needed, key=operator.attrgetter("serial"), reverse=True):
                if node in outer_products:
                    self.add_outer_products(node)
                g, op = cotangents.get(node), node.op
                if g is None:
                    continue
                if type(op) is Elementwise:
                    self.apply_partials(node, g)
                elif op is core.matmul and self.is_plain and self.apply_vector_rule(node, g):
                    pass
                elif type(op) is not str:
                    self.apply_rule(node, g)
                elif op is INPUT:
                    results[node] = g
                    if node.operands and self.needs(node.operands[0]):
                        self.add(node, node.operands[0], g)
                else:
                    self.follow_memory(node, g)
                del cotangents[node]
        return [results.get(node) for node in inputs]

    def apply_partials(self, node: Node, g: Array) -> None:
        seen = None
        for operand, partial in zip(node.operands, node.op.partials):
            if type(operand) is not Node or partial is None or operand not in self.needed:
                continue
            if partial is one:
                self.add(node, operand, g)
            elif partial is minus_one:
                self.add(node, operand, -g)
            else:
                seen = seen or result_and_operands(node, self.recording)
                slope = partial(*seen)
                is_direct = type(slope) is type(g) and type(g) in _PLAIN_FLOATS
                self.add(node, operand, _chain(g, slope) if is_direct else pull_back(g, slope))

    def apply_rule(self, node: Node, g: Array) -> None:
        op = node.op
        needed = tuple([self.needs(operand) for operand in node.operands])
        values = (tuple(g) if type(g) is list else g, *map(self.see, (node, *node.operands)))
        if op.is_custom:
            with op.as_it_was():
                vjp = functools.partial(call, op.vjp) if self.recording else op.vjp
                parts = vjp(needed, *private_copy(values), **node.detail)
                results = custom_cotangents(node, needed, parts)
        elif self.recording:
            results = call(op.vjp, needed, *values, **node.detail)
        else:
            results = op.vjp(needed, *values, **node.detail)
        for operand, wanted, result in zip(node.operands, needed, results, strict=True):
            if wanted and result is not None:
                self.add(node, operand, result if core.is_numeric(result) else np.float64(result))

    def apply_vector_rule(self, node: Node, g: Array) -> bool:
        """A shortcut for the products with a vector that fill per-example loops."""
        left, right = node.operands
        a = left.value if type(left) is Node else left
        b = right.value if type(right) is Node else right
        if a.ndim + b.ndim > 3 or type(g) not in _PLAIN_FLOATS:
            return False
        if type(left) is Node and left in self.needed:
            if a.ndim == 2:
                self.outer_products[left].append((g, b))
            else:
                self.add(node, left, _matvec(b, g) if b.ndim == 2 else _chain(g, b))
        if type(right) is Node and right in self.needed:
            if b.ndim == 2:
                self.outer_products[right].append((a, g))
            else:
                self.add(node, right, _matvec(a.T, g) if a.ndim == 2 else _chain(g, a))
        return True

    def add_outer_products(self, matrix: Node) -> None:
        """All that a matrix is owed for multiplying vectors, as one matrix product."""
        columns, rows = zip(*self.outer_products.pop(matrix))
        self.add(matrix, matrix, core.chain_matmul(np.array(columns).T, np.array(rows)))

    def follow_memory(self, node: Node, g: Array) -> None:
        if node.op is VIEW:
            self.scatter(node, node.detail, ..., g)
        elif node.op is GATHER:
            self.scatter(node, node.detail[0], node.detail[1], g)
        elif node.op is PICK:
            (whole,) = node.operands
            if whole not in self.cotangents:
                self.cotangents[whole] = [np.zeros_like(part)[()] for part in whole.value]
            parts = self.cotangents[whole]
            parts[node.detail] = parts[node.detail] + g
        elif node.operands:
            self.undo_write(node)

    def add(self, node: Node, operand: Node, g: Array) -> None:
        example = operand.value
        if not type(g) is type(example) is np.float64:
            if g.shape != example.shape:
                g = core.unbroadcast(g, example.shape)
            if g.dtype is not example.dtype and g.dtype != example.dtype:
                g = core.cast(g, dtype=example.dtype)
        cotangents = self.cotangents
        if self.observed:
            self.report_contribution(node, g)
        if operand not in cotangents:
            cotangents[operand] = g
            return
        if operand in self.owned:
            cotangents[operand] += g
        else:
            cotangents[operand] = cotangents[operand] + g
        if self.observed:
            self.report_if_nan(node, cotangents[operand])

    def report_contribution(self, node: Node, g: Array) -> None:
        given = self.cotangents[node]
        inputs = [plain(operand_of(x)) for x in (given if type(given) is list else [given])]
        node.report("backward", plain(operand_of(g)), tuple(inputs))

    def report_if_nan(self, node: Node, total: Array) -> None:
        """Opposite infinities make a NaN when a node's contribution is added to the others."""
        value = plain(operand_of(total))
        if np.isnan(value).any():
            node.report("backward", value, ())

    def writable(self, node: Node, window: Window) -> Array:
        """The part of a node's cotangent that a window shows, safe to change in place."""
        if node not in self.owned:
            dense: Array = np.zeros_like(window.anchor)
            if self.recording:
                dense = TrackedArray(Node(STORE, dense, ()))
            elif self.observed:
                node.report("backward", dense, ())
            if node in self.cotangents:
                dense[...] = self.cotangents[node]
            self.cotangents[node] = dense
            self.owned.add(node)
        whole = self.cotangents[node]
        if window.view is window.anchor:
            return whole
        if self.recording:
            return TrackedArray(None, whole, window.onto(whole.geometry))
        return window.onto(whole)

    def scatter(self, node: Node, window: Window, index: Index, g: Array) -> None:
        (base,) = node.operands
        if base not in self.needed:
            return
        target, repeated = self.writable(base, window), window.overlaps
        if repeated and index is ...:
            stretched = tuple([k for k, step in enumerate(window.view.strides) if step == 0])
            index = tuple([0 if k in stretched else slice(None) for k in range(g.ndim)])
            g = core.sum_over(g, axes=stretched)
            repeated = Window(window.view[(*index, ...)], window.anchor).overlaps
        if self.recording:
            target.write(ACCUMULATE, index, g)
        elif repeated or (type(index) is not int and _may_repeat(index)):
            np.add.at(target, index, g)  # type: ignore[arg-type]
        else:
            target[index] += g
        if self.observed:
            self.report_if_nan(node, target[index])

    def undo_write(self, node: Node) -> None:
        before, source = node.operands
        window, index = node.detail
        target = self.writable(node, window)
        if self.needs(source):
            g = private_copy(target[index])
            if node.op is STORE and _may_repeat(index):
                g = elementwise.where(self.last_writes(window.view.shape, index), g, 0.0)
            self.add(node, source, g)
        if before in self.needed:
            if node.op is STORE:
                target[index] = 0.0
            if before in self.cotangents:
                self.cotangents[node] += self.cotangents[before]
            self.cotangents[before] = self.cotangents[node]
            self.owned.add(before)

    def last_writes(self, shape: tuple[int, ...], index: Index) -> Array:
        """Which entries of an assignment through an index with repeats were not overwritten."""
        if shape not in self.writers:
            self.writers[shape] = np.empty(shape, np.intp)
        writer = self.writers[shape]
        picked = writer[index]
        order = np.arange(picked.size).reshape(picked.shape)
        writer[index] = order
        return writer[index] == order


def custom_cotangents(node: Node, needed: Sequence[bool], parts: Sequence[Array]) -> list[Array]:
    """Copies of what a user's rule gave, in the arguments' shapes or ones that were broadcast."""
    return [
        _checked_copy(part, np.shape(plain(x))) if wanted and part is not None else None
        for part, x, wanted in zip(parts, node.operands, needed, strict=True)
    ]


def _checked_copy(result: Array, shape: tuple[int, ...]) -> Array:
    result = call(np.array, result)
    trailing = result.shape[result.ndim - len(shape) :]
    if result.ndim < len(shape) or any(n not in (1, m) for n, m in zip(shape, trailing)):
        raise ValueError(f"a custom gradient has shape {result.shape}, not {shape}")
    return result[()]


def backward(output: Tracked, seed: Array, inputs: list[Node]) -> list[Array]:
    """The cotangent of each input, or None where the output does not depend on it."""
    node = output.read()
    levels = frozenset([leaf.detail for leaf in inputs])
    recording = node.is_open or (isinstance(seed, Tracked) and seed.is_open)
    if not recording and isinstance(seed, Tracked):
        seed = seed.read().value
    return Sweep(node, levels, recording).run(seed, inputs)
