"""The checks that every refusal must pass."""

import json

import pytest

from tilecast import TilecastError
from tilecast._errors import to_problem


def refusal(code, function, *args, **kwargs):
    """The error that the call raises: of this code, saying where it arose, and fit for JSON."""
    __tracebackhide__ = True
    with pytest.raises(TilecastError) as raised:
        function(*args, **kwargs)
    error, problem = raised.value, to_problem(raised.value)
    assert error.code == code, str(error)
    assert error.component
    assert error.operation
    assert error.detail.endswith(".")
    assert json.loads(json.dumps(problem)) == problem
    return error
