"""Code for processors other than this one."""

import platform
import struct

import llvmlite.binding as llvm
import numpy as np
import pytest

import withgrad as wg
from examples import smnn
from tests.programs.cases import CASES
from tests.staging.test_programs import REFUSED
from withgrad.backends.cpu import functions, target
from withgrad.backends.cpu.scheduling.pipeline import lower
from withgrad.trees import leaves

X86_64, AARCH64 = 62, 183  # in an ELF header
AVX512 = "+avx,+avx2,+fma,+avx512f,+avx512dq,+avx512vl,+avx512bw"


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in leaves(tree)])


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="runs x86-64 code")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_cases_without_avx(name, monkeypatch):
    monkeypatch.setenv("WITHGRAD_CPU", "x86-64")
    assert target.host().lanes == 2
    f, points, _ = CASES[name]
    eager = wg.value_and_grad(f)
    compiled = wg.jit(eager)
    for point in points:
        np.testing.assert_allclose(flat(compiled(point)), flat(eager(point)), rtol=1e-8, atol=1e-10)


@pytest.fixture(scope="module")
def training_loop():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    variant = wg.jit(smnn.train.__wrapped__).compile((*smnn.recorded_problem(), 300, 0.001), {})
    return variant.differentiated


def object_for(program, machine):
    text = functions.write_module(lower(program, False, machine.lanes), machine.lanes)
    assert f"<{machine.lanes} x double>" in text
    return target.machine_code(text, machine)


@pytest.mark.parametrize(
    ("machine", "architecture"),
    [
        (target.Target("aarch64-unknown-linux-gnu", "generic", "+neon"), AARCH64),
        (target.Target("x86_64-unknown-linux-gnu", "skylake-avx512", AVX512), X86_64),
    ],
    ids=["AArch64", "AVX-512"],
)
def test_the_training_loop_generates_for_linux(training_loop, machine, architecture):
    code = object_for(training_loop, machine)
    assert struct.unpack_from("<4s14xH", code) == (b"\x7fELF", architecture)
    assert functions.ENTRY.encode() in code


def test_the_training_loop_generates_for_apple_silicon(training_loop):
    code = object_for(training_loop, target.Target("arm64-apple-darwin", "apple-m1", ""))
    assert struct.unpack_from("<II", code) == (0xFEEDFACF, 0x0100000C)  # Mach-O, ARM64
