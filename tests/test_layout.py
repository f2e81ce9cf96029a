"""Imports between the package's folders run in the order that the architecture page gives."""

import ast
import re
from pathlib import Path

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
