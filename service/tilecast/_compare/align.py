"""Bring two tensors to one plain layout, each lending the other what its file does not say."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast._ascend.dump import DumpTensor
from tilecast._ascend.readings import ambiguity, dump_readings, readings, without_ones
from tilecast._buffers import Array
from tilecast._dtypes import parse_dtype, stored_dtype
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.run import execute
from tilecast._errors import TilecastError
from tilecast._files import disk
from tilecast._files.opening import TensorFile, undescribed
from tilecast._files.tensor import (
    is_blocked,
    naming,
    plan_for_tensor,
    read_values,
    with_recorded_layout,
)
from tilecast._formats.record import NpyTensor, Tensor
from tilecast._layouts.catalogue import PLAIN_AXES
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import Request, describing
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import Shape, shape_mismatch, show_shape
from tilecast_kernels.dtypes import DType


@dataclass
class Side:
    """`request` describes this side as the source of a transfer, and is filled in as we learn."""

    role: str  # ACTUAL or GOLDEN.
    file: TensorFile
    tensor: Tensor
    request: Request
    borrows_order: bool = False  # Its plain format is only the other side's.

    @property
    def flag_prefix(self) -> str:
        return "--src" if self.role == "ACTUAL" else "--dst"

    @property
    def format(self) -> str:
        return self.request.src_format or "ND"

    @property
    def shape(self) -> Shape | None:
        """As stored."""
        return self.tensor.shape if self.request.src_shape is None else self.request.src_shape

    @property
    def dtype(self) -> DType:
        named = self.request.src_dtype
        if isinstance(self.tensor, NpyTensor):
            return stored_dtype(self.tensor.header.dtype, named)
        return parse_dtype(named or self.tensor.dtype)

    def learn(self, **facts: Any) -> None:
        self.request = self.request._replace(**facts)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with (
                disk.accessing(self.file.path, "read"),
                naming(self.tensor),
                describing(self.request),
            ):
                yield
        except TilecastError as error:
            if self.role == "GOLDEN":  # The planner sees it as a source, but its flags are dst_*.
                for word in ("format", "dtype", "shape"):
                    error.detail = error.detail.replace(f"src_{word}", f"dst_{word}")
                    error.hint = error.hint and error.hint.replace(f"src_{word}", f"dst_{word}")
            raise

    def plan_to(self, format: str, shape: Shape | None = None) -> Conversion:
        """A stored shape that the user gives may regroup the extents that the file has."""
        request = self.request._replace(src_format=self.format, dst_format=format, dst_shape=shape)
        tensor, stated = self.tensor, request.src_shape
        if (
            stated is not None
            and tensor.shape is not None
            and math.prod(stated) == math.prod(tensor.shape)
        ):
            tensor = dataclasses.replace(tensor, shape=stated)
        with self.reading():
            return plan_for_tensor(tensor, request)

    def run(self, conversion: Conversion) -> Array:
        with self.reading():
            values = read_values(self.tensor, self.file.data, conversion.src)
            values = values.view(self.dtype.numpy).reshape(conversion.src.shape)
            return (
                values
                if conversion.src == conversion.dst
                else np.asarray(execute(conversion, values)[0])
            )

    def flat(self) -> Array:
        """Every stored value, whatever layout they are in."""
        count = (
            self.tensor.nbytes * 8 // self.dtype.bits
            if self.shape is None
            else math.prod(self.shape)
        )
        stored = conversion_for(Request(src_dtype=self.dtype.name, src_shape=(count,))).src
        return read_values(self.tensor, self.file.data, stored).view(self.dtype.numpy).reshape(-1)


def describe(actual: Side, golden: Side) -> None:
    """Settle both dtypes and formats."""
    for side in (actual, golden):
        with side.reading():
            if side.tensor.format != "ND":  # Which says nothing.
                side.request = with_recorded_layout(side.tensor, side.request)
    for side, other in ((actual, golden), (golden, actual)):
        with side.reading():
            if side.file.kind == "raw" and side.request.src_dtype is None:
                # As dst_dtype defaults to src_dtype everywhere.
                if side is actual:
                    raise undescribed(side.file, "--src-dtype")
                side.learn(src_dtype=other.dtype.name)
            _ = side.dtype
    for side, other in ((actual, golden), (golden, actual)):
        if side.request.src_format is None and other.request.src_format is not None:
            side.learn(src_format=_format_beside(side, other))
    for side in (actual, golden):
        if (
            isinstance(side.tensor, DumpTensor)
            and is_blocked(side.format)
            and side.request.logical_shape is None
        ):
            shapes = {r.logical_shape for r in dump_readings(side.tensor, side.request)}
            side.learn(logical_shape=shapes.pop() if len(shapes) == 1 else None)


def _format_beside(side: Side, other: Side) -> str:
    """A side with no layout has the other's, or is the plain tensor that packs to the other."""
    shape, tensor = side.shape, other.tensor
    recorded = shape is not None and tensor.original.shape == shape
    recorded = recorded and not is_blocked(tensor.original.format)
    if recorded and (order := tensor.original.format):
        # A dump's order may be a default that fits no such shape, and is only one of the readings.
        fits = len(order) == len(shape or ()) and not is_blocked(other.format)
        if fits or not isinstance(tensor, DumpTensor):
            return order
    if not is_blocked(other.format):
        alike = shape is None or other.shape is None or len(shape) in (1, len(other.shape))
        side.borrows_order = alike
        return other.format if alike else "ND"
    if shape is None or (shape == other.shape and not recorded):
        side.learn(logical_shape=side.request.logical_shape or other.request.logical_shape)
        return other.format
    flat = tensor.nbytes * 8 // other.dtype.bits
    source = other.request._replace(src_dtype=other.dtype.name, src_shape=other.shape or (flat,))
    found = readings(source, shape, tensor.original.format if recorded else None)
    if len(found) > 1:
        flags = " or ".join(dict.fromkeys(f"{side.flag_prefix}-format {r.format}" for r in found))
        with side.reading():
            raise ambiguity(f"{side.role}'s shape", shape, found, f"Give {flags}.")
    if found:
        side.learn(src_shape=found[0].shape)
    return found[0].format if found else "ND"


