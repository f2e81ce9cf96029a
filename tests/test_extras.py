"""A missing optional dependency is named, with what to install."""

import sys

import pytest

from withgrad.learn import Layer


def test_drawing_without_matplotlib(monkeypatch):
    for name in ["matplotlib", *[name for name in sys.modules if name.startswith("matplotlib.")]]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ModuleNotFoundError, match=r"matplotlib.*withgrad\[plot\]"):
        Layer(2, 2).draw()
