"""From IR text to machine code in this process."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import llvmlite.binding as llvm

from tilecast_kernels.lazy import hold_during_forks, no_fork, once

# llvmlite takes this round each call, even to free a kernel, which any thread may do at any time.
hold_during_forks(llvm.ffi.lib._lock)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def enabled(self) -> set[str]:
        """The features that are named as on. Where one is named twice, the last word holds."""
        flags = {flag[1:]: flag[:1] == "+" for flag in self.features.split(",")}
        return {name for name, is_on in flags.items() if is_on}


class Compiled(NamedTuple):
    """The code at `address` lives as long as `loader` does."""

    address: int
    loader: Any


def llvm_version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


def check_execution() -> None:
    """Raises OSError where the system forbids executable memory."""
    llvm.check_jit_execution()


@once
def host() -> Target:
    """TILECAST_CPU_FEATURES, such as `-avx512f`, overrides what the CPU reports."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        detected = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM has no feature probe on some systems; the CPU's name then serves.
        detected = ""
    # AMD's SSE4a has no AVX encoding, and one such instruction among AVX code stalls the core.
    detected = detected.replace("+sse4a", "-sse4a")
    features = ",".join(filter(None, (detected, os.environ.get("TILECAST_CPU_FEATURES"))))
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _new_machine(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


# A machine that has generated code holds most of a megabyte, so all kernels share one.
_generator = once(_new_machine)


def build(source: str, target: Target) -> tuple[Any, Any]:
    """A module that is ready for code generation, and the machine to generate it for."""
    machine = _generator(target)
    # A context of its own, since a shared one keeps every constant for good.
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # Tiles are written as they should run: the optimiser would only undo their shuffle networks.
    if "alloca" in source:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # Moves a driver's variables to registers.
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
    return module, machine


def compile_kernel(source: str) -> Compiled:
    """Compile a module whose entry point is `@kernel`."""
    with no_fork:
        module, machine = build(source, host())
        code = llvm.ObjectFileRef.from_data(machine.emit_object(module))
        loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
        loader.add_object_file(code)
        loader.finalize_object()
        return Compiled(loader.get_function_address("kernel"), loader)


def native_function(source: str, signature: Any) -> Callable[..., Any]:
    """`@kernel` as a function of a `ctypes.CFUNCTYPE`, which keeps its own code alive."""
    compiled = compile_kernel(source)
    function: Any = signature(compiled.address)
    function.code = compiled
    return cast(Callable[..., Any], function)
