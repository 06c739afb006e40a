"""`tilecast pack` beside a NumPy script and `cp`, and `quantize` and `dequantize` beside `cp`.

    python -m benchmarks.pack [--gigabytes 4] [--folder DIR] [--rounds 5] [CASE ...]

Each contender is a whole process, start-up included. Inputs are in the page cache, and nobody
waits for the disk, so this is the hardest setting for us: on a slow disk all three converge.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from benchmarks.targets import verdict

SCRIPT = """
import sys
import numpy as np
from safetensors.numpy import load_file, save_file

source, target, src_dtype, dst_dtype = sys.argv[1:]
if src_dtype == "bfloat16":
    import ml_dtypes

def padded(x, axes):
    widths = [(0, -n % 16 if axis in axes else 0) for axis, n in enumerate(x.shape)]
    return np.pad(x, widths) if any(width for _, width in widths) else x

tensors = load_file(source)
for name, x in tensors.items():
    if name.endswith(".weight"):
        x = padded(x.astype(dst_dtype, copy=False), (0, 1))
        rows, columns = x.shape[0] // 16, x.shape[1] // 16
        x = x.reshape(rows, 16, columns, 16, -1).transpose(2, 4, 0, 1, 3)
        tensors[name] = np.ascontiguousarray(x).reshape(-1, rows, 16, 16)
