"""The Giry monad: measures that compose with `bind`, and expectations with unbiased gradients.

>>> coin = Bernoulli(0.25)
>>> print(coin.bind(lambda heads: Normal(4.0 * heads, 1.0)).mean().round(8))
1.0
"""

from withgrad.prob.continuous import (
    Beta,
    Exponential,
    Gamma,
    LogNormal,
    MultivariateNormal,
    Normal,
    StudentT,
    Uniform,
)
from withgrad.prob.discrete import Bernoulli, Binomial, Categorical, Poisson
from withgrad.prob.kernel import Kernel
from withgrad.prob.learners import by_likelihood, sampled
from withgrad.prob.measure import Dirac, Empirical, Finite, Measure
from withgrad.prob.monte_carlo import Estimate

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Dirac",
    "Empirical",
    "Estimate",
    "Exponential",
    "Finite",
    "Gamma",
    "Kernel",
    "LogNormal",
    "Measure",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "StudentT",
    "Uniform",
    "by_likelihood",
    "sampled",
]
