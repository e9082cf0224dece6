"""The strategy: everything about the engine that a search may change. The defaults are the paper's."""

from typing import Literal, Self

import yaml
from pydantic import Field, model_validator

from rsi.core.frozen_model import FrozenModel
from strategy_schema.lesson import Lesson, Stage, Text


class AllowanceShares(FrozenModel):
    """Percentages of a rollout's allowance. The branches divide what is left equally."""

    review: int = Field(15, ge=5, le=30)
    feedback: int = Field(20, ge=5, le=30)
    differential: int = Field(5, ge=2, le=15)

    @property
    def branches(self) -> int:
        return 100 - self.review - self.feedback - self.differential


class Strategy(FrozenModel):
    """Each field is one component."""

    lessons: tuple[Lesson, ...] = Field((), max_length=20, description="Guidance for one stage or for all")
    role0: Text = Field(
        "Write a regression test first and watch it fail. Then make the smallest repair that passes it.",
        description="The role of the first branch",
    )
    role1: Text = Field(
        "Solve the task on your own. Work out each expected value from the requirement before you run your repair.",
        description="The role of the second branch",
    )
    role2: Text = Field(
        "Think of implementations that look right but are incomplete, and write tests that expose them.",
        description="The role of the third branch",
    )
    cross_execution: bool = Field(True, description="Run each suite on the other branches' repairs")
    semantic_review: bool = Field(True, description="Have a fresh agent review each suite against the requirement")
    corrective_feedback: bool = Field(True, description="Send evidence against a pair back to its author")
    rounds: int = Field(2, ge=1, le=4, description="Rounds of validation; feedback comes between two of them")
    differential_steps: int = Field(1, ge=0, le=4, description="Steps to find an input that separates two repairs")
    branch_steps: int = Field(12, ge=2, le=40, description="Model calls for each branch")
    review_steps: int = Field(4, ge=1, le=8, description="Model calls for each review")
    feedback_steps: int = Field(5, ge=1, le=10, description="Model calls for each correction")
    shares: AllowanceShares = Field(AllowanceShares(), description="How the allowance is divided between the stages")
    selection: Literal["support", "rejection"] = Field("support", description="How suites are ranked for the merge")
    tool_output_chars: int = Field(
        10_000, ge=1000, le=20_000, description="Characters of a tool's output that are shown"
    )
    alternative_repairs: int = Field(0, ge=0, le=3, description="Further repairs that each branch is asked to try out")
    independence: Literal["bytes", "structure"] = Field(
        "bytes", description="Whether witnesses must differ in their bytes, or in structure or behaviour"
    )
    mutants: int = Field(
        0,
        ge=0,
        le=20,
        description="Mutants of each witness, for selection by rejection, survivors and separating inputs",
    )
    survivors: int = Field(0, ge=0, le=4, description="Surviving mutants that feedback shows to an author")
    per_test_verdicts: bool = Field(
        False, description="Keep or drop each test alone, by the repair that most evidence favours"
    )
    stated_examples: bool = Field(
        False, description="Judge repairs by the examples in the task's text, and check those"
    )
    corrected_results: bool = Field(
        False, description="Keep a dropped assertion's input, with the result that repairs agree on"
    )
    separating_inputs: int = Field(
        0, ge=0, le=100, description="Checks to add on varied inputs where repairs agree and a wrong program differs"
    )
    tidy_suite: bool = Field(False, description="Export one pytest file without duplicate tests")
    test_seconds: int = Field(0, ge=0, le=60, description="A time limit on each exported test, or 0 for none")

    @model_validator(mode="after")
    def _check_dependencies(self) -> Self:
        validated = self.cross_execution and self.semantic_review and self.corrective_feedback
        if self.differential_steps and not (validated and self.rounds >= 2):
            raise ValueError(
                "the differential challenge needs two rounds, cross_execution, semantic_review and corrective_feedback"
            )
        if self.survivors and not (self.mutants and self.corrective_feedback and self.rounds >= 2):
            raise ValueError("survivors needs mutants, corrective_feedback and two rounds")
        if len(set(self.lessons)) < len(self.lessons):
            raise ValueError("a lesson is repeated")
        return self

    @property
    def percentages(self) -> dict[str, int]:
        """Return the shares by name. The branches get the whole allowance if no other stage calls the model."""
        branches_only = not (self.semantic_review or self.corrective_feedback)
        return {**dict(self.shares), "branches": 100 if branches_only else self.shares.branches}

    def render_text(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True, width=90)

    def describe_changes(self, parent: Self) -> list[str]:
        from strategy_schema.edit import diff_strategies  # that module imports this one

        return list(map(str, diff_strategies(parent, self)))

    def get_stage_lessons(self, stage: Stage) -> tuple[Lesson, ...]:
        return tuple(lesson for lesson in self.lessons if lesson.scope in ("all", stage))
