"""Every library function against the real one: small and large, compiled and eager, value and
gradient.

    python -m benchmarks.library sort median --sizes large --kinds compiled
    python -m benchmarks.library --results library.jsonl --page docs/benchmarks/library.md

Names are regular expressions. Each result is added to the `--results` file as it is found, and the
latest for each function counts, so a run can be interrupted and resumed with `--resume`.
"""

import argparse
import json
import re
import signal
import statistics
import textwrap
import time
import warnings
from pathlib import Path

import numpy as np

import withgrad as wg
from benchmarks.library_calls import arrays_of, describe, is_array, large_calls, run, samples
from benchmarks.timing import duration, hardware, table
from tests.library.check import _filled, _Slot
from withgrad.trees import leaves

SIZES = ("small", "large")
KINDS = ("compiled", "compiled-gradient", "eager", "eager-gradient")
LIMITS = {"compiled": 1.3, "compiled-gradient": 6.0}
OVERHEAD = 30e-6  # a view costs NumPy nothing at any size, so less than this is not counted
PATIENCE = 20  # seconds for one measurement, compiling included
MARKER = "<!-- The benchmark writes the rest of this page. -->"


def as_function(call):
    """The call as a function of a list of its arrays and floats, and that list."""
    inputs, before = [], [x.copy() for x in arrays_of(call)]

    def slot(x):
        if not (is_array(x) or isinstance(x, float)):
            return x
        inputs.append(x)
        return _Slot(len(inputs) - 1)

    template, function = call.mapped(slot), call.function
    args, keywords = template.args, template.keywords
    result = function(*call.args, **call.keywords)
    writes = not all(np.array_equal(x, old, True) for x, old in zip(arrays_of(call), before))
    for x, old in zip(arrays_of(call), before):
        if writes:
            x[...] = old

    def f(inputs):
        if writes:  # each call has to start from the same data
            inputs = [inputs[0].copy(), *inputs[1:]]
        named = {name: _filled(value, inputs) for name, value in keywords.items()}
        result = function(*_filled(args, inputs), **named)
        return inputs[0] if writes else result

    return (f, inputs) if all(map(_is_data, leaves(result))) else (None, None)


def _is_data(x):
    return x is None or isinstance(x, np.ndarray | np.generic | int | float | complex)


def _is_real(x):
    return np.asarray(x).dtype.kind == "f"


def _real_parts(result):
    if isinstance(result, tuple | list):
        return [part for item in result for part in _real_parts(item)]
    if np.iscomplexobj(result):
        return [result.real, result.imag]
    return [result] if result is not None and _is_real(result) else []


def contender(kind, f, inputs):
    """What to time; None if the call has no float to follow."""
    if kind == "compiled":
        compiled = wg.jit(f)
        return lambda: compiled(inputs)
    places = tuple([k for k, x in enumerate(inputs) if _is_real(x)])
    weights = [np.ones_like(part)[()] for part in _real_parts(f(inputs))]
    if not places or not weights:
        return None

    def forward(inputs):
        def of_floats(floats):
            given = [floats[places.index(k)] if k in places else x for k, x in enumerate(inputs)]
            return _real_parts(f(given))

        return wg.vjp(of_floats, [inputs[k] for k in places])

    def gradient(inputs, weights):
        return forward(inputs)[1](weights)

    if kind == "eager":
        return lambda: forward(inputs)
    chosen = wg.jit(gradient) if kind == "compiled-gradient" else gradient
    return lambda: chosen(inputs, weights)


def least_times(calls, clock, seconds=0.02):
    """Each call's least time, as they take turns."""
    best, spent, turns = [np.inf] * len(calls), 0.0, 0
    while turns < 3 or (spent < seconds and turns < 30):
        for k, call in enumerate(calls):
            start = clock()
            call()
            taken = clock() - start
            best[k], spent = min(best[k], taken), spent + taken
        turns += 1 if spent < 1 else 2
    return best


def _give_up(*_):
    raise TimeoutError


def measure(kind, f, inputs, clock):
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        ours = contender(kind, f, inputs)
        if ours is None:
            return None
        ours()
        calls = [lambda: f(inputs), ours]
        real, taken = least_times(calls, clock)
        if 1 < taken / real / LIMITS.get(kind, np.inf) < 2:  # near its limit, so look closer
            real, taken = least_times(calls, clock, 0.1)
        return {"real": real, "ours": taken}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"}
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def small_calls(calls):
    for call in calls:
        try:
            run(call)
        except Exception:
            continue
        return [call]
    return []


