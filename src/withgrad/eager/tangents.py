"""The tangent of one node of the graph, from those of its operands.

The arithmetic is plain, unless an enclosing block has to follow it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from withgrad.eager import blocks
from withgrad.eager.backward import custom_cotangents, handle, result_and_operands
from withgrad.eager.calls import call
from withgrad.eager.graph import GATHER, INPUT, PICK, STORE, VIEW, Node, Tangents, Window, plain
from withgrad.eager.tracked import Tracked, TrackedArray, _stack, private_copy
from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.elementwise import Elementwise, one, pull_back

_LINEAR = (core.cast, core.broadcast, core.sum_over, _stack)
_PRODUCTS = (core.matmul, core.chain_matmul)
_DOUBLES = frozenset([np.float64])
_PROBE_SIZE = 1e4  # of a cotangent that tries a user's rule, so that clipping shows


def pushed(node: Node, given: Sequence[Tangents], recording: bool) -> Tangents:
    """`given` has the tangents of each operand, and not all are zero."""
    op, see = node.op, handle if recording else plain
    if type(op) is Elementwise:
        return _by_partials(node, given, recording)
    if op is INPUT:
        return given[0]
    if op is PICK:
        return {k: parts[node.detail] for k, parts in given[0].items()}
    if op is VIEW or op is GATHER:
        return _read(node, given[0])
    directions = sorted(set().union(*given))
    if type(op) is str:
        return {k: _written(node, given[0].get(k), given[1].get(k)) for k in directions}
    if op in _LINEAR:
        return {k: op(*_or_zeros(node, given, k), **node.detail) for k in directions}
    if op in _PRODUCTS:
        a, b = map(see, node.operands)
        found = {k: core.chain_matmul(t, b) for k, t in given[0].items()}
        for k, t in given[1].items():
            found[k] = found[k] + core.chain_matmul(a, t) if k in found else core.chain_matmul(a, t)
        return {k: conformed(t, node.value) for k, t in found.items()}
    return _by_rule(node, given, directions, see)


def conformed(tangent: Array, example: Array) -> Array:
    if tangent.dtype != example.dtype:
        tangent = core.cast(tangent, dtype=example.dtype)
    if tangent.shape != example.shape:
        tangent = core.broadcast(tangent, shape=example.shape)
    return tangent


def _or_zeros(node: Node, given: Sequence[Tangents], k: int) -> list[Array]:
    return [t[k] if k in t else np.zeros_like(plain(x)) for x, t in zip(node.operands, given)]


def _by_partials(node: Node, given: Sequence[Tangents], recording: bool) -> Tangents:
    found: Tangents = {}
    seen, example = None, node.value
    for tangents, partial in zip(given, node.op.partials):
        if partial is None or not tangents:
            continue
        if partial is not one:
            seen = seen or result_and_operands(node, recording)
            slope = partial(*seen)
            if type(slope) is np.float64 and 0 < abs(slope) < np.inf:  # which needs no guard
                tangents = {k: tangent * slope for k, tangent in tangents.items()}
            else:
                tangents = {k: pull_back(tangent, slope) for k, tangent in tangents.items()}
        sums = {k: found[k] + tangents[k] for k in found.keys() & tangents.keys()} if found else {}
        found = {**found, **tangents, **sums}
    if type(example) is np.float64 and _DOUBLES.issuperset(map(type, found.values())):
        return found
    return {k: conformed(tangent, example) for k, tangent in found.items()}


# Memory. A write that nobody has read as a whole has no value, and only the next write to the same
# array will use its tangent, so that is changed in place.


def _laid_out(tangent: Array | None, window: Window, is_tracked: bool, is_new: bool) -> Array:
    """A tangent in memory that is arranged as the window's anchor is."""
    anchor = window.anchor
    if type(tangent) is TrackedArray and tangent.root is None:
        fits = tangent.geometry.strides == anchor.strides
    else:
        fits = type(tangent) is np.ndarray and not is_tracked and tangent.strides == anchor.strides
    if fits and not is_new:
        return tangent
    dense: Array = np.zeros_like(anchor)
    if is_tracked:
        dense = TrackedArray(Node(STORE, dense, ()))
    if tangent is not None:
        dense[...] = tangent
    return dense


