"""Edits of a Markdown strategy. Each replaces one span of the text and is checked against the new outline.

Every `apply_to` raises ValueError, with a message for the proposer's model, if the edit is invalid.
"""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt

from rsi.core.frozen_model import FrozenModel
from strategy_schema.lesson import Lesson
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.markdown_outline import (
    LESSONS_HEADING,
    Section,
    Span,
    is_about_tests,
    normalize_newlines,
    parse_outline,
)

MAX_LESSONS = 20
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufeff\U000e0000-\U000e007f]")
_ESCAPE_MESSAGE = "the edit would change the file's structure; use no heading, and close every code fence"


class RewriteSection(FrozenModel):
    name: str
    old_body: str  # the edit applies only to this text, so that a graft cannot overwrite another rewrite
    new_body: str

    def apply_to(self, strategy: MarkdownStrategy) -> MarkdownStrategy:
        section, body = _get_editable_section(strategy, self.name, self.old_body), _normalize_body(self.new_body)
        child = _replace_span(strategy, section.body_span, body + "\n")
        _check_section_body(child, self.name, body)
        _check_other_sections(strategy, child, self.name)
        _check_new_markup(body, section.body)
        return child

    def __str__(self) -> str:
        new_lines = [line for line in self.new_body.splitlines() if line not in self.old_body.splitlines()]
        return f"rewrite the section {self.name!r}: {' '.join(' '.join(new_lines).split()) or 'remove lines'}"


class RemoveSection(FrozenModel):
    name: str
    old_body: str

    def apply_to(self, strategy: MarkdownStrategy) -> MarkdownStrategy:
        section = _get_editable_section(strategy, self.name, self.old_body)
        if any(
            other.span.start == section.span.end and other.level > section.level for other in strategy.outline.sections
        ):
            raise ValueError(f"the section {self.name!r} has subsections, so it cannot be removed")
        child = _replace_span(strategy, section.span, "")
        _require_equal_sections(
            [other for other in strategy.outline.sections if other != section], child.outline.sections
        )
        return child

    def __str__(self) -> str:
        return f"remove the section {self.name!r}"


class AddSection(FrozenModel):
    """Append a section about tests."""

    heading: str
    body: str

    def apply_to(self, strategy: MarkdownStrategy) -> MarkdownStrategy:
        heading, body = " ".join(self.heading.split()), _normalize_body(self.body)
        if not is_about_tests(heading):
            raise ValueError("the heading must be about tests only, such as 'Test data'")
        if heading == LESSONS_HEADING or strategy.outline.find_section(heading):
            raise ValueError(f"the heading {heading!r} is in use")
        child = _append_section(strategy, heading, body)
        _check_new_markup(f"# {heading}\n{body}", "")
        return child

    def __str__(self) -> str:
        return f"add the section {self.heading!r}: {' '.join(self.body.split())}"


class ChangeMarkdownLesson(FrozenModel):
    """Add, remove or replace a list item in the section LESSONS_HEADING, which the first lesson creates."""

    remove: str | None = None  # a `MarkdownLesson.text`
    add: Lesson | None = None

    def apply_to(self, strategy: MarkdownStrategy) -> MarkdownStrategy:
        lessons, section = strategy.outline.lessons, strategy.outline.find_section(LESSONS_HEADING)
        texts, added = [lesson.text for lesson in lessons], [format_lesson(self.add)] if self.add else []
        if section and not section.is_editable:
            raise ValueError("the lessons are locked")
        if self.remove is not None and self.remove not in texts:
            raise ValueError("the lesson to remove is not in the strategy")
        if set(added) & set(texts):
            raise ValueError("a lesson is repeated")
        if self.remove is None and len(texts) >= MAX_LESSONS:
            raise ValueError(f"the strategy has the maximum of {MAX_LESSONS} lessons")
        item = "".join(text + "\n" for text in added)
        _check_new_markup(item, self.remove or "")
        index = len(texts) if self.remove is None else texts.index(self.remove)
        if section is None:
            child = _append_section(strategy, LESSONS_HEADING, item.removesuffix("\n"))
        elif self.remove is not None:
            child = _replace_span(strategy, lessons[index].span, item)
        else:
            end = lessons[-1].span.end if lessons else section.body_span.end
            child = _replace_span(strategy, Span(end, end), item if lessons else "\n" + item)
        texts[index : index + 1] = added
        if [lesson.text for lesson in child.outline.lessons] != texts:
            raise ValueError(_ESCAPE_MESSAGE)
        _check_other_sections(strategy, child, LESSONS_HEADING)
        return child

    def __str__(self) -> str:
        parts = (("remove", self.remove and self.remove.removeprefix("- ")), ("add", self.add and self.add.do))
        return "; ".join(f"{verb} a lesson: {text}" for verb, text in parts if text)


