"""A lesson: one piece of guidance, read by one stage of the engine or by all."""

from typing import Annotated, Literal, get_args

from pydantic import StringConstraints

from rsi.core.frozen_model import FrozenModel

Stage = Literal["branch0", "branch1", "branch2", "review", "feedback", "differential"]
Scope = Literal["all", Stage]
STAGES: tuple[Stage, ...] = get_args(Stage)
SCOPES: tuple[Scope, ...] = get_args(Scope)

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=8000)]


class Lesson(FrozenModel):
    when: Text
    do: Text
    verify: Text
    scope: Scope = "all"
