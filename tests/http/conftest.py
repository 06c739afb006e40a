import pytest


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
