"""Plans that a server has agreed to, and that run there."""

import functools
from typing import Any

from tilecast._client.jobs import Order, as_query, numbers_as_text
from tilecast._client.reply import Unexpected
from tilecast._client.sending import send
from tilecast._client.transport import Transport
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.values import Operands, Values, check_values
from tilecast._plan import Plan
from tilecast._planner.request import Request, describing
from tilecast._warnings import warn_caller


def plan(transport: Transport, request: Request, values: Values) -> Plan:
    conversion = conversion_for(request)
    with describing(request):
        warnings = conversion.warnings + check_values(conversion.transfer, values).warnings
        texts = numbers_as_text(values)
        if len(texts) < len(values):
            # A query has no room for these, and the server's limits do not depend on them.
            texts = dict.fromkeys(values, "1")
            request = request._replace(scale_axis=None, scale_block=None)
        with transport.ask("/v1/plan", as_query({**request.parameters, **texts})) as reply:
            if "dst" not in reply.document():
                raise Unexpected("is not a plan")
    warn_caller([*warnings, *reply.warnings_besides(warnings)])
    return Plan(conversion, values, functools.partial(_run, transport))


def supports(transport: Transport, request: Request) -> bool:
    query = as_query(request.parameters or {"src_format": "ND"})
    with transport.ask("/v1/transfers/check", query) as reply:
        if not isinstance(verdict := reply.document().get("supported"), bool):
            raise Unexpected("does not say whether the transfer is supported")
    return verdict


def _run(
    transport: Transport,
    conversion: Conversion,
    operands: Operands,
    tensor: Any,
    out: Any,
    backend: str,
) -> Any:
    source = conversion.src
    request = conversion.request._replace(src_format=source.format, src_shape=source.shape)
    job = Order(request, operands.values, backend).job_for(tensor, out)
    warn_caller(send(transport, [job]))
    return job.landing.result()
