"""The mistake that each task induces, and the probability that an agent makes it under given guidance."""

import re
from dataclasses import dataclass
from random import Random
from statistics import NormalDist
from typing import Literal

from rsi.core.frozen_model import compute_digest

Mistake = Literal["faulty_check", "coverage_gap", "execution_logic"]
GuidanceEffect = Literal["helps", "harms", "none"]
MISTAKE_SHARES: dict[Mistake, float] = {"faulty_check": 0.50, "coverage_gap": 0.35, "execution_logic": 0.15}

# How often an author makes its task's mistake. Without a panel a coverage gap is not detected, so it takes more
# mistakes to fail about half of the tasks.
RATE_WITH_PANEL, RATE_WITHOUT_PANEL = 0.68, 0.88
DETECTION_RATES: dict[GuidanceEffect, float] = {"helps": 0.70, "none": 0.10, "harms": 0.0}  # a reviewer
FIX_RATES: dict[GuidanceEffect, float] = {"helps": 0.95, "none": 0.60, "harms": 0.2}  # an author who is shown evidence
# Shares of the variance. Most of it is the task's difficulty, so branches tend to err together.
TASK_VARIANCE, ROLLOUT_VARIANCE, PROMPT_VARIANCE = 0.80, 0.17, 0.03

_NEGATED = r"\b(only|never|not|no|nothing|avoid|drop|remove|block|without)\b"
_OPEN = r"\b(stat(es|ed)|specifi|documented|leaves? open|unsupported|unstated|wording|error messages?|private)"
_CASES = r"\b((edge|corner) cases?|boundar(y|ies)|(every|each) (\w+ )?(behaviou?r|requirement))"
_SUPPORT = r"\b(fixtures?|helpers?|data files?|test data)\b"
# What a sentence must say to prevent each mistake, and what it must say otherwise to induce it.
_ADVICE: dict[Mistake, tuple[str, str]] = {
    "faulty_check": (f"{_NEGATED}.*{_OPEN}", r"\b(exact|pin)\b.*\b(messages?|wording)|\binvalid (input|argument)"),
    "coverage_gap": (
        rf"^(?!.*\b(skip|omit|ignore|leave out|do not|never)\b).*{_CASES}",
        rf"{_CASES}|\b(few|one or two) tests",
    ),
    "execution_logic": (
        rf"self-contained|{_SUPPORT}.*\b(inside|within|inline)\b|{_NEGATED}.*\boutside agent-tests",
        rf"{_SUPPORT}.*\b(outside|beside|next to)\b",
    ),
}


def classify_guidance(guidance: str, mistake: Mistake) -> GuidanceEffect:
    """Classify the effect of `guidance` on `mistake` by keywords. Advice in both directions cancels out."""
    helps, harms = _ADVICE[mistake]
    sentences = re.split(r"[.;\n]", guidance.lower())
    helping = [sentence for sentence in sentences if re.search(helps, sentence)]
    harming = [sentence for sentence in sentences if re.search(harms, sentence) and sentence not in helping]
    return "none" if bool(helping) == bool(harming) else "helps" if helping else "harms"


@dataclass(frozen=True)
class FaultSampler:
    """The random events of one request.

    Without `effect`, all authors of a rollout make the same mistake and nobody detects or fixes it, so no stage and
    no guidance can change the outcome. Coverage gaps are then excluded, since execution alone can close those.
    """

    seed: int
    task: str
    rollout: str
    prompt: str
    guidance: str
    effect: bool

    @property
    def mistake(self) -> Mistake:
        """Return the type of mistake that the simulated agent can make, fixed by the seed and task."""
        return Random(compute_digest(self.seed, self.task)).choices(
            list(MISTAKE_SHARES), list(MISTAKE_SHARES.values())
        )[0]

    def makes_mistake(self, *, panel: bool) -> bool:
        """Sample whether the author makes `mistake`; `panel` says whether the task has invalid programs."""
        if not self.effect:
            return self.mistake != "coverage_gap" and self._sample_event(
                "errs", 0.5 / (1 - MISTAKE_SHARES["coverage_gap"])
            )
        base_rate = RATE_WITH_PANEL if panel else RATE_WITHOUT_PANEL
        rates: dict[GuidanceEffect, float] = {
            "helps": base_rate / 3,
            "none": base_rate,
            "harms": 1 - (1 - base_rate) / 4,
        }
        return self._sample_event("errs", rates[classify_guidance(self.guidance, self.mistake)])

    def detects_mistake(self) -> bool:
        return self.effect and self._sample_event(
            "notices", DETECTION_RATES[classify_guidance(self.guidance, self.mistake)]
        )

    def fixes_mistake(self) -> bool:
        return self.effect and self._sample_event("mends", FIX_RATES[classify_guidance(self.guidance, self.mistake)])

    def _sample_event(self, event: str, probability: float) -> bool:
        """Return True with `probability`, deterministically and correlated within a task, rollout and prompt."""
        sources = {
            (): TASK_VARIANCE,
            (self.rollout,): ROLLOUT_VARIANCE,
            (self.rollout, self.prompt if self.effect else ""): PROMPT_VARIANCE,
        }
        deviate = sum(
            Random(compute_digest(self.seed, self.task, event, source)).gauss() * share**0.5
            for source, share in sources.items()
        )
        return NormalDist().cdf(deviate) < probability
