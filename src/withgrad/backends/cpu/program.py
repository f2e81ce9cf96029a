"""A program loaded as machine code, and the Python side of its calls back."""

from __future__ import annotations

import traceback
from typing import Any

import numpy as np

from withgrad.backends.cpu import functions, layouts, target
from withgrad.backends.cpu.library import Library
from withgrad.backends.cpu.threads import load_handoff, run_chunks
from withgrad.ir.callbacks import Callbacks
from withgrad.ir.nodes import BOOL, BUFFER, Block, Node, type_of


class _Site:
    """One place where native code calls back."""

    def __init__(self, node: Node, callbacks: Callbacks) -> None:
        self.op, self.location = node.op, node.location
        if node.op != "loop":
            self.action = callbacks[node.attr if node.op == "check" else node.attr.function]
        args = node.args[1:] if node.op == "check" else node.args
        self.kinds = [
            (a.attr.dtype, len(a.args)) if type_of(a) is BUFFER else type_of(a) for a in args
        ]

    def decode(self, words: tuple[Any, ...]) -> list[Any]:
        values, position = [], 0
        for kind in self.kinds:
            word, position = words[position], position + 1
            if type(kind) is tuple:
                word = np.ndarray(words[position : position + kind[1]], kind[0], word)
                position += kind[1]
            values.append(bool(word) if kind is BOOL else word)
        return values


class Program:
    """Call it as `entry(run, *arguments)`, where `run(site, *words)` leads to `serve`."""

    def __init__(
        self, program: Block, callbacks: Callbacks, machine: target.Target, writes_arguments: bool
    ) -> None:
        text = functions.write_module(program, machine.lanes, writes_arguments)
        exports = [functions.ENTRY, layouts.MATCHES, *[layouts.MAY_OVERLAP] * writes_arguments]
        library = Library(text, machine, exports, functions.RELEASE)
        if writes_arguments:
            self.may_overlap = library.function(layouts.MAY_OVERLAP)
        self.from_cache = library.from_cache
        self.entry = library.function(functions.ENTRY)
        self.matches = library.function(layouts.MATCHES)
        self.sites = [_Site(node, callbacks) for node in functions.call_sites(program)]
        if any(site.op == "loop" for site in self.sites):
            load_handoff()  # now, under the compiler's lock, which `fork` waits for

    def serve(self, run: Any, number: int, words: tuple[Any, ...]) -> None:
        site = self.sites[number]
        if site.op == "loop":
            run_chunks(words[0], words[1], run)
            return
        try:
            if site.op == "check":
                raise site.action(*site.decode(words))
            site.action(run, *site.decode(words))
        except Exception as error:
            # The frames hold arrays over native memory that is about to go away.
            traceback.clear_frames(error.__traceback__)
            del words
            if site.location is not None:
                error.add_note(f"  in compiled code, {site.location.quoted()}")
            raise
