"""The agents that write suites, behind one protocol."""
