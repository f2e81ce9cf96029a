"""Time compiling programs of two sizes, one four times the other: the ratio should be near 4."""

import argparse
import importlib.util
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np

import withgrad as wg
from benchmarks.timing import duration, empty_cache, table
from withgrad.backends.cpu import target
from withgrad.passes import pipeline

RNG = np.random.default_rng(0)
STEPS = [
    "a = a + 0.{k}1 * np.sin(b)",
    "b = b * 0.9{k} - a * c",
    "c = np.tanh(c + a * 0.{k}3)",
]


def function(lines):
    return "def f(x):\n" + "".join(f"    {line}\n" for line in lines)


def steps(count, forms=STEPS):
    return [forms[k % len(forms)].format(k=k) for k in range(count)]


def chain(lines, x):
    return function(["a, b, c = x, x * 0.5, x * x", *lines, "return np.sum(a + b + c)"]), x


def scalars(size):
    return chain(steps(size), 0.3)


def arithmetic(size):
    forms = ["a = a * 0.9{k} + b * c", "b = b - 0.0{k} * a * a", "c = c / (1.{k} + b * b)"]
    return chain(steps(size, forms), 0.3)


def equations(size):
    """Each statement reads a few inputs and writes one output, as generated code does."""
    lines = [
        f"y[{k}] = x[{k}] * x[{(7 * k + 1) % size}] - np.exp(-x[{k // 2}])" for k in range(size)
    ]
    return function([f"y = np.zeros({size})", *lines, "return y @ y"]), RNG.uniform(size=size)


def terms(size):
    lines = [f"total += (x[{k % 10}] * {k + 1}.5 - x[{k % 7}]) ** 2" for k in range(size)]
    return function(["total = 0.0", *lines, "return total"]), RNG.uniform(size=10)


