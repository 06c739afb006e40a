"""Whatever is typed for a format, dtype or shape, the answer is a result or a refusal."""

import importlib.util
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from tests.http.servers import problem, serving
from tilecast._layouts.catalogue import LISTED_NAMES
from tilecast._layouts.parse import parse_format
from tilecast._shapes import parse_shape
from tilecast_kernels.dtypes import DTYPES

ODD = '\0\n\r %&#"\\\xb2\u0663\u0131\u0130\xdf\u212a\u2028\U0001f600'
NUMBERS = st.sampled_from([0, 1, 2, 3, 4, 16, 17, 48, -1, -2, 2**31, 2**63, 10**40]).map(str)
TAG_PARTS = st.sampled_from([*"abcdABCDnchwNCHWgGoiOI", "2", "4", "16", "0", "99999999999"])
TAGS = st.lists(TAG_PARTS, max_size=9).map("".join) | st.builds(
    lambda letters, size, at: "".join(letters).replace(at, at.upper()) + size + at,
    st.permutations("abcd"),
    NUMBERS,
    st.sampled_from("abcd"),
)
OPTIONS = st.lists(st.tuples(st.sampled_from([":c0=", ":groups=", ":", "="]), NUMBERS), max_size=2)
NAMES = st.sampled_from(LISTED_NAMES)
FORMATS = st.one_of(
    NAMES,
    st.builds(lambda name, options: name + "".join(map("".join, options)), NAMES | TAGS, OPTIONS),
    st.text("NCHWnchw16abB:=c0" + ODD, max_size=12),
)
SMALL_SHAPES = st.lists(st.integers(0, 5).map(str), min_size=2, max_size=5).map(",".join)
SHAPES = st.one_of(
    SMALL_SHAPES,
    st.lists(NUMBERS, max_size=6).map(",".join),
    st.text("0123456789,x()[]-+._e" + ODD, max_size=12),
)
DTYPE_NAMES = st.sampled_from(list(DTYPES))


@settings(max_examples=1000)
@given(FORMATS)
def test_a_format_is_refused_or_reads_back_from_its_own_spelling(text):
    try:
        layout = parse_format(text)
    except tilecast.TilecastError as error:
        assert error.status == 422 and error.detail.isprintable()
    else:
        assert layout.text.isascii() and layout.text.isprintable()
        assert parse_format(layout.text) == layout


@settings(max_examples=500)
@given(SHAPES)
def test_a_shape_is_refused_or_is_the_numbers_in_it(text):
    try:
        shape = parse_shape(text, "src_shape")
    except tilecast.TilecastError as error:
        assert error.status in (413, 422) and error.detail.isprintable()
    else:
        spaced = "".join(c if c in "-0123456789" else " " for c in text)
        assert shape == tuple(map(int, spaced.split()))


@pytest.fixture(scope="module")
def small_server():
    with serving(max_tensor_bytes="1MiB", backend="numpy") as server:
        yield server


@settings(max_examples=400)
@given(
    st.fixed_dictionaries(
        {"src_format": NAMES, "src_dtype": DTYPE_NAMES, "logical_shape": SMALL_SHAPES},
        optional={"dst_format": FORMATS, "dst_dtype": DTYPE_NAMES},
    )
    | st.fixed_dictionaries(
        {"src_format": FORMATS, "src_dtype": DTYPE_NAMES, "src_shape": SHAPES},
        optional={
            "dst_format": FORMATS,
            "dst_dtype": DTYPE_NAMES | st.text(ODD, max_size=2),
            "dst_shape": SHAPES,
            "overflow": st.sampled_from(["error", "saturate"]),
        },
    )
)
def test_transform_does_what_plan_says(small_server, query):
    planned = small_server.get("/v1/plan", **query)
    assert planned.status_code in (200, 413, 422)
    answer = planned.json()
    if planned.status_code != 200:
        problem(small_server.transform(b"", **query), planned.status_code, answer["code"])
    elif answer["src"]["nbytes"] is not None:
        reply = small_server.transform(bytes(answer["src"]["nbytes"]), **query)
        assert (reply.status_code, len(reply.content)) == (200, answer["dst"]["nbytes"])


@pytest.mark.extended
@pytest.mark.skipif(not importlib.util.find_spec("schemathesis"), reason="needs schemathesis")
def test_schemathesis_finds_no_crash_and_no_reply_outside_the_schema(tmp_path):
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_headers_conformance,response_schema_conformance,ignored_auth"
    )
    # Where there is no GPU, backend=cuda is rightly a 503.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "503"]\n'
    )
    with serving(api_key="key", max_tensor_bytes="1MiB") as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        options = ["--seed=1", "--max-examples=25", "--phases=examples,coverage,fuzzing"]
        result = subprocess.run(
            [*command, *options, f"--checks={checks}", "--header=Authorization: Bearer key"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert server.metric("requests_total", route="/v1/plan", status="200", code="ok") > 0
