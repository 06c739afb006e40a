"""The named formats. A new one is a row here; model.py explains the patterns."""

from typing import NamedTuple

from tilecast._layouts.model import Layout


class Entry(NamedTuple):
    vendor: str
    layout: Layout
    aliases: tuple[str, ...] = ()
    note: str = ""  # What the pattern does not say.


def _channel_blocks(size: int | str) -> str:
    return f"n c/{size} h w c%{size}"


def _fractal_nz(size: int | str) -> str:
    return f"... b/{size} a/16 a%16 b%{size}"


_FRACTAL_Z = "(c/C0 h w) n/16 n%16 c%C0"

CATALOGUE = (
    Entry("any", Layout("ND", "...")),
    Entry("Ascend", Layout("NC1HWC0", _channel_blocks("C0")), ("5HD",)),
    Entry("Ascend", Layout("NC1HWC0_C04", _channel_blocks(4))),
    Entry("Ascend", Layout("NDC1HWC0", "n d c/C0 h w c%C0"), ("6HD",)),
    Entry("Ascend", Layout("FRACTAL_Z", _FRACTAL_Z, fold="groups")),
    Entry("Ascend", Layout("FRACTAL_Z_C04", _FRACTAL_Z, fold="c04"), note="H, W and C join as C"),
    Entry("Ascend", Layout("FRACTAL_Z_3D", "(d c/C0 h w) n/16 n%16 c%C0", fold="groups")),
    Entry("Ascend", Layout("FRACTAL_Z_3D_TRANSPOSE", "(d n/C0 h w) c/16 c%16 n%C0")),
    Entry(
        "Ascend",
        Layout("FRACTAL_Z_3D_TRANSPOSE_N16", "(d n/16 h w) c/C0 n%16 c%C0"),
        note="as later shape rules have it",
    ),
    Entry("Ascend", Layout("C1HWNCoC0", "c/C0 h w n c%C0 c%C0")),
    Entry("Ascend", Layout("FRACTAL_NZ", _fractal_nz("C0")), ("NZ",)),
    *(Entry("Ascend", Layout(f"FRACTAL_NZ_C0_{c0}", _fractal_nz(c0))) for c0 in (2, 4, 8, 16, 32)),
    Entry("Ascend", Layout("FRACTAL_ZZ", "... a/C0 b/C0 a%C0 b%C0")),
    Entry(
        "Ascend",
        Layout("FRACTAL_ZN_RNN", "... a/16 b/16 b%16 a%16", fold="gates"),
        note="each gate is padded",
    ),
    Entry(
        "Ascend", Layout("ND_RNN_BIAS", "... (a/16 a%16)", fold="gates"), note="each gate is padded"
    ),
    *(Entry("TensorRT", Layout(f"CHW{size}", _channel_blocks(size))) for size in (2, 4, 16, 32)),
    Entry("TensorRT", Layout("CDHW32", "n c/32 d h w c%32")),
    Entry("TensorRT", Layout("HWC8", "n h w (c/8 c%8)"), ("NHWC8",)),
    Entry("TensorRT", Layout("HWC16", "n h w (c/16 c%16)")),
    Entry("TensorRT", Layout("DHWC8", "n d h w (c/8 c%8)")),
    Entry(
        "TensorRT",
        Layout("DLA_LINEAR", "n c h (w/C0 w%C0)", c0_default="row"),
        note="C0 fills 64 bytes",
    ),
    Entry(
        "TensorRT",
        Layout("DLA_HWC4", "n h (w/C0 w%C0) (c/4 c%4)", c0_default="pixels", fold="image"),
        note="C0 pixels fill 64 bytes",
    ),
    Entry("cuDNN", Layout("NCHW_VECT_C", _channel_blocks("C0"), c0_default=None), note="needs c0"),
    Entry("MNN", Layout("NC4HW4", _channel_blocks(4))),
    Entry("Rockchip", Layout("NC1HWC2", _channel_blocks("C0"), c0_default=None), note="needs c0"),
    Entry("OpenVINO", Layout("b_fs_yx_fsv16", _channel_blocks(16))),
    Entry("OpenVINO", Layout("b_fs_yx_fsv32", _channel_blocks(32))),
    Entry("OpenVINO", Layout("fs_b_yx_fsv32", "c/32 n h w c%32")),
    Entry("OpenVINO", Layout("bs_fs_yx_bsv16_fsv16", "n/16 c/16 h w n%16 c%16")),
    Entry("OpenVINO", Layout("os_is_yx_isv16_osv16", "n/16 c/16 h w c%16 n%16")),
    Entry("NVIDIA", Layout("SCALE_128x4", "... a/128 b/4 a%32 a%128/32 b%4")),
)
# What FRACTAL_Z does to a matrix, which GraphEngine takes as (C, N) with H = W = 1.
FRACTAL_Z_OF_MATRIX = "... a/C0 b/16 b%16 a%C0"

# Every order of these axes is a name; the ones below are those that listings show.
PLAIN_AXES = ("nchw", "ncdhw", "ncw", "chw")
COMMON_ORDERS = (
    "NCHW", "NHWC", "HWCN", "CHWN", "OIHW", "OHWI", "HWIO", "NCDHW", "NDHWC", "DHWCN", "DHWNC",
    "NCW", "NWC", "CHW", "HWC",
)  # fmt: skip
# Vendors' own names for plain orders: TensorRT's, then those of Ascend and torch.
VENDOR_ORDERS = {
    "kLINEAR": "NCHW", "LINEAR": "NCHW", "kNCHW": "NCHW", "kHWC": "NHWC", "kDHWC": "NDHWC",
    "NCL": "NCW", "NLC": "NWC",
}  # fmt: skip

# All are Ascend's.
NOT_IMPLEMENTED = (
    "FRACTAL_ZN_LSTM", "FRACTAL_Z_G", "FRACTAL_Z_WINO",
    "FRACTAL_DECONV", "FRACTAL_DECONV_TRANSPOSE", "FRACTAL_DECONV_SP_STRIDE_TRANS",
    "FRACTAL_DECONV_SP_STRIDE8_TRANS", "NC1C0HWPAD", "NHWC1C0", "FSR_NCHW", "C1HWNC0", "C1HWC0",
    "NC1KHKWHWC0", "BN_WEIGHT", "FILTER_HWCK", "NYUV", "NYUV_A", "MD",
    *(f"HASHTABLE_LOOKUP_{part}" for part in ("LOOKUPS", "KEYS", "VALUE", "OUTPUT", "HITS")),
)  # fmt: skip

LISTED_NAMES = (*COMMON_ORDERS, *(entry.layout.name for entry in CATALOGUE))
