"""What the server gives the explorer. The other test_explorer files try its lines and the page."""

import re

import ml_dtypes
import numpy as np
import pytest

from tests.files.samples import dump_bytes, dumped
from tests.http.explorer import saved
from tests.http.servers import problem, serving
from tests.support import layouts
from tilecast._http.explorer import form
from tilecast._planner.parameters import PARAMETERS, Parameter

MATRIX = {"src_format": "ND", "dst_format": "NZ", "src_dtype": "float16", "src_shape": "20,40"}
KEY = "open-$esame"


@pytest.fixture(scope="module")
def locked():
    with serving(api_key=KEY) as running:
        yield running


def test_the_page_and_all_that_it_loads_are_public_and_local(locked):
    wanted, seen = ["/"], set()
    while wanted:
        seen.add(path := wanted.pop())
        reply = locked.get(path)
        assert reply.status_code == 200, path
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert set(re.findall(r"https?://[^/]+", reply.text)) <= {"http://www.w3.org"}
        assert "innerHTML" not in reply.text
        names = re.findall(r'"(?:static/explorer|\.)/([\w.]+)"', reply.text)
        wanted += {f"/static/explorer/{name}" for name in names} - seen
    assert {"/static/explorer/style.css", "/static/explorer/maps.js"} <= seen


@pytest.mark.parametrize("name", ["view.py", "__init__.py", "..%2Fapp.py", "absent.js"])
def test_nothing_else_in_the_folder_is_served(server, name):
    problem(server.get(f"/static/explorer/{name}"), 404, "not_found")


def test_the_data_routes_need_the_key_and_are_not_in_the_schema(locked):
    problem(locked.get("/explorer/picture", **MATRIX), 401, "unauthorized")
    problem(locked.http.post("/explorer/file", content=b"data"), 401, "unauthorized")
    paths = locked.get("/openapi.json").json()["paths"]
    assert "/v1/plan" in paths and not [p for p in paths if p == "/" or "explorer" in p]


def test_a_tensor_past_the_limit_is_drawn_with_exact_offsets(server):
    shape, at = (2**30 + 1, 2**30 + 3), (2**30, 2**29 + 1)
    query = {**MATRIX, "src_shape": f"{shape[0]},{shape[1]}", "at": f"({at[0]}, {at[1]})"}
    reply = server.get("/explorer/picture", **query)
    view = reply.json()
    (cell,) = [cell for cell in view["panels"][1]["cells"] if cell[1:2] == [view["at"]]]
    target = layouts.named("FRACTAL_NZ").offset(shape, at)
    assert cell[2:] == [str(at[0] * shape[1] + at[1]), str(target)]
    assert view["moves"][0]["later"] is None and len(reply.content) < 500_000


@pytest.mark.parametrize(
    "query",
    [{"width": "wide"}, {"width": "9" * 5000}, {"width": "0"}, {"at": "20,0"}, {"colour": "red"}],
    ids=lambda query: next(iter(query)),
)
def test_bad_parameters(server, query):
    document = problem(server.get("/explorer/picture", **MATRIX, **query), 422, "invalid_request")
    assert [document["parameter"]] == [*query]


@pytest.mark.parametrize(
    "query",
    [
        {"src_format": "NCHW", "dst_format": "NHWC", "src_shape": "1,3,2,5"},
        {"src_format": "NHWC", "dst_format": "FRACTAL_NZ", "src_shape": "1,3,2,5"},
        {"src_format": "HWCN", "dst_format": "FRACTAL_Z:groups=2", "src_shape": "1,3,2,6"},
        {"src_format": "NC1HWC0", "dst_format": "NZ", "logical_shape": "1,3,2,5"},
        {"src_format": "NC1HWC0", "dst_format": "NHWC", "dst_shape": "1,3,2,5"},
        {"src_shape": "()"},
        {"src_format": "NHWC:align=64", "dst_format": "NCHW:pitch=8", "src_shape": "1,3,2,5"},
    ],
)
def test_reverse_swaps_the_panels(server, query):
    there = server.get("/explorer/picture", **query, src_dtype="f32", dst_dtype="int8").json()
    back = server.get("/explorer/picture", **there["reverse"]).json()
    assert [p["title"] for p in back["panels"]] == [p["title"] for p in there["panels"]][::-1]


@pytest.mark.parametrize(
    "array, typed, fields",
    [
        (np.zeros((2, 3), ">f4"), ("float16", "9,9"), ("float32", "2,3")),
        (np.zeros(6, "u2"), ("nonsense", "2,3"), ("uint16", "2,3")),
        (np.zeros(6, "i1"), ("int8", "nonsense"), ("int8", "6")),
        (np.zeros((), ml_dtypes.bfloat16), ("bf16", "1"), ("bfloat16", "()")),
        (np.zeros(2, ml_dtypes.bfloat16), ("float16", "1"), ("", "2")),
    ],
)
def test_a_npy_fills_in_what_it_knows(server, array, typed, fields):
    names = ("src_dtype", "src_shape")
    params = dict(zip(names, typed, strict=True))
    reply = server.http.post("/explorer/file", params=params, content=saved(array)).json()
    assert reply == {"body_format": "npy", "fields": dict(zip(names, fields, strict=True))}


