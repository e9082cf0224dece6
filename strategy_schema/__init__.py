"""The search space: the strategy, its lessons, edits and the frozen file."""
