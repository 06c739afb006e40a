"""`tilecast quantize` and `tilecast dequantize`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tilecast._cli import options
from tilecast._cli.options import flag
from tilecast._cli.pack import DryRun, In, Out, Ray

if TYPE_CHECKING:
    from tilecast._checkpoints.quantized.rewriting import Rewriting


def quantize(
    source: In,
    target: Annotated[str, typer.Argument(metavar="OUT", help="A folder.")],
    scheme: Annotated[
        str,
        flag(
            "SCHEME",
            "fp8_tensor, fp8_channel, fp8_block, int8_channel, int4_group, mxfp8, mxfp4 or nvfp4, "
            "with any options, as in int4_group:group=64.",
            "--scheme",
        ),
    ],
    include: Annotated[
        list[str] | None,
        flag("GLOB", "Weights to quantise, in quotes; repeatable. By default the linear layers."),
    ] = None,
    exclude: Annotated[
        list[str] | None, flag("GLOB", "Weights to leave unquantised; repeatable.")
    ] = None,
    dry_run: DryRun = False,
    backend: options.Backend = "auto",
    ray: Ray = None,
    as_json: options.Json = False,
) -> None:
    """Quantise a checkpoint's weights, in the convention of compressed-tensors.

    IN may itself be quantised. A rerun skips the shards that are done.

    Example: tilecast quantize model-bf16/ model-int8/ --scheme int8_channel
    """
    from tilecast._checkpoints.quantized import quantizing
    from tilecast._cli import jobs

    jobs.check_backend(backend, ray)
    planned = quantizing.plan(source, target, scheme, include or (), exclude or (), backend)
    _run(planned, "Quantising", dry_run, ray, as_json)


def dequantize(
    source: In,
    target: Out,
    dst_dtype: Annotated[
        str, flag("DTYPE", "What quantised weights become: bfloat16, float16 or float32.")
    ] = "bfloat16",
    dry_run: DryRun = False,
    backend: options.Backend = "auto",
    ray: Ray = None,
    as_json: options.Json = False,
) -> None:
    """Turn an FP8, MXFP4, NVFP4, int8, GPTQ or AWQ checkpoint into an ordinary one.

    Its config says how it is quantised. A rerun skips the shards that are done.

    Example: tilecast dequantize model-fp8/ model-bf16/
    """
    from tilecast._checkpoints.quantized import dequantizing
    from tilecast._cli import jobs

    jobs.check_backend(backend, ray)
    planned = dequantizing.plan(source, target, dst_dtype, backend)
    _run(planned, "Dequantising", dry_run, ray, as_json)


def _run(planned: "Rewriting", doing: str, dry_run: bool, ray: str | None, as_json: bool) -> None:
    from tilecast._cli import jobs, quantize_report
    from tilecast._cli.output import warn

    warn(*planned.warnings)
    outcome = None if dry_run else jobs.run(planned.job, doing, ray)
    (quantize_report.as_json if as_json else quantize_report.as_text)(planned, outcome)
