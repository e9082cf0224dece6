"""The proposer: a model edits one component of a search space, from the traces and transcripts of failed rollouts."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pydantic import ValidationError

from rsi.core.files import format_validation_error
from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import Message, Model, ModelRequest, ModelResponse
from rsi.models.reply_cache import ReplyStore, is_complete, is_truncated_or_empty, request_cached_reply
from rsi.models.token_allowance import TOKEN_LIMITS
from rsi.proposer import prompt
from rsi.proposer.leakage_filter import LeakageFilter
from rsi.proposer.prompt import RolloutTrace
from rsi.proposer.protocol import EditProposal, History, SearchSpace
from rsi.search.protocols import Proposal, Rollout
from rsi.synthesis.tools import Toolbox

MAX_REPLIES = 2  # the first reply and one correction
_FINISH_TEXTS = {"length": "was cut off", "refusal": "was a refusal", "overflow": "had no room in the model's context"}
_INCOMPLETE_REASON = "the reply was cut off, or held only reasoning"


@dataclass
class LlmProposer[S: Hashable]:
    """Provider and budget errors propagate. They never become an invalid edit."""

    space: SearchSpace[S]
    model: Model
    read_trace: Callable[[Rollout[S]], RolloutTrace]
    reply_store: ReplyStore
    seed: int

    def __post_init__(self) -> None:
        self._leakage_filter = LeakageFilter()
        self._tried: set[str] = set()
        self._known: set[S | None] = set()  # the parents and proposals of this search

    def components(self, strategy: S) -> Sequence[str]:
        return self.space.list_components(strategy, self._tried, self._known)

    def propose(self, parent: S, component: str, failures: Sequence[Rollout[S]], history: History[S]) -> Proposal[S]:
        self._tried.add(component)
        self._known.update([parent], (attempt.proposal.strategy for attempt in history))
        if proposal := self.space.sample_proposal(parent, component, history, self.seed, self._known):
            self._known.add(proposal.strategy)
            return proposal
        return self._request_edit(parent, component, list(map(self.read_trace, failures[: prompt.MAX_TRACES])), history)

    def graft(self, strategy: S, proposal: Proposal[S]) -> S | None:
        change = proposal.change if isinstance(proposal, EditProposal) else None
        if change is None or proposal.component not in self.space.list_components(strategy):
            return None
        try:
            child: S = change.apply_to(strategy)
        except ValueError:
            return None
        self._known.add(child)
        return None if child == strategy else child

    def _render_traces(self, traces: Sequence[RolloutTrace], transcript_chars: int) -> list[str]:
        texts = []
        for trace in traces:
            transcript = prompt.render_transcript(trace, transcript_chars // len(traces)) if transcript_chars else ""
            texts.append(prompt.render_trace(trace) + transcript)
            self._leakage_filter.add_task(trace.task, texts[-1].partition("\n")[2])  # the first line is the <trace> tag
        return texts

    def _request_edit(
        self, parent: S, component: str, traces: Sequence[RolloutTrace], history: History[S]
    ) -> Proposal[S]:
        def build_messages(transcript_chars: int) -> list[Message]:
            return self.space.build_messages(parent, component, self._render_traces(traces, transcript_chars), history)

        def request_reply(messages: list[Message]) -> ModelResponse:
            request = ModelRequest(messages=tuple(messages), tools=tools, max_tokens=max_tokens, draw=draw)
            key = compute_digest(self.model.identity, request)
            return request_cached_reply(self.reply_store, key, partial(self._request_with_retry, request))

        tools, cost, reason = self.space.select_tools(parent, component).tools, 0.0, ""
        draw = f"proposal {len(history)} of seed {self.seed}"
        max_tokens = TOKEN_LIMITS[self.model.kind].max_output
        short_messages = build_messages(0)
        # Only a live model can read transcripts.
        messages = build_messages(prompt.MAX_TRANSCRIPT_CHARS) if self.model.kind == "live" else short_messages
        corrections: list[Message] = []
        for _ in range(MAX_REPLIES):
            reply = request_reply(messages + corrections)
            if reply.finish == "overflow" and messages != short_messages:
                cost, messages = cost + reply.usage.usd, short_messages
                reply = request_reply(messages + corrections)
            cost += reply.usage.usd
            try:
                return replace(self._parse_proposal(parent, component, reply, history), cost=cost)
            except ValueError as error:
                reason = format_validation_error(error) if isinstance(error, ValidationError) else str(error)
            if not is_complete(reply):
                break
            corrections += _build_correction(reply, reason)
        return Proposal(None, component, f"no valid edit of {component}", reason, cost)

    def _request_with_retry(self, request: ModelRequest) -> ModelResponse:
        """Return the model's reply. If it is truncated or empty, return a retry with the usage of both."""
        if not is_truncated_or_empty(reply := self.model.complete(request)):
            return reply
        messages = (*request.messages, *_build_correction(reply, _INCOMPLETE_REASON))
        retry = self.model.complete(request.model_copy(update={"messages": messages}))
        return retry.model_copy(update={"usage": reply.usage + retry.usage})

    def _parse_proposal(self, parent: S, component: str, reply: ModelResponse, history: History[S]) -> EditProposal[S]:
        """Return the edit in `reply`. Raise ValueError, with a message for the model, if it is invalid."""
        call = _parse_tool_call(reply, self.space.select_tools(parent, component))
        guidance = "\n".join(call.model_dump(exclude={"diagnosis", "number"}).values())
        if leak := self._leakage_filter.find_leak(guidance, self.space.get_retained_text(parent, component)):
            raise ValueError(f"{leak}, and guidance must hold for any task")
        change = self.space.build_change(call, parent, component)
        if (child := change.apply_to(parent)) == parent:
            raise ValueError("the edit changes nothing")
        if any(attempt.proposal.strategy == child for attempt in history):
            raise ValueError("that edit has been tried already")
        return EditProposal(child, component, str(change), call.diagnosis[:2000], change=change)


def _build_correction(reply: ModelResponse, reason: str) -> list[Message]:
    """Return `reply`, followed by the messages that give the model the `reason` for its rejection."""
    rejection = {"content": prompt.render_rejection(reason)}
    results = [{"role": "tool", "tool_call_id": call.id, **rejection} for call in reply.tool_calls]
    return [reply.message, *(results or [{"role": "user", **rejection}])]


def _parse_tool_call(reply: ModelResponse, toolbox: Toolbox) -> prompt.EditArguments:
    tool_types = toolbox.tool_types
    if reply.finish != "stop":
        raise ValueError(f"the reply {_FINISH_TEXTS[reply.finish]}")
    if len(reply.tool_calls) != 1 or reply.tool_calls[0].name not in tool_types:
        raise ValueError(f"the reply must be exactly one call of {' or '.join(tool_types)}")
    call = tool_types[reply.tool_calls[0].name].model_validate_json(reply.tool_calls[0].arguments)
    assert isinstance(call, prompt.EditArguments)
    return call
