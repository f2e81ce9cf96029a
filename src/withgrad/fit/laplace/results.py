"""A fit with random effects: their modes and prediction errors, and a check of the method."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy import special

from withgrad import CompileError, sparse_jacobian
from withgrad.extend import Analysis, Cholesky
from withgrad.fit.laplace import joint
from withgrad.fit.laplace.marginal import Marginal
from withgrad.fit.laplace.modes import Mode
from withgrad.fit.model import DOMAIN_ERRORS, Model
from withgrad.fit.notices import Text, table, warn
from withgrad.fit.results import Fit
from withgrad.fit.uncertainty import Jacobian, Uncertainty

_MOST_LISTED = 12  # random effects of one leaf, in a summary
_MOST_DENSE = 2**20  # elements of a Jacobian
_LONG_ROW = 32
_FEW_EFFECTIVE = 0.02  # as a share of the draws


class Conditional:
    """The normal distribution of the effects for known parameters, whose precision is H."""

    def __init__(self, mode: Mode, rows: np.ndarray, columns: np.ndarray) -> None:
        self.size, self.rows, self.columns, self.entries = len(mode.u), rows, columns, mode.entries
        self.factor = mode.factor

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

    def __init__(self, fit: Fit, objective: Marginal) -> None:
        split, structure = objective.split, objective.laplace.structure
        self._fixed, self._split = fit, split
        self._model: Model | None = objective.model
        with objective.precisely():
            mode = objective.mode(fit._x) if fit._uncertainty else objective.lowest
        assert mode is not None
        self._u, self._conditional = mode.u, Conditional(mode, structure.rows, structure.columns)
        super().__init__(
            split.parameters,
            split.whole(mode.theta, mode.u + mode.step),
            mode.value,
            converged=fit.converged,
            message=fit.message,
            evaluations=fit.evaluations,
            uncertainty=self._prediction(objective.movement),
            reading=objective.reading,
        )
        self.at_bound, self.unidentified = fit.at_bound, fit.unidentified

    def _prediction(self, movement: np.ndarray) -> Prediction | None:
        fixed, whole = self._fixed._uncertainty, self._split.whole
        if not isinstance(fixed, Uncertainty):
            return None
        is_random, size = self._split.is_random, len(movement)
        has_failed = fixed.unknown.any() and not fixed.axes.size and not self._fixed.converged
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

    @functools.cached_property
    def names(self) -> list[str]:
        return self._fixed.names

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        return self._fixed.covariance

    def _jacobian(self, model: Model, rows: int) -> Jacobian:
        if rows > _LONG_ROW and rows * len(self._x) > _MOST_DENSE:
            try:
                return sparse_jacobian(model.bound.vector)(self._x)
            except CompileError as error:
                model.note_refusal(str(error))
        return super()._jacobian(model, rows)

    def summary(self, level: float = 0.95) -> Text:
        """A table of the parameters, and a line for each large group of random effects."""
        parameters, lines = self._split.parameters, []
        is_shown = np.ones(len(self._x), bool)
        for name in self._split.random:
            modes, errors = self._x[parameters.span(name)], self._errors[parameters.span(name)]
            if len(modes) > _MOST_LISTED:
                is_shown[parameters.span(name)] = False
                lines.append(
                    f"{name}: {len(modes):,} random effects, with modes from {modes.min():.4g} to "
                    f"{modes.max():.4g} and a median prediction error of {np.median(errors):.4g}."
                )
        shown = np.flatnonzero(is_shown)
        names = [parameters.name(i) for i in shown.tolist()]
        remarks = np.where(self._split.is_random[shown], "random", self._remarks(names)).tolist()
        columns = {**self._columns(level, shown), "": remarks}
        return table(names, columns, [*lines, *self._notes()])

    def check_laplace(
        self, draws: int = 2000, rng: np.random.Generator | int | None = None
    ) -> LaplaceCheck:
        """The likelihood at the estimate by importance sampling, which is exact in the limit.

        The draws come in opposite pairs from the normal distribution that the method assumes.
        """
        if self._model is None:
            raise ValueError("a fit that has been pickled has no function: check it before that")
        if draws < 4:
            raise ValueError(f"the check needs at least 4 draws, not {draws}")
        rng, mode = np.random.default_rng(rng), self._x[self._split.is_random]
        least, logs = self._joint(mode), np.empty((draws // 2, 2))
        for pair in logs:
            z = rng.standard_normal(len(mode))
            move = self._conditional.factor.correlate(z)
            pair[:] = [least + z @ z / 2 - self._joint(mode + side * move) for side in (1, -1)]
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

    def _joint(self, u: np.ndarray) -> float:
        assert self._model is not None
        try:
            value = float(self._model.run(joint.value, self._x[~self._split.is_random], u))
        except DOMAIN_ERRORS:
            return np.inf
        return np.inf if np.isnan(value) or self._model.missing.has_grown() else value

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_model": None}
