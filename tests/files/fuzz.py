"""Damage sample files at random. A reader must refuse clearly, or give what the file says.

For a longer run than the tests make: `python -m tests.files.fuzz ROUNDS [SEED]`.
"""

import collections
import io
import json
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors

from tests.files.samples import (
    dump_bytes,
    dumped,
    normal,
    onnx_model,
    onnx_tensor,
    safetensors_bytes,
    with_header,
)
from tests.support.layouts import layout
from tilecast import TilecastError
from tilecast._checkpoints.rules import Rule
from tilecast._checkpoints.task import Task
from tilecast._errors import to_problem
from tilecast._files import convert, stream
from tilecast._files.opening import open_file
from tilecast._files.reading import allocate
from tilecast._planner.request import Request

FROZEN = Path(__file__).with_name("data") / "stored_format_1.safetensors"
ODD_VALUES = (
    -1, 0, 1, 3, 2**31, 2**63, 2**64, 10**30, 1.5, float("nan"), True, None, "", "F4", "U8", "int4",
    "ND", "NHWC", "FRACTAL_Z:groups=3", "aB64b", "\ud800", [], [0], [1] * 40, [2**40, 2**40], {},
)  # fmt: skip
ARRAYS = {"a": normal(2, 3), "b": np.arange(-2, 2), "c": normal(3, dtype="f2")}
MAX_RESULT = 1 << 22  # A damaged header may rightly ask for more than a test should make.


def damage_bytes(data, rng, header_end=None):
    data = bytearray(data)
    header_end = header_end or 8 + int.from_bytes(data[:8], "little")
    for _ in range(rng.choice((1, 1, 2, 4))):
        place, kind = rng.randrange(header_end), rng.randrange(10)
        if kind < 4:
            data[place : place + 1] = rng.randbytes(1)
        elif kind < 8:
            data[place : place + 1] = bytes(
                b ^ 1 << rng.randrange(8) for b in data[place : place + 1]
            )
        elif kind == 8:
            data[place : place + rng.randrange(4)] = rng.randbytes(rng.randrange(4))
        else:
            del data[rng.randrange(len(data) + 1) :]
    return bytes(data)


def damage_tree(node, rng):
    if isinstance(node, str) and node.startswith("{"):  # Our entry: JSON within JSON.
        return json.dumps(damage_tree(json.loads(node), rng))
    if not isinstance(node, dict | list) or not node or rng.random() < 0.08:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    key = next((k for k in ("__metadata__", "tensors") if k in node and rng.random() < 0.6), key)
    if rng.random() < 0.05:
        del node[key]
    else:
        node[key] = damage_tree(node[key], rng)
    return node


def damaged_safetensors(rng):
    plain = {"a": normal(2, 3), "b": np.arange(3, dtype="i1"), "c": np.zeros((0, 2), "f2")}
    data = rng.choice((FROZEN.read_bytes(), safetensors_bytes(plain, {"k": "v"})))
    if rng.random() < 0.4:
        return damage_bytes(data, rng)
    end = 8 + int.from_bytes(data[:8], "little")
    return with_header(damage_tree(json.loads(data[8:end]), rng), data[end:])


def damaged_dump(rng):
    name, shape = rng.choice(
        (("NC1HWC0", (1, 3, 2, 2)), ("FRACTAL_Z", (4, 2, 1, 1)), ("FRACTAL_NZ", (3, 5)))
    )
    packed = layout(name).pack(normal(*shape, dtype="float16"))
    if rng.random() < 0.5:
        output = dumped(packed, name, shape, origin="NCHW", padding=32)
        return damage_bytes(dump_bytes([output], [dumped(normal(2), "ND")], b"ab", b"cd"), rng)

    def extents(usual):
        odd = [rng.choice((-1, 0, 1, 2, 3, 16, 2**31, 2**62)) for _ in range(rng.randrange(7))]
        return rng.choice((usual, usual, odd))

    output = dumped(
        packed,
        rng.choice((name, name, rng.randrange(56), rng.getrandbits(32))),
        extents(shape),
        groups=rng.choice((0, 0, 2, 3, -1, 2**31 - 1)),
        dtype=rng.choice((None, rng.randrange(45))),
        shape=extents(packed.shape),
    )
    return dump_bytes([output])


def damaged_npz(rng):
    rng.choice((np.savez, np.savez_compressed))(saved := io.BytesIO(), **ARRAYS)
    return damage_bytes(saved.getvalue(), rng, saved.tell())


def damaged_onnx(rng):
    tensors = [onnx_tensor(a, name, listed=rng.random() < 0.5) for name, a in ARRAYS.items()]
    if rng.random() < 0.2:  # The file is its own external data.
        tensors.append(onnx_tensor(normal(2), "e", external={"location": "a.onnx", "offset": 4}))
    data = onnx_model(tensors) if rng.random() < 0.5 else rng.choice(tensors)
    return damage_bytes(data, rng, len(data))


def check_output(output, data):
    """Gives the result's tensors."""
    if output.nbytes < MAX_RESULT:
        buffer = allocate(output.buffer_nbytes)
        chunks = stream.chunks(output.pieces, data, stream.on_backend("numpy"), buffer)
        return safetensors.deserialize(output.header + b"".join(c.tobytes() for c in chunks))
    return []


def check(path):
    file = open_file(path)
    if file.kind == "safetensors":
        ours = {t.name: file.data[t.start : t.start + t.nbytes] for t in file.tensors}
        assert ours == {n: entry["data"] for n, entry in safetensors.deserialize(file.data[:])}
        pieces = [Task([Rule()], unpacks=True).plan(tensor) for tensor in file.tensors]
        check_output(stream.as_safetensors(pieces, file.metadata), file.data)
    result = check_output(convert.plan_output(file, None, Request(), "safetensors"), file.data)
    if file.kind == "npz":  # It has checksums, so no damage may reach the values.
        assert all(entry["data"] == ARRAYS[name].tobytes() for name, entry in result)


MAKERS = {
    "a.safetensors": damaged_safetensors,
    "Conv2D.1": damaged_dump,
    "a.npz": damaged_npz,
    "a.onnx": damaged_onnx,
}


def fuzz(make, path, rounds, seed=0):
    """How often each outcome came."""
    rng, outcomes = random.Random(seed), collections.Counter()
    for _ in range(rounds):
        data = make(rng)
        path.write_bytes(data)
        try:
            check(path)
            outcomes["read"] += 1
        except TilecastError as error:
            assert error.code != "internal" and error.operation
            json.dumps(to_problem(error), allow_nan=False)
            outcomes[error.code] += 1
        except BaseException as error:
            error.add_note(f"The file was {data!r}")
            raise
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, make in MAKERS.items():
            print(name, dict(fuzz(make, Path(folder, name), *map(int, sys.argv[1:]))))
