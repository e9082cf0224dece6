"""A Markdown instructions file (AGENTS.md, CLAUDE.md, SKILL.md) as a strategy."""

from typing import Self

from pydantic import Field, field_validator

from rsi.core.frozen_model import FrozenModel, compute_digest
from strategy_schema.markdown_outline import LESSONS_HEADING, Outline, parse_outline

MAX_TEXT_BYTES = 256_000


class MarkdownStrategy(FrozenModel):
    """`text` alone is the identity: equality and the digest ignore `file_name`."""

    text: str
    file_name: str = Field("AGENTS.md", pattern=r"^[^/\x00]*[^/.\x00][^/\x00]*$")

    @classmethod
    def parse(cls, text: str, file_name: str = "AGENTS.md") -> Self:
        return cls(text=text, file_name=file_name)

    @field_validator("text")
    @classmethod
    def _check_text(cls, text: str) -> str:
        if len(text.encode()) > MAX_TEXT_BYTES:
            raise ValueError(f"exceeds the limit of {MAX_TEXT_BYTES:,} bytes")
        if "\0" in text:
            raise ValueError("contains a NUL character")
        parse_outline(text)
        return text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MarkdownStrategy) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def digest(self) -> str:
        return compute_digest({"text": self.text})

    @property
    def outline(self) -> Outline:
        return parse_outline(self.text)

    def render_text(self) -> str:
        """Return the file's text, with its byte-order mark and line endings. Write it without newline translation."""
        return self.text

    def describe_changes(self, parent: Self) -> list[str]:
        old, new = parent._get_components(), self._get_components()
        changes = [f"remove {name}" for name in old if name not in new]
        changes += [f"{'rewrite' if name in old else 'add'} {name}" for name in new if old.get(name) != new[name]]
        return changes or ([] if self == parent else ["change the layout, or text outside the sections"])

    def _get_components(self) -> dict[str, str]:
        sections = (section for section in self.outline.sections if section.name != LESSONS_HEADING)
        lessons = {f"a lesson: {lesson.text.removeprefix('- ')}": "" for lesson in self.outline.lessons}
        return {f"the section {section.name!r}": section.body for section in sections} | lessons
