"""Every stand-in and every elementwise operation is run by some sample."""

import importlib
from pathlib import Path

from tests.library.check import evaluate
from withgrad.eager import calls, protocols
from withgrad.ops import elementwise, registry


def all_samples():
    folder = Path(__file__).parent
    paths = sorted(path.relative_to(folder) for path in folder.rglob("test_*.py"))
    names = [".".join(path.with_suffix("").parts) for path in paths]
    modules = [importlib.import_module(f"tests.library.{name}") for name in names]
    return [sample for module in modules for sample in getattr(module, "SAMPLES", [])]


def test_everything_has_a_sample(monkeypatch):
    reached = set()

    def watch(module, name):
        original = getattr(module, name)

        def watching(first, *rest):
            reached.add(id(getattr(first, "__func__", first)))
            return original(first, *rest)

        monkeypatch.setattr(module, name, watching)

    samples = all_samples()
    registry.load_library()
    watch(calls, "callee")
    watch(elementwise.Elementwise, "__call__")
    watch(protocols, "apply_elementwise")
    for sample in samples:
        evaluate(sample)
    reached |= {id(elementwise.BY_FUNCTION.get(sample.function)) for sample in samples}
    operations = {  # withgrad.prob adds markers of its own, and tests them
        name: op
        for name, op in elementwise.BY_NAME.items()
        if not getattr(op.function, "__module__", "").startswith("withgrad.prob")
    }
    tables = (registry.FUNCTIONS, registry.METHODS, registry.PROPERTIES, operations)
    assert [key for table in tables for key in table if id(table[key]) not in reached] == []
