"""Print the lowest version of each dependency that pyproject.toml allows, as pip's constraints."""

import re
import tomllib
from pathlib import Path

_PROJECT = Path(__file__).parents[2] / "pyproject.toml"


def floors():
    for requirement in tomllib.loads(_PROJECT.read_text())["project"]["dependencies"]:
        floor = re.match(r"([\w-]+)>=([\d.]+)", requirement)
        if floor is None:
            raise SystemExit(f"{requirement} states no lowest version.")
        yield f"{floor[1]}=={floor[2]}"


if __name__ == "__main__":
    print(*floors(), sep="\n")
