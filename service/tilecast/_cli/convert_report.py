"""What `tilecast convert` says, before and after it writes."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

from tilecast._cli.output import counted, say, say_report, show_bytes, warn
from tilecast._cli.tensors import as_document, as_text, warn_if_integers_are_cast
from tilecast._errors import quote
from tilecast._files import cautions
from tilecast._files.batch import Batch, Item
from tilecast._formats.record import Tensor
from tilecast._planner.transfer import Descriptor
from tilecast._warnings import TilecastWarning

_CHANGES_SHOWN = 10
_NAMES_SHOWN = 3


def warn_about(batch: Batch) -> None:
    if names := batch.left_out:
        listed = ", ".join(map(quote, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
        detail = f"Left out {counted(len(names), 'file')} of text: {listed}."
        warn(TilecastWarning("files_left_out", detail, "--include chooses the files."))
    for item in batch.items:
        pieces = item.output.pieces_by_index
        for piece in pieces if len(pieces) > 1 else ():
            if piece.conversion:
                warn_if_integers_are_cast(piece.result.name, piece.conversion, "tensor")
    pieces = [piece for item in batch.items for piece in item.output.pieces_by_index]
    held = [tensor.name for item in batch.items for tensor in item.file.tensors]
    warn(*cautions.about_casts(pieces, held))
    warn(*cautions.about_values_in((item.output.pieces, item.file.data) for item in batch.items))


def say_lines(batch: Batch, target: str) -> None:
    """One for each tensor of a file, or for each kind of change in a folder."""
    if not batch.is_folder:
        (item,) = batch.items
        for src, result in _ends(item):
            say(f"{result.name}: {_change(src, result)}", err=item.target is None)
        return
    changes = collections.Counter(_change(*ends) for item in batch.items for ends in _ends(item))
    for change, count in changes.most_common(_CHANGES_SHOWN):
        say(f"{counted(count, 'tensor')}: {change}")
    if rest := changes.most_common()[_CHANGES_SHOWN:]:
        say(f"{counted(sum(count for _, count in rest), 'other tensor')}, which --json lists")
    say(f"wrote {counted(len(batch.items), 'file')}, {show_bytes(batch.nbytes)}, to {target}")


def say_document(batch: Batch, target: str) -> None:
    if not batch.is_folder:
        say_report(_document(batch.items[0]))
        return
    files = [{"source": str(item.file.path), **_document(item)} for item in batch.items]
    say_report({"path": target, "nbytes": batch.nbytes, "files": files, "left_out": batch.left_out})


def _document(item: Item) -> dict[str, Any]:
    tensors = [
        {"name": result.name, "src": as_document(src), "dst": as_document(result)}
        for src, result in _ends(item)
    ]
    return {"path": str(item.target), "nbytes": item.output.nbytes, "tensors": tensors}


def _ends(item: Item) -> Iterator[tuple[Descriptor, Tensor]]:
    for piece in item.output.pieces_by_index:
        if piece.conversion:
            format = piece.result.format or "ND"
            yield piece.conversion.src, dataclasses.replace(piece.result, format=format)


def _change(src: Descriptor, result: Tensor) -> str:
    return " -> ".join(as_text(end.format, end.dtype, end.shape) for end in (src, result))
