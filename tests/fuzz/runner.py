"""Judges cases in a child process, so that a crash or a hang is a verdict, and shrinks faults."""

import faulthandler
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.fuzz.compare import Verdict, judge
from withgrad.ir.text import verify
from withgrad.passes import pipeline

PATIENCE = 120  # seconds
MOST_SHRINKING_TRIES = 400


def _verify_every_pass():
    pipeline.observers.append(lambda name, program: verify(program))


def _judge_or_die(case):
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        return judge(case)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Child:
    """Call it with a case. Use it in a `with` block."""

    pool = None

    def __call__(self, case):
        if self.pool is None:
            context = multiprocessing.get_context("spawn")
            self.pool = ProcessPoolExecutor(1, context, _verify_every_pass)
        try:
            return self.pool.submit(_judge_or_die, case).result()
        except BrokenProcessPool:
            self.__exit__()
            return Verdict("crash or hang")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.pool is not None:
            self.pool.shutdown()
        self.pool = None


def shrink(program, verdict, judge_case):
    """The smallest case found with the same kind of fault, and its verdict."""
    tried = {repr(program.case)}
    while True:
        for candidate in program.smaller():
            if repr(candidate.case) not in tried and len(tried) < MOST_SHRINKING_TRIES:
                tried.add(repr(candidate.case))
                found = judge_case(candidate.case)
                if found.kind == verdict.kind:
                    program, verdict = candidate, found
                    break
        else:
            return program.case, verdict
