"""Measures, the monad's operations, and the measures that those operations make."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from withgrad import CompileError, value_of
from withgrad.extend import (
    Array,
    Binding,
    Step,
    bindings_of,
    compiling,
    continuous,
    followed,
    in_runs,
    is_numeric,
    is_scalar,
    known,
    nth,
    real,
    same_bindings,
    same_function,
    stop,
)
from withgrad.prob import exact, monte_carlo, plotting
from withgrad.prob.checks import (
    as_likelihood,
    as_real,
    normalised,
    on_outcome,
    require_current,
    require_function,
)
from withgrad.prob.exact import BIND, MAP, WEIGH, Atoms, Continuation, Integral
from withgrad.prob.monte_carlo import Estimate
from withgrad.prob.paths import Path
from withgrad.prob.types import Estimator, Function, KernelFunction, Numbers, Outcome, Seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _itself(x: Outcome) -> Outcome:
    return x


def _is_true(x: Outcome) -> Array:
    return np.not_equal(as_real(x), 0)


class Measure:
    """A probability measure. Building one computes nothing; asking for an expectation does."""

    def _draw(self, path: Path) -> Outcome:
        raise NotImplementedError

    def _atoms(self) -> Atoms | None:
        """The outcomes with their probabilities, if they are finitely many."""
        return None

    def _integral(self, rest: Continuation) -> Integral:
        """A sum over `_atoms`. A measure that has none must do its own."""
        return rest.over_atoms(exact.merged(self._atoms() or []))

    def _unrolled(self) -> tuple[Measure, list[Step]]:
        """A first measure, and the steps that lead from it to this one."""
        return self, []

    def _is_weighted(self) -> bool:
        """Whether paths through it come out with a likelihood."""
        return False

    def _is_ever_nonzero(self) -> bool:
        """Whether any of many trial outcomes is. False if the measure cannot be sampled."""
        with contextlib.suppress(ValueError):
            return bool(np.any(monte_carlo.trial_outcomes(self, 100_000)))
        return False

    def _then(self, kind: str, function: Function, times: int = 1) -> Measure:
        require_function(function, kind)
        return Chain(self, Step(kind, function, times, bindings_of(function, kind)))

    def map(self, f: Function) -> Measure:
        """The measure of `f(x)`."""
        return self._then(MAP, f)

    def bind(self, kernel: KernelFunction) -> Measure:
        """The measure of an outcome of `kernel(x)`."""
        is_kernel = hasattr(kernel, "_kernel_function")
        return self._then(BIND, kernel._kernel_function() if is_kernel else kernel)  # type: ignore[attr-defined]

    def join(self) -> Measure:
        """For a measure whose outcomes are measures, the mixture of those."""
        return self._then(BIND, _itself)

    def __rshift__(self, kernel: KernelFunction) -> Measure:
        return self.bind(kernel)

    def __matmul__(self, other: Measure) -> Measure:
        """The measure of independent pairs."""
        return Product(self, other) if isinstance(other, Measure) else NotImplemented

    @followed
    @continuous
    def condition(self, likelihood: Function, log: bool = False) -> Measure:
        """Bayes' rule. `likelihood(x)` is a weight or a truth value, or with `log` a logarithm."""
        require_function(likelihood, "condition")
        bindings, atoms = bindings_of(likelihood, WEIGH), exact.few_atoms(self)
        if log:
            likelihood = self._exponentiated(likelihood, atoms)
        if atoms is None:
            return Posterior(self, likelihood, bindings)
        weights = real([p * as_likelihood(on_outcome(likelihood, x)) for x, p in atoms])
        evidence = _possible(np.sum(weights))
        return Finite([(atom[0], weights[k] / evidence) for k, atom in enumerate(atoms)])

    def _exponentiated(self, log_likelihood: Function, atoms: Atoms | None) -> Function:
        """The likelihood, scaled so that its largest values neither underflow nor overflow."""
        if atoms is None:
            trials = monte_carlo.trial_outcomes(self.map(log_likelihood), 1024)
        else:
            trials = real([on_outcome(log_likelihood, x) for x, _ in atoms])
        peak = np.max(stop(trials))
        shift = peak if np.isfinite(peak) else 0.0
        return lambda x: np.exp(log_likelihood(x) - shift)

    @followed
    @continuous
    def expect(
        self,
        f: Function,
        samples: int | None = None,
        rng: Seed = None,
        gradient: Estimator = "auto",
    ) -> Array:
        """The mean of `f(x)`: a sum or quadrature, or with `samples` a Monte Carlo estimate.

        `gradient="pathwise"` or `"score"` chooses the Monte Carlo gradient by hand.
        """
        require_function(f, "expect")
        if samples is None:
            return exact.expectation(self, f)
        return monte_carlo.estimate(self, f, samples, rng, gradient).value

    @followed
    @continuous
    def estimate(
        self, f: Function, samples: int, rng: Seed = None, gradient: Estimator = "auto"
    ) -> Estimate:
        """The Monte Carlo mean of `f(x)`, with its standard error."""
        require_function(f, "estimate")
        return monte_carlo.estimate(self, f, samples, rng, gradient)

    def probability(self, event: Function, samples: int | None = None, rng: Seed = None) -> Array:
        """The probability that `event(x)` is true."""
        if samples is None:  # apart, the event alone has to run outcome by outcome
            return self.map(event).expect(_is_true)
        return self.expect(lambda x: _is_true(event(x)), samples, rng)

    def mean(self, samples: int | None = None, rng: Seed = None) -> Array:
        return self.expect(_itself, samples, rng)

    @followed
    def variance(self, samples: int | None = None, rng: Seed = None) -> Array:
        """Entry by entry, for outcomes that are arrays or tuples."""
        if samples is None:
            centre = self.mean()
            return self.expect(lambda x: (real(x) - centre) ** 2)
        # From independent pairs, which is unbiased, as squares around an estimated mean are not.
        return (self @ self).expect(lambda x: 0.5 * (real(x[0]) - real(x[1])) ** 2, samples, rng)

    @followed
    @continuous
    def sample(self, rng: Seed, size: int | tuple[int, ...] | None = None) -> Outcome:
        """One outcome, or an array of `size` of them. Pairs come as a pair of arrays."""
        return monte_carlo.sample(self, rng, size)

    @followed
    def log_density(self, x: Outcome) -> Array:
        """The logarithm of the density at `x`, or of the probability if outcomes are discrete."""
        atoms = self._atoms()
        if atoms is None:
            raise TypeError("a measure made by map, bind or join has no known density")
        mass: Array = 0.0
        for outcome, p in atoms:
            numeric = is_scalar(outcome) and (is_numeric(x) or _are_numbers(x))
            same = real(x) == outcome if numeric else np.array_equal(outcome, x)
            mass = mass + np.where(same, p, 0.0)
        with np.errstate(divide="ignore"):
            return np.log(mass)

    def plot(
        self, ax: Axes | None = None, samples: int = 20_000, rng: Seed = 0, **style: object
    ) -> Axes:
        """Draws the probabilities, the density or a histogram with Matplotlib; gives the axes."""
        return plotting.plot(self, ax, samples, rng, style)


