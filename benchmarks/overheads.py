"""Measure what surrounds a compiled gradient: start-up, calls, second derivatives and scaling."""

import argparse
import contextlib
import multiprocessing
import re
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import optree

import withgrad as wg
from benchmarks import catalogue
from benchmarks.timing import duration, empty_cache, hardware, medians, table, timed

GROWTH = 10
# Positions, among a model's data, of the arrays that have one entry per row or step.
ROW_ARRAYS = {
    "autoencoder_rows": [0, 1],
    "discrete_choice": [0, 1, 2, 3, 4],
    "extended_kalman": [0, 1],
    "garch": [0],
    "gaussian_process": [0, 1],
    "gmm": [0],
    "heat": [1],
    "hmm": [0],
    "holt_winters": [0],
    "kalman": [0],
    "logistic_glmm": [0, 1, 2, 3],
    "lstm": [2],
    "mlp_rows": [0, 1],
    "mlp_wide": [0, 1],
    "ode_rk4": [1],
    "option_paths": [0],
    "survival": [0, 1, 2, 3, 4, 5],
    "wave": [0, 2],
}
TIME_GRIDS = {"ode_rk4": 0, "spring_mesh": 4}
WORK_EXPONENTS = {"gaussian_process": 3, "pair_potential": 2}


def in_fresh_process(function, *args):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def compiled_gradient(name):
    return wg.jit(wg.value_and_grad(catalogue.load(name).loss))


def import_time(_names):
    """Time that `import withgrad` adds to NumPy's"""
    program = "import numpy, time; t = time.perf_counter(); import withgrad; "
    program += "print(time.perf_counter() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5)]
    return duration(statistics.median(times))


def first_call_seconds(name):
    p, data = catalogue.load(name).inputs("small", 0)
    return timed(lambda: compiled_gradient(name)(p, *data))[0]


def first_calls(names):
    """First call on the small size, in a new process"""
    times = {}
    for name in names:
        with empty_cache():  # the first process fills it for the second
            times[name] = [in_fresh_process(first_call_seconds, name) for _ in range(2)]
    times["Median"] = [statistics.median(column) for column in zip(*times.values())]
    rows = [[name, *map(duration, pair)] for name, pair in times.items()]
    return table(["Model", "Empty cache", "Cached"], rows)


def first_entries(p):
    return p["a"][0] + p["b"][0] + p["c"][0] + p["d"][0] + p["e"][0] + p["f"][0]


def call_overhead(_names):
    """A call that does next to no work on a dict of six small arrays"""
    p = {name: np.ones(4) for name in "abcdef"}
    functions = {"Value": first_entries, "Value and gradient": wg.value_and_grad(first_entries)}
    times = medians(*(partial(wg.jit(function), p) for function in functions.values()))
    return table(["Result", "Time"], [[name, duration(t)] for name, t in zip(functions, times)])


def new_lengths(_names):
    """First calls on 20 lengths of data, of which any over 10 ms counts as a compile"""
    rows = []
    for name in ["garch", "logistic_glmm", "mlp_rows"]:
        p, data = catalogue.load(name).inputs("small", 0)
        with empty_cache():
            gradient = compiled_gradient(name)
            shortened = [[array[:n] for array in data] for n in range(80, 100)]
            times = [timed(partial(gradient, p, *arrays))[0] for arrays in shortened]
        rows.append([name, str(sum(t > 0.01 for t in times)), duration(statistics.median(times))])
    return table(["Model", "Compiles", "Median call"], rows)


def hessian_product_row(name):
    model = catalogue.load(name)
    p, data = model.inputs("small", 0)
    direction = optree.tree_map(lambda leaf: 0 * leaf + 1.0, p)

    def loss(p):
        return model.loss(p, *data)

    gradient, product = medians(
        partial(wg.jit(wg.grad(loss)), p), partial(wg.jit(wg.hvp(loss)), p, direction)
    )
    return [name, duration(gradient), duration(product), f"{product / gradient:.2f}"]


def hessian_products(names):
    """Hessian-vector products on the small size"""
    return table(["Model", "Gradient", "Product", "Ratio"], list(map(hessian_product_row, names)))


def enlarged(name, p, data):
    """The same problem with GROWTH times the rows or steps."""
    data = list(data)
    if name == "pair_potential":  # a row of copies of the box, inside a larger one
        box, cutoff = data
        return np.concatenate([p + [k * box, 0, 0] for k in range(GROWTH)]), [GROWTH * box, cutoff]
    for position in ROW_ARRAYS.get(name, []):
        data[position] = np.concatenate([data[position]] * GROWTH)
    if name in TIME_GRIDS:
        times = data[TIME_GRIDS[name]]
        data[TIME_GRIDS[name]] = np.linspace(times[0], times[-1], GROWTH * len(times))
    return p, data


def peak_megabytes(call):
    """How far a call raises resident memory. Only Linux can tell; elsewhere this is NaN."""

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from the present size
        before = peak()
        call()
        return peak() - before
    return float("nan")


def time_and_memory(name, enlarge):
    model, gradient = catalogue.load(name), compiled_gradient(name)
    p, data = model.inputs("small", 0)
    gradient(p, *data)  # loading the compiler is not part of the gradient's memory
    p, data = model.inputs("large", 0)
    if enlarge:
        p, data = enlarged(name, p, data)
    call = partial(gradient, p, *data)
    memory = peak_megabytes(call)
    return medians(call, bursts=3)[0], memory


def scaling(names):
    """Ten times the rows or steps of the large size"""
    rows = []
    for name in names:
        if name not in {*ROW_ARRAYS, *TIME_GRIDS, *WORK_EXPONENTS}:
            raise LookupError(f"add {name} to ROW_ARRAYS, so that its data can be enlarged")
        seconds, memory = in_fresh_process(time_and_memory, name, False)
        more_seconds, more_memory = in_fresh_process(time_and_memory, name, True)
        growth = [f"{GROWTH ** WORK_EXPONENTS.get(name, 1)}x", f"{more_seconds / seconds:.1f}x"]
        rows.append([name, duration(seconds), *growth, f"{memory:.0f} MB", f"{more_memory:.0f} MB"])
    header = ["Model", "Time", "Work grows", "Time grows", "Memory", "Memory, enlarged"]
    return table(header, rows)


SECTIONS = {
    "import": import_time,
    "first-call": first_calls,
    "call": call_overhead,
    "lengths": new_lengths,
    "hvp": hessian_products,
    "scaling": scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models to run; the default is all")
    parser.add_argument("--only", choices=SECTIONS, action="append", help="run just this section")
    options = parser.parse_args()
    names = catalogue.chosen(parser, options.names)
    print(f"Measured on {hardware()}.")
    for key in options.only or SECTIONS:
        section = SECTIONS[key]
        print(f"\n## {section.__doc__}\n", flush=True)
        print(section(names), flush=True)


if __name__ == "__main__":
    main()
