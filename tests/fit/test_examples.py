import importlib
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.filterwarnings("error::withgrad.fit.UncompiledWarning")
@pytest.mark.parametrize(
    "name, options, text, picture",
    [
        ("fit_garch", [], "Converged.", "garch.png"),
        ("fit_ode", [], "Converged.", "ode.png"),
        ("fit_kalman", [], "Converged.", "kalman.png"),
        ("fit_volatility", [], "Converged.", "volatility.png"),
        ("bayesian_network", ["--draws", "20"], "Noise: 0.0", "bayesian_network.png"),
    ],
)
@pytest.mark.filterwarnings("ignore::withgrad.fit.FitWarning")
def test_example(name, options, text, picture, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, *options])
    importlib.import_module(name).main()
    assert text in capsys.readouterr().out
    assert (tmp_path / picture).stat().st_size > 10_000
