"""What a fit tells its user: warnings, tables and progress bars."""

from __future__ import annotations

import html
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from withgrad.extend import user_location

_MOST_NAMES = 8
_QUIET_SECONDS = 2.0


class FitWarning(UserWarning):
    """A result that should not be trusted as it stands."""


class UncompiledWarning(UserWarning):
    """A function could not be compiled, and runs in the interpreter."""


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    """Warns at the user's own line, however deep in the library this is called."""
    location = user_location()
    warnings.warn_explicit(message, category, location.file, location.line)


def listed(names: Sequence[str], chosen: np.ndarray) -> str:
    """The names at which `chosen` is true, cut short if they are many."""
    found = [names[i] for i in np.flatnonzero(chosen).tolist()]
    more = f" and {len(found) - _MOST_NAMES} more" if len(found) > _MOST_NAMES else ""
    return ", ".join(found[:_MOST_NAMES]) + more


class Text(str):
    """A string that a prompt shows as it would be printed, and a notebook as its `html`."""

    html: str | None = None

    def _repr_html_(self) -> str | None:
        return self.html

    def __repr__(self) -> str:
        return str(self)


def table(names: Sequence[str], columns: dict[str, list[str]], notes: Sequence[str] = ()) -> Text:
    """A row for each name, and the notes below."""
    rows = [["", *columns], *map(list, zip(names, *columns.values()))]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]
    text = Text("\n".join([*lines, "", *notes] if notes else lines))
    head = "".join(_element("th", cell) for cell in rows[0])
    body = "".join(
        f"<tr>{_element('th', name)}{''.join(_element('td', cell) for cell in cells)}</tr>"
        for name, *cells in rows[1:]
    )
    # The classes keep a notebook from reading dollar signs in names as mathematics.
    text.html = (
        f'<div class="tex2jax_ignore mathjax_ignore"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table>{''.join(_element('p', note) for note in notes)}</div>"
    )
    return text


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def formatted(values: np.ndarray, form: str) -> list[str]:
    return ["-" if np.isnan(value) else format(value, form) for value in values]


def progress_bar(shown: bool | None, **options: Any) -> tqdm:
    """By default it appears once a run proves long, and only in a terminal or notebook."""
    if shown is not None:
        return tqdm(disable=not shown, **options)
    in_notebook = "JPY_PARENT_PID" in os.environ
    return tqdm(disable=False if in_notebook else None, delay=_QUIET_SECONDS, **options)
