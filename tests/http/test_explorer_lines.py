"""The curl, command and Python lines that the explorer gives, each run as it is copied."""

import ml_dtypes
import numpy as np
import pytest

from tests.http.explorer import LANGUAGES, run_as_copied, saved, written_by
from tests.http.servers import serving
from tests.support import layouts

MATRIX = {"src_format": "ND", "dst_format": "NZ", "src_dtype": "float16", "src_shape": "3,5"}
KEY = "open-$esame"


@pytest.fixture(scope="module")
def locked():
    with serving(api_key=KEY) as running:
        yield running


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
        {"src_dtype": "bfloat16", "dst_dtype": "float8_e5m2"},
        NZ[8].pack(VALUES.astype(ml_dtypes.float8_e5m2)).tobytes(),
    ),
}

FRAME = np.arange(2 * 16, dtype="u1").reshape(2, 16) * 7
RGB = FRAME[:, :12].reshape(1, 2, 4, 3)[..., ::-1].astype("f4")
NORMAL = (RGB - np.float32([123.7, 116.3, 103.5])) / np.float32([58.4, 57.1, 1e-1])
CAMERA = {
    **{"src_format": "NHWC:pitch=16", "dst_format": "NCHW", "src_shape": "1,2,4,3", "flip": "C"},
    **{"src_dtype": "uint8", "dst_dtype": "float16"},
    **{"mean": "123.7, 116.3, 103.5", "std": "[58.4 57.1 1e-1]"},
}
PAIRS = b"".join(nibbles(row) for row in INT4)
E5M2 = VALUES.astype(ml_dtypes.float8_e5m2)
PLAIN = {"dst_format": "ND"}
FILES |= {
    "no file, of ml_dtypes": (None, None, {"src_dtype": "int4"}, bytes(512)),
    "a camera's frame": (
        "frame.bin",
        b"head" + FRAME.tobytes()[:-4],
        {**CAMERA, "src_offset": "0x4"},
        NORMAL.transpose(0, 3, 1, 2).astype("f2").tobytes(),
    ),
}
RARER_FILES = {
    "no file, with gaps": (
        None,
        None,
        {"src_format": "ND:pitch=16", "src_offset": "2"},
        bytes(512),
    ),
    "pairs with scales": (
        "w.bin",
        PAIRS,
        {**PLAIN, "src_dtype": "int4_x2", "dst_dtype": "f32", "src_zero_point": "-1"}
        | {"src_scale": "1,2,3,4,5,6", "scale_block": "1,4"},
        ((VALUES + 1) * np.arange(1, 7).reshape(3, 2).repeat(4, 1)[:, :5]).astype("f4").tobytes(),
    ),
    "to pairs with gaps": (
        "w.npy",
        saved(VALUES.astype("f2") * 2),
        {"dst_format": "ND:pitch=4", "dst_dtype": "int4_x2", "dst_scale": "2"},
        b"".join(nibbles(row) + bytes(1) for row in INT4),
    ),
    "4-bit after a header": (
        "w.bin",
        b"abc" + nibbles(INT4) + b"tail",
        {**PLAIN, "src_dtype": "int4", "dst_dtype": "int8", "src_offset": "3"},
        VALUES.astype("i1").tobytes(),
    ),
    "no stored shape, and an infinity": (
        "w.bin",
        b"ab" + VALUES.astype("i1").tobytes(),
        {**PLAIN, "src_dtype": "int8", "src_shape": None, "dst_shape": "3,5", "src_offset": "2"}
        | {"dst_dtype": "f16", "mean": "inf"},
        np.full(15, -np.inf, "f2").tobytes(),
    ),
    "npy that NumPy cannot load": (
        "w.npy",
        saved(np.asfortranarray(E5M2)),
        {**PLAIN, "src_dtype": "float8_e5m2"},
        E5M2.tobytes(),
    ),
    "raw that looks like a npy": (
        "w.raw",
        saved(np.zeros(2, "u1")),
        {**PLAIN, "src_dtype": "uint8", "src_shape": "130"},
        saved(np.zeros(2, "u1")),
    ),
}


def is_quick(name, language):
    """Each Python process takes most of a second, so only some run by default."""
    chosen = {"curl": FILES | RARER_FILES, "python": FILES, "command": ["a camera's frame", "dash"]}
    return name in chosen[language]


CASES = [
    pytest.param(
        language,
        *case,
        id=f"{name}-{language}",
        marks=[] if is_quick(name, language) else [pytest.mark.extended],
    )
    for name, case in (FILES | RARER_FILES).items()
    for language in LANGUAGES
]


def view_of(server, query, name=None, content=None):
    """As the page asks for it, with what the server has told it of the file."""
    query = {key: text for key, text in {**MATRIX, **query, "file": name}.items() if text}
    headers = {"Authorization": f"Bearer {KEY}"}
    if name:
        found = server.http.post("/explorer/file", params=query, headers=headers, content=content)
        query |= {key: value for key, value in found.json().items() if key != "fields"}
    return server.http.get("/explorer/picture", params=query, headers=headers).json()


@pytest.mark.parametrize("language, name, content, query, expected", CASES)
def test_the_lines_work_as_copied(locked, tmp_path, language, name, content, query, expected):
    view = view_of(locked, query, name, content)
    if name:
        (tmp_path / name).write_bytes(content)
    result = written_by(language, view[language], tmp_path, TILECAST_API_KEY=KEY)
    assert result.name == view["result_name"] and KEY not in view[language]
    assert (
        np.load(result).tobytes() if result.suffix == ".npy" else result.read_bytes()
    ) == expected
    if result.suffix == ".npy":  # So that all three give one header too.
        assert result.read_bytes() == saved(np.load(result))


def test_a_curl_line_that_fails_says_why_and_keeps_the_last_result(locked, tmp_path):
    lines = view_of(locked, {})["curl"]
    result = written_by("curl", lines, tmp_path, TILECAST_API_KEY=KEY)
    failed = run_as_copied("curl", lines, tmp_path, TILECAST_API_KEY="wrong")
    assert failed.returncode and "unauthorized" in failed.stdout
    assert list(tmp_path.iterdir()) == [result] and result.read_bytes() == bytes(512)
