"""The flags that commands share. Values stay text: the planner reads them, in its own words."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from tilecast._dispatch import BACKEND_HELP
from tilecast._planner.parameters import PARAMETERS

Text = str | None
Given = dict[str, Text]
Command = Callable[..., Any]
_PANELS = {"transfer": "Transfer", "scales": "Scales and flips", "buffer": "Transfer"}


def flag(metavar: str, meaning: str, *names: str, panel: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning, rich_help_panel=panel)


def _flag_for(name: str) -> Any:
    row = PARAMETERS[name]
    return Annotated[Text, flag(row.kind, row.meaning, panel=_PANELS[row.group])]


def with_flags(names: Iterable[str]) -> Callable[[Command], Command]:
    """Put a flag for each of these parameters in place of a command's `given: Given`."""
    names = tuple(names)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**flags: Any) -> Any:
            given = {name: flags.pop(name) for name in names}
            return command(given=given, **flags)

        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(n, keyword, default=None, annotation=_flag_for(n)) for n in names
        ]
        parameters = []
        for own in inspect.signature(command).parameters.values():
            parameters += added if own.name == "given" else [own.replace(kind=keyword)]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


Backend = Annotated[str, flag("NAME", BACKEND_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, for a script.")]
