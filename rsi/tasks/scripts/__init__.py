"""Programs that are copied into task directories and run in a task's container. They use the standard library only."""

from functools import cache
from importlib.resources import files


@cache
def read_script(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
