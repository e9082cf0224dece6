"""The search space of a Markdown strategy: its lessons and each editable section."""

from collections.abc import Container, Sequence

from pydantic import Field

from rsi.models.protocol import Message
from rsi.proposer import prompt
from rsi.proposer.protocol import History, StrategyChange
from rsi.synthesis.tools import Toolbox
from strategy_schema import markdown_edit
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.markdown_outline import LESSONS_HEADING, Section

LESSONS_COMPONENT = "lessons"
SECTION_PREFIX = "section:"
MAX_SECTION_CHARS = 12_000  # a rewrite repeats the whole section, so a longer one is not edited


class RewriteSection(prompt.EditArguments):
    tool_name = "rewrite_text"
    tool_description = "Replace the text below the section's heading."

    text: str = Field(max_length=MAX_SECTION_CHARS, description="Markdown without headings")


class RemoveSection(prompt.EditArguments):
    tool_name = "remove_section"
    tool_description = "Remove the section, if it does harm."


class AddSection(prompt.EditArguments):
    tool_name = "add_section"
    tool_description = "Add a section, for guidance that needs several steps or a code example."

    heading: str = Field(max_length=80, description="Plain text that contains 'test', 'tests' or 'testing'")
    text: str = Field(max_length=2000, description="Markdown without headings")


NEW_LESSON_TOOLS = Toolbox(prompt.AddLesson, AddSection)
LESSON_TOOLS = Toolbox(prompt.AddLesson, prompt.ReplaceLesson, prompt.RemoveLesson, AddSection)
SECTION_TOOLS = Toolbox(RewriteSection, RemoveSection)


class MarkdownSpace:
    def list_components(
        self, strategy: MarkdownStrategy, tried: Container[str] = (), known: Container[MarkdownStrategy | None] = ()
    ) -> list[str]:
        names = [
            SECTION_PREFIX + section.name
            for section in strategy.outline.sections
            if section.is_editable and section.name != LESSONS_HEADING and len(section.body) <= MAX_SECTION_CHARS
        ]
        lessons = strategy.outline.find_section(LESSONS_HEADING)
        # With no editable section the list would be empty, so the lessons stay in it, and `add_section` applies.
        return names if names and lessons and not lessons.is_editable else [LESSONS_COMPONENT, *names]

    def sample_proposal(
        self,
        parent: MarkdownStrategy,
        component: str,
        history: History[MarkdownStrategy],
        seed: int,
        known: Container[MarkdownStrategy | None],
    ) -> None:
        return None

    def select_tools(self, parent: MarkdownStrategy, component: str) -> Toolbox:
        if component != LESSONS_COMPONENT:
            return SECTION_TOOLS
        return LESSON_TOOLS if parent.outline.lessons else NEW_LESSON_TOOLS

    def build_messages(
        self, parent: MarkdownStrategy, component: str, traces: Sequence[str], history: History[MarkdownStrategy]
    ) -> list[Message]:
        return prompt.build_messages(
            "markdown/",
            component,
            traces,
            history,
            text=parent.text,
            lessons=parent.outline.lessons,
            section=_find_section(parent, component),
            max_section_chars=MAX_SECTION_CHARS,
        )

    def get_retained_text(self, parent: MarkdownStrategy, component: str) -> str:
        return section.body if (section := _find_section(parent, component)) else ""

    def build_change(
        self, call: prompt.EditArguments, parent: MarkdownStrategy, component: str
    ) -> StrategyChange[MarkdownStrategy]:
        if section := _find_section(parent, component):
            if not isinstance(call, RewriteSection):
                return markdown_edit.RemoveSection(name=section.name, old_body=section.body)
            new_body = prompt.unescape_data(call.text, section.body)
            return markdown_edit.RewriteSection(name=section.name, old_body=section.body, new_body=new_body)
        if isinstance(call, AddSection):
            return markdown_edit.AddSection(heading=call.heading, body=call.text)
        old = None
        if isinstance(call, prompt.RemoveLesson):
            if not 1 <= call.number <= len(parent.outline.lessons):
                raise ValueError(f"there is no lesson {call.number}")
            old = parent.outline.lessons[call.number - 1].text
        new = call.build_lesson("all") if isinstance(call, prompt.AddLesson) else None
        return markdown_edit.ChangeMarkdownLesson(remove=old, add=new)


def _find_section(strategy: MarkdownStrategy, component: str) -> Section | None:
    is_section = component.startswith(SECTION_PREFIX)
    return strategy.outline.find_section(component.removeprefix(SECTION_PREFIX)) if is_section else None
