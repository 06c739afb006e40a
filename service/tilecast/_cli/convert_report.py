"""What `tilecast convert` says, before and after it writes."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from tilecast._checkpoints import folders
from tilecast._cli.output import counted, say, say_report, warn
from tilecast._cli.tensors import as_document, as_text, warn_if_integers_are_cast
from tilecast._engine.conversion import Conversion
from tilecast._errors import quote, to_problem
from tilecast._files import cautions
from tilecast._files.batch import Batch, Item
from tilecast._files.convert import has_gaps_or_pairs
from tilecast._formats.record import Tensor
from tilecast._planner.transfer import Descriptor
from tilecast._sizes import show_bytes
from tilecast._warnings import TilecastWarning

_CHANGES_SHOWN = 10
_NAMES_SHOWN = 3


def warn_about(batch: Batch) -> None:
    """What the headers show."""
    if batch.left_out:
        warn(_left_out(batch.left_out))
    files = [item.output.pieces_by_index for item in batch.items]
    for pieces in files:
        for piece in pieces if len(pieces) > 1 else ():
            if piece.conversion:
                warn_if_integers_are_cast(piece.source.name, piece.conversion, "tensor")
    conversions = (piece.conversion for pieces in files for piece in pieces if piece.conversion)
    if pitched := next(filter(_keeps_gaps_unasked, conversions), None):
        warn(_gaps_kept(pitched.dst))
    held = [tensor.name for item in batch.items for tensor in item.file.tensors]
    if not batch.is_folder and (file := batch.items[0].file).kind == "safetensors":
        held += folders.names_beside(file.path)
    warn(*cautions.about_casts((piece for pieces in files for piece in pieces), held))


def _keeps_gaps_unasked(conversion: Conversion) -> bool:
    return conversion.request.dst_format is None and bool(conversion.transfer.dst_storage.pitches)


def _gaps_kept(result: Descriptor) -> TilecastWarning:
    return TilecastWarning(
        "gaps_kept",
        f"With no dst_format the result is {result.format} too, so it is flat and has gaps.",
        "For a tensor with no gaps, give --dst-format without the options that make them.",
    )


def _left_out(names: Sequence[str]) -> TilecastWarning:
    listed = ", ".join(map(quote, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    hint = "--include chooses the files."
    if "config.json" in names:
        hint = "To convert a model and keep its configuration and index, use tilecast pack."
    detail = f"Left out {counted(len(names), 'file')} of text: {listed}."
    return TilecastWarning("files_left_out", detail, hint)


def say_lines(batch: Batch, target: str) -> None:
    """One for each tensor of a file, or for each kind of change in a folder."""
    if not batch.is_folder:
        (item,) = batch.items
        for name, src, result in _ends(item):
            say(f"{name}: {_change(src, result)}", err=item.target is None)
        return
    changes = collections.Counter(
        _change(*ends) for item in batch.items for _, *ends in _ends(item)
    )
    for change, count in changes.most_common(_CHANGES_SHOWN):
        say(f"{counted(count, 'tensor')}: {change}")
    if rest := changes.most_common()[_CHANGES_SHOWN:]:
        say(f"{counted(sum(count for _, count in rest), 'other tensor')}, which --json lists")
    written = f"{counted(len(batch.items), 'file')}, {show_bytes(batch.nbytes)}"
    skipped = f", and skipped {len(batch.skipped)}" if batch.skipped else ""
    say(f"Wrote {written}, to {target}{skipped}.")


def say_document(batch: Batch, target: str) -> None:
    if not batch.is_folder:
        say_report(_document(batch.items[0]))
        return
    files = [{"source": str(item.file.path), **_document(item)} for item in batch.items]
    say_report(
        {
            "path": target,
            "nbytes": batch.nbytes,
            "files": files,
            "left_out": batch.left_out,
            "skipped": list(map(to_problem, batch.skipped)),
        }
    )


def _document(item: Item) -> dict[str, Any]:
    tensors = [
        {"name": name, "src": as_document(src), "dst": as_document(result)}
        for name, src, result in _ends(item)
    ]
    return {"path": str(item.target), "nbytes": item.output.nbytes, "tensors": tensors}


def _ends(item: Item) -> Iterator[tuple[str, Descriptor, Descriptor | Tensor]]:
    for piece in item.output.pieces_by_index:
        result, conversion = piece.result, piece.conversion
        if conversion is None:
            continue
        if has_gaps_or_pairs(conversion.transfer.dst_storage, conversion.transfer.dst_dtype):
            yield result.name, conversion.src, conversion.dst
        else:
            yield (
                result.name,
                conversion.src,
                dataclasses.replace(result, format=result.format or "ND"),
            )


def _change(*ends: Descriptor | Tensor) -> str:
    return " -> ".join(as_text(end.format, end.dtype, end.shape) for end in ends)
