"""Splits Markdown into sections and lessons, with their offsets in the text, and decides which are editable."""

import re
from collections import Counter
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

LESSONS_HEADING = "Lessons for writing tests"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")  # CommonMark's line endings; `str.splitlines` has more
_FRONT_MATTER = re.compile(r"---[ \t]*\n(?:[^\n]*\n)*?(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
_MARKER = re.compile(r"<!--\s*rsi:(.*?)-->", re.I)
_CONJUNCTION = re.compile(r"[,&/+]|\b(?:and|or)\b", re.I)
_TEST_TERM = re.compile(r"(?<![\w-])(?:tests?|testing|test-writing|tdd)(?![\w-])", re.I)
_TEST_TITLE = re.compile(r"(?:writing |unit )*test(?:s|ing)?(?: (?:guide|guidelines|instructions|conventions))?", re.I)
_RELATED_TOPICS = ("coverage", "fixtures", "mocks", "mocking", "assertions")
_block_parser = MarkdownIt("commonmark").disable("inline")


class Span(NamedTuple):
    start: int
    end: int


class Section(NamedTuple):
    """A heading and the text up to the next heading of any level."""

    name: str  # the heading, with a number if it is repeated
    level: int
    span: Span
    body_span: Span  # without the heading, its marker and the surrounding blank lines
    body: str  # with "\n" line endings
    is_editable: bool


class MarkdownLesson(NamedTuple):
    span: Span
    text: str  # the list item, with "\n" line endings


class Outline(NamedTuple):
    sections: tuple[Section, ...]
    lessons: tuple[MarkdownLesson, ...]  # the list items of the section named LESSONS_HEADING
    top_level: int  # the heading level of a new section

    def find_section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)


@lru_cache(maxsize=64)
def parse_outline(text: str) -> Outline:
    """Return the outline of `text`. Raise ValueError if a marker comment is unknown or misplaced."""
    lines = _LINE.findall(text.removeprefix("\ufeff"))
    offsets = list(accumulate(map(len, lines), initial=int(text.startswith("\ufeff"))))
    front_matter, content = split_front_matter(text)
    # A heading typed with a no-break space still ends the previous section, which may be editable.
    content = content.replace("#\xa0", "# ")
    tokens = _block_parser.parse("\n" * len(_LINE.findall(front_matter)) + content)

    def get_trimmed_span(first: int, end: int) -> Span:
        filled = [index for index in range(first, end) if lines[index].strip(" \t\r\n")]
        return Span(offsets[filled[0]], offsets[filled[-1] + 1]) if filled else Span(offsets[first], offsets[first])

    headings = [index for index, token in enumerate(tokens) if token.type == "heading_open" and token.level == 0]
    markers = _find_markers(tokens, {index + 3 for index in headings})
    levels = [int(tokens[index].tag[1]) for index in headings]
    has_title = levels[:1] == [1] and levels.count(1) == 1
    sections: list[Section] = []
    lesson_spans: list[Span] = []
    name_counts: Counter[str] = Counter()
    ancestors: list[tuple[int, bool | None]] = []  # each one's level, and the editability that it passes on, if any
    for position, (index, level) in enumerate(zip(headings, levels, strict=True)):
        next_index = headings[position + 1] if position + 1 < len(headings) else len(tokens)
        end_line = _get_lines(tokens[next_index])[0] if next_index < len(tokens) else len(lines)
        name = heading = " ".join(tokens[index + 1].content.split())
        while name in name_counts:
            name_counts[heading] += 1
            name = f"{heading} ({name_counts[heading]})"
        name_counts[name] = 1
        ancestors = [ancestor for ancestor in ancestors if ancestor[0] < level]
        marker = markers.get(index + 3)
        inherited = marker if marker is not None else ancestors[-1][1] if ancestors else None
        # A title such as "Acme test runner" names the project, so a title has a stricter pattern.
        is_title = has_title and position == 0
        is_test_section = bool(_TEST_TITLE.fullmatch(heading)) if is_title else is_about_tests(heading)
        is_editable = is_test_section if inherited is None else inherited
        ancestors.append((level, is_editable or inherited))
        if name == LESSONS_HEADING:
            is_editable = marker is not False
            items = [token for token in tokens[index:next_index] if token.type == "list_item_open" and token.level == 1]
            lesson_spans = [get_trimmed_span(*_get_lines(item)) for item in items]
        span = Span(offsets[_get_lines(tokens[index])[0]], offsets[end_line])
        body_span = get_trimmed_span(_get_lines(tokens[index if marker is None else index + 3])[1], end_line)
        sections.append(Section(name, level, span, body_span, _get_text(text, body_span), is_editable))
    lessons = tuple(MarkdownLesson(span, _get_text(text, span)) for span in lesson_spans)
    return Outline(tuple(sections), lessons, min(levels[has_title:], default=2))


def split_front_matter(text: str) -> tuple[str, str]:
    """Return the YAML front matter with its delimiters ("" if none) and the rest, without a byte-order mark."""
    lines = _LINE.findall(text.removeprefix("\ufeff"))
    match = _FRONT_MATTER.match(normalize_newlines("".join(lines)))
    line_count = len(_LINE.findall(match[0])) if match else 0
    return "".join(lines[:line_count]), "".join(lines[line_count:])


def is_about_tests(heading: str) -> bool:
    """Return whether every topic of `heading` is about tests. "Build and test" also has another topic."""
    topics = [topic.strip().lower() for topic in _CONJUNCTION.split(heading) if topic.strip()]
    return bool(topics) and all(_TEST_TERM.search(topic) or topic in _RELATED_TOPICS for topic in topics)


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _find_markers(tokens: list[Token], allowed_indexes: set[int]) -> dict[int, bool]:
    """Return, by token index, True for each `editable` marker and False for each `locked` one."""
    markers = {}
    for index, token in enumerate(tokens):
        content = re.sub(r"`[^`]*`", "", token.content) if token.type in ("html_block", "inline") else ""
        if not re.search(r"<!--\s*rsi:", content, re.I):
            continue
        match = _MARKER.fullmatch(content.strip())
        value = match[1].strip().lower() if match else None
        if value not in ("editable", "locked") or index not in allowed_indexes:
            raise ValueError(
                f"line {_get_lines(token)[0] + 1}: a marker is `<!-- rsi: editable -->` or `<!-- rsi: locked -->`, "
                "on its own line directly below a heading"
            )
        markers[index] = value == "editable"
    return markers


def _get_lines(token: Token) -> tuple[int, int]:
    assert token.map is not None  # the parser sets it on every opening block token
    return token.map[0], token.map[1]


def _get_text(text: str, span: Span) -> str:
    return normalize_newlines(text[span.start : span.end]).removesuffix("\n")
