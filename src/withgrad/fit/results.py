"""Estimates with standard errors. They hold only numbers and names, so they pickle."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from withgrad.fit.model import Function, Model, as_arguments
from withgrad.fit.notices import Text, formatted, table
from withgrad.fit.parameters import Parameters, Tree
from withgrad.fit.uncertainty import Errors, Jacobian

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
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level}")
        tail, freedom = (1 + level) / 2, self.degrees_of_freedom
        width = special.ndtri(tail) if freedom is None else special.stdtrit(freedom, tail)
        low, high = self._x - width * self._errors, self._x + width * self._errors
        return np.maximum(low, self._low), np.minimum(high, self._high)

    def interval(self, level: float = 0.95) -> tuple[Tree, Tree]:
        """The low and high ends of Wald intervals, cut off at the bounds.

        They are Student's where the noise was estimated.
        """
        low, high = self._ends(level)
        return self._layout.tree(low), self._layout.tree(high)

    def _columns(
        self, level: float, shown: np.ndarray | slice = slice(None)
    ) -> dict[str, list[str]]:
        low, high = self._ends(level)
        return {
            "estimate": formatted(self._x[shown], ".6g"),
            "std error": formatted(self._errors[shown], ".4g"),
            f"{50 - 50 * level:.4g}%": formatted(low[shown], ".4g"),
            f"{50 + 50 * level:.4g}%": formatted(high[shown], ".4g"),
        }

    def summary(self, level: float = 0.95) -> Text:
        """A table of each entry, its standard error and its confidence interval."""
        if len(self._x) <= _MOST_ROWS:
            return table(self.names, self._columns(level))
        shown = np.r_[:_ROWS_AT_AN_END, len(self._x) - _ROWS_AT_AN_END : len(self._x)]
        note = f"These are the first and last of {len(self._x):,} entries."
        return table([self._entries.name(i) for i in shown], self._columns(level, shown), [note])

    def __repr__(self) -> str:
        return self.summary()


class Estimate(_Uncertain):
    """A quantity derived from a fit: `value`, `std_errors` and `covariance`."""

    @property
    def value(self) -> Tree:
        return self._layout.tree(self._x)


class Fit(_Uncertain):
    """The result of `minimize` or `least_squares`. An error that does not exist is NaN."""

    def __init__(
        self,
        parameters: Parameters,
        x: np.ndarray,
        value: float,
        *,
        converged: bool,
        message: str,
        evaluations: int,
        uncertainty: Errors | None = None,
        degrees_of_freedom: int | None = None,
        at_bound: ArrayLike = (),
        unidentified: ArrayLike = (),
        reading: str = "",
    ) -> None:
        super().__init__(parameters, x, uncertainty, degrees_of_freedom)
        self.params = self._layout.tree(x)
        self.value, self.converged, self.message = float(value), converged, message
        self.evaluations, self._reading = evaluations, reading
        self.at_bound = [self.names[i] for i in np.flatnonzero(at_bound)]
        self.unidentified = [self.names[i] for i in np.flatnonzero(unidentified)]

    def summary(self, level: float = 0.95) -> Text:
        """A table of each parameter, its standard error and its confidence interval."""
        columns = {**self._columns(level), "": self._remarks(self.names)}
        return table(self.names, columns, self._notes())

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

    def _jacobian(self, model: Model, rows: int) -> Jacobian:
        return model.jacobian(self._x)

    def derive(self, f: Function, args: object = ()) -> Estimate:
        """`f(params, *args)`, a tree, with standard errors by the delta method."""
        entries = Parameters(f(self._layout.tree(self._x), *as_arguments(args)), root="value")

        def in_order(p: Tree, *rest: object) -> np.ndarray:
            return entries.layout.vector(f(p, *rest))

        uncertainty = None
        if self._uncertainty is not None:
            jacobian = self._jacobian(Model(in_order, self._layout, args), len(entries.values))
            with np.errstate(all="ignore"):
                uncertainty = self._uncertainty.derived(jacobian, ~np.isfinite(entries.values))
        return Estimate(entries, entries.values, uncertainty, self.degrees_of_freedom)
