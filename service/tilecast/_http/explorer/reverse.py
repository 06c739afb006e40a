"""The transfer that takes a result back."""

from tilecast._http.explorer.snippets import Job
from tilecast._http.explorer.upload import shape_text

_MIRRORED = {
    "src_scale": "dst_scale",
    "dst_scale": "src_scale",
    "src_zero_point": "dst_zero_point",
    "dst_zero_point": "src_zero_point",
    "scale_axis": "scale_axis",
    "scale_block": "scale_block",
    "flip": "flip",
    "backend": "backend",
}


def why_not_reversible(job: Job) -> str | None:
    request, transfer = job.conversion.request, job.conversion.transfer
    if "mean" in job.values or "std" in job.values:
        return "Reverse cannot undo mean or std."
    axes = (*(request.flip or ()), request.scale_axis)
    counts_axes = request.scale_block or any(isinstance(axis, int) for axis in axes)
    if counts_axes and transfer.src_side.order != transfer.dst_side.order:
        return "Reverse would count the axes in another order."
    return None


def reverse_fields(job: Job) -> dict[str, str]:
    """Its shapes are all about the new source, so they stay true for any other target."""
    src, dst = job.conversion.src, job.conversion.dst
    fields = {
        "src_format": dst.format,
        "dst_format": src.format,
        "src_dtype": dst.dtype,
        "src_shape": shape_text(dst.shape),
    }
    if job.conversion.transfer.dst_side.layout.blocked:
        fields["logical_shape"] = shape_text(dst.logical_shape)
    if src.dtype != dst.dtype or job.values:
        fields["dst_dtype"] = src.dtype
    return fields | {_MIRRORED[name]: text for name, text in job.texts.items() if name in _MIRRORED}
