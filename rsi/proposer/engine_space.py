"""The search space of the built-in engine: a model edits guidance, and Optuna samples the other components."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from rsi.models.protocol import Message
from rsi.proposer import prompt
from rsi.proposer.parameter_sampler import sample_parameter_value
from rsi.proposer.protocol import EditProposal, History, StrategyChange
from rsi.proposer.search_space import LESSON_PREFIX, get_description, is_text_component, list_editable_components
from rsi.search.protocols import Proposal
from rsi.synthesis.tools import Toolbox
from strategy_schema.edit import ChangeLesson, SetValue
from strategy_schema.strategy import Strategy

NEW_LESSON_TOOLS = Toolbox(prompt.AddLesson)
LESSON_TOOLS = Toolbox(prompt.AddLesson, prompt.ReplaceLesson, prompt.RemoveLesson)
TEXT_TOOLS = Toolbox(prompt.RewriteText)


@dataclass(frozen=True)
class EngineSpace:
    pairs: int

    def list_components(
        self, strategy: Strategy, tried: Container[str] = (), known: Container[Strategy | None] = ()
    ) -> list[str]:
        return list_editable_components(strategy, self.pairs, tried, known)

    def sample_proposal(
        self, parent: Strategy, component: str, history: History[Strategy], seed: int, known: Container[Strategy | None]
    ) -> Proposal[Strategy] | None:
        if is_text_component(component):
            return None
        change = sample_parameter_value(parent, component, history, seed, known)
        if change is None:
            return Proposal(None, component, f"no edit of {component}", "every other value has been tried")
        return EditProposal(change.apply_to(parent), component, str(change), read_failures=False, change=change)

    def select_tools(self, parent: Strategy, component: str) -> Toolbox:
        if not component.startswith(LESSON_PREFIX):
            return TEXT_TOOLS
        has_lesson = any(LESSON_PREFIX + lesson.scope == component for lesson in parent.lessons)
        return LESSON_TOOLS if has_lesson else NEW_LESSON_TOOLS

    def build_messages(
        self, parent: Strategy, component: str, traces: Sequence[str], history: History[Strategy]
    ) -> list[Message]:
        fields = parent.model_dump(mode="json", exclude={"lessons"})
        return prompt.build_messages(
            "",
            component,
            traces,
            history,
            scope=component.removeprefix(LESSON_PREFIX) if component.startswith(LESSON_PREFIX) else None,
            fields=[(name, get_description(name), value) for name, value in fields.items()],
            current=fields.get(component),
            lessons=parent.lessons,
        )

    def get_retained_text(self, parent: Strategy, component: str) -> str:
        return "" if component.startswith(LESSON_PREFIX) else str(getattr(parent, component))

    def build_change(self, call: prompt.EditArguments, parent: Strategy, component: str) -> StrategyChange[Strategy]:
        if isinstance(call, prompt.RewriteText):
            return SetValue(component=component, value=call.text)
        scope, old = component.removeprefix(LESSON_PREFIX), None
        if isinstance(call, prompt.RemoveLesson):
            old = dict(enumerate(parent.lessons, 1)).get(call.number)
            if old is None or old.scope != scope:
                raise ValueError(f"there is no lesson {call.number} with the scope {scope}")
        return ChangeLesson(remove=old, add=call.build_lesson(scope) if isinstance(call, prompt.AddLesson) else None)
