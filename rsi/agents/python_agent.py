"""The base class of a user's Python agent. It adds the cache, the allowance and the transcript to one method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from rsi.core.errors import InputError
from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.models.protocol import Message, Model, ModelResponse, TokenUsage, ToolDefinition
from rsi.models.terms import Terms
from rsi.models.token_allowance import TOKEN_LIMITS, TokenAllowance, count_weighted_tokens
from rsi.sandbox.protocol import Sandbox
from rsi.tasks.agent_result import StageResult, StageStore, StageUse, Synthesis
from rsi.tasks.suite import Suite
from rsi.tasks.view import TaskView
from strategy_schema.markdown import MarkdownStrategy

MINIMUM_ALLOWANCE = TOKEN_LIMITS["live"].stage_reserve


class AllowanceExhaustedError(Exception):
    """The remaining tokens cannot hold a full reply. Unless the agent catches it, the rollout has no suite."""


class RolloutModel:
    """The run's model for one rollout, limited to `terms.allowance`. It is not thread-safe."""

    def __init__(self, model: Model, allowance: int) -> None:
        self.transcript: list[Message] = []
        self._model, self._allowance = model, allowance
        self._conversations: list[TokenAllowance] = []
        self._history: list[Message] = []  # the last request's messages and its reply

    @property
    def calls(self) -> tuple[TokenUsage, ...]:
        return tuple(call for conversation in self._conversations for call in conversation.calls)

    def complete(self, messages: Sequence[Message], tools: Sequence[ToolDefinition] = ()) -> ModelResponse:
        """Return the reply to `messages`, which are in OpenAI's chat format. Raises AllowanceExhaustedError."""
        if not self._history or list(messages[: len(self._history)]) != self._history:
            used_tokens = sum(count_weighted_tokens(conversation.calls) for conversation in self._conversations)
            self._conversations.append(TokenAllowance(self._model, self._allowance - used_tokens))
            self._history = []
        reply = self._conversations[-1].complete(messages, tuple(tools), draw="")
        if reply is None:
            raise AllowanceExhaustedError("terms.allowance was exhausted")
        self.transcript += [*messages[len(self._history) :], reply.message]
        self._history = [*messages, reply.message]
        return reply


class PythonAgent(ABC):
    """An `Agent[MarkdownStrategy]`. A subclass implements `write_tests`."""

    version = "1"  # change it with the agent's behaviour, so that no stored rollout is reused
    expected_tokens = 100_000  # weighted tokens of one rollout, for the plan
    is_simulated = False

    @abstractmethod
    def write_tests(
        self, instructions: str, view: TaskView, model: RolloutModel, sandbox: Sandbox
    ) -> Mapping[str, str]:
        """Return the suite's files by their paths in agent-tests/. Called from many threads."""

    @property
    def fingerprint(self) -> dict[str, str]:
        return {"agent_version": self.version, "agent_prompts": compute_digest(type(self).__name__, self.version)}

    def check_terms(self, terms: Terms) -> None:
        if terms.allowance < MINIMUM_ALLOWANCE:
            raise InputError(
                f"terms.allowance={terms.allowance} cannot hold one full reply: the minimum is {MINIMUM_ALLOWANCE}"
            )

    def upgrade_terms(self, terms: Terms) -> Terms:
        return terms

    def estimate_tokens(self, terms: Terms) -> int:
        return min(self.expected_tokens, terms.allowance)

    def write_suite(
        self,
        strategy: MarkdownStrategy,
        view: TaskView,
        draw: int,
        *,
        model: Model,
        sandbox: Sandbox,
        terms: Terms,
        cache: StageStore,
    ) -> Synthesis:
        setup = (self.fingerprint, model.identity, sandbox.prepare(view.environment), terms.allowance)
        key = compute_digest(setup, strategy.digest, view, draw)
        if (result := cache.get(key)) is None:
            rollout_model = RolloutModel(model, terms.allowance)
            notes: tuple[str, ...] = ()
            try:
                files = self.write_tests(strategy.render_text(), view, rollout_model, sandbox)
            except AllowanceExhaustedError as error:
                files, notes = {}, (str(error),)
            output = _StageOutput(suite=Suite.from_files(dict(files)), notes=notes).model_dump(mode="json")
            calls, transcript = rollout_model.calls, tuple(rollout_model.transcript)
            cache.put(
                result := StageResult(
                    key=key, stage="agent", round=0, calls=calls, output=output, transcript=transcript
                )
            )
        stored = _StageOutput.model_validate(result.output)
        return Synthesis(
            suite=stored.suite,
            status="provisional" if stored.suite.is_runnable else "no_suite",
            stages=(StageUse(key=key, stage=result.stage, round=result.round, usage=result.usage),),
            notes=stored.notes,
        )


class _StageOutput(FrozenModel):
    suite: Suite
    notes: tuple[str, ...]
