"""The names that a function's code mentions, read without its source."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple


class Names(NamedTuple):
    all: set[str]  # of attributes too
    globals: set[str]
    imports: set[str]
    strings: set[str]  # as which rewritten code names attributes


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _codes(constant)


@functools.lru_cache(maxsize=4096)
def names_in(function: CodeType) -> Names:
    steps = [step for code in _codes(function) for step in dis.get_instructions(code)]
    return Names(
        {name for code in _codes(function) for name in code.co_names},
        {step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))},
        {step.argval for step in steps if step.opname == "IMPORT_NAME"},
        {x for code in _codes(function) for x in code.co_consts if type(x) is str},
    )
