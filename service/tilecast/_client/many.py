"""Many tensors in few requests."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tilecast._client.jobs import Job, Order
from tilecast._client.joining import joined_jobs
from tilecast._client.sending import can_share_a_request, send
from tilecast._client.transport import Transport
from tilecast._engine.values import Values, read_values, with_values
from tilecast._errors import TilecastError, from_problem, invalid_parameter, quote, to_problem
from tilecast._formats.operand_names import find_operands, without_scale_places
from tilecast._planner.request import READING, Request
from tilecast._warnings import TilecastWarning, warn_caller

# Past either of these, a fuller request saves no time and only takes more of the server's memory.
_REQUEST_BYTES = 32 << 20
_REQUEST_TENSORS = 4096


class _Named(NamedTuple):
    name: str
    places: list[int]  # Among all that the caller gave. Several, where they are joined.
    job: Job


def transform_many(
    transport: Transport, tensors: Any, request: Request, values: Values, backend: str
) -> Any:
    if not isinstance(tensors, Mapping | list | tuple):
        error = invalid_parameter(
            "arrays",
            f"arrays is a {quote(type(tensors).__name__)}, not a list or a dict of arrays.",
            "For one array, call transform.",
        )
        error.operation = READING
        raise error
    given = dict(tensors) if isinstance(tensors, Mapping) else dict(enumerate(tensors))
    named, warnings = _plan(given, request, values, backend)
    warnings += [warning for each in named for warning in each.job.form.warnings]
    said = _distinct(warnings)
    warn_caller(said)
    warnings = []
    for group in _requests(named):
        try:
            warnings += send(transport, [each.job for each in group])
        except TilecastError as error:
            raise _blaming(error, group) from error.__cause__
    warn_caller(_distinct(warnings))
    by_place: dict[int, Any] = {}
    for _, places, job in named:
        result = job.landing.result()
        parts = result.reshape(len(places), -1, *result.shape[1:]) if places[1:] else [result]
        by_place.update(zip(places, parts, strict=True))
    results = {key: by_place[place] for place, key in enumerate(given) if place in by_place}
    return results if isinstance(tensors, Mapping) else list(results.values())


def _distinct(warnings: list[TilecastWarning]) -> list[TilecastWarning]:
    return list({warning.args: warning for warning in warnings}.values())


def _plan(
    given: Mapping[Any, Any], request: Request, values: Values, backend: str
) -> tuple[list[_Named], list[TilecastWarning]]:
    names, tensors = [str(key) for key in given], list(given.values())
    owners, warnings = find_operands(names)
    has_operands = len(owners) < len(names)
    shared = Order(without_scale_places(request) if has_operands else request, values, backend)
    named = []
    plain = {place: tensors[place] for place, operands in owners.items() if not operands}
    for places, job in joined_jobs(shared, plain):
        named.append(_Named(names[places[0]], places, job))
        for place in places:
            del owners[place]
    for place, operands in owners.items():
        try:
            order = shared
            if operands:
                own = read_values({role: tensors[at] for role, at in operands.items()})
                merged = {**values, **own}
                order = Order(with_values(request, merged), merged, backend, own)
            named.append(_Named(names[place], [place], order.job_for(tensors[place])))
        except TilecastError as error:
            raise _about(error, names[place], place) from error.__cause__
    return named, warnings


def _requests(named: list[_Named]) -> Iterator[list[_Named]]:
    by_query: dict[str, list[_Named]] = {}
    for each in named:
        by_query.setdefault(each.job.form.query, []).append(each)
    for alike in by_query.values():
        group: list[_Named] = []
        room = 0
        for each in alike:
            nbytes = _weight(each.job)
            if nbytes > room or len(group) == _REQUEST_TENSORS:
                if group:
                    yield group
                group, room = [], _REQUEST_BYTES
            group.append(each)
            room -= nbytes
        yield group


def _weight(job: Job) -> int:
    if not can_share_a_request(job):
        return _REQUEST_BYTES + 1
    nbytes = job.source.nbytes + len(job.landing.memory)
    for value in job.form.carried.values():
        nbytes += value.bits.nbytes
    return nbytes


def _blaming(error: TilecastError, group: list[_Named]) -> TilecastError:
    """The server knows a tensor by its place in the request, and a lone one not at all."""
    if getattr(error, "index", None) in range(len(group)):
        culprit = group[error.index]
    elif len(group) == 1 and error.status in (413, 422) and not group[0].places[1:]:
        culprit = group[0]
    else:
        return error
    return _about(error, culprit.name, culprit.places[0])


def _about(cause: TilecastError, name: str, place: int) -> TilecastError:
    error = from_problem({**to_problem(cause), "tensor": name, "index": place})
    error.add_note(f"This is about the tensor {quote(name)}, at index {place}.")
    return error
