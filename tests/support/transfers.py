"""A whole transfer with its source and its right answer, and strategies that make random ones."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import tilecast
from tests.support import casts, layouts
from tests.support.values import random_bits


@dataclass(frozen=True)
class Transfer:
    src_format: str
    dst_format: str
    shape: tuple[int, ...]  # In N, C, (D), H, W order, or as the positional side sees it.
    src_dtype: str = "uint16"
    dst_dtype: str | None = None
    rounding: str | None = None
    overflow: str = "default"

    def _layouts(self):
        src = layouts.layout(self.src_format, casts.BITS[self.src_dtype])
        dst = layouts.layout(self.dst_format, casts.BITS[self.dst_dtype or self.src_dtype])
        # A positional layout takes a plain one's axes as they are stored.
        return tuple(
            layouts.ND if other.axes is None and not side.blocked else side
            for side, other in ((src, dst), (dst, src))
        )

    @property
    def arguments(self):
        """The keywords of `tilecast.plan` or `tilecast.transform`."""
        src, dst = self._layouts()
        return {
            "src_format": self.src_format,
            "dst_format": self.dst_format,
            "src_dtype": self.src_dtype,
            "dst_dtype": self.dst_dtype,
            "src_shape": src.stored_shape(self.shape),
            "dst_shape": dst.stored_shape(self.shape),
            "logical_shape": self.shape if src.blocked else None,
            "rounding": self.rounding,
            "overflow": self.overflow,
        }

    @property
    def stored_size(self):
        """Elements on the larger side, padding included."""
        return max(math.prod(side.stored_shape(self.shape)) for side in self._layouts())

    @property
    def logical_order(self):
        """The axes of `shape` in the order of the source's logical shape."""
        source = layouts.layout(self.src_format)
        if self._layouts()[0] is not layouts.ND or source is layouts.ND:
            return tuple(range(len(self.shape)))
        return tuple(np.argsort(source.stored_shape(range(len(self.shape)))))

    def values_in(self, source):
        return source.ravel()[self._layouts()[0].offsets(self.shape)]

    def arrays(self, values=None, clean=False):
        """The source, with garbage in its padding unless `clean`, and the result.

        `values` default to noise.
        """
        src, dst = self._layouts()
        values = random_bits(self.shape, self.src_dtype) if values is None else values
        garbage = random_bits(math.prod(src.stored_shape(self.shape)), self.src_dtype, seed=1)
        cast = casts.cast(values, self.dst_dtype or self.src_dtype, self.rounding, self.overflow)
        return src.pack(values, None if clean else garbage), dst.pack(cast.values)


def poisoned_like(array):
    """An output buffer in which any byte that is not written shows."""
    return np.full(array.nbytes, 0xA5, np.uint8).view(array.dtype).reshape(array.shape)


def assert_same_bits(actual, expected, note=""):
    __tracebackhide__ = True
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    got, wanted = (
        np.frombuffer(array.tobytes(), f"u{min(array.itemsize, 8)}") for array in (actual, expected)
    )
    wrong = np.flatnonzero(got != wanted)
    assert not wrong.size, (
        f"{wrong.size} of {got.size} differ; at {wrong[0]}, "
        f"{got[wrong[0]]:#x} should be {wanted[wrong[0]]:#x}. {note}"
    )


def check_transfer(transfer, backend):
    source, expected = transfer.arrays()
    out = poisoned_like(expected)
    tilecast.transform(source, **transfer.arguments, out=out, backend=backend)
    assert_same_bits(out, expected, transfer)


# A move of each width and casts that widen and narrow. Few, since each one compiles kernels.
COMMON_DTYPES = (
    *((name, name) for name in ("uint8", "float16", "float32", "int64", "complex128", "int4")),
    ("float32", "float16"),
    ("bfloat16", "float8_e4m3fn"),
    ("int8", "float32"),
)
_BLOCKS = (1, 2, 3, 4, 5, 8, 16, 32, 48)
_EDGES = (1, 2, 3, 4, 7, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 100, 127, 128, 129, 257, 1000)


