"""The public face of a conversion."""

from collections.abc import Callable
from typing import Any

from tilecast._dispatch import BackendChoice
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.run import execute, using_threads
from tilecast._engine.shortcut import Shortcut, shortcut_for
from tilecast._engine.values import (
    Operands,
    Values,
    ValuesLike,
    check_values,
    read_values,
    with_values,
)
from tilecast._errors import invalid_parameter
from tilecast._planner.request import Request, describing
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import shape_mismatch, show_shape
from tilecast._tracing import uncompiled
from tilecast._typing import method_keeps_array_type
from tilecast._warnings import warn_caller

# Runs a call on a server, given the array, `out` and `backend`.
Remote = Callable[[Conversion, Operands, Any, Any, str], Any]


class Plan:
    """A checked transfer, made by `tilecast.plan`. Call it on an array; threads may share it."""

    def __init__(
        self, conversion: Conversion, values: Values | None = None, remote: Remote | None = None
    ) -> None:
        self._conversion = conversion
        self._remote = remote
        self._values = values or {}
        with describing(conversion.request):
            self._operands = check_values(conversion.transfer, self._values)
        self._shortcut: Shortcut | None = None

    @property
    def src(self) -> Descriptor:
        return self._conversion.src

    @property
    def dst(self) -> Descriptor:
        return self._conversion.dst

    def __repr__(self) -> str:
        ends = (f"{end.format} {end.dtype} {show_shape(end.shape)}" for end in (self.src, self.dst))
        return f"<Plan {' to '.join(ends)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return plan_for, (self._conversion.request, self._values, self._remote)

    @method_keeps_array_type
    @uncompiled
    def __call__(
        self,
        array: Any,
        *,
        out: Any = None,
        backend: BackendChoice = "auto",
        threads: int | None = None,
        src_scale: ValuesLike = None,
        src_zero_point: ValuesLike = None,
        mean: ValuesLike = None,
        std: ValuesLike = None,
        dst_scale: ValuesLike = None,
        dst_zero_point: ValuesLike = None,
    ) -> Any:
        """Any values that are given replace the plan's own, for this call."""
        keeps_values = (
            src_scale is src_zero_point is mean is std is dst_scale is dst_zero_point is None
        )
        is_plain = keeps_values and threads is None and backend == "auto"
        if is_plain and self._shortcut and (result := self._shortcut.run(array, out)) is not None:
            return result
        conversion, operands = self._conversion, self._operands
        if not keeps_values:
            replacements = read_values(locals())
            conversion, operands = self._replacing(replacements)
        with describing(conversion.request), using_threads(threads):
            if self._remote:
                return self._remote(conversion, operands, array, out, backend)
            result, outcome = execute(conversion, array, out, backend, operands=operands)
        if is_plain and self._shortcut is None:
            self._shortcut = shortcut_for(conversion, operands, array, outcome)
        return result

    def _replacing(self, replacements: Values) -> tuple[Conversion, Operands]:
        request = self._conversion.request
        with describing(request):
            for role, value in replacements.items():
                if role not in self._values:
                    raise invalid_parameter(
                        role,
                        f"The plan was made without {role}, so a call cannot replace it.",
                        f"Give tilecast.plan a {role} of the same shape.",
                    )
                if value.bits.shape != (shape := self._values[role].bits.shape):
                    raise shape_mismatch(
                        f"{role} has the shape {show_shape(value.bits.shape)}, but the plan was "
                        f"made with {show_shape(shape)}.",
                        shape,
                        value.bits.shape,
                        "A call can replace values only with others of the same shape.",
                    )
            values = {**self._values, **replacements}
            conversion = conversion_for(with_values(request, values))
            operands = check_values(conversion.transfer, values)
        warn_caller(operands.warnings)
        return conversion, operands


def new_plan(request: Request, values: Values) -> Plan:
    plan = plan_for(request, values)
    warn_caller(plan._conversion.warnings + plan._operands.warnings)
    return plan


def plan_for(request: Request, values: Values | None = None, remote: Remote | None = None) -> Plan:
    """Pickled plans name this function, so it stays in this module."""
    return Plan(conversion_for(request), values, remote)
