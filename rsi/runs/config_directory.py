"""The directory of the named choices for each group of settings."""

from pathlib import Path

# An installed wheel carries conf/ inside the package; a checkout has it beside it.
_PACKAGE = Path(__file__).parents[1]
CONFIG_DIRECTORY = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def list_group_choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_DIRECTORY / group).glob("*.yaml") if path.stem != "named")
