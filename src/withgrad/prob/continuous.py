"""The continuous families."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from withgrad.extend import Distribution, Step, continuous, followed, real
from withgrad.extend import MultivariateNormal as MultivariateNormalLaw
from withgrad.prob.checks import finite, positive, require
from withgrad.prob.exact import MAP, Inexact, Integral, Rest
from withgrad.prob.family import Family
from withgrad.prob.measure import Measure
from withgrad.prob.paths import Path
from withgrad.prob.quadrature import over_normal

# An outcome that rounds to the end of its support is moved just inside, where it has a density.
_SMALLEST, _BELOW_ONE = 1e-300, 1.0 - 2.0**-53


class Continuous(Family):
    def _inside(self, x: Any) -> Any:
        return x

    def _from_normal(self, z: Any) -> Any:
        """The outcome with the same rank as the standard normal `z`."""
        law, tail = self._law(), special.ndtr(np.where(z < 0, z, -z))
        return self._inside(np.where(z < 0, law.ppf(tail), law.isf(tail)))

    def _from_noise(self, path: Path) -> Any:
        return self._inside(self._law().ppf(path.rank(self.shape)))

    def _draw(self, path: Path) -> Any:
        return path.continuous(self._from_noise(path), self.log_density, self._inside)

    def _integral(self, rest: Rest) -> Integral:
        if math.prod(self.shape) > 2:
            raise Inexact("quadrature covers at most 2 dimensions")
        if self.shape:
            return rest.over(self._entry_by_entry())
        return over_normal(lambda z, inner: inner.at_each(self._from_normal(z)), rest)

    @followed
    def log_density(self, x: Any) -> Any:
        return self._law().logpdf(x)


class Normal(Continuous):
    def __init__(self, mean: Any, sd: Any) -> None:
        super().__init__(finite(mean, "a Normal's mean"), positive(sd, "a Normal's sd"))

    def _law(self) -> Distribution:
        return Distribution("norm", self.parameters, {})

    def _from_normal(self, z: Any) -> Any:
        return self.parameters[0] + self.parameters[1] * z

    def _from_noise(self, path: Path) -> Any:
        return self._from_normal(path.normal(self.shape))


class LogNormal(Continuous):
    """The measure of `exp(x)` for `x` from `Normal(mu, sigma)`."""

    def __init__(self, mu: Any, sigma: Any) -> None:
        super().__init__(finite(mu, "a LogNormal's mu"), positive(sigma, "a LogNormal's sigma"))

    def _law(self) -> Distribution:
        mu, sigma = self.parameters
        return Distribution("lognorm", (sigma, 0.0, np.exp(mu)), {})

    def _inside(self, x: Any) -> Any:
        return np.maximum(x, _SMALLEST)

    def _from_normal(self, z: Any) -> Any:
        return np.exp(self.parameters[0] + self.parameters[1] * z)

    def _from_noise(self, path: Path) -> Any:
        return self._from_normal(path.normal(self.shape))


class Uniform(Continuous):
    @continuous
    def __init__(self, low: Any, high: Any) -> None:
        low, high = finite(low, "a Uniform's low"), finite(high, "a Uniform's high")
        require(low < high, "a Uniform's low must be less than its high")
        super().__init__(low, high)

    def _law(self) -> Distribution:
        low, high = self.parameters
        return Distribution("uniform", (low, high - low), {})

    def _from_normal(self, z: Any) -> Any:
        low, high = self.parameters
        return low + (high - low) * np.minimum(special.ndtr(z), _BELOW_ONE)

    def _draw(self, path: Path) -> Any:
        return path.between(self.parameters[0], self.parameters[1], self.shape)


class Exponential(Continuous):
    """With mean `1 / rate`."""

    def __init__(self, rate: Any) -> None:
        super().__init__(positive(rate, "an Exponential's rate"))

    def _law(self) -> Distribution:
        return Distribution("expon", (0.0, 1.0 / self.parameters[0]), {})

    def _inside(self, x: Any) -> Any:
        return np.maximum(x, _SMALLEST)


class Gamma(Continuous):
    """With mean `shape / rate`."""

    def __init__(self, shape: Any, rate: Any = 1.0) -> None:
        super().__init__(positive(shape, "a Gamma's shape"), positive(rate, "a Gamma's rate"))

    def _law(self) -> Distribution:
        shape, rate = self.parameters
        return Distribution("gamma", (shape, 0.0, 1.0 / rate), {})

    def _inside(self, x: Any) -> Any:
        return np.maximum(x, _SMALLEST)


class Beta(Continuous):
    def __init__(self, a: Any, b: Any) -> None:
        super().__init__(positive(a, "a Beta's a"), positive(b, "a Beta's b"))

    def _law(self) -> Distribution:
        return Distribution("beta", self.parameters, {})

    def _inside(self, x: Any) -> Any:
        return np.minimum(np.maximum(x, _SMALLEST), _BELOW_ONE)


class StudentT(Continuous):
    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        super().__init__(
            positive(df, "a StudentT's df"),
            finite(loc, "a StudentT's loc"),
            positive(scale, "a StudentT's scale"),
        )

    def _law(self) -> Distribution:
        return Distribution("t", self.parameters, {})


class MultivariateNormal(Measure):
    """From a mean vector and a positive definite covariance matrix."""

    @followed
    @continuous
    def __init__(self, mean: Any, cov: Any) -> None:
        self.centre = finite(mean, "a MultivariateNormal's mean")
        cov = finite(cov, "a MultivariateNormal's cov")
        if self.centre.ndim != 1 or cov.shape != (len(self.centre), len(self.centre)):
            raise ValueError("a MultivariateNormal needs a mean of length n and an n by n cov")
        if np.any(np.abs(cov - cov.T) > 1e-6 * np.max(np.abs(cov))):
            raise ValueError("a MultivariateNormal's cov must be symmetric")
        self.cov = 0.5 * (cov + cov.T)
        self.factor = np.linalg.cholesky(self.cov)  # raises unless positive definite

    def _from_normal(self, z: Any) -> Any:
        return self.centre + z @ self.factor.T

    def _draw(self, path: Path) -> Any:
        z = path.normal(self.centre.shape)
        if z.shape[-1:] != self.centre.shape:
            raise ValueError("the paths do not each draw a vector")
        return path.continuous(self._from_normal(z), self.log_density)

    def _integral(self, rest: Rest) -> Integral:
        standard = Normal(np.zeros(len(self.centre)), 1.0)
        return rest.after([Step(MAP, lambda z: self._from_normal(z.T).T)]).over(standard)

    @followed
    def log_density(self, x: Any) -> Any:
        x = real(x)
        if x.shape[-1:] != self.centre.shape:
            raise ValueError("the last axis of x must have the length of the mean")
        found = MultivariateNormalLaw(self.centre, self.cov).logpdf(x)
        return np.reshape(found, x.shape[:-1])[()]

    def mean(self, samples: int | None = None, rng: Any = None) -> Any:
        return self.centre.copy() if samples is None else super().mean(samples, rng)

    def variance(self, samples: int | None = None, rng: Any = None) -> Any:
        return np.diag(self.cov).copy() if samples is None else super().variance(samples, rng)
