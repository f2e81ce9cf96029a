"""The benchmark models, by suite. Each module has `loss`, `jax_loss` and `inputs(size, seed)`."""

import importlib
from pathlib import Path

SUITES = {
    suite: sorted(path.stem for path in (Path(__file__).parent / suite).glob("[!_]*.py"))
    for suite in ["workloads", "more_workloads"]
}
SUITE_OF = {name: suite for suite, names in SUITES.items() for name in names}


def load(name):
    return importlib.import_module(f"benchmarks.{SUITE_OF[name]}.{name}")


def chosen(parser, names):
    """The models named on a command line, or all of them."""
    for name in names:
        if name not in SUITE_OF:
            parser.error(f"no model is called {name}; choose from {', '.join(SUITE_OF)}")
    return [name for name in SUITE_OF if name in names or not names]
