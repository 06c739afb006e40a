"""The scale and zero point that turn one side's stored values into real ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.measures import Tolerance
from tilecast._compare.standard import one_step
from tilecast._compare.values import Values
from tilecast._engine.conversion import conversion_for
from tilecast._engine.run import execute
from tilecast._engine.values import Value, check_values, read_value, with_values
from tilecast._planner.request import Request, describing
from tilecast._warnings import TilecastWarning
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.dtypes import DType


class Scaling(NamedTuple):
    """`real = (stored - zero_point) * scale`."""

    scale: Value | None
    zero_point: Value | None
    request: Request = Request()  # Only its scale_axis and scale_block count.

    @classmethod
    def of(cls, scale: float, zero_point: float) -> "Scaling":
        return cls(read_value(scale, "src_scale"), read_value(zero_point, "src_zero_point"))

    @property
    def numbers(self) -> tuple[float, float] | None:
        """The scale and the zero point, where the whole tensor shares them."""
        scale, zero_point = _numbers(self.scale, 1), _numbers(self.zero_point, 0)
        return (scale.item(), zero_point.item()) if scale.size == zero_point.size == 1 else None

    def step(self, dtype: DType) -> Tolerance:
        scales = np.abs(_numbers(self.scale, 1))
        return one_step(dtype, float(scales[np.isfinite(scales)].max(initial=0)))

    def apply(self, values: Values, format: str) -> Values:
        """For values in a plain format."""
        request, given = self._request("src", values, format)
        conversion = conversion_for(request)
        operands = check_values(conversion.transfer, given)
        return Values.of(np.asarray(execute(conversion, values.whole(), operands=operands)[0]))

    def check(self, prefix: str, values: Values, format: str) -> tuple[TilecastWarning, ...]:
        """GOLDEN's scale is judged as that of a transfer's result, since it has the dst_ names."""
        request, given = self._request(prefix, values, format)
        with describing(request):
            return check_values(conversion_for(request).transfer, given).warnings

    def _request(
        self, prefix: str, values: Values, format: str
    ) -> tuple[Request, dict[Role, Value]]:
        named = {f"{prefix}_scale": self.scale, f"{prefix}_zero_point": self.zero_point}
        given = {cast(Role, role): value for role, value in named.items() if value is not None}
        stored = values.dtype.name
        real = "float64" if stored == "float64" else "float32"
        src, dst = (stored, real) if prefix == "src" else (real, stored)
        axis, block = self.request.scale_axis, self.request.scale_block
        request = Request(format, None, src, dst, values.shape, scale_axis=axis, scale_block=block)
        return with_values(request, given), given


def _numbers(value: Value | None, default: float) -> Array:
    return np.asarray(default if value is None else value.numbers).astype(np.float64)


def read_scaling(prefix: str, request: Request, given: Mapping[str, Any]) -> Scaling | None:
    values: list[Value | None] = []
    for name in (f"{prefix}_scale", f"{prefix}_zero_point"):
        value = None if given.get(name) is None else read_value(given[name], name)
        if value is not None and value.on_gpu:
            value = value._replace(bits=value.bits.get())
        values.append(value)
    scale, zero_point = values
    return None if scale is None and zero_point is None else Scaling(scale, zero_point, request)