save_file(tensors, target)
"""
TRANSFORMER = [(4096, 4096)] * 4 + [(11008, 4096)] * 2 + [(4096, 11008)]
CONVOLUTIONS = [(512, 2048, 1, 1), (512, 512, 3, 3), (2048, 512, 1, 1), (1280, 1280, 3, 3)]
# One layer's weights, the source's format and dtype, and the result's.
CASES = {
    "nz": (TRANSFORMER, "ND", "bfloat16", "FRACTAL_NZ", "bfloat16"),
    "nz-cast": (TRANSFORMER, "ND", "float32", "FRACTAL_NZ", "float16"),
    "z-cast": (CONVOLUTIONS, "OIHW", "float32", "FRACTAL_Z", "float16"),
}
SCHEMES = ("fp8_block", "int4_group", "mxfp4", "nvfp4")
MOST_TIMES_CP = 1.5  # To dequantise, against a copy of the result.
SPARE_MEMORY = 300e6  # Besides the largest tensor's input and output.
# The command, which then prints the most memory that it has held, in kB.
WITH_PEAK = """
import atexit, pathlib, re
from tilecast._cli.main import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
main()
"""


def write_checkpoint(path, shapes, dtype, nbytes):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    values = np.random.default_rng(0).standard_normal(max(map(np.prod, shapes)), "float32")
    values, tensors = (values * 0.02).astype(dtype), {}
    while nbytes > 0:
        shape = shapes[len(tensors) // 2 % len(shapes)]
        name = f"layers.{len(tensors) // 2}"
        tensors[f"{name}.weight"] = values[: np.prod(shape)].reshape(shape)
        tensors[f"{name}.bias"] = values[: shape[0]]
        nbytes -= tensors[f"{name}.weight"].nbytes
    save_file(tensors, path)


def seconds_for(command, target):
    """The last output is removed first, unmeasured, and with it whatever it had yet to flush."""
    target.unlink(missing_ok=True)
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def first_weight(path):
    return safe_open(path, "numpy").get_tensor("layers.1.weight").tobytes()


def measure(case, folder, nbytes, rounds):
    shapes, src_format, src_dtype, dst_format, dst_dtype = CASES[case]
    source, target = folder / "in.safetensors", folder / "out.safetensors"
    write_checkpoint(source, shapes, src_dtype, nbytes)
    os.sync()
    flags = f"--src-format {src_format} --dst-format {dst_format} --dst-dtype {dst_dtype}".split()
    commands = {
        "tilecast": [
            sys.executable,
            "-m",
            "tilecast",
            "pack",
            source,
            target,
            "--include",
            "*.weight",
            *flags,
        ],
        "script": [sys.executable, "-c", SCRIPT, source, target, src_dtype, dst_dtype],
        "copy": [shutil.which("cp"), source, target],
    }
    times, results = {name: [] for name in commands}, {}
    for _ in range(rounds):
        for name, command in commands.items():
            times[name].append(seconds_for(command, target))
            results[name] = first_weight(target)
    assert results["tilecast"] == results["script"]
    ours, script, copy = (statistics.median(times[name]) for name in commands)
    print(
        f"| {src_format} {src_dtype} to {dst_format} {dst_dtype} "
        f"| {source.stat().st_size / 1e9:.1f} GB | {ours:.2f} s | {script:.2f} s | {copy:.2f} s "
        f"| {script / ours:.1f} | {ours / copy:.2f} |",
        flush=True,
    )


def write_model(folder, count):
    """About this many bfloat16 values, with a shard for each layer."""
    values = np.random.default_rng(0).standard_normal(max(map(np.prod, TRANSFORMER)), "float32")
    values, weight_map = (values * 0.02).astype(ml_dtypes.bfloat16), {}
    folder.mkdir()
    for layer in range(math.ceil(count / sum(map(np.prod, TRANSFORMER)))):
        tensors = {
            f"layers.{layer}.linear{n}.weight": values[: np.prod(shape)].reshape(shape)
            for n, shape in enumerate(TRANSFORMER)
        }
        save_file(tensors, folder / f"{layer}.safetensors")
        weight_map |= dict.fromkeys(tensors, f"{layer}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def timed(command, target):
    """Seconds, and what it printed."""
    shutil.rmtree(target, ignore_errors=True)
    start = time.perf_counter()
    printed = subprocess.check_output(command, text=True)
    return time.perf_counter() - start, printed


def gigabytes_in(folder):
    return sum(file.stat().st_size for file in folder.iterdir()) / 1e9


def measure_scheme(scheme, folder, rounds):
    """`plain` has the size of the result, and so is what cp copies."""
    plain, quantized, out = folder / "plain", folder / "quantized", folder / "out"
    tilecast = [sys.executable, "-c", WITH_PEAK]
    forth = timed([*tilecast, "quantize", plain, quantized, "--scheme", scheme], quantized)
    os.sync()
    back, copies = [], []
    for _ in range(rounds):
        back.append(timed([*tilecast, "dequantize", quantized, out], out))
        copies.append(timed([shutil.which("cp"), "-r", "--reflink=never", plain, out], out))
    ours, copy = (statistics.median(seconds for seconds, _ in runs) for runs in (back, copies))
    peak = max(int(printed.split()[-1]) for _, printed in (forth, *back)) * 1024
    sizes = gigabytes_in(quantized), gigabytes_in(plain)
    allowed = 2 * max(map(np.prod, TRANSFORMER)) * (1 + sizes[0] / sizes[1]) + SPARE_MEMORY
    shutil.rmtree(out)
    print(
        f"| `{scheme}` | {sizes[0]:.1f} GB | {sizes[1]:.1f} GB | {forth[0]:.2f} s | {ours:.2f} s "
        f"| {copy:.2f} s | {ours / copy:.2f} | {peak / 1e6:.0f} MB |",
        flush=True,
    )
    return ours / copy, peak / allowed


def report_packs(cases, arguments):
    print("| Transfer | Input | tilecast | Script | cp | Script / tilecast | tilecast / cp |")
    print("|---|---|---|---|---|---|---|")
    for case in cases:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            measure(case, Path(folder), arguments.gigabytes * 1e9, arguments.rounds)


def report_schemes(schemes, arguments):
    """One model serves them all. It has the size that is asked for as FP8."""
    print(
        "| Scheme | Quantised | bfloat16 | quantize | dequantize | cp of the result "
        "| dequantize / cp | Peak memory |"
    )
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        write_model(Path(folder, "plain"), arguments.gigabytes * 1e9)
        figures = [measure_scheme(scheme, Path(folder), arguments.rounds) for scheme in schemes]
    times, memory = map(max, zip(*figures, strict=True))
    verdict("The slowest dequantize, over cp", times, most=MOST_TIMES_CP)
    verdict(
        "The most memory, over the largest tensor's input and output and 300 MB", memory, most=1
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join([*CASES, *SCHEMES]))
    parser.add_argument("--gigabytes", type=float, default=4, help="needs 5 times as much memory")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    chosen = arguments.cases or [*CASES, *SCHEMES]
    if cases := [case for case in chosen if case in CASES]:
        report_packs(cases, arguments)
    if schemes := [case for case in chosen if case not in CASES]:
        report_schemes(schemes, arguments)


if __name__ == "__main__":
    main()
