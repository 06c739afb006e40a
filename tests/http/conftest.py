import shutil

import pytest

_QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


def _serving(**settings):
    from tests.http.servers import serving

    with serving(**settings) as running:
        yield running


@pytest.fixture(scope="session")
def server():
    yield from _serving()


@pytest.fixture(scope="session")
def plain_server():
    yield from _serving(plain=True)


@pytest.fixture(params=["server", "plain_server"])
def any_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def playwright():
    from tests.http.servers import PATIENCE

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
    flags = ["--no-first-run", *(f"--disable-{name}" for name in _QUIET)]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser, server):
    """Opens the page. A script's error, a breach of the policy or a foreign request fails."""
    from tests.http.explorer import settled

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
