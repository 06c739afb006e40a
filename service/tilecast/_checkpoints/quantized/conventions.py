"""How each family of tools stores a quantised weight. A convention is data.

A weight is [N, K], or a batch of such. Its value is `(code - zero point) * scale` in float32, where
a global scale first multiplies or divides the scale.
"""

import enum
from dataclasses import dataclass, replace

WHOLE = -1


class Packing(enum.Enum):
    """Within a byte or a word, the first code is always in the lowest bits."""

    ROWS = enum.auto()  # [N, K / codes per element]
    ROW_BLOCKS = enum.auto()  # [N, K / 32, 16]
    WORDS_ALONG_K = enum.auto()  # [K / codes per word, N]; scales and zero points are [groups, N].
    WORDS_ALONG_N = enum.auto()  # [K, N / 8], in the order 0, 2, 4, 6, 1, 3, 5, 7; likewise.


@dataclass(frozen=True)
class Convention:
    dtype: str  # Of one code.
    stored_as: str  # The dtype of the tensor that holds the codes.
    block: tuple[int, int] = (WHOLE, WHOLE)  # How many rows and columns share a scale.
    packing: Packing = Packing.ROWS
    # The ends of the tensors' names, after a stem that they share.
    result: str = ""
    codes: str = ""
    scale: str = "_scale"
    zero_point: str | None = None
    global_scale: str | None = None
    shape: str | None = None
    group_index: str | None = None
    # How they combine.
    scale_dtypes: tuple[str, ...] = ("float32", "bfloat16", "float16")
    code_offset: int = 0  # What a signed code has had added.
    zero_point_offset: int = 0  # What a packed zero point has had taken off.
    is_symmetric: bool = True
    is_shuffled: bool = False  # Whether the columns' groups are sure to need `group_index`.
    global_divides: bool = False
    transposes: bool = False  # Whether the result is [K, N].
    label: str | None = None

    @property
    def is_in_columns(self) -> bool:
        """Whether all its tensors are stored transposed."""
        return self.packing in (Packing.WORDS_ALONG_K, Packing.WORDS_ALONG_N)

    @property
    def endings(self) -> list[str]:
        """Those of all the tensors that a weight may have."""
        sides = self.zero_point, self.global_scale, self.shape, self.group_index
        return [self.codes, self.scale, *filter(None, sides)]

    @property
    def needs_zero_point(self) -> bool:
        return self.is_in_columns or not self.is_symmetric

    def __str__(self) -> str:
        rows, columns = self.block
        scope = f"in blocks of {rows}x{columns}"
        if columns == WHOLE:
            scope = "per tensor" if rows == WHOLE else "per channel"
        elif rows == 1:
            scope = f"in groups of {columns}"
        kind = self.dtype.removeprefix("u")
        return self.label or f"{'' if self.is_symmetric else 'asymmetric '}{kind} {scope}"


_FP8, _FP4 = "float8_e4m3fn", "float4_e2m1fn"
_EXPONENTS = ("uint8", "float8_e8m0fnu")

FP8 = Convention(_FP8, _FP8)
DEEPSEEK = replace(
    FP8, scale="_scale_inv", scale_dtypes=("float32", "bfloat16", "float16", *_EXPONENTS)
)
GPT_OSS = Convention(
    _FP4,
    "uint8",
    (1, 32),
    Packing.ROW_BLOCKS,
    codes="_blocks",
    scale="_scales",
    scale_dtypes=_EXPONENTS,
    transposes=True,
    label="mxfp4",
)
MODELOPT_NVFP4 = Convention(
    _FP4, "uint8", (1, 16), global_scale="_scale_2", scale_dtypes=(_FP8,), label="nvfp4"
)

CT_FP8 = replace(FP8, zero_point="_zero_point", group_index="_g_idx")
CT_INT8 = replace(CT_FP8, dtype="int8", stored_as="int8")
CT_PACKED_4 = replace(
    CT_FP8, dtype="uint4", stored_as="int32", codes="_packed", shape="_shape", code_offset=8
)
CT_PACKED_8 = replace(CT_PACKED_4, dtype="uint8", code_offset=128)
CT_MXFP8 = replace(FP8, block=(1, 32), scale_dtypes=_EXPONENTS, label="mxfp8")
CT_MXFP4 = replace(CT_MXFP8, dtype=_FP4, stored_as="uint8", codes="_packed", label="mxfp4")
CT_NVFP4 = replace(
    MODELOPT_NVFP4, codes="_packed", global_scale="_global_scale", global_divides=True
)

GPTQ = Convention(
    "uint4",
    "int32",
    packing=Packing.WORDS_ALONG_K,
    result="weight",
    codes="qweight",
    scale="scales",
    zero_point="qzeros",
    group_index="g_idx",
    zero_point_offset=1,
    is_symmetric=False,
)
AWQ = replace(GPTQ, packing=Packing.WORDS_ALONG_N, group_index=None, zero_point_offset=0)

# Between them, these name tensors in all the ways that there are.
NAMINGS = (DEEPSEEK, GPT_OSS, MODELOPT_NVFP4, CT_FP8, CT_PACKED_4, CT_NVFP4, GPTQ)
