"""What the explorer's tests share: files to give it, and a way to run the lines that it gives."""

import io
import os
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest

from tests.http.servers import PATIENCE

LANGUAGES = ("curl", "command", "python")


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def run_as_copied(language, lines, folder, **variables):
    """In a new process, so that nothing which the tests have imported can help."""
    if language == "curl" and not shutil.which("curl"):
        pytest.skip("needs curl")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable if language == "python" else "sh", "-c", lines],
        cwd=folder,
        env={**os.environ, "PATH": path, "no_proxy": "*", **variables},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def written_by(language, lines, folder, **variables):
    """The one file that the lines leave behind."""
    before = set(folder.iterdir())
    done = run_as_copied(language, lines, folder, **variables)
    assert done.returncode == 0, f"{lines}\n{done.stdout}{done.stderr}"
    (result,) = set(folder.iterdir()) - before
    return result
