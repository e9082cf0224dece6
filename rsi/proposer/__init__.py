"""Proposes one edit of a strategy from the traces of failed rollouts."""

from rsi.proposer.factory import compute_proposer_prompts_digest, create_proposer
from rsi.proposer.prompt import RolloutTrace

__all__ = ["RolloutTrace", "compute_proposer_prompts_digest", "create_proposer"]
