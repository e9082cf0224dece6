# The newest Claude Haiku that LiteLLM lists.
name: haiku