def sweep(patterns, sizes, kinds, clock, done):
    signal.signal(signal.SIGVTALRM, _give_up)
    for name, calls in samples().items():
        if patterns and not any(re.search(pattern, name) for pattern in patterns):
            continue
        for size in sizes:
            wanted = [kind for kind in kinds if (name, size, kind) not in done]
            chosen = wanted and (large_calls if size == "large" else small_calls)(calls)
            functions = [(describe(call), *as_function(call)) for call in chosen]
            for kind in wanted:
                found = [
                    dict(name=name, call=call, size=size, kind=kind, **times)
                    for call, f, inputs in functions
                    if f and (times := measure(kind, f, inputs, clock))
                ]
                if found:
                    yield (name, size, kind), found


def ratio(result):
    return result["ours"] / result["real"]


def line(result):
    start = f"{result['name']}({result['call']}), {result['kind']}"
    if "error" in result:
        return f"{start}: {result['error']}"
    return f"{start}: {ratio(result):.2f} x {duration(result['real'])}"


def over_the_limit(results, kind):
    """For each function, its worst large call, if that is over the limit."""
    worst = {}
    for result in sorted(results, key=ratio, reverse=True):
        is_over = result["ours"] > LIMITS[kind] * result["real"] + OVERHEAD
        if is_over and (result["size"], result["kind"]) == ("large", kind):
            worst.setdefault(result["name"], result)
    rows = [
        [f"`{name}({x['call']})`", duration(x["real"]), f"{ratio(x):.1f}"]
        for name, x in worst.items()
        if x["real"] > OVERHEAD
    ]
    text = table(["Call", "Real function", "Ratio"], rows)
    if views := sorted(name for name, x in worst.items() if x["real"] <= OVERHEAD):
        start = "So are these, where the real function gives a view or reads only a few elements"
        text += f"\n\n{listed(start, views)}"
    return text


def listed(start, names):
    return textwrap.fill(f"{start}: {', '.join(f'`{name}`' for name in names)}.", 100)


def report(results):
    timed, rows = [result for result in results if "error" not in result], []
    for size in SIZES:
        for kind in KINDS:
            found = [x for x in timed if (x["size"], x["kind"]) == (size, kind)]
            if ratios := [ratio(x) for x in found]:
                counts = len({x["name"] for x in found}), len(found)
                figures = np.quantile(ratios, [0.1, 0.5, 0.9])
                mean = statistics.geometric_mean(ratios)
                cells = [*map(str, counts), *[f"{x:.2f}" for x in (mean, *figures)]]
                rows.append([f"{size}, {kind.replace('-', ' ')}", *cells])
    header = ["", "Functions", "Calls", "Geometric mean", "10%", "Median", "90%"]
    failed = sorted({x["name"] for x in results if "error" in x})
    sections = [
        f"## All functions\n\nRatios to the real function's time, on {hardware()}.",
        table(header, rows),
        f"## Compiled calls over {LIMITS['compiled']} times the real function",
        over_the_limit(timed, "compiled"),
        f"## Compiled gradients over {LIMITS['compiled-gradient']:g} times the real function",
        over_the_limit(timed, "compiled-gradient"),
        "## Not timed",
        listed(f"Some call of these was refused, or took over {PATIENCE} s", failed),
    ]
    return "\n\n".join(sections) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=SIZES)
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=KINDS)
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; use one thread"
    )
    parser.add_argument("--results", type=Path, help="a file of results to add to")
    parser.add_argument("--resume", action="store_true", help="skip what that file already has")
    parser.add_argument("--page", type=Path, help="the page whose tables to rewrite")
    options = parser.parse_args()
    clock = time.thread_time if options.cpu_time else time.perf_counter
    results = {}  # by function, size and kind
    if options.results and options.results.exists():
        for found in map(json.loads, options.results.read_text().splitlines()):
            results[found[0]["name"], found[0]["size"], found[0]["kind"]] = found
    done = set(results) if options.resume else set()
    warnings.simplefilter("ignore")
    for key, found in sweep(options.names, options.sizes, options.kinds, clock, done):
        results[key] = found
        print(*map(line, found), sep="\n", flush=True)
        if options.results:
            with options.results.open("a") as file:
                print(json.dumps(found), file=file)
    if options.page:
        text = options.page.read_text().partition(MARKER)[0]
        tables = report([result for found in results.values() for result in found])
        options.page.write_text(f"{text}{MARKER}\n\n{tables}")


if __name__ == "__main__":
    main()
