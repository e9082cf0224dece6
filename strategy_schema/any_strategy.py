"""The union of the strategy types. Both forbid unknown fields, so stored JSON matches exactly one."""

from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.strategy import Strategy

AnyStrategy = Strategy | MarkdownStrategy
