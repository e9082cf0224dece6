"""The branch stage: one author writes a pair from the initial program, in one of three roles."""

from functools import partial
from typing import Self

from rsi.core.frozen_model import FrozenModel
from rsi.synthesis.author import AuthorResult, SuiteAuthor
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tool_loop import AgentConfig
from strategy_schema.lesson import STAGES
from strategy_schema.strategy import Strategy


class BranchStage(FrozenModel):
    guidance: AgentConfig
    role: str
    alternatives: int

    @classmethod
    def from_strategy(cls, strategy: Strategy, author: int) -> Self:
        roles = (strategy.role0, strategy.role1, strategy.role2)
        index = author % len(roles)
        config = AgentConfig.from_strategy(strategy, STAGES[index], strategy.branch_steps)
        return cls(guidance=config, role=roles[index], alternatives=strategy.alternative_repairs)

    def run_author(self, context: StageContext, author: int) -> AuthorResult:
        writer, stage = SuiteAuthor(context, self.guidance, author, AuthorResult()), self.guidance.stage
        write = partial(writer.write_pair, prompt="branch", role=self.role, alternatives=self.alternatives)
        result = context.run_model_stage(stage, author, self, AuthorResult, write)
        context.add_note(f"author {author + 1} ({stage}): {result.describe()}")
        return result
