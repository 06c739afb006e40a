"""Each tensor's parameters: the flags, and over them the first rule of a manifest that fits."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilecast._checkpoints.rules import Rule, Rules, read_tables
from tilecast._compare.parameters import NAMES, Parameters, read_parameters
from tilecast._errors import TilecastError, with_context
from tilecast._files.values import from_files


class Manifest:
    def __init__(self, flags: Mapping[str, Any], path: Path | None = None) -> None:
        self._path = path
        flags = from_files(flags).given
        self._default = read_parameters(flags)
        self._parameters: list[Parameters] = []
        rules = []
        tables = [] if path is None else read_tables(path, ("include", "exclude", *NAMES))
        for number, table in enumerate(tables, 1):
            rules.append(Rule(tuple(table.pop("include", ())), tuple(table.pop("exclude", ()))))
            try:
                own = from_files(table, Path(path or "").parent).given
                self._parameters.append(read_parameters({**flags, **own}))
            except TilecastError as error:
                with_context(error, path=str(path), place=f"rule {number}")
                raise
        self._rules = Rules(rules)

    def check_patterns(self, names: Sequence[str]) -> None:
        """A slip in a pattern would leave its tensor with another rule's parameters."""
        try:
            self._rules.check_patterns(names, "tensor")
        except TilecastError as error:
            with_context(error, path=str(self._path))
            raise

    def parameters_for(self, name: str) -> Parameters:
        place = self._rules.place_of(name)
        return self._default if place is None else self._parameters[place]
