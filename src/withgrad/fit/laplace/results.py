"""A fit with random effects: their modes and prediction errors, and a check of the method."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy import special

from withgrad.extend import Analysis, Cholesky
from withgrad.fit.coordinates import Solution
from withgrad.fit.laplace import joint
from withgrad.fit.laplace.marginal import Marginal
from withgrad.fit.laplace.modes import Mode
from withgrad.fit.model import DOMAIN_ERRORS, Model
from withgrad.fit.notices import Text, table, warn
from withgrad.fit.results import Fit
from withgrad.fit.search import Search
from withgrad.fit.uncertainty import Jacobian, Uncertainty

_MOST_LISTED = 12  # random effects of one leaf, in a summary
_LONG_ROW = 32
_FEW_EFFECTIVE = 0.02  # as a share of the draws


class Conditional:
    """The normal distribution of the effects for known parameters, whose precision is H."""

    def __init__(self, mode: Mode) -> None:
        self.size, self.rows, self.columns = (
            len(mode.u),
            mode.structure.rows,
            mode.structure.columns,
        )
        self.entries, self.factor = mode.entries, mode.factor

    def covariance(self, jacobian: sp.csr_array) -> np.ndarray:
        return jacobian @ self.factor.solve(jacobian.T.toarray())

    def variances(self, jacobian: sp.csr_array) -> np.ndarray:
        """The diagonal of that. A short row needs only a few entries of the inverse."""
        lengths = np.diff(jacobian.indptr)
        if lengths.max(initial=0) <= 1:
            return jacobian.power(2) @ self.factor.inverse_diagonal()
        is_long = (lengths > _LONG_ROW) | (len(lengths) <= _LONG_ROW)
        variances = np.zeros(len(lengths))
        for i in np.flatnonzero(is_long):
            variances[i] = self.covariance(jacobian[[i]])[0, 0]
        if (short := jacobian[~is_long]).nnz:
            variances[~is_long] = (short @ self._inverse_among(short) * short).sum(axis=1)
        return variances

    def _inverse_among(self, jacobian: sp.csr_array) -> sp.csr_array:
        """The inverse at each pair of effects that share a row."""
        used = jacobian.astype(bool)
        rows, columns = (used.T @ used).tocoo().coords
        wider = Analysis(self.size, np.append(rows, self.rows), np.append(columns, self.columns))
        factor = wider.factorize(np.append(np.zeros(len(rows)), self.entries))
        assert isinstance(factor, Cholesky)
        inverse = factor.selected_inverse()[: len(rows)]
        return sp.csr_array((inverse, (rows, columns)), (self.size, self.size))


class Prediction(NamedTuple):
    """The uncertainty of quantities that depend on the effects: G H⁻¹ Gᵀ + J C Jᵀ."""

    marginal: Uncertainty  # which comes from the parameters, directly and through the mode
    conditional: Conditional
    jacobian: sp.csr_array  # in the effects

    def errors(self) -> np.ndarray:
        own = np.sqrt(self.conditional.variances(self.jacobian))
        errors = np.hypot(own, np.linalg.norm(self.marginal.axes, axis=1))
        is_unknown = self.marginal.unknown | Uncertainty.depends(self.marginal.blind, errors)
        return np.where(is_unknown, np.nan, errors)

    def covariance(self) -> np.ndarray:
        marginal = self.marginal._replace(unknown=np.isnan(self.errors()))
        return marginal.covariance() + self.conditional.covariance(self.jacobian)

    def derived(self, jacobian: Jacobian, undefined: np.ndarray) -> Prediction:
        marginal = self.marginal.derived(jacobian, undefined)
        marginal = marginal._replace(unknown=undefined | ~np.isfinite(marginal.axes).all(axis=1))
        return Prediction(marginal, self.conditional, sp.csr_array(jacobian) @ self.jacobian)

    def holding(self, chosen: np.ndarray) -> Prediction:
        return self._replace(marginal=self.marginal.holding(chosen))

    def blind_to(self, moves: np.ndarray) -> Prediction:
        return self._replace(marginal=self.marginal.blind_to(moves))


class LaplaceCheck(NamedTuple):
    """The negative log likelihood at the estimate, by Laplace's method and by sampling."""

    laplace: float
    sampled: float
    std_error: float  # of `sampled`
    effective_draws: float

    @property
    def difference(self) -> float:
        return self.laplace - self.sampled

    def __repr__(self) -> str:
        return (
            f"Laplace's method gives {self.laplace:.4f}, and importance sampling "
            f"{self.sampled:.4f} ± {self.std_error:.2g} from {self.effective_draws:.0f} "
            "effective draws."
        )


