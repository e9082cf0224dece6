# @package _global_
# A model on your own machine. Add model=openai_compatible for a server other than Ollama.
defaults:
  - override /model: ollama
name: local
executor:
  parallel: 2
