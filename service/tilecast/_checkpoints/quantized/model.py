"""A checkpoint as weights with real values, however they are stored. Nothing here writes."""

import collections
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tilecast._checkpoints import folders
from tilecast._checkpoints.quantized import config as configs
from tilecast._checkpoints.quantized import conventions, methods
from tilecast._checkpoints.quantized.config import Config
from tilecast._checkpoints.quantized.refusals import inconsistent, not_understood
from tilecast._checkpoints.quantized.weights import Stored, Weight, bind, has_doubtful_zero_points
from tilecast._errors import quote
from tilecast._files import disk
from tilecast._files.cautions import WIDE_FLOATS, likewise
from tilecast._files.opening import TensorFile
from tilecast._files.reading import FileReader
from tilecast._warnings import TilecastWarning

# The ends of names that only a quantiser gives.
_CODES = ("weight_packed", "qweight", "_proj_blocks", ".W_q")
_SIDES = re.compile(
    r"(weight_(scale|scale_2|global_scale|zero_point|shape|g_idx)|_scale_inv"
    r"|_proj(_scales?|\.scales)|(^|\.)(qzeros|g_idx|absmax|SCB))$"
)
# What serves only the quantisation of activations, or of the attention's cache.
_OF_ACTIVATIONS = re.compile(
    r"(^|[._])(input|output|activation)_(scale|scale_ub|global_scale|zero_point)$"
)
_OF_CACHE = re.compile(r"\.((k|v|q|kv|prob)_(scale|zero_point)|k_proj\.k_bias|v_proj\.v_bias)$")
_OF_ARITHMETIC = re.compile(r"scale|quant|zero|offset|amax|transform|rotation|^weight_")


class Model(NamedTuple):
    checkpoint: folders.Checkpoint
    files: list[TensorFile]  # For each shard.
    config: Config
    method: str | None  # The config's `quant_method`.
    weights: dict[str, Weight]  # In the shards' order, with no side tensors.
    dropped: list[Stored]  # The scales of activations, which no weight needs.

    @property
    def description(self) -> dict[str, int]:
        """How many weights each convention has."""
        kinds = (weight.stored_as for weight in self.weights.values() if weight.is_quantized)
        return dict(collections.Counter(kinds))

    def warnings(self) -> list[TilecastWarning]:
        doubtful = [name for name, each in self.weights.items() if has_doubtful_zero_points(each)]
        if not doubtful:
            return []
        detail = (
            f"{quote(doubtful[0])} has zero points that its config rules out, and readers differ "
            f"on those. They are read as AutoGPTQ reads them.{likewise(len(doubtful) - 1)}"
        )
        hint = "Check the config's checkpoint_format and sym, and then the model's answers."
        return [TilecastWarning("zero_point_ambiguous", detail, hint)]


def is_quantized(path: Path) -> bool:
    """Whether the config of this folder, index or file says so."""
    return method_named_by(path) is not None


def method_named_by(path: Path) -> str | None:
    """The config's word, whether or not tilecast reads that method."""
    table = configs.read(path if path.is_dir() else path.parent).quantization
    return None if table is None else str(table.values.get("quant_method") or "no method named")


def open_model(path: Path, out: Path | None = None) -> Model:
    """Every tensor is accounted for, or the checkpoint is refused."""
    checkpoint = folders.find(path, out)
    return model_of(checkpoint, folders.read_headers(checkpoint))


def model_of(checkpoint: folders.Checkpoint, files: list[TensorFile]) -> Model:
    config = configs.read(checkpoint.folder)
    with disk.accessing(checkpoint.folder / configs.NAME, "read"):
        method = methods.read(config.quantization) if config.quantization else None
    tensors = _by_name(files)
    quantized = _bind_all(tensors, method)
    parts = {part.name for weight in quantized.values() for part in weight.parts}
    modules = {_module_of(weight.name) for weight in quantized.values()}
    weights: dict[str, Weight] = {}
    dropped = []
    for name, stored in tensors.items():
        if name in parts and name not in quantized:
            continue
        with stored.blamed():
            if method and name not in quantized and _is_dropped(stored, modules):
                dropped.append(stored)
                continue
            weight = quantized.get(name) or _plain(stored, modules, has_method=bool(method))
            if weights.setdefault(weight.name, weight) is not weight:
                fault = f"{quote(weight.name)} is there twice, once quantised and once not."
                raise inconsistent(fault, place="tensors")
    return Model(checkpoint, files, config, method and method.name, weights, dropped)


