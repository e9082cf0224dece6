"""Selects the search space and the prompts for a strategy's type."""

from collections.abc import Callable, Hashable
from typing import Any

from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import Model
from rsi.models.reply_cache import ReplyStore
from rsi.proposer import engine_space, markdown_space
from rsi.proposer.llm_proposer import LlmProposer
from rsi.proposer.prompt import TEMPLATE_DIRECTORY, RolloutTrace
from rsi.proposer.protocol import SearchSpace
from rsi.search.protocols import Proposer, Rollout
from rsi.synthesis.prompts import read_template_texts
from strategy_schema.markdown import MarkdownStrategy


def create_proposer[S: Hashable](
    initial: S,
    model: Model,
    read_trace: Callable[[Rollout[S]], RolloutTrace],
    reply_store: ReplyStore,
    seed: int,
    pairs: int = 3,
) -> Proposer[S]:
    """Return the proposer for strategies of the type of `initial`. Only the built-in engine has `pairs`."""
    is_markdown = isinstance(initial, MarkdownStrategy)
    space: SearchSpace[Any] = markdown_space.MarkdownSpace() if is_markdown else engine_space.EngineSpace(pairs)
    return LlmProposer(space, model, read_trace, reply_store, seed)


def compute_proposer_prompts_digest(initial: object = None) -> str:
    """Return a digest of the templates and tool definitions for the type of `initial`, by default the engine's."""
    templates = read_template_texts(TEMPLATE_DIRECTORY)
    if isinstance(initial, MarkdownStrategy):
        templates += read_template_texts(TEMPLATE_DIRECTORY / "markdown")
        return compute_digest(templates, markdown_space.LESSON_TOOLS.tools, markdown_space.SECTION_TOOLS.tools)
    return compute_digest(templates, engine_space.LESSON_TOOLS.tools, engine_space.TEXT_TOOLS.tools)
