"""Candidates that a model writes from the instruction. It sees the initial program, never the reference."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from jinja2 import StrictUndefined, Template

from rsi.core.frozen_model import compute_digest
from rsi.mining.panel.manifest import PanelSettings
from rsi.models.protocol import Model, ModelRequest
from rsi.models.reply_cache import REPLY_CACHE_VERSION, request_cached_text
from rsi.programs.syntax import LineRange
from rsi.scoring.fallback_mutants import get_mutation_region
from rsi.scoring.program_diff import FileChange
from rsi.tasks.view import Program

PROMPT = Path(__file__).with_name("solve.jinja").read_text(encoding="utf-8")
MAX_WHOLE_FILE_LINES = 150  # of a longer file, only the functions to change are requested
CONTEXT_LINES = 80
_template = Template(PROMPT, undefined=StrictUndefined, trim_blocks=True)


class SourceRegion(NamedTuple):
    path: str
    source: list[str]
    lines: LineRange
    text: str
    context: str


def find_region_to_write(change: FileChange) -> SourceRegion:
    """Return the region of the initial file that covers the reference's `change`."""
    source = change.before.split("\n")
    if len(source) <= MAX_WHOLE_FILE_LINES:
        return SourceRegion(change.path, source, (1, len(source)), change.before, "")
    first, last = get_mutation_region(change._replace(before=change.after, after=change.before))
    start = max(first - 1 - CONTEXT_LINES, 0)
    imports = [*source[: min(start, CONTEXT_LINES)], "..."] if start else []
    context = "\n".join(imports + source[start : last + CONTEXT_LINES])
    return SourceRegion(change.path, source, (first, last), "\n".join(source[first - 1 : last]), context)


def request_program(
    model: Model,
    instruction: str,
    regions: list[SourceRegion],
    sample: int,
    settings: PanelSettings,
    cache: Path | None,
) -> Program | None:
    """Return the program in the reply, if any, cached in the directory `cache`. Raise IncompleteReplyError."""
    message = {"role": "user", "content": _template.render(instruction=instruction, parts=regions, sample=sample)}
    request = ModelRequest(messages=(message,), max_tokens=settings.max_tokens, draw=f"{settings.seed}/{sample}")
    cache_file = cache and cache / compute_digest(REPLY_CACHE_VERSION, model.identity, request)
    return _parse_program(request_cached_text(model, request, cache_file), regions)


def _parse_program(reply: str, regions: list[SourceRegion]) -> Program | None:
    """Replace `regions` with the last code blocks of `reply`; return None if it has too few."""
    blocks = [code for _, code in re.findall(r"(?ms)^(`{3,})[^\n`]*\n(.*?)\n\1[ \t]*$", reply)]
    if len(blocks) < len(regions):
        return None
    pairs = zip(regions, blocks[-len(regions) :], strict=True)
    return Program(changes={region.path: _splice_code(region, code) for region, code in pairs})


def _splice_code(region: SourceRegion, code: str) -> str:
    """Return the text of the region's file with `region` replaced by `code`."""
    first, last = region.lines
    if not region.context:
        return code + "\n"
    indentation = region.text[: len(region.text) - len(region.text.lstrip(" \t"))]
    if not code.startswith(indentation):  # models often return a method without its indentation
        code = textwrap.indent(textwrap.dedent(code), indentation)
    return "\n".join([*region.source[: first - 1], code, *region.source[last:]])
