"""Compares plain Python, eager and compiled runs of random programs.

Each fault is printed, shrunk, as an entry to add to tests/fuzz/regressions.toml.
"""

import argparse
import itertools
import os
import sys
import tempfile
import textwrap
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.fuzz.programs import program_from
from tests.fuzz.runner import Child, shrink


def fuzz(numbers, verdicts, most_shrunk):
    with Child() as judge:
        for number in numbers:
            program = program_from(number)
            verdict = judge(program.case)
            verdicts[number] = verdict
            if verdict.is_fault:
                print(f"# program {number}: {verdict.kind}", flush=True)
                if [v.kind for v in list(verdicts.values())].count(verdict.kind) <= most_shrunk:
                    case, verdict = shrink(program, verdict, judge)
                    detail = textwrap.indent(verdict.detail[:600], "# ")
                    print(f"{detail}\n{case.as_toml(f'program_{number}')}", flush=True)


def report(verdicts):
    groups = defaultdict(list)
    for number, verdict in sorted(verdicts.items()):
        groups[verdict.kind, "" if verdict.is_fault else verdict.detail[:80]].append(number)
    for (kind, reason), numbers in sorted(groups.items()):
        print(f"{len(numbers):7} {kind}, such as program {numbers[0]}. {reason}")


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many to run")
    parser.add_argument("--start", type=int, default=0, help="the number of the first")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run them in")
    parser.add_argument("--shrink", type=int, default=5, help="faults of each kind to shrink")
    parser.add_argument("--special", action="store_true", help="skip those at ordinary points")
    options = parser.parse_args()
    candidates = itertools.count(options.start)
    if options.special:
        candidates = (number for number in candidates if program_from(number).case.special)
    numbers, verdicts = iter(list(itertools.islice(candidates, options.programs))), {}
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
        # BLAS threads that spin between calls would slow the other jobs.
        os.environ.update(WITHGRAD_CACHE_DIR=cache, OPENBLAS_NUM_THREADS="1")
        jobs = [pool.submit(fuzz, numbers, verdicts, options.shrink) for _ in range(options.jobs)]
        try:
            for job in jobs:
                job.result()
        finally:
            report(verdicts)
            list(numbers)  # after Ctrl-C, leaves the jobs nothing more to take
    return any(verdict.is_fault for verdict in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
