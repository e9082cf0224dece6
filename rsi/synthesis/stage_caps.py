"""How a rollout's allowance is divided into stage caps, and which terms are large enough for that."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Literal

from pydantic import ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error
from rsi.models.protocol import ModelKind
from rsi.models.terms import Terms
from rsi.models.token_allowance import TOKEN_LIMITS

AllowanceShare = Literal["branches", "review", "feedback", "differential"]

# An estimate for a model that thinks 4,000 tokens a step: 4 calls, each with 4,500 output tokens and 7,500 of
# weighted input.
EXPECTED_TOKENS_PER_PAIR = 120_000
MAX_ROUNDS = 4  # the upper bound of Strategy.rounds
BRANCH_RESERVES = 3  # an author has to write, run and submit
# The branch, a review in each round, and feedback between two rounds.
RESERVES_PER_PAIR = BRANCH_RESERVES + MAX_ROUNDS + (MAX_ROUNDS - 1)
SHARED_RESERVES = 2  # the differential challenge and the review of added checks


def get_minimum_allowance(pairs: int, kind: ModelKind) -> int:
    """Return the sum of the reserves of every stage that any strategy can start."""
    return (pairs * RESERVES_PER_PAIR + SHARED_RESERVES) * TOKEN_LIMITS[kind].stage_reserve


def check_terms(terms: Terms, kind: ModelKind) -> None:
    """Raise InputError if some strategy would start a stage whose cap cannot hold one full reply."""
    minimum = get_minimum_allowance(terms.pairs, kind)
    if terms.allowance < minimum:
        raise InputError(
            f"terms.allowance={terms.allowance} cannot give every stage one full reply: the minimum is {minimum} for "
            f"terms.pairs={terms.pairs} and a {kind} model. Raise terms.allowance, or leave it unset"
        )


def upgrade_terms(terms: Terms, kind: ModelKind) -> Terms:
    """Return stored `terms`, with the default allowance if `terms.allowance` is below the minimum."""
    return terms if terms.allowance >= get_minimum_allowance(terms.pairs, kind) else Terms(pairs=terms.pairs)


def resolve_terms(
    frozen_terms: Mapping[str, object], overrides: Mapping[str, object], kind: ModelKind, notify: Callable[[str], None]
) -> Terms:
    """Return `frozen_terms` with `overrides` applied. Raises InputError rather than change an override."""
    try:
        requested = Terms.model_validate({**frozen_terms, **overrides})
    except ValidationError as error:
        raise InputError(f"terms: {format_validation_error(error)}") from error
    terms = requested if "allowance" in overrides else upgrade_terms(requested, kind)
    check_terms(terms, kind)
    if terms != requested:
        notify(
            f"The frozen file's terms.allowance={requested.allowance} cannot give every stage one full reply, so "
            f"{terms.allowance} is used. Its evidence is for the smaller allowance."
        )
    return terms


class StageCaps:
    """The caps of one rollout's stages. Their usage never sums to more than `terms.allowance`.

    Every stage gets a reserve that holds a prompt and one full reply, whatever earlier stages spent. `percentages`
    divides the rest of the allowance. Each author has an equal part of a share for all rounds together, so one
    author's usage never changes another's cap.
    """

    def __init__(self, terms: Terms, percentages: Mapping[str, int], kind: ModelKind) -> None:
        self._pairs = terms.pairs
        self._reserve = TOKEN_LIMITS[kind].stage_reserve
        reserved = get_minimum_allowance(terms.pairs, kind)
        if percentages["branches"] == 100:  # no other stage calls the model
            reserved = terms.pairs * BRANCH_RESERVES * self._reserve
        self._shares = {name: (terms.allowance - reserved) * percent // 100 for name, percent in percentages.items()}
        # Negative if a reserve had a surplus.
        self._used_from_share: Counter[tuple[AllowanceShare, int | None]] = Counter()

    def get_cap(self, share: AllowanceShare, author: int | None) -> int:
        """Return the cap of the next stage. With `author=None`, it includes the balance of the whole share."""
        if author is None:
            used = sum(tokens for (name, _), tokens in self._used_from_share.items() if name == share)
            balance = self._shares[share] - used
        else:
            balance = self._shares[share] // self._pairs - self._used_from_share[share, author]
        return self._get_reserve(share) + max(balance, 0)

    def record_usage(self, share: AllowanceShare, author: int | None, tokens: int) -> None:
        """Count a finished stage's weighted `tokens`."""
        self._used_from_share[share, author] += tokens - self._get_reserve(share)

    def _get_reserve(self, share: AllowanceShare) -> int:
        return self._reserve * (BRANCH_RESERVES if share == "branches" else 1)
