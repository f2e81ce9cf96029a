"""Samples of NumPy's functions and array methods."""

import statistics

import numpy as np
import pytest
from numpy import polynomial as series

from tests.library.check import check_raises, checks_of, constant, sample

_rng = np.random.default_rng(0)
U, V, SHORT, TRIPLE = (_rng.normal(size=n) for n in (5, 5, 2, 3))
A, B, SQUARE, TALL = (_rng.normal(size=s) for s in [(3, 4), (3, 4), (3, 3), (4, 2)])
CUBE, BATCH = _rng.normal(size=(2, 3, 4)), _rng.normal(size=(2, 4, 3))
POSITIVE, GRID = np.exp(U), np.cumsum(np.exp(V))
GAPS = np.where(np.eye(3, 4) + np.eye(3, 4, 2), np.nan, A)
WITH_ZEROS = np.array([1.5, 0.0, -2.0, 0.0, 0.7])
EXTREMES = np.array([1.0, np.nan, np.inf, -np.inf, -0.4])
INTS, TABLE = np.array([3, 0, 2, 3, 1]), np.array([[1, 0, 2, 2], [0, 0, 1, 3], [2, 1, 0, 1]])
CUBIC = np.poly1d([0.5, 0.0, -1.0, 2.0])
FITTED = series.Polynomial([0.5, -1.0, 2.0], domain=[0, 4])
VECTORIZED = np.vectorize(lambda x, y: x * y if x > 0 else y)
MASK, EMPTY = A > 0, np.zeros(0)


def each(functions, *args, **keywords):
    return [sample(function, *args, **keywords) for function in functions]


def written(function):
    """A function that writes into its first argument, as one that returns the changed copy."""

    def write(a, *args, **keywords):
        a = a.copy()
        function(a, *args, **keywords)
        return a

    write.__name__ = function.__name__
    return write


def write_flat(a, b):
    a = a.copy()
    a.T.flat[::5] += b[:3]
    return a, a.flat[2], [x for x in a.flat][3], len(a.flat)


def with_outputs(a, b):
    outs = [np.zeros(4), np.zeros((3, 3)), np.zeros((3, 4)), np.zeros(3), np.zeros((3, 4))]
    np.sum(a, 0, out=outs[0])
    np.dot(a, b.T, out=outs[1])
    np.clip(a, -0.5, 0.5, out=outs[2])
    np.max(a, 1, out=outs[3])
    np.cumsum(a, 1, out=outs[4])
    np.matmul(a, b.T @ outs[1][0], out=outs[3])
    return outs


CONVERSIONS = [
    *each([np.asarray, np.asanyarray, np.array, np.copy, np.asarray_chkfinite], A),
    *each([np.ascontiguousarray, np.asfortranarray, np.real, np.real_if_close, np.imag], A),
    *each([np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.angle, np.isreal], A),
    *each([np.iscomplex, np.iscomplexobj, np.isrealobj, np.float64, np.bool_], A),
    *each([np.int64, np.int32, np.int16, np.int8], 3 * U),
    sample(np.uint64, POSITIVE),
    *each([np.uint32, np.uint16, np.uint8], POSITIVE),
    *each([np.isscalar, np.iterable, np.float64, np.array, np.asarray, np.ndim], 0.3),
    sample(np.float32, U).but(order=0),
    sample(np.ascontiguousarray, A.T),
    sample(np.array, [[0.5, 1], [constant(2.0), -0.3]]),
    sample(np.array, [U, V], ndmin=3),
    sample(np.array, U, dtype=int),
    *each([np.asarray, np.array, np.zeros_like], A, order="F"),
    sample(np.size, A, 1),
    sample(np.astype, U, float),
    sample(lambda a: np.fromiter((x * x for x in a), float), U),
    sample(lambda a: np.zeros(2, np.result_type(a, 1.0, np.int8)), U),
    sample(lambda a: (a.copy(), a.astype(int), a.astype(a.dtype, copy=False), a.view()), A),
    sample(lambda a: (a.item(5), a.item(1, 2), a[:1, :1].item(), a.tolist()), A),
    sample(lambda a: (a.real, a.imag, a.conj(), a.conjugate(), a.itemsize, a.nbytes), A),
]

