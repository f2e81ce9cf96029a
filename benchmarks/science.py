"""Race the compiled value and gradient of SciPy programs against experts' rewrites.

Each program has `loss`, `inputs(size, seed)`, a `TOLERANCE` and one rival: `jax_rewrite`,
`casadi_rewrite` or `by_hand`. Times are medians, and a ratio above 1 means that withgrad is faster.
"""

import argparse
import importlib
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import withgrad as wg
from benchmarks.timing import duration, empty_cache, fair_jax, jax_call, medians, table, timed
from withgrad.trees import leaves

SIZES = ["small", "large"]
NAMES = sorted(path.stem for path in (Path(__file__).parent / "science_programs").glob("*.py"))
HEADER = ["Program", "Size", "Error", "Allowed", "First call", "withgrad", "Rival", "Ratio"]


@dataclass
class Result:
    error: float
    tolerance: float
    first_call: float
    ours: float
    rival: float

    @property
    def ratio(self):
        return self.rival / self.ours

    def cells(self):
        times = map(duration, (self.first_call, self.ours, self.rival))
        return [f"{self.error:.0e}", f"{self.tolerance:.0e}", *times, f"{self.ratio:.2f}"]


def rival_of(program, p, data):
    if hasattr(program, "by_hand"):
        return partial(program.by_hand, p, *data)
    if hasattr(program, "casadi_rewrite"):
        return program.casadi_rewrite(p, *data)
    return jax_call(fair_jax().value_and_grad(program.jax_rewrite()), p, *data)


def disagreement(result, expected):
    """The largest error in any leaf, as a share of that leaf's largest entry."""
    pairs = zip(leaves(result), map(np.asarray, leaves(expected)), strict=True)
    return np.max([np.max(abs(ours - theirs)) / np.max(abs(theirs)) for ours, theirs in pairs])


def measure(name, size, checks_eager):
    program = importlib.import_module(f"benchmarks.science_programs.{name}")
    p, data = program.inputs(size, 0)
    both = wg.value_and_grad(program.loss)
    ours = partial(wg.jit(both), p, *data)
    with empty_cache():
        first_call, result = timed(ours)
    rival = rival_of(program, p, data)
    results = [result, both(p, *data)] if checks_eager else [result]
    error = np.max([disagreement(found, rival()) for found in results])
    return Result(error, program.TOLERANCE, first_call, *medians(ours, rival))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; the default is all")
    parser.add_argument("--size", choices=SIZES, help="run only this size")
    parser.add_argument("--eager", action="store_true", help="also check the uncompiled result")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no program is called {unknown.pop()}")

    rows, all_agree = [], True
    for size in [options.size] if options.size else SIZES:
        ratios = []
        for name in options.names or NAMES:
            try:
                result = measure(name, size, options.eager)
            except Exception as error:  # one broken program should not hide the other figures
                print(f"{name}, {size}: {type(error).__name__}: {error}", file=sys.stderr)
                rows.append([name, size, "failed", *[""] * 5])
                all_agree = False
                continue
            rows.append([name, size, *result.cells()])
            ratios.append(result.ratio)
            all_agree &= bool(result.error <= result.tolerance)
        if len(ratios) == len(options.names or NAMES):
            mean = statistics.geometric_mean(ratios)
            rows.append(["Geometric mean", size, *[""] * 5, f"{mean:.2f}"])
    print(table(HEADER, rows))
    if not all_agree:
        sys.exit("Some programs failed, or disagree with their rivals.")


if __name__ == "__main__":
    main()
