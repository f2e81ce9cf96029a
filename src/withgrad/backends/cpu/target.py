"""The processor to generate code for, and LLVM's run over a module."""

from __future__ import annotations

import functools
import os
import threading
from typing import NamedTuple

import llvmlite.binding as llvm

LOCK = threading.RLock()  # LLVM's global state is not thread-safe

# LLVM ends the process at a name that it cannot use, and code for a newer processor would crash,
# so WITHGRAD_CPU names a standard level of x86-64. Each needs these features, and those before it.
_LEVELS = {
    "x86-64": "sse2",
    "x86-64-v2": "cx16 popcnt sse3 ssse3 sse4.1 sse4.2",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_PROCESSORS = {
    "x86-64": "k8 opteron athlon64 amdfam10 nocona core2 penryn atom bonnell btver1",
    "x86-64-v2": "nehalem corei7 westmere sandybridge ivybridge silvermont goldmont tremont btver2 "
    "bdver1 bdver2 bdver3",
    "x86-64-v3": "haswell core-avx2 broadwell skylake alderlake raptorlake "
    "bdver4 znver1 znver2 znver3",
    "x86-64-v4": "skylake-avx512 cascadelake icelake-client icelake-server tigerlake "
    "sapphirerapids znver4 znver5",
}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def lanes(self) -> int:
        """How many float64 values fit one vector register."""
        features = self.features.split(",")
        return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


@functools.cache
def _detected() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Target(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


@functools.cache
def _older(detected: Target) -> dict[str, Target]:
    """The processors whose code this one can run, by name."""
    found = {"generic": detected._replace(cpu="generic", features="")}
    features: list[str] = []
    for level, needs in _LEVELS.items():
        features += ["+" + name for name in needs.split()]
        if set(features).issubset(detected.features.split(",")):
            names = [level, *_PROCESSORS[level].split()]
            found |= dict.fromkeys(names, Target(detected.triple, level, ",".join(features)))
    return found | {detected.cpu: detected}


def host() -> Target:
    """This processor, or the older one that WITHGRAD_CPU names, such as `x86-64`."""
    name, detected = os.environ.get("WITHGRAD_CPU"), _detected()
    if not name:
        return detected
    if name not in _older(detected):
        choices = ", ".join(dict.fromkeys(older.cpu for older in _older(detected).values()))
        raise ValueError(
            f"WITHGRAD_CPU is {name!r}, which names no processor whose code this one can run; "
            f"leave it unset, or choose from {choices}"
        )
    return _older(detected)[name]


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@functools.cache
def _passes() -> llvm.ModulePassManager:
    """The IR is already vectorised and fused, so a few cheap passes suffice."""
    passes = llvm.create_new_module_pass_manager()  # kept, because llvmlite never frees one
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


def machine_code(text: str, target: Target) -> bytes:
    """An object file."""
    with LOCK:
        machine = _machine(target)
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.verify()  # LLVM aborts the process on malformed code
            module.triple, module.data_layout = target.triple, str(machine.target_data)
            # A builder cannot be used twice: llvmlite leaves it pointing into the last run's stack.
            with llvm.create_pipeline_tuning_options(speed_level=1) as options:
                with llvm.create_pass_builder(machine, options) as builder:
                    _passes().run(module, builder)
            return machine.emit_object(module)  # type: ignore[no-any-return]
