import os
import signal
import tempfile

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
