"""One compilation of a function: its native code, and the generated Python that calls it."""

from __future__ import annotations

import functools
import gc
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from withgrad.backends.cpu import target
from withgrad.backends.cpu.program import Program
from withgrad.backends.cpu.scheduling.lowering import NeedsGuards
from withgrad.backends.cpu.scheduling.pipeline import lower
from withgrad.errors import CompileError, user_location
from withgrad.ir.callbacks import Callbacks
from withgrad.ir.effects import loop_writes, read_by, written_by
from withgrad.ir.nodes import Block, clone, walk
from withgrad.passes import pipeline
from withgrad.passes.ties.watch import NeedsProbes, notice_ties, resolve_ties
from withgrad.runtime.compiled import MISS
from withgrad.runtime.run import Run
from withgrad.runtime.ties import Resolver
from withgrad.staging.boundary.inputs import Inputs, RunUncompiled
from withgrad.staging.boundary.labelled import arrays_behind
from withgrad.staging.boundary.outputs import Outputs
from withgrad.staging.retries import Plan
from withgrad.staging.stage import compile_call

_RECURSION_LIMIT = 20_000
_SETBACKS = (NeedsGuards, NeedsProbes)
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation half done
    _release = _compiling.release
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_release, after_in_child=_release
    )


def _refuse_overlap(written: int, *arrays: np.ndarray) -> None:
    if any(np.shares_memory(arrays[k], other) for k in range(written) for other in arrays[k + 1 :]):
        raise CompileError(
            "the function writes to an array that shares memory with another of its inputs",
            "pass a copy of one of them",
            user_location(),
        )


def _remembered(program: Block) -> set[int | None]:
    """The arguments whose old contents matter. A second attempt just stores the others again."""
    return {
        buffer.attr.position
        for node in walk(program)
        if node.op != "store"
        for buffer in (*read_by(node), *written_by(node))
    }


