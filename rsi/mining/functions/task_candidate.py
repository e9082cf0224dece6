"""The state of one function while it is mined."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from rsi.mining.functions.call_cases import CallCase
from rsi.mining.functions.function_selection import FunctionDefinition
from rsi.mining.functions.instrumentation.protocol import PASSED, TIMED_OUT, Outcomes, StopCondition, VariantRunRequest
from rsi.programs.mutants import Mutant

TaskKind = Literal["bugfix", "stub"]
TracedCheck = tuple[str, list[int]]  # code, and the arcs that it takes through the function


class SkipReason(StrEnum):
    """Why a candidate yields no task. The values are keys of `MineReport.skipped`."""

    NO_REQUIREMENT = "the model wrote no usable requirement"
    NO_TESTS = "the model wrote no usable tests"
    UNSPECIFIED_RESULT = "its documentation allows several results"
    NO_INPUT = "no test, example or annotation gives it an input"
    NO_DETERMINISTIC_INPUT = "no steady input"
    NONDETERMINISTIC = "not deterministic"
    TRIVIAL_PROGRAM_PASSES = "a constant or an argument passes the verifier"
    NO_MUTANTS = "no mutants to judge a verifier by"
    WEAK_VERIFIER = "the verifier kills too few mutants"
    NO_INITIAL_PROGRAM = "no initial program that imports and fails"


@dataclass
class TaskCandidate:
    function: FunctionDefinition
    docstring: str
    seeds: list[CallCase]  # inputs that the authors, or a model, wrote for this function
    indirect_cases: list[CallCase] = field(default_factory=list)  # calls from other code, or that only lead to it
    tests: list[TracedCheck] = field(default_factory=list)  # the repository's tests that reach it

    checks: list[str] = field(default_factory=list)
    spare: list[str] = field(default_factory=list)  # checks that are added only if they kill a program
    mutants: list[Mutant] = field(default_factory=list)  # each `source` is the function's text alone
    results: dict[Mutant, Outcomes] = field(default_factory=dict)
    initial: dict[TaskKind, Mutant | None] = field(default_factory=dict)  # None is the stub
    panel: list[Mutant] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    skipped: SkipReason | None = None
    attempt: str = ""  # the model's last reply
    log: str = ""  # why the attempt was rejected, or the candidate skipped

    @property
    def all_checks(self) -> list[str]:
        return self.checks + self.spare

    @property
    def training_mutants(self) -> list[Mutant]:
        return self.mutants[::2]

    @property
    def held_out_mutants(self) -> list[Mutant]:
        return self.mutants[1::2]

    @property
    def terminating_kills(self) -> list[Mutant]:
        """The killed mutants that time out on no check."""
        return [mutant for mutant in self.filter_killed_mutants(self.mutants) if TIMED_OUT not in self.results[mutant]]

    @property
    def mutation_score(self) -> float | None:
        """The share of held-out mutants that are killed. An equivalent mutant counts against the verifier."""
        held_out = self.held_out_mutants
        return len(self.filter_killed_mutants(held_out)) / len(held_out) if held_out else None

    def filter_killed_mutants(self, mutants: Sequence[Mutant]) -> list[Mutant]:
        return [mutant for mutant in mutants if self.results[mutant].strip(PASSED)]

    def build_initial_file(self, kind: TaskKind) -> str:
        bug = self.initial[kind]
        return self.function.replace_in_module(bug.source if bug else self.function.stub)

    def build_provenance(self, kind: TaskKind) -> dict[str, Any]:
        quality = {"held_out_mutants": len(self.held_out_mutants), "mutation_score": self.mutation_score}
        return {"kind": kind, "method": bool(self.function.owners), **quality, "examples": list(self.examples)}

    def create_run_request(
        self, checks: list[str], programs: Sequence[Mutant | str | None], until: StopCondition, reimport: bool = False
    ) -> VariantRunRequest:
        sources = [program.source if isinstance(program, Mutant) else program for program in programs]
        target = self.function.target
        # Mutants that hang are most of the cost, so the timeout is as low as this type of check allows.
        timeout = 3 if reimport else 0.4 if self.tests else 0.08
        return VariantRunRequest(
            target=target, checks=checks, programs=sources, until=until, reimport=reimport, timeout=timeout
        )
