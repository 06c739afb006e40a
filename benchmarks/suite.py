"""The transfers that the benchmarks measure. Shapes are logical."""

import math
from typing import Any, NamedTuple

import tilecast


class Case(NamedTuple):
    src_format: str
    dst_format: str
    src_dtype: str
    dst_dtype: str
    shape: tuple[int, ...]

    @property
    def label(self) -> str:
        transfer = f"{self.src_format} to {self.dst_format}".replace("ND to ND", "cast")
        dtypes = " to ".join(dict.fromkeys((self.src_dtype, self.dst_dtype)))
        return f"{transfer}, {dtypes}, {'x'.join(map(str, self.shape))}"

    def reversed(self) -> "Case":
        return Case(self.dst_format, self.src_format, self.dst_dtype, self.src_dtype, self.shape)

    def with_traffic(self, nbytes: float) -> "Case":
        """With the first axis multiplied until this much is read and written."""
        plan = self.plan()
        factor = math.ceil(nbytes / (plan.src.nbytes + plan.dst.nbytes))
        return self._replace(shape=(factor * self.shape[0], *self.shape[1:]))

    def arguments(self) -> dict[str, Any]:
        plain = {2: "ab", 4: "NCHW"}[len(self.shape)]
        stored = tilecast.plan(
            plain, self.src_format, src_dtype=self.src_dtype, src_shape=self.shape
        ).dst.shape
        given = {name: value for name, value in self._asdict().items() if name != "shape"}
        return {**given, "src_shape": stored, "logical_shape": self.shape}

    def plan(self) -> tilecast.Plan:
        return tilecast.plan(**self.arguments())


CASES = (
    Case("NCHW", "NHWC", "float32", "float32", (32, 64, 112, 112)),
    Case("NHWC", "NCHW", "float16", "float16", (64, 64, 112, 112)),
    Case("NHWC", "NCHW", "uint8", "float32", (128, 3, 224, 224)),
    Case("NCHW", "NC1HWC0", "float16", "float16", (64, 256, 56, 56)),
    Case("NCHW", "NC1HWC0", "float32", "float16", (64, 100, 57, 57)),
    Case("NC1HWC0", "NCHW", "float16", "float32", (32, 256, 56, 56)),
    Case("NCHW", "NC1HWC0", "int8", "int8", (128, 256, 56, 56)),
    Case("NCHW", "FRACTAL_Z", "float32", "float16", (2048, 1024, 3, 3)),
    Case("ND", "FRACTAL_NZ", "bfloat16", "bfloat16", (4096, 14336)),
    Case("FRACTAL_NZ", "ND", "float16", "float16", (4099, 11003)),
    Case("ND", "ND", "float32", "bfloat16", (4096, 8192)),
    Case("ND", "ND", "bfloat16", "float8_e4m3fn", (4096, 8192)),
)

# Ragged, narrow and blocked-to-blocked transfers, which keep the tuning honest.
OTHER_CASES = (
    Case("NCHW", "NHWC", "float32", "float32", (37, 61, 109, 113)),
    Case("NHWC", "NCHW", "int8", "int8", (75, 131, 97, 101)),
    Case("NCHW", "NHWC", "float16", "float16", (301, 3, 223, 227)),
    Case("NCHW", "NC1HWC0", "float32", "float16", (96, 3, 224, 224)),
    Case("NHWC", "NC1HWC0", "float16", "float16", (150, 100, 57, 57)),
    Case("NC1HWC0", "NHWC", "float16", "float32", (300, 20, 57, 57)),
    Case("NCHW", "NC1HWC0", "float16", "float16", (500, 2048, 7, 7)),
    Case("NCHW", "HWCN", "float32", "float32", (1531, 1777, 3, 3)),
    Case("NCHW", "FRACTAL_Z", "float16", "float16", (1100, 1500, 5, 5)),
    Case("HWCN", "FRACTAL_Z", "int8", "int8", (3000, 3100, 3, 3)),
    Case("ND", "FRACTAL_ZZ", "float32", "float16", (5001, 6007)),
    Case("NC1HWC0", "NC4HW4", "float16", "float16", (64, 250, 56, 56)),
    Case("NCHW", "OIhw4i16o4i", "int8", "int8", (3072, 3072, 3, 3)),
    Case("NCHW", "CHW4", "int8", "int8", (128, 250, 57, 57)),
    Case("ND", "SCALE_128x4", "uint8", "uint8", (50000, 1792)),
    Case("ab", "ba", "float32", "float32", (4096, 8192)),
    Case("ab", "ba", "float64", "float64", (3001, 4999)),
)
