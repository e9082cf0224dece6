name: ollama_chat/qwen3-coder
api_base: http://localhost:11434
context_tokens: 32768
prices: {input: 0, output: 0}
