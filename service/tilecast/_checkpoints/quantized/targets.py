"""How a scheme is written in compressed-tensors' convention."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilecast._checkpoints.quantized import choosing, methods
from tilecast._checkpoints.quantized.config import KEY, Table
from tilecast._checkpoints.quantized.conventions import WHOLE, Convention
from tilecast._checkpoints.quantized.model import Model
from tilecast._checkpoints.quantized.refusals import unquantizable
from tilecast._checkpoints.quantized.weights import Weight
from tilecast._errors import TilecastError, quote
from tilecast._quantization.schemes import SCHEMES, Scheme, parse_scheme
from tilecast._warnings import TilecastWarning

_FORMATS = {
    "fp8_tensor": "float-quantized",
    "fp8_channel": "float-quantized",
    "fp8_block": "float-quantized",
    "int8_channel": "int-quantized",
    "int4_group": "pack-quantized",
    "mxfp8": "mxfp8-quantized",
    "mxfp4": "mxfp4-pack-quantized",
    "nvfp4": "nvfp4-pack-quantized",
}
_NARROW_SCALES = {"float8_e8m0fnu": "torch.uint8", "float8_e4m3fn": "torch.float8_e4m3fn"}
_LEAST_GROUP = 16  # Of those that a hint offers.
_MOST_GLOBS = 8
# Output layers that share the embedding's weight, and so are in no shard.
_TIED_HEADS = {
    "bert": "cls.predictions.decoder",
    "distilbert": "vocab_projector",
    "roberta": "lm_head.decoder",
    "xlm-roberta": "lm_head.decoder",
    "whisper": "proj_out",
}


class Target(NamedTuple):
    scheme: Scheme
    format: str
    weights: dict[str, Any]  # As the config describes them.
    convention: Convention


def check_scheme(scheme: Scheme) -> None:
    given = dict(scheme.given)
    if given.get("dtype", "float8_e4m3fn") != "float8_e4m3fn":
        raise _unwritable("dtype", given, "Leave it out: its float8 is float8_e4m3fn.")
    if given.get("scale_dtype") in _NARROW_SCALES:
        raise _unwritable("scale_dtype", given, "For scales that are powers of two, use mxfp8.")
    if given.get("rule") == "modelopt":
        raise _unwritable("rule", given, "Leave it out: its global scale divides.")
    if scheme.name == "fp8_block" and WHOLE in scheme.block:
        raise _unwritable("block", given, "Use fp8_channel or fp8_tensor, or give both extents.")


def _unwritable(key: str, given: dict[str, str], hint: str) -> TilecastError:
    fault = f"compressed-tensors' convention has no place for {key}={given[key]}."
    return unquantizable("invalid_request", fault, hint, parameter="scheme")


def target_for(scheme: Scheme, model_dtype: str) -> Target:
    """A loader rounds scales to the model's dtype, so they are rounded before they divide."""
    usual = {"rule": "compressed_tensors"} if scheme.global_scale else {}
    if "scale_dtype" in SCHEMES[scheme.name].options:
        usual["scale_dtype"] = model_dtype
    options = usual | dict(scheme.given)
    scheme = parse_scheme(":".join([scheme.name, *map("=".join, options.items())]))
    weights = {
        "num_bits": scheme.dtype.bits,
        "type": scheme.dtype.kind,
        "symmetric": not scheme.has_zero_point,
        "dynamic": False,
        **_strategy(scheme),
    }
    if narrow := _NARROW_SCALES.get(scheme.scale_dtype.name):
        weights["scale_dtype"] = narrow
    format = _FORMATS[scheme.name]
    return Target(scheme, format, weights, methods.ct_convention(Table(weights, KEY), format))


def _strategy(scheme: Scheme) -> dict[str, Any]:
    if not scheme.block:
        return {"strategy": "tensor"}
    if scheme.name == "fp8_block":
        return {"strategy": "block", "block_structure": list(scheme.block)}
    if scheme.block[1] == WHOLE:
        return {"strategy": "channel"}
    strategy = "tensor_group" if scheme.global_scale else "group"
    return {"strategy": strategy, "group_size": scheme.block[1]}


