"""Files that get mistaken for tensor data, known by how they begin."""

import re

_SAVE_AGAIN = "Save its tensors with safetensors or numpy.save."
_FOREIGN = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, which only stands for the real file",
        "Fetch the real one with `git lfs pull`.",
    ),
    (
        rb"PK\x03\x04",
        "a zip archive, as torch.save and numpy.savez write",
        f"{_SAVE_AGAIN} A .npz unzips into .npy files.",
    ),
    (
        rb"\x80[\x02\x03][]}c(\x8a]|\x80[\x04\x05]\x95",
        "a Python pickle, as older .pt and .bin files are, and pickles are never loaded",
        _SAVE_AGAIN,
    ),
    (rb"\x1f\x8b\x08", "compressed with gzip", "Decompress it first."),
    (rb"\x89HDF\r\n", "an HDF5 file", _SAVE_AGAIN),
    (rb"GGUF[\x01-\x09]\x00", "a GGUF file", _SAVE_AGAIN),
    (rb"(?i)\s*<(!doctype|html)", "a web page", "The download gave a page: fetch the file itself."),
)
PREFIX_SIZE = 32


def identify(prefix: bytes) -> tuple[str, str] | None:
    """A sentence on what the file really is, and one on what to do."""
    for magic, what, remedy in _FOREIGN:
        if re.match(magic, prefix):
            return f"It is {what}.", remedy
    return None
