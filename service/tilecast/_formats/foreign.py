"""Files that get mistaken for tensor data, known by how they begin."""

import re

_SAVE_AGAIN = "Save its tensors with safetensors or numpy.save."
_DECODE = (
    "Decode it first: numpy.save('x.npy', numpy.asarray(PIL.Image.open(path).convert('RGB'))[None])"
    " gives uint8 NHWC."
)
# Raw values may begin with anything, so a short magic is followed by what must come next.
_PICTURES = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff(.{3}(JFIF|Exif|Adobe|ICC_|http)|\xdb\x00[\x43\x84]|\xfe\x00.[ -~]{4})",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{4}\x00{4}..\x00\x00[\x0c\x28\x38\x6c\x7c]\x00{3}",
    "TIFF": rb"II\*\x00\x08\x00{3}|MM\x00\*\x00{3}\x08",
    "WebP": rb"RIFF.{4}WEBP",
    "HEIF or AVIF": rb".{4}ftyp(hei[cx]|mif1|avif)",
    "Netpbm": rb"P[56]\s(#[ -~]{4}|[0-9]+\s+[0-9]+\s)",
}
_FOREIGN = (
    *((magic, f"a picture, in the {name} format", _DECODE) for name, magic in _PICTURES.items()),
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, which only stands for the real file",
        "Fetch the real one with `git lfs pull`.",
    ),
    (
        rb"PK\x03\x04",
        "a zip archive, as torch.save and numpy.savez write",
        f"{_SAVE_AGAIN} Of archives, the commands read only a .npz.",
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
    (
        rb'\{"type": "urn:tilecast:error:',
        "a server's refusal, saved in place of a result",
        "Read it as text. With --fail-with-body, curl reports such a reply as an error.",
    ),
)
PREFIX_SIZE = 32


def identify(prefix: bytes) -> tuple[str, str] | None:
    """A sentence on what the file really is, and one on what to do."""
    for magic, what, remedy in _FOREIGN:
        if re.match(magic, prefix, re.DOTALL):
            return f"It is {what}.", remedy
    return None
