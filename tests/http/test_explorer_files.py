"""Whole paths in Chromium, mistakes included, from a chosen file to the bytes that are saved."""

import re

import numpy as np
import pytest

from tests.http.explorer import (
    LANGUAGES,
    MARKUP,
    copied,
    download,
    drop,
    example,
    fill,
    saved,
    settled,
    written_by,
)
from tests.http.servers import serving
from tests.support import layouts

pytestmark = pytest.mark.extended
MATRIX = "?src_format=ND&dst_format=FRACTAL_NZ&src_dtype=float16&src_shape="
NZ = layouts.named("FRACTAL_NZ")
VALUES = np.arange(18 * 21, dtype="float32").reshape(18, 21)
IMAGE = np.random.default_rng(0).random((1, 32, 16, 16)).astype("float16")
PACKED = layouts.named("NC1HWC0").pack(IMAGE)
NHWC = IMAGE.transpose(0, 2, 3, 1)


def run_lines(page, folder, **variables):
    """What each of the copied lines writes."""
    for language in LANGUAGES:
        result = written_by(language, copied(page, language), folder, **variables)
        yield result
        result.unlink()


def choose(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": content})
    page.wait_for_selector(f"#file-name:text-is('{name}')")
    return settled(page)


def converted(page):
    page.click("#convert")
    return download(page).path().read_bytes()


def cannot_be_saved(page):
    return page.locator("#convert").is_disabled() and page.locator("#download").is_hidden()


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
    drop(page, f"{MARKUP}.npz", b"PK\x03\x04" + bytes(8))
    expect(notice).to_contain_text(f"{MARKUP}.npz: It is a .npz archive")
    drop(page, "empty.bin", b"")
    expect(notice).to_contain_text("The file is empty")


def test_a_packed_bin_on_the_opening_page(visit):
    page = fill(choose(visit(), "x.bin", PACKED.tobytes()), src_format="NC1HWC0", dst_format="NCHW")
    assert page.get_attribute("[aria-invalid]", "id") == "src_dtype" and cannot_be_saved(page)
    page.click("text=Use them for this file")
    assert "logical_shape" in settled(page).inner_text("#problem")
    assert converted(fill(page, logical_shape="1,32,16,16")) == IMAGE.tobytes()


def test_a_npy_on_the_opening_page_needs_its_layout_named(visit):
    page = visit()
    page.reload()  # The address too knows which values are the example's.
    choose(settled(page), "x.npy", saved(IMAGE))
    assert page.locator("#download").is_hidden()
    page.select_option("#dst_format + select", "NHWC")
    assert "never guessed" in settled(page).inner_text("#problem") and cannot_be_saved(page)
    assert page.locator("#aside").is_hidden()
    assert "nothing is transposed" in fill(page, src_format="ND").inner_text(".warning")
    assert converted(fill(page, src_format="NCHW")) == saved(np.ascontiguousarray(NHWC))


def test_reverse_holds_for_another_target_but_not_for_another_source(visit):
    page = fill(example(visit(), "NC1HWC0"), src_shape="1,32,16,16")
    page.click("#reverse")
    choose(fill(settled(page), dst_format="NHWC"), "x.bin", PACKED.tobytes())
    assert cannot_be_saved(page)  # Nobody has yet said that the file is NC1HWC0 of float16.
    page.click("text=Use them for this file")
    assert download(page).path().read_bytes() == NHWC.tobytes()
    page.click("#reverse")
    assert "Give src_shape" in fill(settled(page), src_format="NCHW").inner_text("#problem")


def test_a_typed_shape_that_is_now_read_in_another_order(visit):
    page = visit("?src_format=NC1HWC0&dst_format=NCHW&src_dtype=f16&dst_shape=1,32,16,16")
    choose(fill(page, dst_format="NHWC"), "x.bin", PACKED.tobytes())
    assert "was given as N, C, H, W" in page.inner_text(".warning")
    page.wait_for_selector("#converted:has-text('Read the warning')")
    assert converted(fill(page, dst_shape="1,16,16,32")) == NHWC.tobytes()
    assert not page.locator(".warning").count()


def test_there_and_back_and_a_file_is_never_dropped_without_a_word(visit, expect):
    page = choose(visit("?src_format=NCHW&dst_format=NC1HWC0"), "x.npy", saved(IMAGE))
    there = download(page).path().read_bytes()
    assert there == saved(PACKED)
    page.click("#reverse")
    expect(page.locator("#aside")).to_contain_text("x.npy was set aside")
    assert download(choose(page, "y.npy", there)).path().read_bytes() == saved(IMAGE)
    # The last file's dtype and shape are not this one's.
    fill(example(page, "NHWC"), src_format="ND", dst_format="ND").click("text=Use it here")
    expect(page.locator("#src_shape")).to_have_value("1,2,16,16,16")
    assert cannot_be_saved(choose(page, "z.bin", bytes(PACKED.nbytes)))


def test_a_file_outlasts_a_missing_key_and_a_cut_network(visit):
    with serving(api_key="key") as locked:
        page = visit(MATRIX + "1", at=locked)
        with page.expect_response("**/explorer/file?*"):
            drop(page, "x.npy", saved(VALUES))
        page.fill("#key", "key")
        page.keyboard.press("Enter")
        expected = download(page).path().read_bytes()
        assert expected == saved(NZ.pack(VALUES))
        page.route("**/v1/transform?*", lambda route: route.abort(), times=1)
        page.click("#convert")
        page.click("#file-problem >> text=Try again")
        assert download(page).path().read_bytes() == expected


def test_a_camera_frame_from_the_example_to_the_copied_lines(visit, tmp_path):
    rows = np.random.default_rng(1).integers(0, 256, (6, 32), "uint8")
    (tmp_path / "frame.bin").write_bytes(rows.tobytes())
    page = choose(example(visit(), "Camera frame"), "frame.bin", rows.tobytes())
    page.click("text=Use them for this file")
    fill(page, src_shape="1,6,5,3").click("#convert")
    assert "pitch=32" in page.inner_text("#file-problem")
    fill(page, src_format="NHWC:pitch=32", src_scale="1/255", mean=".5", std=".2,.3,.4")
    rgb = rows[:, :15].reshape(6, 5, 3)[..., ::-1] * np.float32(1 / 255)
    planes = ((rgb - np.float32(0.5)) / np.float32([0.2, 0.3, 0.4])).transpose(2, 0, 1)
    results = [converted(page), *(result.read_bytes() for result in run_lines(page, tmp_path))]
    assert results == [planes.astype("float16").tobytes()] * 4


def test_an_npus_output_from_the_example(visit):
    blocks = np.random.default_rng(2).integers(-128, 128, (2, 2, 4, 4), "int8")
    page = choose(example(visit(), "NPU output"), "out.bin", blocks.tobytes())
    page.click("text=Use them for this file")
    codes = blocks[:, :, :3].transpose(0, 3, 1, 2).reshape(8, 2, 3)[:7].astype("float32")
    assert (
        converted(fill(page, dst_shape="1,7,2,3")) == ((codes + 128) * np.float32(0.09)).tobytes()
    )


def test_a_tensor_over_the_limit_points_to_the_other_lines(visit):
    with serving(max_tensor_bytes=1000) as small:
        page = choose(visit(MATRIX + "1", at=small), "x.npy", saved(VALUES))
        assert "the limit is 1000" in page.inner_text("#file-problem") and cannot_be_saved(page)
        assert page.locator("[data-copies=curl]").is_hidden() and not page.inner_text("#curl")


@pytest.mark.parametrize("kind, name", [("octet-stream", "result.bin"), ("x-npy", "result.npy")])
def test_a_result_downloads_whole_from_docs(browser, server, kind, name):
    image = np.array([[[[1, -2]], [[0.1, 255]], [[-1e4, 7]]]], "float16")
    page = browser.new_page()
    page.goto(f"{server.url}/docs")
    page.click(".opblock-summary-path[data-path='/v1/transform']")
    page.click("text=Try it out")
    upload = {"name": "x.npy", "mimeType": "", "buffer": saved(image)}
    page.set_input_files("input[type=file]", upload)
    page.select_option(".responses-wrapper select.content-type", f"application/{kind}")
    page.click("button.execute")
    with page.expect_download() as event:
        page.click("text=Download file")
    expected = layouts.named("NC1HWC0").pack(image.astype("float32"))
    assert event.value.suggested_filename == name
    assert event.value.path().read_bytes() == (
        saved(expected) if name.endswith("npy") else expected.tobytes()
    )
