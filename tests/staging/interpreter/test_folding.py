"""Only what is declared pure is called while compiling."""

import collections
import itertools
import operator
import random
import statistics
import time

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, ndimage, optimize, signal, sparse, spatial, stats

import withgrad as wg
from tests.judge import gives
from tests.staging.same import same
from withgrad.staging.interpreter.purity import is_pure

DATA = pd.DataFrame({"x": [1.0, 2.0, 4.0]})


def written_by_a_library():
    out = np.zeros(3)
    ndimage.minimum_filter(np.ones(3), 2, output=out)
    return out[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda: statistics.NormalDist().samples(1)[0],
        lambda: stats.levy.rvs(),
        lambda: stats.Normal().sample(),
        lambda: stats.qmc.Sobol(1).random(1)[0, 0],
        lambda: stats.gaussian_kde([1.0, 2.0, 4.0]).resample(1)[0, 0],
        lambda: spatial.transform.Rotation.random().as_quat()[0],
        lambda: optimize.differential_evolution(np.sum, [(0, 1)]).fun,
        lambda: operator.call(time.time),
        lambda: next(itertools.starmap(random.random, [()])),
        lambda: np.datetime64("now").astype(float),
        lambda: pd.Timestamp.now().year,
        lambda: pd.to_datetime("now").year,
        lambda: DATA.x.sample(1).sum(),
        lambda: DATA.x.agg("sample").sum(),
        lambda: DATA.x.map(np.random.normal).sum(),
        written_by_a_library,
    ],
)
def test_what_may_differ_from_call_to_call_is_refused(f):
    with pytest.raises(wg.CompileError):
        wg.jit(lambda x: x + f())(0.0)


def counted_in_a_matrix(x):
    counts = sparse.lil_matrix((1, 1))
    for _ in range(int(x)):
        counts[0, 0] += 1
    return counts.toarray()[0, 0]


def counted_in_a_list(x):
    items = collections.UserList()
    for _ in range(int(x)):
        items.append(1)
    return len(items)


def written_under_a_view(x):
    z = np.zeros(2)
    view = np.ma.array(z)
    z[1] = x
    return view.sum()


def written_through_a_view(x):
    z = np.zeros(2)
    np.require(z, float)[1] = x
    return z.sum()


@pytest.mark.parametrize(
    "f", [counted_in_a_matrix, counted_in_a_list, written_under_a_view, written_through_a_view]
)
def test_a_change_to_a_constant_is_not_lost(f):
    gives(lambda: wg.jit(f)(60.0), 60)


def test_pure_functions_work_on_constants():
    def f(x):
        of_numpy = np.hanning(4).sum() + np.finfo(float).eps + np.roots([1, -3, 2]).sum()
        of_numpy += np.polynomial.legendre.leggauss(3)[0][0] + np.fft.rfftfreq(4)[1]
        of_scipy = linalg.hilbert(2).sum() + signal.butter(2, 0.3)[0][0] + stats.levy.ppf(0.3)
        of_scipy += (
            stats.linregress([1, 2], [1, 3]).slope + spatial.KDTree([[0.0], [2.0]]).query([0.5])[0]
        )
        of_python = statistics.NormalDist().inv_cdf(0.9) + len("a b".split()) + (2.5).is_integer()
        of_numpy += np.ma.array(np.ones(2)).sum()
        return x * (of_numpy + of_scipy + of_python)

    same(f, 1.5)


def test_each_of_numpys_functions_has_been_considered():
    impure = """busdaycalendar datetime64 datetime_as_string datetime_data
    errstate from_dlpack fromfile frompyfunc fromregex genfromtxt get_include get_printoptions
    getbufsize geterr geterrcall info isfortran load loadtxt may_share_memory memmap nditer
    nested_iters printoptions save savetxt savez savez_compressed set_printoptions setbufsize seterr
    seterrcall shares_memory show_config show_runtime test typename"""
    functions = {name: getattr(np, name) for name in np.__all__}
    refused = {name for name, f in functions.items() if callable(f) and not is_pure(f)}
    assert {name for name in refused if not isinstance(functions[name], type)} <= set(
        impure.split()
    )
    assert refused >= set(impure.split()) & set(functions)