CREATION = [
    *each([np.zeros, np.ones], (2, 3)),
    *each([np.zeros, np.ones], (2, 3), int, "F"),
    *each([np.zeros_like, np.ones_like], A),
    sample(lambda a: (np.empty((2, 0)), np.empty_like(a, shape=0)), U),
    sample(np.full, (2, 5), U),
    sample(np.full, 3, 0.4),
    sample(np.full_like, A, 0.7),
    sample(np.full_like, INTS, 1.7),
    *[sample(np.arange, *args) for args in [(4,), (2, 6), (7, -2, -3), (3, 1), (0.1, 1.3, 0.25)]],
    sample(np.arange, 4, dtype=float),
    sample(np.arange, 3.5),
    *[sample(np.linspace, 0.2, 1.7, n) for n in (0, 1, 4)],
    sample(np.linspace, 0, 1, 4, endpoint=False, retstep=True),
    sample(np.linspace, U, 2.0, 3, axis=1),
    sample(np.linspace, -3, 8, 4, dtype=int),
    sample(np.logspace, -1.0, 0.5, 4, base=2.0),
    sample(np.geomspace, 0.3, 5.0, 4),
    sample(np.ix_, INTS, np.array([True, False, True])),
    sample(np.meshgrid, U, SHORT),
    sample(np.meshgrid, U, SHORT, TRIPLE, indexing="ij", sparse=True),
    sample(np.indices, (2, 3)),
    sample(lambda x: (np.mgrid[0:2, 0:x:3j], np.ogrid[0:2, 1:4], np.mgrid[0:x:0.5]), 1.2),
    sample(lambda x: np.fromfunction(lambda i, j: x * i + j, (2, 3)), 0.4),
    sample(np.vander, U, 3),
    sample(np.eye, 3, 4, 1),
    *each([np.identity, np.tri, np.diag_indices, np.tril_indices, np.triu_indices], 3),
    *[sample(f, 3, k, 5) for f in (np.tril_indices, np.triu_indices) for k in (-4, -1, 1, 4)],
    *each([np.diag_indices_from, np.tril_indices_from, np.triu_indices_from], SQUARE),
    *each([np.tril, np.triu, np.diag, np.diagonal, np.diagflat], A, 1),
    *each([np.tril, np.triu], TABLE, -1),
    *[sample(np.diag, TRIPLE, k) for k in (-2, 0, 1)],
    sample(lambda a: a.diagonal(-1, 2, 0), CUBE),
]

VIEWS = [
    *each([np.ravel, np.transpose, np.matrix_transpose, np.flip, np.flipud, np.fliplr], CUBE),
    *[sample(np.reshape, A, (2, -1), order=order) for order in "CF"],
    sample(lambda a: (a.reshape(4, 3), a.T.reshape((12,)), a.ravel("F"), a.flatten()), A),
    sample(lambda a: (a.T, a.mT, a.transpose(), a.transpose(1, 0, 2), a.swapaxes(0, -1)), CUBE),
    sample(np.transpose, CUBE, (1, -1, 0)),
    sample(np.swapaxes, CUBE, 0, 1),
    sample(np.moveaxis, CUBE, (0, 1), (-1, 0)),
    *[sample(np.rollaxis, CUBE, *args) for args in [(2,), (0, 3), (1, -1)]],
    sample(np.squeeze, A[None, :, None]),
    sample(lambda a: a.squeeze(0), A[None, :1]),
    sample(np.expand_dims, A, (0, -1)),
    *[sample(f, 0.5, U, A, CUBE) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)],
    *[sample(np.rot90, CUBE, k, (2, 0)) for k in (0, 1, 2, -1)],
    sample(np.broadcast_to, TRIPLE[:, None], (2, 3, 4)),
    sample(lambda a: np.broadcast_to(a, (3, 5))[[0, 2, 2], 1:], U),
    sample(np.broadcast_shapes, (3, 1), 4, (2, 1, 1)),
    sample(np.broadcast_arrays, U, SHORT[:, None], 0.5),
    sample(lambda a: np.lib.stride_tricks.sliding_window_view(a, (2, 3)), A),
    *each([np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit], CUBE, [1, 3]),
    sample(np.split, A, 2, axis=1),
    sample(np.array_split, U, 3),
    sample(np.unstack, A, axis=1),
]

