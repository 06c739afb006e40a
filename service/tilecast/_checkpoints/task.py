"""What becomes of each tensor of a safetensors file. Nothing here writes."""

import dataclasses
from collections.abc import Collection, Sequence

from tilecast._checkpoints.rules import Rule, Rules
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.run import execute
from tilecast._errors import TilecastError, quote, reissued
from tilecast._files import cautions, stored
from tilecast._files.reading import Reader
from tilecast._files.stream import Piece
from tilecast._files.tensor import (
    is_blocked,
    naming,
    plan_for_tensor,
    read_values,
    with_recorded_layout,
)
from tilecast._formats.record import Tensor
from tilecast._layouts.catalogue import FRACTAL_Z_OF_MATRIX
from tilecast._planner.request import Request, describing
from tilecast._shapes import UNKNOWN, shape_mismatch
from tilecast._warnings import TilecastWarning
from tilecast_kernels import stopping
from tilecast_kernels.casts.ranges import find_misfits

ON_UNSUPPORTED = ("error", "skip")
_TO_LEAVE = "To pass this tensor through, exclude it or set on_unsupported to skip."


class Task:
    def __init__(self, rules: Sequence[Rule], unpacks: bool = False, skips: bool = False) -> None:
        """To unpack, there is one rule, of which only the patterns count."""
        self.rules = Rules(rules)
        self.unpacks = unpacks
        self.skips = skips

    def check_choices(self, tensors: Sequence[Tensor], *, has_entry: bool) -> None:
        """`tensors` are those of all shards together."""
        if self.unpacks and not has_entry:
            raise TilecastError(
                "invalid_file",
                f"The metadata has no {stored.KEY} entry, so nothing is known to be packed.",
                component="checkpoint",
                operation="unpack",
                hint="unpack only undoes pack. For another program's packing, use convert.",
                place=stored.KEY,
            )
        names = [tensor.name for tensor in tensors if tensor.format or not self.unpacks]
        self.rules.check_patterns(names, "packed tensor" if self.unpacks else "tensor")

    def plan(self, tensor: Tensor) -> Piece:
        """From the header alone."""
        stopping.checkpoint()
        rule = self.rules.choosing(tensor.name)
        if rule is None or (self.unpacks and tensor.format is None):
            return Piece(tensor, tensor)
        try:
            with naming(tensor):
                piece = _unpacked(tensor) if self.unpacks else _packed(tensor, rule.request)
                if self.skips and not self.unpacks:
                    _refuse_matrix_as_filter(piece, rule.request)
                return piece
        except TilecastError as error:
            # The planner's remedy for a shape is another shape, but this one is the file's.
            is_the_files = rule.request.src_shape is rule.request.dst_shape is None
            has_remedy = not (error.code == "shape_mismatch" and is_the_files)
            return self._refused(tensor, error, error.hint if has_remedy else None)

    def screen(self, piece: Piece, data: Reader) -> Piece:
        """Where the values decide, as with overflow=error, they do before anything is written."""
        stopping.checkpoint()
        tensor, conversion = piece.source, piece.conversion
        if conversion and self.unpacks:
            return _kept_finite(piece, conversion, data)
        if conversion is None or not conversion.transfer.checks_range:
            return piece
        try:
            with naming(tensor):
                if _has_misfits(tensor, conversion, data):
                    # This raises, unless they are all padding.
                    execute(conversion, read_values(tensor, data, conversion.src), backend="numpy")
        except TilecastError as error:
            return self._refused(tensor, error, error.hint)
        return piece

    def _refused(self, tensor: Tensor, cause: TilecastError, remedy: str | None) -> Piece:
        if cause.code == "io_error":  # No fault of this tensor's, and no reason to skip it.
            raise cause
        if self.skips:
            return Piece(tensor, tensor, skipped=reissued(cause, remedy))
        raise reissued(cause, f"{remedy} {_TO_LEAVE}" if remedy else _TO_LEAVE) from cause

    def warnings(self, pieces: Sequence[Piece], data: Reader) -> list[TilecastWarning]:
        """For a checkpoint of one file."""
        return self.warnings_for_all([(pieces, data)], [piece.source.name for piece in pieces])

    def warnings_for_all(
        self, files: Sequence[tuple[Sequence[Piece], Reader]], names: Collection[str]
    ) -> list[TilecastWarning]:
        pieces = [piece for pieces, _ in files for piece in pieces]
        if self.unpacks:  # Its casts restore what was there, and leave the user no choice.
            return cautions.about_casts(pieces, ())
        found = [*cautions.about_casts(pieces, names), *cautions.about_values_in(files)]
        if disguised := [piece.source.name for piece in pieces if _is_disguised(piece)]:
            found.append(_looks_unpacked(disguised))
        return found


