"""How boxes are wired together. Networks, Paras and learners differ only in their boxes.

A composite is a flat sequence of steps, each a box laid across some of the wires, so that
composition is concatenation: strictly associative, and with no nesting to recurse through.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray
Tree = Any  # a user's own nesting of containers
Params = tuple[Tree, ...]
Noise = np.random.Generator | None  # for stochastic parts: None unless they are being trained
ActivationFunction = Callable[[Any], Any]  # of a number, or of an array
_NAMED_BOXES = 6


class Box:
    """One part of a composite. `run(entries, a, rng)` takes a vector, or a column per example."""

    name: str
    dom: int
    cod: int
    routes: tuple[tuple[int, int], ...] | None = None
    needs_batch = False  # whether it must see whole batches, or is much faster when it does

    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        raise NotImplementedError

    def activated(self, activation: ActivationFunction) -> Box:
        """What the functor I makes of this box."""
        return self

    def signature(self) -> tuple[object, ...]:
        """Boxes that differ here are best compiled separately."""
        return (type(self), self.name, self.dom, self.cod)


class Step(NamedTuple):
    """A box, the first wire that it takes, and the positions of its entries in `params`."""

    box: Box
    offset: int
    slots: tuple[int, ...]


class Bundle(NamedTuple):
    """Adjacent wires out of one source: 0 is the circuit's input, and k its k-th node."""

    source: int
    start: int
    stop: int


class Node(NamedTuple):
    box: Box
    slots: tuple[int, ...]
    inputs: tuple[Bundle, ...]


class Circuit(NamedTuple):
    """Steps with their wires traced, which is the form that runs."""

    nodes: tuple[Node, ...]
    outputs: tuple[Bundle, ...]


def summary(steps: Iterable[Step]) -> str:
    """The names of the boxes, cut short if they are many."""
    names = [step.box.name for step in steps]
    if len(names) > _NAMED_BOXES:
        names = [*names[:2], f"{len(names) - 4} more", *names[-2:]]
    return ", ".join(names or ["identity"])


def placed(steps: Iterable[Step], offset: int, slots: Sequence[int]) -> tuple[Step, ...]:
    """Steps moved down by `offset` wires, with entry k now at `slots[k]`."""
    return tuple(
        Step(step.box, step.offset + offset, tuple(slots[k] for k in step.slots)) for step in steps
    )


def trace(dom: int, steps: Iterable[Step]) -> Circuit:
    """Boxes that only route wires leave no node."""
    nodes: list[Node] = []
    wires = _joined([Bundle(0, 0, dom)])
    for box, offset, slots in steps:
        inputs = _cut(wires, offset, offset + box.dom)
        if box.routes is None:
            nodes.append(Node(box, slots, inputs))
            made = [Bundle(len(nodes), 0, box.cod)]
        else:
            made = [bundle for start, stop in box.routes for bundle in _cut(inputs, start, stop)]
        wires = _joined([*_cut(wires, 0, offset), *made, *_cut(wires, offset + box.dom, None)])
    return Circuit(tuple(nodes), wires)


def signature_of(circuit: Circuit) -> tuple[object, ...]:
    nodes = tuple((box.signature(), slots, inputs) for box, slots, inputs in circuit.nodes)
    return nodes, circuit.outputs


def _cut(wires: Sequence[Bundle], low: int, high: int | None) -> tuple[Bundle, ...]:
    found, position = [], 0
    for source, start, stop in wires:
        first = start + max(low - position, 0)
        last = stop if high is None else min(stop, start + high - position)
        if first < last:
            found.append(Bundle(source, first, last))
        position += stop - start
    return tuple(found)


def _joined(wires: Iterable[Bundle]) -> tuple[Bundle, ...]:
    result: list[Bundle] = []
    for bundle in wires:
        if result and (result[-1].source, result[-1].stop) == (bundle.source, bundle.start):
            result[-1] = result[-1]._replace(stop=bundle.stop)
        elif bundle.start < bundle.stop:
            result.append(bundle)
    return tuple(result)


def concatenated(pieces: list[Array], like: Array) -> Array:
    if len(pieces) == 0:
        return np.zeros((0, *like.shape[1:]))
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def gather(values: list[Array], bundles: tuple[Bundle, ...]) -> Array:
    pieces = []
    for source, start, stop in bundles:
        whole = values[source]
        pieces.append(whole if stop - start == len(whole) else whole[start:stop])
    return concatenated(pieces, values[0])


def entries_at(params: Params, slots: tuple[int, ...]) -> Params:
    return tuple([params[k] for k in slots])


def run(circuit: Circuit, params: Params, a: Array, rng: Noise) -> Array:
    """Wires lie along the first axis of `a`; a second axis, if there is one, is the batch."""
    values = [a]
    for box, slots, inputs in circuit.nodes:
        values.append(box.run(entries_at(params, slots), gather(values, inputs), rng))
    return gather(values, circuit.outputs)
