"""`tilecast inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilecast._cli import options
from tilecast._cli.output import counted, say, say_json, say_table, show_bytes
from tilecast._cli.tensors import as_document, as_text
from tilecast._formats.record import NpyTensor, Tensor
from tilecast._shapes import show_shape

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
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A tensor file, or a checkpoint's folder.")
    ],
    as_json: options.Json = False,
) -> None:
    """List what a file holds, without reading its data."""
    from tilecast._checkpoints import folders
    from tilecast._files import disk
    from tilecast._files.opening import open_file, undescribed

    is_folder = folders.is_checkpoint_folder(path)
    files = folders.read_headers(folders.find(path)) if is_folder else [open_file(path)]
    if files[0].kind == "raw":
        with disk.accessing(path, "read"):
            error = undescribed(files[0], "--src-dtype and --src-shape to convert or compare")
            if error.code == "invalid_file":
                raise error
    if as_json:
        say_json(
            {
                "path": str(path),
                "kind": files[0].kind,
                "metadata": {key: text for file in files for key, text in file.metadata.items()},
                "tensors": [_document(file, tensor) for file in files for tensor in file.tensors],
            }
        )
        return
    for place, file in enumerate(files):
        say(*[""] * bool(place), *_heading(file))
        if file.kind != "raw":
            _say_tensors(file)


def _document(file: "TensorFile", tensor: Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "index": tensor.index or 0,
        "path": str(file.path),
        **as_document(tensor),
        **{f"original_{field}": value for field, value in tensor.original._asdict().items()},
    }


def _heading(file: "TensorFile") -> list[str]:
    nbytes = sum(tensor.nbytes for tensor in file.tensors)
    if file.kind == "raw":
        return [f"{file.path}: {nbytes} raw bytes, which record no dtype, shape or layout"]
    facts = [_KINDS[file.kind], counted(len(file.tensors), "tensor"), show_bytes(nbytes)]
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


def _original(tensor: Tensor) -> str:
    if tensor == tensor.as_its_own_original():
        return ""
    return as_text(*tensor.original)


def _say_tensors(file: "TensorFile") -> None:
    tensors = file.tensors
    columns = {
        "Index": ["" if t.index is None else str(t.index) for t in tensors],
        "Tensor": [t.name for t in tensors],
        "Format": [t.format or "" for t in tensors],
        "Dtype": [t.dtype or "?" for t in tensors],
        "Shape": ["?" if t.shape is None else show_shape(t.shape) for t in tensors],
        "Original": list(map(_original, tensors)),
        "Bytes": [str(t.nbytes) for t in tensors],
    }
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    if filled:
        say_table(list(filled), list(zip(*filled.values(), strict=True)), right=1)
