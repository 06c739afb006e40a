"""The transfers on a GPU by other means. Each takes CuPy arrays and returns a callable."""

import cupy
import numpy as np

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


def torch_peer(plan, src, out):
    import torch

    def tensor(array, dtype):
        return torch.from_dlpack(array.view(np.uint8)).view(getattr(torch, dtype))

    def pad(array, growth):
        return torch.nn.functional.pad(array, [n for extra in growth[::-1] for n in (0, extra)])

    def copy(target, source):
        target.copy_(source)

    ends = tensor(src, plan.src.dtype), tensor(out, plan.dst.dtype)
    return _by_views(plan, *ends, torch.permute, pad, copy)


def compiled_torch_peer(plan, src, out):
    import torch

    torch.compiler.reset()  # Every case shares one function, which may only recompile so often.
    return torch.compile(torch_peer(plan, src, out), dynamic=False)


PEERS = {
    "CuPy": cupy_peer,
    "PyTorch": torch_peer,
    "torch.compile": compiled_torch_peer,
    "cuTENSOR": cutensor_peer,
}
