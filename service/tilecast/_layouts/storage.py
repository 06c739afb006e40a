"""A stored shape as bytes: 4-bit values in pairs, and the gaps after rows and planes."""

import math
from typing import NamedTuple

from tilecast._errors import TilecastError, invalid_parameter
from tilecast._layouts.model import Layout
from tilecast._layouts.placement import c_strides, origin_and_size
from tilecast._shapes import UNKNOWN, Shape, check_size, product
from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.dtypes import DTYPES, DType


class Storage(NamedTuple):
    """The elements of an array. Where values are packed in pairs, an element is a byte."""

    dtype: DType
    shape: Shape
    # Only for a layout with gaps: the strides, and the count of elements with every gap.
    pitches: Shape | None = None
    pitched_size: int = 0

    @property
    def strides(self) -> Shape:
        return c_strides(self.shape) if self.pitches is None else self.pitches

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.pitches is None else self.pitched_size

    @property
    def span(self) -> int:
        """The size without the gap after the last row."""
        return 0 if 0 in self.shape else origin_and_size(self.shape, self.strides)[1]

    @property
    def array_shape(self) -> Shape:
        """A tensor with gaps travels flat."""
        return self.shape if self.pitches is None else (self.pitched_size,)


def storage_of(layout: Layout, dtype: DType, stored: Shape, parameter: str) -> Storage:
    """With an unknown extent, only what the other extents rule out is refused."""
    shape, element = stored, dtype
    if dtype.single:
        shape, element = halve_last(stored), DTYPES["uint8"]
    if not any(layout.gaps):
        return Storage(element, shape)
    if dtype.bits == 4:
        raise invalid_parameter(
            parameter,
            f"{layout.text} counts bytes, and {dtype.name} does not say how many a row takes.",
            f"Use {dtype.name}_x2, which has two values to a byte and starts each row on a byte.",
        )
    rows = row_dimension(layout, len(stored), parameter)
    if UNKNOWN in shape[rows + 1 :]:
        return Storage(element, shape)
    pitch = _pitch(layout, dtype, stored, rows, parameter)
    if UNKNOWN in shape:
        return Storage(element, shape)
    plane = round_up(pitch * (shape[rows] if rows >= 0 else 1), layout.gaps.plane_align or 1)
    _check_multiple(layout, "plane", plane, element, parameter)
    pitch, plane = pitch // element.itemsize, plane // element.itemsize
    planes = shape[: max(rows, 0)]
    check_size((*planes, plane), element.itemsize, f"a tensor in {layout.text}")
    strides = (*(plane * s for s in c_strides(planes)), pitch, *c_strides(shape[rows + 1 :]))
    size = 0 if 0 in shape else plane * math.prod(planes)
    return Storage(element, shape, strides[-len(shape) :], size)


def halve_last(shape: Shape) -> Shape:
    if not shape or shape[-1] == UNKNOWN:
        return shape
    return (*shape[:-1], ceil_div(shape[-1], 2))


def row_dimension(layout: Layout, stored_rank: int, parameter: str) -> int:
    """The stored extent that counts rows; -1 for a vector, which is one row."""
    if layout.row_dimension is not None:
        return layout.row_dimension
    if not stored_rank:
        raise invalid_parameter(parameter, f"{layout.text} has rows, and a scalar has none.")
    return stored_rank - 2


def _pitch(layout: Layout, dtype: DType, stored: Shape, rows: int, parameter: str) -> int:
    """In bytes."""
    gaps, row = layout.gaps, stored[rows + 1 :]
    dense = _nbytes(row, dtype)
    if gaps.pitch is not None and gaps.pitch < dense:
        raise _too_short(layout, parameter, f"A row takes {dense} bytes", f"pitch={dense}")
    if gaps.w_stride is not None:
        width = _width(layout, row, rows, parameter)
        if gaps.w_stride < width:
            raise _too_short(layout, parameter, f"A row has {width} pixels", f"w_stride={width}")
        dense = _nbytes((gaps.w_stride, *row[1:]), dtype)
    pitch = gaps.pitch or round_up(dense, gaps.align or 1)
    _check_multiple(layout, "row", pitch, dtype, parameter)
    return pitch


def _nbytes(shape: Shape, dtype: DType) -> int:
    return product(halve_last(shape) if dtype.single else shape) * dtype.itemsize


def _width(layout: Layout, row: Shape, rows: int, parameter: str) -> int:
    inside = layout.dimensions(len(layout.axes))[rows + 1 :]
    if not layout.named or (inside and all(layout.axes[d.axis] == "w" for d in inside[0])):
        return row[0]
    raise invalid_parameter(
        parameter,
        f"w_stride counts the pixels of a row, but a row of {layout.name} is not a run of pixels.",
        "Give the row's length in bytes, as pitch.",
    )


def _too_short(layout: Layout, parameter: str, fact: str, least: str) -> TilecastError:
    return invalid_parameter(
        parameter,
        f"{fact}, which do not fit in {parameter} {layout.text}.",
        f"The least is {least}; pitch counts bytes, and w_stride counts pixels.",
    )


def _check_multiple(layout: Layout, what: str, nbytes: int, dtype: DType, parameter: str) -> None:
    if nbytes % dtype.itemsize:
        raise invalid_parameter(
            parameter,
            f"{parameter} {layout.text} puts {nbytes} bytes from one {what} to the next, which is "
            f"no multiple of the {dtype.itemsize} bytes of a {dtype.name}.",
            f"These options count bytes; {round_up(nbytes, dtype.itemsize)} would fit.",
        )
