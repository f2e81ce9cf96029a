"""The state of one call of native code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from withgrad.backends.cpu.program import Program

States = list[tuple[np.random.Generator, Any]]


class Run:
    """One call's link to the interpreter."""

    delivered: list[np.ndarray]  # by a probe beside a tie

    def __init__(self, program: Program, objects: Any = (), generators: Any = ()) -> None:
        self.program, self.objects = program, objects
        self.generators = {_address(generator): generator for generator in generators}
        self.made: dict[Any, int] = {}
        self.results: dict[object, object] = {}
        self.effects = 0
        self.effects_done: float = 0
        self.noted: dict[object, States] = {}

    def __call__(self, site: int, *words: Any) -> None:
        self.program.serve(self, site, words)

    def is_new_effect(self) -> bool:
        """False for what a first attempt at this call has already printed."""
        self.effects += 1
        return self.effects > self.effects_done

    def adopt_generator(self, generator: Any, maker: Any) -> int:
        self.generators.pop(self.made.get(maker, 0), None)
        self.made[maker] = address = _address(generator)
        self.generators[address] = generator
        return address

    def note_generators(self, key: object) -> None:
        self.noted[key] = [(rng, rng.bit_generator.state) for rng in self.generators.values()]

    def rewind_generators(self, key: object) -> None:
        for rng, state in self.noted.get(key, ()):
            rng.bit_generator.state = state

    @contextmanager
    def generators_kept(self) -> Iterator[None]:
        key = object()
        self.note_generators(key)
        try:
            yield
        finally:
            self.rewind_generators(key)
            del self.noted[key]


def _address(generator: Any) -> int:
    return int(generator.bit_generator.ctypes.bit_generator.value)
