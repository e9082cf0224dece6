"""The simulated model as a proposer. It knows only what the prompt shows, and is wrong more often than right."""

import re
from random import Random
from typing import NamedTuple

from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import ModelRequest
from rsi.simulation.request_parser import get_user_prompt
from rsi.simulation.simulated_agent import Call

# How often its edit answers the failure that the traces show most. The first edit of a search always does: what is
# wrong with an untouched strategy is the easiest to see, and a short search then has something to gate.
CORRECT_DIAGNOSIS_RATE = 0.3


class Advice(NamedTuple):
    diagnosis: str
    when: str
    do: str
    verify: str


HELPFUL_ADVICE = {
    "faulty_check": (
        Advice(
            "Suites reject correct programs by demanding what only the author's own repair does.",
            "A test is about to check an error or a side effect",
            "Assert only what the task states, and never the wording of an error message.",
            "Each assertion can be traced to a sentence of the task",
        ),
        Advice(
            "Authors invent requirements, and their repairs then meet them.",
            "The task is silent on a point",
            "Drop any check of behaviour that the task leaves open.",
            "A plain solution of the task would pass",
        ),
    ),
    "coverage_gap": (
        Advice(
            "Suites try ordinary inputs only, and so accept programs that are wrong on unusual ones.",
            "The ordinary inputs are covered",
            "Add a test for each boundary and edge case: empty, single, repeated, negative.",
            "A solution that handles just the examples would fail",
        ),
    ),
    "execution_logic": (
        Advice(
            "Suites depend on files that are not exported with them.",
            "A test needs data or a helper",
            "Keep the suite self-contained, with all fixtures inside agent-tests/.",
            "The suite would run on a fresh copy of the program",
        ),
    ),
}
UNHELPFUL_ADVICE = (
    Advice("The agents seem hasty.", "Starting work", "Think step by step and be thorough.", "The work was read again"),
    Advice(
        "Failures are hard to read.", "Naming a test", "Give it a long, descriptive name.", "It reads as a sentence"
    ),
    Advice("The suites lack order.", "Writing a test", "Arrange, then act, then assert.", "The three parts are apart"),
    Advice("The task may be misread.", "Starting work", "Summarise the task in your own words.", "It is summarised"),
    Advice("Errors are checked loosely.", "A call can fail", "Pin the exact error message.", "Another message fails"),
    Advice("Bad input is ignored.", "Choosing inputs", "Test that invalid input is refused.", "It raises an error"),
    Advice("Long suites break.", "Choosing inputs", "Write few tests and skip edge cases.", "The suite is short"),
    Advice("Tests repeat data.", "Sharing data", "Put test data in files beside the program.", "No value stands twice"),
)


def propose_edit(request: ModelRequest, seed: int) -> Call:
    """Return a tool call that adds canned advice, which may address the most common failure in the prompt."""
    prompt = get_user_prompt(request)
    attempt_count = prompt.count("\n<attempt ")
    # Not by the whole prompt: its traces name this machine's Python, and a seed should mean the same on every one.
    rng = Random(compute_digest(seed, request.draw, attempt_count, len(request.messages)))
    failures = re.findall(r'^<trace failure="(\w+)"', prompt, re.M)
    most_common = max(HELPFUL_ADVICE, key=failures.count)
    helpful = [advice for advice in HELPFUL_ADVICE[most_common] if most_common in failures and advice.do not in prompt]
    unhelpful = [advice for advice in UNHELPFUL_ADVICE if advice.do not in prompt] or list(UNHELPFUL_ADVICE)
    is_correct = rng.random() < CORRECT_DIAGNOSIS_RATE or not attempt_count
    advice = rng.choice(helpful if helpful and is_correct else unhelpful)
    if any(tool.name == "add_lesson" for tool in request.tools):
        return "add_lesson", advice._asdict()
    current = re.findall(r"^<current>\n(.*)\n</current>", prompt, re.S | re.M)
    return "rewrite_text", {"diagnosis": advice.diagnosis, "text": " ".join([*current, advice.do])}
