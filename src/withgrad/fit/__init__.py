"""From a loss to an estimate with its uncertainty."""

from withgrad.fit.constraints import Correlation, Covariance, Ordered, Simplex, SumToZero
from withgrad.fit.estimation import least_squares, minimize
from withgrad.fit.notices import FitWarning, UncompiledWarning
from withgrad.fit.partitioned import PartitionedLoss
from withgrad.fit.posterior import Posterior
from withgrad.fit.profiles import Profile
from withgrad.fit.results import Estimate, Fit
from withgrad.fit.sampling import sample

__all__ = [
    "Correlation",
    "Covariance",
    "Estimate",
    "Fit",
    "FitWarning",
    "Ordered",
    "PartitionedLoss",
    "Posterior",
    "Profile",
    "Simplex",
    "SumToZero",
    "UncompiledWarning",
    "least_squares",
    "minimize",
    "sample",
]
