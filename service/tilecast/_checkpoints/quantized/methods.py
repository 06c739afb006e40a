"""From a config's `quant_method` to the convention of each weight."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from tilecast._checkpoints.quantized import conventions
from tilecast._checkpoints.quantized.config import Table
from tilecast._checkpoints.quantized.conventions import WHOLE, Convention
from tilecast._checkpoints.quantized.refusals import inconsistent, not_understood
from tilecast._errors import quote

# From the name of a tensor of codes, and the names of all tensors.
Lookup = Callable[[str, Collection[str]], Convention]
_CT_FORMATS = {
    "float-quantized": {("float", 8): conventions.CT_FP8},
    "int-quantized": {("int", bits): conventions.CT_INT8 for bits in range(2, 9)},
    "pack-quantized": {("int", 4): conventions.CT_PACKED_4, ("int", 8): conventions.CT_PACKED_8},
    "mxfp4-pack-quantized": {("float", 4): conventions.CT_MXFP4},
    "mxfp8-quantized": {("float", 8): conventions.CT_MXFP8},
    "nvfp4-pack-quantized": {("float", 4): conventions.CT_NVFP4},
}
_CT_FORMATS["naive-quantized"] = _CT_FORMATS["float-quantized"] | _CT_FORMATS["int-quantized"]


class Method(NamedTuple):
    name: str
    convention_of: Lookup


def read(config: Table) -> Method:
    name = config.choice("quant_method", _READERS)
    return Method(name, _READERS[name](config))


def _always(convention: Convention) -> Lookup:
    return lambda name, names: convention


def _fp8(config: Table) -> Lookup:
    config.choice("fmt", ["e4m3"], "e4m3")
    has_blocks = config.values.get("weight_block_size") is not None
    block = config.block("weight_block_size") if has_blocks else (WHOLE, WHOLE)
    # Both of the scale's names are in use, and both multiply.
    usual = replace(conventions.DEEPSEEK, block=block)
    other = replace(usual, scale="_scale")
    return lambda name, names: other if name + other.scale in names else usual


def _modelopt(config: Table) -> Lookup:
    if config.choice("quant_algo", ["fp8", "nvfp4"]) == "fp8":
        return _always(conventions.FP8)
    config.choice("group_size", [16], 16)
    return _always(conventions.MODELOPT_NVFP4)


def _gptq(config: Table) -> Lookup:
    bits = config.choice("bits", [4, 8])
    key = "checkpoint_format" if config.values.get("checkpoint_format") else "format"
    version = config.choice(key, ["gptq", "gptq_v2"], "gptq")
    config.choice("is_marlin_format", [False], False)
    convention = replace(
        conventions.GPTQ,
        dtype=f"uint{bits}",
        block=(1, config.extent("group_size")),
        zero_point_offset=1 if version == "gptq" else 0,
        is_shuffled=bool(config.optional("desc_act", bool)),
        is_symmetric=bool(config.optional("sym", bool)),
    )
    return _always(convention)


def _awq(config: Table) -> Lookup:
    config.choice("bits", [4])
    config.choice("version" if config.values.get("version") else "format", ["gemm"], "gemm")
    config.choice("zero_point", [True], True)
    return _always(replace(conventions.AWQ, block=(1, config.extent("group_size"))))


class _Group(NamedTuple):
    names: frozenset[str]
    patterns: list[re.Pattern[str]]
    convention: Convention

    @property
    def names_a_class(self) -> bool:
        return any(name[:1].isupper() and "." not in name for name in self.names)


def _compressed_tensors(config: Table) -> Lookup:
    if config.values.get("transform_config"):
        raise not_understood(
            "The config has a transform_config: the weights are rotated, and a plain checkpoint "
            "has no place for the rotations that undo this."
        )
    config.table("sparsity_config").choice("format", ["dense"], "dense")
    tables = config.table("config_groups")
    found = (tables.table(key) for key in tables.values)
    groups = [_ct_group(group, config) for group in found if group.table("weights").values]
    return lambda name, names: _ct_convention_of(name.rpartition(".")[0], groups)


def _ct_group(group: Table, config: Table) -> _Group:
    targets = group.required("targets", list)
    if not all(isinstance(target, str) for target in targets):
        raise group.faulty("targets", "a list of names")
    try:
        patterns = [re.compile(each[3:]) for each in targets if each.startswith("re:")]
    except (re.error, OverflowError, RecursionError):
        raise group.faulty("targets", "valid patterns") from None
    format = (group if group.values.get("format") else config).choice("format", _CT_FORMATS)
    return _Group(frozenset(targets), patterns, ct_convention(group.table("weights"), format))


def ct_convention(weights: Table, format: str) -> Convention:
    kind = weights.choice("type", ["int", "float"], "int"), weights.required("num_bits", int)
    if (convention := _CT_FORMATS[format].get(kind)) is None:
        raise not_understood(f"tilecast does not read {quote(kind[1])}-bit {kind[0]}s as {format}.")
    by_size = "group" if (weights.optional("group_size", int) or 0) > 0 else "tensor"
    strategies = ["tensor", "channel", "group", "tensor_group", "block"]
    strategy = weights.choice("strategy", strategies, by_size)
    if strategy == "block":
        block = weights.block("block_structure")
    elif strategy.endswith("group"):
        block = 1, weights.extent("group_size")
    else:
        block = (1 if strategy == "channel" else WHOLE), WHOLE
    return replace(
        convention,
        block=block,
        is_symmetric=weights.optional("symmetric", bool) is not False,
        is_shuffled=weights.values.get("actorder") in ("group", "dynamic", True),
    )


def _ct_convention_of(module: str, groups: list[_Group]) -> Convention:
    """The most specific target wins. Only a loader knows a module's class, or renames it."""
    tiers = (
        [group for group in groups if module in group.names],
        [group for group in groups if any(pattern.match(module) for pattern in group.patterns)],
        [group for group in groups if "Embedding" in group.names and "embed" in module],
        [group for group in groups if "Linear" in group.names],
        [group for group in groups if group.names_a_class],
        groups,
    )
    fitting = {group.convention for group in next(filter(None, tiers), ())}
    if len(fitting) != 1:
        raise inconsistent(
            f"The config_groups do not say how {quote(module)} is quantised: "
            f"{len(fitting) or 'none'} of them might be its own.",
            place="config_groups",
        )
    return fitting.pop()


_READERS: dict[str, Callable[[Table], Lookup]] = {
    "fp8": _fp8,
    "mxfp4": lambda config: _always(conventions.GPT_OSS),
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "gptq": _gptq,
    "awq": _awq,
}
