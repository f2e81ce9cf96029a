import ast
import graphlib
from pathlib import Path

import pytest

import withgrad

SOURCE = Path(withgrad.__file__).parent


@pytest.mark.parametrize("package", ["learn", "fit"])
def test_no_files_import_one_another_in_a_circle(package):
    files = {
        ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): file
        for file in (SOURCE / package).rglob("*.py")
    }
    imports = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):  # in functions and `if`s too
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0
                wanted = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[name] |= {full if full in files else node.module for full in wanted}
    order = graphlib.TopologicalSorter(imports).static_order()  # raises CycleError
    assert [name for name in order if name in files][-1] == f"withgrad.{package}"
