"""`dequantize` as a job."""

from pathlib import Path

from tilecast._checkpoints.quantized import config as configs
from tilecast._checkpoints.quantized import rewriting
from tilecast._checkpoints.quantized.model import Model, open_model
from tilecast._checkpoints.quantized.rewriting import Rewriting
from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError, doing, invalid_parameter

_DOING = "dequantise"


def plan(source: Path, out: str, dst_dtype: str, backend: str) -> Rewriting:
    dtype = _checked_dtype(dst_dtype)
    model = open_model(source, Path(out))
    if not model.description:
        raise _not_quantized(model)
    fates = [rewriting.as_plain(weight, dtype) for weight in model.weights.values()]
    has_config = model.checkpoint.is_folder and model.config.document
    config = model.config.rewritten(None, dtype) if has_config else None
    return rewriting.plan(model, fates, out, backend, config)


def _checked_dtype(named: str) -> str:
    with doing(_DOING):
        if (dtype := parse_dtype(named, "dst_dtype").name) not in configs.FLOATS:
            detail = f"dst_dtype is {dtype}, and not {' or '.join(configs.FLOATS)}."
            raise invalid_parameter("dst_dtype", detail, "For a narrower dtype, use quantize.")
    return dtype


def _not_quantized(model: Model) -> TilecastError:
    said = f", though its config says {model.method}" if model.method else ""
    return TilecastError(
        "invalid_request",
        f"No weight of the checkpoint is quantised{said}.",
        component="checkpoint",
        operation=_DOING,
        hint="To cast its tensors, use tilecast pack --dst-dtype.",
        parameter="IN",
    )
