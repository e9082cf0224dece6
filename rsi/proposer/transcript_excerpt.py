"""Selects the messages of a rollout's transcripts that diagnose a failure, within a character limit."""

import bisect
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rsi.models.protocol import Message
from rsi.tasks.transcript import TranscriptMessage

FINAL_MESSAGE_COUNT = 3  # the messages at the end of a stage that have the highest priority
MIN_MESSAGE_CHARS = 300  # messages are omitted rather than truncated to less
_FAILURE_PATTERN = re.compile(
    r"(?<!\b0 )\bfail|(?<!\b0 )error|traceback|exception|timed out|not found|no such file|denied"
    r"|(?:exit|return) ?(?:code|status)\W{0,3}-?[1-9]|exited with code -?[1-9]",
    re.IGNORECASE,
)
_GAP = "[messages omitted]"
_ELLIPSIS = " […] "


@dataclass(frozen=True)
class _Entry:
    stage_label: str
    index: int  # in the stage's entries
    text: str
    priority: tuple[int, int]  # the lowest is selected first


def render_transcripts(transcripts: Mapping[str, Sequence[Message]], max_chars: int) -> str:
    """Return at most `max_chars` characters of `transcripts`, without each stage's system prompt and task prompt.

    Long messages are truncated first. Then messages are omitted: successful tool output, then the model's turns and
    failing output from the oldest, and last the final messages of each stage.
    """
    entries = [entry for label, messages in transcripts.items() for entry in _build_entries(label, messages)]
    ranked = sorted(entries, key=lambda entry: entry.priority)

    def render(count: int, message_chars: int) -> str:
        selected = set(ranked[:count])
        return _render_entries([entry for entry in entries if entry in selected], message_chars)

    def find_largest(values: range, get_length: Callable[[int], int]) -> int:
        return values[max(0, bisect.bisect_right(values, max_chars, key=get_length) - 1)]

    shortest = min(MIN_MESSAGE_CHARS, max(0, max_chars // 2))
    count = find_largest(range(len(ranked) + 1), lambda count: len(render(count, shortest)))
    message_chars = find_largest(range(shortest, max(shortest, max_chars) + 1), lambda chars: len(render(count, chars)))
    return render(count, message_chars)


def _build_entries(label: str, transcript: Sequence[Message]) -> list[_Entry]:
    after_prompt = itertools.dropwhile(lambda message: message["role"] != "assistant", transcript)
    messages = [
        TranscriptMessage.from_chat_message(message)
        for message in after_prompt
        if message["role"] not in ("system", "developer")
    ]
    entries = []
    for index, message in enumerate(messages):
        text, distance_to_end = message.render_text(), len(messages) - 1 - index
        if distance_to_end < FINAL_MESSAGE_COUNT:
            rank = 0
        else:
            rank = 1 if message.role == "assistant" or _FAILURE_PATTERN.search(text) else 2
        entries.append(_Entry(label, index, f"{message.role}: {text}", (rank, distance_to_end)))
    return entries


def _render_entries(entries: Sequence[_Entry], message_chars: int) -> str:
    lines = []
    for label, stage_entries in itertools.groupby(entries, lambda entry: entry.stage_label):
        lines.append(f"[stage {label}]")
        next_index = 0
        for entry in stage_entries:
            if entry.index != next_index:
                lines.append(_GAP)
            lines.append(_truncate_middle(entry.text, message_chars))
            next_index = entry.index + 1
    return "\n".join(lines)


def _truncate_middle(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    half = max(0, max_chars - len(_ELLIPSIS)) // 2
    return text[:half] + _ELLIPSIS + text[len(text) - half :]
