"""Firefox, through the few commands of geckodriver's WebDriver protocol that one test needs.

Playwright drives only its own build of Firefox, not a distribution's.
"""

import contextlib
import os
import re
import shutil
import subprocess

import httpx2
import pytest

from tests.http.servers import PATIENCE, wait_until


class Firefox:
    def __init__(self, session):
        self._session = session

    def command(self, path, **arguments):
        reply = self._session.post(path, json=arguments)
        assert reply.is_success, reply.text
        return reply.json()["value"]

    def _on(self, selector, action, **arguments):
        (element,) = self.command("element", using="css selector", value=selector).values()
        self.command(f"element/{element}/{action}", **arguments)

    def click(self, selector):
        self._on(selector, "click")

    def type(self, selector, text):
        self._on(selector, "value", text=text)

    def text(self, selector):
        """None where nothing matches."""
        script = "return document.querySelector(arguments[0])?.textContent"
        return self.command("execute/sync", script=script, args=[selector])

    def wait_for(self, selector):
        wait_until(lambda: self.text(selector) is not None)


@contextlib.contextmanager
def firefox(downloads):
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    driver = shutil.which(os.environ.get("GECKODRIVER", "")) or shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("needs Firefox on PATH, and geckodriver there or in GECKODRIVER")
    options = {
        "binary": binary,
        "args": ["-headless", "--width=1280", "--height=1000"],
        "prefs": {"browser.download.folderList": 2, "browser.download.dir": str(downloads)},
    }
    wanted = {"capabilities": {"alwaysMatch": {"moz:firefoxOptions": options}}}
    with contextlib.ExitStack() as stack:
        process = subprocess.Popen([driver, "--port=0"], stdout=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.terminate)
        address = re.search(r"Listening on (\S+)", process.stdout.readline())[1]
        http = stack.enter_context(httpx2.Client(timeout=4 * PATIENCE, trust_env=False))
        opened = http.post(f"http://{address}/session", json=wanted)
        assert opened.is_success, opened.text
        http.base_url = url = f"http://{address}/session/{opened.json()['value']['sessionId']}"
        stack.callback(http.delete, url)
        yield Firefox(http)
