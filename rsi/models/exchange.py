"""The raw response to one request. LiteLLM's translation drops error codes and refusals; the raw body has them."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Exchange:
    status: int = 200
    body: bytearray = field(default_factory=bytearray)
    chunks: list[Any] = field(default_factory=list)  # as LiteLLM parsed them
    start_time: float = field(default_factory=time.monotonic)

    @property
    def has_refusal(self) -> bool:
        """Whether the Responses API sent a refusal, which LiteLLM passes on as text."""
        return b'"response.refusal.done"' in self.body

    def get_deltas(self) -> list[dict[str, Any]]:
        return [choice.delta.model_dump(exclude_none=True) for chunk in self.chunks for choice in chunk.choices]

    def find_error(self) -> dict[str, Any]:
        """Return the error object of a JSON body or of the last event that has one, or {}."""
        for event in self._parse_events_in_reverse():
            match event:
                case {"error": dict(error)} | {"response": {"error": dict(error)}} | ({"type": "error"} as error):
                    return dict(error)
        return {}

    def find_finish_reason(self) -> str | None:
        """Return a Chat Completions stream's finish reason. For some providers LiteLLM maps a failure's to "stop"."""
        for event in self._parse_events_in_reverse():
            match event:
                case {"choices": [{"finish_reason": str(reason)}]} if reason:
                    return reason
                case {"type": _} | {"candidates": _}:  # another API
                    break
        return None

    def _parse_events_in_reverse(self) -> Iterator[Any]:
        events = [line.removeprefix(b"data:") for line in self.body.splitlines() if line.startswith(b"data:")]
        for document in reversed(events or [self.body]):
            with suppress(ValueError):
                yield json.loads(document)


CURRENT_EXCHANGE: ContextVar[Exchange] = ContextVar("CURRENT_EXCHANGE")
