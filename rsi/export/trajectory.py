"""Records a trial's model requests and responses in Harbor's trajectory format (ATIF)."""

import json
import math
import time
from typing import Any

from rsi.core.errors import Stopped
from rsi.models.protocol import Message, Model, ModelKind, ModelRequest, ModelResponse, TokenUsage, ToolCall


class TracedModel:
    """A model that keeps a trial's steps and usage, and that calls no provider once the trial is over."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._deadline = math.inf
        self._steps: list[dict[str, Any]] = []
        self.usage = TokenUsage()
        self.cancelled = False

    @property
    def kind(self) -> ModelKind:
        return self._model.kind

    @property
    def identity(self) -> str:
        return self._model.identity

    def set_timeout(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + (seconds or math.inf)

    def complete(self, request: ModelRequest) -> ModelResponse:
        if self.cancelled:
            raise Stopped("the harness ended the trial")
        if time.monotonic() > self._deadline:
            # This ends each remaining stage at once, and the engine exports the best suite so far.
            return ModelResponse(message={"role": "assistant", "content": ""}, finish="overflow", usage=TokenUsage())
        self._add_new_messages(request.messages)
        reply = self._model.complete(request)
        self.usage += reply.usage
        calls = [_convert_tool_call(call) for call in reply.tool_calls]
        self._steps.append(
            {"source": "agent", "message": reply.text, "tool_calls": calls, "metrics": _convert_usage(reply.usage)}
        )
        return reply

    def build_trajectory(self, agent: dict[str, str], extra: dict[str, Any]) -> dict[str, Any]:
        """Return the ATIF document. The engine's agents appear in sequence, each starting with a system step."""
        steps = list(self._steps) or [{"source": "system", "message": "No model was called."}]
        totals = {f"total_{name}": value for name, value in _convert_usage(self.usage).items()}
        return {
            "schema_version": "ATIF-v1.8",
            "agent": agent,
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            "final_metrics": totals | {"total_steps": len(steps)},
            "extra": extra,
        }

    def _add_new_messages(self, messages: tuple[Message, ...]) -> None:
        """Append the `messages` that follow the last assistant message."""
        reply_index = max(
            (index for index, message in enumerate(messages) if message["role"] == "assistant"), default=-1
        )
        last_step = self._steps[-1] if self._steps else {}
        call_ids = {call["tool_call_id"] for call in last_step.get("tool_calls", ())}
        for message in messages[reply_index + 1 :]:
            if message.get("tool_call_id") in call_ids:
                result = {"source_call_id": message["tool_call_id"], "content": message["content"]}
                last_step.setdefault("observation", {"results": []})["results"].append(result)
            else:
                source = "system" if message["role"] == "system" else "user"
                self._steps.append({"source": source, "message": message["content"]})


def _convert_tool_call(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments)
    except ValueError, RecursionError:
        arguments = None
    arguments = arguments if isinstance(arguments, dict) else {"unparsed": call.arguments}
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments}


def _convert_usage(usage: TokenUsage) -> dict[str, float]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
        "cost_usd": usage.usd,
    }
