"""Inference from the loss itself, rather than from its curvature at the estimate."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from withgrad.fit.coordinates import Coordinates
from withgrad.fit.notices import warn
from withgrad.fit.uncertainty import Uncertainty

if TYPE_CHECKING:
    import pandas as pd


class Likelihood(NamedTuple):
    negative_log: float
    parameters: int  # how many were estimated
    kind: str  # only those of one kind can be compared


class Roles(NamedTuple):
    """The leaves that a fit estimated, and the shapes of those that it integrated out."""

    estimated: set[str]
    integrated: dict[str, tuple[int, ...]]

    @classmethod
    def of(cls, space: Coordinates) -> Roles:
        is_estimated = (space.low < space.high) & ~space.is_random
        return cls(
            {name for name in space.leaves if is_estimated[space.span(name)].any()},
            {name: space.entries.leaves[name][1] for name in space.random},
        )

    def check_against(self, other: Roles) -> None:
        """REML's likelihood is that of the residuals, which change with the regression."""
        for a, b in (self, other), (other, self):
            if mixed := sorted(a.estimated & set(b.integrated)):
                raise ValueError(
                    f"one fit estimates {mixed[0]} and the other integrates it out, as REML does, "
                    "so their likelihoods cannot be compared: name it in random= for both, or "
                    "for neither"
                )
        for name, shape in self.integrated.items():
            theirs = other.integrated.get(name, shape)
            if len(shape) == 1 and len(theirs) <= 1 and theirs != shape:
                warn(
                    f"the fits integrate out different numbers of {name}. If those are regression "
                    "coefficients, as for REML, the test means nothing: take them out of random="
                )


class LRTest(NamedTuple):
    """A likelihood-ratio test, against the chi-squared distribution."""

    statistic: float
    df: int
    pvalue: float


def lr_test(larger: Likelihood, smaller: Likelihood) -> LRTest:
    if larger.kind != smaller.kind:
        raise ValueError(f"a fit of {larger.kind} cannot be compared with one of {smaller.kind}")
    df = larger.parameters - smaller.parameters
    if df < 1:
        raise ValueError(
            f"the smaller model must have fewer free parameters, but has {smaller.parameters} to "
            f"this one's {larger.parameters}: write larger.lr_test(smaller)"
        )
    statistic = 2 * (smaller.negative_log - larger.negative_log)
    if statistic < -1e-6 - 1e-10 * abs(larger.negative_log):
        raise ValueError(
            "the smaller model fits better, so it is not nested in this one, or has other data, or "
            "this fit is at a local optimum: start it from the smaller one's estimates"
        )
    statistic = max(float(statistic), 0.0)
    return LRTest(statistic, df, float(special.chdtrc(df, statistic)))


def sandwich(
    usual: Uncertainty,
    variance: float,
    scores: np.ndarray,
    present: np.ndarray,
    cluster: ArrayLike | None,
) -> tuple[Uncertainty, str]:
    """H⁻¹ SᵀS H⁻¹, where the usual covariance is `variance` times H⁻¹, and what to call it.

    A row of `scores` is the gradient of one term, unless its observation is not `present`.
    """
    used = usual.axes.any(axis=1)  # the slope in a fixed parameter need not be finite
    pulls, kind = scores[present][:, used] @ usual.axes[used] / variance, "for each observation"
    if cluster is not None:
        groups = _groups(cluster, present)
        count = int(groups.max()) + 1
        if count < 2:
            raise ValueError("cluster errors need at least two clusters")
        members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        pulls, kind = np.sqrt(count / (count - 1)) * (members @ pulls), f"for {count} clusters"
    axes = usual.axes @ np.transpose(np.linalg.qr(pulls, mode="r"))
    return usual._replace(axes=axes), f"The standard errors are sandwich errors, {kind}."


def aligned(cluster: pd.Series, terms: object) -> pd.Series:
    """In the order of the terms, if those have an index too."""
    import pandas as pd

    if not isinstance(terms, pd.Series) or (index := terms.index).equals(cluster.index):
        return cluster
    if not (cluster.index.is_unique and index.isin(cluster.index).all()):
        raise ValueError(
            "the index of cluster does not match that of the loss's terms: to match them by "
            "position, pass cluster.to_numpy()"
        )
    return cluster.loc[index]


def _groups(cluster: ArrayLike, present: np.ndarray) -> np.ndarray:
    labels = np.ravel(np.asarray(cluster))
    if len(labels) != len(present):
        raise ValueError(f"cluster has {len(labels)} labels, but the loss has {len(present)} terms")
    try:
        is_missing = (labels != labels) | np.ravel(np.ma.getmask(cluster))
        if not is_missing[present].any():
            return np.unique(labels[present], return_inverse=True)[1]
    except TypeError:  # None and pandas' NA have no order
        pass
    raise ValueError("the labels in cluster must be of one kind, with none missing")
