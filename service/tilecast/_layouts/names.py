"""From a format's name or tag, without its options, to a layout."""

import re

from tilecast._errors import TilecastError, quote
from tilecast._layouts.catalogue import (
    CATALOGUE,
    LISTED_NAMES,
    NOT_IMPLEMENTED,
    PLAIN_AXES,
    VENDOR_ORDERS,
)
from tilecast._layouts.model import Layout
from tilecast._layouts.tags import WEIGHT_LETTERS, TagError, openvino_tag, recased, tag_pattern
from tilecast._slips import meant

# What a vendor's header puts before a name: Ascend, Rockchip, cuDNN, MNN and OpenVINO.
_PREFIX = re.compile(
    r"^(acl_format_|acl_|(ge::)?format_|rknn_tensor_|cudnn_tensor_|mnn_data_format_"
    r"|(cldnn::)?format::)"
)
# TensorRT's HWC has a batch axis and ours has none, so its names keep their k.
_TENSORRT_PREFIX = re.compile(r"^(nvinfer1::|tensorrt\.|trt\.)?tensorformat(::k|\.)")
_ONEDNN_PREFIX = re.compile(r"^(dnnl_|(dnnl::)?(memory::)?format_tag::)")
# NC8HW8 and its like, as MNN, CUTLASS and early TensorRT write blocks of channels.
_CHANNEL_BLOCKS = re.compile(r"k?nc([1-9][0-9]{0,2})hw\1")
_WORDS = ("fractal", "linear", "scale", "transpose", "vect", "bias")

_BY_NAME = {
    prefix + name.lower(): entry.layout
    for entry in CATALOGUE
    for name in (entry.layout.name, *entry.aliases)
    for prefix in (("", "k") if entry.vendor == "TensorRT" else ("",))
}
_VENDOR_ORDERS = {name.lower(): order.lower() for name, order in VENDOR_ORDERS.items()}
_NOT_IMPLEMENTED = {name.lower(): name for name in NOT_IMPLEMENTED}
_PLAIN_AXES = [sorted(axes) for axes in PLAIN_AXES]


def layout_named(text: str, parameter: str) -> Layout:
    name = _ONEDNN_PREFIX.sub("", text)
    return _named(name, parameter) or _tagged(name, parameter)


def _unprefixed(name: str) -> str:
    return _PREFIX.sub("", _TENSORRT_PREFIX.sub("k", name.lower()))


def _named(name: str, parameter: str) -> Layout | None:
    folded = _unprefixed(name)
    order = _VENDOR_ORDERS.get(folded, folded)
    axes = order.translate(WEIGHT_LETTERS)
    if sorted(axes) in _PLAIN_AXES:
        return Layout(order.upper(), " ".join(axes))
    if folded in _NOT_IMPLEMENTED:
        raise TilecastError(
            "not_implemented",
            f"{_NOT_IMPLEMENTED[folded]} is a real format that tilecast does not convert.",
            hint="No other name stands in for it. If its vendor defines it as a blocked order "
            "of its axes, write that order as a tag.",
            parameter=parameter,
            alternatives=[],
        )
    if folded in _BY_NAME:
        return _BY_NAME[folded]
    if blocks := _CHANNEL_BLOCKS.fullmatch(folded):
        return _tagged(f"nChw{blocks[1]}c", parameter)
    if tag := openvino_tag(folded):
        return layout_named(tag, parameter)
    return None


def _tagged(name: str, parameter: str) -> Layout:
    try:
        return Layout(name, tag_pattern(name))
    except TagError as error:
        place = f"at character {error.position + 1}, {error.reason}"
        if error.past_limit:
            raise TilecastError(
                "invalid_request",
                f"{parameter} {quote(name)} is past a limit: {place}.",
                parameter=parameter,
                position=error.position,
            ) from None
        suggestions = recased(name) or _mistyped(name)
        raise TilecastError(
            "unknown_format",
            f"{parameter} {quote(name)} is not a format name, and not a tag: {place}.",
            hint=f"Did you mean {suggestions[0]}?"
            if suggestions
            else "`tilecast formats` lists the names, and says how to write a tag.",
            parameter=parameter,
            position=error.position,
            suggestions=suggestions,
        ) from None


def _mistyped(name: str) -> list[str]:
    # MindSpore shortens FRACTAL to FRAC.
    spelled_out = re.sub("^frac(?=_?[nz])", "fractal", _unprefixed(name))
    return meant(spelled_out, LISTED_NAMES, _WORDS)
