"""The client's public face. Its signatures are the library's."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from tilecast import _api
from tilecast._client import many, plans, quantizing
from tilecast._client.address import Address, FilePath
from tilecast._client.jobs import Order
from tilecast._client.sending import send
from tilecast._client.transport import Transport
from tilecast._dispatch import BACKEND_CHOICES, BackendChoice
from tilecast._dtypes import DTypeLike
from tilecast._engine.run import using_threads
from tilecast._engine.values import ValuesLike, read_arguments
from tilecast._errors import doing, invalid_parameter, quote
from tilecast._plan import Plan
from tilecast._planner.parameters import AxisName, Overflow, Rounding, check_choice
from tilecast._planner.request import describing, make_request
from tilecast._quantization.quantized import Quantized
from tilecast._quantization.schemes import parse_scheme
from tilecast._shapes import ShapeLike
from tilecast._tracing import uncompiled
from tilecast._typing import method_keeps_array_type
from tilecast._warnings import warn_caller


class Client:
    """Converts on a tilecast server. It keeps connections open; threads and forks may share it.

    `url` begins with `http://`, `https://` or `unix://`. `timeout` is how many seconds the server
    may stay silent. A `busy` server is asked again up to `retries` times. `ca_file` holds the
    authorities to trust in place of the system's, and `cert_file` the client's own certificate.

    In every method, `backend` is one of the server's, and the server chooses its own `threads`.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout: float | None = 60,
        retries: int = 3,
        proxy: str | None = None,
        ca_file: FilePath | None = None,
        cert_file: FilePath | None = None,
        key_file: FilePath | None = None,
    ) -> None:
        address = Address(url, proxy, ca_file, cert_file, key_file)
        key = (api_key or "").strip() if isinstance(api_key, str | None) else None
        if key is None or not (key.isascii() and key.isprintable()):
            raise invalid_parameter("api_key", "api_key must be text, of printable ASCII.")
        if not (timeout is None or (isinstance(timeout, int | float) and 0 < timeout < 1e9)):
            detail = f"timeout cannot be {quote(timeout)}."
            raise invalid_parameter("timeout", detail, "Give seconds, or None for no limit.")
        if not isinstance(retries, int):
            raise invalid_parameter("retries", f"retries {quote(retries)} is not a count.")
        self._transport = Transport(address, key, timeout and float(timeout), retries)

    def close(self) -> None:
        """Close the idle connections. A later call opens a new one."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @method_keeps_array_type
    @uncompiled
    def transform(
        self,
        array: Any,
        src_format: str | None = None,
        dst_format: str | None = None,
        *,
        src_dtype: DTypeLike | None = None,
        dst_dtype: DTypeLike | None = None,
        src_shape: ShapeLike | None = None,
        dst_shape: ShapeLike | None = None,
        logical_shape: ShapeLike | None = None,
        rounding: Rounding | None = None,
        overflow: Overflow = "default",
        src_scale: ValuesLike = None,
        src_zero_point: ValuesLike = None,
        mean: ValuesLike = None,
        std: ValuesLike = None,
        dst_scale: ValuesLike = None,
        dst_zero_point: ValuesLike = None,
        scale_axis: AxisName | None = None,
        scale_block: ShapeLike | None = None,
        flip: AxisName | Sequence[AxisName] | None = None,
        src_offset: int | None = None,
        out: Any = None,
        backend: BackendChoice = "auto",
        threads: int | None = None,
    ) -> Any:
        """As `tilecast.transform`, with the same bits, warnings and errors."""
        request, values = read_arguments(locals())
        with describing(request), using_threads(threads):
            job = Order(request, values, backend).job_for(array, out)
        warn_caller(job.form.warnings)
        with describing(job.form.conversion.request):
            warn_caller(send(self._transport, [job]))
            return job.landing.result()

    @uncompiled
    def transform_many(
        self,
        arrays: Sequence[Any] | Mapping[Any, Any],
        src_format: str | None = None,
        dst_format: str | None = None,
        *,
        src_dtype: DTypeLike | None = None,
        dst_dtype: DTypeLike | None = None,
        src_shape: ShapeLike | None = None,
        dst_shape: ShapeLike | None = None,
        logical_shape: ShapeLike | None = None,
        rounding: Rounding | None = None,
        overflow: Overflow = "default",
        src_scale: ValuesLike = None,
        src_zero_point: ValuesLike = None,
        mean: ValuesLike = None,
        std: ValuesLike = None,
        dst_scale: ValuesLike = None,
        dst_zero_point: ValuesLike = None,
        scale_axis: AxisName | None = None,
        scale_block: ShapeLike | None = None,
        flip: AxisName | Sequence[AxisName] | None = None,
        src_offset: int | None = None,
        backend: BackendChoice = "auto",
        threads: int | None = None,
    ) -> Any:
        """`transform` for each array, in few requests. A list gives a list, and a dict a dict.

        In a dict, an entry such as `w.src_scale` is not converted: it is the `src_scale` of `w`.
        A refusal has the array's name in `tensor`, and its place in `index`.
        """
        request, values = read_arguments(locals())
        with describing(request), using_threads(threads):
            check_choice("backend", backend, BACKEND_CHOICES)
            return many.transform_many(self._transport, arrays, request, values, backend)

    @uncompiled
    def plan(
        self,
        src_format: str | None = None,
        dst_format: str | None = None,
        *,
        src_dtype: DTypeLike | None = None,
        dst_dtype: DTypeLike | None = None,
        src_shape: ShapeLike | None = None,
        dst_shape: ShapeLike | None = None,
        logical_shape: ShapeLike | None = None,
        rounding: Rounding | None = None,
        overflow: Overflow = "default",
        src_scale: ValuesLike = None,
        src_zero_point: ValuesLike = None,
        mean: ValuesLike = None,
        std: ValuesLike = None,
        dst_scale: ValuesLike = None,
        dst_zero_point: ValuesLike = None,
        scale_axis: AxisName | None = None,
        scale_block: ShapeLike | None = None,
        flip: AxisName | Sequence[AxisName] | None = None,
        src_offset: int | None = None,
    ) -> Plan:
        """As `tilecast.plan`. The server checks it against its limits, and runs its calls."""
        return plans.plan(self._transport, *read_arguments(locals(), copy=True))

    def supports(
        self,
        src_format: str | None = None,
        dst_format: str | None = None,
        *,
        src_dtype: DTypeLike | None = None,
        dst_dtype: DTypeLike | None = None,
    ) -> bool:
        """Whether both this client and the server can convert these formats and dtypes."""
        dtypes = {"src_dtype": src_dtype, "dst_dtype": dst_dtype}
        if not _api.supports(src_format, dst_format, **dtypes):
            return False
        request = make_request(src_format, dst_format, **dtypes)
        with describing(request):
            return plans.supports(self._transport, request)

    @uncompiled
    def quantize(
        self,
        array: Any,
        scheme: str,
        *,
        dst_format: str | None = None,
        scale_format: str | None = None,
        global_scale: ValuesLike = None,
        backend: BackendChoice = "auto",
        threads: int | None = None,
    ) -> Quantized:
        """As `tilecast.quantize`."""
        with doing("quantize"), using_threads(threads):
            parsed = parse_scheme(scheme)
            check_choice("backend", backend, BACKEND_CHOICES)
            return quantizing.quantize(
                self._transport, array, parsed, dst_format, scale_format, global_scale, backend
            )

    @uncompiled
    def dequantize(
        self,
        q: Quantized,
        *,
        dst_dtype: DTypeLike,
        dst_format: str | None = None,
        out: Any = None,
        backend: BackendChoice = "auto",
        threads: int | None = None,
    ) -> Any:
        """As `tilecast.dequantize`."""
        with doing("dequantize"), using_threads(threads):
            check_choice("backend", backend, BACKEND_CHOICES)
            return quantizing.dequantize(self._transport, q, dst_dtype, dst_format, out, backend)
