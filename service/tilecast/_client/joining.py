"""Small tensors of one shape, joined along their first axis, cost little more than one of them."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilecast._client.jobs import Form, Job, Order
from tilecast._errors import TilecastError
from tilecast._shapes import Shape

_SMALL_BYTES = 1 << 16  # Copying a larger tensor costs more than listing it.
_JOINED_BYTES = 1 << 22
_LEAST_JOINED = 8  # Each count is planned afresh, which fewer do not repay.


def joined_jobs(order: Order, tensors: Mapping[int, Any]) -> Iterator[tuple[list[int], Job]]:
    """The places of those that can be joined, and the job whose result is theirs end to end."""
    alike: dict[tuple[Shape, np.dtype[Any]], list[int]] = {}
    for place, tensor in tensors.items():
        if type(tensor) is np.ndarray and tensor.ndim and 0 < tensor.nbytes <= _SMALL_BYTES:
            alike.setdefault((tensor.shape, tensor.dtype), []).append(place)
    for (shape, dtype), places in alike.items():
        if len(places) < _LEAST_JOINED:
            continue
        with contextlib.suppress(TilecastError):  # Each is then planned, or refused, alone.
            one = order.form_for(shape, dtype)
            most = _JOINED_BYTES // max(tensors[places[0]].nbytes, one.conversion.dst.nbytes or 0)
            if most < _LEAST_JOINED:
                continue
            for start in range(0, len(places) - _LEAST_JOINED + 1, most):
                run = places[start : start + most]
                if _is_repeated(one, order.form_for((len(run) * shape[0], *shape[1:]), dtype)):
                    job = order.job_for(np.concatenate([tensors[place] for place in run]))
                    yield run, job._replace(form=job.form._replace(warnings=one.warnings))


def _is_repeated(one: Form, whole: Form) -> bool:
    """Whether one axis has grown, which is outermost at both ends and treated alike throughout."""
    small, large = one.conversion.transfer, whole.conversion.transfer
    # A refusal of values must name their tensor.
    may_refuse_values = small.checks_range or small.src_dtype.bits == 4
    if may_refuse_values or one.carried or one.is_cut_out or small.dst_storage.pitches:
        return False
    before, after = small.frame.shape, large.frame.shape
    grown = [axis for axis in range(len(before)) if before[axis] != after[axis]]
    if len(grown) != 1 or grown[0] in small.flips:
        return False
    ends = (small.src_storage, large.src_storage), (small.dst_storage, large.dst_storage)
    return all(
        part.shape[:1] == (before[grown[0]],) and full.shape == (after[grown[0]], *part.shape[1:])
        for part, full in ends
    )
