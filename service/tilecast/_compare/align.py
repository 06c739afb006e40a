"""Bring two tensors to one plain layout, each lending the other what its file does not say."""

import dataclasses
import math

from tilecast._ascend.dump import DumpTensor
from tilecast._ascend.readings import Reading, ambiguity, dump_readings, readings
from tilecast._compare.sources import FileSource
from tilecast._compare.subject import Subject
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._errors import invalid_parameter, with_context
from tilecast._files.opening import undescribed
from tilecast._files.tensor import is_blocked, with_recorded_layout
from tilecast._layouts.catalogue import PLAIN_AXES
from tilecast._layouts.model import Gaps
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import Request
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import Shape, shape_mismatch, show_shape, squeezed


def described(actual: Subject, golden: Subject) -> tuple[Subject, Subject]:
    """Both, with their dtypes and formats settled."""
    actual, golden = (_with_its_record(_after_its_header(each)) for each in (actual, golden))
    actual = _with_a_dtype(actual, None)
    golden = _with_a_dtype(golden, actual.dtype.name)  # As dst_dtype defaults everywhere.
    actual = _with_a_format(actual, golden)
    golden = _with_a_format(golden, actual)
    return _with_its_original_shape(actual), _with_its_original_shape(golden)


def _after_its_header(subject: Subject) -> Subject:
    source, offset = subject.source, subject.known.offset
    if offset is None:
        return subject
    if not (isinstance(source, FileSource) and subject.is_raw):
        parameter = subject.parameter("offset")
        detail = f"{parameter} is for raw bytes, but this file says where its values are."
        with source.named():
            raise invalid_parameter(parameter, detail, "Leave it out.")
    rest = dataclasses.replace(
        source.tensor, start=offset, nbytes=max(0, source.tensor.nbytes - offset)
    )
    return dataclasses.replace(subject.knowing(offset=0), source=FileSource(source.file, rest))


def _with_its_record(subject: Subject) -> Subject:
    with subject.refusing():
        request = with_recorded_layout(subject.tensor, subject.request)
    if subject.tensor.format in (None, "ND"):  # Which says nothing.
        return subject
    return subject.knowing(format=request.src_format, logical_shape=request.logical_shape)


def _with_a_dtype(subject: Subject, default: str | None) -> Subject:
    source = subject.source
    if isinstance(source, FileSource) and subject.is_raw and not subject.known.dtype:
        if default is None:
            with source.named():
                raise undescribed(source.file, "--src-dtype")
        subject = subject.knowing(dtype=default)
    with subject.refusing():
        _ = subject.dtype
    return subject


def _with_its_original_shape(subject: Subject) -> Subject:
    packed_dump = isinstance(subject.tensor, DumpTensor) and is_blocked(subject.format)
    if not packed_dump or subject.known.logical_shape is not None:
        return subject
    shapes = {reading.logical_shape for reading in dump_readings(subject.tensor, subject.request)}
    return subject.knowing(logical_shape=shapes.pop()) if len(shapes) == 1 else subject


def _with_a_format(subject: Subject, other: Subject) -> Subject:
    """A tensor with no layout has the other's, or is the plain tensor that packs to the other."""
    if other.known.format is None:
        return subject
    if subject.known.format is not None:
        return _with_every_axis(subject, other)
    shape, original = subject.shape, other.tensor.original
    # Gaps belong to a buffer, so only one of the same length has the other's.
    lent = (
        other.format
        if shape is None and subject.held_count == other.held_count
        else _dense(other.format)
    )
    recorded = shape is not None and original.shape == shape and not is_blocked(original.format)
    if recorded and original.format:
        # A dump's order may be a default that fits no such shape, and is only one of the readings.
        fits = len(original.format) == len(shape or ()) and not is_blocked(other.format)
        if fits or not isinstance(other.tensor, DumpTensor):
            return subject.knowing(format=original.format)
    if not is_blocked(other.format):
        if shape is None or other.shape is None or len(shape) in (1, len(other.shape)):
            return dataclasses.replace(subject.knowing(format=lent), borrows_order=True)
        return subject.knowing(format="ND")
    if shape is None or (shape == other.shape and not recorded):
        logical = subject.known.logical_shape or other.known.logical_shape
        return subject.knowing(format=lent, logical_shape=logical)
    found = _readings(other, shape, original.format if recorded else None)
    if len(found) > 1:
        choices = (subject.spell(**{subject.parameter("format"): each.format}) for each in found)
        hint = f"Give {' or '.join(dict.fromkeys(choices))}."
        with subject.source.named():
            raise ambiguity(f"{subject.role}'s shape", shape, found, hint)
    if not found:
        return subject.knowing(format="ND")
    return subject.knowing(format=found[0].format, shape=found[0].shape)


