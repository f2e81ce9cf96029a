"""Race the compiled value and gradient against Enzyme's, on the same models in C.

    apt-get install clang-22
    pip install --no-deps --target DIR enzyme-ad==0.0.16
    python run.py bench enzyme DIR

Enzyme gets the best of three builds, all -O3 -march=native: strict, fast-math with vector libm, and
that with the lengths fixed at compile time. `malloc` keeps its memory, so its tape costs no page
faults. It has one thread. Each side's time is its least over alternating bursts.
"""

import argparse
import ctypes
import hashlib
import importlib
import re
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import withgrad as wg
from benchmarks import catalogue
from benchmarks.timing import duration, table

MODELS = Path(__file__).resolve().parent / "enzyme_models"
FAST_FRONT = (
    "-menable-no-nans -fapprox-func -funsafe-math-optimizations -fno-signed-zeros -mreassociate"
    " -freciprocal-math -ffp-contract=fast -fveclib=libmvec"
)
FAST_BACK = "-ffast-math -fhonor-infinities -fveclib=libmvec"
M_MMAP_MAX, M_TRIM_THRESHOLD = -4, -1

# For each C model: its workload's `(p, *data)` as up to four arrays and three lengths.
LAYOUTS = {
    "garch": lambda p, returns: ([returns], [len(returns)]),
    "heat": lambda p, *data: (data, [len(data[0]), len(data[1])]),
    "hmm": lambda p, y: ([y], [len(y), len(p["mean"])]),
    "kalman": lambda p, y, dt: ([y, dt, ~np.isnan(y).any(axis=1)], [len(y)]),
    "logistic_glmm": lambda p, *data: (data, [*data[0].shape, len(p["z_slope"])]),
    "ode_rk4": lambda p, t, counts: ([t, counts], [len(t)]),
    "holt_winters": lambda p, y: ([y], [len(y), len(p["season"])]),
    "k_means": lambda centres, points: ([points], [len(points), *centres.shape]),
    "rainfall": lambda p, *data: (data, [len(data[0])]),
    "spring_chain": lambda p, start, seen, h, steps: ([start, seen, h], [len(start), steps]),
    "survival": lambda p, X, clinic, entry, time, visit, status: (
        [X, clinic, np.column_stack([entry, time, visit]), status],
        [*X.shape, len(p["frailty"])],
    ),
    "wave": lambda speed, *data: (data, [*speed.shape, len(data[0])]),
}


def run(command):
    done = subprocess.run(command.split(), capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def build(wheel, source, front, back):
    driver = run("clang-22 -march=native -### -c -x c /dev/null")
    cpu = re.search(r'"-target-cpu" "([^"]+)', driver)[1]
    texts = [path.read_text() for path in (source, *sorted(MODELS.glob("*.h")))]
    stem = wheel / hashlib.sha256(f"{texts}{front}{back}{cpu}".encode()).hexdigest()[:16]
    if not stem.with_suffix(".so").exists():
        resources = run("clang-22 -print-resource-dir").strip()
        flags = f"-resource-dir {resources} -isystem {resources}/include -I{MODELS} -std=c++17"
        flags += f" -target-cpu {cpu} -fgnuc-version=4.2.1 -pic-level 2 -DNDEBUG -Wno-everything"
        run(f"{sys.executable} -m benchmarks.enzyme_cc {wheel} {source} {stem}.ll {flags} {front}")
        run(f"clang-22 -w -O3 -march=native {back} -fPIC -c {stem}.ll -o {stem}.o")
        run(f"clang++-22 -shared -Wl,-Bsymbolic {stem}.o -o {stem}.so -lmvec -lm")
    return ctypes.CDLL(f"{stem}.so")


def flat(tree):
    if isinstance(tree, dict):
        return np.concatenate([flat(leaf) for leaf in tree.values()])
    return np.array(tree, dtype=float).ravel()


def rival(library, arrays, lengths, slope):
    """A call of Enzyme's gradient, once it has been seen to agree with `slope`."""
    longs, library.race_new.restype = ctypes.c_long * 5, ctypes.c_void_p
    pointers = (ctypes.c_void_p * 5)(*[a.ctypes.data for a in arrays])
    state = ctypes.c_void_p(library.race_new(pointers, longs(*map(len, arrays)), longs(*lengths)))
    library.race_gradient(state)
    theirs = np.empty(len(slope))
    library.race_read(state, ctypes.c_long(1), ctypes.c_void_p(theirs.ctypes.data))
    assert np.max(abs(theirs - slope)) < 1e-7 * np.max(abs(slope)), "the gradients differ"
    return lambda: library.race_gradient(state)


def burst(f, calls):
    start = time.perf_counter()
    for _ in range(calls):
        f()
    return (time.perf_counter() - start) / calls


def least_times(racers, seconds):
    best, end = [burst(f, 1) for f in racers], time.perf_counter() + seconds
    while time.perf_counter() < end:
        best = [
            min(least, *(burst(f, 1 + int(3e-4 / least)) for _ in range(3)))
            for f, least in zip(racers, best)
        ]
    return best


def load(name):
    if name in catalogue.SUITE_OF:
        return catalogue.load(name)
    return importlib.import_module(f"benchmarks.enzyme_models.{name}")


def race(wheel, name, size, seconds):
    """withgrad's time and Enzyme's."""
    workload = load(name)
    p, data = workload.inputs(size, 0)
    arrays, lengths = LAYOUTS[name](p, *data)
    arrays, lengths = [flat(a) for a in (p, *arrays)], [*lengths, 0, 0][:3]
    ours = partial(wg.jit(wg.value_and_grad(workload.loss)), p, *data)
    fixed = f"{FAST_FRONT} -DSIZES={','.join(map(str, lengths))}"
    builds = ("-ffp-contract=on", ""), (FAST_FRONT, FAST_BACK), (fixed, FAST_BACK)
    libraries = [build(wheel, MODELS / f"{name}.c", *flags) for flags in builds]
    rivals = [rival(library, arrays, lengths, flat(ours()[1])) for library in libraries]
    mine, *theirs = least_times([ours, *rivals], seconds)
    return mine, min(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wheel", type=Path, help="the folder where enzyme-ad is installed")
    parser.add_argument("--models", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--sizes", nargs="+", default=["small", "large"])
    parser.add_argument("--seconds", type=float, default=2.0, help="for each model and size")
    options = parser.parse_args()
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0), libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    header, rows = ["Model"], [[name] for name in (*options.models, "Geometric mean")]
    for size in options.sizes:
        header += [f"withgrad, {size}", "Enzyme", "Ratio"]
        times = [race(options.wheel.resolve(), n, size, options.seconds) for n in options.models]
        for row, (mine, theirs) in zip(rows, times):
            row += [duration(mine), duration(theirs), f"{theirs / mine:.2f}"]
        rows[-1] += ["", "", f"{statistics.geometric_mean(b / a for a, b in times):.2f}"]
    print(table(header, rows))


if __name__ == "__main__":
    main()
