"""docs/language.md says what the interpreter does."""

import re
from pathlib import Path

from withgrad.backends.cpu.support import MAX_BUFFER_BYTES
from withgrad.runtime.compiled import _MOST_VARIANTS
from withgrad.staging.control.iteration import MOST_UNROLLED
from withgrad.staging.control.recursion import MOST_DEPTH
from withgrad.staging.interpreter.machine import Interpreter
from withgrad.staging.interpreter.running import MOST_NESTED_CALLS, MOST_STATEMENTS

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text()


def last_column(section):
    text = PAGE.split(f"## {section}\n")[1].split("\n## ")[0]
    return [line.split("|")[-2].strip() for line in text.splitlines() if line.startswith("|")][2:]


def test_the_syntax():
    listed = re.findall(r"`(\w+)`", " ".join(last_column("Syntax")))
    assert sorted(listed) == [name[3:] for name in dir(Interpreter) if name.startswith("on_")]


def test_the_limits():
    limits = (MOST_NESTED_CALLS, MOST_DEPTH, MOST_UNROLLED, MOST_STATEMENTS, MAX_BUFFER_BYTES >> 30)
    assert last_column("Limits")[:6] == [f"{limit:,}" for limit in (*limits, _MOST_VARIANTS)]
