# Codex CLI, from OpenAI's npm package. It ignores OPENAI_BASE_URL, so the gateway is configured as a provider.
tools: [node, npm]
install: npm install --global --prefix "$RSI_AGENT_PREFIX" --no-fund --no-audit @openai/codex@0.182.0
command: |
  mkdir -p ~/.codex && cat > ~/.codex/config.toml <<TOML
  model_provider = "rsi"
  project_doc_max_bytes = 256000
  web_search = "disabled"
  check_for_update_on_startup = false
  analytics.enabled = false
  feedback.enabled = false
  [model_providers.rsi]
  name = "rsi"
  base_url = "$OPENAI_BASE_URL"
  env_key = "OPENAI_API_KEY"
  wire_api = "responses"
  stream_idle_timeout_ms = 1800000
  TOML
  exec codex exec --model "$RSI_MODEL" --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check --ephemeral \
    - < "$RSI_PROMPT_FILE"
