"""Converts a rollout to an MLflow trace: a span for each cost item, and under it one for each model call."""

import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

from mlflow.entities import Span

from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import Message, TokenUsage
from rsi.records.run_state import RESULT_LABELS, RunState
from rsi.records.schema import RolloutRow, StageRow
from rsi.records.transcripts import read_stage_transcript

type Attributes = dict[str, Any]


def build_spans(state: RunState, rollout: RolloutRow, reused_keys: set[str]) -> list[Span]:
    """Return the spans, root first. Their IDs are deterministic, so logging them again changes nothing.

    An item in `reused_keys` gets no model calls, so that the costs of all traces sum to the cost of the rollouts.
    """
    trace = _TraceBuilder(compute_digest(state.ledger.get_origin()[0], rollout.key)[:32], rollout.started)
    model, attributes = state.metadata.model, _build_rollout_attributes(state, rollout)
    root = trace.add_span(f"{rollout.purpose} rollout", "AGENT", None, attributes, rollout.seconds)
    for item in rollout.synthesis.stages if rollout.synthesis else ():
        cached = None if item.key in reused_keys else state.ledger.get(StageRow, item.key)
        name = f"{item.stage}, round {item.round}{' (reused)' if item.key in reused_keys else ''}"
        attributes = {"mlflow.spanInputs": {"stage": item.key}, "mlflow.spanOutputs": cached and cached.output}
        parent = trace.add_span(name, "CHAIN", root, attributes)
        if cached:
            messages = _build_message_attributes(read_stage_transcript(state.ledger, item.key), len(cached.calls))
            for number, (call, call_messages) in enumerate(zip(cached.calls, messages, strict=True), 1):
                attributes = _build_call_attributes(model, call) | call_messages
                trace.add_span(f"model call {number}", "CHAT_MODEL", parent, attributes)
    return trace.spans


class _TraceBuilder:
    def __init__(self, trace_id: str, started: float) -> None:
        self._trace_id = trace_id
        self.spans: list[Span] = []
        # Only whole rollouts are timed. Other spans are a microsecond apart, which keeps them in order.
        self._clock = itertools.count(int(started * 1e9), 1000)

    def add_span(self, name: str, span_type: str, parent: str | None, values: Attributes, seconds: float = 0) -> str:
        """Append a span under the span id `parent` and return its id."""
        span_id, start = compute_digest(self._trace_id, len(self.spans))[:16], next(self._clock)
        attributes = {"mlflow.traceRequestId": f"tr-{self._trace_id}", "mlflow.spanType": span_type, **values}
        span = {
            "trace_id": f"tr-{self._trace_id}",
            "span_id": span_id,
            "parent_span_id": parent,
            "name": name,
            "start_time_unix_nano": start,
            "end_time_unix_nano": start + int(seconds * 1e9),
            "status": {"code": "STATUS_CODE_OK"},
            "attributes": {key: json.dumps(value) for key, value in attributes.items() if value is not None},
        }
        self.spans.append(Span.from_dict(span))
        return span_id


def _build_rollout_attributes(state: RunState, rollout: RolloutRow) -> Attributes:
    synthesis, outcome = rollout.synthesis, rollout.outcome
    return {
        "mlflow.spanInputs": {
            "task": state.get_task(rollout.task).task_id,
            "agent": state.metadata.agent,
            "strategy": rollout.strategy[:12],
            "purpose": rollout.purpose,
            "draw": rollout.draw,
        },
        "mlflow.spanOutputs": {
            "result": RESULT_LABELS[rollout.success],
            **(outcome.model_dump(exclude_defaults=True) if outcome else {}),
            **({"notes": synthesis.notes, "suite": synthesis.suite.files} if synthesis else {}),
        },
        "mlflow.traceTag.model_kind": state.metadata.model_kind,
        "mlflow.traceTag.result": RESULT_LABELS[rollout.success],
    }


def _build_message_attributes(transcript: Sequence[Message], call_count: int) -> list[Attributes]:
    """Return, for each call, its reply and the messages since the previous reply, so that no message is repeated.

    The last call gets all the remaining messages, such as the results of its tool calls.
    """
    messages = [message if message["role"] == "tool" else _quote_message(message) for message in transcript]
    reply_ends = (index + 1 for index, message in enumerate(messages) if message["role"] == "assistant")
    padded_ends = itertools.chain(reply_ends, itertools.repeat(len(messages)))
    bounds = [0, *itertools.islice(padded_ends, max(0, call_count - 1)), len(messages)]
    attributes: list[Attributes] = []
    for start, end in itertools.pairwise(bounds[: call_count + 1]):
        inputs = list(itertools.takewhile(lambda message: message["role"] != "assistant", messages[start:end]))
        outputs = messages[start + len(inputs) : end]
        values = {"mlflow.spanInputs": {"messages": inputs}, "mlflow.spanOutputs": {"messages": outputs}}
        attributes.append(values if start < end else {})
    return attributes


def _quote_message(message: Message) -> Message:
    """Return `message` with its text in code blocks, because the UI renders Markdown except in tool results."""
    quoted = dict(message)
    for name in ("content", "reasoning_content"):
        if text := message.get(name):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            quoted[name] = f"{fence}\n{text}\n{fence}"
    return quoted


def _build_call_attributes(model: str, usage: TokenUsage) -> Attributes:
    return {
        "mlflow.llm.model": model,
        "mlflow.llm.cost": {"total_cost": usage.usd},
        "mlflow.chat.tokenUsage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
        },
    }
