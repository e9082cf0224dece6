# @package _global_
# Haiku writes suites and Opus proposes edits. Both are set here so that another `model=` replaces both.
model:
  name: haiku
proposer:
  model: opus
