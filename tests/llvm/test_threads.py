"""The count of threads, and what `run_together` promises."""

import contextvars
import os
import threading
import time

import pytest

from tilecast_kernels import threads


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out the control groups of a machine with 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("TILECAST_THREADS", raising=False)
    monkeypatch.setattr(threads, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(threads, "_CGROUPS", tmp_path)

    def lay_out(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        threads.thread_count.cache_clear()

    yield lay_out
    threads.thread_count.cache_clear()


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 64),
        ({"self": "0::/\n", "cpu.max": "max 100000\n"}, 64),
        ({"self": "0::/\n", "cpu.max": "400000 100000\n"}, 4),
        ({"self": "0::/\n", "cpu.max": "50000 100000\n"}, 1),
        ({"self": "0::/a/b\n", "a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 2),
        ({"self": "3:cpuset:/\n2:cpu,cpuacct:/a\n", **version_1("cpu/a", 250000)}, 3),
        ({"self": "2:cpu,cpuacct:/docker/a\n", **version_1("cpu", 800000)}, 8),
        ({"self": "2:cpu:/\n0::/\n", **version_1("cpu", -1)}, 64),
    ],
)
def test_the_count_keeps_to_a_cpu_quota(machine, files, count):
    machine(files)
    assert threads.thread_count() == count


def test_a_limit_holds_in_its_own_context_alone(machine):
    machine({})
    limited = contextvars.copy_context()
    limited.run(threads.thread_limit.set, 3)
    assert (limited.run(threads.allowed_threads), threads.allowed_threads()) == (3, 64)


def test_a_caller_that_raises_waits_for_its_helper():
    caller, started, finished = threading.current_thread(), threading.Event(), []

    def work():
        if threading.current_thread() is caller:
            started.wait(30)
            raise KeyboardInterrupt
        started.set()
        time.sleep(0.05)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        threads.run_together(work, 2)
    assert finished


def test_a_helper_s_error_reaches_the_caller():
    caller, started = threading.current_thread(), threading.Event()

    def work():
        if threading.current_thread() is not caller:
            started.set()
            raise MemoryError
        started.wait(30)

    with pytest.raises(MemoryError):
        threads.run_together(work, 2)
