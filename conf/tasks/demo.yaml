# @package _global_
tasks:
  source: demo
splits: {proposal: 40, development: 16, validation: 32}
search:
  challengers: 5
