"""A checkpoint's tensors by name. A quantised weight stands for its codes and its scales."""

from pathlib import Path

from tilecast._checkpoints import folders
from tilecast._checkpoints.quantized import model
from tilecast._compare.many.weights import WeightSource
from tilecast._compare.sources import FileSource, Source
from tilecast._errors import TilecastError
from tilecast._files.opening import TensorFile, open_safetensors

Sources = dict[str, Source | TilecastError]  # The error is that of a shard that cannot be read.


def is_checkpoint(path: Path) -> bool:
    """Its index or its config says which files count, and how to read them."""
    if not path.is_dir() or any(path.glob(f"*{folders.INDEX_SUFFIX}")):
        return True
    count = len(list(path.glob(f"*{folders.SHARD_SUFFIX}")))
    has_config = (path / "config.json").exists()
    return has_config and (count == 1 or (count > 1 and model.is_quantized(path)))


def is_quantized(file: TensorFile) -> bool:
    return file.kind == "safetensors" and model.is_quantized(file.path)


def in_quantized_file(file: TensorFile) -> Sources:
    """The scales of a shard's weights may lie in the other shards."""
    index = folders.index_beside(file.path)
    if index is None:
        return in_checkpoint(file.path)
    owners = model.owners(index.document["weight_map"])
    own = {owners.get(tensor.name) for tensor in file.tensors}
    return {
        name: source
        for name, source in in_checkpoint(file.path.with_name(index.name)).items()
        if (source.path == file.path if isinstance(source, Source) else name in own)
    }


def in_checkpoint(path: Path) -> Sources:
    checkpoint = folders.find(path)
    files, lost = _open_shards(checkpoint)
    if not model.is_quantized(path):
        return {each.name: FileSource(file, each) for file in files for each in file.tensors} | lost
    if lost:
        # A weight is lost with any of its parts, and its other parts then mean nothing.
        owners = model.owners([*lost, *(each.name for file in files for each in file.tensors)])
        lost = {owners[name]: error for name, error in lost.items()}
        files = [
            file._replace(tensors=[each for each in file.tensors if owners[each.name] not in lost])
            for file in files
        ]
    else:
        folders.check_index(checkpoint, files)
    shards = {file.path: file for file in files}
    return {
        name: WeightSource(weight)
        if weight.is_quantized
        else FileSource(shards[weight.path], weight.tensor)
        for name, weight in model.model_of(checkpoint, files).weights.items()
    } | lost


def _open_shards(checkpoint: folders.Checkpoint) -> tuple[list[TensorFile], Sources]:
    """The index says which tensors are lost with a shard that cannot be read."""
    files = []
    lost: Sources = {}
    for shard in checkpoint.shards:
        try:
            files.append(open_safetensors(checkpoint.folder / shard))
        except TilecastError as error:
            if checkpoint.index is None:
                raise
            places = checkpoint.index.document["weight_map"].items()
            lost.update((name, error) for name, held in places if Path(held) == Path(shard))
    return files, lost
