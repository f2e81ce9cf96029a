"""The sparse Cholesky factorisation against SuperLU: `python -m benchmarks.sparse [NAME ...]`.

With `--programs`, it races programs that use `scipy.sparse` against hand-written adjoints instead.
"""

import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from benchmarks import science
from benchmarks.timing import table
from withgrad.sparse.cholesky import Analysis


def chain(n):
    return sp.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(n, n))


def crossed(answers, pupils, questions):
    rng = np.random.default_rng(0)
    who = np.r_[rng.integers(pupils, size=answers), pupils + rng.integers(questions, size=answers)]
    design = sp.csr_array((np.ones(2 * answers), (np.tile(np.arange(answers), 2), who)))
    return design.T @ design + sp.eye_array(pupils + questions)


MATRICES = {
    "banded small": lambda: chain(1000),
    "banded": lambda: chain(200_000),
    "blocks": lambda: sp.kron(sp.eye_array(50_000), np.eye(3) + 1),
    "crossed small": lambda: crossed(3000, 150, 40),
    "crossed": lambda: crossed(100_000, 5000, 400),
    "plane small": lambda: sp.kron(chain(30), chain(30), "csr"),
    "plane": lambda: sp.kron(chain(250), chain(250), "csr"),
    "cube": lambda: sp.kronsum(sp.kronsum(chain(24), chain(24)), chain(24)),
}


def milliseconds(function, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(1000 * (time.process_time() - start))
    return min(times)


def race(matrix):
    lower, b = sp.tril(matrix).tocoo(), np.ones(matrix.shape[0])
    options = dict(permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    analysis = Analysis(len(b), lower.row, lower.col)
    factor, rival = analysis.factorize(lower.data), splu(matrix, **options)
    np.testing.assert_allclose(factor.solve(b), rival.solve(b), 1e-8, 1e-12)
    factors = [analysis.factorize(lower.data) for _ in range(3)]
    return [
        milliseconds(lambda: Analysis(len(b), lower.row, lower.col), 1),
        milliseconds(lambda: analysis.factorize(lower.data)),
        milliseconds(lambda: factor.solve(b)),
        milliseconds(lambda: factors.pop().selected_inverse(), len(factors)),
        milliseconds(lambda: splu(matrix, **options), 1),
        milliseconds(lambda: rival.solve(b)),
    ]


def race_programs():
    names = sorted(Path(__file__).parent.glob("science_programs/sparse/*.py"))
    rows = [
        [path.stem, size, *science.measure(f"sparse.{path.stem}", size, True).cells()]
        for size in science.SIZES
        for path in names
    ]
    print(table(science.HEADER, rows))


if __name__ == "__main__" and sys.argv[1:] == ["--programs"]:
    race_programs()
elif __name__ == "__main__":
    titles = "analyse", "factorise", "solve", "invert", "SuperLU", "its solve"
    print(f"{'ms':14}", *[f"{title:>10}" for title in titles])
    for name in sys.argv[1:] or MATRICES:
        print(f"{name:14}", *[f"{x:10.3f}" for x in race(sp.csc_array(MATRICES[name]()))])
