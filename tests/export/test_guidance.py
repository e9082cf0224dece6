"""The exported Markdown and its patch."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rsi.core.git import run_git
from rsi.export.guidance import DEFAULT_SKILL_NAME, format_patch, parse_skill_name, render_guidance
from strategy_schema.lesson import Lesson
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.strategy import Strategy

FRAGMENTS = ["\n", "\r\n", "\r", "\f", "\u2028", "a", "é ", "--- a/x", "@@", "\\", "```", "# h", "<b>", "[x](y)"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(TEXTS, TEXTS, st.sampled_from(["AGENTS.md", 'my "é" rules.md']))
@example("", "a\n", "AGENTS.md")
@example("\ufeffa\r\nb", "\ufeffa\r\nb\r\nc\r\n", "CLAUDE.md")
def test_format_patch_applies_byte_for_byte(tmp_path_factory, old, new, file_name):
    directory, new = tmp_path_factory.mktemp("patch"), new + "b" * (old == new)
    if old:  # the empty initial strategy has no file
        (directory / file_name).write_bytes(old.encode())
    patch = format_patch(MarkdownStrategy.parse(old, file_name), MarkdownStrategy.parse(new, file_name))
    (directory / "changes.diff").write_bytes(patch.encode())
    run_git(directory, "apply", "changes.diff")
    assert (directory / file_name).read_bytes() == new.encode()


@settings(max_examples=50, deadline=None, derandomize=True)
@given(TEXTS)
def test_render_guidance_keeps_a_lessons_markup_inside_one_code_block(text):
    lesson = Lesson(when="always", do=f"x{text}x", verify="it\n---\n<!-- rsi: locked -->")
    instructions, _ = render_guidance(Strategy(lessons=(lesson,)), "live")
    tokens = MarkdownIt("commonmark").parse(instructions)
    assert [token.content.split() for token in tokens if token.type == "fence"] == [
        f"When: always Do: {lesson.do} Verify: {lesson.verify}".split()
    ]
    assert len(MarkdownStrategy.parse(instructions).outline.lessons) == 1
    assert "SIMULATED" not in instructions


def test_render_guidance_replaces_other_front_matter_in_the_skill_only():
    text = "---\npaths: [tests]\n---\nBody\n"
    instructions, skill_text = render_guidance(MarkdownStrategy.parse(text, "CLAUDE.md"), "live")
    assert instructions == text
    assert "paths" not in skill_text and skill_text.endswith("---\n\nBody\n")


@pytest.mark.parametrize("field", ["name: ../../outside", "name: [a]", "name: a: b", "description: no name", "text"])
def test_parse_skill_name_returns_the_default_for_an_invalid_name(field):
    assert parse_skill_name(f"---\n{field}\n---\n") == DEFAULT_SKILL_NAME
