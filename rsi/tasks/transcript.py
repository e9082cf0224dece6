"""A transcript's message, reduced to what is stored and displayed."""

from typing import Any, Self

from rsi.core.frozen_model import FrozenModel
from rsi.models.protocol import Message, ToolCall


class TranscriptMessage(FrozenModel):
    """Omits what only a provider reads: thinking signatures, encrypted reasoning, cache markers and image data."""

    role: str
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None

    @classmethod
    def from_chat_message(cls, message: Message) -> Self:
        return cls(
            role=message["role"],
            content=_join_content_parts(message.get("content")),
            reasoning_content=message.get("reasoning_content") or None,
            tool_calls=tuple(map(_parse_tool_call, message.get("tool_calls") or ())),
            tool_call_id=message.get("tool_call_id"),
        )

    def to_chat_message(self) -> Message:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.tool_calls
        ]
        optional = {"reasoning_content": self.reasoning_content, "tool_calls": calls, "tool_call_id": self.tool_call_id}
        return {"role": self.role, "content": self.content} | {name: value for name, value in optional.items() if value}

    def render_text(self) -> str:
        """Return the content and the tool calls, without the role or the reasoning."""
        calls = (f"{call.name}({call.arguments})" for call in self.tool_calls)
        return "\n".join(filter(None, (self.content, *calls)))


def _join_content_parts(content: str | list[dict[str, Any]] | None) -> str | None:
    if not isinstance(content, list):
        return content
    return "\n".join(part.get("text") or part.get("refusal") or f"[{part.get('type')}]" for part in content)


def _parse_tool_call(call: dict[str, Any]) -> ToolCall:
    tool = call.get("function") or call.get("custom") or {}  # a custom tool takes free text as `input`
    arguments = tool.get("arguments") or tool.get("input") or ""
    return ToolCall(id=call.get("id") or "", name=tool.get("name") or "", arguments=arguments)