JOINING = [
    *each([np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack], [A, B]),
    *each([np.stack, np.hstack, np.vstack, np.dstack, np.column_stack], (U, INTS)),
    *[sample(np.concatenate, (A, B), axis) for axis in (-1, None)],
    sample(np.concatenate, [[0.5], U, EMPTY]),
    sample(np.concatenate, A),
    sample(np.stack, [A, B], -1),
    sample(np.hstack, [0.5, U]),
    sample(np.block, [[SQUARE, A], [TRIPLE, 0.5, TRIPLE]]),
    sample(lambda a, x: (np.r_[0, a, x, 1:3], np.c_[a, 2 * a]), U, 0.4),
    sample(np.append, A, 0.5),
    sample(np.append, A, B, 0),
    sample(np.insert, U, 1, 0.5),
    sample(np.insert, U, -1, SHORT),
    sample(np.insert, U, [4, 0, 4], TRIPLE),
    sample(np.insert, A, 1, TRIPLE, axis=1),
    sample(np.insert, A, [1, 3], TRIPLE[:, None], axis=1),
    *[sample(np.delete, A, which, 1) for which in (-1, [0, 2], slice(1, None, 2))],
    *[sample(np.tile, A, reps) for reps in (1, 2, (2, 1, 2))],
    sample(np.repeat, 0.5, 3),
    sample(np.repeat, U, INTS),
    sample(lambda a: a.repeat(2, axis=1), A),
    sample(np.resize, U, (3, 4)),
    *[sample(np.roll, A, *args) for args in [(5,), (0, 0), (-1, 1), ((1, 6), (0, 1))]],
    sample(np.pad, A, ((1, 0), (2, 1)), constant_values=(0.5, -1.0)),
    sample(np.pad, U, 2, "linear_ramp", end_values=0.5),
    *[sample(np.pad, A, (1, 2), mode) for mode in ("maximum", "minimum", "mean", "edge")],
    *[sample(np.pad, TRIPLE, (7, 2), mode) for mode in ("wrap", "reflect", "symmetric", "median")],
]

SELECTION = [
    sample(np.where, MASK, A, 0.5),
    sample(np.where, MASK, 1, 0),
    *each([np.where, np.nonzero, np.flatnonzero, np.argwhere], TABLE),
    sample(lambda a: (a > 0).nonzero(), CUBE),
    sample(np.select, [A > 0.5, A > -0.5], [A, B], 0.3),
    sample(lambda x: np.piecewise(x, [x < 0, x > 0.5], [np.sin, 2.0, lambda y: y * y]), U),
    sample(np.choose, INTS % 2, [U, V]),
    sample(lambda a: (INTS % 2).choose([a, 1.0]), U),
    sample(np.unravel_index, INTS, (2, 3)),
    sample(np.ravel_multi_index, (INTS, 1), (4, 2)),
    sample(np.take, A, INTS),
    sample(np.take, A, 1, axis=0),
    *[sample(np.take, A, [-1, 7], 1, mode=mode) for mode in ("wrap", "clip")],
    sample(lambda a: (a.take([0, 0]), a.compress([True, False, True], 0)), A),
    sample(np.take_along_axis, A, TABLE, 1),
    sample(np.compress, [0, 1, 1], A, 1),
    sample(np.extract, MASK, B),
    sample(written(lambda a, x: a[1:].fill(x)), A, 0.5),
    sample(written(np.copyto), A, B, where=MASK),
    sample(written(np.put_along_axis), A, TABLE, B, 1),
    sample(written(np.put), A, [-1, 5, 5], SHORT),
    sample(written(lambda a, x: a.put(3, x)), A, 0.5),
    *each([written(np.place), written(np.putmask)], A, MASK, U),
    *[sample(written(np.fill_diagonal), A, value) for value in (0.5, TRIPLE)],
    sample(write_flat, A, U),
    sample(np.apply_along_axis, lambda row: np.outer(row, row[:2]), 1, CUBE),
    sample(lambda a: VECTORIZED(a, a[0]), A),
    sample(lambda a: np.vectorize(lambda x: 0 if x < 0 else 3 * x)(a), np.array([-1.0, 0.9])),
    sample(with_outputs, A, B).but(float32=False),
]

