"""The interfaces through which a run uses an agent and its strategies."""

from collections.abc import Hashable, Sequence
from typing import Protocol, Self

from rsi.models.protocol import Model
from rsi.models.terms import Terms
from rsi.sandbox.protocol import Sandbox
from rsi.tasks.agent_result import StageStore, Synthesis
from rsi.tasks.view import TaskView


class AgentStrategy(Hashable, Protocol):
    """An agent's immutable settings and guidance."""

    @property
    def digest(self) -> str: ...

    def render_text(self) -> str:
        """Return the strategy as the text of a file, for reports and diffs."""

    def describe_changes(self, parent: Self) -> Sequence[str]:
        """Return one description for each change from `parent` to this strategy."""


class Agent[S: AgentStrategy](Protocol):
    """Writes suites. Creating one opens nothing, so that a plan needs neither a key nor a sandbox."""

    @property
    def is_simulated(self) -> bool: ...

    @property
    def fingerprint(self) -> dict[str, str]:
        """`agent_version` and `agent_prompts`. A run is replayed only while both are unchanged."""

    def check_terms(self, terms: Terms) -> None:
        """Raise InputError if the agent cannot work under `terms`."""

    def upgrade_terms(self, terms: Terms) -> Terms:
        """Return stored `terms`, raised if necessary to pass `check_terms`."""

    def estimate_tokens(self, terms: Terms) -> int:
        """Return the expected weighted tokens of one rollout with a live model."""

    def write_suite(
        self, strategy: S, view: TaskView, draw: int, *, model: Model, sandbox: Sandbox, terms: Terms, cache: StageStore
    ) -> Synthesis:
        """Return a suite, its status, notes and keyed cost items. Called from many threads.

        A cost item whose key an earlier rollout returned counts as reused, so it must come from `cache`.
        """
