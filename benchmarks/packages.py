"""Values and gradients of functions called straight from other packages, against plain Python.

    python run.py bench packages [--all] [--mode eager|jit] [--verbose] [NAME ...]

It runs the first batch, or with `--all` every batch. A name selects from those the batches or
programs that contain it. `run.py` installs the packages in an environment of their own.
"""

import argparse
import collections
import importlib
import os
import re
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import numpy as np

import withgrad as wg

OUTCOMES = ("right", "refused", "error", "WRONG", "timeout", "skipped")
SECONDS = 60  # of the processor's time
TOLERANCE = 1e-5  # of a gradient; a program may set its own, as f.tolerance
VALUE_TOLERANCE = 1e-8
STEPS = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7)


class Reference:
    """The value of f at x in plain Python, and its slopes by central differences."""

    def __init__(self, f, x):
        self.x = x
        self.tolerance = getattr(f, "tolerance", TOLERANCE)
        self.value_tolerance = getattr(f, "tolerance", VALUE_TOLERANCE)
        self.value = float(f(x.copy()))
        if not np.isfinite(self.value) or float(f(x.copy())) != self.value:
            raise ArithmeticError("the value is not finite, or not repeatable")

        axes = np.eye(x.size) if x.size <= 12 else np.random.default_rng(1).normal(size=(4, x.size))
        self.directions = axes * np.where(x == 0, 1.0, np.abs(x)).ravel()
        table = np.array([self.differences(f, d.reshape(x.shape)) for d in self.directions])

        # A difference is trusted if it agrees closely with that of the step before.
        self.slopes = table[:, 1:]
        size = np.abs(np.nanmedian(table, axis=1, keepdims=True))
        self.scale = size + 1e-3 * size.max()
        gaps = np.nan_to_num(np.abs(np.diff(table)) / self.scale, nan=np.inf)
        self.trusted = gaps < self.tolerance / 10
        self.spread = gaps.min(axis=1).max()
        if not self.trusted.any(axis=1).all():
            raise ArithmeticError(f"differences at two step sizes disagree by {self.spread:.0e}")

    def differences(self, f, direction):
        return [
            float(f(self.x + h * direction) - f(self.x - h * direction)) / (2 * h) for h in STEPS
        ]

    def error(self, gradient):
        """How far a gradient is from the nearest trusted difference, in the worst direction."""
        if np.shape(gradient) != self.x.shape:
            return np.inf
        errors = np.abs(self.directions @ np.reshape(gradient, (-1, 1)) - self.slopes) / self.scale
        return np.where(self.trusted, errors, np.inf).min(axis=1).max()


def describe(error):
    """An exception and its notes, on one line."""
    if "--verbose" in sys.argv:
        traceback.print_exception(error)
    text = " ".join([str(error), *getattr(error, "__notes__", [])])
    return f"{type(error).__name__}: {' '.join(text.split())}"


def is_refusal(error, text):
    named = re.search(r"\bwithgrad(?![-/]|\.\w)", text)  # not merely in a path or a class's name
    return isinstance(error, wg.CompileError) or bool(
        named and isinstance(error, TypeError | ValueError)
    )


def limit_time():
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    signal.alarm(10 * SECONDS)  # for a program that only waits


def attempts(program, modes):
    """The outcome of one program in each mode, and a note on it."""
    try:
        f, x0 = program()
        x1 = x0 * (1 + 0.02 * np.cos(np.arange(x0.size)).reshape(x0.shape))
        references = [Reference(f, x0), Reference(f, x1)]
    except Exception as error:
        yield from [("skipped", f"in plain Python: {describe(error)}")] * len(modes)
        return
    for mode in modes:
        limit_time()
        yield attempt(f, references, mode)


def attempt(f, references, mode):
    both = wg.value_and_grad(f) if mode == "eager" else wg.jit(wg.value_and_grad(f))
    seconds, errors = [], []
    for call, reference in enumerate(references, 1):
        start = time.process_time()
        try:
            value, gradient = both(reference.x.copy())
        except Exception as error:
            text = describe(error)
            return "refused" if is_refusal(error, text) else "error", f"call={call} {text[:500]}"
        seconds.append(time.process_time() - start)
        errors.append(reference.error(gradient))
        same_value = np.isclose(value, reference.value, rtol=reference.value_tolerance, atol=0)
        if not (same_value and errors[-1] < reference.tolerance):
            return "WRONG", (
                f"call={call} value={value} expected={reference.value} error={errors[-1]:.1e} "
                f"spread={reference.spread:.0e} gradient={np.ravel(gradient)[:6].tolist()}"
            )
    return "right", f"first={seconds[0]:.2f}s error={max(errors):.0e}"


def in_child(program, modes):
    """Run `attempts` in a process of its own, so that a crash or a hang costs one program."""
    read, write = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            limit_time()
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # some packages print
            for outcome, note in attempts(program, modes):
                os.write(write, f"{outcome}\t{note}\n".encode())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(write)
    with os.fdopen(read) as pipe:
        answers = [line.split("\t", 1) for line in pipe.read().splitlines()]
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    is_late = -code in (signal.SIGPROF, signal.SIGALRM)
    ending = ("timeout", f"after {SECONDS} s") if is_late else ("error", f"exit code {code}")
    return answers + [ending] * (len(modes) - len(answers))


def programs(batch):
    module = importlib.import_module(f"benchmarks.package_programs.{batch}")
    own = {k: v for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__}
    return {name: program for name, program in own.items() if not name.startswith("_")}


def main():
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--mode", choices=("eager", "jit"))
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    os.environ.setdefault("MPLBACKEND", "agg")
    warnings.simplefilter("ignore")

    modes = [options.mode] if options.mode else ["eager", "jit"]
    batches = sorted(Path(__file__).with_name("package_programs").glob("batch_*.py"))
    has_run = False
    for path in batches if options.all else batches[:1]:
        counts = {mode: collections.Counter() for mode in modes}
        for name, program in programs(path.stem).items():
            if not options.names or any(part in f"{path.stem} {name}" for part in options.names):
                for mode, (outcome, note) in zip(modes, in_child(program, modes)):
                    counts[mode][outcome] += 1
                    print(f"{name:30}{mode:6}{outcome:8}{note}", flush=True)
        for mode, count in counts.items():
            if count:
                has_run = True
                tally = ", ".join(f"{count[kind]} {kind}" for kind in OUTCOMES)
                print(f"{path.stem}, {mode}: {count.total()} programs, {tally}", flush=True)
    if not has_run:
        parser.error("no program has such a name; those after the first batch need --all")


if __name__ == "__main__":
    main()
