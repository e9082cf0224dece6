"""Model access: the protocol, the LiteLLM client, prices, budgets and token allowances."""
