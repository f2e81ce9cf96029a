"""The continuous families."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from withgrad.extend import Array, Distribution, Step, continuous, followed, real
from withgrad.extend import MultivariateNormal as MultivariateNormalLaw
from withgrad.prob.checks import finite, positive, require
from withgrad.prob.exact import MAP, Continuation, Inexact, Integral
from withgrad.prob.family import Family
from withgrad.prob.measure import Measure
from withgrad.prob.paths import Path
from withgrad.prob.quadrature import over_normal
from withgrad.prob.types import Numbers, Outcome, Seed

# An outcome that rounds to the end of its support is moved just inside, where it has a density.
_SMALLEST, _BELOW_ONE = 1e-300, 1.0 - 2.0**-53


class Continuous(Family):
    def _clamped(self, x: Array) -> Array:
        return x

    def _from_normal(self, z: Array) -> Array:
        """The outcome with the same rank as the standard normal `z`."""
        law, tail = self._distribution(), special.ndtr(np.where(z < 0, z, -z))
        return self._clamped(np.where(z < 0, law.ppf(tail), law.isf(tail)))

    def _from_noise(self, path: Path) -> Array:
        return self._clamped(self._distribution().ppf(path.rank(self.shape)))

    def _draw(self, path: Path) -> Outcome:
        return path.continuous(self._from_noise(path), self.log_density, self._clamped)

    def _integral(self, rest: Continuation) -> Integral:
        if math.prod(self.shape) > 2:
            raise Inexact("quadrature covers at most 2 dimensions")
        if self.shape:
            return rest.over(self._entry_by_entry())
        return over_normal(lambda z, inner: inner.at_each(self._from_normal(z)), rest)

    @followed
    def log_density(self, x: Numbers) -> Array:
        return self._distribution().logpdf(x)


class Normal(Continuous):
    def __init__(self, mean: Numbers, sd: Numbers) -> None:
        super().__init__(finite(mean, "a Normal's mean"), positive(sd, "a Normal's sd"))

    def _distribution(self) -> Distribution:
        return Distribution("norm", self.parameters, {})

    def _from_normal(self, z: Array) -> Array:
        return self.parameters[0] + self.parameters[1] * z

    def _from_noise(self, path: Path) -> Array:
        return self._from_normal(path.normal(self.shape))


class LogNormal(Continuous):
    """The measure of `exp(x)` for `x` from `Normal(mu, sigma)`."""

    def __init__(self, mu: Numbers, sigma: Numbers) -> None:
        super().__init__(finite(mu, "a LogNormal's mu"), positive(sigma, "a LogNormal's sigma"))

    def _distribution(self) -> Distribution:
        mu, sigma = self.parameters
        return Distribution("lognorm", (sigma, 0.0, np.exp(mu)), {})

    def _clamped(self, x: Array) -> Array:
        return np.maximum(x, _SMALLEST)

    def _from_normal(self, z: Array) -> Array:
        return np.exp(self.parameters[0] + self.parameters[1] * z)

    def _from_noise(self, path: Path) -> Array:
        return self._from_normal(path.normal(self.shape))


class Uniform(Continuous):
    @continuous
    def __init__(self, low: Numbers, high: Numbers) -> None:
        low, high = finite(low, "a Uniform's low"), finite(high, "a Uniform's high")
        require(low < high, "a Uniform's low must be less than its high")
        super().__init__(low, high)

    def _distribution(self) -> Distribution:
        low, high = self.parameters
        return Distribution("uniform", (low, high - low), {})

    def _from_normal(self, z: Array) -> Array:
        low, high = self.parameters
        return low + (high - low) * np.minimum(special.ndtr(z), _BELOW_ONE)

    def _draw(self, path: Path) -> Outcome:
        return path.between(self.parameters[0], self.parameters[1], self.shape)


class Exponential(Continuous):
    """With mean `1 / rate`."""

    def __init__(self, rate: Numbers) -> None:
        super().__init__(positive(rate, "an Exponential's rate"))

    def _distribution(self) -> Distribution:
        return Distribution("expon", (0.0, 1.0 / self.parameters[0]), {})

    def _clamped(self, x: Array) -> Array:
        return np.maximum(x, _SMALLEST)


class Gamma(Continuous):
    """With mean `shape / rate`."""

    def __init__(self, shape: Numbers, rate: Numbers = 1.0) -> None:
        super().__init__(positive(shape, "a Gamma's shape"), positive(rate, "a Gamma's rate"))

    def _distribution(self) -> Distribution:
        shape, rate = self.parameters
        return Distribution("gamma", (shape, 0.0, 1.0 / rate), {})

    def _clamped(self, x: Array) -> Array:
        return np.maximum(x, _SMALLEST)


class Beta(Continuous):
    def __init__(self, a: Numbers, b: Numbers) -> None:
        super().__init__(positive(a, "a Beta's a"), positive(b, "a Beta's b"))

    def _distribution(self) -> Distribution:
        return Distribution("beta", self.parameters, {})

    def _clamped(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, _SMALLEST), _BELOW_ONE)


class StudentT(Continuous):
    def __init__(self, df: Numbers, loc: Numbers = 0.0, scale: Numbers = 1.0) -> None:
        super().__init__(
            positive(df, "a StudentT's df"),
            finite(loc, "a StudentT's loc"),
            positive(scale, "a StudentT's scale"),
        )

    def _distribution(self) -> Distribution:
        return Distribution("t", self.parameters, {})


class MultivariateNormal(Measure):
    """From a mean vector and a positive definite covariance matrix."""

    @followed
    @continuous
    def __init__(self, mean: Numbers, cov: Numbers) -> None:
        self.centre = finite(mean, "a MultivariateNormal's mean")
        cov = finite(cov, "a MultivariateNormal's cov")
        if self.centre.ndim != 1 or cov.shape != (len(self.centre), len(self.centre)):
            raise ValueError("a MultivariateNormal needs a mean of length n and an n by n cov")
        if np.any(np.abs(cov - cov.T) > 1e-6 * np.max(np.abs(cov))):
            raise ValueError("a MultivariateNormal's cov must be symmetric")
        self.cov = 0.5 * (cov + cov.T)
        self.factor = np.linalg.cholesky(self.cov)  # raises unless positive definite

    def _from_normal(self, z: Array) -> Array:
        return self.centre + z @ self.factor.T

    def _draw(self, path: Path) -> Outcome:
        z = path.normal(self.centre.shape)
        if z.shape[-1:] != self.centre.shape:
            raise ValueError("the paths do not each draw a vector")
        return path.continuous(self._from_normal(z), self.log_density)

    def _integral(self, rest: Continuation) -> Integral:
        standard = Normal(np.zeros(len(self.centre)), 1.0)
        return rest.after([Step(MAP, lambda z: self._from_normal(z.T).T)]).over(standard)

    @followed
    def log_density(self, x: Numbers) -> Array:
        x = real(x)
        if x.shape[-1:] != self.centre.shape:
            raise ValueError("the last axis of x must have the length of the mean")
        found = MultivariateNormalLaw(self.centre, self.cov).logpdf(x)
        return np.reshape(found, x.shape[:-1])[()]

    def mean(self, samples: int | None = None, rng: Seed = None) -> Array:
        return self.centre.copy() if samples is None else super().mean(samples, rng)

    def variance(self, samples: int | None = None, rng: Seed = None) -> Array:
        return np.diag(self.cov).copy() if samples is None else super().variance(samples, rng)
