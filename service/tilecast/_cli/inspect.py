"""`tilecast inspect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilecast._cli import options
from tilecast._cli.output import counted, say, say_report, say_table
from tilecast._cli.tensors import as_document, as_text, warn_of_skipped
from tilecast._errors import TilecastError
from tilecast._formats.record import NpyTensor, Tensor
from tilecast._shapes import show_shape
from tilecast._sizes import show_bytes

if TYPE_CHECKING:
    from tilecast._files.opening import TensorFile

_KINDS = {
    "npy": ".npy",
    "npz": ".npz",
    "dump": "Ascend dump",
    "safetensors": "safetensors",
    "onnx": "ONNX model",
    "onnx_tensor": "ONNX tensor",
}
_VALUE_SHOWN = 200


def inspect(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A tensor file, or a folder.")],
    as_json: options.Json = False,
) -> None:
    """List what a file or a folder holds, without reading its data."""
    described = _open(path)
    files = described or _open_each(path)
    is_checkpoint = bool(described) and files[0].kind == "safetensors"
    totals = _totals_by_dtype([tensor for file in files for tensor in file.tensors])
    quantization = _quantization(path, files) if is_checkpoint else None
    if as_json:
        say_report(
            {
                "path": str(path),
                "kind": files[0].kind if described else "folder",
                "metadata": {k: text for file in described for k, text in file.metadata.items()},
                "tensors": [_document(file, tensor) for file in files for tensor in file.tensors],
                "dtypes": totals,
                "quantization": quantization,
            }
        )
    elif described:
        for place, file in enumerate(files):
            say(*[""] * bool(place), *_heading(file))
            if file.kind != "raw":
                _say_tensors(file.tensors)
        if quantization or (is_checkpoint and files[0].path != path):
            say("", *_summary(totals, quantization))
    else:
        tensors = [tensor for file in files for tensor in file.tensors]
        say(f"{path}: {counted(len(files), 'file')}, {', '.join(_totals(tensors))}")
        names = [str(file.path.relative_to(path)) for file in files for _ in file.tensors]
        _say_tensors(tensors, names)


def _open(path: Path) -> "list[TensorFile]":
    """A file, or the shards of a checkpoint. There are none for any other folder."""
    from tilecast._checkpoints import folders
    from tilecast._files import disk
    from tilecast._files.opening import open_file, undescribed

    if folders.is_checkpoint_folder(path):
        try:
            return folders.read_headers(folders.find(path))
        except TilecastError as error:
            if getattr(error, "place", None) == "folder":
                return []
            raise
    file = open_file(path)
    if file.kind == "raw":
        with disk.accessing(path, "read"):
            refusal = undescribed(file, "--src-dtype and --src-shape to convert or compare")
            if refusal.code == "invalid_file":
                raise refusal
    return [file]


def _open_each(folder: Path) -> "list[TensorFile]":
    """One unreadable file among others is a warning."""
    from tilecast._files.folder import files_in, is_text
    from tilecast._files.opening import open_file

    files, refusals = [], []
    for name in files_in(folder):
        try:
            files += [] if is_text(name) else [open_file(folder / name)]
        except TilecastError as error:
            refusals.append(error)
    if not files:
        detail, operation = f"There is no tensor file in {folder}.", "read a folder"
        empty = TilecastError(
            "invalid_file", detail, component="files", operation=operation, place="folder"
        )
        raise refusals[0] if refusals else empty
    warn_of_skipped(refusals)
    return files


def _document(file: "TensorFile", tensor: Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "index": tensor.index or 0,
        "path": str(file.path),
        **as_document(tensor),
        **{f"original_{field}": value for field, value in tensor.original._asdict().items()},
    }


def _heading(file: "TensorFile") -> list[str]:
    if file.kind == "raw":
        return [f"{file.path}: {len(file.data)} raw bytes, which record no dtype, shape or layout"]
    facts = [_KINDS[file.kind], *_totals(file.tensors)]
    if file.has_entry:
        facts.append("stored format 1")
    if file.kind == "npy" and isinstance(tensor := file.tensors[0], NpyTensor):
        header = tensor.header
        facts += ["Fortran order"] * header.fortran_order + ["big-endian"] * header.big_endian
        if header.dtype.kind == "V":
            facts.append(f"{header.dtype.itemsize}-byte void (name its dtype with --src-dtype)")
    metadata = (
        f"  {key}: {text[:_VALUE_SHOWN]}{'...' * (len(text) > _VALUE_SHOWN)}"
        for key, text in file.metadata.items()
    )
    return [f"{file.path}: {', '.join(facts)}", *metadata]


def _totals(tensors: Sequence[Tensor]) -> list[str]:
    return [counted(len(tensors), "tensor"), show_bytes(sum(t.nbytes for t in tensors))]


def _totals_by_dtype(tensors: Sequence[Tensor]) -> dict[str, dict[str, int]]:
    """The largest first."""
    sizes: dict[str, list[int]] = {}
    for tensor in tensors:
        sizes.setdefault(tensor.dtype or "?", []).append(tensor.nbytes)
    ordered = sorted(sizes.items(), key=lambda item: -sum(item[1]))
    return {dtype: {"tensors": len(each), "nbytes": sum(each)} for dtype, each in ordered}


def _quantization(path: Path, files: "list[TensorFile]") -> dict[str, Any] | None:
    """What dequantize would refuse is still listed, with the reason."""
    from tilecast._checkpoints import folders
    from tilecast._checkpoints.quantized import model as models

    method = None
    try:
        if (method := models.method_named_by(path)) is None:
            return None
        weights = models.model_of(folders.find(path), files).description
    except TilecastError as error:
        if method is None:  # The config itself is unreadable, and a listing does not need it.
            return None
        return {"method": method, "weights": {}, "problem": error.detail}
    return {"method": method, "weights": weights, "problem": None}


def _summary(totals: dict[str, dict[str, int]], quantization: dict[str, Any] | None) -> list[str]:
    lines = [
        f"{dtype}: {counted(total['tensors'], 'tensor')}, {show_bytes(total['nbytes'])}"
        for dtype, total in totals.items()
    ]
    if quantization:
        kinds = (f"{counted(n, 'weight')} as {kind}" for kind, n in quantization["weights"].items())
        how = quantization["problem"] or f"{', '.join(kinds) or 'no weights'}."
        lines.append(f"Quantised ({quantization['method']}): {how}")
    return lines


def _original(tensor: Tensor) -> str:
    if tensor == tensor.as_its_own_original():
        return ""
    return as_text(*tensor.original)


def _say_tensors(tensors: Sequence[Tensor], files: Sequence[str] = ()) -> None:
    columns = {
        "File": files,
        "Index": ["" if t.index is None else str(t.index) for t in tensors],
        "Tensor": ["" if files and t.index is None else t.name for t in tensors],
        "Format": [t.format or "" for t in tensors],
        "Dtype": [t.dtype or "?" for t in tensors],
        "Shape": ["?" if t.shape is None else show_shape(t.shape) for t in tensors],
        "Original": list(map(_original, tensors)),
        "Bytes": [str(t.nbytes) for t in tensors],
    }
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    if filled:
        say_table(list(filled), list(zip(*filled.values(), strict=True)), right=1)
