"""How a composite learner takes one update from a batch. All but the constructor compiles."""

from __future__ import annotations

import numpy as np

import withgrad as wg
from withgrad.learn.backward import Sweep, check_requests, route_replies
from withgrad.learn.errors import Error, Quadratic, is_same
from withgrad.learn.parts import BimonoidPart, GradientPart, HandWrittenPart
from withgrad.learn.wiring import Array, Noise, Params, Step, Tree, placed, run, signature_of, trace
from withgrad.trees import tree_map


class Plan:
    """A learner's parts, and the single Para that they amount to if they share one error."""

    def __init__(self, dom: int, steps: tuple[Step, ...]) -> None:
        steps = _with_adopted_error(steps)
        self.circuit = trace(dom, steps)
        self.replies = route_replies(self.circuit)
        boxes = [node.box for node in self.circuit.nodes]
        by_slot = {slot: box for box, slots, _ in self.circuit.nodes for slot in slots}
        owners = [by_slot[slot] for slot in range(len(by_slot))]
        # For each entry of `params`, the part that descends on it, or None if it is hand-written.
        self.parts = tuple(box if isinstance(box, GradientPart) else None for box in owners)
        self.descends = tuple(part is not None for part in self.parts)
        self.has_hand_written = any(isinstance(box, HandWrittenPart) for box in boxes)
        self.needs_batch = any(box.needs_batch for box in boxes) and not self.has_hand_written
        self.errors = [box.error for box in boxes if isinstance(box, GradientPart)]
        self.error = self._common_error()
        self.whole = trace(dom, _opened(steps)) if self.error else self.circuit
        self.checked = False

    def _common_error(self) -> Error | None:
        if self.has_hand_written or not self.errors:
            return None
        error = self.errors[0]
        if not all(is_same(error, other) for other in self.errors):
            return None
        if error.is_elementwise:
            return error
        outputs = self.circuit.outputs  # a softmax has to be over all that one learner gives
        is_last = len(outputs) == 1 and outputs[0].source > 0
        return error if is_last and len(self.replies[outputs[0].source]) == 1 else None

    def check(self) -> None:
        """Raises if an update needs a request that does not exist."""
        if not self.checked:
            check_requests(self.circuit, [reply for own in self.replies[1:] for reply in own])
            self.checked = True

    def signature(self) -> tuple[object, ...]:
        return signature_of(self.circuit)

    def initial_state(self, params: Params) -> Tree:
        return tuple(
            [() if part is None else part.optimizer.init(p) for part, p in zip(self.parts, params)]
        )

    def _fused_loss(self, params: Params, X: Array, Y: Array, rng: Noise, by_rows: bool) -> float:
        assert self.error is not None
        if not by_rows:
            return self.error.total(run(self.whole, params, X.T, rng), Y.T)
        total = 0.0
        for i in range(len(X)):
            total = total + self.error.total(run(self.whole, params, X[i], rng), Y[i])
        return total

    def loss(self, params: Params, X: Array, Y: Array, by_rows: bool) -> float:
        """The error summed over the rows, with no update and no noise."""
        if self.error is not None:
            return self._fused_loss(params, X, Y, None, by_rows)
        total = 0.0
        for i in range(len(X)):
            total = total + Sweep(self.circuit, self.replies, params, X[i], Y[i], None).loss
        return total

    def _changes(
        self, params: Params, X: Array, Y: Array, rng: Noise, by_rows: bool
    ) -> tuple[float, list[Tree]]:
        if self.error is not None:
            return wg.value_and_grad(self._fused_loss)(params, X, Y, rng, by_rows)
        if not (by_rows or self.has_hand_written):
            sweep = Sweep(self.circuit, self.replies, params, X.T, Y.T, rng)
            return sweep.loss, sweep.changes
        # Gradients add up over the batch, while hand-written parts move on after each row.
        loss = 0.0
        changes = [
            tree_map(lambda leaf: 0.0 * leaf, p) if descends else p
            for p, descends in zip(params, self.descends)
        ]
        for i in range(len(X)):
            now = tuple([p if d else new for p, new, d in zip(params, changes, self.descends)])
            sweep = Sweep(self.circuit, self.replies, now, X[i], Y[i], rng)
            loss = loss + sweep.loss
            changes = [
                tree_map(np.add, total, new) if descends else new
                for total, new, descends in zip(changes, sweep.changes, self.descends)
            ]
        return loss, changes

    def update(
        self,
        params: Params,
        state: Tree,
        count: float,
        X: Array,
        Y: Array,
        rng: Noise,
        by_rows: bool,
    ) -> tuple[Params, Tree, float]:
        """The parameters and optimiser state after these rows, and the error that they met."""
        loss, changes = self._changes(params, X, Y, rng, by_rows)
        moved = [
            (change, own) if part is None else part.descend(p, own, change, count)
            for part, p, own, change in zip(self.parts, params, state, changes)
        ]
        return tuple([pair[0] for pair in moved]), tuple([pair[1] for pair in moved]), loss


def _with_adopted_error(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Lets add and copy take on the squared error before them, so that gradients pass through."""
    errors = (step.box.error for step in steps if type(step.box) is GradientPart)
    error, adopted = next(errors, None), []
    for step in steps:
        box = step.box
        if type(box) is GradientPart:
            error = box.error
        elif isinstance(box, BimonoidPart) and isinstance(error, Quadratic):
            box = BimonoidPart(box.steps, box.dom, box.cod, error, box.step, box.optimizer)
        adopted.append(step._replace(box=box))
    return tuple(adopted)


def _opened(steps: tuple[Step, ...]) -> list[Step]:
    """The steps with each gradient learner replaced by those of its Para."""
    opened: list[Step] = []
    for step in steps:
        box, offset, slots = step
        opened += placed(box.steps, offset, slots) if isinstance(box, GradientPart) else [step]
    return opened
