"""Compiling a solver takes most of a second, so most compiled cases wait for `--long`."""

import pytest

import withgrad as wg

EAGER, COMPILED = pytest.param(lambda f: f, id="eager"), pytest.param(wg.jit, id="compiled")


def long(case):
    return pytest.param(*case.values, id=case.id, marks=pytest.mark.long)


def cases(names, quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.long) for name in names]


MODES = pytest.mark.parametrize("mode", [EAGER, long(COMPILED)])
COMPILED_FIRST = pytest.mark.parametrize("mode", [long(EAGER), COMPILED])
