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
_DIRECT_LAGS = 16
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
    series = np.empty((4, *halves.shape))
    spread, bulk = series[:2].reshape(2, -1)
    spread[order.take(by_distance)] = _normal_scores(distances.take(by_distance))
    bulk[order] = _normal_scores(ordered)
    for share, is_below in zip((0.05, 0.95), series[2:]):
        np.less_equal(halves, ordered[:, int(share * (total - 1)), None, None], out=is_below)
    centred, within, overall = _variances(series.reshape(4 * n, *halves.shape[1:]))
    sizes = _effective_size(centred[n:], within[n:], overall[n:], halves.shape[2]).reshape(3, n)
    ratio = np.fmax(*(overall[: 2 * n] / within[: 2 * n]).reshape(2, n))
    return Diagnostics(np.sqrt(ratio), sizes[0], np.minimum(sizes[1], sizes[2]))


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


def _variances(series: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The series less each half's mean, the variance within halves, and that of all the draws.

    Zeros follow each half, so that it fills whole rows of `_DIRECT_LAGS`, and one more.
    """
    *outer, halves, count = series.shape
    means = series.sum(axis=-1, keepdims=True) / count
    centred = np.empty((*outer, halves, count + -count % _DIRECT_LAGS + _DIRECT_LAGS))
    centred[..., count:] = 0.0
    np.subtract(series, means, out=centred[..., :count])
    biased = np.vecdot(centred, centred).sum(axis=-1) / (halves * count)
    return centred, biased * count / (count - 1), biased + means[..., 0].var(axis=-1, ddof=1)


def _lagged_products(centred: np.ndarray) -> np.ndarray:
    """Their sums at the first lags, which are the diagonals of two small matrix products."""
    rows = centred.reshape(len(centred), -1, _DIRECT_LAGS)
    earlier = rows[:, :-1].mT
    products = np.concatenate([earlier @ rows[:, :-1], earlier @ rows[:, 1:]], axis=2)
    k = np.arange(_DIRECT_LAGS)
    return products[:, k, k + k[:, None]].sum(axis=2)


def _effective_size(
    centred: np.ndarray, within: np.ndarray, overall: np.ndarray, count: int
) -> np.ndarray:
    """Chains that mix well need only a few lags. The others get the rest from an FFT."""
    total, lags = centred.shape[1] * count, 2 * max((count - 1) // 2, 1)
    sizes, is_open = _by_geyer(_lagged_products(centred)[:, :lags], within, overall, total)
    if lags > _DIRECT_LAGS and is_open.any():
        length = fft.next_fast_len(2 * count, real=True)
        power = np.sum(np.abs(fft.rfft(centred[is_open, :, :count], length)) ** 2, axis=1)
        products = fft.irfft(power, length)[:, :lags]
        sizes[is_open], _ = _by_geyer(products, within[is_open], overall[is_open], total)
    return sizes


def _by_geyer(
    products: np.ndarray, within: np.ndarray, overall: np.ndarray, total: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sums of pairs of correlations count while positive, and may only fall.

    It gives the effective sizes, and where all the pairs were positive.
    """
    correlations = 1 - (within - products.T / total) / overall
    correlations[0] = 1.0
    even, pairs = correlations[::2], correlations[::2] + correlations[1::2]
    counted = np.logical_and.accumulate(pairs > 0)
    is_open, counted[-1] = counted[-1].copy(), False
    last = counted.sum(axis=0), np.arange(pairs.shape[1])
    rest = np.where(pairs[last] >= 0, even[last], np.maximum(even[last], 0))
    time = 2 * np.sum(np.minimum.accumulate(pairs), axis=0, where=counted) + rest - 1
    sizes = np.where(np.isnan(pairs[0]), total, total / np.maximum(time, 1 / np.log10(total)))
    return sizes, is_open
