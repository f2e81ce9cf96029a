"""A short run of the fuzzer, and proof that it notices a fault. See `python -m tests.fuzz -h`."""

import pytest

from tests.fuzz import compare
from tests.fuzz.cases import PARAMETERS, Case
from tests.fuzz.compare import judge
from tests.fuzz.programs import program_from
from tests.fuzz.runner import Child, shrink
from withgrad.ir.nodes import walk
from withgrad.ops import limits
from withgrad.passes import pipeline

PROGRAMS = 100
HEADER = "def f(x, y, A, w, s, z, idx, q, cn, cm):\n    "


def test_random_programs():
    with Child() as child:
        verdicts = {number: child(program_from(number).case) for number in range(PROGRAMS)}
    assert not {number: verdict for number, verdict in verdicts.items() if verdict.is_fault}
    assert sum(verdict.kind == "agreed" for verdict in verdicts.values()) > 0.8 * PROGRAMS


@pytest.fixture
def sine_miscompiled(monkeypatch):
    def sabotage(name, program):
        for node in walk(program):
            if name == "schedule" and node.op == "sin":
                node.op = "tanh"

    monkeypatch.setattr(pipeline, "observers", [sabotage])


def test_a_miscompilation_is_found_and_shrunk(sine_miscompiled):
    program = next(p for p in map(program_from, range(100)) if judge(p.case).is_fault)
    case, verdict = shrink(program, judge(program.case), judge)
    assert verdict.kind == "compiled number"
    assert "sin" in case.source and len(case.source) < len(program.case.source)


def test_a_derivative_wrong_in_both_modes_is_found():
    source = HEADER + "return x @ wg.value_of(x)\n"
    assert judge(Case(source, "grad")).kind == "eager derivative"


@pytest.mark.parametrize(
    ("result", "verdict"),
    [("np.tanh(s - START)", "eager derivative"), ("max(s - START, 0)", "agreed")],
)
def test_the_judge_tells_a_smooth_tie_from_a_kink(result, verdict, monkeypatch):
    monkeypatch.setattr(limits, "true_slopes", lambda probe, centre, *rest: centre.slopes)
    case = Case("", "grad", special=True)
    source = HEADER + f"return {result.replace('START', repr(case.arguments(0)[4]))}\n"
    assert judge(case._replace(source=source)).kind == verdict


def test_a_dead_child_is_a_verdict_and_is_replaced():
    with Child() as child:
        assert child(Case("import os\nos._exit(1)\n")).kind == "crash or hang"
        assert child(Case(HEADER + "return x * s\n")).kind == "agreed"


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        ("np.sin(1e20 * s) + 1e20 * s", "unusable"),
        ("np.sum(np.sin(x)) + doubled(s)", "eager derivative"),
    ],
)
def test_the_judge_tells_rounding_from_a_wrong_slope(result, verdict):
    source = (
        "doubled = wg.custom_gradient(lambda g, ans, s: 3 * g)(lambda s: 2 * s)\n"
        f"def f({', '.join(PARAMETERS)}):\n    return {result}\n"
    )
    assert compare.judge(Case(source, "grad")).kind == verdict
