"""A plan as the server runs it: what it costs, whether it is allowed, and on which thread."""

import functools
import time
from collections.abc import Callable

import numpy as np

from tilecast import _dispatch
from tilecast._buffers import Array
from tilecast._engine.conversion import Conversion
from tilecast._engine.run import execute
from tilecast._executor.buffers import Buffer
from tilecast._files.stream import array_nbytes
from tilecast._formats import raw
from tilecast._http.exchange import Exchange, Service
from tilecast_kernels.dtypes import DTYPES

_INLINE_BYTES = 1 << 16  # Up to this, the trip to a thread costs more than the conversion.


class Job:
    def __init__(self, conversion: Conversion, backend: str) -> None:
        self.conversion, self.backend = conversion, backend
        self.src_dtype, self.dst_dtype = DTYPES[conversion.src.dtype], DTYPES[conversion.dst.dtype]
        self.src_room, self.dst_room = array_nbytes(conversion.src), array_nbytes(conversion.dst)
        self._inline = False

    @functools.cached_property
    def scratch(self) -> int:
        if not self.dst_room:
            return 0
        between = sum(step.dst_nbytes for step in self.conversion.executable.program.steps[:-1])
        # To place a value that does not fit, the source is unpacked.
        return between + (self.src_room if self.conversion.transfer.checks_range else 0)

    def check_limits(self, service: Service) -> None:
        service.check_limit(self.conversion.src.nbytes or 0, "The input")
        service.check_limit(self.conversion.dst.nbytes or 0, "The result")
        service.budget.check_fits(self.src_room + self.dst_room + self.scratch)

    async def receive(
        self, exchange: Exchange, nbytes: int, check_size: Callable[[int], None], room: int = 0
    ) -> Buffer:
        """Admit the job and read the rest of the body, whose length `check_size` must accept."""
        body, service = exchange.body, exchange.service
        self.check_limits(service)
        if body.remaining is not None:
            check_size(body.remaining)
        room = max(room, self.src_room)
        buffer, count = await body.read(nbytes, room=room, extra=self.dst_room + self.scratch)
        if surplus := await body.count_rest(0):
            exchange.reservation.keep_only(None)
            surplus += await body.count_rest(service.settings.max_tensor_bytes - count)
            service.check_limit(count + surplus, "The body")
        check_size(count + surplus)
        return buffer

    async def run(
        self, exchange: Exchange, source: Callable[[], Array], *, pack_nibbles: bool
    ) -> Buffer:
        """The result's bytes. All else that the request has reserved is then given back."""
        start = time.perf_counter()
        buffer = exchange.reservation.take(self.dst_room)

        def convert() -> tuple[Buffer, _dispatch.Outcome]:
            out = np.ndarray(self.conversion.dst.shape, self.dst_dtype.numpy, buffer)
            outcome = execute(self.conversion, source(), out, self.backend)[1]
            if pack_nibbles:
                return raw.to_bytes(out, self.dst_dtype, may_overwrite=True), outcome
            return buffer, outcome

        data, outcome = convert() if self._inline else await exchange.offload(convert)
        # Only a run on a thread can show that nothing is left to import, prepare or compile.
        small = self.src_room + self.dst_room + self.scratch <= _INLINE_BYTES
        self._inline = small and outcome == ("numpy", None)
        exchange.reservation.keep_only(buffer)
        exchange.notes["backend"] = outcome.backend
        if outcome.fallback:
            exchange.notes["fallback"] = outcome.fallback
        exchange.stages.update(
            queue=exchange.reservation.waited,
            receive=exchange.body.seconds,
            convert=time.perf_counter() - start,
        )
        return data

    @functools.cached_property
    def description(self) -> dict[str, str]:
        """What it takes to send the result back."""
        dst = self.conversion.dst
        return {
            "format": dst.format,
            "dtype": dst.dtype,
            "shape": ",".join(map(str, dst.shape)),
            "logical-shape": ",".join(map(str, dst.logical_shape)),
        }

    def headers(self, exchange: Exchange) -> dict[str, str]:
        described = {**self.description, "backend": exchange.notes["backend"]}
        return {f"tensor-{name}": value for name, value in described.items()}


job_for = functools.lru_cache(maxsize=256)(Job)


def choose_backend(service: Service, asked: str | None) -> str:
    """`auto` leaves the choice to the server, and so to its own setting."""
    backend = service.settings.backend if asked in (None, "auto") else str(asked)
    _dispatch.require(backend)
    return backend
