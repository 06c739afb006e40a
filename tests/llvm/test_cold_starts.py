"""First calls, forks and Ctrl-C, each in a new process, where nothing is loaded or compiled."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, signal, threading, time, warnings
import numpy as np
import tilecast

warnings.simplefilter("ignore", DeprecationWarning)

def check(dtype="float32"):
    image = (np.arange(3 * 224 * 224) % 100).astype(dtype).reshape(1, 3, 224, 224)
    result = tilecast.transform(image, "NCHW", "NHWC", dst_dtype="bfloat16", backend=BACKEND)
    assert (result.astype(dtype) == image.transpose(0, 2, 3, 1)).all()
"""
FIRST_CALLS = """
start, passed = threading.Barrier(4), []
def call():
    start.wait()
    for _ in range(3):
        check()
    passed.append(True)
threads = [threading.Thread(target=call) for _ in range(4)]
for thread in threads: thread.start()
for thread in threads: thread.join()
assert len(passed) == 4
"""
FORKS = """
busy = threading.Thread(target=lambda: [check(dtype) for dtype in ("float32", "int8", "float16")])
busy.start()
children = []
while busy.is_alive() and len(children) < 6:
    if not (child := os.fork()):
        signal.alarm(60)
        check("int16")
        os._exit(0)
    children.append(child)
    time.sleep(0.02 * len(children))
assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)
"""
INTERRUPTS = """
source = np.ones((2048, 2048), np.float32)
out = np.empty_like(source)
convert = tilecast.plan("ab", "ba", src_dtype="float32", src_shape=source.shape)
convert(source, out=out, backend=BACKEND)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for attempt in range(120):
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-5 * 1.05**attempt)
        while True:
            convert(source, out=out, backend=BACKEND)
    except KeyboardInterrupt:
        out[:, ::64] = 0
    time.sleep(0.003)
    assert not out[:, ::64].any(), attempt
"""


def run(script, backend="llvm"):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", f"BACKEND = {backend!r}\n{PRELUDE}{script}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("backend", ["llvm", "numpy"])
def test_many_threads_make_the_first_call(backend):
    run(FIRST_CALLS, backend)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("backend", ["llvm", "numpy"])
def test_a_child_converts_whatever_another_thread_was_doing_at_the_fork(backend):
    run(FORKS, backend)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
def test_an_interrupted_call_has_stopped_writing():
    run(INTERRUPTS)
