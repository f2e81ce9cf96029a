"""Expectations without sampling: sums over outcomes, and integrals where there are too many.

Probability flows forward through a chain one step at a time, and equal outcomes merge. Where a
step has infinitely many outcomes, the rest of the chain becomes the function to integrate.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from withgrad import CompileError, value_of
from withgrad.extend import Array, Step, Tracked, compiling, known, probing, real, steepness
from withgrad.prob import columns
from withgrad.prob.checks import as_likelihood, as_measure, as_real, on_outcome
from withgrad.prob.refusals import first_order_only
from withgrad.prob.types import Function, Outcome

if TYPE_CHECKING:
    from withgrad.prob.measure import Measure

MAP, BIND, WEIGH = "map", "bind", "weigh"
IMPOSSIBLE = "cannot condition on an impossible event: the likelihood is zero at every outcome"
_MOST_ATOMS = 250_000
_MOST_DIMENSIONS = 2

Atoms = list[tuple[Outcome, Array]]  # outcomes with their probabilities


class Inexact(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"withgrad: {reason}. Pass samples= and rng= for a Monte Carlo estimate")


def key_of(outcome: Outcome) -> Hashable:
    """Equal for equal outcomes. Tracked ones may differ in their derivatives, so never are."""
    if isinstance(outcome, Tracked):
        return id, id(outcome)
    if isinstance(outcome, tuple | list):
        return type(outcome), *[key_of(part) for part in outcome]
    if isinstance(outcome, dict):
        return dict, *[(name, key_of(part)) for name, part in outcome.items()]
    if isinstance(outcome, np.ndarray):
        return outcome.shape, outcome.dtype, outcome.tobytes()
    if dataclasses.is_dataclass(outcome) and not isinstance(outcome, type):
        fields = dataclasses.fields(outcome)
        return type(outcome), *[key_of(getattr(outcome, field.name)) for field in fields]
    if isinstance(outcome, set):
        return frozenset(outcome)
    try:
        with probing():
            hash(outcome)
    except TypeError:
        return id, id(outcome)
    return outcome  # type: ignore[no-any-return]


def merged(atoms: Atoms) -> Atoms:
    if not known([atom[0] for atom in atoms]):
        return atoms
    found: dict[Hashable, tuple[Outcome, Array]] = {}
    for outcome, weight in atoms:
        if compiling():
            key = outcome
        elif isinstance(weight, Tracked) or weight != 0:  # a tracked zero still has a derivative
            key = key_of(outcome)
        else:
            continue
        found[key] = (outcome, found[key][1] + weight) if key in found else (outcome, weight)
    return list(found.values())


def require_few(count: int) -> None:
    if count > _MOST_ATOMS:
        raise Inexact("there are too many different outcomes to add up")


def few_atoms(measure: Measure) -> Atoms | None:
    """The outcomes with their probabilities, unless there are too many to list."""
    try:
        return measure._atoms()  # type: ignore[no-any-return]
    except (Inexact, RecursionError):
        return None


def advance(atoms: Atoms, step: Step) -> tuple[Atoms, Atoms]:
    """The outcomes after one step, and the measures with infinitely many, all with weights."""
    if step.kind == MAP:
        return merged([(on_outcome(step.function, x), weight) for x, weight in atoms]), []
    if step.kind == WEIGH:
        return merged(
            [(x, weight * as_likelihood(on_outcome(step.function, x))) for x, weight in atoms]
        ), []
    reached, spread = [], []
    for x, weight in atoms:
        measure = as_measure(on_outcome(step.function, x))
        inner = measure._atoms()
        if inner is None:
            spread.append((measure, weight))
        else:
            reached.extend([(y, weight * p) for y, p in inner])
            require_few(len(reached) // 16)
    reached = merged(reached)
    require_few(len(reached))
    return reached, spread


class Integral(NamedTuple):
    """`size` is the integral of the absolute value: what errors are small compared with."""

    value: Array
    size: Array


class Diagnostics:
    """What the integrals in one expectation have met so far."""

    def __init__(self, fits_derivatives: bool) -> None:
        self.fits_derivatives = fits_derivatives
        self.dimensions = 0
        self.seeking_landmarks = (
            False  # an outer integral seeks landmarks, so one outcome will do inside
        )
        self.seeks_inner_landmarks = True  # whether the inner of two integrals seeks landmarks
        self.was_hidden = False  # a landmark has shown something that the nodes did not
        self.is_first_order_only = False  # a derivative has passed a kink or a jump
        # Sums over all panels, with mixed signs, of the polynomials' misfits and their integrals.
        self.misfit: Array = 0.0
        self.scale: Array = 0.0
        self.size = 0.0

    def has_resolved_derivatives(self) -> bool:
        misfits = steepness(self.misfit)
        scales = steepness(self.scale)
        return all([misfits[x] <= 1e-7 * scales[x] + 1e-13 * self.size for x in misfits])


class Continuation:
    """The steps that are still to come, the last of which gives numbers."""

    def __init__(self, steps: list[Step], diagnostics: Diagnostics, dimensions: int = 0) -> None:
        self.steps, self.diagnostics, self.dimensions = steps, diagnostics, dimensions

    def after(self, steps: list[Step]) -> Continuation:
        return Continuation(steps + self.steps, self.diagnostics, self.dimensions)

    def inside_integral(self) -> Continuation:
        if self.dimensions == _MOST_DIMENSIONS:
            raise Inexact(f"quadrature covers at most {_MOST_DIMENSIONS} dimensions")
        self.diagnostics.dimensions = max(self.diagnostics.dimensions, self.dimensions + 1)
        return Continuation(self.steps, self.diagnostics, self.dimensions + 1)

    def over(self, measure: Measure) -> Integral:
        root, steps = measure._unrolled()
        return root._integral(self.after(steps))  # type: ignore[no-any-return]

    def over_atoms(self, atoms: Atoms) -> Integral:
        value: Array = 0.0
        size: Array = 0.0
        for position, step in enumerate(self.steps[:-1]):
            for done in range(1, step.times + 1):
                atoms, spread = advance(atoms, step)
                for measure, weight in spread:
                    left = [step._replace(times=step.times - done)] * (done < step.times)
                    steps = left + self.steps[position + 1 :]
                    part = Continuation(steps, self.diagnostics, self.dimensions).over(measure)
                    value, size = value + weight * part.value, size + value_of(weight) * part.size
        if atoms:
            f = self.steps[-1].function
            weights, values = (
                real([w for _, w in atoms]),
                as_real([on_outcome(f, x) for x, _ in atoms]),
            )
            value = value + np.tensordot(weights, values, 1)[()]
            size = size + np.tensordot(value_of(weights), np.abs(value_of(values)), 1)
        return Integral(value, size)

    def at_each(self, outcomes: Outcome) -> Integral:
        """The rest of the expectation from each of a column of outcomes, rows first."""
        factor: Array = np.ones(len(outcomes))
        for position, step in enumerate(self.steps):
            if step.kind == BIND:
                rest = Continuation(self.steps[position:], self.diagnostics, self.dimensions)
                parts = [rest.over_atoms([(x, 1.0)]) for x in columns.rows(outcomes)]
                values = np.stack(np.broadcast_arrays(*[part.value for part in parts]))
                sizes = np.stack(np.broadcast_arrays(*[part.size for part in parts]))
                break
            for _ in range(step.times):
                results = columns.apply(step.function, outcomes)
                if step.kind == WEIGH:
                    factor = factor * as_likelihood(results)
                else:
                    outcomes = results
        else:
            values = columns.as_numbers(outcomes)
            sizes = np.abs(value_of(values))
        # What cannot happen counts for nothing, even if the function is undefined there.
        void = (value_of(factor) == 0) & ~np.isfinite(sizes.T)
        values, sizes = np.where(void, 0.0, values.T), np.where(void, 0.0, sizes.T)
        return Integral((values * factor).T, (sizes * value_of(factor)).T)


def expectation(measure: Measure, f: Function) -> Array:
    if compiling():
        atoms = measure._atoms()
        if atoms is None:
            raise CompileError("quadrature cannot be compiled", "pass samples= and rng=")
        return sum([weight * as_real(on_outcome(f, x)) for x, weight in atoms])
    for fits_derivatives in (False, True):  # the second way is slower, and seldom needed
        diagnostics = Diagnostics(fits_derivatives)
        try:
            value, size = Continuation([Step(MAP, f)], diagnostics).over(measure)
        except RecursionError:
            raise Inexact("the process calls itself too deeply to add up its outcomes") from None
        if fits_derivatives or diagnostics.has_resolved_derivatives():
            break
    # The nodes are far apart in two dimensions, so finding nothing at all needs a second opinion.
    if diagnostics.dimensions > 1 and not np.any(size) and measure.map(f)._is_ever_nonzero():
        raise Inexact("the event is too narrow for quadrature in two dimensions")
    return first_order_only(value) if diagnostics.is_first_order_only else value
