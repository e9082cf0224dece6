"""The order of a Claude reply's blocks, which must be replayed as it was when the reply holds thinking blocks.

LiteLLM's chat format keeps thinking, text and tool calls in separate fields, and replays all tool calls last. It also
merges consecutive assistant messages in order, so a reply is replayed as one message for each block.
"""

from collections.abc import Sequence
from typing import Any

from rsi.models.protocol import Message


def get_block_order(deltas: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return each complete block's type and text length, or [] unless a non-call block follows a tool call."""
    blocks: list[dict[str, Any]] = []
    for delta in deltas:
        thinking = delta.get("thinking_blocks") or ()
        blocks += [{"type": "thinking"} for block in thinking if block.get("signature") or block.get("data")]
        if text := delta.get("content"):
            if not blocks or blocks[-1]["type"] != "text":
                blocks.append({"type": "text", "length": 0})
            blocks[-1]["length"] += len(text)
        blocks += [{"type": "tool_call"} for call in delta.get("tool_calls") or () if call.get("id")]
    is_call = [block["type"] == "tool_call" for block in blocks]
    return [] if is_call == sorted(is_call) else blocks


def split_into_blocks(message: Message) -> list[Message]:
    """Return one message for each entry of `block_order`, or `message` itself if it has none."""
    if "block_order" not in message:
        return [message]
    thinking, calls, text = list(message["thinking_blocks"]), list(message["tool_calls"]), message["content"] or ""
    parts: list[Message] = []
    for block in message["block_order"]:
        if block["type"] == "thinking" and thinking:
            unpositioned = {name: value for name, value in thinking.pop(0).items() if name != "text_offset"}
            parts.append({"content": [unpositioned]})
        elif block["type"] == "tool_call" and calls:
            parts.append({"content": None, "tool_calls": [calls.pop(0)]})
        elif block["type"] == "text":
            content, text = text[: block["length"]], text[block["length"] :]
            parts += [{"content": content}] if content.strip() else []
    return [{"role": "assistant", **part} for part in parts]