class Variant:
    def __init__(self, function: Any, staged: Block, inputs: Inputs, outputs: Outputs) -> None:
        self.callbacks = Callbacks(staged)
        self.unwatched: Block | None = None  # kept until a tie first occurs
        self.differentiated = pipeline.differentiate(staged, self.watch_for_ties)
        positions = {buffer.attr.position for buffer in loop_writes(self.differentiated, {})}
        self.written = [a.path for a in inputs.arrays if a.buffer.attr.position in positions]
        source = "\n    ".join(["def call(args, kwargs):", *self.wrapper_lines(inputs, outputs)])
        # No cycle leads back here, so a dropped function gives up its native buffers at once.
        self.namespace: dict[str, Any] = dict(
            inputs.constants, MISS=MISS, SETBACKS=_SETBACKS, Run=Run, function=function,
            variant=weakref.proxy(self), refuse_overlap=_refuse_overlap,
        )  # fmt: skip
        self.build(guarded=False)
        exec(compile(source, f"{__file__} (generated)", "exec"), self.namespace)
        self.call = self.namespace.pop("call")
        self.seconds = 0.0

    def watch_for_ties(self, program: Block) -> None:
        self.unwatched = notice_ties(program)
        self.can_tie = self.unwatched is not None

    def build(self, guarded: bool) -> None:
        machine = target.host()
        self.guarded = guarded
        self.scheduled = lower(self.differentiated, guarded, machine.lanes)
        self.program = Program(self.scheduled, self.callbacks, machine, bool(self.written))
        self.namespace.update(program=self.program, quiet=Run(self.program))

    def wrapper_lines(self, inputs: Inputs, outputs: Outputs) -> Iterator[str]:
        written = [array for array in inputs.arrays if array.path in self.written]
        ops = {node.op for node in walk(self.differentiated)}
        yield "try:"
        yield from ("    " + line for line in inputs.checks)
        for path in outputs.changed:  # what was two containers may now be one
            yield from (
                f"    if {path} is {p}: return MISS" for p in inputs.container_paths if p != path
            )
        yield "except Exception: return MISS"
        expected = inputs.constant(b"".join(inputs.layouts.values()))
        yield f"if not program.matches({expected}, {', '.join(inputs.layouts)}): return MISS"
        if written:
            others = [array.path for array in inputs.arrays if array.path not in self.written]
            if inputs.foreign_paths:
                others.append(
                    f"*{inputs.constant(arrays_behind)}({', '.join(inputs.foreign_paths)})"
                )
            yield f"arrays = {len(written)}, {', '.join([*self.written, *others])}"
            yield "if program.may_overlap(*arrays): refuse_overlap(*arrays)"
        yield from outputs.before
        generators = f"[{', '.join(inputs.generators)}]"
        has_state = "call" in ops or inputs.generators
        yield (
            f"run = Run(program, [{', '.join(inputs.kept)}], {generators})"
            if has_state
            else "run = quiet"
        )
        arguments = ", ".join(inputs.arguments)
        remembered = _remembered(self.differentiated) if written else ()
        saves = [
            f"({a.passed}, {a.passed}.copy())"
            for a in written
            if a.buffer.attr.position in remembered
        ]
        saves += [f"({path}, {path}.bit_generator.state)" for path in inputs.generators]
        may_repeat = "vet" in ops or self.unwatched is not None
        yield f"saved = [{', '.join(saves)}]" if may_repeat else "saved = None"
        yield f"try: run.program.entry(run, {arguments})"
        yield f"except SETBACKS as setback: run = variant.again(setback, run, saved, {arguments})"
        yield "finally:"
        yield from [f"    {line}" for line in getattr(inputs, "cleanups", ())]
        yield from [f"    {a.path}[...] = {a.passed}" for a in written if a.passed != a.path] or [
            "    pass"
        ]
        yield from outputs.after

    def again(
        self, setback: Exception, run: Run, saved: list[tuple[Any, Any]], *arguments: Any
    ) -> Run:
        """Repeats a call that met a NaN or a tie, with code that can handle one from now on."""
        while True:
            with _compiler():
                self.rebuild_after(setback)
            for thing, state in saved:
                if isinstance(thing, np.ndarray):
                    thing[...] = state
                else:
                    thing.bit_generator.state = state
            done = max(run.effects, run.effects_done)
            run = Run(self.program, run.objects, run.generators.values())
            run.effects_done = done
            try:
                run.program.entry(run, *arguments)
                return run
            except _SETBACKS as another:
                setback = another
            except BaseException as error:
                error.__suppress_context__ = True
                raise

    def rebuild_after(self, setback: Exception) -> None:
        if isinstance(setback, NeedsGuards):
            if not self.guarded:
                self.build(guarded=True)
        elif self.unwatched is not None:
            build = functools.partial(_build_probe, self.callbacks)
            program = resolve_ties(clone(self.unwatched, {}), lambda probe: Resolver(probe, build))
            self.differentiated = pipeline.differentiate(program)
            self.build(self.guarded)
            self.unwatched = None

    def first_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.call(args, kwargs)
        if result is MISS:
            raise CompileError(
                "something that the function reads is different each time it is read",
                "pass it as an argument",
                user_location(),
            )
        return result


def _build_probe(callbacks: Callbacks, program: Block) -> Program:
    with _compiler():
        machine = target.host()
        return Program(
            lower(pipeline.differentiate(program), True, machine.lanes), callbacks, machine, False
        )


@contextmanager
def _compiler() -> Iterator[None]:
    with _compiling:
        limit, collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        gc.disable()  # scanning the many new nodes would take a third of the time
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()


def compile_variant(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    sizes: dict[str, set[int]],
    speculates: bool = True,
    flexible: bool = True,
) -> Variant | None:
    """Compiles a call. None if it involves values that uncompiled code is tracking."""

    def build(program: Block, inputs: Inputs, outputs: Outputs) -> Variant:
        return Variant(function, program, inputs, outputs)

    with _compiler():
        start = time.perf_counter()
        try:
            variant = compile_call(function, args, kwargs, sizes, Plan(speculates, flexible), build)
        except RunUncompiled:
            return None
        variant.seconds = time.perf_counter() - start
        return variant