def _are_numbers(x: Outcome) -> bool:
    """Whether this is a list or a pandas column of numbers. A tuple is one outcome."""
    return isinstance(x, list) or (hasattr(x, "iloc") and np.asarray(x).dtype.kind in "fiub")


def _possible(evidence: Array) -> Array:
    if not evidence > 0:
        raise ValueError(
            exact.IMPOSSIBLE + ". If it only underflows, pass its logarithm and log=True"
        )
    return evidence


def draw_index(path: Path, p: Array) -> Array:
    """A position along the last axis of `p`, with those probabilities."""
    cumulative, share = np.cumsum(stop(p), axis=-1), path.uniform(p.shape[:-1])
    path.cannot_reach(p)
    if p.ndim == 1:
        index = np.searchsorted(cumulative, share * cumulative[-1])
        path.chose(index, np.log(p[index]))
    else:
        index = np.sum(cumulative < share[..., None] * cumulative[..., -1:], axis=-1)
        path.chose(index, np.log(probability_at(p, index)))
    return index


def probability_at(p: Array, index: Array) -> Array:
    return np.sum(np.where(np.arange(p.shape[-1]) == np.expand_dims(index, -1), p, 0.0), axis=-1)


class Dirac(Measure):
    """The certain outcome `x`: the monad's unit."""

    def __init__(self, x: Outcome) -> None:
        self.parameters = (x,)

    def _draw(self, path: Path) -> Outcome:
        return path.repeat(self.parameters[0])

    def _atoms(self) -> Atoms:
        return [(self.parameters[0], 1.0)]

    def __repr__(self) -> str:
        return f"Dirac({self.parameters[0]!r})"


class Finite(Measure):
    """From `{outcome: probability}`, or from such pairs if outcomes are arrays or tracked."""

    @followed
    def __init__(self, table: Mapping[Outcome, Array] | Iterable[tuple[Outcome, Array]]) -> None:
        pairs = list(table.items() if hasattr(table, "items") else table)
        if any([is_scalar(pair) for pair in pairs]):
            raise TypeError("Finite takes {outcome: probability}; for a list, use Categorical")
        self.outcomes: Outcome = [pair[0] for pair in pairs]
        self.probabilities = normalised([pair[1] for pair in pairs])
        if self.probabilities.ndim != 1:
            raise ValueError("each probability must be a single number")

    def _draw(self, path: Path) -> Outcome:
        return path.select(self.outcomes, draw_index(path, self.probabilities))

    def _atoms(self) -> Atoms:
        return [(x, self.probabilities[k]) for k, x in enumerate(self.outcomes)]

    def __repr__(self) -> str:
        return f"Finite({[(x, float(p)) for x, p in value_of(self._atoms())]!r})"


