"""Estimates with standard errors. They pickle, leaving the user's function and data behind."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from withgrad.fit import likelihood
from withgrad.fit.coordinates import Solution
from withgrad.fit.curvature import ROUNDING
from withgrad.fit.model import Function, Model, as_arguments
from withgrad.fit.notices import Text, formatted, table, warn
from withgrad.fit.parameters import Parameters, Tree
from withgrad.fit.profiles import Profile
from withgrad.fit.search import Search
from withgrad.fit.uncertainty import Errors, Uncertainty, quantile

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 200  # of a derived quantity's summary, which then shows both ends
_ROWS_AT_AN_END = 5


class _Uncertain:
    """A tree of numbers with a covariance, whose rows and columns follow `names`."""

    def __init__(
        self,
        entries: Parameters,
        x: np.ndarray,
        uncertainty: Errors | None,
        degrees_of_freedom: int | None,
    ) -> None:
        self._entries, self._layout, self._x = entries, entries.layout, x
        self.degrees_of_freedom = degrees_of_freedom
        self._low, self._high = entries.low, entries.high
        self._uncertainty = uncertainty
        self._errors = uncertainty.errors() if uncertainty else np.full(len(x), np.nan)
        self.std_errors = self._layout.tree(self._errors)

    @functools.cached_property
    def names(self) -> list[str]:
        return self._entries.names

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        if self._uncertainty is None:  # this takes no memory, however many the parameters
            return np.broadcast_to(np.nan, (len(self._x), len(self._x)))
        return self._uncertainty.covariance()

    def _ends(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        width = quantile(level, self.degrees_of_freedom)
        low, high = self._x - width * self._errors, self._x + width * self._errors
        return np.maximum(low, self._low), np.minimum(high, self._high)

    def interval(self, level: float = 0.95) -> tuple[Tree, Tree]:
        """The low and high ends of Wald intervals, cut off at the bounds.

        They are Student's where the noise was estimated.
        """
        low, high = self._ends(level)
        return self._layout.tree(low), self._layout.tree(high)

    def _statistics(self, level: float) -> dict[str, np.ndarray]:
        """The tests are of zero, and two-sided."""
        with np.errstate(all="ignore"):
            z = np.where(self._errors > 0, self._x / self._errors, np.nan)
        freedom, below = self.degrees_of_freedom, -np.abs(z)
        p = 2 * (special.ndtr(below) if freedom is None else special.stdtr(freedom, below))
        low, high = self._ends(level)
        return dict(estimate=self._x, std_error=self._errors, z=z, p=p, low=low, high=high)

    def _columns(
        self, level: float, shown: np.ndarray | slice = slice(None)
    ) -> dict[str, list[str]]:
        ends = (f"{50 + side * 50 * level:.4g}%" for side in (-1, 1))
        titles, forms = ("estimate", "std error", "z", "p", *ends), ".6g .4g .2f .2g .4g .4g"
        columns = zip(titles, self._statistics(level).values(), forms.split())
        return {title: formatted(values[shown], form) for title, values, form in columns}

    def _named(self) -> np.ndarray | slice:
        """The entries that `names` lists."""
        return slice(None)

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """A pandas DataFrame with a row for each of `names`."""
        import pandas as pd

        columns = {title: x[self._named()] for title, x in self._statistics(level).items()}
        return pd.DataFrame(columns, pd.Index(self.names, name="name"))

    def summary(self, level: float = 0.95) -> Text:
        """A table of each entry, its standard error and its confidence interval."""
        if len(self._x) <= _MOST_ROWS:
            return table(self.names, self._columns(level))
        shown = np.r_[:_ROWS_AT_AN_END, len(self._x) - _ROWS_AT_AN_END : len(self._x)]
        note = f"These are the first and last of {len(self._x):,} entries."
        return table([self._entries.name(i) for i in shown], self._columns(level, shown), [note])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str | None:
        return self.summary().html


class Estimate(_Uncertain):
    """A quantity derived from a fit: `value`, `std_errors` and `covariance`."""

    @property
    def value(self) -> Tree:
        return self._layout.tree(self._x)


class Fit(_Uncertain):
    """The result of `minimize` or `least_squares`. An error that does not exist is NaN."""

    def __init__(self, search: Search, found: Solution | None = None) -> None:
        """`found` is in all the coordinates, if the search's outcome is not."""
        space, objective, outcome = search
        found = found or outcome.found
        with np.errstate(all="ignore"):
            x, uncertainty, at_bound, unidentified = space.on_users_scale(found)
        super().__init__(space.entries, x, uncertainty, outcome.degrees_of_freedom)
        self._search: Search | None = search
        self._z, self._reading, self._is_robust = found.x, objective.reading, False
        self._likelihood = objective.likelihood(outcome.value)
        self._roles = likelihood.Roles.of(space)
        self.params = self._layout.tree(x)
        self.value, self.converged = float(outcome.value), outcome.converged
        self.message = outcome.message
        self.evaluations, self.observations = objective.evaluations, objective.observations
        self.at_bound = [self._entries.name(i) for i in np.flatnonzero(at_bound).tolist()]
        self.unidentified = [self._entries.name(i) for i in np.flatnonzero(unidentified).tolist()]
        self.optima: list[Fit] = []  # of all the starts, best first
        self.times_found = 0

    def summary(self, level: float = 0.95) -> Text:
        """A table of each parameter, its standard error, its test and its confidence interval."""
        shown = np.flatnonzero(~self._entries.redundant)
        names = [self.names[i] for i in shown.tolist()]
        columns = {**self._columns(level, shown), "": self._remarks(names)}
        return table(names, columns, self._notes())

    def _remarks(self, names: list[str]) -> list[str]:
        remarks = dict.fromkeys(self.at_bound, "at bound")
        remarks |= dict.fromkeys(self.unidentified, "unidentified")
        return [remarks.get(name, "") for name in names]

    def _notes(self) -> list[str]:
        facts = f"Value {self.value:.10g} after {self.evaluations} evaluations"
        if self.degrees_of_freedom is not None:
            facts += f", with {self.degrees_of_freedom} degrees of freedom"
        reading = [self._reading] if self._reading and self._uncertainty else []
        return [facts + ".", self.message, *reading]

    def derive(self, f: Function, args: object = ()) -> Estimate:
        """`f(params, *args)`, a tree, with standard errors by the delta method."""
        entries = Parameters(f(self._layout.tree(self._x), *as_arguments(args)), root="value")

        def in_order(p: Tree, *rest: object) -> np.ndarray:
            return entries.layout.vector(f(p, *rest))

        uncertainty = None
        if self._uncertainty is not None:
            model = Model(in_order, self._layout, args)
            jacobian = model.compact_jacobian(self._x, len(entries.values))
            with np.errstate(all="ignore"):
                uncertainty = self._uncertainty.derived(jacobian, ~np.isfinite(entries.values))
        return Estimate(entries, entries.values, uncertainty, self.degrees_of_freedom)

    @property
    def aic(self) -> float:
        return 2 * self._likelihood.negative_log + 2 * self._likelihood.parameters

    @property
    def bic(self) -> float:
        if self.observations is None:
            raise ValueError(
                "BIC needs the number of observations: set fit.observations or, without random "
                "effects or partitions, have the loss return a vector with a term for each"
            )
        penalty = float(np.log(self.observations)) * self._likelihood.parameters
        return 2 * self._likelihood.negative_log + penalty

    def lr_test(self, smaller: Fit) -> likelihood.LRTest:
        """The likelihood-ratio test of a model that is nested in this one, on the same data."""
        if not isinstance(smaller, Fit):
            raise TypeError(f"lr_test needs another fit, not {type(smaller).__name__}")
        if len({self.observations, smaller.observations} - {None}) > 1:
            raise ValueError(
                f"the fits must have the same data, but have {self.observations} and "
                f"{smaller.observations} observations"
            )
        self._roles.check_against(smaller._roles)
        for fit in self, smaller:
            fit._warn_of_likelihood("the test")
        return likelihood.lr_test(self._likelihood, smaller._likelihood)

    def profile(self, name_or_function: str | Function, args: object = ()) -> Profile:
        """The profile likelihood of one of `names`, or of the number `f(params, *args)`."""
        profile = Profile(self._resumed(), self._z, name_or_function, args)
        self._warn_of_likelihood("the profile")
        return profile

    def _warn_of_likelihood(self, what: str) -> None:
        if self._is_robust:
            warn(f"{what} trusts the likelihood, and makes no use of the robust errors")
        if not self.converged:
            warn(f"{what} rests on a fit that has not converged")

    def robust(self, cluster: ArrayLike | None = None) -> Fit:
        """The fit with sandwich errors. `cluster` has a label for each term of the loss."""
        search = self._resumed()
        outcome, usual = search.outcome, search.outcome.found.uncertainty
        scores, present = search.objective.scores(outcome.found.x)
        if not isinstance(usual, Uncertainty):
            raise ValueError("robust errors need a fit that has ended and has formed its Hessian")
        with np.errstate(all="ignore"):
            if hasattr(cluster, "iloc"):
                bound = search.objective.model.bound
                cluster = likelihood.aligned(
                    cluster, bound.function(self._layout.tree(self._x), *bound.args)
                )
            errors, reading = likelihood.sandwich(usual, outcome.variance, scores, present, cluster)
        fit = Fit(search, outcome.found._replace(uncertainty=errors))
        fit._reading, fit._is_robust, fit.degrees_of_freedom = reading, True, None
        fit.message, fit.optima, fit.times_found = self.message, self.optima, self.times_found
        return fit

    def _resumed(self) -> Search:
        """The search, for work that needs the function again."""
        if self._search is None:
            raise ValueError("a fit that has been pickled has no function: do this before that")
        objective, outcome = self._search.objective, self._search.outcome
        with np.errstate(all="ignore"):
            value = objective.reported(objective.value(outcome.found.x))
        if not abs(value - outcome.value) <= 1e5 * ROUNDING * max(abs(value), outcome.variance):
            raise ValueError("the function or its data have changed since the fit: fit again")
        return self._search

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_search": None}
