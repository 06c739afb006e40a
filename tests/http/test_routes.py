import json
import logging
import re

import pytest

from tests.http.servers import problem, serving, wait_until
from tilecast._errors import KINDS
from tilecast._executable import Executable
from tilecast._http.telemetry import JsonLines

TINY = {"src_dtype": "uint8", "src_shape": 3}


def test_plan_describes_both_ends(server):
    reply = server.get(
        "/v1/plan", src_format="nchw", dst_format="5HD", src_dtype="fp16", src_shape="[1, 3, 1, 2]"
    )
    shared = {"dtype": "float16", "logical_shape": [1, 3, 1, 2]}
    assert reply.json() == {
        "src": {
            "format": "NCHW",
            "shape": [1, 3, 1, 2],
            "nbytes": 12,
            "ascend_nbytes": 64,
            **shared,
        },
        "dst": {
            "format": "NC1HWC0:c0=16",
            "shape": [1, 1, 1, 2, 16],
            "nbytes": 64,
            "ascend_nbytes": 96,
            **shared,
        },
    }


def test_only_plan_takes_an_unknown_extent(server):
    query = {
        "src_format": "NCHW",
        "dst_format": "NHWC",
        "src_dtype": "f32",
        "src_shape": "-1,3,4,5",
    }
    dst = server.get("/v1/plan", **query).json()["dst"]
    assert (dst["shape"], dst["nbytes"]) == ([-1, 4, 5, 3], None)
    assert problem(server.transform(bytes(240), **query), 422, "invalid_request")["hint"]


def test_unpacking_with_no_original_shape_asks_for_it(server):
    query = {"src_format": "NC1HWC0", "dst_format": "NCHW", "src_shape": "1,1,1,2,16"}
    document = problem(
        server.transform(bytes(64), src_dtype="f16", **query), 422, "unresolved_shape"
    )
    assert re.search(r"\b1\b.*\b16\b", document["detail"])
    assert server.get("/v1/plan", src_dtype="f16", **query).json() == document


@pytest.mark.parametrize("path", ["/v1/plan", "/v1/transfers", "/v1/transfers/check"])
@pytest.mark.parametrize(
    ("query", "parameter", "hint"),
    [
        ("dst_dtpye=int8", "dst_dtpye", "dst_dtype"),
        ("src_dtype=I8&src_dtype=I8", "src_dtype", "once"),
    ],
)
def test_an_unknown_or_repeated_parameter(server, path, query, parameter, hint):
    document = problem(server.get(f"{path}?{query}"), 422, "invalid_request")
    assert document["parameter"] == parameter and hint in document["hint"]


@pytest.mark.parametrize(
    ("address", "hint"),
    [
        ("/v1/transform?scheme=nvfp4", "/v1/quantize"),
        ("/v1/transform?pitch=2048", "src_format=NHWC:pitch="),
        ("/v1/quantize?scheme=int4_group&group=64", "scheme=int4_group:group="),
        ("/v1/pack?dst_scale=2", "/v1/transform"),
    ],
)
def test_a_parameter_in_the_wrong_place_is_shown_its_own(server, address, hint):
    assert hint in problem(server.http.post(address), 422, "invalid_request")["hint"]


def test_transfers_lists_what_the_planner_takes(server):
    listing = server.get("/v1/transfers").json()
    assert {"src": "FRACTAL_Z", "dst": "HWCN"} in listing["layouts"]
    assert {"src": "NCHW", "dst": "NDC1HWC0"} not in listing["layouts"]
    assert len(listing["casts"]) == (len(listing["dtypes"]) - 2) ** 2 + 4  # Complex keeps apart.
    backends = {backend.pop("name"): backend for backend in listing["backends"]}
    assert backends["numpy"] == {"available": True}
    assert all(backend["available"] != ("reason" in backend) for backend in backends.values())
    assert listing["limits"]["max_tensor_bytes"] == 4 * 2**30


def test_transfers_narrows(server):
    listing = server.get("/v1/transfers", src_format="nChw16c", dst_dtype="C64").json()
    assert {pair["src"] for pair in listing["layouts"]} == {"nChw16c"}
    assert "NHWC" in listing["formats"] and "NDHWC" not in listing["formats"]
    assert listing["dtypes"] == ["complex64", "complex128"]
    problem(server.get("/v1/transfers", src_format="NCHWW"), 422, "unknown_format")


@pytest.mark.parametrize(
    ("query", "code"),
    [
        ("src_format=NCHW&dst_format=aBcd8b", None),
        ("src_dtype=bf16&dst_dtype=int8", None),
        ("src_format=NCHW&dst_format=NDC1HWC0", "unsupported_transfer"),
        ("src_dtype=complex64&dst_dtype=int8", "unsupported_transfer"),
        ("src_format=ND&dst_format=FRACTAL_ZN_LSTM", "not_implemented"),
        ("src_dtype=flaot", "unknown_dtype"),
    ],
)
def test_check(server, query, code):
    verdict = server.get(f"/v1/transfers/check?{query}").json()
    if code is None:
        assert verdict == {"supported": True}
    else:
        assert verdict == {"supported": False, "reason": server.get(f"/v1/plan?{query}").json()}
        assert verdict["reason"]["code"] == code


def test_the_frameworks_own_errors_are_problems(any_server):
    for path in ("/nowhere", "/v1/plan/", "/static/docs/none.js", "/static/docs/%00"):
        problem(any_server.get(path), 404, "not_found")
    reply = any_server.get("/v1/transform")
    problem(reply, 405, "method_not_allowed")
    assert reply.headers["allow"] == "POST"


