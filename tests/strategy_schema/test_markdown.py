import pytest
from pydantic import TypeAdapter

from rsi.core.errors import InputError
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.load import load_lineage, load_strategy
from strategy_schema.markdown import MAX_TEXT_BYTES, MarkdownStrategy
from strategy_schema.strategy import Strategy

SKILL = """---
name: tests
# Testing
---
Acme
====

Testing
-------
```sh
# Tests in a fence
```
> # Quoted tests

## Testing
Use pytest.

## Deployment
Never deploy on Friday."""


def get_editable_names(text):
    return [section.name for section in MarkdownStrategy.parse(text).outline.sections if section.is_editable]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
def test_load_strategy_reads_markdown_sections_and_preserves_bytes(tmp_path, newline, byte_order_mark):
    content = (byte_order_mark + SKILL.replace("\n", newline)).encode()
    (tmp_path / "SKILL.MD").write_bytes(content)
    strategy, frozen = load_lineage(tmp_path / "SKILL.MD")
    assert (strategy.render_text().encode(), strategy.file_name, frozen) == (content, "SKILL.MD", None)
    assert [section.name for section in strategy.outline.sections] == ["Acme", "Testing", "Testing (2)", "Deployment"]
    assert strategy.outline.find_section("Testing (2)").body == "Use pytest."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Acme\n## Writing tests\n### Naming\n## Style\n", ["Writing tests", "Naming"]),
        ("## Build and test\n## Latest news\n## Tests, fixtures & mocks\n", ["Tests, fixtures & mocks"]),
        ("##\xa0Tests\n##\xa0Style\n", ["Tests"]),
        ("## Insurance coverage\n## Light fixtures\n", []),
        ("# Acme test runner\nA tool.\n## Security\n", []),
        ("# Testing\nUse pytest.\n", ["Testing"]),
        ("## Style\n<!-- rsi: editable -->\n### Names\n", ["Style", "Names"]),
        ("## Tests\n\n<!-- RSI: Locked -->\n### Unit tests\n### Data\n<!-- rsi: editable -->\n", ["Data"]),
        ("## Style\nWrite `<!-- rsi: editable -->`.\n```\n<!-- rsi: editable -->\n```\n", []),
    ],
)
def test_parse_outline_marks_only_test_sections_and_marked_sections_editable(text, expected):
    assert get_editable_names(text) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"## Tests\n<!-- rsi: lock -->\n", "line 2: a marker is"),
        (b"## Tests\nText\n\n<!-- rsi: locked -->\n", "line 4: a marker is"),
        (b"## Tests <!-- rsi: locked -->\n", "line 1: a marker is"),
        (b"## Tests\n```\ncode\n", "ends inside a code fence"),
        (b"## Tests\n<!-- comment\n", "ends inside a code fence or an HTML block"),
        ("## Tests".encode("utf-16"), "not UTF-8"),
        ("## Tests".encode("utf-16-le"), "NUL"),
        (b"x" * (MAX_TEXT_BYTES + 1), "limit of 256,000 bytes"),
    ],
    ids=range(8),
)
def test_load_strategy_names_markdown_file_and_cause_of_error(tmp_path, content, message):
    (tmp_path / "AGENTS.md").write_bytes(content)
    with pytest.raises(InputError, match=f"AGENTS.md: .*{message}"):
        load_strategy(tmp_path / "AGENTS.md")


def test_digest_depends_on_text_and_not_on_file_name():
    agents, claude = MarkdownStrategy.parse(SKILL), MarkdownStrategy.parse(SKILL, "CLAUDE.md")
    assert len({agents, claude}) == 1
    assert agents.digest == claude.digest != MarkdownStrategy.parse(SKILL + "\n").digest


@pytest.mark.parametrize("file_name", ["../AGENTS.md", "..", "", "a/b.md"])
def test_parse_rejects_file_name_that_is_a_path(file_name):
    with pytest.raises(ValueError, match="file_name"):
        MarkdownStrategy.parse("", file_name)


@pytest.mark.parametrize("strategy", [Strategy(rounds=3), MarkdownStrategy.parse(SKILL), MarkdownStrategy.parse("")])
def test_any_strategy_reads_stored_json_as_its_own_type(strategy):
    assert TypeAdapter(AnyStrategy).validate_json(strategy.model_dump_json()) == strategy


def test_describe_changes_names_sections_and_lessons():
    parent = MarkdownStrategy.parse("## Tests\na\n## Style\nb\n")
    child = MarkdownStrategy.parse("## Tests\nc\n## Lessons for writing tests\n- Be exact.\n")
    expected = ["remove the section 'Style'", "rewrite the section 'Tests'", "add a lesson: Be exact."]
    assert (child.describe_changes(parent), child.describe_changes(child)) == (expected, [])
