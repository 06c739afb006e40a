"""What the explorer's tests share: a user's steps on the page, and a way to run its lines."""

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
MARKUP = "<img src=x onerror=alert(1)>"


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


def settled(page):
    page.wait_for_selector("body:not([aria-busy])")
    return page


def fill(page, **fields):
    """Type each value, in a fold if need be, and wait for the answer."""
    for name, text in fields.items():
        if page.locator(f"#{name}").is_hidden():
            page.click(f"details:has(#{name}) summary")
        page.fill(f"#{name}", text)
    return settled(page)


def example(page, name):
    page.click(f"#presets a:text-is('{name}')")
    return settled(page)


def copied(page, language):
    page.click(f"[data-copies={language}]")
    page.wait_for_selector(f"[data-copies={language}]:text('Copied')")
    return page.evaluate("navigator.clipboard.readText()")


def download(page):
    with page.expect_download() as event:
        page.click("#download")
    return event.value


def drop(page, name, content):
    data = page.evaluate_handle(
        """([name, bytes]) => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], name));
            return data;
        }""",
        [name, list(content)],
    )
    page.dispatch_event("#source", "drop", {"dataTransfer": data})