def lead_and_follower(actual: Side, golden: Side) -> tuple[Side, Side]:
    """The side that says the most about the unpadded shape leads; GOLDEN wins a tie."""

    def knowledge(side: Side) -> int:
        shape = None if is_blocked(side.format) else side.shape
        if shape is not None and len(shape) != 1:
            return 3
        if side.request.logical_shape is not None and is_blocked(side.format):
            return 2
        return int(shape is not None)

    return (golden, actual) if knowledge(golden) >= knowledge(actual) else (actual, golden)


def plan_lead(lead: Side, follower: Side) -> Conversion:
    """To the plain layout in which the two are compared."""
    if lead.shape is None and lead.request.logical_shape is None:
        lead.learn(logical_shape=follower.request.logical_shape)
        if lead.request.logical_shape is None and lead.format == "ND":
            lead.learn(src_shape=(lead.tensor.nbytes * 8 // lead.dtype.bits,))
    if not is_blocked(lead.format):
        return lead.plan_to(lead.format)
    if lead.request.logical_shape is None:
        lead.learn(logical_shape=follower.request.logical_shape)
    try:
        return lead.plan_to(canonical_order(lead.format))
    except TilecastError as error:
        if error.code == "unresolved_shape":  # Here dst_shape would be GOLDEN's stored shape.
            error.hint = re.sub("dst_shape.* or ", "", error.hint or "")
        raise


def plan_follower(follower: Side, frame: Descriptor, lead: Side) -> Conversion:
    if not is_blocked(follower.format) and (shape := follower.shape) is not None:
        with follower.reading():
            toward = Request(frame.format, follower.format, frame.dtype, src_shape=frame.shape)
            expected = conversion_for(toward).dst.shape
            if without_ones(shape) != without_ones(expected) and shape != (math.prod(expected),):
                raise shape_mismatch(
                    f"{follower.role} has the shape {show_shape(shape)}, but to match "
                    f"{lead.role} it needs {show_shape(expected)}.",
                    expected,
                    shape,
                    "If their layouts differ, give --src-format and --dst-format.",
                )
        follower.learn(src_shape=expected)
    return follower.plan_to(frame.format, frame.shape)


def canonical_order(format: str) -> str:
    """The plain layout with the same axes, in logical order."""
    layout = parse_format(format)
    plain = layout.named and layout.axes in PLAIN_AXES
    return layout.axes.upper() if plain else "ND"
