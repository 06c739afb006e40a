"""The jobs and schemes of jobs.py on a GPU. Each row is a label, and each contender's speed."""

import functools

import numpy as np

import tilecast
from benchmarks import jobs
from benchmarks.gpu_timing import (
    as_tensor,
    device_speeds,
    require_same_bytes,
    those_that_work,
    to_device,
)

_SAMPLED_ROWS = 128


def job_rows(cupy, peers, rounds):
    for job in jobs.JOBS:
        yield job.label, _measure_job(cupy, job, peers, rounds)


def _measure_job(cupy, job, peers, rounds):
    """Every contender has the scales on the device, and allocates its result."""
    host_source = job.source()
    expected = tilecast.transform(host_source, **job.arguments, backend="numpy")
    source = to_device(cupy, host_source)
    values = {role: cupy.asarray(value) for role, value in job.values.items()}
    ours = functools.partial(tilecast.transform, source, **job.arguments | values)
    require_same_bytes(ours(), expected, job.label)

    def prepare(peer):
        tensors = {role: as_tensor(value, "float32") for role, value in values.items()}
        tensor = as_tensor(source, host_source.dtype.name)
        (function,) = peer(job.in_torch)
        run = functools.partial(function, tensor, **tensors)
        # PyTorch multiplies by inverses and fuses, so it may be one step away.
        step = 1 if expected.dtype == np.int8 else 0.01
        theirs = run().float().cpu().numpy().reshape(expected.shape)
        np.testing.assert_allclose(theirs, expected.astype(np.float32), rtol=0.01, atol=step)
        return run

    contenders = {"tilecast": ours, **those_that_work(peers, prepare)}
    return device_speeds(cupy, contenders, host_source.nbytes + expected.nbytes, rounds)


def scheme_rows(cupy, peers, rounds):
    weight = jobs.weight()
    for scheme in jobs.SCHEMES:
        yield from _measure_scheme(cupy, scheme, weight, peers, rounds)


def _measure_scheme(cupy, scheme, host_weight, peers, rounds):
    expected = tilecast.quantize(host_weight, scheme, backend="numpy")
    restored = tilecast.dequantize(expected, dst_dtype="bfloat16", backend="numpy")
    weight = to_device(cupy, host_weight)
    there = functools.partial(tilecast.quantize, weight, scheme)
    quantized = there()
    back = functools.partial(tilecast.dequantize, quantized, dst_dtype="bfloat16")
    require_same_bytes(quantized.values, expected.values, scheme)
    require_same_bytes(quantized.scale, expected.scale, scheme)
    require_same_bytes(back(), restored, scheme)

    def error_of(rows):
        return np.linalg.norm(rows - host_weight[:_SAMPLED_ROWS].astype(np.float32))

    def prepare(peer):
        from benchmarks.torch_schemes import SCHEMES

        forward, backward = peer(*SCHEMES[scheme])
        tensor = as_tensor(weight, "bfloat16")
        calls = functools.partial(forward, tensor), functools.partial(backward, *forward(tensor))
        # The rules differ in the last bit, so only the size of the error is compared.
        theirs = error_of(calls[1]()[:_SAMPLED_ROWS].float().cpu().numpy())
        ours = error_of(restored[:_SAMPLED_ROWS].astype(np.float32))
        np.testing.assert_allclose(theirs, ours, rtol=0.1)
        return calls

    pairs = {"tilecast": (there, back), **those_that_work(peers, prepare)}
    traffic = host_weight.nbytes + expected.values.nbytes + expected.scale.nbytes
    for index, call in enumerate(("quantize", "dequantize")):
        contenders = {name: calls[index] for name, calls in pairs.items()}
        yield f"{call} {scheme}", device_speeds(cupy, contenders, traffic, rounds)
