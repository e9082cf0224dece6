"""Parsing of the engine's requests, for the models that reply without a provider.

A request is a system message, one user message from `rsi/synthesis/templates/`, and then the agent's own turns.
Every stage is a separate conversation. The tools are in `rsi/synthesis/tools.py`.
"""

import re

from rsi.core.frozen_model import FrozenModel
from rsi.models.protocol import ModelRequest


class ParsedTestRun(FrozenModel):
    """The result of `run_tests` or `submit`. Each failed test has a line `FAILED path::name: message`."""

    initial: str  # a verdict, or "not run"
    repair: str
    failed: tuple[str, ...]  # the names of the tests that fail on the repair
    ready: bool


class ParsedRequest(FrozenModel):
    stage: str  # one of strategy_schema.lesson.STAGES
    instruction: str
    author: int  # from 1; 0 for a reviewer
    authors: int
    role: str  # for a branch
    alternatives: int  # further repairs that a branch is asked for
    lessons: tuple[str, ...]  # each with its When, Do and Verify lines
    suite: dict[str, str]  # by path from the working directory; empty for a branch
    repair: str  # for feedback: the author's repair, as a diff
    evidence: tuple[tuple[str, str], ...]  # for feedback: kind and text
    step: int  # how many replies the model has given in this conversation
    test_runs: tuple[ParsedTestRun, ...]


def parse_request(request: ModelRequest) -> ParsedRequest | None:
    """Return None if `request` is not from the engine."""
    prompt = get_user_prompt(request)
    pattern = r"Stage: (\w+)\n\n<task>\n(.*?)\n</task>\n\n(?=The task is about|The initial program)"
    if not (header := re.match(pattern, prompt, re.S)):
        return None
    rest = prompt[header.end() :]
    author = re.search(r"^You are author (\d+) of (\d+)", rest, re.M)
    alternatives = re.search(r"^Before you submit, write (\d+) further", rest, re.M)
    results = [message["content"] for message in request.messages if message["role"] == "tool"]
    return ParsedRequest(
        stage=header[1],
        instruction=header[2],
        author=int(author[1]) if author else 0,
        authors=int(author[2]) if author else 0,
        role="".join(_extract_sections("role", rest)),
        alternatives=int(alternatives[1]) if alternatives else 0,
        lessons=tuple(_extract_sections("lesson", rest)),
        suite=dict(re.findall(r'^<test_file path="(.*?)">\n(.*?)\n</test_file>$', rest, re.S | re.M)),
        repair="".join(_extract_sections("repair", rest)),
        evidence=tuple(re.findall(r'^<evidence kind="(\w+)">\n[^\n]*\n(.*?)\n</evidence>$', rest, re.S | re.M)),
        step=sum(message["role"] == "assistant" for message in request.messages),
        test_runs=tuple(run for result in results if (run := _parse_test_run(result))),
    )


def get_user_prompt(request: ModelRequest) -> str:
    return next((message["content"] for message in request.messages if message["role"] == "user"), "")


def _extract_sections(tag: str, text: str) -> list[str]:
    return re.findall(rf"^<{tag}>\n(.*?)\n</{tag}>$", text, re.S | re.M)


def _parse_test_run(result: str) -> ParsedTestRun | None:
    verdicts = re.match(r"Initial program: (.+)\nYour repair: (.+)", result)
    if not verdicts:
        return None
    failed = tuple(re.findall(r"^FAILED \S+?::(\w+)", result, re.M))
    return ParsedTestRun(initial=verdicts[1], repair=verdicts[2], failed=failed, ready=result.endswith("\nReady."))
