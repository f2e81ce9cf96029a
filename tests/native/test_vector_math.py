"""The vector kernels against mpmath, with and without fused multiply-adds."""

import ctypes
import functools
import platform
import re

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest

from withgrad.native.vector_math import KERNELS, define

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

# Off x86 the baseline may well fuse too; the tests then merely repeat.
CPUS = ["host", "baseline"]
MAX_ULPS = dict.fromkeys(KERNELS, 2.0) | {"tanh": 3.0}
TINY, HUGE = np.finfo(float).tiny, np.finfo(float).max
EDGES = [0.0, 5e-324, 1.5e-323, TINY, 1e-200, 2.0**-54, 1.0, 20.0, 746.0, 1e22, HUGE, np.inf]


def loop_module(name, lanes, machine):
    """A module whose `run(x, y, n)` applies the kernel to n vectors."""
    definition, declarations = define(name, lanes)
    vector = "double" if lanes == 1 else f"<{lanes} x double>"
    loop = f"""
    define void @run(ptr %x, ptr %y, i64 %n) {{
    entry:
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %source = getelementptr [{lanes} x double], ptr %x, i64 %i
      %target = getelementptr [{lanes} x double], ptr %y, i64 %i
      %argument = load {vector}, ptr %source, align 8
      %result = call {vector} @wg.{name}.{lanes}({vector} %argument)
      store {vector} %result, ptr %target, align 8
      %next = add i64 %i, 1
      %more = icmp slt i64 %next, %n
      br i1 %more, label %loop, label %exit
    exit:
      ret void
    }}"""
    module = llvm.parse_assembly("\n".join([*declarations, definition, loop]))
    module.triple = machine.triple
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_vectorization = False  # or the one-lane kernels would never run as scalars
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return module


@functools.cache
def engine_for(name, lanes, cpu):
    options = {}
    if cpu == "host":
        features = llvm.get_host_cpu_features().flatten()
        options = {"cpu": llvm.get_host_cpu_name(), "features": features}
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True, **options)
    engine = llvm.create_mcjit_compiler(loop_module(name, lanes, machine), machine)
    engine.finalize_object()
    return engine


def evaluate(name, x, lanes=4, cpu="host"):
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    run = signature(engine_for(name, lanes, cpu).get_function_address("run"))
    padded = np.append(x, np.ones(-len(x) % lanes))
    result = np.empty_like(padded)
    run(padded.ctypes.data, result.ctypes.data, len(padded) // lanes)
    return result[: len(x)]


def with_neighbours(x):
    return np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)])


def arguments(name, n):
    """Points with finite results: all magnitudes, and the places where each method is weakest."""
    rng = np.random.default_rng(0)
    parts = [rng.uniform(-1, 1, 2 * n), rng.normal(0, 8, n), 2 ** rng.uniform(-1074, 1024, n)]
    parts += [-(2 ** rng.uniform(-60, 10, n)), np.array(EDGES[1:-1]), -np.array(EDGES[1:-1])]
    if name in ("exp", "expm1"):
        parts += [rng.uniform(-746, -700, n), rng.uniform(700, 710, n), [np.log(HUGE)]]
    elif name in ("log", "log1p"):
        near_one = 1 + rng.choice([-1, 1], n) * 2 ** rng.uniform(-53, 0, n)
        shifted = [near_one, rng.uniform(0.5, 3, n), 2 ** rng.uniform(-53, 0, n)]
        parts += [np.concatenate(shifted) - (name == "log1p"), rng.uniform(0, TINY, n)]
    elif name in ("sin", "cos"):
        turns = np.append(rng.integers(1, 90_000, n), 29 * 2 ** np.arange(12))  # 29: closest of all
        parts += [with_neighbours(turns * (np.pi / 2)), rng.uniform(-2e5, 2e5, n)]
    x = np.concatenate(parts)
    with np.errstate(all="ignore"):
        return x[np.isfinite(getattr(np, name)(x))]


@pytest.mark.parametrize("name", KERNELS)
def test_error_in_ulps(name):
    x = arguments(name, 400)
    with mpmath.workprec(100):
        exact = [getattr(mpmath, name)(mpmath.mpf(point)) for point in x]
        ulps = np.spacing(np.abs([float(value) for value in exact]).clip(max=HUGE / 1.5))
        for cpu in CPUS:
            results = evaluate(name, x, cpu=cpu).tolist()
            errors = np.array([float(abs(e - y) / u) for e, y, u in zip(exact, results, ulps)])
            assert errors.max() <= MAX_ULPS[name], (cpu, x[errors.argmax()])


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", KERNELS)
def test_edges_are_as_in_numpy(name, cpu):
    x = np.array([*EDGES, np.nan, np.nextafter(np.log(HUGE), np.inf), np.nextafter(1, 2)])
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    result = evaluate(name, x, cpu=cpu)
    np.testing.assert_allclose(result, expected, rtol=1e-15, atol=0)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("lanes", [1, 3, 10, 32])
@pytest.mark.parametrize("name", KERNELS)
def test_result_depends_on_neither_lane_count_nor_neighbours(name, lanes):
    x = np.append(arguments(name, 100), [np.nan, np.inf, -np.inf, 0.0, -1.0])
    order = np.random.default_rng(1).permutation(len(x))
    np.testing.assert_array_equal(evaluate(name, x[order], lanes), evaluate(name, x)[order])


@pytest.mark.parametrize("cpu", CPUS)
def test_bounded_functions_stay_bounded(cpu):
    # Otherwise a derivative such as 1 - tanh(x)**2 would change sign.
    assert evaluate("tanh", np.linspace(15, 21, 100_000), cpu=cpu).max() == 1
    assert evaluate("expm1", np.linspace(-41, -30, 100_000), cpu=cpu).min() == -1
    assert evaluate("cos", np.linspace(-1e-7, 1e-7, 1001), cpu=cpu).max() == 1


@pytest.mark.parametrize(
    "triple, cpu",
    [("x86_64-linux-gnu", "x86-64"), ("x86_64-linux-gnu", "haswell"), ("aarch64-linux-gnu", "")],
)
@pytest.mark.parametrize("name", KERNELS)
def test_arithmetic_stays_in_vector_registers(name, triple, cpu):
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"llvmlite for {platform.machine()} cannot generate {triple}")
    machine = target.create_target_machine(cpu=cpu, codemodel="small")
    assembly = machine.emit_assembly(loop_module(name, 4, machine))
    assert not re.search(r"(add|sub|mul|div|cvt)\w*sd\s|\bf(m?add|m?sub|mul|div)\s+d\d", assembly)
    callees = set(re.findall(r"\b(?:callq|bl)\s+(\w+)", assembly))
    assert callees <= {name} & {"sin", "cos"}
