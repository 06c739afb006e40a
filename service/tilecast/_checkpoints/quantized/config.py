"""A checkpoint's config.json, and the files that repeat its quantisation."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tilecast._checkpoints.quantized.refusals import inconsistent, not_understood
from tilecast._errors import TilecastError, quote
from tilecast._files import disk
from tilecast._files.reading import FileReader
from tilecast._formats.safetensors import MAX_TEXT_SIZE

NAME = "config.json"
KEY = "quantization_config"
# Each speaks only of the quantisation, and would be untrue of any result.
SIDE_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json", "recipe.yaml")
FLOATS = ("bfloat16", "float16", "float32")
_KEYS = (KEY, "compression_config")
_DTYPE_KEYS = ("dtype", "torch_dtype")
_TEXT_MODEL = "text_config"
_KINDS = {
    str: "text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}
_Value = TypeVar("_Value")


class Table(NamedTuple):
    """A JSON object whose values are checked as they are read. A null counts as absent."""

    values: dict[str, Any]
    place: str

    def optional(self, key: str, kind: type[_Value]) -> _Value | None:
        value = self.values.get(key)
        if value is not None and type(value) is not kind:
            raise self.faulty(key, _KINDS[kind])
        return value

    def required(self, key: str, kind: type[_Value]) -> _Value:
        if (value := self.optional(key, kind)) is None:
            raise inconsistent(f"The config has no {key} in {self.place}.", place=self.place)
        return value

    def table(self, key: str) -> "Table":
        return Table(self.optional(key, dict) or {}, f"{self.place}.{key}")

    def choice(self, key: str, known: Collection[_Value], default: _Value | None = None) -> _Value:
        kind = type(next(iter(known)))
        is_given = self.values.get(key) is not None or default is None
        value: Any = self.required(key, kind) if is_given else default
        value = value.lower() if isinstance(value, str) else value
        if value not in known:
            raise not_understood(
                f"The config's {key} is {quote(self.values[key])}, which tilecast does not read.",
                f"It reads {', '.join(map(str, known))}.",
                alternatives=list(known),
            )
        return value  # type: ignore[no-any-return]

    def extent(self, key: str) -> int:
        """Positive, or -1 for a whole axis."""
        if (value := self.required(key, int)) < 1 and value != -1:
            raise self.faulty(key, "positive")
        return value

    def block(self, key: str) -> tuple[int, int]:
        block = self.required(key, list)
        if [type(extent) for extent in block] != [int, int] or min(block) < 1:
            raise self.faulty(key, "two positive numbers")
        return block[0], block[1]

    def faulty(self, key: str, wanted: str) -> TilecastError:
        fault = f"In {self.place}, {key} is {quote(self.values[key])}, and not {wanted}."
        return inconsistent(fault, place=self.place)


class Config(NamedTuple):
    document: dict[str, Any]  # Empty where there is no config.json.
    quantization: Table | None

    def model_types(self) -> list[str]:
        return [
            name for part in _parts(self.document) if type(name := part.get("model_type")) is str
        ]

    @property
    def dtype(self) -> str | None:
        """What a loader makes of every float, scales included."""
        named = (part.get(key) for part in _parts(self.document) for key in _DTYPE_KEYS)
        return next((name for name in named if name in FLOATS), None)

    @property
    def ties_embeddings(self) -> bool | None:
        """None where it is left to the architecture."""
        said = (part.get("tie_word_embeddings") for part in _parts(self.document))
        return next((answer for answer in said if isinstance(answer, bool)), None)

    def rewritten(self, quantization: object, dtype: str | None) -> dict[str, Any]:
        document = without(self.document, _KEYS)
        for part in _parts(document) if dtype else ():
            part.update({key: dtype for key in _DTYPE_KEYS if key in part})
        return document | ({KEY: quantization} if quantization else {})


def _parts(document: dict[str, Any]) -> list[dict[str, Any]]:
    """A model with several towers has its language model's config inside its own."""
    inner = document.get(_TEXT_MODEL)
    return [document, inner] if isinstance(inner, dict) else [document]


def without(document: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    kept = {key: value for key, value in document.items() if key not in keys}
    if isinstance(inner := kept.get(_TEXT_MODEL), dict):
        kept[_TEXT_MODEL] = {key: value for key, value in inner.items() if key not in keys}
    return kept


def are_of_one_model(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether they differ at most in what these commands rewrite."""
    ours = (*_KEYS, *_DTYPE_KEYS)
    return json.dumps(without(first, ours)) == json.dumps(without(second, ours))


def read(folder: Path) -> Config:
    document = read_json(folder / NAME) or {}
    with disk.accessing(folder / NAME, "read"):
        found = [Table(part, NAME).table(key).values for part in _parts(document) for key in _KEYS]
    quantization = next(filter(None, found), None)
    method = (quantization or {}).get("quant_method")
    # The side files give what config.json lacks.
    if method in (None, "modelopt") and (side := read_json(folder / "hf_quant_config.json")):
        with disk.accessing(folder / "hf_quant_config.json", "read"):
            inner = Table(side, "hf_quant_config.json").table("quantization").values
        quantization = _joined({"quant_method": "modelopt", **inner}, quantization)
    elif method in (None, "gptq") and (side := read_json(folder / "quantize_config.json")):
        quantization = _joined({"quant_method": "gptq", **side}, quantization)
    return Config(document, None if quantization is None else Table(quantization, KEY))


def _joined(side: dict[str, Any], main: dict[str, Any] | None) -> dict[str, Any]:
    return side | {key: value for key, value in (main or {}).items() if value is not None}


def read_json(path: Path) -> dict[str, Any] | None:
    with disk.accessing(path, "read"):
        if not path.exists():
            return None
        encoded = FileReader(path)
        if len(encoded) > MAX_TEXT_SIZE:
            raise inconsistent(f"{path.name} is over {MAX_TEXT_SIZE} bytes long.", place="file")
        try:
            document = json.loads(encoded[:])
        except (ValueError, RecursionError) as error:
            raise inconsistent(f"{path.name} is not JSON: {error}.", place="file") from None
        if not isinstance(document, dict):
            raise inconsistent(f"{path.name} is not a JSON object.", place="file")
        return document
