"""`tilecast serve`. Its flags are the settings, which are slow to load for any other command."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

# The command passes all its arguments, --help included, to the one that it makes.
FORWARDING: dict[str, Any] = {
    "add_help_option": False,
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
}


def serve(context: typer.Context) -> None:
    """Run the HTTP service.

    Each option is also a variable: --memory-budget is TILECAST_MEMORY_BUDGET.
    """
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(help=inspect.getdoc(serve))(command_with_flags())
    app(context.args, prog_name=context.command_path, help_option_names=context.help_option_names)


def command_with_flags() -> Callable[..., None]:
    """Values stay text here: the settings read flags and variables alike."""
    from tilecast._http.settings import Settings, flag_of, read_settings

    def command(**flags: Any) -> None:
        from tilecast._http.server import run

        run(read_settings(**flags))

    parameters = []
    for name, field in Settings.model_fields.items():
        flag = flag_of(name)
        shown = flag.default or False
        option = typer.Option(metavar=flag.metavar, help=flag.meaning, show_default=shown)
        kind = bool if field.annotation is bool else str
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
