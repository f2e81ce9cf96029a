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
_FAR_BELOW = 5.0  # in log density
_R_HAT_EXCESS, _FEW_PARAMETERS = 0.01, 10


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


def highest_r_hat(chains: int, parameters: int) -> float:
    """1.01 for a few parameters, and for more, what the worst of them would reach no more often.

    In a healthy run, R-hat's excess goes as a chi-squared over the halves of the chains.
    """
    chances = 0.01 * np.array([1, _FEW_PARAMETERS / max(parameters, _FEW_PARAMETERS)])
    usual, worst = special.chdtri(2 * chains - 1, chances)
    return round(float(1 + _R_HAT_EXCESS * worst / usual), 3)


def stuck_chains(densities: np.ndarray) -> dict[int, float]:
    """Those whose log densities stay under the best chain's, and how far under on average."""
    count = densities.shape[1]
    if count < _FEWEST_DRAWS:
        return {}
    means = densities.mean(axis=1)
    gaps = means.max() - means
    if gaps.max() <= _FAR_BELOW:
        return {}
    lows, highs = np.quantile(densities, [0.05, 0.95], axis=1)
    stuck = (gaps > _FAR_BELOW) & (highs < lows[means.argmax()])
    return {k: gaps[k] for k in np.flatnonzero(stuck).tolist()}


def _diagnosed(halves: np.ndarray) -> Diagnostics:
    n, total = len(halves), halves[0].size
    first_of_row = total * np.arange(n)[:, None]
    order = np.argsort(halves.reshape(n, total)) + first_of_row
    ordered = halves.take(order)
    # Distances from the median fall and then rise, so a merge sort has little to do.
    distances = np.abs(ordered - ordered[:, total // 2 - 1 : total // 2 + 1].mean(1, keepdims=True))
    by_distance = np.argsort(distances, kind="stable") + first_of_row
    scores, spread_scores = np.empty((2, n * total))
    scores[order] = _normal_scores(ordered)
    spread_scores[order.take(by_distance)] = _normal_scores(distances.take(by_distance))
    bulk, spread = (
        _moments(scores.reshape(halves.shape)),
        _moments(spread_scores.reshape(halves.shape)),
    )
    low, high = (
        _effective_size(
            _moments(1.0 * (halves <= ordered[:, int(share * (total - 1)), None, None]))
        )
        for share in (0.05, 0.95)
    )
    ratio = np.fmax(bulk.overall / bulk.within, spread.overall / spread.within)
    return Diagnostics(np.sqrt(ratio), _effective_size(bulk), np.minimum(low, high))


@functools.lru_cache(maxsize=2)
def _score_table(total: int) -> np.ndarray:
    """The normal quantile for each rank, and for the half ranks that ties give."""
    return special.ndtri((np.arange(2 * total - 1) / 2 + 5 / 8) / (total + 1 / 4))


def _normal_scores(ordered: np.ndarray) -> np.ndarray:
    """The normal quantile of each rank, for sorted rows. Equal draws share their mean rank."""
    total = ordered.shape[1]
    table = _score_table(total)
    scores = np.tile(table[::2], (len(ordered), 1))
    is_repeat = np.zeros(ordered.shape, bool)
    is_repeat[:, 1:] = ordered[:, 1:] == ordered[:, :-1]
    if len(repeats := np.flatnonzero(is_repeat)):
        begins_run = np.diff(repeats, prepend=-1) > 1
        firsts, lasts = repeats[begins_run] - 1, repeats[np.roll(begins_run, -1)]
        shared = table[firsts % total + lasts % total]
        scores.put(firsts, shared)
        scores.put(repeats, shared[np.cumsum(begins_run) - 1])
    return scores


class _Moments(NamedTuple):
    centred: np.ndarray  # on the mean of each half
    within: np.ndarray  # the variance within halves
    overall: np.ndarray  # and that of all the draws


def _moments(halves: np.ndarray) -> _Moments:
    """It centres `halves` in place."""
    count, means = halves.shape[2], halves.mean(axis=2)
    halves -= means[..., None]
    biased = _autocovariance(halves, 0)
    return _Moments(halves, biased * count / (count - 1), biased + means.var(axis=1, ddof=1))


def _autocovariance(centred: np.ndarray, lag: int) -> np.ndarray:
    _, halves, count = centred.shape
    return np.vecdot(centred[..., lag:], centred[..., : count - lag]).sum(axis=1) / (halves * count)


def _correlations(moments: _Moments) -> np.ndarray:
    """By lag and parameter, in pairs of lags, until each parameter has a pair with no positive sum.

    Chains that mix well get there in a few lags.
    """
    centred, within, overall = moments
    count = centred.shape[2]
    lags = 2 * max((count - 1) // 2, 1)
    found, pending = [np.ones(len(centred))], overall > 0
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


def _effective_size(moments: _Moments) -> np.ndarray:
    """By Geyer's rule: sums of pairs of correlations count while positive, and may only fall."""
    correlations, total = _correlations(moments), moments.centred[0].size
    even, pairs = correlations[::2], correlations[::2] + correlations[1::2]
    counted = np.logical_and.accumulate(pairs > 0)
    counted[-1] = False
    last = counted.sum(axis=0), np.arange(pairs.shape[1])
    rest = np.where(pairs[last] >= 0, even[last], np.maximum(even[last], 0))
    time = 2 * np.sum(np.minimum.accumulate(pairs), axis=0, where=counted) + rest - 1
    return np.where(np.isnan(pairs[0]), total, total / np.maximum(time, 1 / np.log10(total)))
