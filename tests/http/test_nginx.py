"""The service, its pages and the client, behind a real nginx with the example's configuration."""

import contextlib
import re
import shutil
import socket
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

import httpx2
import numpy as np
import pytest

import tilecast
from tests.http.proxies import forwarding
from tests.http.servers import PATIENCE, serving, wait_until

EXAMPLE = (Path(__file__).parents[2] / "deploy/nginx.conf").read_text()
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
X = np.arange(1 << 21, dtype=np.float32).reshape(2048, 1024)
MAIN = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    include site.conf;
}
"""
pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx")


@contextlib.contextmanager
def nginx(upstream_port, *edits):
    """Its address with the prefix. Each edit replaces one piece of the example."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    site = EXAMPLE
    for old, new in (*edits, (":8000", f":{upstream_port}"), (" 8080", f" 127.0.0.1:{port}")):
        assert site.count(old) == 1
        site = site.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "site.conf").write_text(site)
        Path(folder, "nginx.conf").write_text(MAIN)
        with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
            try:
                wait_until(lambda: process.poll() is not None or Path(folder, "nginx.pid").exists())
                assert process.poll() is None
                yield f"http://127.0.0.1:{port}/tilecast"
            finally:
                process.terminate()


@pytest.fixture(scope="module")
def url(server):
    with nginx(server.port) as url:
        yield url


def get(url):
    return httpx2.get(url, timeout=PATIENCE, trust_env=False, verify=False, follow_redirects=True)


def refusal(call, *arguments, **options):
    with pytest.raises(tilecast.TilecastError) as caught:
        call(*arguments, **options)
    return caught.value


def test_large_tensors_and_long_queries_pass(url):
    with tilecast.Client(url) as client:
        np.testing.assert_array_equal(client.transform(X, "ab", "ba"), X.T)
        assert [x.tolist() for x in client.transform_many([X[0, :2]], flip=0)] == [[1, 0]]
    query = "src_dtype=int8&dst_dtype=float32&src_shape=3000&scale_axis=0&src_scale="
    assert get(f"{url}/v1/plan?{query}" + ",".join(["0.25"] * 3000)).status_code == 200


def test_the_services_own_refusal_of_a_large_body_comes_through():
    with serving(max_tensor_bytes=1 << 20) as server, nginx(server.port) as url:
        client = tilecast.Client(url)
        assert refusal(client.transform, X).limit == 1 << 20
        np.testing.assert_array_equal(client.transform(X[0]), X[0])


@pytest.mark.parametrize("path", ["", "/docs"])
def test_pages_link_only_inside_the_prefix(url, path):
    page = get(url + path)
    links = re.findall(r"""(?:src=|href=|url: )["']([^"'#?]+)["']""", page.text)
    assert len(links) >= 4
    for link in links:
        target = urllib.parse.urljoin(str(page.url), link)
        assert target.startswith(f"{url}/") and get(target).status_code == 200, link


def test_nginxs_own_refusals_are_explained(server):
    with nginx(server.port, ("client_max_body_size 0;", "")) as url:
        error = refusal(tilecast.Client(url).transform, X)
        assert (error.code, error.component, error.limit) == ("too_large", "proxy", None)
        assert "client_max_body_size" in error.hint
        error = refusal(tilecast.Client(url.removesuffix("cast")).transform, X[0])
        assert "404" in error.detail and "prefix" in error.hint
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with nginx(closed.getsockname()[1]) as url:
            error = refusal(tilecast.Client(url).transform, X)
    assert error.code == "connection_failed" and "502" in error.detail
    assert "cannot reach the server" in error.hint


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_certificates_of_both_ends(server, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*making.split(), *names], check=True, capture_output=True)
    tls = f"""8080 ssl; ssl_certificate {cert}; ssl_certificate_key {key};
        ssl_client_certificate {cert}; ssl_verify_client on;"""
    with nginx(server.port, ("8080;", tls)) as plain:
        url = plain.replace("http:", "https:")
        assert "ca_file" in refusal(tilecast.Client(url).transform, X[0]).hint
        assert "cert_file" in refusal(tilecast.Client(url, ca_file=cert).transform, X[0]).hint
        files = {"ca_file": cert, "cert_file": cert, "key_file": key}
        np.testing.assert_array_equal(tilecast.Client(url, **files).transform(X), X)
        with forwarding() as (proxy, heads):
            client = tilecast.Client(url, proxy=proxy, api_key="k", **files)
            for _ in range(2):
                np.testing.assert_array_equal(client.transform(X[0]), X[0])
                client.close()
    assert [head.split()[0] for head in heads] == ["CONNECT"] * 2 and "Bearer" not in heads[0]
    assert refusal(tilecast.Client, url, cert_file=cert).parameter == "cert_file"


@pytest.mark.extended
def test_both_pages_convert_in_a_browser(url, browser):
    page = browser.new_page()
    page.set_default_timeout(PATIENCE * 1000)
    replies = []
    page.on("response", lambda reply: replies.append((reply.url, reply.status)))
    with page.expect_response("**/explorer/picture?*"):
        page.goto(f"{url}/")
    page.goto(f"{url}/docs")
    page.get_by_text("Liveness", exact=True).first.click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/healthz"):
        page.get_by_role("button", name="Execute").click()
    assert (f"{url}/healthz", 200) in replies
    assert [each for each in replies if not (each[0].startswith(url) and each[1] == 200)] == []
