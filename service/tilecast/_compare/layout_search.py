"""Under which other layout would one tensor's stored values agree with a plain tensor?"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.measures import Tolerance, distances, measure, wide_dtype
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.run import execute
from tilecast._errors import TilecastError
from tilecast._layouts.catalogue import CATALOGUE, COMMON_ORDERS
from tilecast._layouts.model import GENERIC_AXES
from tilecast._layouts.parse import parse_format
from tilecast._layouts.stages import stages
from tilecast._planner.request import Request

_SAMPLES = 256
_FULL_CHECKS = 6
_MAX_PERMUTED_RANK = 5
_BLOCK_SIZES = (16, 32, 8, 4, 64, 2)
_NEAR = 0.05  # Of the error that there is without the other layout.


class Finding(NamedTuple):
    conversion: (
        Conversion  # From the layout that the stored values may be in, to the plain tensor's.
    )
    within_tolerance: bool
    cosine_similarity: float | None


def search(
    stored: Array, plain: Array, format: str, tolerance: Tolerance, rms_error: float = math.inf
) -> Finding | None:
    """`stored` is flat and `plain` is in `format`. Candidates are screened on a sample first."""
    if plain.size < 2:
        return None
    places = np.unique(np.random.default_rng(0).integers(plain.size, size=_SAMPLES))
    wide = wide_dtype(stored.dtype, plain.dtype)
    index = np.unravel_index(places, plain.shape)
    wanted = plain[index].astype(wide)
    with np.errstate(all="ignore"):
        finite = wanted[np.isfinite(wanted)]
        near = _NEAR * min(rms_error, float(finite.std()) if finite.size else 0)
    loose = Tolerance(tolerance.rtol, tolerance.atol + 5 * near)

    def promising() -> Iterator[Conversion]:
        seen = set()
        for conversion in _candidates(stored, plain, format):
            offsets = _offsets(conversion, index)
            if (key := offsets.tobytes()) not in seen:
                seen.add(key)
                if distances(stored[offsets].astype(wide), wanted, loose)[1].mean() < 0.1:
                    yield conversion

    nearest = None
    for conversion in itertools.islice(promising(), _FULL_CHECKS):
        found = measure(
            execute(conversion, stored[: math.prod(conversion.src.shape)])[0], plain, tolerance
        )
        if not found.mismatches:
            return Finding(conversion, True, found.cosine_similarity)
        if nearest is None and found.rms_error < near and found.nans[0] <= found.nans[1]:
            nearest = Finding(conversion, False, found.cosine_similarity)
    return nearest


def _candidates(stored: Array, plain: Array, format: str) -> Iterator[Conversion]:
    for src, dst in _pairs(format, plain.ndim):
        with contextlib.suppress(TilecastError):
            conversion = conversion_for(Request(src, dst, stored.dtype.name, dst_shape=plain.shape))
            count = math.prod(conversion.src.shape)
            # A raw file may end in a spare nibble, or in Ascend's padding of the whole buffer.
            if 0 <= (stored.size - count) * stored.itemsize < 64:
                yield conversion


def _pairs(format: str, rank: int) -> Iterator[tuple[str, str]]:
    """The likeliest first. A plain tensor with no axis names may be in any usual order."""
    common = [name for name in COMMON_ORDERS if len(name) == rank and "O" not in name]
    named = common if format == "ND" else [format]
    yield from ((src, dst) for dst in named for src in common)
    blocked = [entry.layout for entry in CATALOGUE if entry.layout.blocked]
    for c0 in (None, *_BLOCK_SIZES):
        for layout in blocked:
            if c0 is None or "c0" in layout.options:
                src = layout.name + (f":c0={c0}" if c0 else "")
                yield from ((src, dst) for dst in ([format] if layout.positional else named))
    if rank <= _MAX_PERMUTED_RANK:
        base = named[0] if named else GENERIC_AXES[:rank]
        yield from (("".join(order), base) for order in itertools.permutations(base))


def _offsets(conversion: Conversion, index: tuple[Array, ...]) -> Array:
    """Where the source stores the elements that have these indexes in the plain result."""
    transfer = conversion.transfer
    target = parse_format(conversion.dst.format)
    if not target.positional and not transfer.src_side.layout.positional:
        index = tuple(index[target.stored_order.index(axis)] for axis in range(len(index)))
    offsets = np.ravel_multi_index(index, conversion.src.logical_shape)
    for stage in stages(transfer.src_side.layout, conversion.src.logical_shape):
        index, offsets = np.unravel_index(offsets, stage.shape), np.zeros_like(offsets)
        for digit in itertools.chain(*stage.dimensions):
            along = index[digit.axis]
            along = along if digit.modulus is None else along % digit.modulus
            offsets = offsets * digit.extent(stage.shape) + along // digit.unit
    return np.asarray(offsets)
