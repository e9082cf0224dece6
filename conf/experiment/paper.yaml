# @package _global_
# The paper's model, objective, search and sizes.
defaults:
  - override /model: paper
  - override /search: paper
  - override /tasks: full
name: paper
objective: reference_acceptance
splits: {proposal: 500, development: 100, validation: 100}
executor:
  parallel: 16
