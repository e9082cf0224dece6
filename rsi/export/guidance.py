"""A strategy's guidance as the files that command-line agents read, and as a patch."""

import difflib
import io
import json
import re
import textwrap
from collections.abc import Iterable

import yaml

from rsi.core.yaml_limits import load_yaml
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.markdown_outline import LESSONS_HEADING, split_front_matter
from strategy_schema.strategy import Strategy

SKILL_FILE = "SKILL.md"
DEFAULT_SKILL_NAME = "writing-tests"
DEFAULT_FRONT_MATTER = f"""---
name: {DEFAULT_SKILL_NAME}
description: Guidance for writing tests. Use it when you write, extend or review tests for a change or a bug fix.
---

"""


def render_guidance(strategy: AnyStrategy, model_kind: str) -> tuple[str, str]:
    """Return the text of AGENTS.md and CLAUDE.md, and that of SKILL.md."""
    text = _render_lessons(strategy, model_kind) if isinstance(strategy, Strategy) else strategy.render_text()
    front_matter, body = split_front_matter(text)
    if front_matter and isinstance(strategy, MarkdownStrategy) and strategy.file_name.lower() == SKILL_FILE.lower():
        return body, front_matter + body
    return text, DEFAULT_FRONT_MATTER + body


def parse_skill_name(skill_text: str) -> str:
    """Return the skill's directory name: the front matter's `name`, or the default if that is not a valid name."""
    front_matter_lines = split_front_matter(skill_text)[0].splitlines()[1:-1]
    try:
        fields = load_yaml("\n".join(front_matter_lines))
    except yaml.YAMLError:
        return DEFAULT_SKILL_NAME
    name = fields.get("name") if isinstance(fields, dict) else None
    return name if isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name) else DEFAULT_SKILL_NAME


def format_patch(initial: MarkdownStrategy, released: MarkdownStrategy) -> str:
    """Return a unified diff that `git apply` takes in the directory of the file `initial.file_name`."""
    # Git splits lines at LF only, and reads a quoted path with C escapes.
    old, new = (io.StringIO(strategy.render_text(), newline="\n").readlines() for strategy in (initial, released))
    paths = (f"{prefix}/{initial.file_name}" for prefix in "ab")
    old_path, new_path = (
        json.dumps(path, ensure_ascii=False) if re.search(r'[\s"\\]', path) else path for path in paths
    )
    lines = difflib.unified_diff(old, new, old_path, new_path)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def format_code_block(lines: Iterable[str]) -> str:
    """Return `lines` as a fenced block that they cannot close, so that no markup or `@path` import takes effect."""
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}\n"


def _render_lessons(strategy: Strategy, model_kind: str) -> str:
    notice = "These lessons are from rsi's built-in engine, and are untested on other agents."
    if model_kind != "live":
        notice += f" The model was {model_kind.upper()}, so they say nothing of a live model."
    items = []
    for lesson in strategy.lessons:
        scope = "every stage" if lesson.scope == "all" else f"the engine's {lesson.scope} stage"
        block = format_code_block([f"When: {lesson.when}", f"Do: {lesson.do}", f"Verify: {lesson.verify}"])
        items.append(f"- For {scope}:\n{textwrap.indent(block, '  ', predicate=bool)}")
    return "\n".join([f"## {LESSONS_HEADING}\n", f"{notice}\n", *(items or ["The strategy has no lessons.\n"])])
