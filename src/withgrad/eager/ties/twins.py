"""Replays the graph from nudged inputs along the same path, to see which ties move."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from withgrad.eager.backward import ancestors
from withgrad.eager.blocks import plain_value
from withgrad.eager.graph import INPUT, Level, Node, plain
from withgrad.eager.tangents import pushed
from withgrad.eager.ties.log import Decision, Rehearsal
from withgrad.ops import ties
from withgrad.ops.core import Array
from withgrad.ops.elementwise import BY_NAME, Elementwise, graft, where
from withgrad.ops.limits import Nudge
from withgrad.ops.ties import Kind, Site
from withgrad.trees import leaves

_TIGHT = 2.5e-11
_ROUNDING = 1e-9  # of the values compared; a smaller difference may be noise
_SHARE_OF_FLIPS = 0.15
_COARSE = 12  # a search with no more close comparisons than this never gets very close


class Twins:
    """How far each value that leads to some decisions moves. One that is missing does not."""

    def __init__(
        self, decisions: Sequence[Decision], levels: frozenset[Level], side: float, time: float
    ) -> None:
        self.size, self.steps = side * ties.TWIN_STEP, Rehearsal(Nudge(0.0), {})
        self.changes: dict[Node, dict[int, Array]] = {}
        self.values: dict[Node, Array] = {}  # kept whole, since a change cannot undo a NaN
        self.sizes: set[Node] = set()  # the values that cannot just be passing through zero
        ends = [x for d in decisions for x in d.sources if type(x) is Node]
        self.has_graph = not any(level.push for level in levels)
        for level in [level for level in levels if level.push]:  # it has tangents, and no graph
            for node in ends:
                if (tangent := _tangent(node, level)) is not None:
                    self.changes[node] = {0: self.size * time * tangent}
            self.sizes.update(ends)
            return
        for node in sorted(ancestors(ends, levels), key=operator.attrgetter("serial")):
            given = [self.changes.get(x, {}) if type(x) is Node else {} for x in node.operands]
            if node.op is INPUT and node.detail in levels:
                self.changes[node] = {0: self.noise(node.value)}
            elif any(given):
                moving = [x for x, change in zip(node.operands, given) if change]
                name = getattr(node.op, "name", "")
                if ties.gives_a_size(name, node.operands) or self.sizes.issuperset(moving):
                    self.sizes.add(node)
                is_memory = type(node.op) is str  # linear, so changes pass as tangents do
                self.changes[node] = pushed(node, given, False) if is_memory else self.moved(node)

    def noise(self, value: Array) -> Array:
        if type(value) is tuple:
            return tuple(map(self.noise, value))
        return np.asarray(self.size * self.steps.offset(value), value.dtype)[()]

    def of(self, source: Node | Array) -> Array:
        change = self.changes.get(source) if type(source) is Node else None
        if change and source in self.values:
            return self.values[source]
        return source.value + change[0] if change else plain(source)

    def all_of(self, decision: Decision) -> list[Array]:
        return [self.of(source) for source in decision.sources]

    def moved(self, node: Node) -> dict[int, Array]:
        op, operands = node.op, [self.of(x) for x in node.operands]
        if op is graft:
            return self.changes.get(node.operands[1], {}).copy()
        if type(op) is Elementwise:
            value = op.function(*operands)
            if wins := ties.EXTREMES.get(op.name):
                x, y = map(plain, node.operands)
                value = where(x == y, value, where(wins(x, y), *operands))
        elif op.is_custom or _calls_back(node):  # it is not run again, so anything may have moved
            return {0: self.noise(node.value)}
        else:
            try:
                value = op.forward(*operands, **node.detail)
            except (ValueError, ArithmeticError):
                return {0: self.noise(node.value)}
        if type(value) is tuple:
            return {0: tuple(map(_change, value, node.value))}
        change = value - node.value
        size = abs(change).max(initial=0) if type(change) is np.ndarray else change
        if size != size:
            change, self.values[node] = _change(value, node.value), value
        return {0: change} if size else {}

    def undone(self, decision: Decision) -> Array:
        """Where a decision was tied and is no longer."""
        distance, allowed = decision.gap(decision.values)
        moved = decision.gap(self.all_of(decision))[0]
        is_tied, side = ties.is_tied(distance, allowed), type(decision.sources[0]) is not Node
        if decision.name in ties.ORDERINGS and decision.sources[side] not in self.sizes:
            is_tied = ties.is_exactly_tied(decision.values[side], decision.values[not side])
        return is_tied & ties.has_moved(moved, allowed)

    def travel(self, decision: Decision) -> Array:
        """How far the two sides of a decision have moved apart."""
        sides = ties.TIES[decision.name].sides
        (x, y), (twin_x, twin_y) = sides(*decision.values), sides(*self.all_of(decision))
        return np.nan_to_num(abs((twin_x - x) - (twin_y - y)))

    def undoes(self, decision: Decision) -> bool:
        moves = any(self.changes.get(x) for x in decision.sources if type(x) is Node)
        return moves and bool(np.any(self.undone(decision)))

    def stays_converged(self, decision: Decision) -> bool:
        """Whether all that passed an iteration's test is still about within its tolerance."""
        distance, allowed = decision.gap(decision.values)
        is_far = decision.gap(self.all_of(decision))[0] > 2.0 * allowed
        # On its first visit it may be a guard on a square, which a short step moves but little.
        is_tolerance = np.all(allowed > 0) and (decision.is_repeat or np.all(allowed < _TIGHT))
        return bool(is_tolerance and not np.any(ties.is_tied(distance, allowed) & is_far))

    def searches(self, closing: Sequence[Decision], live: Sequence[Decision]) -> list[Site]:
        """The sites at which the nudge turns many a close comparison round."""
        closing = [decision for decision in closing if not self.tests_convergence(decision)]
        flips, totals = Counter[Site](), Counter(decision.site for decision in closing)
        outcomes: dict[Site, set[bool]] = defaultdict(set)  # a mere decay has only one
        for decision in live:  # a search that lands on its answer then keeps to one side
            outcomes[decision.site].update((False, True))
        for decision in closing:
            sides = ties.TIES[decision.name].sides
            (x, y), change = sides(*decision.values), np.subtract(*sides(*self.all_of(decision)))
            outcomes[decision.site].update((bool(np.any(x > y)), bool(np.all(x > y))))
            is_real = abs(change) > _ROUNDING * abs(np.add(x, y))
            times = 10.0 if totals[decision.site] <= _COARSE else 4.0
            is_close = ties.is_by_a_hair(np.subtract(x, y), change, times)
            flips[decision.site] += bool(np.any(is_close & is_real))
        flipping = [site for site in totals if flips[site] >= _SHARE_OF_FLIPS * totals[site]]
        return [site for site in flipping if len(outcomes[site]) > 1]

    def tests_convergence(self, decision: Decision) -> bool:
        """Whether it compares a size with a tolerance."""
        sizes = [x in self.sizes for x in decision.sources if type(x) is Node]
        return self.has_graph and sizes == [True] and bool(np.all(decision.gap(decision.values)[1]))