def owners(names: Collection[str]) -> dict[str, str]:
    """The weight that each tensor serves, as far as names alone tell. A plain one is its own."""
    found = {name: name for name in names}
    for naming in conventions.NAMINGS:
        scales = (name for name in names if name.endswith(naming.scale))
        for stem in (scale.removesuffix(naming.scale) for scale in scales):
            if stem + naming.codes in found:
                parts = (stem + ending for ending in naming.endings)
                found.update((part, stem + naming.result) for part in parts if part in found)
    weights = {_module_of(weight): weight for part, weight in found.items() if part != weight}
    for name in filter(_OF_ACTIVATIONS.search, names):
        found[name] = weights.get(_module_of(name), name)
    return found


def _by_name(files: Sequence[TensorFile]) -> dict[str, Stored]:
    tensors: dict[str, Stored] = {}
    for file in files:
        assert isinstance(file.data, FileReader)
        for tensor in file.tensors:
            stored = Stored(file.data, tensor)
            if (first := tensors.setdefault(tensor.name, stored)) is not stored:
                with stored.blamed():
                    fault = f"{quote(tensor.name)} is in {first.data.path.name} too."
                    raise inconsistent(fault, place="tensors")
    return tensors


def _bind_all(tensors: Mapping[str, Stored], method: methods.Method | None) -> dict[str, Weight]:
    """By the name of its codes."""
    quantized = {}
    for name, stored in tensors.items():
        if not _holds_codes(stored, tensors):
            continue
        with stored.blamed():
            if method is None:
                raise inconsistent(
                    f"{quote(name)} is {stored.dtype} and looks quantised, but no config says how.",
                    f"Put the model's {configs.NAME}, with its {configs.KEY}, beside the weights. "
                    "If it has no scales, cast it with tilecast pack --dst-dtype.",
                    place=configs.KEY,
                )
            quantized[name] = bind(stored, method.convention_of(name, tensors), tensors)
    return quantized


def _holds_codes(stored: Stored, names: Collection[str]) -> bool:
    """Masks and position ids are narrow too, but are neither called weights nor have scales."""
    name = stored.name
    if name.endswith(_CODES):
        return True
    if not _is_narrow(stored) or _is_side(stored):
        return False
    has_scale = any(name + ending in names for ending in ("_scale", "_scale_inv", "_scales"))
    return has_scale or name.endswith(("weight", "blocks")) or stored.dtype.startswith("float")


def _is_narrow(stored: Stored) -> bool:
    return stored.dtype not in WIDE_FLOATS and len(stored.shape) >= 2


def _is_side(stored: Stored) -> bool:
    is_narrow_scale = _is_narrow(stored) and stored.name.endswith(("scale", "scales"))
    return is_narrow_scale or bool(_SIDES.search(stored.name))


def _module_of(name: str) -> str:
    return name.rpartition(".")[0]


def _is_dropped(stored: Stored, modules: Collection[str]) -> bool:
    if _OF_ACTIVATIONS.search(stored.name):
        return _module_of(stored.name) in modules
    # A model's own parameter may have such a name, but it would be a vector as long as a head.
    is_per_head = math.prod(stored.shape[-1:]) == 1 or stored.name.endswith("_bias")
    return is_per_head and bool(_OF_CACHE.search(stored.name))


def _plain(stored: Stored, modules: Collection[str], *, has_method: bool) -> Weight:
    module, _, last = stored.name.rpartition(".")
    if _is_side(stored):
        hint = "If IN is one shard of several, name their folder."
        raise inconsistent(
            f"{quote(stored.name)} belongs to a quantised weight, but "
            + (
                "there is none that the config gives it to." if has_method else "no config has one."
            ),
            hint,
            place="tensors",
        )
    if last == "pre_quant_scale" or (module in modules and _OF_ARITHMETIC.search(last)):
        raise not_understood(
            f"{quote(stored.name)} changes how its quantised module computes, and a plain "
            "checkpoint has no place for it."
        )
    return Weight(stored.name, stored.shape, stored)
