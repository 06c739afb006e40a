"""The warnings about what a comparison leaves out."""

import itertools
from collections.abc import Collection, Iterator
from pathlib import Path

from tilecast._checkpoints.folders import names_beside
from tilecast._compare.many import checkpoints
from tilecast._compare.many.pairing import Pair, Pairing
from tilecast._compare.sources import FileSource
from tilecast._errors import quote
from tilecast._files.cautions import WIDE_FLOATS, likewise, scale_of
from tilecast._files.folder import files_in
from tilecast._warnings import TilecastWarning


def unscaled_codes(pair: Pair) -> Iterator[TilecastWarning]:
    """Equal codes with other scales are other weights."""
    for source in (pair.actual.source, pair.golden.source):
        if isinstance(source, FileSource) and source.file.kind == "safetensors":
            file = source.file
            held = {*(each.name for each in file.tensors), *names_beside(file.path)}
            yield from _lacking_scales(source, held)


def unpaired_scales(pairing: Pairing) -> Iterator[TilecastWarning]:
    """A checkpoint with no config has its codes compared with the other's real values."""
    unpaired = {*pairing.only_in_actual, *pairing.only_in_golden}
    sources = (side.source for pair in pairing.pairs for side in (pair.actual, pair.golden))
    stored = (source for source in sources if isinstance(source, FileSource))
    found = (warning for source in stored for warning in _lacking_scales(source, unpaired))
    return itertools.islice(found, 1)


def _lacking_scales(source: FileSource, names: Collection[str]) -> Iterator[TilecastWarning]:
    tensor = source.tensor
    if tensor.dtype not in WIDE_FLOATS and (scale := scale_of(tensor.name, tensor.dtype, names)):
        yield TilecastWarning(
            "scales_ignored",
            f"{quote(tensor.name)} is quantised, and its codes are compared without its scales "
            f"in {quote(scale)}.",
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
