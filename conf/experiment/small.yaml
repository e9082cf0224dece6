# @package _global_
# A first search that fits $200: a cheap model writes suites and a strong one proposes edits.
defaults:
  - override /model: haiku_opus
  - override /tasks: full
name: small
# The largest gate that $200 still pays for if a rollout costs twice the estimate. Fewer tasks give a smaller gate.
splits: {proposal: 500, development: 200, validation: 1000}
executor:
  parallel: 16
plan:
  offer: 200