def any_dtypes():
    real, complex_ = st.sampled_from(casts.REAL), st.sampled_from(tuple(casts.HALVES))
    return st.one_of(st.tuples(real, real), st.tuples(complex_, complex_))


@st.composite
def tags(draw, axes):
    """Any order of `axes` with up to three blocks, in oneDNN's spelling or TVM's."""
    split = draw(st.lists(st.sampled_from(axes), max_size=3))
    tvm = draw(st.booleans())
    outer = [axis.upper() if tvm or axis in split else axis for axis in draw(st.permutations(axes))]
    parts = outer + [f"{draw(st.sampled_from(_BLOCKS))}{axis}" for axis in split]
    blocks_anywhere = draw(st.integers(0, 7)) == 7
    return "".join(draw(st.permutations(parts)) if blocks_anywhere else parts)


@st.composite
def _names(draw, axes):
    name = draw(st.sampled_from([name for name, row in layouts.NAMED.items() if row[0] == axes]))
    block = layouts.NAMED[name][2]
    if block is None or (isinstance(block, str) and draw(st.booleans())):
        return f"{name}:c0={draw(st.sampled_from(_BLOCKS))}"
    return name


def formats(axes, positional=True):
    """Every kind of format that a tensor with these axes can take."""
    kinds = [tags(axes)]
    if axes in ("nchw", "ncdhw"):
        kinds += [_names(axes), _names(axes), tags("abcde"[: len(axes)])]
    if axes == "nchw":
        kinds.append(st.sampled_from([f"FRACTAL_Z:groups={groups}" for groups in (2, 3, 6, 32)]))
    if positional:
        kinds.append(st.just("ND") | _names(None))
    return st.one_of(kinds)


@st.composite
def shapes(draw, rank, size):
    """Ragged extents with a product of at most `size`, and for a large one not far below it."""
    extents = []
    for _ in range(rank - 1):
        fitting = [edge for edge in _EDGES if edge * math.prod(extents) <= size]
        extents.append(draw(st.sampled_from(fitting)))
    room = size // math.prod(extents)
    extents.append(draw(st.integers(max(1, room // 4) if size > 10_000 else 1, room)))
    return tuple(draw(st.permutations(extents)))


@st.composite
def _shape_for(draw, texts, rank, size):
    shape = list(draw(shapes(rank, size)))
    if groups := [int(text.partition("groups=")[2]) for text in texts if "groups=" in text]:
        shape[0] = layouts.up(shape[0], math.lcm(*groups)) * math.lcm(*groups)
    if any(text.startswith("FRACTAL_Z_C04") for text in texts):
        shape[1] = (shape[1] - 1) % 4 + 1
    return tuple(shape)


@st.composite
def routes(draw, stops, size, positional=True):
    """`stops` formats that convert to each other, and a shape that they all take."""
    axes = draw(st.sampled_from(("nchw", "nchw", "ncdhw", "ncw", "a", "ab", "abc", "abcdef")))
    texts = [draw(formats(axes, positional)) for _ in range(stops)]
    return texts, draw(_shape_for(texts, len(axes), size))


@st.composite
def _transfers(draw, size, dtypes):
    (src_format, dst_format), shape = draw(routes(2, size))
    src, dst = draw(dtypes)
    rounding = draw(st.sampled_from(casts.roundings(src, dst)))
    overflow = draw(st.sampled_from(("default", "saturate", "ieee")))
    return Transfer(src_format, dst_format, shape, src, dst, rounding, overflow)


def transfers(size=600, dtypes=None):
    """Transfers of up to about `size` elements. `dtypes` is a strategy for pairs of names."""
    dtypes = st.sampled_from(COMMON_DTYPES) if dtypes is None else dtypes
    most_stored = max(4 * size, 200_000)
    return _transfers(size, dtypes).filter(lambda transfer: transfer.stored_size <= most_stored)
