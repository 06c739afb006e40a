"""The explorer in Chromium. Every wait is for a condition, never for a time."""

import os
import re
import shutil
import subprocess
import sys
import urllib.parse

import numpy as np
import pytest

from tests.http.servers import PATIENCE, serving
from tests.support import layouts

pytestmark = pytest.mark.extended
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
MATRIX = "?src_format=ND&dst_format=FRACTAL_NZ&src_dtype=float16&src_shape="
NZ = layouts.named("FRACTAL_NZ")
VALUES = np.arange(18 * 21, dtype="float32").reshape(18, 21)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def playwright():
    module = pytest.importorskip("playwright.sync_api")
    module.expect.set_options(timeout=PATIENCE * 1000)
    return module


@pytest.fixture(scope="module")
def expect(playwright):
    return playwright.expect


@pytest.fixture(scope="module")
def browser(playwright):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser, server):
    """Opens the page. A script's error, a breach of the policy or a foreign request fails."""
    faults, contexts = [], []

    def visit(query="", at=server, **options):
        permissions = ["clipboard-read", "clipboard-write"]
        contexts.append(browser.new_context(permissions=permissions, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on("request", lambda r: at.url in r.url or faults.append(r.url))
        page.goto(f"{at.url}/{query}")
        return settled(page)

    yield visit
    for context in contexts:
        context.close()
    assert not faults


def settled(page):
    page.wait_for_selector("body:not([aria-busy])")
    return page


def readout(page):
    return page.locator("#readout output").all_text_contents()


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


def point_at(page, role, grid, row, column, shape):
    """With the mouse, by where the grid's frame really is on the screen."""
    frame = page.locator(f"#{role} svg > g > rect").nth(grid)
    frame.scroll_into_view_if_needed()
    # On a phone, a wide map scrolls sideways.
    frame.evaluate(
        "(frame, share) => frame.closest('.map').scrollTo(frame.width.baseVal.value * share, 0)",
        column / shape[1],
    )
    box = frame.bounding_box()
    page.mouse.move(
        box["x"] + box["width"] * (column + 0.5) / shape[1],
        box["y"] + box["height"] * (row + 0.5) / shape[0],
    )
    return box


@pytest.mark.parametrize("width", [1280, 320])
def test_pointing_shows_the_element_on_both_sides(visit, width):
    page = visit(viewport={"width": width, "height": 1000})
    point_at(page, "source", 0, 17, 21, (20, 40))
    offset = NZ.offset((20, 40), (17, 21))
    assert readout(page) == ["row=17 col=21", "701 (byte 1402)", f"{offset} (byte {2 * offset})"]
    tile = page.locator("#target svg > g > rect").nth(3).bounding_box()
    mark = page.locator("#target .pointer").bounding_box()
    column = (mark["x"] + mark["width"] / 2 - tile["x"]) / tile["width"] * 16
    row = (mark["y"] + mark["height"] / 2 - tile["y"]) / tile["height"] * 16
    assert (int(row), int(column)) == (1, 5)
    point_at(page, "target", 1, 8, 3, (16, 16))
    assert readout(page) == ["padding, written as zero", "\N{EN DASH}", "387 (byte 774)"]


def test_the_keyboard_reaches_and_moves_over_a_map(visit):
    page = visit(MATRIX.replace("float16", "int4") + "3,5")
    page.focus("#reverse")
    page.keyboard.press("Tab")
    assert readout(page)[0] == "row=0 col=0"
    for key in ("ArrowUp", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert readout(page) == ["row=1 col=1", "6 (byte 3, low half)", "65 (byte 32, high half)"]
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    assert readout(page)[2] == "1023 (byte 511, high half)"


@pytest.mark.parametrize("width, scheme", [(1280, "light"), (320, "dark")])
def test_every_example_draws_and_fits_the_screen(visit, width, scheme):
    page = visit(viewport={"width": width, "height": 800}, color_scheme=scheme)
    red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (red < 128) == (scheme == "dark")
    examples = page.locator("#presets a").all()
    assert len(examples) > 5
    for example in examples:
        example.click()
        settled(page)
        assert example.get_attribute("aria-current") and not page.locator(".problem").count()
        assert page.input_value("#dst_format").split(":")[0] in page.inner_text("#target .title")
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("shape, note", [("()", "Hatched"), ("0,5", "The tensor is empty")])
def test_a_scalar_and_an_empty_tensor(visit, expect, shape, note):
    expect(visit(MATRIX + shape).locator("#legend")).to_contain_text(note)


def test_the_address_is_the_state(visit, expect):
    page = visit()
    title = page.locator("#target .title")
    page.select_option("#dst_dtype + select", "int8")
    page.fill("#src_shape", "5 x 70")
    expect(title).to_have_text("FRACTAL_NZ:c0=32 int8 (3,1,16,32)")
    page.reload()
    expect(title).to_have_text("FRACTAL_NZ:c0=32 int8 (3,1,16,32)")
    page.click("#reverse")
    expect(title).to_have_text("ND float16 (5,70)")
    page.go_back()
    expect(title).to_have_text("FRACTAL_NZ:c0=32 int8 (3,1,16,32)")


def test_the_window_moves_over_a_huge_tensor(visit, expect):
    side = 2**30 + 1
    page = visit(f"{MATRIX}{side},{side}")
    page.focus("#later-col")
    for start in (32, 64):
        page.keyboard.press("Enter")
        expect(page.locator("#moves")).to_contain_text(f"col {start}-{start + 31} of")
    page.fill("#at", f"{side - 1}, {side - 2}")
    expect(page.locator("#element")).to_have_text(f"row={side - 1} col={side - 2}")
    offset = NZ.offset((side, side), (side - 1, side - 2))
    assert readout(page)[2] == f"{offset} (byte {2 * offset})" and "&at=" in page.url


def test_a_problem_stands_beside_its_field(visit, server):
    page = visit()
    for field, text, culprit in [
        ("dst_format", "FRACTAL_NX", "dst_format"),
        ("src_dtype", "float", "src_dtype"),
        ("dst_dtype", "complex64", "dst_dtype"),
        ("dst_shape", "3,2,16,8", "dst_shape"),
        ("src_shape", "", "src_shape"),
        ("src_format", MARKUP, "src_format"),
    ]:
        before = page.input_value(f"#{field}")
        page.fill(f"#{field}", text)
        settled(page)
        document = server.get(f"/v1/plan?{urllib.parse.urlsplit(page.url).query}").json()
        shown = page.locator("#problem p").all_text_contents()
        assert shown == [document["detail"], document["hint"]]
        marked = page.locator("[aria-invalid][aria-describedby=problem]")
        assert marked.get_attribute("id") == culprit and not page.locator("main img").count()
        above, below = marked.bounding_box(), page.locator("#problem").bounding_box()
        assert 0 <= below["y"] - above["y"] - above["height"] < 20
        page.fill(f"#{field}", before)
        assert not settled(page).locator("#problem, [aria-invalid]").count()


def test_a_late_reply_to_an_old_question_is_ignored(visit, expect):
    page = visit()
    # The reply is held after it has arrived, where cancelling the request no longer stops it.
    page.evaluate("""() => {
        const real = fetch;
        window.fetch = async (url, options) => {
            if (!url.includes("src_shape=7")) return real(url, options);
            const view = await (await real(url)).json();
            document.body.dataset.held = "";
            await new Promise((resolve) => (window.release = resolve));
            return { ok: true, json: async () => view };
        };
    }""")
    page.fill("#src_shape", "7")
    page.wait_for_selector("body[data-held]")
    page.fill("#src_shape", "8")
    expect(page.locator("#source .title")).to_have_text("ND float16 (8)")
    page.evaluate("async () => { release(); await new Promise((done) => setTimeout(done)); }")
    assert page.inner_text("#source .title") == "ND float16 (8)"


def test_a_server_that_is_gone(visit, expect):
    page = visit()
    page.context.set_offline(True)
    page.fill("#src_shape", "7")
    expect(page.locator("#problem")).to_contain_text("No answer came from the server")


def run_lines(page, folder, **variables):
    """What the copied curl and Python lines each write."""
    for language, command in (("curl", ["sh", "-c"]), ("python", [sys.executable, "-c"])):
        lines, before = copied(page, language), set(folder.iterdir())
        variables = {**os.environ, "no_proxy": "*", **variables}
        subprocess.run([*command, lines], cwd=folder, env=variables, check=True, timeout=PATIENCE)
        (result,) = set(folder.iterdir()) - before
        yield result
        result.unlink()


def test_a_chosen_npy_converts_and_the_copied_lines_repeat_it(visit, expect, tmp_path):
    path = tmp_path / f'it\'s "$HOME" {MARKUP} é.npy'
    np.save(path, np.asfortranarray(VALUES))
    page = visit(MATRIX + "20,40&dst_dtype=float16")
    page.set_input_files("#file", path)
    saved = download(page)
    assert (page.input_value("#src_dtype"), page.input_value("#src_shape")) == ("float32", "18,21")
    assert page.inner_text("#file-name") == path.name and not page.locator("main img").count()
    expected = NZ.pack(VALUES.astype("float16"))
    np.testing.assert_array_equal(np.load(saved.path()), expected, strict=True)
    for result in run_lines(page, tmp_path):
        assert result.name == saved.suggested_filename
        np.testing.assert_array_equal(np.load(result), expected, strict=True)
    page.fill("#dst_dtype", "int32")
    expect(page.locator("#download")).to_be_hidden()
    page.click("#convert")
    assert np.load(download(page).path()).dtype == "int32"


def test_a_dropped_bin_with_a_key(visit, expect, tmp_path):
    key, packed = "s3cret-key", NZ.pack(VALUES).tobytes()
    (tmp_path / "packed.bin").write_bytes(packed)
    with serving(api_key=key) as locked:
        page = visit("?src_format=NZ&dst_format=ND&src_dtype=f32&dst_shape=18,21", at=locked)
        page.keyboard.type("wrong é\n")
        expect(page.locator("#key-form #problem")).to_contain_text("does not accept this key")
        page.fill("#key", key)
        page.keyboard.press("Enter")
        expect(page.locator("#target .title")).to_have_text("ND float32 (18,21)")
        page.reload()
        expect(page.locator("#target .title")).to_have_text("ND float32 (18,21)")
        drop(page, "packed.bin", packed)
        assert download(page).path().read_bytes() == VALUES.tobytes()
        for result in run_lines(page, tmp_path, TILECAST_API_KEY=key):
            assert result.read_bytes() == VALUES.tobytes()
        assert key not in page.url + page.content()


def test_a_file_that_does_not_fit_says_why(visit, expect):
    page = visit(MATRIX + "2,3")
    notice = page.locator("#file-problem")
    drop(page, "wide.bin", bytes(24))
    expect(notice).to_have_text(re.compile("takes 12 bytes, but there are 24.*such as float32"))
    drop(page, "broken.npy", bytes(12))
    expect(notice).to_contain_text("does not begin with the .npy magic")
    assert page.locator("#download").is_hidden() and page.locator("#convert").is_disabled()
