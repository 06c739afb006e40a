"""`tilecast compare` and `convert` on many files, and `compare` on two large checkpoints.

    python -m benchmarks.folders [--gigabytes 4] [--folder DIR] [--rounds 5] [files] [checkpoints]

Each time is the best of its rounds, for a whole process with its start-up. Inputs are in the page
cache, which is the hardest setting for us: `cat` then reads at the speed of memory. The exit
status is 1 if a target is missed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import tilecast
from benchmarks.pack import TRANSFORMER
from benchmarks.targets import verdict

TILECAST = [sys.executable, "-m", "tilecast"]
LAYER = (1, 24, 14, 14)
PACKED = "--src-dtype float16 --src-format NC1HWC0 --dst-format NCHW"
PACKING = "--src-format NCHW --dst-format NC1HWC0 --dst-dtype float16"
# The words for one file, those for a folder, and the folder's exit status.
FILE_CASES = {
    "compare": (
        f"compare actual/0.bin golden/0.npy {PACKED}",
        f"compare actual golden {PACKED}",
        0,
    ),
    "compare, with a fault that spreads": (
        f"compare faulty/0.bin golden/0.npy {PACKED}",
        f"compare faulty golden {PACKED}",
        1,
    ),
    "convert": (f"convert golden/0.npy 0.bin {PACKING}", f"convert golden out {PACKING}", 0),
}
# A child's peak memory counts its parent's, so a small process starts it and reports.
WITH_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Command(NamedTuple):
    words: list
    folder: Path
    status: int = 0

    def seconds(self):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        start = time.perf_counter()
        finished = subprocess.run(self.words, cwd=self.folder, stdout=subprocess.DEVNULL)
        assert finished.returncode == self.status, self.words
        return time.perf_counter() - start

    def peak_bytes(self):
        words = [sys.executable, "-c", WITH_PEAK, *self.words]
        return int(subprocess.check_output(words, cwd=self.folder))


def best_times(commands, rounds):
    times = [[command.seconds() for command in commands] for _ in range(rounds)]
    return np.min(times, axis=0)


def write_layers(folder, count):
    random = np.random.default_rng(0)
    for side in ("golden", "actual", "faulty"):
        (folder / side).mkdir(parents=True)
    for number in range(count):
        golden = random.standard_normal(LAYER, "float32")
        noise = random.standard_normal(LAYER, "float32") * (number >= 37)
        np.save(folder / "golden" / f"{number}.npy", golden)
        for side, values in (("actual", golden), ("faulty", golden + noise)):
            packed = tilecast.transform(values, "NCHW", "NC1HWC0", dst_dtype="float16")
            packed.tofile(folder / side / f"{number}.bin")


def measure_files(folder, arguments):
    for count in (300, 3000):
        write_layers(folder / str(count), count)
    for name, (of_one, of_all, status) in FILE_CASES.items():
        commands = [
            Command([*TILECAST, *of_one.split()], folder / "300"),
            Command([*TILECAST, *of_all.split()], folder / "300", status),
            Command([*TILECAST, *of_all.split()], folder / "3000", status),
        ]
        one, some, many = best_times(commands, arguments.rounds)
        yield verdict(
            f"{name}, 300 files ({some:.2f} s) over one ({one:.2f} s)", some / one, most=3
        )
        yield verdict(f"{name}, 3,000 files ({many:.2f} s) over 300", many / some, most=10)


def write_checkpoint(path, nbytes, noise):
    random = np.random.default_rng(0)
    size = max(map(np.prod, TRANSFORMER))
    values = random.standard_normal(size, "float32") + noise * random.standard_normal(size, "f4")
    values, tensors = (0.02 * values).astype(ml_dtypes.bfloat16), {}
    while nbytes > 0:
        shape = TRANSFORMER[len(tensors) % len(TRANSFORMER)]
        tensor = tensors[f"layers.{len(tensors)}.weight"] = values[: np.prod(shape)].reshape(shape)
        nbytes -= tensor.nbytes
    save_file(tensors, path)


def measure_checkpoints(folder, arguments):
    files = ["actual.safetensors", "golden.safetensors"]
    for name, noise in zip(files, (0.02, 0), strict=True):
        write_checkpoint(folder / name, arguments.gigabytes * 1e9, noise)
    os.sync()
    commands = {
        "that match": Command([*TILECAST, "compare", *files, "--min-cosine", "0.999"], folder),
        "that differ throughout": Command([*TILECAST, "compare", *files], folder, 1),
    }
    reading = Command(["cat", *files], folder)
    read, *ours = best_times([reading, *commands.values()], arguments.rounds)
    for (name, command), seconds in zip(commands.items(), ours, strict=True):
        what = f"two {arguments.gigabytes:g} GB checkpoints {name}"
        times = f"({seconds:.2f} s) over cat ({read:.2f} s)"
        yield verdict(f"{what} {times}", seconds / read, most=2)
        yield verdict(f"{what}, peak memory in GB", command.peak_bytes() / 1e9, most=0.5)


def main():
    parts = {"files": measure_files, "checkpoints": measure_checkpoints}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--gigabytes", type=float, default=4, help="needs 3 times as much memory")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    met = []
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            met += parts[part](Path(folder), arguments)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
