"""The backward pass of any composite learner: one sweep each way, however deep it is.

What comes back along a wire is a target, by the definition of composition. Between gradient
learners with the same error it is the gradient that this target stands for, which is exact.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import withgrad as wg
from withgrad.learn.errors import Error, is_same, squared_error
from withgrad.learn.parts import GradientPart, HandWrittenPart
from withgrad.learn.wiring import (
    Array,
    Box,
    Circuit,
    Noise,
    Params,
    Tree,
    concatenated,
    entries_at,
    gather,
)


class Reply(NamedTuple):
    """Who answers for a node's wires `start:stop`, and where they are among its inputs."""

    start: int
    stop: int
    reader: int  # numbered as sources are; one past the last node for the circuit's output
    position: int
    is_gradient: bool


def route_replies(circuit: Circuit) -> tuple[tuple[Reply, ...], ...]:
    """For the input and each node, its replies in order. Each wire has exactly one reader."""
    boxes = [None, *(node.box for node in circuit.nodes), None]
    replies: list[list[Reply]] = [[] for _ in boxes[1:]]
    for reader, bundles in enumerate(
        [*(node.inputs for node in circuit.nodes), circuit.outputs], 1
    ):
        position = 0
        for source, start, stop in bundles:
            shares = _share_error(boxes[source], boxes[reader])
            replies[source].append(Reply(start, stop, reader, position, shares))
            position += stop - start
    for box, own in zip(boxes, replies):
        own.sort()
        if isinstance(box, GradientPart) and not box.error.is_elementwise:
            if not all(reply.is_gradient for reply in own):  # it needs its whole target
                own[:] = [reply._replace(is_gradient=False) for reply in own]
    return tuple(map(tuple, replies))


def _share_error(first: Box | None, second: Box | None) -> bool:
    if isinstance(first, GradientPart) and isinstance(second, GradientPart):
        return is_same(first.error, second.error)
    return False


def check_requests(circuit: Circuit, replies: Iterable[Reply]) -> None:
    """Raises if any of these replies is a request that does not exist."""
    for reader in sorted({reply.reader for reply in replies if not reply.is_gradient}):
        box = circuit.nodes[reader - 1].box if reader <= len(circuit.nodes) else None
        if isinstance(box, GradientPart):
            box.error.check_request()


class Sweep:
    """A forward pass and the backward pass that follows it.

    `changes[k]` is the gradient of entry k, or its new value if it is hand-written. `loss` is the
    error on the output wires, by each one's own learner, and squared where that has none.
    """

    def __init__(
        self,
        circuit: Circuit,
        replies: tuple[tuple[Reply, ...], ...],
        params: Params,
        a: Array,
        b: Array,
        rng: Noise,
    ) -> None:
        self.circuit, self.params, self.b = circuit, params, b
        self.values, self.inputs, pullbacks = [a], [a], [None]
        for box, slots, bundles in circuit.nodes:
            entries, x = entries_at(params, slots), gather(self.values, bundles)
            if isinstance(box, GradientPart):
                out, pullback = wg.vjp(lambda e, x, box=box: box.run(e, x, rng), entries, x)
            else:
                out, pullback = box.run(entries, x, rng), None
            self.inputs.append(x)
            self.values.append(out)
            pullbacks.append(pullback)

        # For each node: the gradient of its input, or its own target if it is hand-written.
        self.messages: list[Any] = [None] * len(self.values)
        self.changes: list[Tree] = [None] * len(params)
        self.loss = 0.0
        for k in reversed(range(1, len(self.values))):
            box, slots, _ = circuit.nodes[k - 1]
            if isinstance(box, GradientPart):
                pull: Any = pullbacks[k]
                slopes, self.messages[k] = pull(self._cotangent(box.error, k, replies[k]))
                for slot, slope in zip(slots, slopes):
                    self.changes[slot] = slope
            else:
                assert isinstance(box, HandWrittenPart)
                self.messages[k] = self.target(replies[k])
                for slot in slots:
                    self.changes[slot] = box.update(params[slot], self.inputs[k], self.messages[k])
                self._count_squares(k, replies[k])
        self._count_squares(0, replies[0])

    def _is_output(self, reply: Reply) -> bool:
        return reply.reader == len(self.values)

    def _count_squares(self, k: int, replies: tuple[Reply, ...]) -> None:
        for reply in replies:
            if self._is_output(reply):
                out = self.values[k][reply.start : reply.stop]
                self.loss = self.loss + squared_error.total(out, self._answer(reply))

    def _answer(self, reply: Reply) -> Array:
        k, wires = reply.reader, slice(reply.position, reply.position + reply.stop - reply.start)
        if self._is_output(reply):
            return self.b[wires]
        box, slots, _ = self.circuit.nodes[k - 1]
        if reply.is_gradient:
            return self.messages[k][wires]
        if isinstance(box, GradientPart):
            return box.error.request(self.inputs[k][wires], self.messages[k][wires])
        assert isinstance(box, HandWrittenPart)
        return box.request(entries_at(self.params, slots), self.inputs[k], self.messages[k])[wires]

    def target(self, replies: tuple[Reply, ...]) -> Array:
        return concatenated([self._answer(reply) for reply in replies], self.b)

    def _cotangent(self, error: Error, k: int, replies: tuple[Reply, ...]) -> Array:
        out, measure = self.values[k], wg.value_and_grad(error.total)
        if not error.is_elementwise and len(replies) > 0 and not replies[0].is_gradient:
            loss, slope = measure(out, self.target(replies))
            if any([self._is_output(reply) for reply in replies]):
                self.loss = self.loss + loss
            return slope
        pieces = []
        for reply in replies:
            piece = self._answer(reply)
            if not reply.is_gradient:
                loss, piece = measure(out[reply.start : reply.stop], piece)
                if self._is_output(reply):
                    self.loss = self.loss + loss
            pieces.append(piece)
        return concatenated(pieces, out)
