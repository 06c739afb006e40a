"""Among named tensors, one such as `w.src_scale` is not converted: it belongs to `w`."""

from collections.abc import Sequence
from typing import cast

from tilecast._errors import TilecastError, closest, quote
from tilecast._planner.parameters import VALUE_PARAMETERS
from tilecast._planner.request import Request
from tilecast._warnings import TilecastWarning
from tilecast_kernels.casts.policy import Role

_SUFFIXES = tuple(f".{name}" for name in VALUE_PARAMETERS)
_ORDINARY_NAMES = ("mean", "std")  # A tensor to convert may well end in one of these.


def find_operands(names: Sequence[str]) -> tuple[dict[int, dict[Role, int]], list[TilecastWarning]]:
    """The place of each tensor to convert, with the places of its operands."""
    tensors: dict[int, dict[Role, int]] = {place: {} for place in range(len(names))}
    places = {name: place for place, name in enumerate(names)}
    warnings = []
    # Shorter names first, so that an operand is gone before anything could be taken for its own.
    for name in sorted((name for name in names if name.endswith(_SUFFIXES)), key=len):
        owner, _, role = name.rpartition(".")
        if places.get(owner) in tensors:
            tensors[places[owner]][cast(Role, role)] = places[name]
            del tensors[places[name]]
            continue
        detail = f"{quote(name)} would be the {role} of {quote(owner)}, which is not given."
        if role not in _ORDINARY_NAMES:
            others = [names[place] for place in tensors if names[place] != name]
            raise TilecastError(
                "tensor_not_found",
                detail,
                component="http",
                hint=f"Give it the whole name of its tensor, and then .{role}.",
                tensor=name,
                index=places[name],
                suggestions=closest(owner, others[:1000]),
            )
        hint = "It was converted as a tensor of its own. Check its name, if that was not meant."
        warnings.append(TilecastWarning("operand_without_tensor", detail, hint))
    return tensors, warnings


def without_scale_places(request: Request) -> Request:
    """`scale_axis` and `scale_block` mean nothing to a tensor with no values, such as a bias."""
    return request if request.values else request._replace(scale_axis=None, scale_block=None)
