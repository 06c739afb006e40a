"""`POST /v1/pack` and `/v1/unpack`."""

import gzip

import numpy as np
import pytest

from tests.files.samples import (
    LFS_POINTER,
    normal,
    read_safetensors,
    safetensors_bytes,
    with_header,
)
from tests.http.servers import problem, serving
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits
from tilecast._cli.main import main

MODEL = {"odd": np.arange(3, dtype="i1"), "w": normal(300, 70, 3, 3), "b é,\r\n": normal(300)}
FILE = safetensors_bytes(MODEL, {"format": "pt"})
Z = {"src_format": "OIHW", "dst_format": "FRACTAL_Z", "dst_dtype": "float16"}


def post(server, route, body, headers=None, **params):
    return server.http.post(f"/v1/{route}", params=params, content=body, headers=headers)


def test_a_file_is_packed_and_unpacked(any_server):
    reply = post(any_server, "pack", FILE, include=["w", "b*"], exclude="b*", **Z)
    tensors, metadata = read_safetensors(reply.content)
    assert_same_bits(tensors["w"], layout("FRACTAL_Z").pack(MODEL["w"].astype("f2")))
    assert (metadata["format"], reply.headers["tensors-converted"]) == ("pt", "1")
    tensors, metadata = read_safetensors(post(any_server, "unpack", reply.content).content)
    for name, values in (MODEL | {"w": MODEL["w"].astype("f2").astype("f4")}).items():
        assert_same_bits(tensors[name], values)
    assert metadata == {"format": "pt"}
    any_server.wait_until_idle()


def test_the_bytes_are_the_commands_however_the_body_comes(server, tmp_path):
    (source := tmp_path / "in").write_bytes(FILE)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in Z.items()]
    with pytest.raises(SystemExit):
        main(["pack", str(source), str(tmp_path / "out"), "--include=w", *flags])
    for body, headers in (
        (FILE, None),
        (iter((FILE[:5], FILE[5:100], FILE[100:])), None),
        (gzip.compress(FILE, 1), {"Content-Encoding": "gzip"}),
    ):
        reply = post(server, "pack", body, headers, include="w", **Z)
        assert reply.content == (tmp_path / "out").read_bytes()


def test_a_tensor_that_cannot_be_converted(server):
    document = problem(post(server, "pack", FILE, exclude="odd", **Z), 422, "shape_mismatch")
    assert (document["tensor"], document["index"]) == ("b é,\r\n", 2)
    reply = post(server, "pack", FILE, on_unsupported="skip", **Z)
    assert reply.headers["tensors-skipped"] == "2"
    assert reply.headers["tensors-skipped-names"] == "odd,b%20%C3%A9%2C%0D%0A"
    problem(post(server, "pack", FILE, **Z), 422, "shape_mismatch")


def test_an_overflow_refuses_or_skips(server):
    huge = np.full(100_000, 1e9)
    body, query = (
        safetensors_bytes({"a": huge, "b": normal(3)}),
        {"dst_dtype": "int8", "overflow": "error"},
    )
    assert problem(post(server, "pack", body, **query), 422, "cast_overflow")["tensor"] == "a"
    tensors = read_safetensors(post(server, "pack", body, on_unsupported="skip", **query).content)[
        0
    ]
    assert_same_bits(tensors["a"], huge)
    assert tensors["b"].dtype == "int8"


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "invalid_file"),
        (LFS_POINTER, "invalid_file"),
        (FILE[:50], "invalid_file"),
        (FILE[:-1], "size_mismatch"),
        (FILE + b"\0", "size_mismatch"),
        (with_header({}), "tensor_not_found"),
    ],
    ids=range(6),
)
def test_a_faulty_body(server, body, code, chunked):
    problem(post(server, "pack", iter([body]) if chunked else body, include="w", **Z), 422, code)
    server.wait_until_idle()


def test_a_faulty_query(server):
    problem(post(server, "pack", FILE, include="w"), 422, "invalid_request")
    problem(post(server, "pack", FILE, on_unsupported="ignore", **Z), 422, "invalid_request")
    problem(post(server, "unpack", FILE, dst_dtype="int8"), 422, "invalid_request")
    problem(post(server, "unpack", FILE), 422, "invalid_file")


def test_the_limits_hold_for_the_body_the_result_and_the_header():
    narrow = safetensors_bytes({"w": normal(10_000, 1)})
    nz = {"src_format": "ND", "dst_format": "FRACTAL_NZ"}
    with serving(max_tensor_bytes=500_000, memory_budget=700_000) as server:
        for body in (FILE, iter([FILE]), narrow):
            assert problem(post(server, "pack", body, **nz), 413, "too_large")["limit"] == 500_000
        many = safetensors_bytes({str(n): np.zeros(0) for n in range(1000)})
        for body in (many, safetensors_bytes({"w": normal(320, 320)})):
            assert problem(post(server, "pack", body, **nz), 413, "too_large")["limit"] == 700_000
        assert (
            post(server, "pack", safetensors_bytes({"w": normal(99, 99)}), **nz).status_code == 200
        )
        server.wait_until_idle()
