"""`tilecast pack` and `tilecast unpack`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilecast._cli import options
from tilecast._cli.options import Text, flag
from tilecast._errors import invalid_parameter, with_context
from tilecast._planner.parameters import TRANSFER_PARAMETERS, check_choice
from tilecast._planner.request import Request, describing

if TYPE_CHECKING:
    from tilecast._checkpoints.rules import Rule

In = Annotated[
    Path, typer.Argument(metavar="IN", help="A safetensors file, or a folder of shards.")
]
# Text, since a path would lose the slash that asks for a folder.
Out = Annotated[
    str, typer.Argument(metavar="OUT", help="A file for a file, a folder for a folder.")
]
Include = Annotated[
    list[str] | None,
    flag("GLOB", "Tensors to convert, in quotes; repeatable. By default all.", panel="Tensors"),
]
Exclude = Annotated[
    list[str] | None, flag("GLOB", "Tensors to leave as they are; repeatable.", panel="Tensors")
]
OnUnsupported = Annotated[
    str,
    flag("MODE", "A tensor that cannot be converted: error stops, skip warns.", panel="Tensors"),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show each result, and write nothing.")]
Ray = Annotated[Text, flag("ADDRESS", "Run one task for each shard on this Ray cluster.")]


@options.with_flags(TRANSFER_PARAMETERS)
def pack(
    source: In,
    target: Out,
    include: Include = None,
    exclude: Exclude = None,
    rules: Annotated[
        Path | None, flag("FILE", "Several rules in TOML, in place of flags.", panel="Tensors")
    ] = None,
    on_unsupported: OnUnsupported = "error",
    *,
    given: options.Given,
    dry_run: DryRun = False,
    backend: options.Backend = "auto",
    ray: Ray = None,
    as_json: options.Json = False,
) -> None:
    """Convert the chosen tensors of a checkpoint, and record how to undo it.

    All else passes through. A rerun skips the shards that are done.

    Example: tilecast pack in out --include '*.weight' --src-format ND --dst-format FRACTAL_NZ
    """
    from tilecast._checkpoints.rules import make_rule, read_rules

    flags: dict[str, Any] = {"include": include or None, "exclude": exclude or None, **given}
    if rules is not None and (name := next((key for key in flags if flags[key] is not None), "")):
        error = invalid_parameter(name, f"{name} is given beside --rules.", "Put it in a rule.")
        raise with_context(error, "read the rules")
    chosen = [make_rule(**flags)] if rules is None else read_rules(rules)
    _run(source, target, chosen, False, on_unsupported, dry_run, backend, ray, as_json)


def unpack(
    source: In,
    target: Out,
    include: Include = None,
    exclude: Exclude = None,
    on_unsupported: OnUnsupported = "error",
    dry_run: DryRun = False,
    backend: options.Backend = "auto",
    ray: Ray = None,
    as_json: options.Json = False,
) -> None:
    """Give packed tensors their original layout and dtype back."""
    from tilecast._checkpoints.rules import Rule

    rule = Rule(tuple(include or ()), tuple(exclude or ()))
    _run(source, target, [rule], True, on_unsupported, dry_run, backend, ray, as_json)


def _run(
    source: Path,
    target: str,
    rules: "list[Rule]",
    unpacks: bool,
    on_unsupported: str,
    dry_run: bool,
    backend: str,
    ray: str | None,
    as_json: bool,
) -> None:
    from tilecast._checkpoints import packing
    from tilecast._checkpoints.task import ON_UNSUPPORTED, Task
    from tilecast._cli import jobs, pack_report

    with describing(Request()):
        check_choice("on_unsupported", on_unsupported, ON_UNSUPPORTED)
    jobs.check_backend(backend, ray)
    task = Task(rules, unpacks, on_unsupported == "skip")
    planned = packing.plan(source, target, task, backend)
    pack_report.say_warnings(planned, task)
    doing = "Unpacking" if unpacks else "Packing"
    outcome = None if dry_run else jobs.run(planned.job, doing, ray)
    (pack_report.as_json if as_json else pack_report.as_text)(planned, task, outcome)
