"""The families of whole numbers."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from withgrad import value_of
from withgrad.extend import Array, Distribution, continuous, followed, real, stop, where
from withgrad.prob.checks import normalised, probability, require
from withgrad.prob.exact import Atoms, Continuation, Inexact, Integral, require_few
from withgrad.prob.family import Family
from withgrad.prob.measure import Measure, draw_index, probability_at
from withgrad.prob.paths import Path
from withgrad.prob.types import Numbers, Outcome, Seed


class Counts(Family):
    name: str

    def _distribution(self) -> Distribution:
        return Distribution(self.name, self.parameters, {})

    def _quantile(self, share: Array) -> Array:
        """Starts from the normal approximation, which is rarely more than a step or two away."""
        law = Distribution(self.name, tuple([stop(p) for p in self.parameters]), {})
        k = np.maximum(np.rint(law.mean() + law.std() * special.ndtri(share)), 0.0)
        settled = False
        while not settled:
            move = 1.0 * (law.cdf(k) < share) - 1.0 * (law.cdf(k - 1.0) >= share)
            k, settled = k + move, bool(np.all(move == 0))
        return k

    def _draw(self, path: Path) -> Outcome:
        k = self._quantile(path.uniform(self.shape))
        path.chose(k, self.log_density(k))
        for rate in self._vanishing_factors():
            path.cannot_reach(rate)
        return path.count(k)

    def _vanishing_factors(self) -> tuple[Array, ...]:
        """Numbers whose being zero makes some count impossible."""
        raise NotImplementedError

    def _masses(self) -> Array:
        """The probabilities of 0, 1, 2, ..., for parameters that are single numbers."""
        raise NotImplementedError

    def _atoms(self) -> Atoms | None:
        if self.shape:
            require_few(2 ** min(math.prod(self.shape), 60))
            return self._entry_by_entry()._atoms()
        return list(enumerate(self._masses()))

    @followed
    def log_density(self, x: Numbers) -> Array:
        with np.errstate(divide="ignore"):
            return self._distribution().logpmf(real(x))


class Bernoulli(Counts):
    """1 with probability `p`, otherwise 0."""

    name = "bernoulli"

    def __init__(self, p: Numbers) -> None:
        super().__init__(probability(p, "a Bernoulli's p"))

    def _quantile(self, share: Array) -> Array:
        return where(share < stop(self.parameters[0]), 1.0, 0.0)

    def _vanishing_factors(self) -> tuple[Array, ...]:
        return tuple(self._masses())

    def _masses(self) -> Array:
        return [1.0 - self.parameters[0], self.parameters[0]]


class Binomial(Counts):
    """The number of successes in `n` trials."""

    name = "binom"

    def __init__(self, n: Numbers, p: Numbers) -> None:
        n = real(n)
        require(
            (n >= 0) & (n < np.inf) & (n == np.floor(n)),
            "a Binomial's n must be a whole number, not negative",
        )
        super().__init__(n, probability(p, "a Binomial's p"))

    def _vanishing_factors(self) -> tuple[Array, ...]:
        n, p = self.parameters
        return n * p, n * (1.0 - p)

    def _masses(self) -> Array:
        n, p = self.parameters
        require_few(int(n))
        k = np.arange(int(n) + 1.0)
        if 0 < p < 1:
            return np.exp(self.log_density(k))
        # At an end the logarithm loses the slope, which only the nearest counts have.
        ways = special.binom(n, np.minimum(np.minimum(k, n - k), 4.0))
        return ways * p**k * (1.0 - p) ** (n - k)


class Poisson(Counts):
    name = "poisson"

    @continuous
    def __init__(self, rate: Numbers) -> None:
        rate = real(rate)
        value = stop(rate)
        require((value >= 0) & (value < np.inf), "a Poisson's rate must be finite and not negative")
        super().__init__(rate)

    def _vanishing_factors(self) -> tuple[Array, ...]:
        return self.parameters

    def _atoms(self) -> None:
        return None

    def _mass(self, k: Array) -> Array:
        rate = self.parameters[0]
        if rate > 0:
            return np.exp(self.log_density(k))
        return rate**k * special.rgamma(k + 1.0) * np.exp(-rate)  # which has a slope at zero

    def _integral(self, rest: Continuation) -> Integral:
        if self.shape:
            return rest.over(self._entry_by_entry())
        rest, centre = rest.inside_integral(), float(value_of(self.parameters[0]))
        reach = 9.0 * math.sqrt(centre) + 12.0
        while True:  # until the outermost terms no longer matter
            require_few(int(reach))
            k = np.arange(max(int(centre - reach), 0), int(centre + reach))
            mass, (values, sizes) = self._mass(k), rest.at_each(k)
            terms = sizes.T * value_of(mass)
            size = np.sum(terms, axis=-1)
            if not np.all(np.isfinite(size)):
                raise Inexact("the function is infinite or NaN at some outcome")
            outermost = np.sum(terms[..., -4:], axis=-1) + (k[0] > 0) * terms[..., 0]
            exhausted = value_of(mass[-1]) < 1e-280
            searching = not np.any(size) and not exhausted and rest.dimensions == 1
            if np.all(outermost <= 1e-14 * size) and not searching:
                return Integral((values.T @ mass).T, size.T)
            if exhausted:
                raise Inexact("the terms do not die out, so the expectation may not exist")
            reach *= 1.5


class Categorical(Measure):
    """0, 1, 2, ... with the given probabilities. Leading axes give an array of outcomes."""

    @followed
    def __init__(self, probabilities: Numbers) -> None:
        self.probabilities = normalised(probabilities)

    def _draw(self, path: Path) -> Outcome:
        return path.count(draw_index(path, self.probabilities))

    def _atoms(self) -> Atoms:
        p = self.probabilities
        if p.ndim == 1:
            return list(enumerate(p))
        require_few(p.shape[-1] ** min(math.prod(p.shape[:-1]), 64))
        choices = np.ndindex(*[p.shape[-1]] * math.prod(p.shape[:-1]))
        outcomes = [np.reshape(choice, p.shape[:-1]) for choice in choices]
        return [(x, np.prod(probability_at(p, x))) for x in outcomes]

    @followed
    def log_density(self, x: Numbers) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(probability_at(self.probabilities, real(x)))

    @followed
    def mean(self, samples: int | None = None, rng: Seed = None) -> Array:
        if samples is not None:
            return super().mean(samples, rng)
        return self.probabilities @ np.arange(1.0 * self.probabilities.shape[-1])

    def __repr__(self) -> str:
        return f"Categorical({value_of(self.probabilities).tolist()!r})"
