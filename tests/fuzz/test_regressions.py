"""Every program in which the fuzzer has found a fault."""

import tomllib
from pathlib import Path

import pytest

from tests.fuzz.cases import Case
from tests.fuzz.runner import Child

REGRESSIONS = tomllib.loads(Path(__file__).with_name("regressions.toml").read_text())


@pytest.fixture(scope="module")
def judge():
    with Child() as child:
        yield child


@pytest.mark.parametrize("name", REGRESSIONS)
def test_regression(judge, name):
    verdict = judge(Case(**REGRESSIONS[name]))
    assert verdict.kind.startswith("agreed"), verdict
