# The paper's model.
name: anthropic/claude-opus-4-6
