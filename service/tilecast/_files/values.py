"""Scales, zero points, means and stds that a command is given as files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tilecast._engine.values import Value, read_value
from tilecast._errors import invalid_parameter
from tilecast._files import disk
from tilecast._files.opening import open_file, pick
from tilecast._files.tensor import naming, plan_for_tensor, read_values
from tilecast._formats.record import NpyTensor
from tilecast._planner.parameters import VALUE_PARAMETERS
from tilecast._planner.request import Request

_IN_A_FILE = re.compile(r"(.+?\.(?:npy|npz|pb|onnx|safetensors))(?::(.+))?", re.IGNORECASE)


class Loaded(NamedTuple):
    given: dict[str, Any]  # With a value in place of each file's name.
    paths: list[Path]


def from_files(given: Mapping[str, Any], folder: Path = Path()) -> Loaded:
    """`s.npy` names a file of one tensor, and `model.safetensors:NAME` one tensor of several."""
    loaded = Loaded(dict(given), [])
    for parameter in VALUE_PARAMETERS:
        text = given.get(parameter)
        if isinstance(text, str) and (found := _IN_A_FILE.fullmatch(text)):
            loaded.paths.append(path := folder / found[1])
            loaded.given[parameter] = _read(path, found[2], parameter)
    return loaded


def _read(path: Path, name: str | None, parameter: str) -> Value:
    file = open_file(path)
    with disk.accessing(path, "read"):
        tensor = pick(file, name, f"{path}:NAME")
        with naming(tensor):
            if isinstance(tensor, NpyTensor) and tensor.dtype is None:
                raise invalid_parameter(
                    parameter,
                    f"The file for {parameter} does not say what its values are.",
                    "NumPy loses bfloat16 and float8: save them as float32, or in safetensors.",
                )
            conversion = plan_for_tensor(tensor, Request())
            array = read_values(tensor, file.data, conversion.src)
            return read_value(array.view(conversion.transfer.src_dtype.numpy), parameter)
