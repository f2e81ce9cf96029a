"""NIST's nonlinear regression problems, where a copy of them lies beside the repository."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import withgrad as wg

FILE = Path(__file__).parents[3] / "shared" / "data" / "nist.json"
PROBLEMS = json.loads(FILE.read_text()) if FILE.exists() else {}


@pytest.mark.skipif(not PROBLEMS, reason="NIST's reference data are not here")
@pytest.mark.parametrize("name", PROBLEMS)
def test_certified_values(name, tmp_path):
    problem = PROBLEMS[name]
    source = tmp_path / "model.py"
    source.write_text(f"def residuals(b, x, y):\n    return y - ({problem['model']})\n")
    residuals = runpy.run_path(str(source), {"np": np})["residuals"]
    data = np.array(problem["x"]), np.array(problem["y"])
    for start in ["start1", "start2"]:
        fit = wg.least_squares(residuals, np.array(problem[start]), data)
        assert fit.converged
        np.testing.assert_allclose(fit.params, problem["certified"], rtol=1e-6)
        if name != "Lanczos1":  # its residuals are rounding errors
            np.testing.assert_allclose(fit.std_errors, problem["certified_sd"], rtol=1e-4)
            assert fit.value == pytest.approx(problem["rss"], rel=1e-6)
