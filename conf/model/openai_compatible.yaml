# llama.cpp, vLLM, LM Studio and the like. After "openai/" comes the name that the server knows.
name: openai/local
api_base: http://localhost:8080/v1
prices: {input: 0, output: 0}
