"""Every example in the documentation runs, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest

from docs import list_functions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT = re.compile(r"^print\(.*\)  # -> (.*)$", re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.stem}_examples.py"
    source = "\n".join(EXAMPLE.findall(page.read_text()))
    script.write_text(source)
    assert "wg" in source or "withgrad" in source
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out.splitlines()
    assert [line for line in OUTPUT.findall(source) if line not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_list_of_functions_names_only_what_is_supported():
    # What NumPy and SciPy export differs a little between their versions.
    listed, current = (
        set(re.findall(r"`(\w+)`", text))
        for text in (list_functions.PAGE.read_text(), list_functions.page())
    )
    assert current <= listed
    assert len(listed - current) <= 5
