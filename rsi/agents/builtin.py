"""The built-in synthesis engine as an `Agent`."""

from dataclasses import dataclass

from rsi.models.protocol import Model, ModelKind
from rsi.models.terms import Terms
from rsi.sandbox.protocol import Sandbox
from rsi.synthesis.engine import Engine
from rsi.synthesis.prompts import compute_prompts_digest
from rsi.synthesis.stage_caps import EXPECTED_TOKENS_PER_PAIR, check_terms, upgrade_terms
from rsi.synthesis.stage_context import STAGE_FORMAT
from rsi.tasks.agent_result import StageStore, Synthesis
from rsi.tasks.view import TaskView
from strategy_schema.strategy import Strategy


@dataclass(frozen=True)
class BuiltinAgent:
    model_kind: ModelKind

    @property
    def is_simulated(self) -> bool:
        return self.model_kind == "simulated"

    @property
    def fingerprint(self) -> dict[str, str]:
        return {"agent_version": str(STAGE_FORMAT), "agent_prompts": compute_prompts_digest()}

    def check_terms(self, terms: Terms) -> None:
        """Raise InputError if `terms.allowance` cannot give every stage one full reply."""
        check_terms(terms, self.model_kind)

    def upgrade_terms(self, terms: Terms) -> Terms:
        """Return `terms`, with the default allowance if the stored one is below the minimum."""
        return upgrade_terms(terms, self.model_kind)

    def estimate_tokens(self, terms: Terms) -> int:
        return min(EXPECTED_TOKENS_PER_PAIR * terms.pairs, terms.allowance)

    def write_suite(
        self,
        strategy: Strategy,
        view: TaskView,
        draw: int,
        *,
        model: Model,
        sandbox: Sandbox,
        terms: Terms,
        cache: StageStore,
    ) -> Synthesis:
        return Engine(model, sandbox, terms, cache).synthesize(strategy, view, draw)
