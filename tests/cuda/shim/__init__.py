"""Run the kernels' own text on the CPU, with their production geometry and arguments."""

import ctypes
import itertools
import os
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilecast_kernels.cuda.launch import ENTRY, HEADERS, read

_HERE = Path(__file__).parent
_FLAGS = {
    "address": ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"],
    "undefined": ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
    "library": ["-shared", "-fPIC"],
}
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:symbolize=0:detect_stack_use_after_return=0",
    "TSAN_OPTIONS": "halt_on_error=1:symbolize=0:history_size=0",
}
ACCESS = np.dtype(
    [(name, "i8") for name in ("block", "thread", "round", "kind", "ordinal", "size", "address")]
)


class KernelFault(Exception):
    """Carries a sanitizer's report."""


class OneThread(NamedTuple):
    """A kernel that a test writes itself."""

    body: str
    threads: int = 1


class _Build:
    def __init__(self, kernels, mode):
        """A kernel is anything hashable with a `body` and a number of `threads`."""
        self._index = {kernel: index for index, kernel in enumerate(dict.fromkeys(kernels))}
        self._folder = tempfile.TemporaryDirectory(prefix="tilecast-shim-")
        self.path = Path(self._folder.name, "kernels")
        parts = ['#include "hardware.h"', "#define __CUDA_ARCH__ 900", *map(read, HEADERS)]
        for kernel, index in self._index.items():
            parts += [
                f"namespace k{index} {{",
                kernel.body.replace(f"{ENTRY}(", f"{ENTRY}{index}("),
                "void call(const char* src, char* dst, const void* arguments) {",
                f"  {ENTRY}{index}(src, dst, *(const Arguments*)arguments);",
                "}}",
            ]
        calls = ", ".join(f"k{index}::call" for index in self._index.values())
        parts += [f"void (*KERNELS[])(const char*, char*, const void*) = {{{calls}}};"]
        parts += ['#include "harness.h"']
        command = [os.environ.get("CXX", "g++"), "-std=c++17", "-pthread", "-fno-strict-aliasing"]
        command += [*_FLAGS[mode], f"-I{_HERE}", "-o", self.path, "-x", "c++", "-"]
        done = subprocess.run(command, input="\n".join(parts), text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[:4000]


class Program(_Build):
    """A process under a sanitizer: "address" (with "undefined"), "undefined" or "thread"."""

    def __enter__(self):
        # The sanitizers of older compilers crash at random under today's address randomisation.
        fixed = ["setarch", "-R"] if _can_fix_addresses() else []
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = os.environ | _SANITIZER_OPTIONS
        self._process = subprocess.Popen([*fixed, self.path], env=environment, **pipes)
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.communicate()
        self._folder.cleanup()

    def run(self, launch, src, dst, phases=(0, 0), operands=()):
        """The bytes of `dst` afterwards. The two buffers start `phases` bytes past an alignment.

        The `operands`, with the extremes last, are changed in place.
        """
        process, (kernel, blocks, words) = self._process, launch
        operands = operands or [np.zeros(1, np.uint8)]
        job = self._index[kernel], kernel.threads, 0, blocks, len(operands)
        process.stdin.write(struct.pack("5q", *job))
        arrays = np.array([*words, *[0] * len(operands)], np.uint64), src, dst, *operands
        for lead, array in itertools.zip_longest((0, *phases), arrays, fillvalue=0):
            process.stdin.write(struct.pack("2q", lead, array.nbytes) + array.tobytes())
        process.stdin.flush()
        result = self._read_like(dst)
        for operand in operands:
            operand[...] = self._read_like(operand)
        return result

    def _read_like(self, array):
        data = self._process.stdout.read(array.nbytes)
        if len(data) < array.nbytes:
            raise KernelFault(self._process.stderr.read().decode()[:3000])
        return np.frombuffer(data, array.dtype)


def _can_fix_addresses():
    return subprocess.run("setarch -R true", shell=True, capture_output=True).returncode == 0


class Library(_Build):
    """No sanitizer, on this process's own memory."""

    def __init__(self, kernels):
        super().__init__(kernels, "library")
        self._run = ctypes.CDLL(self.path).run
        self._run.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64]
        self._run.restype = ctypes.c_int64
        self._lock = threading.Lock()
        self._folder.cleanup()

    def run(self, kernel, blocks, words, src, dst, trace=0):
        """Run a range of blocks between two addresses, and return up to `trace` accesses.

        The `words` end with the addresses of the operands and the extremes.
        """
        arguments, accesses = np.array(words, np.uint64), np.empty(trace, ACCESS)
        job = (self._index[kernel], kernel.threads, blocks.start, blocks.stop, src, dst)
        with self._lock:
            count = self._run(
                struct.pack("7q", *job, arguments.ctypes.data),
                accesses.ctypes.data if trace else None,
                trace,
            )
        assert count <= trace
        return accesses[:count]