def _with_every_axis(subject: Subject, other: Subject) -> Subject:
    """Among a model's NCHW layers, the last are often saved as (N, C)."""
    layout, shape = parse_format(subject.format), subject.shape
    short = shape is not None and 1 < len(shape) < len(layout.axes)
    if not (short and layout.named and not layout.blocked and is_blocked(other.format)):
        return subject
    found = [r for r in _readings(other, shape or (), layout.name) if r.format == layout.name]
    return subject.knowing(shape=found[0].shape) if len(found) == 1 else subject


def _readings(packed: Subject, plain: Shape, order: str | None) -> list[Reading]:
    stored = packed.shape or (None if packed.is_buffer else (packed.held_count,))
    source = packed.request._replace(src_dtype=packed.dtype.name, src_shape=stored)
    return readings(source, plain, order)


def _dense(format: str) -> str:
    layout = parse_format(format)
    return dataclasses.replace(layout, gaps=Gaps()).text if any(layout.gaps) else format


def lead_and_follower(actual: Subject, golden: Subject) -> tuple[Subject, Subject]:
    """The one that says the most about the unpadded shape leads; GOLDEN wins a tie."""

    def knowledge(subject: Subject) -> int:
        blocked = is_blocked(subject.format)
        shape = None if blocked else subject.shape
        if shape is not None and len(shape) != 1:
            return 3
        if subject.known.logical_shape is not None and blocked:
            return 2
        return int(shape is not None)

    return (golden, actual) if knowledge(golden) >= knowledge(actual) else (actual, golden)


def plan_lead(lead: Subject, follower: Subject) -> Conversion:
    """To the plain layout in which the two are compared."""
    blocked = is_blocked(lead.format)
    if lead.known.logical_shape is None and (blocked or lead.shape is None):
        lead = lead.knowing(logical_shape=follower.known.logical_shape)
    if lead.format == "ND" and lead.shape is None and lead.known.logical_shape is None:
        lead = lead.knowing(shape=(lead.held_count,))
    if not blocked:
        return lead.plan_to(_dense(lead.format))
    # With no plain target, the planner asks for logical_shape alone, should it lack the shape.
    lead.plan_to(lead.format)
    return lead.plan_to(_canonical_order(lead.format))


def plan_follower(follower: Subject, frame: Descriptor, lead: Subject) -> Conversion:
    if not is_blocked(follower.format) and (shape := follower.shape) is not None:
        with follower.source.named():
            toward = Request(
                frame.format, _dense(follower.format), frame.dtype, src_shape=frame.shape
            )
            expected = conversion_for(toward).dst.shape
            if squeezed(shape) != squeezed(expected) and shape != (math.prod(expected),):
                error = shape_mismatch(
                    f"{follower.role} has the shape {show_shape(shape)}, but to match "
                    f"{lead.role} it needs {show_shape(expected)}.",
                    expected,
                    shape,
                    "If their layouts differ, give src_format and dst_format.",
                )
                raise with_context(error, "compare")
        if shape != expected:
            follower = follower.knowing(shape=expected)
    return follower.plan_to(frame.format, frame.shape)


def _canonical_order(format: str) -> str:
    """The plain layout with the same axes, in logical order."""
    layout = parse_format(format)
    plain = layout.named and layout.axes in PLAIN_AXES
    return layout.axes.upper() if plain else "ND"