def checked(size):
    """Python's own floats and ints, whose divisions and indices each need a check."""
    lines = steps(size // 4, ["a = a * 0.5 + x[int(abs(a) * {k}) % 10] / (1.0 + float(a) ** 2)"])
    return function(["a = 0.1", *lines, "return a"]), RNG.uniform(size=10)


def tiny_arrays(size):
    return chain(steps(size // 2), RNG.uniform(size=3))


def small_arrays(size):
    return chain(steps(size), RNG.uniform(size=10))


def large_arrays(size):
    return chain(steps(size), RNG.uniform(size=20_000))


def reductions(size):
    forms = ["a = a - 0.0{k} * np.mean(b)", "b = b * 0.9{k} + a[::-1] * c", "c = c / (1 + a @ a)"]
    return chain(steps(size // 4, forms), RNG.uniform(size=50))


def branches(size):
    forms = [*STEPS, "if a > 0.{k}: b = np.exp(-b * b)", "c = c * a if b < c else c - 0.{k}"]
    return chain(steps(size, forms), 0.3)


def in_a_recurrence(size):
    return chain(["for _ in range(50):", *["    " + line for line in steps(size)]], 0.3)


def in_a_row_loop(size):
    body = ["a, b, c = v, v * 0.5, v * v", *steps(size), "total += a + b + c"]
    lines = ["total = 0.0", "for v in x:", *["    " + line for line in body], "return total"]
    return function(lines), RNG.uniform(size=500)


def calls(size):
    """A tree of calls, with about `size` leaves."""
    depth = size.bit_length() - 1
    source = "def g0(x):\n    return np.sin(x) * 0.9 + 0.1\n"
    for k in range(1, depth + 1):
        source += f"def g{k}(x):\n    return g{k - 1}(x) + 0.5 * g{k - 1}(x * 0.{k}7)\n"
    return source + function([f"return g{depth}(x)"]), 0.3


def dictionary(size):
    x = {f"w{k}": RNG.normal(size=20) for k in range(size // 4)}
    return function(["return sum(np.sum(np.tanh(w) ** 2) for w in x.values())"]), x


def tiny_dictionary(size):
    x = {f"w{k}": RNG.normal(size=3) for k in range(size // 4)}
    return function(["return sum(np.sum(np.sin(w) * w) for w in x.values())"]), x


def ragged_dictionary(size):
    x = {f"w{k}": RNG.normal(size=(2 + k % 7, 5 + k % 11)) for k in range(size // 4)}
    lines = ["total = 0.0", "for k in x:", "    total += np.sum(x[k] ** 2)", "return total"]
    return function(lines), x


def layers(size):
    x = {f"w{k}": RNG.normal(size=(8, 8)) for k in range(size // 4)}
    lines = ["h = np.ones(8)", "for w in x.values():", "    h = np.tanh(w @ h)", "return h @ h"]
    return function(lines), x


def layers_in_a_row_loop(size):
    x = {f"w{k}": RNG.normal(size=(16, 16) if k % 2 else 16) for k in range(size // 4)}
    body = ["for w in x.values():", "    h = np.tanh(w @ h if w.ndim == 2 else w + h)"]
    body = ["h = np.full(16, row / 1000)", *body, "total += h @ h"]
    lines = ["total = 0.0", "for row in range(1000):", *["    " + line for line in body]]
    return function([*lines, "return total"]), x


def descent(size):
    """A loop that updates each array of a dict."""
    x = {f"w{k}": RNG.normal(size=5 + k % 30) for k in range(size // 8)}
    step = "    x = {k: w - 0.1 * np.sin(w) for k, w in x.items()}"
    return function(["for _ in range(20):", step, "return sum(w @ w for w in x.values())"]), x


SHAPES = {
    shape.__name__: shape
    for shape in (
        *(scalars, arithmetic, equations, terms, tiny_arrays, small_arrays, large_arrays),
        *(reductions, branches, in_a_recurrence, in_a_row_loop, calls),
        *(
            dictionary,
            tiny_dictionary,
            checked,
            ragged_dictionary,
            layers,
            layers_in_a_row_loop,
            descent,
        ),
    )
}


def load(source, folder):
    path = Path(tempfile.mkdtemp(dir=folder), "program.py")
    path.write_text("import numpy as np\n" + source)
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


def first_call(f, x):
    """The processor seconds of a first call, by the phase that spent them."""
    spent, last = defaultdict(float), time.process_time()

    def note(phase, program=None):
        nonlocal last
        spent[phase], last = spent[phase] + time.process_time() - last, time.process_time()

    def machine_code(*args, real=target.machine_code):
        note("text")
        code = real(*args)
        note("LLVM")
        return code

    with empty_cache(), mock.patch.object(pipeline, "observers", [note]):
        with mock.patch.object(target, "machine_code", machine_code):
            wg.jit(f)(x)
    note("run")
    return spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=", ".join(SHAPES))
    parser.add_argument("--size", type=int, default=600, help="statements in the smaller program")
    parser.add_argument("--only", choices=["value", "gradient"])
    parser.add_argument("--phases", action="store_true", help="show the slowest phases too")
    parser.add_argument("--repeats", type=int, default=1, help="of which the quickest counts")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        source, x = small_arrays(3)
        first_call(wg.grad(load(source, folder)), x)  # loads the compiler
        for name in options.shapes or SHAPES:
            for mode in [options.only] if options.only else ["value", "gradient"]:
                runs = []
                for size in (options.size, 4 * options.size) * options.repeats:
                    source, x = SHAPES[name](size)
                    f = load(source, folder)
                    runs.append(first_call(f if mode == "value" else wg.value_and_grad(f), x))
                runs = [min(runs[k::2], key=lambda run: sum(run.values())) for k in (0, 1)]
                small, large = (sum(run.values()) for run in runs)
                row = [f"{name}, {mode}", duration(small), duration(large), f"{large / small:.1f}"]
                slowest = sorted(runs[1], key=runs[1].get, reverse=True)[: 3 * options.phases]
                rows.append(row + [f"{p} {runs[0][p]:.2f}, {runs[1][p]:.2f}" for p in slowest])
    header = ["Program", "Smaller", "Larger", "Ratio", *["Phase"] * 3 * options.phases]
    print(table(header, rows))


if __name__ == "__main__":
    main()
