import linecache
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import withgrad as wg
from withgrad.fit import PartitionedLoss, UncompiledWarning
from withgrad.fit.shipping import packed, unpacked

pytestmark = pytest.mark.filterwarnings("error::withgrad.fit.UncompiledWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 3))
Y = 1.0 * (RNG.logistic(size=3000) < X @ [1, -1, 0.5])


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as cluster:
        with Client(cluster) as client:
            yield client


def logistic():
    # Local, so that it travels by value, as a function in a script or notebook does.
    return lambda p, X, y: np.sum(np.logaddexp(0, X @ p["beta"]) - y * (X @ p["beta"]))


def assert_same(fit, expected):
    assert fit.converged and fit.value == pytest.approx(expected.value, rel=1e-12)
    assert_allclose(fit.params["beta"], expected.params["beta"], rtol=1e-8)
    assert_allclose(fit.covariance, expected.covariance, rtol=1e-8)


def test_dask_arrays_and_a_penalty(client):
    def ridge(p):
        return 20 * np.sum(p["beta"] ** 2)

    loss, start = logistic(), {"beta": np.zeros(3)}
    total = PartitionedLoss(loss, da.from_array(X, (750, 2)), da.from_array(Y, 750), penalty=ridge)
    assert total(start) == pytest.approx(3000 * np.log(2))
    expected = wg.minimize(lambda p: loss(p, X, Y) + ridge(p), start)
    assert_same(wg.minimize(total, start), expected)
    assert all(len(holders) == 1 for holders in client.who_has(total.partitions).values())
    with pytest.raises(TypeError, match="penalty"):
        wg.grad(lambda p: total(p))(start)


def test_a_data_frame_with_an_empty_partition(client):
    dd = pytest.importorskip("dask.dataframe", reason="it needs pyarrow")

    def loss(p, rows):
        eta = p["beta"][0] * rows["a"] + p["beta"][1] * rows.b
        return np.sum(np.logaddexp(0, eta) - rows["y"] * eta)

    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y.astype(int), "row": range(3000)})
    spread, start = dd.from_pandas(frame, npartitions=3), {"beta": np.zeros(2)}
    with warnings.catch_warnings(action="ignore", category=UncompiledWarning):
        fit = wg.minimize(PartitionedLoss(loss, spread[spread.row >= 1200]), start)
    assert_same(fit, wg.minimize(logistic(), start, (X[1200:, :2], Y[1200:])))


def test_mistakes_are_named(client):
    with pytest.raises(ValueError, match="different rows"):
        PartitionedLoss(logistic(), da.from_array(X, 2000), da.from_array(Y, 1500))
    with pytest.raises(TypeError, match="not ndarray"):
        PartitionedLoss(logistic(), X, Y)
    with pytest.raises(KeyError, match="beta"):
        wg.minimize(PartitionedLoss(logistic(), [X], [Y]), {"b": np.zeros(3)})


def test_uncompilable_code_gives_one_notice(client):
    total = PartitionedLoss(lambda p, y, k: np.sum((y - k * p) ** 2) + eval("0"), np.split(Y, 2))
    with pytest.warns(UncompiledWarning) as notices:
        fit = wg.minimize(total, 0.0, (2.0,))
    assert len(notices) == 1 and fit.params == pytest.approx(Y.mean() / 2)


def test_a_function_travels_with_its_source(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("@wg.jit\ndef cube(x):\n    return x**3\nloss = lambda x: cube(x) + x\n")
    names = {"wg": wg, "__name__": "__main__"}
    exec(compile(script.read_text(), str(script), "exec"), names)
    parcel = packed(names["loss"])
    script.unlink()
    linecache.checkcache(str(script))
    assert wg.jit(wg.grad(unpacked(parcel)))(2.0) == 13


def test_a_worker_is_lost_during_the_fit(client):
    loss, start, calls = logistic(), {"beta": np.zeros(3)}, iter(range(10**6))
    lost = []

    @wg.uncompiled
    def lose_a_worker():
        if next(calls) == 3:
            lost.extend(client.who_has(total.partitions)[total.partitions[0].key])
            client.sync(client.cluster.scheduler.remove_worker, lost[0], stimulus_id="test")

    def penalty(p):
        lose_a_worker()
        return 0.0

    total = PartitionedLoss(loss, np.split(X, 4), np.split(Y, 4), penalty=penalty)
    assert_same(wg.minimize(total, start), wg.minimize(loss, start, (X, Y)))
    assert lost[0] not in client.nthreads()