def _is_disguised(piece: Piece) -> bool:
    """Whether its values have moved, though its name and shape are as before."""
    conversion = piece.conversion
    if conversion is None or piece.result.shape != piece.source.shape or not piece.result.nbytes:
        return False
    if conversion.src.format == conversion.dst.format:
        return False
    loops = (loop for step in conversion.executable.program.steps for loop in step.nest.loops)
    return any(loop.src_stride != loop.dst_stride for loop in loops if loop.extent > 1)


def _looks_unpacked(names: Sequence[str]) -> TilecastWarning:
    return TilecastWarning(
        "looks_unpacked",
        f"{quote(names[0])} keeps its shape though its values move, so a loader that does not read "
        f"the {stored.KEY} entry takes it for the original, and computes nonsense."
        f"{cautions.likewise(len(names) - 1)}",
        "Give the result only to a program that expects this layout, or unpack it first.",
    )


def _has_misfits(tensor: Tensor, conversion: Conversion, data: Reader) -> bool:
    values, cast = read_values(tensor, data, conversion.src), conversion.transfer.cast
    return find_misfits(values.reshape(-1).view(cast.src.raw), cast)[0] > 0


def _kept_finite(piece: Piece, conversion: Conversion, data: Reader) -> Piece:
    """Packing may have rounded float16's 65504, a usual mask value, up to 65536."""
    rounded_up = conversion.dst.dtype == "float16" and conversion.src.dtype in (
        "bfloat16",
        "float8_e8m0fnu",
    )
    if rounded_up and _has_misfits(piece.source, conversion, data):
        return piece._replace(
            conversion=conversion_for(conversion.request._replace(overflow="saturate"))
        )
    return piece


def _packed(tensor: Tensor, request: Request) -> Piece:
    if tensor.format != tensor.original.format:
        raise TilecastError(
            "invalid_request",
            f"The tensor is already packed, from {tensor.original.format} to {tensor.format}.",
            component="checkpoint",
            operation=request.operation,
            hint="Pack the original, or unpack this file first.",
            parameter="include",
        )
    with describing(request):
        conversion = plan_for_tensor(tensor, with_recorded_layout(tensor, request))
    result = tensor.after(conversion)
    if tensor.original.dtype:  # An earlier pack has cast it, and unpack goes back to before that.
        original = result.original._replace(dtype=tensor.original.dtype)
        result = dataclasses.replace(result, original=original)
    return Piece(tensor, result, conversion)


def _refuse_matrix_as_filter(piece: Piece, request: Request) -> None:
    """FRACTAL_Z with skips is how a model's convolutions are picked out from its matrices."""
    if (
        piece.conversion
        and piece.conversion.transfer.dst_side.layout.pattern == FRACTAL_Z_OF_MATRIX
    ):
        shape = piece.conversion.dst.logical_shape
        with describing(request):
            raise shape_mismatch(
                "It is a matrix, and with on_unsupported=skip FRACTAL_Z takes only filters.",
                (UNKNOWN,) * 4,
                shape,
            )


def _unpacked(tensor: Tensor) -> Piece:
    request = Request(
        tensor.format,
        tensor.original.format,
        dst_dtype=tensor.original.dtype,
        dst_shape=tensor.original.shape,
        logical_shape=tensor.logical_shape,
        # This float8 has infinities, which the default would clamp on their way back.
        overflow="ieee" if tensor.original.dtype == "float8_e5m2" else None,
    )
    conversion = plan_for_tensor(tensor, request)
    result = tensor.after(conversion).as_its_own_original()
    if not is_blocked(result.format) and not stored.needs_record(result):
        result = Tensor(result.name, result.index, 0, result.nbytes, result.dtype, result.shape)
    return Piece(tensor, result, conversion)
