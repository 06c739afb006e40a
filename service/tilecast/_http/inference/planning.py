"""From an inference request to a batch."""

import math
from typing import NamedTuple

from tilecast._dispatch import BACKEND_CHOICES
from tilecast._engine.conversion import conversion_for_array
from tilecast._engine.values import Values, read_arguments
from tilecast._errors import TilecastError, closest, quote, with_context
from tilecast._executor.batch import Batch
from tilecast._executor.items import Item, Span
from tilecast._executor.regions import Region
from tilecast._executor.work import Convert, Held
from tilecast._http.exchange import Exchange
from tilecast._http.inference import values
from tilecast._http.inference.documents import InferRequest, Input, RequestedOutput, SharedMemory
from tilecast._http.inference.overlaps import check_overlaps
from tilecast._http.query import VOCABULARY, bad_parameter, check_names
from tilecast._planner.parameters import check_choice
from tilecast._planner.request import Request, check_request
from tilecast._shapes import Shape, parse_shape
from tilecast_kernels.arithmetic import round_up

# Triton's clients add the first three, and MLServer's the others.
_PROTOCOL_PARAMETERS = ("binary_data_output", "priority", "timeout", "content_type", "headers")


class Output(NamedTuple):
    work: Convert
    target: Span
    name: str
    in_json: bool
    content_type: str | None


class Inference(NamedTuple):
    batch: Batch
    outputs: list[Output]  # One for each item.
    binary_nbytes: int  # The binary outputs lie first in the reply's buffer.
    regions: list[Region]

    @property
    def json_count(self) -> int:
        shapes = (output.work.dst_shape for output in self.outputs if output.in_json)
        return sum(map(math.prod, shapes))

    def check_regions(self) -> None:
        for region in self.regions:
            region.check_intact()


def plan_inference(exchange: Exchange, document: InferRequest) -> Inference:
    given = {k: v for k, v in document.parameters.items() if k not in _PROTOCOL_PARAMETERS}
    check_names(given, VOCABULARY)
    asked = given.pop("backend", None)
    check_choice("backend", asked, BACKEND_CHOICES)
    request, scales = read_arguments(given)
    exchange.notes["operation"] = request.operation
    check_request(request)
    return _Planner(exchange, document, request, scales).plan(
        exchange.service.choose_backend(asked)
    )


