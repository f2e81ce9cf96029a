"""Turns a long chain of like layers into a loop over their stacked parameters.

Compiling takes time for each part written out, but no longer for a loop of 200 than of 8.
"""

from __future__ import annotations

import copy

import numpy as np

from withgrad.learn.boxes import Function
from withgrad.learn.layer_box import LayerBox
from withgrad.learn.plan import Plan
from withgrad.learn.wiring import Array, Box, Bundle, Circuit, Node, Noise, Params, Tree
from withgrad.trees import leaves, tree_map

_SHORTEST_CHAIN = 8


class Stack(Box):
    def __init__(self, box: Box, count: int) -> None:
        self.box, self.count, self.dom, self.cod, self.name = box, count, box.dom, box.cod, box.name

    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        for k in range(self.count):
            a = self.box.run(_layer(entries, k), a, rng)
        return a


def _layer(stacked: Tree, k: int) -> Tree:
    return tree_map(lambda leaf: leaf[k], stacked)


class Stacking:
    """`plan` gives the same numbers as the plan passed in, from entries that `pack` makes."""

    def __init__(self, plan: Plan, params: Params) -> None:
        self.plan, self.groups = plan, [[slot] for slot in range(len(params))]
        chains = _chains(plan, params) if plan.error is not None else []
        if not chains:
            return
        nodes = plan.whole.nodes
        by_first = {
            nodes[chain[0]].slots[0]: [nodes[k].slots[0] for k in chain] for chain in chains
        }
        absorbed = {slot for slots in by_first.values() for slot in slots[1:]}
        self.groups = [by_first.get(k, [k]) for k in range(len(params)) if k not in absorbed]
        self.plan = copy.copy(plan)
        self.plan.parts = tuple(plan.parts[group[0]] for group in self.groups)
        self.plan.descends = (True,) * len(self.groups)
        self.plan.whole = self._rolled(plan.whole, {chain[0]: len(chain) for chain in chains})

    def _rolled(self, circuit: Circuit, lengths: dict[int, int]) -> Circuit:
        slots = {group[0]: k for k, group in enumerate(self.groups)}
        nodes: list[Node] = []
        sources, k = {0: 0}, 0

        def renumbered(bundles: tuple[Bundle, ...]) -> tuple[Bundle, ...]:
            return tuple(bundle._replace(source=sources[bundle.source]) for bundle in bundles)

        while k < len(circuit.nodes):
            node, length = circuit.nodes[k], lengths.get(k, 1)
            box = Stack(node.box, length) if length > 1 else node.box
            nodes.append(Node(box, tuple(slots[s] for s in node.slots), renumbered(node.inputs)))
            k += length
            sources[k] = len(nodes)
        return Circuit(tuple(nodes), renumbered(circuit.outputs))

    def pack(self, entries: Params) -> Params:
        return tuple(
            tree_map(lambda *column: np.stack(column), *[entries[slot] for slot in group])
            if len(group) > 1
            else entries[group[0]]
            for group in self.groups
        )

    def unpack(self, packed: Params) -> Params:
        entries = {
            slot: _layer(entry, k) if len(group) > 1 else entry
            for group, entry in zip(self.groups, packed)
            for k, slot in enumerate(group)
        }
        return tuple(entries[slot] for slot in range(len(entries)))


def _chains(plan: Plan, params: Params) -> list[list[int]]:
    """Runs of like nodes, each with an entry of its own and feeding the next alone."""
    nodes, outputs = plan.whole
    uses = np.bincount([slot for node in nodes for slot in node.slots], minlength=1)
    bundles = [*outputs, *(bundle for node in nodes for bundle in node.inputs)]
    readers = np.bincount([bundle.source for bundle in bundles], minlength=len(nodes) + 1)

    def kind(node: Node) -> tuple[object, ...] | None:
        box, slots, _ = node
        if len(slots) != 1 or uses[slots[0]] > 1 or box.dom != box.cod:
            return None
        part, entry = plan.parts[slots[0]], params[slots[0]]
        if part is None or not (part.optimizer.is_elementwise and leaves(entry)):
            return None
        shared = box.dom, part.step, part.optimizer, tree_map(np.shape, entry)
        if isinstance(box, Function):
            return box.f, box.stochastic, box.batched, shared
        if isinstance(box, LayerBox) and box.connections.pattern is None:
            return box.activation.f, shared
        return None

    kinds = [kind(node) for node in nodes]
    runs: list[list[int]] = []
    for k, node in enumerate(nodes):
        follows = k > 0 and node.inputs == (Bundle(k, 0, node.box.dom),) and readers[k] == 1
        if follows and kinds[k] is not None and kinds[k] == kinds[k - 1]:
            runs[-1].append(k)
        else:
            runs.append([k])
    return [run for run in runs if len(run) >= _SHORTEST_CHAIN]