def _through(window: Window, whole: Array) -> Array:
    if window.view is window.anchor:
        return whole
    if type(whole) is TrackedArray:
        return TrackedArray(None, whole, window.onto(whole.geometry))
    return window.onto(whole)


def _read(node: Node, tangents: Tangents) -> Tangents:
    window, index = (node.detail, ...) if node.op is VIEW else node.detail
    may_change, found = node.op is VIEW and node.operands[0].value is None, {}
    for k, whole in tangents.items():
        if window.view is not window.anchor or type(whole) is not np.ndarray:
            tangents[k] = _laid_out(whole, window, isinstance(whole, Tracked), False)
            whole = _through(window, tangents[k])
        part = whole[index]
        if not (type(part) is np.float64 and part == 0):
            found[k] = private_copy(part) if may_change else part
    return found


def _written(node: Node, before: Array | None, source: Array | None) -> Array:
    window, index = node.detail
    is_tracked = isinstance(before, Tracked) or isinstance(source, Tracked)
    whole = _laid_out(before, window, is_tracked, node.operands[0].value is not None)
    target, source = _through(window, whole), 0.0 if source is None else source
    if is_tracked:
        target.write(node.op, index, source)
    elif node.op is STORE:
        target[index] = source
    else:
        np.add.at(target, index, source)
    return whole


# A rule for reverse mode is linear in its cotangent, so its own reverse is the tangent.


def _by_rule(
    node: Node,
    given: Sequence[Tangents],
    directions: list[int],
    see: Callable[[Node | Array], Array],
) -> Tangents:
    is_tuple, needed = type(node.value) is tuple, tuple(map(bool, given))
    examples = node.value if is_tuple else (node.value,)

    def rule(g: Sequence[Array], see: Callable[[Node | Array], Array]) -> list[Array | None]:
        values = (tuple(g) if is_tuple else g[0], *map(see, (node, *node.operands)))
        if not node.op.is_custom:
            return list(call(node.op.vjp, needed, *values, **node.detail))
        with node.op.as_it_was():
            parts = call(node.op.vjp, needed, *private_copy(values), **node.detail)
            return custom_cotangents(node, needed, parts)

    level, cotangents = blocks.open_block([np.zeros_like(x)[()] for x in examples])
    try:
        parts = rule(cotangents, see)
    finally:
        blocks.close_block(level)
    found = {}
    for k in directions:
        pairs = [(p, t[k]) for p, t in zip(parts, given) if k in t and isinstance(p, Tracked)]
        seeds = [core.broadcast(t, shape=np.broadcast_shapes(p.shape, t.shape)) for p, t in pairs]
        found[k] = tuple(blocks.pullback([p for p, _ in pairs], seeds, cotangents))
    if node.op.is_custom:
        _require_linear(node, given, found, lambda g: rule(g, plain))
    return found if is_tuple else {k: tangents[0] for k, tangents in found.items()}


def _require_linear(
    node: Node,
    given: Sequence[Tangents],
    found: dict[int, tuple[Array, ...]],
    rule: Callable[[list[Array]], list[Array | None]],
) -> None:
    """Tests that g . (J v) is (J' g) . v, where only the right side is the user's rule itself."""
    rng, value = np.random.default_rng(0), blocks.plain_value
    g = [_PROBE_SIZE * rng.standard_normal(t.shape).astype(t.dtype) for t in found[min(found)]]
    parts = rule([part[()] for part in g])
    for k, tangents in found.items():
        terms = [weight * value(t) for weight, t in zip(g, tangents)]
        terms += [-value(p) * value(t[k]) for p, t in zip(parts, given) if k in t and p is not None]
        if abs(sum(map(np.sum, terms))) > 1e-4 * sum([np.sum(np.abs(term)) for term in terms]):
            raise Refusal(
                f"forward mode needs the gradient of {node.op.name} to be linear in its cotangent",
                "use wg.vjp or wg.jacobian",
            )