class _Planner:
    def __init__(
        self, exchange: Exchange, document: InferRequest, request: Request, scales: Values
    ) -> None:
        self._exchange, self._document = exchange, document
        self._request, self._scales = request, scales
        self._works: dict[tuple[str, Shape], Convert] = {}
        self._regions: dict[str, Region] = {}
        self._body_nbytes = self._binary_nbytes = 0

    def plan(self, backend: str) -> Inference:
        inputs = self._document.inputs
        places = _places_by_name(inputs)
        sources, outputs, place = [], [], 0
        requested = self._requested(places)
        try:
            for place in range(len(inputs)):
                sources.append(self._source(inputs[place]))
            for each in requested:
                place = places[each.name]
                outputs.append(self._output(inputs[place], each))
        except TilecastError as error:
            with_context(error, tensor=inputs[place].name, index=place)
            raise
        outputs = self._with_json_placed(outputs)
        items = [
            Item(
                each.work, (sources[places[each.name]],), each.target, each.name, places[each.name]
            )
            for each in outputs
        ]
        check_overlaps(dict(zip(places, sources, strict=True)), items)
        batch = Batch(items, backend, self._body_nbytes)
        return Inference(batch, outputs, self._binary_nbytes, list(self._regions.values()))

    def _requested(self, places: dict[str, int]) -> list[RequestedOutput]:
        requested = self._document.outputs
        if len({output.name for output in requested}) < len(requested):
            raise bad_parameter("outputs", "An output is asked for more than once.")
        for output in requested:
            if output.name not in places:
                near = closest(output.name, places)
                raise TilecastError(
                    "tensor_not_found",
                    f"The output {quote(output.name)} is asked for, but no input has that name.",
                    component="http",
                    hint="Each output has the name of its input.",
                    suggestions=near,
                )
        return requested or [RequestedOutput(name=name) for name in places]

    def _source(self, tensor: Input) -> Span:
        stated, shared = tensor.parameters.binary_data_size, tensor.parameters
        if [tensor.data, stated, shared.shared_memory_region].count(None) != 2:
            detail = "An input needs just one of data, binary_data_size and shared_memory_region."
            raise bad_parameter("data", detail)
        nbytes = math.prod(tensor.shape) * values.dtype_of(tensor.datatype).itemsize
        if span := self._shared_span(shared):
            check_size("shared_memory_byte_size is", nbytes, span.nbytes)
            return span
        if stated is None:
            return Span(0, 0)
        check_size("binary_data_size is", nbytes, stated)
        self._body_nbytes += nbytes
        return Span(self._body_nbytes - nbytes, nbytes)

    def _shared_span(self, shared: SharedMemory) -> Span | None:
        name, nbytes = shared.shared_memory_region, shared.shared_memory_byte_size
        offset = shared.shared_memory_offset
        if name is None and nbytes is None and offset is None:
            return None
        if name is None or nbytes is None:
            missing = "shared_memory_region" if name is None else "shared_memory_byte_size"
            raise bad_parameter(missing, f"A tensor in shared memory needs {missing}.")
        if name not in self._regions:
            self._regions[name] = self._exchange.service.shared_regions().find(name)
            self._regions[name].check_intact()
        region = self._regions[name]
        span = Span(offset or 0, nbytes, region)
        if span.stop > region.nbytes:
            raise bad_parameter(
                "shared_memory_offset",
                f"The region {quote(name)} has {region.nbytes} bytes, but shared_memory_offset "
                f"and shared_memory_byte_size call for {span.stop}.",
            )
        return span

    def _output(self, tensor: Input, requested: RequestedOutput) -> Output:
        work, binary = self._work(tensor), requested.parameters.binary_data
        if binary is None:
            binary = self._document.parameters.get("binary_data_output") is True
        target, in_json = Span(0, work.dst_nbytes), False
        if span := self._shared_span(requested.parameters):
            if span.nbytes < target.nbytes:
                check_size("shared_memory_byte_size is", target.nbytes, span.nbytes, "result")
            target = span._replace(nbytes=target.nbytes)
        elif binary:
            target = Span(self._binary_nbytes, target.nbytes)
            self._binary_nbytes = target.stop
        else:
            in_json = True
        return Output(work, target, tensor.name, in_json, tensor.parameters.content_type)

    def _with_json_placed(self, outputs: list[Output]) -> list[Output]:
        placed, end = [], self._binary_nbytes
        for output in outputs:
            if output.in_json:
                start = round_up(end, output.work.dst_dtype.itemsize)
                output = output._replace(target=Span(start, output.target.nbytes))
                end = output.target.stop
            placed.append(output)
        return placed

    def _work(self, tensor: Input) -> Convert:
        key = tensor.datatype, tuple(tensor.shape)
        if tensor.data is not None:
            return self._new_work(tensor)
        if key not in self._works:
            self._works[key] = self._new_work(tensor)
        return self._works[key]

    def _new_work(self, tensor: Input) -> Convert:
        self._exchange.check_wanted()
        held = Held(parse_shape(tensor.shape, "shape"), values.dtype_of(tensor.datatype).numpy)
        conversion = conversion_for_array(self._request, held.shape, held.dtype)
        if tensor.data is not None:
            self._exchange.service.check_limit(held.nbytes, "The input")
            held = held._replace(read=lambda _: values.read_values(tensor), read_nbytes=held.nbytes)
        work = Convert(conversion, held, values=self._scales)
        values.carrier(work.dst_dtype)
        return work


def _places_by_name(inputs: list[Input]) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, tensor in enumerate(inputs):
        if places.setdefault(tensor.name, place) != place:
            error = bad_parameter("name", f"Two inputs have the name {quote(tensor.name)}.")
            raise with_context(error, tensor=tensor.name, index=place)
    return places


def check_size(claim: str, expected: int, actual: int, what: str = "input") -> None:
    if actual != expected:
        raise TilecastError(
            "size_mismatch",
            f"{claim} {actual}, but the {what} calls for {expected}.",
            component="http",
            expected=expected,
            actual=actual,
        )