_REDUCTIONS = [np.sum, np.prod, np.max, np.min, np.amax, np.amin, np.ptp, np.mean, np.var, np.std]
_REDUCTIONS += [np.any, np.all, np.count_nonzero, np.average, np.median]
_SKIPPING_NAN = [np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin]
_SKIPPING_NAN += [np.nanargmax, np.nanargmin, np.nanmedian]
REDUCTIONS = [
    *each([*_REDUCTIONS, np.argmax, np.argmin], A),
    *each(_REDUCTIONS, CUBE, axis=(0, -1), keepdims=True),
    *each([*_REDUCTIONS, np.argmax, np.argmin, np.cumsum, np.cumprod], TABLE, 1),
    *each([np.sum, np.mean, np.prod, np.cumsum, np.argmax, np.max], MASK),
    *each([np.sum, np.prod, np.any, np.all, np.cumsum, np.cumprod], EMPTY),
    *each([np.sum, np.mean, np.max, np.prod, np.median], 0.5),
    *each([np.max, np.argmax, np.argmin, np.median], GAPS, 0),
    *each([np.sum, np.mean, np.var, np.prod, np.any, np.all], A, where=MASK),
    sample(np.std, A, 0, None, None, 1, True),
    sample(np.var, A, correction=1),
    sample(np.nanprod, GAPS, initial=2.0),
    *each([np.sum, np.max, np.min], A, 1, where=MASK, initial=0.3),
    *each([*_SKIPPING_NAN, np.nancumsum, np.nancumprod], GAPS, 1),
    *each(_SKIPPING_NAN, GAPS, keepdims=True),
    *each([np.prod, np.cumprod], WITH_ZEROS),
    sample(np.std, A, 0, ddof=1),
    sample(np.average, A, 1, np.exp(B[0]), True),
    sample(np.average, U, weights=POSITIVE),
    sample(np.trace, CUBE, 1, 1, 2),
    sample(lambda a: (a.sum(0), a.prod(), a.max(1), a.min(), a.mean(1), a.trace()), A),
    sample(lambda a: (a.var(), a.std(ddof=1), a.any(), a.all(0), a.argmax(), a.argmin(1)), A),
    *each([np.cov, np.corrcoef], A),
    *each([np.cov, np.corrcoef], U, V),
    sample(np.cov, U),
    sample(np.cov, A, rowvar=False, bias=True),
    sample(np.cov, U, V, fweights=INTS, aweights=POSITIVE),
]

SCANS = [
    *each([np.cumsum, np.cumprod, np.diff, np.ediff1d, np.gradient, np.trapezoid], A),
    *each([np.cumulative_sum, np.cumulative_prod], A, axis=1, include_initial=True),
    sample(lambda a: (a.cumsum(0), a.cumprod(1)), A),
    sample(np.diff, A, 2, 0, prepend=0.5, append=B),
    sample(np.diff, MASK),
    sample(np.ediff1d, U, to_begin=constant(np.float32(1))),
    sample(np.gradient, A, 0.5, axis=1, edge_order=2),
    *[sample(np.gradient, U, GRID, edge_order=order) for order in (1, 2)],
    sample(np.trapezoid, U, GRID),
    sample(np.trapezoid, A, dx=0.3, axis=0),
    sample(np.unwrap, 9 * A),
]

