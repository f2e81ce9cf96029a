"""Functions to compile, and a fresh process to try them in."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from withgrad.ir.nodes import walk

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and rlimits")
PATIENCE = 60  # seconds before a child counts as hung
WEIGHTS = np.array([0.3, -0.2, 0.5])


def table(rows):
    return np.random.default_rng(rows).normal(size=(rows, 3))


def row_loss(w, X):
    total = 0.0
    for i in range(len(X)):
        score = X[i] @ w
        total += np.log1p(np.exp(score)) if score < 1 else np.sqrt(score)
    return total


def array_loss(w, X):
    score = X @ w
    return np.log1p(np.exp(score[score < 1])).sum() + np.sqrt(score[score >= 1]).sum()


def has_threaded_loop(compiled):
    return any(n.op == "loop" and n.attr.threaded for n in walk(compiled.variants[0].scheduled))


def _with_patience(function, args):
    watchdog = threading.Timer(PATIENCE, os._exit, [1])
    watchdog.daemon = True
    watchdog.start()
    return function(*args)


def in_child(function, *args, method="spawn"):
    """`function(*args)` in another process. A crash or a hang raises BrokenProcessPool."""
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(_with_patience, function, args).result()


def memory_in_use(field):
    """Bytes of `VmRSS` or `VmSize`."""
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith(field))
