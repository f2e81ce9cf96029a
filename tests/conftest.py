import gc
import os
import signal
import tempfile
import types

import pytest

from withgrad.ir.text import verify
from withgrad.passes import pipeline


@pytest.fixture(autouse=True, scope="session")
def checked_compiler():
    """Verifies the IR after every pass, and keeps compiled code out of the user's cache."""
    pipeline.observers.append(lambda name, program: verify(program))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("WITHGRAD_CACHE_DIR", folder)
        yield


@pytest.fixture(autouse=True, scope="session")
def working_ctrl_c():
    """A process started in the background inherits an ignored SIGINT, and some tests send one."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--long",
        type=int,
        metavar="SEED",
        help="run only the long tests, and the differential ones on many cases from this seed",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "long: too slow to run except with --long")


def pytest_collection_modifyitems(config, items):
    if config.getoption("long", None) is None:
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    else:
        items[:] = [
            item
            for item in items
            if item.get_closest_marker("long") or "effort" in getattr(item, "fixturenames", ())
        ]


def pytest_collection_finish():
    gc.freeze()  # or each full collection scans every module and test again


@pytest.fixture(scope="session")
def effort(request):
    """How hard a differential test tries: `effort.long`, and the `effort.seed` to draw from."""
    seed = request.config.getoption("long", None)
    return types.SimpleNamespace(long=seed is not None, seed=seed or 0)
