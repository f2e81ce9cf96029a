"""Fits one of the latent models with TMB, the rival and the reference.

    micromamba create -y -p DIR -c conda-forge r-tmb r-jsonlite

`TMB_ENV` names that folder. The built models and each result are kept in it, under `models`.
Times cover taping, fitting and standard errors, and not the C++ compile. They are the median of
some turns in one process, since R's first turn also loads code.
"""

import hashlib
import json
import os
import runpy
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

FOLDER = Path(__file__).parent / "latent_models"
SCRIPT = """
suppressMessages({library(TMB); library(jsonlite)})
job <- fromJSON(commandArgs(TRUE)[1], simplifyDataFrame = FALSE)
shaped <- function(x) {
  v <- as.numeric(x$values)
  if (length(x$shape) > 1) array(v, x$shape) else v
}
if (!file.exists(dynlib("model"))) invisible(compile("model.cpp", "-O2", framework = "TMBad"))
dyn.load(dynlib("model"))
data <- c(lapply(job$data, shaped), which = job$which); start <- lapply(job$start, shaped)
invisible(Matrix::Cholesky(Matrix::.symDiagonal(2)))  # loads Matrix before the clock starts
times <- NULL
for (turn in seq_len(job$turns)) times <- rbind(times, system.time({
  model <- MakeADFun(data, start, random = job$random, DLL = "model", silent = TRUE)
  end <- function(k, open) {
    sapply(names(model$par), function(n) if (is.null(job$bounds[[n]])) open else job$bounds[[n]][k])
  }
  fit <- nlminb(model$par, model$fn, model$gr, lower = end(1, -Inf), upper = end(2, Inf),
                control = list(iter.max = 1000, eval.max = 2000))
  report <- sdreport(model)
}))
times <- apply(times, 2, median)
flat <- function(what) lapply(as.list(report, what), as.numeric)
cat(toJSON(list(wall = times[["elapsed"]], cpu = times[["user.self"]] + times[["sys.self"]],
                value = fit$objective, message = fit$message, params = flat("Estimate"),
                std_errors = flat("Std. Error")), digits = NA, auto_unbox = TRUE))
"""


def _packed(tree):
    def pack(x):
        values = np.ravel(x, order="F").astype(float)
        return {"shape": np.shape(x), "values": [None if v != v else v for v in values.tolist()]}

    return {name: pack(x) for name, x in tree.items() if not sp.issparse(x)}


def _source():
    """All the models in one library, because each compile takes minutes."""
    cases = "".join(
        f'if (which == "{path.stem}") {{{runpy.run_path(path)["TMB"]}}}\n'
        for path in sorted(FOLDER.rglob("[a-z]*.py"))
    )
    head = "#include <TMB.hpp>\ntemplate<class Type> Type objective_function<Type>::operator()()"
    return f"{head} {{\nDATA_STRING(which);\n{cases}return 0;\n}}\n"


def _digest(text):
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:12]


def _run(job, folder, environment):
    (folder / "fit.R").write_text(SCRIPT)
    variables = os.environ | {"PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    variables["OPENBLAS_NUM_THREADS"] = "1"  # idle threads spin, which would count as its time
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        file.write(job)
        file.flush()
        command = ["Rscript", "fit.R", file.name]
        run = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr[-2000:])
    return run.stdout.splitlines()[-1]


def fit(path, start, data, turns=1, afresh=False):
    """TMB's `wall`, `cpu`, `value`, `message`, `params` and `std_errors` for a file's model."""
    model, source = runpy.run_path(path), _source()
    environment = Path(os.environ["TMB_ENV"])
    folder = environment / "models" / _digest(source)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.cpp").write_text(source)
    job = {"which": path.stem, "random": model["RANDOM"], "bounds": model["BOUNDS"]}
    job = json.dumps(job | {"turns": turns, "data": _packed(data), "start": _packed(start)})
    kept = folder / f"{path.stem}-{_digest(job)}.json"
    if afresh or not kept.exists():
        kept.write_text(_run(job, folder, environment))
    result = json.loads(kept.read_text())
    for key in "params", "std_errors":
        result[key] = {
            name: np.reshape(np.array(result[key][name], float), np.shape(x), order="F")
            for name, x in start.items()
        }
    return result
