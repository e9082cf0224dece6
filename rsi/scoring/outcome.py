"""How one suite scored on one task."""

from typing import Literal

from rsi.core.frozen_model import FrozenModel
from rsi.tasks.suite import Verdict

Objective = Literal["joint_success", "reference_acceptance"]
MIN_PANEL_FRACTION = 0.9  # of the tasks must have a panel for Joint Success to be the objective
FailureClass = Literal["coverage_gap", "faulty_check", "execution_logic", "infrastructure"]


class SuiteOutcome(FrozenModel):
    """A verdict is None where scoring stopped before it, because the objective was already decided."""

    initial: Verdict | None
    reference: Verdict | None
    valid: tuple[Verdict | None, ...] = ()
    invalid: tuple[Verdict | None, ...] = ()
    mutants: tuple[Verdict | None, ...] = ()  # fallback mutants, for a task without invalid programs
    failure: FailureClass | None = None
    evidence: tuple[str, ...] = ()  # what was misjudged, with the end of the suite's output
    failure_summary: str = ""  # the first item of `evidence` in one line
    # Why a suite fails although its first verdicts on the initial program and the reference may be right.
    disqualified: Literal["flaky", "reads_source"] | None = None

    @property
    def reference_accepted(self) -> bool:
        return self.reference == "pass"

    @property
    def reference_acceptance(self) -> bool:
        """Whether the suite fails on the initial program, passes on the reference and is not disqualified."""
        return self.initial == "fail" and self.reference_accepted and not self.disqualified

    @property
    def joint_success(self) -> bool:
        """Whether Reference Acceptance holds, the task has invalid programs, and every panel verdict is correct."""
        is_panel_correct = set(self.valid) <= {"pass"} and set(self.invalid) <= {"fail"}
        return self.reference_acceptance and bool(self.invalid) and is_panel_correct

    def is_success(self, objective: Objective) -> bool:
        return self.joint_success if objective == "joint_success" else self.reference_acceptance

    @property
    def caught_if_any(self) -> int | None:
        """`caught`, or None if the task has no invalid programs or mutants."""
        return self.caught if self.invalid or self.mutants else None

    @property
    def caught(self) -> int:
        """The number of rejected invalid programs, or of mutants if there are none; 0 unless the reference passes."""
        return (self.invalid or self.mutants).count("fail") if self.reference_accepted else 0
