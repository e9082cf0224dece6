# mini-swe-agent, from its PyPI package. It loads no instructions file, so the instructions precede its task.
install: |
  python3 -m venv "$RSI_AGENT_PREFIX/venv"
  "$RSI_AGENT_PREFIX/venv/bin/python" -I -m pip install --quiet mini-swe-agent==3.1.0 'litellm==1.116.*'
variables:
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  MSWEA_CONFIGURED: "true"
  MSWEA_COST_TRACKING: ignore_errors
  MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT: 1  # the gateway retries the provider
  MSWEA_SILENT_STARTUP: 1
command: |
  python=("$RSI_AGENT_PREFIX/venv/bin/python" -I -X utf8)  # -I: the task's modules must not shadow the agent's
  cat "$RSI_INSTRUCTIONS_FILE" <(printf '\n\n') "$RSI_PROMPT_FILE" |
    "${python[@]}" -c 'import sys, yaml; yaml.dump({"run": {"task": sys.stdin.read()}}, sys.stdout)' > ~/task.yaml
  [[ $RSI_MODEL == claude* ]] && provider=anthropic || provider=openai
  exec "${python[@]}" -m minisweagent --model "$provider/$RSI_MODEL" --yolo --exit-immediately --cost-limit 0 \
    -c mini.yaml -c ~/task.yaml -c "model.context_window=$RSI_CONTEXT_TOKENS" -c model.model_kwargs.timeout=1800