PRODUCTS = [
    *[sample(np.dot, *pair) for pair in [(U, V), (A, TALL), (0.5, U), (CUBE, BATCH), (A, B[0])]],
    *[sample(np.matmul, *pair) for pair in [(TRIPLE, A), (CUBE, TALL), (TRIPLE, CUBE), (U, INTS)]],
    *each([np.vdot, np.inner, np.outer, np.kron, np.vecdot, np.tensordot], A, B),
    sample(lambda a, b: a.dot(b), A, TALL),
    sample(np.kron, SHORT, A),
    sample(np.tensordot, CUBE, BATCH, ([2, 0], [1, 0])),
    sample(np.tensordot, U, SHORT, 0),
    sample(np.cross, TRIPLE, A.T),
    sample(np.cross, A, B, axis=0),
    *([sample(np.matvec, CUBE, A[0]), sample(np.vecmat, TRIPLE, CUBE)] * hasattr(np, "matvec")),
    *[sample(np.einsum, text, SQUARE) for text in ("ii", "ii->i", "ji", "ij->")],
    *[sample(np.einsum, text, A, B) for text in ("ij,ij", "ij,ij->i", "ik,jk", "ij,kl->lj")],
    sample(np.einsum, "...ij,...jk->...ik", CUBE, BATCH[:1]),
    sample(np.einsum, "bij,bjk->kbi", CUBE, BATCH),
    sample(np.einsum, "i...,i->...", A, TRIPLE),
    sample(np.einsum, "ij,ij->j", A, B[:1]),
    sample(np.einsum, "i,ij,jk,,k", TRIPLE, A, TALL, 0.5, SHORT, optimize=True).but(float32=False),
    sample(np.einsum, A, [0, 1], TALL, [1, 2], [2, 0]),
]

SORTING = [
    *each([np.sort, np.argsort], A, 0),
    sample(np.sort, EXTREMES),
    sample(np.argsort, TABLE, None, kind="stable"),
    sample(np.lexsort, (U, INTS)),
    *each([np.partition, np.argpartition], _rng.normal(size=40), 7),
    sample(written(lambda a: (a[:2].sort(), a[2].partition(1))), A),
    sample(lambda a: (a.argsort(), a.argpartition(1), np.sort(a).searchsorted(0.1)), U),
    sample(np.quantile, U, 0.3),
    sample(np.percentile, CUBE, np.array([10.0, 60.0]), axis=(0, 2), keepdims=True),
    sample(np.percentile, TABLE, [0, 50, 100], axis=1),
    *[sample(np.quantile, A, 0.4, 0, method=m) for m in ("lower", "higher", "nearest", "midpoint")],
    sample(np.nanquantile, GAPS, 0.3, 1).but(float32=False),
    sample(np.nanpercentile, GAPS, [20, 70]).but(float32=False),
    *[sample(np.searchsorted, np.sort(INTS), TABLE, side) for side in ("left", "right")],
    *[sample(np.digitize, 3 * POSITIVE, bins) for bins in (GRID, GRID[::-1])],
    sample(np.interp, np.linspace(-1, 12, 9), GRID, U),
    sample(np.interp, 2.0, GRID, U),
    sample(np.interp, EXTREMES, GRID, U, left=0.5, right=-1.0),
    sample(np.interp, V, GRID[:1], U[:1]),
    sample(np.interp, 5 * V, GRID, U, period=7.0),
    sample(np.interp, np.array([0, 1, 2]), [0, 1, 2], [0.5, constant(-np.inf), 0.7]),
    sample(np.bincount, INTS),
    sample(np.bincount, INTS, U, 6),
    sample(np.histogram, A, 3),
    sample(np.histogram, U, [-1, 0, 1], density=True, weights=POSITIVE),
    sample(np.unique, TABLE, True, True, True),
    sample(np.unique, GAPS),
    sample(np.unique, np.append(GAPS, np.nan), equal_nan=False),
    *each([np.isin, np.union1d, np.intersect1d, np.setdiff1d], TABLE, [3, 1, 7]),
]

POLYNOMIALS = [
    *[
        sample(f, *pair, mode)
        for f in (np.convolve, np.correlate)
        for pair in [(U, SHORT), (A[0], U)]
        for mode in ("full", "same", "valid")
    ],
    *each([np.polyval, np.polyadd, np.polysub, np.polynomial.polynomial.polyval], TRIPLE, U),
    *[sample(np.trim_zeros, np.array([0, 0, 2, 0, 1, 0]), trim) for trim in ("fb", "b")],
    sample(np.polyval, [0.5, 2, -1.0], 0.7),
    *each([np.polyder, np.polyint], U, 2),
    sample(lambda x: CUBIC(x), U),
    *each([statistics.mean, statistics.fmean, statistics.median], [0.3, -1.2, 2.5, 0.9]),
    *each([statistics.variance, statistics.pvariance], [0.3, -1.2, 2.5]),
    *each([statistics.stdev, statistics.pstdev], [0.3, -1.2, 2.5]),
    sample(np.polyfit, U, V, 2, w=POSITIVE).but(float32=False),
    sample(series.polynomial.polyfit, U, V, 1).but(float32=False, compiled_order=0),
    sample(np.polymul, U, TRIPLE),
    *each([series.chebyshev.chebval, series.legendre.legval], A, U),
    *each([series.hermite.hermval, series.hermite_e.hermeval], 0.3, U),
    sample(lambda x: FITTED(x), U),
]

