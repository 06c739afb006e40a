"""From what the user named to what is compared: one pair of tensors, or many."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tilecast._checkpoints.folders import is_checkpoint_folder
from tilecast._checkpoints.rules import Rule, Rules
from tilecast._compare.many import checkpoints
from tilecast._compare.many.members import Member, members_of_file, members_of_folder
from tilecast._compare.many.pairing import Pair, Pairing, pair_up
from tilecast._compare.sources import FileSource, Source
from tilecast._errors import TilecastError, invalid_parameter, quote, with_context
from tilecast._files import disk
from tilecast._files.cautions import WIDE_FLOATS
from tilecast._files.opening import TensorFile, candidates, not_found, open_file, pick

_OF_A_DUMP = re.compile(r"(in|out)put\.[0-9]+")
_FINDING = "find the tensors"


class Argument(NamedTuple):
    """ACTUAL or GOLDEN, as the user has named it."""

    path: Path
    tensor: str | None
    has_header: bool  # The user's word that raw values follow a header, be it a picture's.

    def open(self) -> TensorFile | None:
        """None for a folder."""
        if is_checkpoint_folder(self.path):
            return None
        return open_file(self.path, has_header=self.has_header)


def choose(actual: Argument, golden: Argument, *, has_scales: bool) -> Pair | Pairing:
    """`has_scales` says that the user has given a scale, and so means a named weight's codes."""
    chosen = _as_named(actual, golden)
    return _by_real_values(chosen) if isinstance(chosen, Pair) and not has_scales else chosen


def _as_named(actual: Argument, golden: Argument) -> Pair | Pairing:
    first, second = actual.open(), golden.open()
    tensor, golden_tensor = actual.tensor, golden.tensor
    is_named = tensor is not None or golden_tensor is not None
    if first and second and (is_named or not _are_sets(first, second)):
        if golden_tensor is None and len(second.tensors) > 1:
            golden_tensor = tensor
        picked = _picked(first, tensor)
        return Pair(picked.name, picked, _picked(second, golden_tensor, "--golden-tensor"))
    left, one = _listed(actual, first, tensor)
    is_inherited = golden_tensor is None and _OF_A_DUMP.fullmatch(tensor or "")
    right, other = _listed(golden, second, tensor if is_inherited else golden_tensor)
    if one and other:
        return Pair(one.name, one, other)
    pairing = pair_up([one] if one else left, [other] if other else right)
    if not pairing.pairs:
        raise _no_pairs(pairing)
    return pairing.pairs[0] if one or other else pairing


def _by_real_values(pair: Pair) -> Pair:
    """Codes stay codes only beside what may be a dump of them."""
    actual, golden = _with_its_scales(pair.actual), _with_its_scales(pair.golden)
    are_real = all(
        isinstance(source, Source) and source.tensor.dtype in WIDE_FLOATS
        for source in (actual.source, golden.source)
    )
    return Pair(pair.name, actual, golden) if are_real else pair


def _with_its_scales(member: Member) -> Member:
    stored = member.source
    if isinstance(stored, FileSource) and stored.tensor.dtype not in WIDE_FLOATS:
        with contextlib.suppress(TilecastError):  # It then stays as it is stored, with a warning.
            if checkpoints.is_quantized(stored.file):
                real = checkpoints.in_quantized_file(stored.file).get(stored.tensor.name, stored)
                return member._replace(source=real)
    return member


def _are_sets(*files: TensorFile) -> bool:
    """Rather than one tensor and a file from which the user has yet to choose its partner."""
    first, second = ({t.name for t in candidates(f) if t.index is not None} for f in files)
    return min(len(first), len(second)) > 1 or bool(first & second and first != second)


def _picked(file: TensorFile, name: str | None, flag: str = "--tensor") -> Member:
    with disk.accessing(file.path, "read"):
        tensor = pick(file, name, flag)
    return Member(tensor.name, FileSource(file, tensor))


def _listed(
    argument: Argument, file: TensorFile | None, name: str | None
) -> tuple[list[Member], Member | None]:
    """An argument's tensors, and the one that is meant, if just one is."""
    if file is not None:
        members = members_of_file(file)
        is_lone = len(members) == 1 and (file.kind == "dump" or file.tensors[0].index is None)
        if is_lone and not (name and file.kind == "dump"):
            return members, members[0]
        return members, None if name is None else _picked(file, name)
    inner = name if _OF_A_DUMP.fullmatch(name or "") else None
    members = members_of_folder(argument.path, inner, has_header=argument.has_header)
    if name is None or inner:
        return members, None
    by_name = {member.name: member for member in members}
    if name not in by_name:
        error = not_found(f"There is no tensor named {quote(name)}.", name, list(by_name))
        raise with_context(error, path=str(argument.path))
    return members, by_name[name]


def _no_pairs(pairing: Pairing) -> TilecastError:
    held = (
        f"{role} has {', '.join(map(quote, names[:3])) or 'no tensors'}{', ...' * (len(names) > 3)}"
        for role, names in (("ACTUAL", pairing.only_in_actual), ("GOLDEN", pairing.only_in_golden))
    )
    return TilecastError(
        "tensor_not_found",
        f"No tensor has a partner of its name: {'; '.join(held)}.",
        component="compare",
        operation=_FINDING,
        hint="Give partners the same name, or choose one pair with --tensor and --golden-tensor.",
        suggestions=[],
    )


def narrowed(chosen: Pair | Pairing, include: Sequence[str], exclude: Sequence[str]) -> Pairing:
    if isinstance(chosen, Pair):
        if include or exclude:
            detail = "--include and --exclude choose among many tensors, and there is one pair."
            raise with_context(invalid_parameter("include", detail, "Leave them out."), _FINDING)
        return Pairing([chosen], [], [])
    rules = Rules([Rule(tuple(include), tuple(exclude))])
    rules.check_patterns(chosen.names, "tensor")
    kept = chosen.keeping(lambda name: rules.place_of(name) is not None)
    if not kept.pairs:
        raise _no_pairs(kept)
    return kept
