"""The inference that one stage of a rollout may use, in weighted tokens.

The weights follow what providers charge. They apply whether or not the provider's cache hit, so that how far an
agent gets never depends on timing.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from rsi.models.protocol import Message, Model, ModelKind, ModelRequest, ModelResponse, TokenUsage, ToolDefinition

REPEATED_WEIGHT = 0.1  # input that the conversation's previous request already held; new input weighs 1
OUTPUT_WEIGHT = 5
BYTES_PER_TOKEN = 3  # low for prose and code, so that estimates err on the high side


@dataclass(frozen=True)
class TokenLimits:
    min_output: int  # one full reply, reasoning included; no request has a lower `max_tokens`
    max_output: int
    stage_reserve: int  # weighted tokens for a stage's prompt and one full reply


_NO_REASONING_LIMITS = TokenLimits(min_output=128, max_output=8192, stage_reserve=5000)
TOKEN_LIMITS: dict[ModelKind, TokenLimits] = {
    # A live model may think 4,000 tokens before it writes a suite and a repair, and sometimes far more.
    "live": TokenLimits(min_output=8192, max_output=32_000, stage_reserve=60_000),
    "simulated": _NO_REASONING_LIMITS,
    "recorded": _NO_REASONING_LIMITS,
}


def count_weighted_tokens(calls: Sequence[TokenUsage]) -> int:
    """Return the weighted tokens that the `calls` of one conversation count against an allowance."""
    total, previous = 0.0, 0
    for call in calls:
        repeated = min(previous, call.input_tokens)
        total += call.input_tokens - repeated + REPEATED_WEIGHT * repeated + OUTPUT_WEIGHT * call.output_tokens
        previous = call.input_tokens
    return math.ceil(total)


class TokenAllowance:
    """Meters one conversation. It exceeds its cap only if new input is longer than estimated."""

    def __init__(self, model: Model, cap: int) -> None:
        self.calls: list[TokenUsage] = []
        self._model = model
        self._cap = cap
        self._limits = TOKEN_LIMITS[model.kind]
        self._sent_message_count = 0

    @property
    def remaining_tokens(self) -> int:
        return self._cap - count_weighted_tokens(self.calls)

    def is_last_call(self, messages: Sequence[Message], tools: tuple[ToolDefinition, ...]) -> bool:
        """Return whether no full reply would fit after a reply to `messages` that is as long as the previous one."""
        output_tokens = self.calls[-1].output_tokens if self.calls else 0
        next_call_weight = OUTPUT_WEIGHT * output_tokens + self._estimate_input_weight(messages, tools)
        return self._get_output_capacity(messages, tools) - next_call_weight / OUTPUT_WEIGHT < self._get_min_output()

    def complete(
        self, messages: Sequence[Message], tools: tuple[ToolDefinition, ...], draw: str
    ) -> ModelResponse | None:
        """Return the model's reply, or None if the remaining tokens cannot hold a full one."""
        capacity = self._get_output_capacity(messages, tools)
        if capacity < self._get_min_output():
            return None
        max_tokens = min(capacity, self._limits.max_output)
        request = ModelRequest(messages=tuple(messages), tools=tools, max_tokens=max_tokens, draw=draw)
        reply = self._model.complete(request)
        self.calls.append(reply.usage)
        self._sent_message_count = len(messages)
        return reply

    def _get_min_output(self) -> int:
        """Return at least the length of the previous reply, since a lower limit would probably truncate the next."""
        return max(self._limits.min_output, self.calls[-1].output_tokens if self.calls else 0)

    def _get_output_capacity(self, messages: Sequence[Message], tools: tuple[ToolDefinition, ...]) -> int:
        return int((self.remaining_tokens - self._estimate_input_weight(messages, tools)) / OUTPUT_WEIGHT)

    def _estimate_input_weight(self, messages: Sequence[Message], tools: tuple[ToolDefinition, ...]) -> float:
        if self.calls:
            # The previous reply comes back with its reasoning, which its message may hold only as a signature.
            previous, (reply, *results) = self.calls[-1], messages[self._sent_message_count :]
            reply_tokens = max(previous.output_tokens, _estimate_tokens([reply]))
            return REPEATED_WEIGHT * previous.input_tokens + reply_tokens + _estimate_tokens(results)
        return _estimate_tokens([*messages, *(dict(tool) for tool in tools)])


def _estimate_tokens(parts: Sequence[object]) -> float:
    return len(json.dumps(parts, ensure_ascii=False).encode(errors="replace")) / BYTES_PER_TOKEN