def unit_of_time(origins: Sequence[Node]) -> float:
    """For the inputs of a block of forward mode."""
    pairs = [(origin.value, _tangent(origin, origin.detail)) for origin in origins]
    terms = [ties.pace_terms(np.float64(x), np.float64(v)) for x, v in pairs]
    return float(ties.unit_of_time(*[sum(map(np.sum, kind)) for kind in zip(*terms)]))


def _tangent(node: Node, level: Level) -> Array | None:
    found = node.carried(level)
    return plain_value(found[0]) if type(found) is dict and found else None


def _calls_back(node: Node) -> bool:
    """Whether a primitive may run code of the user's, as a solver does."""
    options = [x for x in leaves(node.detail) if not isinstance(x, type | np.ufunc)]
    return bool(getattr(node.op.forward, "__closure__", None)) or any(map(callable, options))


def _change(new: Array, old: Array) -> Array:
    if old.dtype.kind != "f":
        return np.zeros_like(old)
    return where(new == old, old.dtype.type(0), np.subtract(new, old, dtype=old.dtype))


def doubtful(
    live: Sequence[Decision], up: Twins, down: Twins, is_second_order: bool
) -> Site | None:
    """A tie at which the path's derivative may be neither the true one nor a kink's convention.

    Ties that travel equally far are ties of one quantity. The path is a fair side of a kink
    if all its comparisons of that quantity still hold on one side, and it has no other kink in it.
    """
    roles: dict[float, dict[str, set[Site]]] = defaultdict(lambda: defaultdict(set))
    for decision in live:
        name, site, is_live = decision.name, decision.site, up.undone(decision)
        found = {"extreme" if name in ties.EXTREMES else "corner": is_live}
        if site.kind is Kind.COMPARISON and not decision.is_users and name not in ties.NAN_TESTS:
            continue
        if site.kind is Kind.COMPARISON:
            found = {"sign": is_live}
            if name not in ("sign", "ceil"):
                outcomes = (decision.values, up.all_of(decision), down.all_of(decision))
                here, above, below = (BY_NAME[name].function(*values) for values in outcomes)
                found = {"up": is_live & (above != here), "down": is_live & (below != here)}
        elif site.kind is Kind.ROOT and _is_crossed(decision, up, down, is_live):
            return site
        elif name == "copysign" and _takes_a_moving_sign(decision, is_live):
            return site
        elif not decision.is_users and site.kind is Kind.KINK:
            continue
        for role, mask in found.items():
            for key in np.broadcast_to(up.travel(decision), np.shape(mask))[mask].tolist():
                roles[key][role].add(site)
    for found in roles.values():
        compares = found.keys() & {"up", "down", "sign"}
        is_smooth = {"up", "down"} <= compares or (compares and "corner" in found)
        if is_second_order and ("corner" in found or len(found.get("extreme", ())) > 1):
            is_smooth = True
        if is_smooth:
            return next(iter(found[min(compares or found)]))
    return None


def _takes_a_moving_sign(copysign: Decision, is_live: Array) -> bool:
    source = copysign.sources[1]
    return type(source) is Node and bool(np.any(is_live & (source.value == 0)))


def _is_crossed(root: Decision, up: Twins, down: Twins, is_live: Array) -> bool:
    """Whether a root's operand passes through its tie, as `x` does and `x * x` does not."""
    if root.name == "hypot" or (root.name in ties.POWERS and np.all(root.values[1] > 1)):
        return False
    above, below = (np.subtract(*ties.TIES[root.name].sides(*t.all_of(root))) for t in (up, down))
    return bool(np.any(is_live & (above * below < 0)))
