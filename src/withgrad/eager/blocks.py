"""Opening and closing a `with gradient` block, and pulling cotangents back to its inputs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from withgrad.eager import matrices
from withgrad.eager.backward import backward
from withgrad.eager.graph import INPUT, Level, Node, clock, newest_level, plain
from withgrad.eager.ties.log import rehearsing
from withgrad.eager.tracked import Tracked, holds_tracked, lift, operand_of, wrap
from withgrad.errors import Refusal
from withgrad.foreign import is_sparse, require_plain_input
from withgrad.ops import core
from withgrad.ops.complex.pairs import NEEDS_REAL
from withgrad.ops.core import Array

NOT_AN_INPUT = (
    "a derivative is taken with respect to the P of `with gradient(tree) as P`, "
    "or whole leaves of it; got something else"
)
LOST = (
    "this value was computed after its block ended, through plain numbers or a later block, so its "
    "derivative is no longer known",
    "compute it inside the `with gradient` block",
)
_NUMPY = (np.ndarray, np.generic)


def open_block(
    leaves: list[Array], push: Callable[[Level, Node], None] | None = None
) -> tuple[Level, list[Tracked]]:
    """A new level, and a tracked copy of each leaf."""
    if rehearsal := rehearsing.get():
        leaves = rehearsal.nudged(leaves)
    level = Level(push)
    newest_level.set(level)
    try:
        return level, [_track(lift(leaf), level) for leaf in leaves]
    except BaseException:
        close_block(level)
        raise


def close_block(level: Level) -> None:
    level.open = False
    level.refusals.close()


def _track(leaf: Array, level: Level) -> Tracked:
    require_plain_input(type(leaf))
    parents: tuple[Node, ...] = ()
    if isinstance(leaf, Tracked):
        source = leaf.read()
        value = source.value
        if source.is_open:
            parents = (source,)
        else:  # let go of finished blocks, or a training loop would keep them all
            for finished in source.levels:
                finished.superseded = True
                finished.note_escape()
    else:
        value = leaf
    array = np.array(value)
    if array.dtype.kind == "c":
        raise Refusal(*NEEDS_REAL)
    if array.dtype.kind not in "fiub":
        raise Refusal(f"cannot differentiate with respect to a {type(leaf).__name__}")
    if array.dtype.kind != "f":
        array = array.astype(np.float64)
    node = Node(INPUT, array[()] if core.is_scalar(leaf) else array, parents, level)
    node.levels = node.levels | {level}
    tracked = wrap(node)
    tracked.origin = node
    if type(tracked) is Tracked:
        tracked.weak = type(leaf) in (int, float) or getattr(leaf, "weak", False)
    return tracked


def origins_for(outputs: list[Array], inputs: list[Tracked]) -> list[Node]:
    """The inputs' nodes, for a sweep that is about to give the outputs' derivatives."""
    origins = [x.origin for x in inputs if isinstance(x, Tracked) and hasattr(x, "origin")]
    if len(origins) < len(inputs):
        raise TypeError(NOT_AN_INPUT)
    levels = {origin.detail for origin in origins}
    for output in map(lift, outputs):
        _refuse_if_lost(output, levels)
        if isinstance(output, Tracked):
            for level in levels & output.read().levels:
                level.swept = True
    return origins


def pullback(outputs: list[Array], cotangents: list[Array], inputs: list[Tracked]) -> list[Array]:
    """The gradient, for each input, of the outputs weighted by their cotangents."""
    origins = origins_for(outputs, inputs)
    totals: list[Array] = [None] * len(inputs)
    for output, cotangent in zip(map(lift, outputs), cotangents):
        if isinstance(output, Tracked):
            seed = _cast(lift(cotangent), output.dtype)
            for position, part in enumerate(backward(output, seed, origins)):
                if part is not None:
                    total = totals[position]
                    totals[position] = part if total is None else total + part
    return [fresh(total, origin.value) for total, origin in zip(totals, origins)]


def _refuse_if_lost(output: Array, levels: set[Level]) -> None:
    seen = output.read().levels if isinstance(output, Tracked) else frozenset()
    for level in levels:
        if level.superseded and len(seen) > 1:
            raise Refusal(*LOST)
        # A gradient is made of NumPy's types; a converted value may be a Python float as well.
        for since, suspects in (level.answered, _NUMPY), (level.escaped, (*_NUMPY, float)):
            if since is None:
                continue
            if level in seen:
                lost = _takes_in(output.read(), since, suspects)
            else:
                lost = isinstance(output, (*suspects, Tracked))
            if lost:
                raise Refusal(*LOST)


def _takes_in(output: Node, since: int, suspects: tuple[type, ...]) -> bool:
    """Whether a constant of a suspect type has entered the computation since some time."""
    found, pending = {output}, [output]
    while pending:
        node = pending.pop()
        for operand in node.operands if node.serial > since else ():
            if type(operand) is not Node:
                if isinstance(operand, suspects) and core.dtype_of(operand).kind == "f":
                    return True
            elif operand not in found:
                found.add(operand)
                pending.append(operand)
    return False


def fresh(gradient: Array, example: Array) -> Array:
    """A derivative in memory of its own, with the example's type. None is zero."""
    if gradient is None:
        gradient = np.zeros_like(example)
    elif type(gradient) is type(example) is np.float64:
        return gradient
    return in_form_of(example, core.cast(gradient, dtype=example.dtype, order="C"))


def _cast(x: Array, dtype: np.dtype[np.generic]) -> Array:
    return dtype.type(x) if type(x) is float else core.cast(x, dtype=dtype)


def in_form_of(example: Array, x: Array) -> Array:
    """`x` as a number if the example is one, and otherwise as an array."""
    if core.is_scalar(example) != core.is_scalar(x):
        return x[()] if core.is_scalar(example) else core.reshape(x, shape=())
    return x


def plain_value(leaf: Array) -> Array:
    """The value of a leaf, out of the reach of every derivative."""
    leaf = lift(leaf)
    if not isinstance(leaf, Tracked):
        is_matrix = is_sparse(type(leaf)) and holds_tracked(leaf)
        return matrices.run("without_derivative", leaf).real() if is_matrix else leaf
    value = leaf.example if leaf.weak else plain(operand_of(leaf))
    return leaf.presented(value.copy() if isinstance(value, np.ndarray) else value)


def settled(leaf: Array) -> Array:
    """The plain value of a leaf that no open block tracks; otherwise the leaf."""
    leaf = lift(leaf)
    if not isinstance(leaf, Tracked):
        return leaf
    if not leaf.is_open:
        return leaf.node.value if leaf.weak else plain_value(leaf)
    levels = leaf.read().levels
    remaining = frozenset([level for level in levels if level.open])
    if remaining != levels and all([level.push for level in remaining]):
        leaf = core.cast(leaf, dtype=leaf.dtype)  # forward mode has no use for a finished record
        leaf.node.levels, leaf.node.operands = remaining, ()
    return leaf


def mark_answered(inputs: list[Tracked]) -> None:
    """Notes that plain gradients are abroad: differentiating one again must not give zero."""
    for leaf in inputs:
        level = leaf.origin.detail
        if level.swept and level.answered is None and not leaf.origin.is_open:
            level.answered = next(clock)
