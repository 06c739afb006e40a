"""`tilecast compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilecast._cli import options
from tilecast._cli.options import Text, flag
from tilecast._cli.output import progress, say_report, warn

if TYPE_CHECKING:
    from tilecast._compare.many.manifest import Manifest
    from tilecast._compare.many.pairing import Pairing
    from tilecast._compare.many.survey import Survey

DIFFERENT = 1
_Patterns = list[str] | None
_Number = float | None
_SCALE = "Its scale: numbers with commas, or a file."
_ZERO_POINT = "Its value that stands for zero."
_OFFSET = "Bytes to skip in a raw file. With it, bytes after the tensor are ignored too."


def _of_actual(word: str, metavar: str, meaning: str) -> Any:
    return flag(metavar, meaning, f"--src-{word}", f"--actual-{word}", panel="ACTUAL")


def _of_golden(word: str, metavar: str, meaning: str) -> Any:
    return flag(metavar, meaning, f"--dst-{word}", f"--golden-{word}", panel="GOLDEN")


def _of_both(metavar: str, meaning: str) -> Any:
    return flag(metavar, meaning, panel="Both")


def _limit(meaning: str) -> Any:
    return flag("NUMBER", meaning, panel="What counts as a match")


def _of_many(metavar: str, meaning: str, *names: str) -> Any:
    return flag(metavar, meaning, *names, panel="Many tensors")


def compare(
    context: typer.Context,
    actual: Annotated[
        Path, typer.Argument(metavar="ACTUAL", help="What the device gave: a file or a folder.")
    ],
    golden: Annotated[Path, typer.Argument(metavar="GOLDEN", help="What it should have given.")],
    src_format: Annotated[Text, _of_actual("format", "FORMAT", "Its layout.")] = None,
    src_dtype: Annotated[Text, _of_actual("dtype", "DTYPE", "Its dtype, if not recorded.")] = None,
    src_shape: Annotated[Text, _of_actual("shape", "SHAPE", "Its stored shape.")] = None,
    src_scale: Annotated[Text, _of_actual("scale", "VALUES", _SCALE)] = None,
    src_zero_point: Annotated[Text, _of_actual("zero-point", "VALUES", _ZERO_POINT)] = None,
    src_offset: Annotated[Text, _of_actual("offset", "BYTES", _OFFSET)] = None,
    tensor: Annotated[Text, flag("NAME", "Just this one, of several.", panel="ACTUAL")] = None,
    dst_format: Annotated[Text, _of_golden("format", "FORMAT", "Its layout.")] = None,
    dst_dtype: Annotated[Text, _of_golden("dtype", "DTYPE", "Its dtype, if not recorded.")] = None,
    dst_shape: Annotated[Text, _of_golden("shape", "SHAPE", "Its stored shape.")] = None,
    dst_scale: Annotated[Text, _of_golden("scale", "VALUES", _SCALE)] = None,
    dst_zero_point: Annotated[Text, _of_golden("zero-point", "VALUES", _ZERO_POINT)] = None,
    dst_offset: Annotated[Text, _of_golden("offset", "BYTES", _OFFSET)] = None,
    golden_tensor: Annotated[
        Text, flag("NAME", "Which one, if not the same as --tensor.", panel="GOLDEN")
    ] = None,
    logical_shape: Annotated[
        Text, _of_both("SHAPE", "The unpadded extents, in N, C, (D), H, W order.")
    ] = None,
    scale_axis: Annotated[Text, _of_both("AXIS", "The axis of a list of scales.")] = None,
    scale_block: Annotated[Text, _of_both("BLOCK", "The block that shares one scale.")] = None,
    rtol: Annotated[_Number, _limit("Each value's relative tolerance.")] = None,
    atol: Annotated[_Number, _limit("Each value's absolute tolerance.")] = None,
    min_cosine: Annotated[_Number, _limit("The least cosine similarity, such as 0.99.")] = None,
    max_relative_error: Annotated[
        _Number, _limit("The most that the error's L2 norm may be, over GOLDEN's.")
    ] = None,
    manifest: Annotated[
        Path | None, _of_many("FILE", "A TOML file of patterns, with each one's parameters.")
    ] = None,
    include: Annotated[_Patterns, _of_many("GLOB", "Only tensors of these names.")] = None,
    exclude: Annotated[_Patterns, _of_many("GLOB", "No tensors of these names.")] = None,
    ignore_missing: Annotated[
        bool, _of_many("", "ACTUAL may lack some of GOLDEN's tensors.", "--ignore-missing")
    ] = False,
    worst: Annotated[int, flag("COUNT", "Mismatches to list.")] = 5,
    html: Annotated[Path | None, flag("FILE", "Also write the report as one web page.")] = None,
    as_json: options.Json = False,
) -> None:
    """Compare a tensor, a folder or a checkpoint with a golden one, whatever their layouts.

    The exit status is 0 for a match, 1 for a mismatch, and 2 if nothing could be compared. Unless
    limits are given, each value may be off by one step of the coarser dtype.

    Example: tilecast compare out.bin golden.npy --src-dtype float16 --src-format NC1HWC0

    Example: tilecast compare dumps/ golden/ --min-cosine 0.99 --html report.html
    """
    from tilecast._cli import compare_report
    from tilecast._compare import result
    from tilecast._compare.many import cautions, survey
    from tilecast._compare.many.choosing import Argument, choose, narrowed
    from tilecast._compare.many.manifest import Manifest
    from tilecast._compare.many.pairing import Pairing
    from tilecast._compare.parameters import read_worst

    rules, worst = Manifest(context.params, manifest), read_worst(worst)
    has_scales = (src_scale, dst_scale, manifest) != (None, None, None)
    chosen = choose(
        Argument(actual, tensor, has_header=src_offset is not None),
        Argument(golden, golden_tensor, has_header=dst_offset is not None),
        has_scales=has_scales,
    )
    is_one = not isinstance(chosen, Pairing)
    pairing = narrowed(chosen, include or (), exclude or ())
    if isinstance(chosen, Pairing):
        rules.check_patterns(chosen.names)
        warn(*cautions.unread_texts(actual, golden))
    if is_one and not has_scales:
        warn(*cautions.unscaled_codes(pairing.pairs[0]))
    elif not has_scales:
        warn(*cautions.unpaired_scales(pairing))
    if html is not None:
        _check_page(html, pairing, manifest)
    found = _survey(pairing, rules, worst if is_one or as_json else 0)
    found = found._replace(ignores_missing=ignore_missing)
    if is_one:
        (only,) = found.compared.values()
        warn(*only.warnings)
        say_report(result.document(only)) if as_json else compare_report.say_pair(only)
    else:
        warn(*found.warnings())
        say_report(survey.document(found)) if as_json else compare_report.say_survey(found)
    if html is not None:
        from tilecast._cli.compare_page.page import write_page

        write_page(html, found, actual, golden)
    if not found.match:
        raise typer.Exit(DIFFERENT)


def _survey(pairing: "Pairing", manifest: "Manifest", worst: int) -> "Survey":
    """With nothing compared there is no table, and the first refusal says why."""
    from tilecast._compare.many.survey import nbytes_of, survey

    nbytes = sum(map(nbytes_of, pairing.pairs))
    with progress("Comparing", nbytes, len(pairing.pairs)) as advance:
        found = survey(pairing, manifest, worst, advance)
    if not found.compared:
        raise next(iter(found.refused.values()))
    return found


def _check_page(page: Path, pairing: "Pairing", manifest: Path | None) -> None:
    """Before the work, which may be long."""
    from tilecast._errors import invalid_parameter, quote, with_context
    from tilecast._files import disk
    from tilecast._files.folder import TENSOR_SUFFIXES

    if page.suffix.lower() in TENSOR_SUFFIXES:
        detail = f"--html names the page to write, but {quote(page.name)} is a tensor file's name."
        raise with_context(invalid_parameter("html", detail, "End it in .html."), "write a file")
    with disk.accessing(page, "write"):
        page.parent.stat()
    disk.check_outputs([page], filter(None, {manifest, *pairing.paths}))
