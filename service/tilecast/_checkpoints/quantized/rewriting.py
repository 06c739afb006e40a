"""The job that `dequantize` and `quantize` share: a work for each weight, and a new config."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tilecast._checkpoints import folders, job, shard
from tilecast._checkpoints.quantized import config as configs
from tilecast._checkpoints.quantized.model import Model
from tilecast._checkpoints.quantized.weights import Weight
from tilecast._checkpoints.quantized.works import Copied, Dequantized
from tilecast._checkpoints.work import Work
from tilecast._files import disk
from tilecast._warnings import TilecastWarning


class Fate(NamedTuple):
    """What becomes of one weight."""

    weight: Weight
    work: Work
    action: Literal["quantized", "dequantized", "passed"]
    stored_as: str
    reason: str | None = None  # Why `quantize` has chosen it, or has not.


class Rewriting(NamedTuple):
    job: job.Job
    model: Model
    fates: list[list[Fate]]  # For each shard of the job, in the order of its works.
    warnings: list[TilecastWarning]


def as_plain(weight: Weight, dtype: str, reason: str | None = None) -> Fate:
    if weight.is_quantized:
        return Fate(weight, Dequantized(weight, dtype), "dequantized", dtype, reason)
    return Fate(weight, Copied(weight), "passed", weight.stored_as, reason)


def plan(
    model: Model, fates: Sequence[Fate], out: str, backend: str, config: dict[str, Any] | None
) -> Rewriting:
    """`fates` are in the model's order. A shard that held only side tensors is left out."""
    by_path = {path: [*some] for path, some in itertools.groupby(fates, lambda f: f.weight.path)}
    contents = {}
    for name, file in zip(model.checkpoint.shards, model.files, strict=True):
        if works := [fate.work for fate in by_path.get(file.path, ())]:
            with disk.accessing(file.path, "read"):
                contents[name] = shard.lay_out(works, file.metadata, has_entry=False)
    planned = job.plan(
        model.checkpoint,
        out,
        contents,
        backend,
        documents={} if config is None else {configs.NAME: folders.as_json(config)},
        dropped=configs.SIDE_FILES,
        renames=True,
    )
    _check_configs_in(planned.target, config)
    # Unlike a pack, these lose something: an original that they replaced could not be had back.
    if (planned.target / configs.NAME).exists():
        guarded = [each._replace(may_be_original=True) for each in planned.shards]
        planned = planned._replace(shards=guarded)
    return Rewriting(planned, model, list(by_path.values()), model.warnings())


def _check_configs_in(target: Path, config: dict[str, Any] | None) -> None:
    """An earlier result's config is replaced, but no other is, and none may contradict ours."""
    with disk.accessing(target, "write"):
        if not target.is_dir():
            return
        for name in configs.SIDE_FILES:
            if (target / name).exists():
                raise job.foreign_file(target, name)
    held = configs.read_json(target / configs.NAME)
    if config is not None and held and not configs.are_of_one_model(held, config):
        raise job.foreign_file(target, configs.NAME)
