"""Imports between the package's folders run in the order that the architecture page gives."""

import ast
import re
from pathlib import Path

import withgrad
from withgrad import extend

ROOT = Path(__file__).parents[1]


def test_each_folder_imports_only_those_above_it():
    rows = re.findall(r"^\| (`\w+/`[^|]*)\|", (ROOT / "docs/architecture.md").read_text(), re.M)
    order = re.findall(r"`(\w+)/`", "".join(rows))
    assert len(order) == len(list(ROOT.glob("src/withgrad/*/__init__.py")))
    for position, folder in enumerate(order):
        for file in (ROOT / "src/withgrad" / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("withgrad."):
                    assert node.module.split(".")[1] not in order[position + 1 :], file


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, file
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_packages_on_top_reach_the_engine_only_through_extend():
    allowed = {*withgrad.__all__, "extend", "extras", "fit", "learn", "prob"}
    for folder in ("fit", "learn", "prob"):
        for file in (ROOT / "src/withgrad" / folder).rglob("*.py"):
            for package, *parts in (name.split(".") for name in imported_modules(file)):
                if package == "withgrad" and parts:
                    assert parts[0] in allowed, file
                    assert parts[0] != "extend" or parts[-1] in extend.__all__, file


def test_all_that_extend_lists_exists():
    assert all(hasattr(extend, name) for name in extend.__all__)
