"""Rank-normalised split R-hat and effective sample sizes, after Vehtari and others (2021).

Every call of `sample` pays for them, so they work on many parameters at once. Inside this module
the draws have the axes (parameter, half of a chain, draw).
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy import fft, special

_FEWEST_DRAWS = 4
_DRAWS_AT_ONCE = 2**16  # so that the temporaries stay in the processor's cache
_MOST_DIRECT_LAGS = 24  # beyond this, an FFT is faster


class Diagnostics(NamedTuple):
    """A number for each parameter; NaN if there are too few draws."""

    r_hat: np.ndarray
    bulk_ess: np.ndarray
    tail_ess: np.ndarray


def diagnose(draws: np.ndarray) -> Diagnostics:
    """`draws` has the axes (chain, draw, parameter)."""
    chains, count, n = draws.shape
    if count < _FEWEST_DRAWS:
        return Diagnostics(*np.full((3, n), np.nan))
    half, width = count // 2, max(_DRAWS_AT_ONCE // (chains * count), 1)
    blocks = []
    with np.errstate(all="ignore"):
        for first in range(0, n, width):
            block = draws[..., first : first + width].transpose(2, 0, 1)
            blocks.append(_diagnosed(np.concatenate([block[..., :half], block[..., -half:]], 1)))
    return Diagnostics(*np.concatenate(blocks, axis=1))


def _diagnosed(halves: np.ndarray) -> Diagnostics:
    scores, ordered = _normal_scores(halves)
    total = ordered.shape[1]
    median = ordered[:, total // 2 - 1 : total // 2 + 1].mean(axis=1)
    spread_scores, _ = _normal_scores(np.abs(halves - median[:, None, None]))
    low, high = (ordered[:, int(share * (total - 1)), None, None] for share in (0.05, 0.95))
    return Diagnostics(
        np.fmax(_r_hat(scores), _r_hat(spread_scores)),
        _effective_size(scores),
        np.minimum(_effective_size(halves <= low), _effective_size(halves <= high)),
    )


@functools.lru_cache(maxsize=2)
def _score_table(total: int) -> np.ndarray:
    """The normal quantile for each rank, and for the half ranks that ties give."""
    return special.ndtri((np.arange(2 * total - 1) / 2 + 5 / 8) / (total + 1 / 4))


def _normal_scores(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw replaced by the normal quantile of its rank; and each parameter's draws, sorted."""
    pooled = halves.reshape(len(halves), -1)
    total = pooled.shape[1]
    order = (np.argsort(pooled) + total * np.arange(len(pooled))[:, None]).ravel()
    ordered = pooled.ravel()[order]
    begins_run = np.ones(len(order) + 1, bool)  # of equal draws, which share their mean rank
    begins_run[1:-1] = ordered[1:] != ordered[:-1]
    begins_run[::total] = True
    edges = np.flatnonzero(begins_run)
    lengths = np.diff(edges)
    doubled_ranks = np.repeat(2 * edges[:-1] + lengths - 1, lengths).reshape(pooled.shape)
    doubled_ranks -= 2 * total * np.arange(len(pooled))[:, None]
    scores = np.empty(len(order))
    scores[order] = _score_table(total)[doubled_ranks.ravel()]
    return scores.reshape(halves.shape), ordered.reshape(pooled.shape)


def _moments(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The draws about their halves' means, the variance within halves, and that of them all."""
    count, means = halves.shape[2], halves.mean(axis=2)
    centred = halves - means[..., None]
    biased = _autocovariance(centred, 0)
    return centred, biased * count / (count - 1), biased + means.var(axis=1, ddof=1)


def _r_hat(halves: np.ndarray) -> np.ndarray:
    _, within, overall = _moments(halves)
    return np.sqrt(overall / within)


def _autocovariance(centred: np.ndarray, lag: int) -> np.ndarray:
    _, halves, count = centred.shape
    return np.vecdot(centred[..., lag:], centred[..., : count - lag]).sum(axis=1) / (halves * count)


def _correlations(halves: np.ndarray) -> np.ndarray:
    """By lag and parameter, in pairs of lags, until each parameter has a pair with no positive sum.

    Chains that mix well get there in a few lags.
    """
    centred, within, overall = _moments(halves)
    count = halves.shape[2]
    lags = 2 * max((count - 1) // 2, 1)
    found, pending = [np.ones(len(halves))], overall > 0
    for lag in range(1, min(lags, _MOST_DIRECT_LAGS)):
        found.append(1 - (within - _autocovariance(centred, lag)) / overall)
        if lag % 2:
            pending &= found[-1] + found[-2] > 0
            if lag + 1 == lags or not pending.any():
                return np.array(found)
    length = fft.next_fast_len(2 * count, real=True)
    power = np.mean(np.abs(fft.rfft(centred, length)) ** 2, axis=1)
    covariances = fft.irfft(power, length)[:, 1:lags].T / count
    return np.vstack([found[0], 1 - (within - covariances) / overall])


def _effective_size(halves: np.ndarray) -> np.ndarray:
    """By Geyer's rule: sums of pairs of correlations count while positive, and may only fall."""
    correlations, total = _correlations(halves), halves[0].size
    even, pairs = correlations[::2], correlations[::2] + correlations[1::2]
    counted = np.logical_and.accumulate(pairs > 0)
    counted[-1] = False
    last = counted.sum(axis=0), np.arange(len(halves))
    rest = np.where(pairs[last] >= 0, even[last], np.maximum(even[last], 0))
    time = 2 * np.sum(np.minimum.accumulate(pairs), axis=0, where=counted) + rest - 1
    return np.where(np.isnan(pairs[0]), total, total / np.maximum(time, 1 / np.log10(total)))
