"""Settings that select the functions to mine and the kind of task."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, PositiveInt

from rsi.core.frozen_model import FrozenModel

StringTuple = Annotated[tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)]


class MineSettings(FrozenModel):
    limit: PositiveInt | None = None  # functions to select
    min_lines: PositiveInt = 3  # of the body, without the docstring
    max_lines: PositiveInt = 200
    names: StringTuple = ("*",)  # glob patterns for `name`, `Class.name` or `module.Class.name`
    exclude_names: StringTuple = ()
    exclude_decorators: StringTuple = ()  # glob patterns
    methods: bool = True
    require_return: bool = False  # only functions that return or yield a value
    side_effects: bool = True  # also functions that touch files, processes, the network or globals
    # "auto" is a bug-fix task where there is a plausible mutant, and a stub where there is none.
    kind: Literal["auto", "bugfix", "stub", "both"] = "auto"
    revision: str | None = None  # the branch or tag of a git source
    requirements: StringTuple = ()  # more packages that the repository's tests need
    seed: int = 0
