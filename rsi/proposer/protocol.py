"""What the proposer needs to know about one type of strategy."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from rsi.models.protocol import Message
from rsi.search.protocols import Attempt, Proposal
from rsi.synthesis.tools import Toolbox

if TYPE_CHECKING:
    from rsi.proposer.prompt import EditArguments

type History[S: Hashable] = Sequence[Attempt[S]]


class StrategyChange[S](Protocol):
    """One edit. Its `str` is the proposal's summary."""

    def apply_to(self, strategy: S) -> S:
        """Return `strategy` with the edit. Raise ValueError if the edit does not apply or violates a constraint."""


@dataclass(frozen=True)
class EditProposal[S: Hashable](Proposal[S]):
    change: StrategyChange[S] | None = None


class SearchSpace[S: Hashable](Protocol):
    def list_components(self, strategy: S, tried: Container[str] = (), known: Container[S | None] = ()) -> list[str]:
        """Return the components with a valid change whose result is not in `known`, the most promising first."""

    def sample_proposal(
        self, parent: S, component: str, history: History[S], seed: int, known: Container[S | None]
    ) -> Proposal[S] | None:
        """Return a proposal that needs no model call, or None if a model edits `component`."""

    def select_tools(self, parent: S, component: str) -> Toolbox: ...

    def build_messages(self, parent: S, component: str, traces: Sequence[str], history: History[S]) -> list[Message]:
        """Return the system and user messages."""

    def get_retained_text(self, parent: S, component: str) -> str:
        """Return the text that an edit of `component` may repeat without failing the leak check."""

    def build_change(self, call: EditArguments, parent: S, component: str) -> StrategyChange[S]:
        """Return the change that `call` requests. Raise ValueError, with a message for the model, if it is invalid."""
