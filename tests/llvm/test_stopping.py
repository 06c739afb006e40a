"""Compiled code takes no more pieces once it is asked to stop."""

import numpy as np
import pytest

import tilecast
from tilecast_kernels import stopping
from tilecast_kernels.llvm import jobs


@pytest.mark.parametrize(("driver", "count"), [(jobs.Direct, 1), (jobs.Pipeline, 64)])
def test_a_stop_reaches_a_job_that_has_begun(monkeypatch, driver, count):
    stop, drive = stopping.Stop(), driver._drive

    def stop_and_drive(*arguments):
        stop.request()
        drive(*arguments)

    monkeypatch.setattr(driver, "_drive", stop_and_drive)
    x, out = np.ones((count, 64, 32, 32), np.float32), np.zeros((count, 32, 32, 64), np.float32)
    with stop.obeyed(), pytest.raises(stopping.Stopped):
        tilecast.transform(x, "NCHW", "NHWC", out=out, backend="llvm")
    assert not out.any()
