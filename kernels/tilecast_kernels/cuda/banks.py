"""Lay a tile out in shared memory so that gathering its target rows meets few bank conflicts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.cuda.launch import CHUNK
from tilecast_kernels.cuda.tile import Cut, Tiling

_BANKS, _BANK_BYTES = 32, 4
_SKEWS = (0, *range(13, 6, -1))
_PADS = range(0, _BANKS * _BANK_BYTES, CHUNK)
# A skew costs instructions, so it has to save this many passes per read.
_SKEW_COST = 0.4


class SharedLayout(NamedTuple):
    strides: dict[Cut, int]  # In bytes, and equal to the source's modulo 16.
    skew: int
    nbytes: int


def choose_layout(
    tiling: Tiling,
    aligned: bool,
    most_bytes: int,
    width: int,
    sample: Callable[[dict[Cut, int]], NDArray[np.int64]],
) -> SharedLayout:
    """`sample(strides)` gives the offsets, a warp to a row, of some reads of `width` bytes."""
    best: tuple[float, SharedLayout] | None = None
    for pad in _PADS if tiling.src.across else _PADS[:1]:
        strides, span = tiling.shared_strides(aligned, pad)
        offsets = sample(strides)
        for skew in _SKEWS:
            nbytes = int(skewed(np.array(span), skew))
            cost = _passes(skewed(offsets, skew), width) + _SKEW_COST * bool(skew)
            if best is None or (cost < best[0] and nbytes <= most_bytes):
                best = cost, SharedLayout(strides, skew, nbytes)
            if best[0] == 1:
                return best[1]
    assert best is not None
    return best[1]


def skewed(offsets: NDArray[np.int64], skew: int) -> NDArray[np.int64]:
    return offsets + (offsets >> skew) * CHUNK if skew else offsets


def _passes(offsets: NDArray[np.int64], width: int) -> float:
    """The mean number of different words in the busiest bank. Wide reads go in part-warps."""
    width = max(width, _BANK_BYTES)
    slots = _BANKS * _BANK_BYTES // width
    words = np.sort(offsets.reshape(-1, slots) // width, axis=1)
    first = np.diff(words, axis=1, prepend=-1) != 0
    banks = words % slots + slots * np.arange(len(words))[:, None]
    load = np.bincount(banks[first], minlength=words.size).reshape(-1, slots)
    return float(load.max(axis=1).mean())
