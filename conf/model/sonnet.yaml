# The newest Claude Sonnet that LiteLLM lists.
name: sonnet
