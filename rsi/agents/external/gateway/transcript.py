"""Builds one transcript from requests that each repeat the conversation so far."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from rsi.models.messages import replace_surrogates
from rsi.models.protocol import Message

# Claude Code removes front matter and HTML comments from an instructions file.
_UNSENT_MARKDOWN = re.compile(r"\A\ufeff?---\r?\n.*?\n---|<!--.*?-->|\ufeff", re.DOTALL)


def extract_text(content: Any) -> str:
    """Return the text of a message's `content`, a string or a list of parts. Another part becomes `[its type]`."""
    if isinstance(content, list):
        return "\n".join(part.get("text", part.get("refusal", f"[{part.get('type')}]")) for part in content)
    return str(content or "")


def create_message(role: str, content: Any, tool_calls: Sequence[Message] = (), tool_call_id: str = "") -> Message:
    text = replace_surrogates(extract_text(content))
    message: Message = {"role": "system" if role == "developer" else str(role), "content": text}
    if tool_calls:
        message |= {"content": text or None, "tool_calls": list(tool_calls)}
    return message | ({"tool_call_id": str(tool_call_id)} if tool_call_id else {})


def create_tool_call(call_id: str, name: str, arguments: str) -> Message:
    function = {"name": str(name), "arguments": replace_surrogates(str(arguments))}
    return {"id": str(call_id), "type": "function", "function": function}


def contains_instructions(messages: Sequence[Message], instructions: str) -> bool:
    """Return whether each line of `instructions` is in the input `messages`, ignoring differences in whitespace."""
    text = "".join("".join(message["content"].split()) for message in messages if message["role"] != "assistant")
    return all("".join(line.split()) in text for line in _UNSENT_MARKDOWN.sub("\n", instructions).splitlines())


class Transcript:
    """The nth occurrence of a message in a conversation is recorded once, however many requests repeat it."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._recorded_counts: Counter[Hashable] = Counter()

    def add_conversation(self, messages: Sequence[Message]) -> None:
        counts: Counter[Hashable] = Counter()
        for message in messages:
            key = _get_message_key(message)
            counts[key] += 1
            if counts[key] > self._recorded_counts[key]:
                self._recorded_counts[key] += 1
                self.messages.append(message)


def _get_message_key(message: Message) -> Hashable:
    """Identify a message with tool calls by their ids, because agents reformat the arguments that they replay."""
    call_ids = tuple(call["id"] for call in message.get("tool_calls", ()))
    return call_ids or (message["role"], message["content"].strip(), message.get("tool_call_id"))
