"""What the server gives the explorer. The page itself is in test_explorer_browser.py."""

import io
import os
import re
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

from tests.http.servers import PATIENCE, problem, serving
from tests.support import layouts

MATRIX = {"src_format": "ND", "dst_format": "NZ", "src_dtype": "float16", "src_shape": "20,40"}
KEY = "open-$esame"


@pytest.fixture(scope="module")
def locked():
    with serving(api_key=KEY) as running:
        yield running


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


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


def nibbles(values):
    low = np.append(values.ravel().view("u1") & 15, np.zeros(values.size % 2, "u1"))
    return (low[::2] | low[1::2] << 4).tobytes()


VALUES = np.arange(15).reshape(3, 5) % 7
NZ = {bits: layouts.named("FRACTAL_NZ", bits) for bits in (4, 8, 16)}
INT4 = VALUES.astype(ml_dtypes.int4)
FILES = {
    "no file": (None, None, {}, bytes(512)),
    "awkward name": (
        'it\'s a "$(name)" `é`; \\!.bin',
        VALUES.astype("f2").tobytes(),
        {},
        NZ[16].pack(VALUES.astype("f2")).tobytes(),
    ),
    "dash": (
        "-",
        VALUES.astype("f2").tobytes(),
        {"dst_format": "ND"},
        VALUES.astype("f2").tobytes(),
    ),
    "named as its result": (
        "x" * 48 + ".ND.float16.bin",
        bytes(30),
        {"dst_format": "ND", "backend": "numpy"},
        bytes(30),
    ),
    "4-bit": ("w.bin", nibbles(INT4), {"src_dtype": "int4"}, nibbles(NZ[4].pack(INT4))),
    "flat blocked to 4-bit": (
        "w.bin",
        NZ[16].pack(VALUES.astype(ml_dtypes.bfloat16)).tobytes(),
        {"src_format": "NZ:c0=16", "dst_format": "ND", "src_dtype": "bf16", "dst_dtype": "int4"}
        | {"src_shape": "256", "dst_shape": "[3, 5]"},
        nibbles(INT4),
    ),
    "npy of ml_dtypes": (
        "-w.npy",
        saved(VALUES.astype(ml_dtypes.bfloat16)),
        {"src_dtype": "bfloat16", "dst_dtype": "float8_e5m2", "body_format": "npy"},
        NZ[8].pack(VALUES.astype(ml_dtypes.float8_e5m2)).tobytes(),
    ),
}


@pytest.mark.parametrize("language", ["curl", "python"])
@pytest.mark.parametrize("name, content, query, expected", FILES.values(), ids=FILES)
def test_the_lines_work_as_copied(
    locked, tmp_path, monkeypatch, language, name, content, query, expected
):
    query = {**MATRIX, "src_shape": "3,5", **query, **({"file": name} if name else {})}
    headers = {"Authorization": f"Bearer {KEY}"}
    view = locked.http.get("/explorer/picture", params=query, headers=headers).json()
    monkeypatch.chdir(tmp_path)
    if name:
        (tmp_path / name).write_bytes(content)
    if language == "python":
        exec(view["python"], {})
    elif shutil.which("curl"):
        variables = {"PATH": os.environ["PATH"], "TILECAST_API_KEY": KEY}
        subprocess.run(["sh", "-c", view["curl"]], env=variables, check=True, timeout=PATIENCE)
    else:
        pytest.skip("needs curl")
    (result,) = [path for path in tmp_path.iterdir() if path.name != name]
    assert result.name == view["result_name"] and KEY not in view[language]
    assert (
        np.load(result).tobytes() if result.suffix == ".npy" else result.read_bytes()
    ) == expected