def test_a_range_is_ignored(server):
    whole = server.get("/static/docs/favicon.png").content
    for asked in ("bytes=99999999-", "nonsense"):
        assert (
            server.http.get("/static/docs/favicon.png", headers={"range": asked}).content == whole
        )


def test_probes_may_use_head(server):
    assert server.http.head("/healthz").is_success and server.http.head("/readyz").is_success


def test_a_crash_shows_an_id_and_only_the_log_has_the_cause(server, monkeypatch, caplog):
    def crash(*arguments, **options):
        raise RuntimeError("a secret")

    monkeypatch.setattr(Executable, "run", crash)
    reply = server.transform(b"abc", **TINY)
    assert problem(reply, 500, "internal")["request_id"] == reply.headers["x-request-id"]
    assert "secret" not in reply.text
    (line,) = (json.loads(JsonLines().format(record)) for record in caplog.records)
    assert "a secret" in line["traceback"] and line["request_id"] == reply.headers["x-request-id"]
    assert server.service.budget.reserved == 0


def test_docs_need_nothing_from_outside(server):
    links = re.findall(r"(?:src|href)=\"([^\"]+)\"", server.get("/docs").text)
    assert len(links) >= 2 and all(link.startswith("./static/") for link in links)
    assert all(server.get(link).status_code == 200 for link in links)


def test_the_schemas_examples_work(server):
    schema = server.get("/openapi.json").json()
    assert "HTTPValidationError" not in json.dumps(schema)
    codes = schema["components"]["schemas"]["Problem"]["properties"]["code"]["enum"]
    assert set(KINDS) - set(codes) == {"io_error", "connection_failed"}
    operation = schema["paths"]["/v1/transform"]["post"]
    query = {
        entry["name"]: entry["example"] for entry in operation["parameters"] if "example" in entry
    }
    assert server.transform(bytes(12), **query).status_code == 200
    for end, described in server.get("/v1/plan", **query).json().items():
        fields = schema["components"]["schemas"]["Descriptor"]["properties"]
        examples = {name: f["examples"][0] for name, f in fields.items() if name != "strides"}
        assert end == "src" or described == examples
    shown = operation["responses"]["422"]["content"]["application/problem+json"]["example"]
    real = server.transform(bytes(12), **{**query, "dst_dtype": "flaot16"}).json()
    assert {**real, "suggestions": real["suggestions"][:2]} == shown
    infer = schema["paths"]["/v2/models/{model}/infer"]["post"]["requestBody"]["content"]
    reply = server.http.post(
        "/v2/models/transform/infer", json=infer["application/json"]["example"]
    )
    assert reply.json()["outputs"][0]["data"] == [1, 3, 5, 2, 4, 6]


def test_the_key_guards_all_but_health_and_pages():
    with serving(api_key="s3cret\n") as server:
        schema = server.get("/openapi.json").json()
        public = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
        for path in (*public, "/docs", "/static/docs/favicon.png"):
            assert server.get(path).status_code == 200
        for path, operations in schema["paths"].items():
            for method, operation in () if path in public | {"/"} else operations.items():
                reply = server.http.request(method, path)
                problem(reply, 401, "unauthorized")
                assert reply.headers["www-authenticate"] == "Bearer" and operation["security"]
        problem(server.get("/static/%2e%2e/metrics"), 404, "not_found")
        for wrong in ("Bearer s3cre", "Bearer s3crett", "Basic s3cret", "s3cret", b"Bearer \xe9"):
            problem(server.transform(b"abc", {"authorization": wrong}, **TINY), 401, "unauthorized")
        assert (
            server.transform(b"abc", {"authorization": "bearer s3cret"}, **TINY).content == b"abc"
        )


def test_metrics_count_and_no_client_text_becomes_a_label():
    with serving() as server:
        server.transform(b"abc", dst_dtype="int16", **TINY)
        server.transform(b"abc", dst_dtype="marker", **TINY)
        server.get("/marker")
        server.get("/v2/models/marker")
        text = server.get("/metrics").text
    assert "marker" not in text
    for line in (
        'tilecast_requests_total{code="ok",route="/v1/transform",status="200"} 1.0',
        'tilecast_requests_total{code="unknown_dtype",route="/v1/transform",status="422"} 1.0',
        'tilecast_requests_total{code="not_found",route="other",status="404"} 1.0',
        'tilecast_stage_seconds_count{backend="numpy",stage="convert"} 1.0',
        "tilecast_received_bytes_total 3.0",
        "tilecast_reserved_bytes 0.0",
    ):
        assert line in text.splitlines()


def test_one_log_line_for_each_request_in_which_text_stays_text(caplog):
    caplog.set_level(logging.INFO, "tilecast")
    with serving() as server:
        caplog.clear()
        good = server.transform(b"abc", {"x-request-id": "mine-1"}, **TINY)
        bad = server.http.get("/a%0d%0ab%1b[31m%e2%80%a8", headers={"x-request-id": '<b> "x"'})
        wait_until(lambda: len(caplog.records) == 2)
    lines = [JsonLines().format(record) for record in caplog.records]
    assert all(line.isascii() and line.isprintable() for line in lines)
    first, second = map(json.loads, lines)
    assert first["request_id"] == good.headers["x-request-id"] == "mine-1"
    assert (first["status"], first["backend"], first["sent_bytes"]) == (200, "numpy", 3)
    assert second["request_id"] == bad.headers["x-request-id"] and second["request_id"].isalnum()
    assert (second["path"], second["code"]) == ("/a\r\nb\x1b[31m\u2028", "not_found")
