# The newest Claude Opus that LiteLLM lists.
name: opus
