# @package _global_
# The newest Opus, at the paper's sizes.
defaults:
  - override /model: opus
  - override /tasks: full
name: opus
splits: {proposal: 500, development: 100, validation: 100}
executor:
  parallel: 16