POINTWISE = [
    sample(np.clip, A, -0.5, B[0] + 1),
    sample(np.clip, INTS, None, 2),
    sample(lambda a: (a.clip(min=0.1), a.round(1)), U),
    *[sample(np.round, x, decimals) for x in (30 * U, 17 * INTS) for decimals in (0, -1)],
    *each([np.around, np.fix, np.modf, np.sinc], 3 * U),
    sample(np.sinc, np.array([0.0, 1e-9, 0.03, 0.033])),
    sample(np.divmod, U, 0.3),
    sample(np.ldexp, U, INTS),
    sample(np.nan_to_num, EXTREMES, posinf=2.0, neginf=-3.0),
    *each([np.isposinf, np.isneginf], EXTREMES),
    *each([np.isclose, np.allclose, np.array_equal], EXTREMES, EXTREMES, equal_nan=True),
    *each([np.isclose, np.allclose, np.array_equal], U, V),
]

UFUNC_METHODS = [
    sample(lambda a, b: np.divide(a, b, out=np.ones_like(a), where=b > 0), A, B),
    sample(lambda a: np.add(a, 1, dtype=float), INTS),
    sample(lambda a: np.exp(a, np.empty_like(a)), U),
    sample(lambda a: [f.reduce(a, 1) for f in (np.add, np.maximum, np.logaddexp, np.subtract)], A),
    sample(lambda a: [f.accumulate(a, 1) for f in (np.add, np.maximum, np.logaddexp)], A),
    sample(lambda a: np.add.reduceat(a, [0, 3, 1]), U),
    sample(lambda a, b: np.subtract.outer(a, b), U, A),
    *[sample(written(f.at), U, INTS, V) for f in (np.add, np.subtract, np.maximum, np.multiply)],
    sample(written(lambda a: np.negative.at(a, ([0, 0, 1], [1, 1, 2]))), A),
]

SAMPLES = [
    *(CONVERSIONS + CREATION + VIEWS + JOINING + SELECTION + REDUCTIONS + SCANS + PRODUCTS),
    *(SORTING + POLYNOMIALS + POINTWISE + UFUNC_METHODS),
]
test_eager, test_compiled = checks_of(SAMPLES)

MISTAKES = [
    sample(np.concatenate, [A, TALL]),
    sample(np.concatenate, [A, B[:1].T], 1),
    sample(np.stack, [U, TRIPLE]),
    sample(np.sum, A, 2),
    sample(np.max, EMPTY),
    sample(np.argmin, EMPTY),
    sample(np.reshape, A, (5, -1)),
    sample(np.squeeze, A, 0),
    sample(np.split, U, 2),
    sample(np.take, U, [5]),
    sample(np.insert, U, 6, 0.5),
    sample(np.delete, U, 5),
    sample(np.pad, U, -1),
    sample(np.repeat, U, INTS - 1),
    sample(np.dot, A, B),
    sample(np.tensordot, A, B.T),
    sample(np.einsum, "ij,ij", A, B.T),
    sample(np.einsum, "ii", A),
    sample(np.einsum, "i->j", U),
    sample(np.average, U, weights=np.zeros(5)),
    sample(np.percentile, U, 101),
    sample(np.interp, U, GRID, TRIPLE),
    sample(np.bincount, INTS - 1, U),
    sample(np.convolve, U, EMPTY),
    sample(np.nanargmax, np.full(2, np.nan)),
    sample(np.asarray_chkfinite, EXTREMES),
    sample(lambda a: np.add(a, a, out=np.zeros(5, int)), U),
]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.name)
def test_mistakes_raise_as_in_numpy(mistake, compiled):
    check_raises(mistake, compiled)
