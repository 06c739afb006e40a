"""`tilecast compare`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from tilecast._cli import options
from tilecast._cli.options import Text, flag
from tilecast._cli.output import counted, say, say_json, say_table
from tilecast._cli.tensors import as_text
from tilecast._errors import invalid_parameter, with_context
from tilecast._planner.request import Request, check_request, make_request
from tilecast._shapes import show_shape

DIFFERENT = 1
_MAX_WORST = 10_000


def _of_actual(word: str, meaning: str) -> Any:
    return flag(word.upper(), meaning, f"--src-{word}", f"--actual-{word}", panel="ACTUAL")


def _of_golden(word: str, meaning: str) -> Any:
    return flag(word.upper(), meaning, f"--dst-{word}", f"--golden-{word}", panel="GOLDEN")


def _tolerance(kind: str) -> Any:
    return typer.Option(
        metavar="NUMBER",
        help=f"The {kind} tolerance.",
        show_default="one step of the coarser dtype",
    )


def compare(
    actual: Annotated[Path, typer.Argument(metavar="ACTUAL", help="What the device gave.")],
    golden: Annotated[Path, typer.Argument(metavar="GOLDEN", help="What it should have given.")],
    src_format: Annotated[Text, _of_actual("format", "Its layout.")] = None,
    src_dtype: Annotated[Text, _of_actual("dtype", "Its dtype, if not recorded.")] = None,
    src_shape: Annotated[Text, _of_actual("shape", "Its stored shape.")] = None,
    tensor: Annotated[Text, flag("NAME", "Which one, of several.", panel="ACTUAL")] = None,
    dst_format: Annotated[Text, _of_golden("format", "Its layout.")] = None,
    dst_dtype: Annotated[Text, _of_golden("dtype", "Its dtype, if not recorded.")] = None,
    dst_shape: Annotated[Text, _of_golden("shape", "Its stored shape.")] = None,
    golden_tensor: Annotated[
        Text, flag("NAME", "Which one, if not the same as --tensor.", panel="GOLDEN")
    ] = None,
    logical_shape: Annotated[
        Text, flag("SHAPE", "The unpadded extents, in N, C, (D), H, W order.")
    ] = None,
    rtol: Annotated[float | None, _tolerance("relative")] = None,
    atol: Annotated[float | None, _tolerance("absolute")] = None,
    worst: Annotated[
        int, typer.Option(min=0, max=_MAX_WORST, metavar="COUNT", help="Mismatches to list.")
    ] = 5,
    as_json: options.Json = False,
) -> None:
    """Compare a tensor with a golden one, whatever their layouts.

    The exit status is 0 if |actual - golden| <= atol + rtol * |golden| everywhere, 1 if not, and
    2 if the two cannot be compared.

    Example: tilecast compare out.bin golden.npy --src-dtype float16 --src-format NC1HWC0
    """
    from tilecast._compare import report
    from tilecast._compare.align import Side
    from tilecast._files import disk
    from tilecast._files.opening import open_file, pick

    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < math.inf:
            error = invalid_parameter(name, f"{name} is {value}; it must be a number from 0 up.")
            raise with_context(error, "read the request")
    given = make_request(
        src_format, dst_format, src_dtype=src_dtype, dst_dtype=dst_dtype, src_shape=src_shape,
        dst_shape=dst_shape, logical_shape=logical_shape,
    )  # fmt: skip
    check_request(Request(src_format or dst_format, dst_format, src_dtype))
    check_request(Request(dst_dtype=dst_dtype))
    files = open_file(actual), open_file(golden)
    if golden_tensor is None and len(files[1].tensors) > 1:
        golden_tensor = tensor
    with disk.accessing(actual, "read"):
        request = Request(
            src_format, None, src_dtype, None, given.src_shape, None, given.logical_shape
        )
        first = Side("ACTUAL", files[0], pick(files[0], tensor), request)
    with disk.accessing(golden, "read"):
        request = Request(dst_format, None, dst_dtype, None, given.dst_shape)
        second = Side("GOLDEN", files[1], pick(files[1], golden_tensor, "--golden-tensor"), request)
    result = report.compare(first, second, rtol, atol, worst)
    (say_json if as_json else _say_report)(result)
    if not result["match"]:
        raise typer.Exit(DIFFERENT)


def _say_report(result: Any) -> None:
    for role in ("actual", "golden"):
        side = result[role]
        name = "" if side["tensor"] is None else f" [{side['tensor']}]"
        held = as_text(side["format"], side["dtype"], side["shape"])
        say(f"{role.upper()}  {side['path']}{name}: {held}")
    cosine = result["cosine_similarity"]
    say(
        "",
        f"largest absolute error  {result['max_abs_error']:.6g}",
        f"largest relative error  {result['max_rel_error']:.6g}",
        f"cosine similarity       {'undefined' if cosine is None else f'{cosine:.6f}'}",
        *(
            f"{label:<24}{result['actual'][key]} in ACTUAL, {result['golden'][key]} in GOLDEN"
            for label, key in (("NaN", "nan_count"), ("infinity", "inf_count"))
        ),
        "",
    )
    if result["worst"]:
        axes = f" ({','.join(result['axes'])})" if result["axes"] else ""
        rows = [
            [
                show_shape(each["index"]),
                *map(_number, (each["actual"], each["golden"], each["abs_error"])),
            ]
            for each in result["worst"]
        ]
        say_table([f"Worst at{axes}", "Actual", "Golden", "Error"], rows, right=3)
        say("")
    values = counted(result["count"], "value")
    limits = f"rtol {result['rtol']:.3g}, atol {result['atol']:.3g}"
    if result["match"]:
        say(f"match: {values} within {limits}")
    else:
        say(f"mismatch: {result['mismatches']} of {values} outside {limits}")
    if explanation := result["matches_if"]:
        say(f"{explanation['summary']}: give {explanation['flags']}")


def _number(value: complex) -> str:
    return str(value) if isinstance(value, int) else f"{value:.8g}"
