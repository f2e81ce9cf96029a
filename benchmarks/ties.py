"""What watching for ties costs each model's compiled gradient, and one with many harmless ties."""

import argparse
import statistics
import time
from functools import partial
from unittest import mock

import numpy as np

import withgrad as wg
from benchmarks import catalogue
from benchmarks.timing import duration, table
from withgrad.runtime import variant


def clipped_store(p, rain, flow):
    store = error = 0.0
    for t in range(len(rain)):
        store = max(store + rain[t] - p["loss"], 0.0)
        out = p["rate"] * store**1.5 if store > 0 else 0.0
        store -= min(out, store)
        error += (out - flow[t]) ** 2
    return error


def problems(names):
    for name in names:
        model = catalogue.load(name)
        for size in "small", "large":
            yield f"{name}, {size}", model.loss, *model.inputs(size, 0)
    rng = np.random.default_rng(0)
    rain = rng.exponential(5, 10_000) * (rng.random(10_000) < 0.3)
    yield "clipped store", clipped_store, {"loss": 1.5, "rate": 0.1}, (rain, rng.random(10_000))


def least_times(calls, seconds=0.6):
    """Processor time, in alternating bursts."""
    best, repeats, end = [np.inf] * len(calls), 1, time.process_time() + seconds
    while time.process_time() < end:
        for k, call in enumerate(calls):
            start = time.process_time()
            for _ in range(repeats):
                call()
            best[k] = min(best[k], (time.process_time() - start) / repeats)
        repeats = max(1, int(0.005 / best[0]))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    rows, ratios = [], []
    for name, loss, p, data in problems(catalogue.chosen(parser, parser.parse_args().models)):
        watched, blind = (wg.jit(wg.value_and_grad(loss)) for _ in range(2))
        watched(p, *data)
        (compiled,) = watched.variants
        if not compiled.can_tie:
            rows.append([name, "", "", "no tie is possible"])
            ratios.append(1.0)
            continue
        with mock.patch.object(variant, "notice_ties", lambda program: None):
            blind(p, *data)
        times = least_times([partial(f, p, *data) for f in (blind, watched)])
        ratios.append(times[1] / times[0])
        rows.append([name, *map(duration, times), f"{ratios[-1]:.3f}"])
    mean = ["Geometric mean of the models", "", "", f"{statistics.geometric_mean(ratios[:-1]):.3f}"]
    print(table(["Model", "Unwatched", "Watched", "Ratio"], [*rows, mean]))


if __name__ == "__main__":
    main()
