"""Damage quantised checkpoints at random. A command must refuse clearly, or leave no codes.

For a longer run than the tests make: `python -m tests.checkpoints.fuzz ROUNDS [SEED]`.
"""

import collections
import copy
import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.checkpoints.reference import MAKERS, load, sample, save
from tests.files.fuzz import damage_tree
from tests.files.samples import CODES
from tilecast import TilecastError
from tilecast._checkpoints import job
from tilecast._checkpoints.quantized import dequantizing, quantizing
from tilecast._errors import to_problem

SAMPLES = [sample(name) for name in MAKERS]
SCHEMES = ("fp8_tensor", "fp8_block:block=3x5", "int4_group:group=-1:asymmetric=1", "int8_channel")
REFUSALS = ("invalid_file", "not_implemented", "invalid_request", "tensor_not_found")
WORDS = (
    "fp8", "mxfp4", "compressed-tensors", "modelopt", "gptq", "awq", "pack-quantized", "block",
    "int-quantized", "nvfp4-pack-quantized", "channel", "tensor", "group", "int", "float", "re:(",
    4, 8, 16, 32, 128, -1, 2**62, [1, 1], [16, 2**70], False,
)  # fmt: skip


def swap_a_word(node, rng):
    """For a setting that is valid, though not here."""
    key = rng.choice(list(node))
    if isinstance(node[key], dict) and node[key]:
        swap_a_word(node[key], rng)
    else:
        node[key] = copy.copy(rng.choice(WORDS))


def damage_a_tensor(tensors, rng):
    name = rng.choice(list(tensors))
    tensor, kind = tensors.pop(name), rng.randrange(7)
    if kind == 1:
        other = rng.choice(list(rng.choice(SAMPLES).tensors))
        tensors |= {name: tensor, other: tensor} if rng.random() < 0.5 else {other: tensor}
    elif kind == 2:
        dtype = rng.choice(list(CODES.values()))
        tensors[name] = noise(tensor.shape, dtype, rng)
    elif kind == 3:
        tensors[name] = rng.choice((tensor.T, tensor[None], tensor.reshape(-1)))
    elif kind == 4:
        shape = [rng.choice((n, n, n + 1, n // 2, 0, 1)) for n in tensor.shape]
        tensors[name] = noise(shape, tensor.dtype, rng)
    elif kind == 5:
        tensors[name] = noise(tensor.shape, tensor.dtype, rng)
    elif kind == 6:  # All of them, so that they may still agree.
        axis = rng.choice((0, -1))
        for key, each in {**tensors, name: tensor}.items():
            tensors[key] = each.take([], axis) if each.ndim > 1 else each


def noise(shape, dtype, rng):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(rng.randbytes(nbytes), dtype).reshape(shape)


def check(folder, rng):
    source, out = folder / "in", folder / "out"
    if rng.random() < 0.2:
        planned = quantizing.plan(source, str(out), rng.choice(SCHEMES), (), (), "numpy")
        job.run(planned.job, job.write_here, lambda nbytes: None)
        source, out = out, folder / "out" / "back"
    dtype = rng.choice(("bfloat16", "float32"))
    planned = dequantizing.plan(source, str(out), dtype, "numpy")
    job.run(planned.job, job.write_here, lambda nbytes: None)
    for name, tensor in load(out).items():
        assert not name.endswith(("_scale", "_scale_inv", "_packed", "qweight", "qzeros", "scales"))
        assert tensor.ndim < 2 or tensor.itemsize > 1, name


def fuzz(folder, rounds, seed=0):
    """How often each outcome came."""
    rng, outcomes = random.Random(seed), collections.Counter()
    for _ in range(rounds):
        tensors, config, *_ = rng.choice(SAMPLES)
        tensors, config = dict(tensors), json.loads(json.dumps(config))
        for _ in range(rng.choice((1, 1, 2))):
            if (kind := rng.randrange(4)) == 0:
                config = copy.deepcopy(damage_tree(config, rng))
            elif kind == 1 and isinstance(config, dict) and config:
                swap_a_word(config, rng)
            elif tensors:
                damage_a_tensor(tensors, rng)
        shutil.rmtree(folder / "out", ignore_errors=True)
        save(folder / "in", [tensors], config)
        try:
            check(folder, rng)
            outcomes["read"] += 1
        except TilecastError as error:
            assert error.code in REFUSALS, error
            assert error.component == "checkpoint" and error.operation, error
            assert not (folder / "out").exists()
            json.dumps(to_problem(error), allow_nan=False)
            outcomes[error.code] += 1
        except BaseException as error:
            shapes = {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}
            error.add_note(f"The checkpoint was {config!r} with {shapes}")
            raise
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(fuzz(Path(scratch), *map(int, sys.argv[1:]))))
