"""The warnings about what a comparison leaves out."""

from collections.abc import Iterator
from pathlib import Path

from tilecast._checkpoints.folders import names_beside
from tilecast._compare.many import checkpoints
from tilecast._compare.many.pairing import Pair
from tilecast._compare.sources import FileSource
from tilecast._errors import quote
from tilecast._files.cautions import likewise, scale_of
from tilecast._files.folder import files_in
from tilecast._warnings import TilecastWarning


def unscaled_codes(pair: Pair) -> Iterator[TilecastWarning]:
    """Equal codes with other scales are other weights."""
    for source in (pair.actual.source, pair.golden.source):
        if isinstance(source, FileSource) and source.file.kind == "safetensors":
            file, tensor = source.file, source.tensor
            held = {*(each.name for each in file.tensors), *names_beside(file.path)}
            if scale := scale_of(tensor.name, tensor.dtype, held):
                yield TilecastWarning(
                    "scales_ignored",
                    f"{quote(tensor.name)} is quantised, and its codes are compared without its "
                    f"scales in {quote(scale)}.",
                    "For the real values, name the checkpoint's folder, with its config.json.",
                )


def unread_texts(actual: Path, golden: Path) -> Iterator[TilecastWarning]:
    """Some tools dump layers as text, so a text file that both folders have may be meant."""
    if checkpoints.is_checkpoint(actual) or checkpoints.is_checkpoint(golden):
        return
    both = {*files_in(golden)}.intersection(files_in(actual))
    if texts := sorted(name for name in both if name.lower().endswith((".txt", ".csv"))):
        yield TilecastWarning(
            "files_left_out",
            f"{quote(texts[0])} is text, and is not compared.{likewise(len(texts) - 1)}",
            "If it holds values, save them with numpy.save(path, numpy.loadtxt(text)).",
        )
