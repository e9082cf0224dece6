"""Requests edits from the proposer and tracks each challenger until it is accepted or rejected."""

import random
from collections.abc import Hashable, Sequence

from rsi.core.errors import InputError, Stopped
from rsi.search.challenger import Challenger
from rsi.search.component_sampler import ComponentSampler
from rsi.search.cost_tracker import CostTracker
from rsi.search.paired_evaluator import PairedEvaluator
from rsi.search.protocols import Attempt, AttemptStatus, Observer, Proposal, ProposalEvent, Proposer, Rollout
from rsi.search.settings import DEFAULT_CHALLENGER_COUNT, SearchSettings

MAX_CONSECUTIVE_INVALID = 8  # counts edits that a model writes from failures; a parameter change is always valid


class NoValidEditError(Stopped):
    """The proposer responded, but never with a valid edit."""


class ChallengerScheduler[S: Hashable]:
    def __init__(
        self,
        evaluator: PairedEvaluator[S],
        proposer: Proposer[S],
        cost_tracker: CostTracker,
        settings: SearchSettings,
        rng: random.Random,
        observe: Observer[S],
    ) -> None:
        self.active_challengers: list[Challenger[S]] = []
        self.attempts: list[Attempt[S]] = []
        self.stop_reason = ""  # why no more edits are requested
        self._evaluator, self._proposer, self._cost_tracker, self._settings = (
            evaluator,
            proposer,
            cost_tracker,
            settings,
        )
        self._component_sampler, self._observe = (
            ComponentSampler(rng, in_turn=settings.components == "in_turn"),
            observe,
        )
        self._proposal_count = self._consecutive_invalid_count = 0
        self._error: Exception | None = None  # raised by the last proposal

    def propose_challengers(self) -> list[Challenger[S]]:
        """Request edits until `max_active_challengers` are active, and return them. Empty if the search is over."""
        while len(self.active_challengers) < self._settings.max_active_challengers and not self.stop_reason:
            if self._consecutive_invalid_count >= MAX_CONSECUTIVE_INVALID:
                self.stop_reason = f"the proposer's last {MAX_CONSECUTIVE_INVALID} edits were invalid"
            elif self._is_proposal_limit_reached():
                self.stop_reason = "every challenger has been tried"
            elif failures := self._evaluator.collect_failures():
                self._add_challenger(failures)
            else:
                self.stop_reason = "the incumbent fails no proposal task, so there is nothing to learn from"
        if not self.active_challengers:
            self._check_proposer()
        return list(self.active_challengers)

    def finish_challenger(self, challenger: Challenger[S], status: AttemptStatus, reason: str = "") -> None:
        """Record the final `status` of `challenger`, and make it the incumbent if that is "kept"."""
        self.active_challengers.remove(challenger)
        gain = challenger.effect.mean if status == "kept" else 0.0
        self._component_sampler.record_gain(challenger.proposal.component, gain / (challenger.cost or 1))
        self._record_attempt(challenger.to_attempt(status, reason))
        if challenger.development and challenger.development.tasks:
            self._observe(self._evaluator.get_incumbent_score())
        if status == "kept":
            self._evaluator.promote_challenger(challenger)
            self._observe(self._evaluator.get_incumbent_score())
            self._rebase_challengers()

    def _is_proposal_limit_reached(self) -> bool:
        if self._settings.challengers is None:
            return self._proposal_count >= DEFAULT_CHALLENGER_COUNT and not self._cost_tracker.can_run_out
        return self._proposal_count >= self._settings.challengers

    def _check_proposer(self) -> None:
        """Raise Stopped if the proposer is failing, which must not look like a search that found no gain."""
        is_failing = self._error is not None and self._consecutive_invalid_count >= MAX_CONSECUTIVE_INVALID
        has_valid_edit = any(attempt.fate != "invalid" and attempt.proposal.read_failures for attempt in self.attempts)
        if is_failing or (
            self._consecutive_invalid_count and not has_valid_edit and not self._evaluator.accepted_edit_count
        ):
            last_reason = [attempt for attempt in self.attempts if attempt.fate == "invalid"][-1].proposal.reason
            message = (
                f"the proposer gave no valid edit in {self._consecutive_invalid_count} tries; the last: {last_reason}"
            )
            raise (Stopped if self._error else NoValidEditError)(message) from self._error

    def _add_challenger(self, failures: Sequence[Rollout[S]]) -> None:
        """Request one proposal, and activate it or record it as invalid."""
        self._cost_tracker.check_proposal()
        parent = self._evaluator.incumbent
        active_components = [challenger.proposal.component for challenger in self.active_challengers]
        component = self._component_sampler.sample_component(self._proposer.components(parent), active_components)
        proposal = self._request_proposal(parent, component, failures)
        self._cost_tracker.record_proposal_cost(proposal.cost)
        if proposal.read_failures:
            self._evaluator.mark_read(failures)
        self._proposal_count += 1
        self._observe(ProposalEvent(self._proposal_count, parent, proposal))
        if proposal.strategy is None:
            self._consecutive_invalid_count += 1
            self._component_sampler.record_gain(component, 0.0)
            self._record_attempt(
                Attempt(self._proposal_count, parent, proposal, "invalid", lesson=f"Not tried: {proposal.reason}")
            )
        else:
            self.active_challengers.append(
                Challenger(self._proposal_count, parent, proposal.strategy, proposal, proposal.cost)
            )
            if proposal.read_failures:
                self._consecutive_invalid_count = 0

    def _request_proposal(self, parent: S, component: str, failures: Sequence[Rollout[S]]) -> Proposal[S]:
        """Ask the proposer for an edit; return an empty proposal if it raises other than `Stopped` or `InputError`."""
        self._error = None
        try:
            return self._proposer.propose(parent, component, failures, tuple(self.attempts))
        except Stopped, InputError:
            raise
        except Exception as error:  # only consecutive errors end a paid search
            self._error = error
            return Proposal(None, component, "no edit", reason=f"the proposer raised {error!r}")

    def _rebase_challengers(self) -> None:
        """Reapply each active challenger's edit to the incumbent; drop those that conflict or change nothing."""
        incumbent = self._evaluator.incumbent
        for challenger in list(self.active_challengers):
            strategy = self._proposer.graft(incumbent, challenger.proposal)
            if strategy is None or strategy == incumbent:
                self.finish_challenger(challenger, "dropped", "it does not fit with an edit that was kept meanwhile")
            else:
                challenger.rebase_onto(incumbent, strategy)

    def _record_attempt(self, attempt: Attempt[S]) -> None:
        self.attempts.append(attempt)
        self._observe(attempt)
