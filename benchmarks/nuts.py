"""Effective samples a second of `wg.sample`, NumPyro and Stan, on eight models of posteriordb.

Each runs 4 chains of 1000 warm-up steps and 1000 draws in float64, from the same start. The time is
the wall's, with each side's chains in parallel, and without compiling. A rival has the better of a
diagonal and a dense metric. Stan needs the variable CMDSTAN to name a CmdStan folder.
"""

import argparse
import itertools
import json
import math
import statistics
import warnings
from pathlib import Path

import numpy as np

import withgrad as wg
from benchmarks import timing
from benchmarks.posteriors import plain, rivals
from withgrad.fit.diagnostics import diagnose
from withgrad.processors import thread_count

MODELS = sorted(path.stem for path in Path(plain.__file__).parent.glob("*.stan"))
FEWEST_RUNS, MOST_RUNS = 3, 11


def read(folder, name):
    """The data, and the reference's mean and sd by the name that withgrad gives each entry."""
    found = json.loads((folder / f"{name}.json").read_text())
    data = {k: np.array(v) if isinstance(v, list) else v for k, v in found["data"].items()}
    reference = {}
    for entry, summary in found["reference"].items():
        leaf, _, index = entry.rstrip("]").partition("[")
        reference[f"{leaf}[{int(index) - 1}]" if index else leaf] = summary["mean"], summary["sd"]
    return data, reference


def repeated(run, seconds):
    """The least bulk ESS, seconds, divergences and least tail ESS of a run from each seed."""
    runs = []
    while len(runs) < (MOST_RUNS if sum(run[1] for run in runs) < seconds else FEWEST_RUNS):
        draws, spent, divergences = run(len(runs))
        _, bulk, tail = diagnose(draws)
        runs.append((bulk.min(), spent, int(divergences), tail.min()))
    return runs


def rate(runs):
    return statistics.median(ess / seconds for ess, seconds, *_ in runs)


def measure(name, data, reference, seconds, workers):
    """Also the worst distance of any run's mean from the reference's, in standard deviations."""
    density, start, bounds, derived = getattr(plain, name)(**data)
    distances = []

    def run(seed):
        began = rivals.clock(workers)()
        posterior = wg.sample(density, start, bounds=bounds, rng=seed)
        spent = rivals.clock(workers)() - began
        means = dict(posterior.to_frame()["mean"])
        means |= dict(posterior.derive(derived).to_frame()["mean"]) if derived else {}
        distances.extend(abs(means[entry] - mean) / sd for entry, (mean, sd) in reference.items())
        return rivals.by_entry(posterior.draws, leading=2), spent, posterior.divergences

    wg.sample(density, start, bounds=bounds, draws=10, warmup=10, chains=1, rng=0)  # compiles
    return repeated(run, seconds), max(distances)


def measure_rival(rival, name, data, folder, seconds, workers):
    """Its runs with the better metric. Those that `folder` holds are not run again."""
    start, found = getattr(plain, name)(**data)[1], {}
    for metric in "diagonal", "dense":
        kept = folder / f"{name}.{rival}.{metric}{f'.wall{workers}' if workers else ''}.json"
        if not kept.exists():
            run = rivals.SAMPLERS[rival](name, data, start, metric == "dense", folder, workers)
            kept.write_text(json.dumps(repeated(run, seconds)))
        found[metric] = json.loads(kept.read_text())
    return max(found.items(), key=lambda item: rate(item[1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with MODEL.json: data and reference")
    parser.add_argument("--keep", type=Path, default=Path("build/nuts"), help="the rivals' folder")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--rivals", nargs="*", choices=rivals.SAMPLERS, default=[*rivals.SAMPLERS])
    parser.add_argument("--seconds", type=float, default=3, help="after which no new run begins")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu sums chains")
    options = parser.parse_args()
    workers = min(thread_count(), rivals.CHAINS) if options.clock == "wall" else None
    options.keep.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", wg.fit.FitWarning)

    rows, ratios = [], []
    for name in options.models:
        data, reference = read(options.data, name)
        runs, distance = measure(name, data, reference, options.seconds, workers)
        bulk, seconds, divergences, tail = np.median(runs, axis=0)
        row = [name, f"{distance:.3f}", f"{bulk:.0f}", f"{tail:.0f}", f"{divergences:g}"]
        row.append(timing.duration(seconds))
        theirs = [
            measure_rival(rival, name, data, options.keep, options.seconds, workers)
            for rival in options.rivals
        ]
        row += [f"{rate(runs):.0f}", *(f"{rate(own):.0f}, {metric}" for metric, own in theirs)]
        ratios.append(rate(runs) / max((rate(own) for _, own in theirs), default=math.nan))
        rows.append([*row, f"{ratios[-1]:.1f}x"])
    rates = [f"{sampler} ESS/s" for sampler in itertools.chain(["withgrad"], options.rivals)]
    header = ["model", "off by", "bulk ESS", "tail ESS", "divergent", "time", *rates, "ratio"]
    print(timing.table(header, rows))
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.1f}x, on {timing.hardware()}.")


if __name__ == "__main__":
    main()
