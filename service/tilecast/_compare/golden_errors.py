"""GOLDEN is read as a source, but `dst_` parameters describe it. These refusals say so."""

from typing import Any

from tilecast._compare.parameters import Description
from tilecast._errors import Code, TilecastError
from tilecast._formats.record import Tensor
from tilecast._layouts.parse import parse_format
from tilecast._shapes import UNKNOWN, show_shape


def misdescribed(tensor: Tensor, known: Description, cause: TilecastError) -> TilecastError | None:
    """From the cause's code and fields. None where its own words hold for GOLDEN too."""
    what = " ".join(filter(None, (known.format, known.dtype or tensor.dtype)))
    parameter = getattr(cause, "parameter", None)
    if cause.code == "size_mismatch":
        return _wrong_size(what, cause.expected, cause.actual)
    if cause.code == "shape_mismatch":
        return _refusal(
            "shape_mismatch",
            f"GOLDEN as {what} has the shape {show_shape(cause.actual)} where "
            f"{show_shape(cause.expected).replace(str(UNKNOWN), '?')} is needed.",
            "Check dst_format, with its block size, and dst_shape or logical_shape.",
            expected=cause.expected,
            actual=cause.actual,
        )
    if cause.code == "unresolved_shape" and not parse_format(known.format or "ND").blocked:
        detail = "Neither tensor records a shape."
        hint = f"Give dst_shape, in the order of {known.format or 'ND'}."
        return _refusal("unresolved_shape", detail, hint, ranges={})
    if cause.code != "invalid_request":
        return None
    if parameter in ("src_dtype", "dst_dtype"):
        return _wrong_dtype(tensor.dtype, known.dtype)
    if parameter == "src_format":
        return _wrong_format(tensor.format, known.format)
    if parameter == "src_shape":
        detail = "GOLDEN's shape has an unknown extent, or too many axes."
        return _refusal(cause.code, detail, "Give every extent.", parameter="dst_shape")
    return None


def _wrong_size(what: str, expected: int, actual: int) -> TilecastError:
    return _refusal(
        "size_mismatch",
        f"GOLDEN as {what} would take {expected} bytes, but there are {actual}.",
        "Check dst_dtype, dst_format and the shape, and that the file is whole. Raw bytes take "
        "from ACTUAL what is not given.",
        expected=expected,
        actual=actual,
    )


def _wrong_dtype(recorded: str | None, named: str | None) -> TilecastError:
    if named is None:
        detail = "GOLDEN's data is void, which does not say what it holds."
        hint = "Give dst_dtype. NumPy saves bfloat16, float8 and 4-bit values so."
    else:
        detail = (
            f"dst_dtype is {named}, but GOLDEN's data is {recorded or 'void of another width'}."
        )
        hint = "Here dst_dtype only renames void or unsigned data; nothing is cast."
    return _refusal("invalid_request", detail, hint, parameter="dst_dtype")


def _wrong_format(recorded: str | None, named: str | None) -> TilecastError:
    if recorded is None or recorded.partition(":")[0] == (named or "").partition(":")[0]:
        detail = f"GOLDEN's format {named} lacks an option that it needs, such as its block size."
        hint = "Add it to dst_format, as in NC1HWC2:c0=16."
    else:
        detail = f"dst_format is {named}, but the file says that GOLDEN is {recorded}."
        hint = "Leave dst_format out, or give ND to take the tensor as it is stored."
    return _refusal("invalid_request", detail, hint, parameter="dst_format")


def _refusal(code: Code, detail: str, hint: str, **fields: Any) -> TilecastError:
    return TilecastError(
        code, detail, component="compare", operation="compare", hint=hint, **fields
    )
