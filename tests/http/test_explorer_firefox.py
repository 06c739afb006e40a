"""One pass over the explorer in Firefox, from the opening page to the saved bytes."""

import numpy as np
import pytest

from tests.http.explorer import saved
from tests.http.firefox import firefox
from tests.http.servers import wait_until

pytestmark = pytest.mark.extended
SETTLED = "body:not([aria-busy])"
HOME, RIGHT, DOWN = "\ue011", "\ue014", "\ue015"  # WebDriver's codes for these keys.


def test_the_picture_a_mistake_and_a_saved_file(server, tmp_path):
    image = np.arange(24, dtype="uint8").reshape(1, 2, 4, 3)
    (tmp_path / "x.npy").write_bytes(saved(image))
    with firefox(tmp_path) as page:
        page.command("url", url=server.url)
        page.wait_for(f"{SETTLED} #source svg")
        page.type("#source .map", HOME + RIGHT + RIGHT + DOWN)
        assert page.text("#element") == "row=1 col=2"
        assert page.text("#target-offset") == "18 (byte 36)"

        page.click("#presets a[href*='mean=']")
        page.wait_for(f"{SETTLED} #colour-key svg")
        page.click("#target .map g:nth-of-type(2) > g:last-child text:nth-child(6)")
        assert page.text(".pinned #element") == "n=0 c=1 h=1 w=1"
        assert page.text("#uses code") == "c becomes 1, mean[1] = 116.3, std[1] = 57.1"

        page.type("#file", str(tmp_path / "x.npy"))
        page.wait_for(f"{SETTLED} #aside:not([hidden])")
        page.type("#dst_format", "NCHW")
        page.wait_for(f"{SETTLED} #src_format[aria-invalid]")
        page.type("#src_format", "NHWC")
        page.click("summary")
        page.type("#flip", "C")
        page.wait_for(f"{SETTLED} #convert:enabled")
        page.click("#convert")
        page.wait_for("#download:not([hidden])")
        page.click("#download")
        expected = saved(np.ascontiguousarray(image[..., ::-1].transpose(0, 3, 1, 2)))
        result = tmp_path / "x.NCHW.uint8.npy"
        wait_until(lambda: result.exists() and result.stat().st_size == len(expected))
        assert result.read_bytes() == expected
