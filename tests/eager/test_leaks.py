"""A tracked value never comes back as a constant, through a plain array or through text."""

import dataclasses
import decimal
import io
import itertools
import json
import logging
import operator
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import withgrad as wg
from tests.judge import slope

SCRATCH = np.zeros(2)
UNREADABLE = eval("lambda rows: np.nansum(rows[0])")


@dataclasses.dataclass
class State:
    z: np.ndarray


def scratch_times(k):
    return np.nansum(SCRATCH) * k


def in_a_pool(rows):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(lambda k: rows[0][k] * k, range(2))) + sum(pool.map(scratch_times, [2]))


def unpacked(rows):
    ((low, high),) = rows
    for first, second in rows:
        high = high + max(first, second)
    return high + sum(max(u, v) for u, v in rows)


def reading(read, view=lambda z: [z]):
    """A function that writes into a plain array, and then reads it through an earlier view."""

    def f(a):
        SCRATCH[:] = 0
        seen = view(SCRATCH)
        SCRATCH[1] = a * a
        return read(seen) + a

    return f


def assert_right(f):
    value, found = wg.value_and_grad(f)(1.5)
    assert (value, found) == pytest.approx((f(1.5), float(slope(f, 1.5))))


@pytest.mark.parametrize(
    "read",
    [
        in_a_pool,
        unpacked,
        lambda rows: np.nansum(np.ones(2) + rows),
        lambda rows: max(0, *map(operator.itemgetter(1), rows)),
        lambda rows: max(map(np.nansum, rows)),
    ],
)
def test_a_promoted_array_is_followed(read):
    assert_right(reading(read))


@pytest.mark.parametrize(
    "f",
    [
        reading(
            lambda table: pd.DataFrame(table).groupby("g").z.sum().sum(),
            lambda z: {"g": [0, 1], "z": z},
        ),
        reading(lambda series: series.sum(), lambda z: pd.Series(z, copy=False)),
        reading(lambda masked: (masked > 1).sum(), np.ma.array),
        reading(lambda memory: max(0, memory[1]), memoryview),
        reading(lambda flat: max(0, flat[1]), lambda z: z.flat),
        reading(lambda state: np.nansum(dataclasses.astuple(state)), State),
        reading(lambda rows: np.nansum(pickle.loads(pickle.dumps(rows)))),
        reading(lambda rows: max(0, *itertools.chain.from_iterable(rows))),
        reading(lambda rows: pd.Series([1, 2]).map(scratch_times).sum()),
        reading(lambda rows: eval("np.nansum(rows)")),
        reading(UNREADABLE),
        reading(lambda items: sum(items), lambda z: itertools.islice(z, 2)),
    ],
)
def test_code_that_would_read_the_plain_array_is_refused(f):
    f(1.5)
    with pytest.raises(TypeError, match="tracked value was written into"):
        wg.grad(f)(1.5)


def test_threads_fill_one_array():
    def f(a):
        z = np.zeros(4)

        def fill(k):
            z[k] = a**k

        threads = [threading.Thread(target=fill, args=(k,)) for k in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return z.sum()

    assert_right(f)


@pytest.mark.parametrize(
    "through_text",
    [
        lambda x: float(f"{x}"),
        lambda x: float("%.17g" % -x),  # noqa: UP031
        lambda x: np.float64(str(x)),
        lambda x: eval(f"2 * {x}"),
        lambda x: json.loads(f"[{x}]")[0],
        lambda x: np.array(f"{x} 2".split(), float)[0],
        lambda x: np.loadtxt(io.StringIO(f"{x} 2"))[0],
        lambda x: float(str(x).encode()),
        lambda x: float(decimal.Decimal(f"{x:.9f}")),
    ],
)
def test_a_number_read_back_from_text_is_refused(through_text):
    with pytest.raises(TypeError, match="from text"):
        wg.grad(lambda x: through_text(x) * x)(0.7)
    assert wg.grad(lambda x: float("0.7") * x)(0.7) == 0.7


@pytest.mark.parametrize(
    "read",
    [
        np.loadtxt,
        lambda path: pd.read_csv(str(path), header=None).iloc[0, 0],
        lambda path: json.load(io.BytesIO(path.read_bytes())),
        lambda path: float(subprocess.check_output([sys.executable, "-c", "print(0.49)"])),
    ],
)
def test_a_number_read_back_from_a_file_or_a_program_is_refused(read, tmp_path):
    def f(x, path):
        path.write_text(f"{x}")
        return read(path) * x

    with pytest.raises(TypeError, match="made from a tracked value"):
        wg.grad(f)(0.7, tmp_path / "x.txt")


def test_older_data_can_be_read_after_printing(tmp_path):
    path = tmp_path / "data.txt"
    path.write_text("0.7")
    os.utime(path, (0, 0))
    assert wg.grad(lambda x: len(f"{x}") * np.loadtxt(path) * x)(0.7) == pytest.approx(2.1)


def test_tracked_values_can_be_logged(caplog):
    def f(x):
        logging.getLogger().warning("at %.2f, %s", x, "%d" % x)  # noqa: UP031
        return x * float("2.5")

    assert wg.grad(f)(1.5) == 2.5
    assert [(r.getMessage(), r.funcName) for r in caplog.records] == [("at 1.50, 1", "f")]
