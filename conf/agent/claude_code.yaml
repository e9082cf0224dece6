# Claude Code, from Anthropic's npm package.
tools: [node, npm]
install: npm install --global --prefix "$RSI_AGENT_PREFIX" --no-fund --no-audit @anthropic-ai/claude-code@2.1.361
instructions_file: CLAUDE.md
variables:
  API_TIMEOUT_MS: 1800000  # the gateway retries the provider
  CLAUDE_CODE_DISABLE_AUTO_MEMORY: 1
  CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS: 1
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
  DISABLE_TELEMETRY: 1
  DISABLE_UPDATES: 1
  IS_SANDBOX: 1  # required to skip permission prompts as root
command: |
  export CLAUDE_CODE_MAX_CONTEXT_TOKENS=$RSI_CONTEXT_TOKENS  # for a model that it does not know
  exec claude --print --model "$RSI_MODEL" --dangerously-skip-permissions --strict-mcp-config \
    --no-session-persistence --disallowed-tools WebSearch,WebFetch < "$RSI_PROMPT_FILE"
