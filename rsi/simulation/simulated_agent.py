"""The simulated model as one of the engine's agents. It completes a stage in one step."""

from collections.abc import Iterator
from typing import Any

from more_itertools import ilen, longest_common_prefix

from rsi.sandbox.protocol import FileContents
from rsi.simulation.fault_injection import FaultSampler, Mistake
from rsi.simulation.generated_files import FileGenerator
from rsi.simulation.request_parser import ParsedRequest

Call = tuple[str, dict[str, Any]]
SUBMIT: Call = ("submit", {})
BYTES_PER_TOKEN = 4
MAX_REWRITE_CHARS = 2000  # a longer file is edited in place
_FINDINGS: dict[Mistake, dict[str, str]] = {
    "faulty_check": {
        "kind": "unsupported_assertion",
        "reason": "The task does not ask for this.",
        "allowed": "A program that does what the task says and no more.",
    },
    "coverage_gap": {"kind": "missing_behaviour", "reason": "Only ordinary inputs are checked."},
    "execution_logic": {"kind": "setup", "reason": "The suite reads a file that is not part of it."},
}


def choose_tool_calls(
    parsed: ParsedRequest, generator: FileGenerator, sampler: FaultSampler, *, panel: bool
) -> list[Call]:
    """Return the simulated agent's tool calls for one step of a branch, review or feedback stage."""
    author, mistake = parsed.author, sampler.mistake
    quote = generator.find_mistake_evidence(mistake, "\n".join(parsed.suite.values()))
    if parsed.stage == "review":
        is_detected = quote and not parsed.step and sampler.detects_mistake()
        return [("submit_review", {"findings": [{**_FINDINGS[mistake], "quote": quote}] if is_detected else []})]
    if parsed.step:
        return [SUBMIT]  # all edits were made in the first step
    if parsed.stage.startswith("branch"):
        return [*_write_branch(parsed, generator, mistake if sampler.makes_mistake(panel=panel) else None), SUBMIT]
    if quote and _has_relevant_evidence(parsed, mistake) and sampler.fixes_mistake():
        before = generator.generate_suite(author, mistake) | generator.generate_repair(author, mistake)
        after = generator.generate_suite(author, None) | generator.generate_repair(author, None)
        return [*_generate_file_update_calls(before, after), SUBMIT]
    return [SUBMIT]


def _write_branch(parsed: ParsedRequest, generator: FileGenerator, mistake: Mistake | None) -> Iterator[Call]:
    """Yield calls that write the suite, any alternative repairs, and last the author's own repair."""
    yield from _generate_file_update_calls({}, generator.generate_suite(parsed.author, mistake))
    state = generator.initial_files
    for offset in range(parsed.alternatives, -1, -1):
        # The mistake is a second edit, since one that spanned both could hold most of a long file.
        for repair in (generator.generate_repair(parsed.author + offset, variant) for variant in (None, mistake)):
            yield from _generate_file_update_calls(state, repair)
            state = repair
        if offset:
            yield "run_tests", {}


def _has_relevant_evidence(parsed: ParsedRequest, mistake: Mistake) -> bool:
    """Return whether the feedback evidence indicates `mistake`."""
    kinds = {kind for kind, _ in parsed.evidence}
    return bool(kinds & ({"review", "survivor"} if mistake == "coverage_gap" else {"review", "peer_repair"}))


def _generate_file_update_calls(before: FileContents, after: FileContents) -> Iterator[Call]:
    for path, text in after.items():
        if text == before.get(path):
            continue
        rewrite = len(text) <= MAX_REWRITE_CHARS or not before.get(path)
        yield create_write_call(path, text) if rewrite else _create_edit_call(path, before[path], text)


def _create_edit_call(path: str, old: str, new: str) -> Call:
    """Return one replacement that turns `old` into `new`, with just enough context to be unique."""
    start = _count_common_prefix(old, new)
    end = _count_common_prefix(old[start:][::-1], new[start:][::-1])
    while old.find(part := old[start : len(old) - end]) != old.rfind(part):
        start, end = max(start - 40, 0), max(end - 40, 0)
    return "edit_file", {"path": path, "old": part, "new": new[start : len(new) - end]}


def _count_common_prefix(first: str, second: str) -> int:
    return ilen(longest_common_prefix([first, second]))


def create_write_call(path: str, content: str) -> Call:
    return "write_file", {"path": path, "content": content}