def format_lesson(lesson: Lesson) -> str:
    """Return `lesson` as a list item on one line, where its text cannot start a block."""
    return " ".join(f"- **When:** {lesson.when} **Do:** {lesson.do} **Verify:** {lesson.verify}".split())


def has_unclosed_block(strategy: MarkdownStrategy) -> bool:
    """Return whether the text ends inside a code fence or an HTML block, which would absorb an appended section."""
    return len(parse_outline(strategy.text + "\n\n# Heading\n").sections) == len(strategy.outline.sections)


def _get_editable_section(strategy: MarkdownStrategy, name: str, expected_body: str) -> Section:
    section = strategy.outline.find_section(name)
    if section is None or not section.is_editable or section.body != expected_body:
        raise ValueError(f"the strategy has no editable section {name!r} with the expected text")
    return section


def _normalize_body(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is empty")
    return re.sub(r"\A(?:[ \t]*\n)+", "", normalize_newlines(text)).rstrip()


def _replace_span(strategy: MarkdownStrategy, span: Span, replacement: str) -> MarkdownStrategy:
    """Replace the whole lines in `span`, with the file's first line ending. A missing final newline stays missing."""
    before, after = strategy.text[: span.start], strategy.text[span.end :]
    if replacement and not after and strategy.text.lstrip("\ufeff") and not strategy.text.endswith(("\n", "\r")):
        replacement = ("\n" if span.start == span.end else "") + replacement.removesuffix("\n")
    newline = match[0] if (match := re.search(r"\r\n?|\n", strategy.text)) else "\n"
    return MarkdownStrategy.parse(before + replacement.replace("\n", newline) + after, strategy.file_name)


def _append_section(strategy: MarkdownStrategy, heading: str, body: str) -> MarkdownStrategy:
    separator, end = "\n" if strategy.text.lstrip("\ufeff") else "", len(strategy.text)
    text = f"{separator}{'#' * strategy.outline.top_level} {heading}\n\n{body}\n"
    child = _replace_span(strategy, Span(end, end), text)
    _check_section_body(child, heading, body)
    _check_other_sections(strategy, child, heading)
    return child


def _check_section_body(child: MarkdownStrategy, name: str, expected_body: str) -> None:
    section = child.outline.find_section(name)
    if section is None or section.body != expected_body or has_unclosed_block(child):
        raise ValueError(_ESCAPE_MESSAGE)
    if not section.is_editable:
        raise ValueError(f"the section {name!r} would be locked")


def _check_other_sections(parent: MarkdownStrategy, child: MarkdownStrategy, name: str) -> None:
    old, new = (
        [section for section in strategy.outline.sections if section.name != name] for strategy in (parent, child)
    )
    _require_equal_sections(old, new)


def _require_equal_sections(old: Sequence[Section], new: Sequence[Section]) -> None:
    before, after = ([(item.level, item.body, item.is_editable) for item in sections] for sections in (old, new))
    if before != after:
        raise ValueError(_ESCAPE_MESSAGE)


def _check_new_markup(text: str, old_text: str) -> None:
    """Reject markup that `old_text` lacks and that is invisible when rendered or has an effect outside its section."""
    if new_markup := _find_markup(text) - _find_markup(old_text):
        raise ValueError(
            f"{min(new_markup)[:80]!r} is HTML, an image, a link definition, an @ import, a nested heading or a "
            "control character; remove it, or put code in backticks"
        )


def _find_markup(text: str) -> set[str]:
    tokens = MarkdownIt("commonmark", {"inline_definitions": True}).parse(text)
    found = set(_CONTROL_CHARACTER.findall(text))
    for token in (item for block in tokens for item in (block, *(block.children or ()))):
        if token.type in ("html_block", "html_inline"):
            found.add(token.content.strip())
        elif token.type == "image":
            found.add(f"![]({token.attrs['src']})")
        elif token.type == "definition":
            found.add(f"[{token.meta['label']}]: {token.meta['url']}")
        elif token.type == "heading_open" and token.level:
            found.add(token.markup)
        elif token.type == "text":
            found.update(re.findall(r"(?<!\S)@\S+", token.content))  # Claude Code includes the file at such a path
    return found