def check_groups(target: Target, chosen: Sequence[Weight]) -> None:
    """compressed-tensors reads ragged blocks, but no ragged groups."""
    group = target.weights.get("group_size", 1)
    if not (ragged := [weight for weight in chosen if weight.shape[1] % group]):
        return
    first, fitting = ragged[0], math.gcd(group, *(weight.shape[1] for weight in ragged))
    globs = list(dict.fromkeys(choosing.glob_for(weight.name) for weight in ragged))
    flags = " ".join(f"--exclude {glob!r}" for glob in globs[:_MOST_GLOBS])
    hint = f"To leave such weights unquantised, give {flags}."
    if "group" in SCHEMES[target.scheme.name].options and fitting >= _LEAST_GROUP:
        hint = f"Give the scheme the option :group={fitting}, which fits them all. {hint}"
    fault = (
        f"{quote(first.name)} has rows of {first.shape[1]} values, which is no multiple of the "
        f"group of {group}, and a loader would refuse it."
    )
    raise first.stored.blame(
        unquantizable("shape_mismatch", fault, hint, expected=[-1, group], actual=first.shape)
    )


def warnings_about(target: Target, chosen: Sequence[Weight]) -> list[TilecastWarning]:
    expert = next((weight.name for weight in chosen if ".experts." in weight.name), None)
    if not (expert and target.scheme.global_scale):
        return []
    detail = (
        f"transformers 5.27 loads experts such as {quote(expert)} without their global scale, "
        "and then computes nonsense."
    )
    hint = "The checkpoint is sound. For transformers, use mxfp4, int4_group or fp8_channel."
    return [TilecastWarning("loader_misreads", detail, hint)]


def quantization_config(target: Target, model: Model, chosen: Sequence[Weight]) -> dict[str, Any]:
    modules = list(map(choosing.module_of, chosen))
    common = {"weights": target.weights, "format": target.format}
    activations = _activations(target, chosen)
    groups = {"group_0": {"targets": ["Linear"], **common, "input_activations": activations}}
    if embeddings := list(filter(choosing.is_embedding, modules)):
        groups["group_1"] = {"targets": embeddings, **common}
    return {
        "quant_method": "compressed-tensors",
        "format": target.format,
        "quantization_status": "compressed",
        "config_groups": groups,
        "ignore": _ignored(model, modules),
    }


def _activations(target: Target, chosen: Sequence[Weight]) -> dict[str, Any] | None:
    """Scales that are found at run time. They let a server multiply in 8 bits."""
    if target.format not in ("float-quantized", "int-quantized"):
        return None
    found = {"num_bits": 8, "type": target.weights["type"], "symmetric": True, "dynamic": True}
    if target.weights["strategy"] != "block":
        return found | {"strategy": "token"}
    width = target.scheme.block[1]
    is_ragged = any(weight.shape[1] % width for weight in chosen)
    return None if is_ragged else found | {"strategy": "group", "group_size": width}


def _ignored(model: Model, quantized: Sequence[str]) -> list[str]:
    """Every module that a loader might take for a quantised one."""
    matrices = (weight for weight in model.weights.values() if len(weight.shape) == 2)
    modules = [choosing.module_of(w) for w in matrices if choosing.module_of(w) != w.name]
    heads = [_TIED_HEADS[name] for name in model.config.model_types() if name in _TIED_HEADS]
    if not any(module.endswith("lm_head") for module in quantized):
        heads.append("lm_head")
    ignored = sorted({*modules, *heads}.difference(quantized))
    # transformers moves the towers of some models under another prefix as it loads them.
    towers = _towers_of(ignored) - _towers_of(quantized)
    return ignored + [rf"re:(.*\.)?{tower}\..*" for tower in sorted(towers)]


def _towers_of(modules: Sequence[str]) -> set[str]:
    return {part for module in modules for part in module.split(".") if part in choosing.TOWERS}
