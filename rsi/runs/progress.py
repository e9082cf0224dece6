"""Progress callbacks for long-running work. The base class ignores them; rsi/cli/terminal.py prints them."""

from typing import Any

from rsi.search.protocols import Attempt, ProposalEvent, ScreeningEvent, TrackingEvent

SearchEvent = ProposalEvent[Any] | ScreeningEvent | Attempt[Any] | TrackingEvent[Any]


class Watcher:
    def phase(self, name: str) -> None:
        """Report the start of the phase `name`."""

    def progress(self, done: int, total: int) -> None:
        """Report that `done` of the `total` items in this phase are complete."""

    def note(self, text: str) -> None:
        """Report a message for the user."""

    def event(self, event: SearchEvent) -> None:
        """Report a step of the search loop."""

    def spend(self, rollouts: int, usd: float, cap: float | None) -> None:
        """Report the run's totals, after each rollout."""
