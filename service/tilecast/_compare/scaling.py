"""The scale and zero point that turn one side's stored values into real ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.measures import Tolerance
from tilecast._compare.standard import one_step
from tilecast._compare.values import Values
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.run import execute
from tilecast._engine.values import Operands, Value, check_values, read_value, with_values
from tilecast._planner.parameters import AxisName
from tilecast._planner.request import Request, describing
from tilecast._shapes import Shape
from tilecast._warnings import TilecastWarning
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.dtypes import DType


class Scaling(NamedTuple):
    """`real = (stored - zero_point) * scale`."""

    scale: Value | None
    zero_point: Value | None
    axis: AxisName | None = None
    block: Shape | None = None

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

    @property
    def has_uneven_steps(self) -> bool:
        scales = np.abs(_numbers(self.scale, 1))
        return bool(scales.size and 0 < scales.min() < scales.max() < np.inf)

    def apply(self, values: Values, format: str) -> Values:
        """For values in a plain format."""
        return self._run("src", values, format)

    def in_steps(self, real: Values, format: str) -> Values:
        """Each value over its own scale."""
        return self._replace(zero_point=None)._run("dst", real, format)

    def check(self, prefix: str, values: Values, format: str) -> tuple[TilecastWarning, ...]:
        """GOLDEN's scale is judged as that of a transfer's result, since it has the dst_ names."""
        dtypes = [values.dtype.name, _real_dtype(values)]
        src, dst = dtypes if prefix == "src" else reversed(dtypes)
        return self._plan(prefix, Request(format, None, src, dst, values.shape))[1].warnings

    def _run(self, prefix: str, values: Values, format: str) -> Values:
        request = Request(format, None, values.dtype.name, _real_dtype(values), values.shape)
        conversion, operands = self._plan(prefix, request)
        return Values.of(np.asarray(execute(conversion, values.whole(), operands=operands)[0]))

    def _plan(self, prefix: str, request: Request) -> tuple[Conversion, Operands]:
        named = {f"{prefix}_scale": self.scale, f"{prefix}_zero_point": self.zero_point}
        given = {cast(Role, role): value for role, value in named.items() if value is not None}
        request = request._replace(scale_axis=self.axis, scale_block=self.block)
        with describing(request):
            conversion = conversion_for(with_values(request, given))
            return conversion, check_values(conversion.transfer, given)


def _real_dtype(values: Values) -> str:
    return "float64" if values.dtype == np.float64 else "float32"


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
    if scale is None and zero_point is None:
        return None
    return Scaling(scale, zero_point, request.scale_axis, request.scale_block)
