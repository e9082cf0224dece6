"""Edits. Each changes exactly one component, and none can be built that breaks a constraint."""

from typing import Self

from pydantic import JsonValue, model_validator

from rsi.core.frozen_model import FrozenModel
from strategy_schema.lesson import Lesson
from strategy_schema.strategy import Strategy


class SetValue(FrozenModel):
    """Set a component other than `lessons`."""

    component: str
    value: JsonValue

    def apply_to(self, strategy: Strategy) -> Strategy:
        if self.component == "lessons" or self.component not in Strategy.model_fields:
            raise ValueError(f"{self.component!r} is not a component that can be set")
        return Strategy.model_validate(dict(strategy) | {self.component: self.value})

    def __str__(self) -> str:
        return f"set {self.component} to {self.value!r}"


class ChangeLesson(FrozenModel):
    """Add, remove or replace a lesson."""

    remove: Lesson | None = None
    add: Lesson | None = None

    def apply_to(self, strategy: Strategy) -> Strategy:
        lessons = list(strategy.lessons)
        if self.remove and self.remove not in lessons:
            raise ValueError("the lesson to remove is not in the strategy")
        index = lessons.index(self.remove) if self.remove else len(lessons)
        lessons[index : index + 1] = [self.add] if self.add else []
        return Strategy.model_validate(dict(strategy) | {"lessons": lessons})

    def __str__(self) -> str:
        parts = (("remove", self.remove), ("add", self.add))
        return "; ".join(f"{verb} a lesson for {lesson.scope}: {lesson.do}" for verb, lesson in parts if lesson)


StrategyChange = SetValue | ChangeLesson


class StrategyEdit(FrozenModel):
    parent: Strategy
    change: StrategyChange

    @property
    def child(self) -> Strategy:
        return self.change.apply_to(self.parent)

    @model_validator(mode="after")
    def _require_change(self) -> Self:
        if self.child == self.parent:
            raise ValueError("the edit changes nothing")
        return self


def diff_strategies(old: Strategy, new: Strategy) -> list[StrategyChange]:
    removed = [ChangeLesson(remove=lesson) for lesson in old.lessons if lesson not in new.lessons]
    added = [ChangeLesson(add=lesson) for lesson in new.lessons if lesson not in old.lessons]
    before, after = (strategy.model_dump(mode="json", exclude={"lessons"}) for strategy in (old, new))
    changed = [SetValue(component=name, value=after[name]) for name in after if after[name] != before[name]]
    return [*removed, *added, *changed]
