"""The transfers on a GPU by other means. Each takes CuPy arrays and returns a callable."""

import cupy
import numpy as np

from benchmarks.gpu_timing import as_tensor
from benchmarks.peers import _by_views


def _pad(array, growth):
    return cupy.pad(array, [(0, extra) for extra in growth])


def cupy_peer(plan, src, out):
    def copy(target, source):
        cupy.copyto(target, source, casting="unsafe")

    if plan.src.dtype == plan.dst.dtype:  # A move needs no support for the dtype.
        src, out = (array.view(f"u{array.itemsize}") for array in (src, out))
    elif "float8" in plan.src.dtype + plan.dst.dtype:
        raise NotImplementedError("CuPy has no float8 casts")
    return _by_views(plan, src, out, cupy.transpose, _pad, copy)


def cutensor_peer(plan, src, out):
    from cupyx import cutensor

    def as_stored(view):
        order = [int(axis) for axis in np.argsort(view.strides, kind="stable")[::-1]]
        return view.transpose(order), tuple(order)

    def copy(target, source):
        target, modes = as_stored(target)
        cutensor.elementwise_binary(1, *as_stored(source), 0, target, modes, out=target)

    return _by_views(plan, src, out, cupy.transpose, _pad, copy)


def eager(*functions):
    return functions


def compiled(*functions):
    import torch

    torch.compiler.reset()  # Cases share functions, which may only recompile so often.
    return [torch.compile(function, dynamic=False) for function in functions]


def torch_peer(plan, src, out):
    import torch

    def pad(array, growth):
        return torch.nn.functional.pad(array, [n for extra in growth[::-1] for n in (0, extra)])

    def copy(target, source):
        target.copy_(source)

    ends = as_tensor(src, plan.src.dtype), as_tensor(out, plan.dst.dtype)
    return _by_views(plan, *ends, torch.permute, pad, copy)


def compiled_torch_peer(plan, src, out):
    return compiled(torch_peer(plan, src, out))[0]


PEERS = {
    "CuPy": cupy_peer,
    "PyTorch": torch_peer,
    "torch.compile": compiled_torch_peer,
    "cuTENSOR": cutensor_peer,
}
# For whole jobs and schemes. Each takes functions of tensors, and gives those to time.
TORCH_PEERS = {"PyTorch": eager, "torch.compile": compiled}