class LaplaceFit(Fit):
    """`params` and `std_errors` include the random effects. `names` and `covariance` do not."""

    def __init__(self, search: Search) -> None:
        objective, (x, uncertainty, *marks) = search.objective, search.outcome.found
        assert isinstance(objective, Marginal)
        split = objective.split
        with np.errstate(all="ignore"), objective.precisely():
            mode = objective.mode(x) if uncertainty else objective.lowest
            assert mode is not None
            self._conditional = Conditional(mode)
            found = Solution(
                split.whole(mode.theta, mode.u + mode.step),
                self._prediction(search, objective),
                *(split.whole(chosen, np.zeros(len(mode.u), bool)) for chosen in marks),
            )
            outcome = search.outcome._replace(value=mode.value)
            super().__init__(search._replace(outcome=outcome), found)
        self._random, self._is_random = split.random, self._entries.within(split.random)

    def _prediction(self, search: Search, objective: Marginal) -> Prediction | None:
        fixed, whole = search.outcome.found.uncertainty, objective.split.whole
        if not isinstance(fixed, Uncertainty):
            return None
        movement = objective.movement
        is_random, size = objective.split.is_random, len(movement)
        has_failed = fixed.unknown.any() and not fixed.axes.size and not search.outcome.converged
        # The effects' errors take as fixed whatever has no error of its own.
        marginal = Uncertainty(
            whole(fixed.axes, movement @ fixed.axes),
            whole(fixed.blind, np.zeros((size, fixed.blind.shape[1]))),
            whole(fixed.unknown, np.full(size, has_failed)),
        )
        chooser = (np.ones(size), np.arange(size), np.append(0, np.cumsum(is_random)))
        return Prediction(
            marginal, self._conditional, sp.csr_array(chooser, (len(is_random), size))
        )

    def _named(self) -> np.ndarray:
        return np.flatnonzero(~self._is_random)

    @functools.cached_property
    def names(self) -> list[str]:
        return [self._entries.name(i) for i in self._named().tolist()]

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        named = self._named()
        if not isinstance(self._uncertainty, Prediction):
            return np.broadcast_to(np.nan, (len(named), len(named)))
        axes, blind, _ = self._uncertainty.marginal
        return Uncertainty(axes[named], blind[named], np.isnan(self._errors[named])).covariance()

    def summary(self, level: float = 0.95) -> Text:
        """A table of the parameters, and a line for each large group of random effects."""
        parameters, lines = self._entries, []
        is_shown = ~parameters.redundant
        for name in self._random:
            modes, errors = self._x[parameters.span(name)], self._errors[parameters.span(name)]
            if len(modes) > _MOST_LISTED:
                is_shown[parameters.span(name)] = False
                lines.append(
                    f"{name}: {len(modes):,} random effects, with modes from {modes.min():.4g} to "
                    f"{modes.max():.4g} and a median prediction error of {np.median(errors):.4g}."
                )
        shown = np.flatnonzero(is_shown)
        names = [parameters.name(i) for i in shown.tolist()]
        remarks = np.where(self._is_random[shown], "random", self._remarks(names)).tolist()
        columns = {**self._columns(level, shown), "": remarks}
        return table(names, columns, [*lines, *self._notes()])

    def check_laplace(
        self, draws: int = 2000, rng: np.random.Generator | int | None = None
    ) -> LaplaceCheck:
        """The likelihood at the estimate by importance sampling, which is exact in the limit.

        The draws come in opposite pairs from the normal distribution that the method assumes.
        """
        search = self._resumed()
        if draws < 4:
            raise ValueError(f"the check needs at least 4 draws, not {draws}")
        rng, mode = np.random.default_rng(rng), self._z[search.space.is_random]
        joint_at = functools.partial(
            _joint, search.objective.model, self._z[~search.space.is_random]
        )
        least, logs = joint_at(mode), np.empty((draws // 2, 2))
        for pair in logs:
            z = rng.standard_normal(len(mode))
            move = self._conditional.factor.correlate(z)
            pair[:] = [least + z @ z / 2 - joint_at(mode + side * move) for side in (1, -1)]
        shares = special.softmax(logs)
        check = LaplaceCheck(
            self.value,
            self.value - float(special.logsumexp(logs) - np.log(logs.size)),
            float(np.std(shares.sum(axis=1), ddof=1) * np.sqrt(len(logs))),
            float(1 / np.sum(shares**2)),
        )
        if not check.effective_draws > _FEW_EFFECTIVE * draws:
            warn(
                f"only {check.effective_draws:.0f} of {draws} draws count, so the sampled value "
                "and its error are unreliable: check a fit to part of the data"
            )
        return check


def _joint(model: Model, theta: np.ndarray, u: np.ndarray) -> float:
    try:
        value = float(model.run(joint.value, theta, u))
    except DOMAIN_ERRORS:
        return np.inf
    return np.inf if np.isnan(value) or model.missing.has_grown() else value
