"""The explorer's form and picture in Chromium. Every wait is for a condition, never for a time."""

import urllib.parse

import pytest

from tests.http.explorer import MARKUP, example, fill, settled
from tests.http.servers import serving
from tests.support import layouts

pytestmark = pytest.mark.extended
MATRIX = "?src_format=ND&dst_format=FRACTAL_NZ&src_dtype=float16&src_shape="
NZ = layouts.named("FRACTAL_NZ")


def readout(page):
    return page.locator("#readout output").all_text_contents()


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
    for link in examples:
        link.click()
        settled(page)
        assert link.get_attribute("aria-current") and not page.locator(".problem, .warning").count()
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
    page.route("**/explorer/picture?*", lambda route: route.fulfill(status=502))
    page.context.set_offline(False)  # Which is enough to make it ask again.
    expect(page.locator("#problem")).to_contain_text("502")
    page.unroute("**/explorer/picture?*")
    page.click("text=Try again")
    expect(page.locator("#source .title")).to_have_text("ND float16 (7)")


def test_a_click_pins_a_cell_and_so_does_go_to(visit):
    page = visit()
    for pinned in ("row=2 col=3", "row=4 col=5"):
        point_at(page, "source", 0, 2, 3, (20, 40))
        page.mouse.down()
        page.mouse.up()
        point_at(page, "source", 0, 4, 5, (20, 40))
        assert readout(page)[0] == pinned
    fill(page, at="19,39")
    point_at(page, "source", 0, 4, 5, (20, 40))
    assert readout(page)[0] == "row=19 col=39"
    page.press("#source .map", "Escape")
    point_at(page, "source", 0, 6, 7, (20, 40))
    assert readout(page)[0] == "row=6 col=7"


def test_on_a_phone_cells_are_large_and_numbered_by_row_and_column(visit):
    page = visit(viewport={"width": 360, "height": 700})
    frame = page.locator("#source svg > g > rect").bounding_box()
    assert frame["width"] / 40 >= 16 and page.locator("#source .wider").is_visible()
    marks = page.locator("#source .rulers text")
    assert {"row", "col"} < set(marks.all_text_contents())
    above, beside = (mark.bounding_box() for mark in marks.get_by_text("8", exact=True).all())
    assert int((above["x"] + above["width"] / 2 - frame["x"]) / frame["width"] * 40) == 8
    assert int((beside["y"] + beside["height"] / 2 - frame["y"]) / frame["height"] * 20) == 8


def test_gaps_flips_and_shared_values_are_in_the_picture(visit):
    page = example(visit(), "Camera frame")
    assert page.locator("#mean").is_hidden() and "mean=123.7," in page.inner_text("#folds")
    point_at(page, "source", 0, 1, 3, (5, 16))
    assert readout(page) == ["n=0 c=0 h=1 w=1", "19 (byte 19)", "45 (byte 90)"]
    assert page.inner_text("#uses code") == "c becomes 2, mean[2] = 103.5, std[2] = 57.4"
    point_at(page, "source", 0, 1, 12, (5, 16))
    assert readout(page)[0] == "a gap, never read"
    fill(example(page, "Block scales"), at="2,7", src_offset="10")
    assert readout(page)[1] == "39 (byte 29 of the file, high half)"
    assert page.inner_text("#uses code") == "src_scale[2] = 2"
    assert "src_scale.flat[2]: row 2-3, col 0-7" in page.text_content("#colour-key")


def is_just_under(page, notice, field):
    above, below = page.locator(f"#{field}").bounding_box(), page.locator(notice).bounding_box()
    return 0 < below["y"] - above["y"] - above["height"] < 70 and below["y"] < 600


def test_a_folded_field_comes_out_with_its_problem_or_warning(visit):
    page = visit(f"{MATRIX}2,3&rounding=nearest")
    assert is_just_under(page, "#problem", "rounding")
    assert page.locator("#src_dtype + select option:text-is('int4_x2')").count() == 1
    page = visit(f"?src_dtype=uint8&src_shape=3&dst_dtype=f32&src_zero_point=-5&flip={MARKUP}")
    assert is_just_under(page, "#problem", "flip") and not page.locator("main img").count()
    fill(page, flip="")
    assert "holds only 0 to 255" in page.inner_text(".warning")
    assert is_just_under(page, ".warning", "src_zero_point")
    assert not fill(page, src_zero_point="5").locator(".warning, .problem").count()


def test_leftover_shapes_give_way_to_the_users_own(visit):
    page = fill(visit(), src_format="NC1HWC0", dst_format="NCHW")
    assert "logical_shape" in page.inner_text("#problem")
    assert "has 4 axes" in fill(page, logical_shape="1,3,5").inner_text("#problem")
    fill(page, logical_shape="1,3,5,7")
    assert page.inner_text("#target .title") == "NCHW float16 (1,3,5,7)"
    fill(example(page, "NPU output"), dst_shape="1,9,2,2")
    assert page.inner_text("#target .title") == "NCHW float32 (1,9,2,2)"
    # Two shapes of the user's own that disagree are a mistake.
    assert "makes it" in fill(page, logical_shape="1,9,2,3").inner_text("#problem")


def test_the_key_box_leaves_the_focus_where_the_user_types(visit, expect):
    with serving(api_key="key") as locked:
        page = visit(at=locked)
        expect(page.locator("#key")).to_be_focused()
        fill(page, src_shape="7")
        expect(page.locator("#src_shape")).to_be_focused()