class Empirical(Finite):
    """The rows of `data`, equally likely or in proportion to `weights`."""

    @followed
    @continuous
    def __init__(self, data: Numbers, weights: Numbers | None = None) -> None:
        self.outcomes = np.asarray(data)
        if self.outcomes.ndim == 0 or len(self.outcomes) == 0:
            raise ValueError("an empirical measure needs at least one row of data")
        shares = np.ones(len(self.outcomes)) if weights is None else real(weights)
        if shares.shape != (len(self.outcomes),):
            raise ValueError("there must be one weight for each row of data")
        if not (np.all(shares >= 0) and 0 < np.sum(shares) < np.inf):
            raise ValueError("weights must be finite, not negative, and not all zero")
        self.probabilities = shares / np.sum(shares)

    def _integral(self, rest: Continuation) -> Integral:
        if any([step.kind == BIND for step in rest.steps]) or not np.all(self.probabilities > 0):
            return super()._integral(rest)
        values, sizes = rest.at_each(self.outcomes)
        return Integral((values.T @ self.probabilities).T, (sizes.T @ stop(self.probabilities)).T)


class Chain(Measure):
    """A measure and one more step. Long chains are walked with loops, never by recursion."""

    def __init__(self, source: Measure, step: Step) -> None:
        self.source, self.step = source, step

    def _then(self, kind: str, function: Function, times: int = 1) -> Measure:
        last = self.step
        if kind == last.kind and same_function(function, last.function):
            if same_bindings(bindings_of(function, kind), last.bindings):
                step = Step(kind, last.function, last.times + times, last.bindings)
                return Chain(self.source, step)
        return super()._then(kind, function, times)

    def _unrolled(self) -> tuple[Measure, list[Step]]:
        root, steps = self.source, [self.step]
        while isinstance(root, Chain):
            steps.append(root.step)
            root = root.source
        for step in tuple(steps):
            require_current(step.bindings)
        return root, steps[::-1]

    def _is_weighted(self) -> bool:
        return self._unrolled()[0]._is_weighted()

    def _draw(self, path: Path) -> Outcome:
        root, steps = self._unrolled()
        x = root._draw(path)
        for kind, function, times, _ in in_runs(steps):
            for k in range(times):
                f = nth(function, k)
                x = path.follow(f, x) if kind == BIND else path.apply(f, x)
        return x

    def _atoms(self) -> Atoms | None:
        root, steps = self._unrolled()
        atoms = root._atoms()
        for step in steps:
            if not known(step.times):
                if atoms is None or exact.advance(atoms, step)[1]:
                    return None
                raise CompileError(
                    "a sum over a chain of unknown length cannot be compiled",
                    "pass samples= and rng=, or write Kernel(k) ** n with a constant n",
                )
            # Compiled, a tuple unrolls, which keeps the outcomes known so that they can merge.
            for _ in (step,) * step.times:
                if atoms is None:
                    return None
                atoms, spread = exact.advance(atoms, step)
                if spread:
                    return None
        return atoms


class Product(Measure):
    def __init__(self, first: Measure, second: Measure) -> None:
        self.first, self.second = first, second

    def _is_weighted(self) -> bool:
        return self.first._is_weighted() or self.second._is_weighted()

    def _draw(self, path: Path) -> Outcome:
        return self.first._draw(path), self.second._draw(path)

    def _paired_with(self, a: Outcome) -> Measure:
        return self.second.map(lambda b: (a, b))

    def _atoms(self) -> Atoms | None:
        return self.first.bind(self._paired_with)._atoms()

    def _integral(self, rest: Continuation) -> Integral:
        return rest.over(self.first.bind(self._paired_with))

    def log_density(self, x: Outcome) -> Array:
        a, b = x
        return self.first.log_density(a) + self.second.log_density(b)

    def __repr__(self) -> str:
        return f"({self.first!r} @ {self.second!r})"


class Posterior(Measure):
    """A conditioned measure with infinitely many outcomes."""

    def __init__(self, prior: Measure, likelihood: Function, bindings: tuple[Binding, ...]) -> None:
        self.prior, self.likelihood, self.bindings = prior, likelihood, bindings
        if not compiling() and getattr(prior, "shape", None) == ():
            with contextlib.suppress(exact.Inexact):
                self._evidence()  # cheap here, so an impossible event is reported at once

    def _evidence(self) -> Array:
        require_current(self.bindings)
        return _possible(self.prior.expect(lambda x: as_likelihood(self.likelihood(x))))

    def _is_weighted(self) -> bool:
        return True

    def _draw(self, path: Path) -> Outcome:
        require_current(self.bindings)
        x = self.prior._draw(path)
        path.weigh(self.likelihood, x)
        return x

    def _integral(self, rest: Continuation) -> Integral:
        evidence = self._evidence()
        value, size = rest.after([Step(WEIGH, self.likelihood)]).over(self.prior)
        return Integral(value / evidence, size / value_of(evidence))

    @followed
    def log_density(self, x: Outcome) -> Array:
        with np.errstate(divide="ignore"):
            weight = np.log(as_likelihood(self.likelihood(x)) / self._evidence())
        return self.prior.log_density(x) + weight
