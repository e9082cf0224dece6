"""Command-line agents that run in the sandbox and reach the model through a gateway."""
