"""The tensors of an ONNX file, whose values may lie in it, in lists, or in files beside it."""

from pathlib import Path

from tilecast._errors import TilecastError, quote
from tilecast._files import disk
from tilecast._files.reading import FileReader, JoinedReader, MemoryReader, Reader
from tilecast._formats import onnx
from tilecast._formats.record import Tensor, UnreadableTensor


def read_model(path: Path, data: Reader) -> tuple[Reader, list[Tensor]]:
    values = _Values(path.parent, data)
    entries = onnx.read_initializers(data)
    return values.joined, [values.place(entry, index) for index, entry in enumerate(entries)]


def read_tensor(path: Path, data: Reader) -> tuple[Reader, list[Tensor]]:
    values, entry = _Values(path.parent, data), onnx.read_tensor(data, 0, len(data))
    return values.joined, [values.place(entry._replace(name=entry.name or path.stem), None)]


class _Values:
    """The file's own bytes, followed by all that its tensors have elsewhere."""

    def __init__(self, folder: Path, data: Reader) -> None:
        self.joined = JoinedReader(data)
        self._folder, self._is_a_file = folder, bool(data.paths)
        self._external: dict[str, tuple[int, int]] = {}  # Each file's start and size.

    def place(self, entry: onnx.Entry, index: int | None) -> Tensor:
        name, dtype, shape, nbytes, _ = entry
        try:
            return Tensor(name, index, self._start_of(entry), nbytes, dtype, shape)
        except TilecastError as error:
            return UnreadableTensor(name, index, 0, nbytes, dtype, shape, error=error)

    def _start_of(self, entry: onnx.Entry) -> int:
        values = entry.values
        if values is None:
            fault = f"The tensor holds {entry.dtype}, which tilecast does not convert."
            raise onnx.invalid(fault, "dtype", "Choose another with --tensor.")
        if isinstance(values, bytes):
            return self.joined.append(MemoryReader(values))
        if isinstance(values, onnx.Inline):
            return values.start
        start, size = self._open(values.location)
        if (end := values.start + entry.nbytes) > size:
            fault = f"A tensor ends at byte {end} of {quote(values.location)}, which has {size}."
            raise onnx.invalid(fault, "external_data", "Download or copy that file again.")
        return start + values.start

    def _open(self, location: str) -> tuple[int, int]:
        if location not in self._external:
            # What came through a pipe has no folder.
            if not (self._is_a_file and disk.is_inside(self._folder, location)):
                raise onnx.invalid(
                    f"Its external data, {quote(location)}, is outside its folder.",
                    "external_data",
                    "Only files inside the model's own folder are read.",
                )
            file = FileReader(self._folder / location)
            self._external[location] = self.joined.append(file), len(file)
        return self._external[location]
