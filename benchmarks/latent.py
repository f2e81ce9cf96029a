"""Random effects against TMB: `python -m benchmarks.latent [small] [large] [NAME ...]`.

Each file in `latent_models` has `joint(p, **data)`, a negative log joint density; `RANDOM`;
`BOUNDS`; `inputs(size, seed)`; and `TMB`, the same density in C++. See `tmb.py` for `TMB_ENV`.

The first fit compiles, on other data. The fit that is timed starts from nothing else: it finds the
pattern, analyses it, and gives every error. With `--again`, it reuses the pattern of a fit to the
same data. `--cpu` compares processor time, `--afresh` runs TMB again, and `--scaling` times the
volatility model at three lengths. `--further` takes the models in that folder instead.
"""

import gc
import os
import runpy
import sys
import time
import tracemalloc

import numpy as np

import withgrad as wg
from benchmarks import tmb
from withgrad.sparsity.structure import PatternSite

MODELS = sorted((tmb.FOLDER / ("further" if "--further" in sys.argv else "")).glob("*.py"))
CLOCK = "cpu" if "--cpu" in sys.argv else "wall"


def forget_patterns():
    for site in gc.get_objects():
        if isinstance(site, PatternSite):
            site.latest = None


def timed_fit(model, start, data):
    clock = time.process_time if CLOCK == "cpu" else time.perf_counter
    before = clock()
    fit = wg.minimize(
        model["joint"], start, tuple(data.values()), model["BOUNDS"], random=model["RANDOM"]
    )
    assert fit.converged, fit.message
    return clock() - before, fit


def misfits(fit, rival):
    """In the value; in estimates and modes, by standard errors; in those errors, in per cent."""
    ours, errors, theirs, their_errors = (
        np.concatenate([np.ravel(tree[name]) for name in fit.params])
        for tree in (fit.params, fit.std_errors, rival["params"], rival["std_errors"])
    )
    return (
        fit.value - rival["value"],
        np.max(np.abs(ours - theirs) / their_errors),
        100 * np.max(np.abs(errors / their_errors - 1)),
    )


def race(path, size):
    model = runpy.run_path(path)
    first, _ = timed_fit(model, *model["inputs"](size, 0))
    start, data = model["inputs"](size, 1)
    times, turns = [], 5 if size == "small" else 1
    for _ in range(turns):
        if "--again" not in sys.argv:
            forget_patterns()
        seconds, fit = timed_fit(model, start, data)
        times.append(seconds)
    seconds = float(np.median(times))
    row = f"{path.stem:22} {size:6} {first - seconds:8.2f} {seconds:8.3f} {fit.evaluations:6}"
    if "TMB_ENV" not in os.environ:
        print(row, flush=True)
        return np.nan
    rival = tmb.fit(path, start, data, turns, "--afresh" in sys.argv)
    value, estimates, errors = misfits(fit, rival)
    row += f" {rival[CLOCK]:7.2f} {rival[CLOCK] / seconds:6.1f}"
    print(f"{row} {value:9.1e} {estimates:9.4f} {errors:8.3f}", flush=True)
    assert abs(value) < 1e-6 * abs(fit.value) and estimates < 0.1 and errors < 2
    return rival[CLOCK] / seconds


def scaling():
    for n in 10_000, 100_000, 1_000_000:
        # Afresh, so that it is compiled for this length.
        model = runpy.run_path(tmb.FOLDER / "stochastic_volatility.py")
        start, data = model["inputs"](n, 1)
        timed_fit(model, start, data)
        forget_patterns()
        seconds, fit = timed_fit(model, start, data)
        forget_patterns()
        tracemalloc.start()
        timed_fit(model, start, data)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{n:9,} states {seconds:7.3f} s {peak:7.1f} MiB {fit.evaluations} evaluations")


def main(words):
    paths = [path for path in MODELS if path.stem in words] or MODELS
    print(f"{'':29}  compile  seconds  evals     TMB  ratio     value estimates errors %")
    for size in [size for size in ("small", "large") if size in words] or ["small", "large"]:
        ratios = [race(path, size) for path in paths]
        print(f"geometric mean, {size}: {np.exp(np.mean(np.log(ratios))):.1f}")


if __name__ == "__main__":
    scaling() if "--scaling" in sys.argv else main(sys.argv[1:])
