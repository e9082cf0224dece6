from random import Random

import pytest

from strategy_schema.lesson import Lesson
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.markdown_edit import (
    MAX_LESSONS,
    AddSection,
    ChangeMarkdownLesson,
    RemoveSection,
    RewriteSection,
    has_unclosed_block,
)
from strategy_schema.markdown_outline import LESSONS_HEADING

PARENT = MarkdownStrategy.parse("\ufeff# Acme\r\n\r\n## Tests\r\n\r\nOld.\r\n\r\nStyle\r\n---\r\nTabs.  ")
LESSON = Lesson(when="a", do="b\n# c\n```", verify="d")
LESSON_LINE = "- **When:** a **Do:** b # c ``` **Verify:** d"
LINES = [
    *("# Acme", "## Tests", "### Data", "## Style", "Testing\n---", f"## {LESSONS_HEADING}", "## Test data"),
    *("", "", "", "Text.", "Text é\u2028x  ", "- item", "* item", "  more", "1. step", "> quote", "    code"),
    *("```\n# comment\n```", "```", "---", "===", "<div>", "<!-- note -->", "[a]: b"),
]


def rewrite_tests(text, parent=PARENT):
    return RewriteSection(name="Tests", old_body="Old.", new_body=text).apply_to(parent)


def test_rewrite_section_changes_only_its_body_and_uses_the_file_line_ending():
    child = rewrite_tests("\nNew.\n```python\n# comment\n@fixture\n```\n\n")
    assert child.text == PARENT.text.replace("Old.", "New.\r\n```python\r\n# comment\r\n@fixture\r\n```")


@pytest.mark.parametrize(
    "text",
    [
        *("a\n## Deployment\nb", "a\n===", "a\r# b", "```\na", "~~~~\na\n~~~", "<!-- a", "<script>", "> # a", " "),
        *("<!-- rsi: locked -->\na", "a <!-- b -->", "[docs]: /other", "Read @../secrets", "![a](b)", "a\x1b[0m"),
    ],
)
@pytest.mark.parametrize("parent", [PARENT, MarkdownStrategy.parse("## Tests\nOld.")], ids=["middle", "last"])
def test_rewrite_section_rejects_text_with_an_effect_outside_the_section(text, parent):
    with pytest.raises(ValueError, match=r"structure|backticks|empty|marker"):
        rewrite_tests(text, parent)


def test_rewrite_section_keeps_the_marker_and_allows_existing_markup():
    parent = MarkdownStrategy.parse("## Style\n<!-- rsi: editable -->\nSee @docs/style.md\n")
    change = RewriteSection(name="Style", old_body="See @docs/style.md", new_body="See @docs/style.md\nMore.")
    assert change.apply_to(parent).text == parent.text + "More.\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (RewriteSection(name="Style", old_body="Tabs.  ", new_body="a"), "no editable section"),
        (RemoveSection(name="Style", old_body="Tabs.  "), "no editable section"),
        (RewriteSection(name="Tests", old_body="Another text.", new_body="a"), "expected text"),
        (AddSection(heading="Deployment", body="a"), "about tests"),
        (AddSection(heading="Tests", body="a"), "in use"),
        (ChangeMarkdownLesson(remove="- a"), "not in the strategy"),
    ],
)
def test_apply_to_rejects_change_of_locked_or_missing_text(change, message):
    with pytest.raises(ValueError, match=message):
        change.apply_to(PARENT)


def test_remove_section_removes_only_a_section_without_subsections():
    change = RemoveSection(name="Tests", old_body="Old.")
    assert change.apply_to(PARENT).text == PARENT.text.replace("## Tests\r\n\r\nOld.\r\n\r\n", "")
    with pytest.raises(ValueError, match="subsections"):
        change.apply_to(MarkdownStrategy.parse("## Tests\nOld.\n### Data\n"))


def test_change_markdown_lesson_adds_replaces_and_removes_one_line():
    added = ChangeMarkdownLesson(add=LESSON).apply_to(PARENT)
    assert added.text == f"{PARENT.text}\r\n\r\n## {LESSONS_HEADING}\r\n\r\n{LESSON_LINE}"
    replaced = ChangeMarkdownLesson(remove=LESSON_LINE, add=LESSON.model_copy(update={"when": "z"})).apply_to(added)
    assert replaced.text == added.text.replace("** a **", "** z **")
    assert ChangeMarkdownLesson(remove=LESSON_LINE).apply_to(added).outline.lessons == ()
    with pytest.raises(ValueError, match="repeated"):
        ChangeMarkdownLesson(add=LESSON).apply_to(added)


@pytest.mark.parametrize(
    ("body", "message"), [("- a\n" * MAX_LESSONS, "maximum"), ("<!-- rsi: locked -->\n- a\n", "locked")]
)
def test_change_markdown_lesson_rejects_full_or_locked_lessons(body, message):
    with pytest.raises(ValueError, match=message):
        ChangeMarkdownLesson(add=LESSON).apply_to(MarkdownStrategy.parse(f"## {LESSONS_HEADING}\n{body}"))


def generate_text(rng, max_lines):
    return "\n".join(rng.choices(LINES, k=rng.randint(0, max_lines)))


def generate_strategies(seed, count):
    rng = Random(seed)
    for _ in range(count):
        text = rng.choice(["", "\ufeff"]) + rng.choice(["", "---\nname: a\n---\n"]) + generate_text(rng, 12)
        strategy = MarkdownStrategy.parse((text + rng.choice(["", "\n"])).replace("\n", rng.choice(["\n", "\r\n"])))
        if not has_unclosed_block(strategy):
            yield rng, strategy


def test_rewrite_section_preserves_all_other_bytes_of_random_files():
    applied_count = 0
    for rng, parent in generate_strategies(seed=1, count=300):
        for section in parent.outline.sections:
            change = RewriteSection(name=section.name, old_body=section.body, new_body=generate_text(rng, 2))
            try:
                child = change.apply_to(parent)
            except ValueError:
                continue
            applied_count += 1
            assert section.is_editable
            assert child.text.startswith(parent.text[: section.body_span.start])
            assert child.text.endswith(parent.text[section.body_span.end :])
            assert [item.name for item in child.outline.sections] == [item.name for item in parent.outline.sections]
    assert applied_count > 30


def test_change_markdown_lesson_only_inserts_text_into_random_files():
    for _, parent in generate_strategies(seed=2, count=300):
        if parent.outline.find_section(LESSONS_HEADING):
            parent = MarkdownStrategy.parse(parent.text.replace(LESSONS_HEADING, "Notes"))
        first = ChangeMarkdownLesson(add=LESSON).apply_to(parent)
        second = ChangeMarkdownLesson(add=Lesson(when="e", do="f", verify="g")).apply_to(first)
        assert second.text.startswith(first.text)
        assert first.text.startswith(parent.text)
        assert second.describe_changes(parent) == [
            f"add a lesson: {LESSON_LINE[2:]}",
            "add a lesson: **When:** e **Do:** f **Verify:** g",
        ]
