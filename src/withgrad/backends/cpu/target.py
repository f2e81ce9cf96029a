"""The processor to generate code for, and LLVM's run over a module."""

from __future__ import annotations

import functools
import os
import threading
from typing import NamedTuple

import llvmlite.binding as llvm

LOCK = threading.RLock()  # LLVM's global state is not thread-safe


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


def host() -> Target:
    """This processor, or the older one that WITHGRAD_CPU names, such as `x86-64`."""
    cpu = os.environ.get("WITHGRAD_CPU")
    return _detected()._replace(cpu=cpu, features="") if cpu else _detected()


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