@pytest.mark.parametrize(
    "array, typed, fields",
    [
        (np.zeros((4, 5, 3), "u1"), {"src_shape": "1,4,5,3"}, ("uint8", "1,4,5,3")),
        (np.zeros((2, 3), "u1"), {"src_dtype": "int4_x2"}, ("int4_x2", "2,6")),
        (np.zeros((2, 3), "u1"), {"src_dtype": "int4_x2", "src_shape": "2,5"}, ("int4_x2", "2,5")),
        (np.zeros((2, 3), "f4"), {"src_dtype": "int4_x2"}, ("float32", "2,3")),
        (np.zeros(64, "u1"), {"src_format": "ND:pitch=32", "src_dtype": "f16"}, ("float16", "")),
        (np.zeros(64, "i1"), {"src_offset": "8", "src_shape": "2,3"}, ("int8", "2,3")),
        (np.zeros(64, "u1"), {"src_format": "nonsense", "src_dtype": "int8"}, ("uint8", "64")),
    ],
)
def test_a_npy_that_only_carries_the_tensor_keeps_what_was_typed(server, array, typed, fields):
    reply = server.http.post("/explorer/file", params=typed, content=saved(array)).json()
    assert (reply["fields"]["src_dtype"], reply["fields"]["src_shape"]) == fields


SAFETENSORS = (2).to_bytes(8, "little") + b"{}"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


@pytest.mark.parametrize(
    "name, content, said",
    [
        ("x.bin", b"", "The file is empty"),
        ("x.NPZ", b"PK\x03\x04" + bytes(20), "a .npz archive"),
        ("x.bin", SAFETENSORS, "a safetensors file"),
        ("x.onnx", bytes(20), "an ONNX model"),
        ("x.bin", PNG, "a picture"),
        ("Conv.1", dump_bytes([dumped(np.ones(4, "f2"), "ND")]), "an Ascend dump"),
        ("Conv.2", dump_bytes([dumped(np.ones(6000, "f2"), "ND")]), "an Ascend dump"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_named(server, name, content, said):
    reply = server.http.post("/explorer/file", params={"file": name}, content=content)
    assert said in problem(reply, 422, "invalid_file")["detail"]


@pytest.mark.parametrize("query", [{"file": "x.raw"}, {"file": "x.png", "src_offset": "8"}])
def test_the_users_word_makes_any_file_raw(server, query):
    assert server.http.post("/explorer/file", params=query, content=PNG).json() == {
        "body_format": "raw",
        "fields": {},
    }


def test_the_form_has_a_field_for_every_parameter(server):
    names = re.findall(r'<(?:input|select) id="\w+" name="(\w+)"', server.get("/").text)
    assert sorted(names) == sorted([*PARAMETERS, "backend", "at"])


def test_a_new_parameter_needs_no_edit_to_the_page(monkeypatch):
    monkeypatch.setitem(PARAMETERS, "skew", Parameter("skew", "BYTES", "Is <b> bytes.", "4", "new"))
    fields = form.with_fields("$others")
    assert 'name="skew"' in fields and "Is &lt;b&gt; bytes." in fields


def test_reverse_mirrors_scales_and_flips_or_says_why_not(server):
    image = {"src_format": "NHWC", "src_dtype": "int8", "src_shape": "1,2,2,3", "dst_dtype": "f32"}
    given = {"src_scale": "0.5,2,4", "src_zero_point": "-3", "scale_axis": "C", "flip": "H"}
    back = server.get("/explorer/picture", **image, **given).json()["reverse"]
    mirrored = {name.replace("src", "dst"): text for name, text in given.items()}
    assert {name: back.get(name) for name in mirrored} == mirrored and "src_scale" not in back
    for more in ({"mean": "1"}, {"dst_format": "FRACTAL_NZ", "flip": "1"}):
        view = server.get("/explorer/picture", **image, **more).json()
        assert view["reverse"] is None and view["no_reverse"]


def test_each_cell_says_which_scale_it_uses(server):
    blocks = {"src_scale": "1,2,3,4,5,6", "scale_block": "16,16", "dst_dtype": "float32"}
    view = server.get("/explorer/picture", **MATRIX, **blocks, flip="1").json()
    assert view["operands"] == [{"role": "src_scale", "values": list("123456")}]
    for _, index, _, _, scale in view["panels"][0]["cells"]:
        row, column = map(int, index.split(","))
        assert int(scale) == row // 16 * 3 + column // 16


@pytest.mark.parametrize(
    "query, parameter",
    [
        ({"src_format": "ba"}, "src_format"),
        ({"src_dtype": "uint8", "dst_dtype": "f32", "src_zero_point": "-9"}, "src_zero_point"),
        ({"src_format": "ba", "dst_format": "ab", "flip": "-1"}, "flip"),
    ],
)
def test_a_warning_names_its_field(server, query, parameter):
    (warning,) = server.get("/explorer/picture", **{**MATRIX, **query}).json()["warnings"]
    assert warning["parameter"] == parameter


def test_a_tensor_that_the_server_would_refuse_gets_no_curl_line(server):
    view = server.get("/explorer/picture", **{**MATRIX, "src_shape": "1000000,1000000"}).json()
    assert view["curl"] is None and "the limit is" in view["too_large"] and view["command"]
